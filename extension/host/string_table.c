/*
 * Builds a StringTable (program/tables.h) in parallel. One pass sums each block's bytes, so that
 * the next knows where to copy its strings while it hashes them. slot_array.c does the rest.
 */
#include "host/string_table.h"

#include "host/slot_array.h"
#include "program/tables.h"

typedef struct StringBuild {
    RowBlocks blocks;
    const StringPool *pool;
    StringTable *table;
    uint64_t offsets[]; /* for each block: its strings' bytes, then where those start */
} StringBuild;

static void measure_block(void *state, size_t block, int thread)
{
    StringBuild *build = state;
    uint64_t bytes = 0;

    for (size_t i = block_start(block); i < block_stop(block, build->blocks.rows); i++)
        bytes += string_pool_at(build->pool, (int64_t)i).high;
    build->offsets[block] = bytes;
}

/* The hashes go in the slots, which outnumber the strings and are not yet in use. */
static void copy_block(void *state, size_t block, int thread)
{
    const StringBuild *build = state;
    uint32_t *starts = (uint32_t *)string_table_starts(build->table);
    int32_t *hashes = (int32_t *)string_table_slots(build->table);
    uint8_t *bytes = (uint8_t *)(hashes + build->table->slot_mask + 1);
    uint64_t offset = build->offsets[block];
    uint64_t polled_at = offset;

    for (size_t i = block_start(block); i < block_stop(block, build->blocks.rows); i++) {
        Value text = string_pool_at(build->pool, (int64_t)i);

        if (offset - polled_at >= BYTES_BETWEEN_POLLS) {
            if (workers_stopping(&build->blocks.workers, thread))
                return;
            polled_at = offset;
        }
        memcpy(bytes + offset, text_bytes(text), text.high);
        hashes[i] = (int32_t)(hash_text(text) & INT32_MAX);
        offset += text.high;
        starts[i + 1] = (uint32_t)offset;
    }
}

static ProgramTable make_table(StringBuild *build, Memory *memory)
{
    const RowBlocks *blocks = &build->blocks;
    uint32_t slot_count = slot_count_for(blocks->rows);
    uint64_t text_size = 0;

    if (!row_blocks_run(blocks, blocks->count, measure_block, build))
        return (ProgramTable){0};
    for (size_t block = 0; block < blocks->count; block++) {
        uint64_t bytes = build->offsets[block];

        build->offsets[block] = text_size;
        text_size += bytes;
    }

    uint64_t size =
        sizeof(StringTable) + (blocks->rows + 1 + slot_count) * sizeof(uint32_t) + text_size;
    StringTable *table = build->table = size <= UINT32_MAX ? memory_alloc(memory, size) : NULL;

    if (!table)
        return (ProgramTable){0};
    *table = (StringTable){.count = (uint32_t)blocks->rows, .slot_mask = slot_count - 1};
    *(uint32_t *)string_table_starts(table) = 0;

    int32_t *slots = (int32_t *)string_table_slots(table);
    SlotArray array = {
        .slots = slots, .slot_count = slot_count, .keeps_tags = true, .hashes = slots};

    if (row_blocks_run(blocks, blocks->count, copy_block, build) &&
        slot_array_fill(array, blocks, memory) != FILL_FAILED)
        return (ProgramTable){table, size};
    memory_free(memory, table);
    return (ProgramTable){0};
}

ProgramTable build_string_table(const StringPool *pool, Memory *memory, const Workers *workers)
{
    RowBlocks blocks = row_blocks(string_pool_count(pool), workers);
    StringBuild *build = memory_alloc(memory, sizeof *build + blocks.count * sizeof(uint64_t));

    if (!build)
        return (ProgramTable){0};
    *build = (StringBuild){blocks, pool};

    ProgramTable table = make_table(build, memory);

    memory_free(memory, build);
    return table;
}
