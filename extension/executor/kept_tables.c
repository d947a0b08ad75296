/* A digest is a two-level tree of seeded 128-bit XXH3 hashes, whose leaves the threads share. */
#include "postgres.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "executor/kept_tables.h"
#include "settings.h"

#define LEAF_BYTES ((size_t)256 << 10)
#define MAX_SORTED_STRINGS 4096

typedef struct Hashing {
    ProgramTable table;
    uint64 seed;
    XXH128_hash_t leaves[FLEXIBLE_ARRAY_MEMBER];
} Hashing;

static void hash_leaf(void *context, size_t leaf, int thread)
{
    Hashing *hashing = context;
    size_t start = leaf * LEAF_BYTES;

    hashing->leaves[leaf] =
        XXH3_128bits_withSeed((const char *)hashing->table.data + start,
                              Min(hashing->table.size - start, LEAF_BYTES), hashing->seed);
}

const TableDigest *digest_tables(Execution *execution, const Program *program)
{
    TableDigest *digests = palloc0(program->table_count * sizeof *digests);

    for (int i = 0; i < program->table_count; i++) {
        if (program->tables[i].size < MIN_KEPT_TABLE_BYTES)
            continue;

        size_t leaves = (program->tables[i].size + LEAF_BYTES - 1) / LEAF_BYTES;
        Hashing *hashing = palloc(sizeof *hashing + leaves * sizeof(XXH128_hash_t));

        *hashing = (Hashing){program->tables[i], device_digest_seed()};
        team_for_each(execution->team, leaves, hash_leaf, hashing);

        XXH128_hash_t root =
            XXH3_128bits_withSeed(hashing->leaves, leaves * sizeof root, hashing->seed);

        digests[i] = (TableDigest){root.low64, root.high64};
    }
    return digests;
}

typedef struct Renumbering {
    const SinkState *build;
    int32 new_numbers[MAX_SORTED_STRINGS];
} Renumbering;

static int compare_strings(const void *left, const void *right, void *pool)
{
    return text_compare(string_pool_at(pool, *(const int32 *)left),
                        string_pool_at(pool, *(const int32 *)right));
}

static void renumber_run(void *context, size_t index, int thread)
{
    const Renumbering *renumbering = context;
    const Sink *layout = &renumbering->build->layout;
    RecordRun run = renumbering->build->records.runs[index];

    for (int word = 0; word < layout->record_words; word++) {
        for (size_t i = 0; layout->interned[word] && i < run.count; i++) {
            int64 *number = run_record(run, i, layout->record_words) + word;

            *number = *number < 0 ? *number : renumbering->new_numbers[*number];
        }
    }
}

void sort_build_strings(Execution *execution, SinkState *build)
{
    int64 count = string_pool_count(build->strings);

    if (!execution->report->has_device || split_settings.device_share == 0 || count < 2 ||
        count > MAX_SORTED_STRINGS || sink_rows(build) * sizeof(int64) < MIN_KEPT_TABLE_BYTES)
        return;

    Renumbering *renumbering = palloc(sizeof *renumbering);
    StringPool *sorted = string_pool_create(build->text_memory);
    int32 *order = palloc(count * sizeof *order);

    for (int32 i = 0; i < count; i++)
        order[i] = i;
    qsort_arg(order, count, sizeof *order, compare_strings, build->strings);
    for (int32 i = 0; i < count; i++) {
        int64 number =
            sorted ? string_pool_intern(sorted, string_pool_at(build->strings, order[i])) : -1;

        if (number < 0)
            raise_lack_of_memory(execution);
        renumbering->new_numbers[order[i]] = (int32)number;
    }
    renumbering->build = build;
    team_for_each(execution->team, build->records.run_count, renumber_run, renumbering);
    build->strings = sorted;
    pfree(order);
    pfree(renumbering);
}
