/* Radix partitioning of records by the hash of their key, and the sizes that go with it. */
#include "host/spill/spill.h"

#include <assert.h>

#include "host/spill/record_buffer.h"
#include "host/text_keys.h"

/* Larger buffers leave the processor's caches, and pre-aggregate hardly better. */
#define MAX_HASH_THREAD_BYTES ((size_t)8 << 20)
/* Plain rows are packed into columns while they are still in the second-level cache. */
#define MAX_ROW_THREAD_BYTES ((size_t)512 << 10)
#define MIN_PARTITION_BITS 2
#define MAX_PARTITION_BITS 7
/* A buffer is split no finer than this, or each segment's overhead would outweigh its records. */
#define MIN_BYTES_PER_PARTITION ((size_t)16 << 10)
#define MIN_SEGMENT_BYTES ((size_t)8 << 10)
#define MAX_SEGMENT_BYTES ((size_t)1 << 20)
/* A merge holds a segment of each run, so these many runs take no more than one did. */
#define SEGMENTS_PER_RUN 64
#define MAX_RECORDS_PARTITIONED_AT_ONCE ((size_t)1 << 17)
/* Unlike the hash tables' seeds, or one partition's keys would crowd into few of their slots. */
#define PARTITION_SEED 0x2545F4914F6CDD1D

static size_t clamp(size_t size, size_t least, size_t most)
{
    return size < least ? least : size > most ? most : size;
}

static int partition_bits(size_t thread_bytes, size_t parts)
{
    int bits = MIN_PARTITION_BITS;

    while (bits < MAX_PARTITION_BITS && (size_t)1 << bits < parts &&
           thread_bytes >> (bits + 1) >= MIN_BYTES_PER_PARTITION)
        bits++;
    return bits;
}

void spill_start(Spill *spill, const Sink *layout, SpillOrder order, StoreResources resources,
                 int threads)
{
    size_t share = memory_available(resources.budget) / threads;
    bool sorts = order == SPILL_SORTED_RUNS;
    size_t thread_bytes = clamp(share / 3, MIN_THREAD_BYTES,
                                sorts                    ? SIZE_MAX
                                : order == SPILL_BY_HASH ? MAX_HASH_THREAD_BYTES
                                                         : MAX_ROW_THREAD_BYTES);

    *spill = (Spill){.order = order,
                     .partitioning = {layout->key_words, 0, partition_bits(thread_bytes, SIZE_MAX)},
                     .max_held_bytes = SIZE_MAX,
                     .thread_bytes = thread_bytes};
    store_start(&spill->store, layout, resources,
                clamp(sorts ? thread_bytes / SEGMENTS_PER_RUN
                            : clamp(share / 3, MIN_THREAD_BYTES, SIZE_MAX) / 4,
                      MIN_SEGMENT_BYTES, MAX_SEGMENT_BYTES));
    /* Memory does more for a sort in longer runs, and then in merging more of them at once. */
    spill->store.only_on_disk = sorts;
}

void spill_start_like(Spill *spill, const Spill *model, const Sink *layout)
{
    *spill = (Spill){.order = model->order,
                     .partitioning = model->partitioning,
                     .max_held_bytes = model->max_held_bytes,
                     .thread_bytes = model->thread_bytes,
                     .deduplication = model->deduplication,
                     .is_active = model->is_active};
    store_start(&spill->store, layout, model->store.resources, model->store.segment_bytes);
    spill->store.only_on_disk = model->store.only_on_disk;
}

bool spill_has_level_below(const Spill *spill)
{
    return spill->partitioning.used_bits + spill->partitioning.bits + MAX_PARTITION_BITS <= 64;
}

void spill_start_below(Spill *spill, const Spill *parent, size_t parts)
{
    assert(spill_has_level_below(parent));
    spill_start_like(spill, parent, parent->store.layout);
    spill->partitioning.used_bits += spill->partitioning.bits;
    spill->partitioning.bits = partition_bits(spill->thread_bytes, parts);
}

/* Text is hashed by its bytes, since its number differs from pool to pool. */
static uint8_t partition_of(const Spill *spill, const int64_t *record, TextLookup text)
{
    Partitioning partitioning = spill->partitioning;
    uint64_t hash =
        hash_text_key(spill->store.layout, record, partitioning.words, text, PARTITION_SEED);

    return (uint8_t)(hash << partitioning.used_bits >> (64 - partitioning.bits));
}

/* A counting sort of the records' addresses into `sorted`, then a write for each partition. */
static unsigned write_partitions(Spill *spill, RecordList list, const int64_t **sorted,
                                 uint8_t *partitions, TeamThread thread)
{
    size_t ends[(1 << MAX_PARTITION_BITS) + 1] = {0};
    int count = 1 << spill->partitioning.bits;
    unsigned failure = 0;

    EACH_BLOCK (start, block, list.count, RECORD_SEGMENT_ROWS / 8, NULL) {
        if (thread_stopping(thread))
            return FAILURE_MEMORY;
        for (size_t i = start; i < start + block; i++) {
            partitions[i] = partition_of(spill, list.records[i], list.text);
            ends[partitions[i] + 1]++;
        }
    }
    for (int partition = 0; partition < count; partition++)
        ends[partition + 1] += ends[partition];
    for (size_t i = 0; i < list.count; i++)
        sorted[ends[partitions[i]]++] = list.records[i];
    for (int partition = 0; partition < count && !failure; partition++) {
        size_t start = partition ? ends[partition - 1] : 0;

        failure = store_append(&spill->store,
                               (RecordList){sorted + start, ends[partition] - start, list.text},
                               (SegmentPlace){partition}, thread);
    }
    return failure;
}

static unsigned write_by_hash(Spill *spill, const Records *records, TextLookup text,
                              TeamThread thread)
{
    Memory *scratch = spill->store.resources.scratch;
    size_t fitting = 2 * spill->thread_bytes / (records->width * sizeof(int64_t) + 1) + 1;
    size_t capacity =
        clamp(records_count(records), 1, clamp(fitting, 1, MAX_RECORDS_PARTITIONED_AT_ONCE));
    const int64_t **listed = memory_alloc(scratch, capacity * (2 * sizeof *listed + 1));
    unsigned failure = listed ? 0 : FAILURE_MEMORY;
    RecordWalk walk = {records};

    for (size_t count; !failure && (count = records_list(&walk, listed, capacity));)
        failure = write_partitions(spill, (RecordList){listed, count, text}, listed + capacity,
                                   (uint8_t *)(listed + 2 * capacity), thread);
    memory_free(scratch, listed);
    return failure;
}

unsigned spill_write(Spill *spill, const Records *records, TextLookup text, int64_t order,
                     TeamThread thread)
{
    if (spill->order == SPILL_BY_HASH)
        return write_by_hash(spill, records, text, thread);
    return store_append_runs(&spill->store, records, text,
                             spill->order == SPILL_SORTED_RUNS
                                 ? (SegmentPlace){store_new_partition()}
                                 : (SegmentPlace){0, order},
                             thread);
}

unsigned spill_rewrite(Spill *spill, const SegmentStore *from, SegmentRange range, bool keeps_input,
                       TeamThread thread)
{
    /* The rows of one segment still share their strings, and a search for more seldom pays. */
    RecordBuffer buffer = {DEDUPLICATE_NEVER};
    unsigned failure = 0;

    while (range.start < range.stop && !failure) {
        failure = buffer_reset(&buffer, from);
        for (; range.start < range.stop && !failure && buffer_bytes(&buffer) < spill->thread_bytes;
             range.start++) {
            failure = buffer_read(&buffer, from, range.start);
            if (!keeps_input)
                store_release(from, range.start);
        }
        if (!failure)
            failure = spill_write(spill, &buffer.records, pool_lookup(buffer.strings), 0, thread);
    }
    buffer_free(&buffer);
    return failure;
}

/* Each task is some runs of records, or some stored segments. */
typedef struct ParallelWrite {
    Spill *spill;
    Team *team;
    TextLookup text;
    const SegmentStore *from;
    bool keeps_input;
    atomic_uint failure;
    size_t count;
    union {
        Records records;
        SegmentRange range;
    } tasks[];
} ParallelWrite;

static ParallelWrite *create_write(Spill *spill, Team *team, size_t max_tasks)
{
    ParallelWrite *write = memory_alloc_zero(spill->store.resources.scratch,
                                             sizeof *write + max_tasks * sizeof *write->tasks);

    if (write) {
        write->spill = spill;
        write->team = team;
    }
    return write;
}

static void write_task(void *context, size_t index, int number)
{
    ParallelWrite *write = context;
    TeamThread thread = {write->team, number};

    if (write->failure)
        return;
    write->failure |= write->from
                          ? spill_rewrite(write->spill, write->from, write->tasks[index].range,
                                          write->keeps_input, thread)
                          : spill_write(write->spill, &write->tasks[index].records, write->text,
                                        (int64_t)index, thread);
}

static unsigned run_write(ParallelWrite *write)
{
    team_for_each(write->team, write->count, write_task, write);

    unsigned failure = write->failure;

    memory_free(write->spill->store.resources.scratch, write);
    return failure;
}

unsigned spill_write_in_parallel(Spill *spill, const Records *records, TextLookup text, Team *team)
{
    ParallelWrite *write = create_write(spill, team, records->run_count);

    if (!write)
        return FAILURE_MEMORY;
    write->text = text;
    for (size_t run = 0; run < records->run_count;) {
        Records *task = &write->tasks[write->count++].records;

        *task = (Records){records->width, records->runs + run};
        for (size_t bytes = 0; run < records->run_count && bytes < spill->thread_bytes; run++) {
            bytes += records->runs[run].count * records->width * sizeof(int64_t);
            task->run_count++;
        }
    }
    return run_write(write);
}

unsigned spill_rewrite_in_parallel(Spill *spill, const SegmentStore *from, SegmentRange range,
                                   bool keeps_input, Team *team)
{
    ParallelWrite *write = create_write(spill, team, range.stop - range.start);

    if (!write)
        return FAILURE_MEMORY;
    write->from = from;
    write->keeps_input = keeps_input;
    while (range.start < range.stop) {
        StoredSegment *first = range.start;

        for (size_t bytes = 0; range.start < range.stop && bytes < spill->thread_bytes;)
            bytes += (range.start++)->record_bytes;
        write->tasks[write->count++].range = (SegmentRange){first, range.start};
    }
    return run_write(write);
}
