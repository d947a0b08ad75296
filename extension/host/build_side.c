/*
 * Builds a hash join's table, whose layout is JoinTable in program/tables.h. A single key with a
 * small range indexes the slots directly (a perfect hash); other keys use open addressing with
 * linear probing. Rows with equal keys are chained, and are inserted from the last to the first so
 * that each chain ascends.
 *
 * Threads share the work by partitioning the slots (slot_array.c). A perfect hash of unique keys,
 * such as a primary key, needs no partitions: no two rows write the same slot.
 */
#include "host/build_side.h"

#include <stdatomic.h>

#include "host/slot_array.h"
#include "program/dispatch.h"
#include "program/tables.h"

/*
 * Direct indexing may waste many slots: hashing takes up to 24 bytes a row, and probes far slower.
 */
#define DIRECT_SLOTS_PER_ROW 16
#define ALWAYS_DIRECT_SLOTS 65536
/* Partitioning a perfect hash's rows is up to three times the work of linking them in order. */
#define MIN_PARTITIONING_THREADS 4
#define PREFETCH_ROWS 32

/* Of the rows that are not skipped. */
typedef struct KeyRange {
    int64_t min;
    int64_t max;
    size_t rows;
} KeyRange;

typedef struct JoinBuild {
    RowBlocks blocks;
    RecordIndex *records;
    int skip_word;
    JoinTable *table;
    atomic_bool has_duplicates;
    atomic_size_t filled_slots;
    KeyRange ranges[]; /* of each block */
} JoinBuild;

static size_t state_bytes(size_t rows)
{
    return sizeof(JoinBuild) + block_count(rows) * sizeof(KeyRange);
}

static size_t max_direct_slots(size_t rows)
{
    size_t slots = ALWAYS_DIRECT_SLOTS + rows * DIRECT_SLOTS_PER_ROW;

    return slots < INT32_MAX ? slots : INT32_MAX;
}

static size_t table_bytes(size_t rows, size_t stored_keys, size_t slot_count)
{
    return sizeof(JoinTable) + rows * stored_keys * sizeof(int64_t) +
           (slot_count + rows) * sizeof(int32_t);
}

size_t join_table_bytes(size_t rows, int key_count)
{
    return table_bytes(rows, key_count, slot_count_for(rows)) + state_bytes(rows) +
           record_index_bytes(rows) + slot_array_fill_bytes(rows);
}

/* A sparse perfect hash is larger than a hashed table, and so is used only with memory to spare. */
static bool suits_direct(size_t rows, uint64_t span, const Memory *memory)
{
    if (span >= max_direct_slots(rows))
        return false;

    size_t size = table_bytes(rows, 0, span + 1);

    return size <= table_bytes(rows, 1, slot_count_for(rows)) ||
           size <= memory_available(memory) / 4;
}

static void read_skips(const JoinBuild *build, size_t row, size_t count, int64_t *skips)
{
    if (build->skip_word == NO_WORD)
        memset(skips, 0, count * sizeof *skips);
    else
        record_index_read(build->records, row, count, build->skip_word, skips, 1);
}

VECTOR_LOOP static void measure_block(void *state, size_t block, int thread)
{
    JoinBuild *build = state;
    int64_t min = INT64_MAX;
    int64_t max = INT64_MIN;
    size_t rows = 0;
    int64_t keys[ROWS_PER_VECTOR];
    int64_t skips[ROWS_PER_VECTOR];

    EACH_VECTOR (row, count, block, build->blocks.rows) {
        record_index_read(build->records, row, count, 0, keys, 1);
        read_skips(build, row, count, skips);
        for (size_t i = 0; i < count; i++) {
            int64_t skipped = -(int64_t)(skips[i] != 0);
            int64_t low = (keys[i] & ~skipped) | (INT64_MAX & skipped);
            int64_t high = (keys[i] & ~skipped) | (INT64_MIN & skipped);

            min = low < min ? low : min;
            max = high > max ? high : max;
            rows += 1 + skipped;
        }
    }
    build->ranges[block] = (KeyRange){min, max, rows};
}

static KeyRange whole_range(const JoinBuild *build)
{
    KeyRange whole = {INT64_MAX, INT64_MIN, 0};

    for (size_t block = 0; block < build->blocks.count; block++) {
        KeyRange range = build->ranges[block];

        whole.min = range.min < whole.min ? range.min : whole.min;
        whole.max = range.max > whole.max ? range.max : whole.max;
        whole.rows += range.rows;
    }
    return whole.rows ? whole : (KeyRange){0};
}

/* Stores the keys, if the table has them, and leaves each row's hash in `next`: see SlotArray. */
VECTOR_LOOP static void hash_block(void *state, size_t block, int thread)
{
    const JoinBuild *build = state;
    const JoinTable *table = build->table;
    size_t key_count = table->key_count;
    int32_t *next = (int32_t *)join_table_next(table);
    int64_t hashes[ROWS_PER_VECTOR];
    int64_t skips[ROWS_PER_VECTOR];

    EACH_VECTOR (row, count, block, build->blocks.rows) {
        int64_t *keys = (int64_t *)join_table_keys(table, (uint32_t)row);
        uint64_t min = table->min;

        if (table->direct)
            record_index_read(build->records, row, count, 0, hashes, 1);
        else
            memset(hashes, 0, count * sizeof *hashes);
        for (size_t word = 0; !table->direct && word < key_count; word++) {
            record_index_read(build->records, row, count, (int)word, keys + word, key_count);
            for (size_t i = 0; i < count; i++)
                hashes[i] = (int64_t)hash_mix(hashes[i], keys[i * key_count + word]);
        }
        read_skips(build, row, count, skips);
        for (size_t i = 0; i < count; i++)
            next[row + i] = (int32_t)((hashes[i] - min) & INT32_MAX) | -(int32_t)(skips[i] != 0);
    }
}

static FillOutcome link_by_partition(JoinBuild *build, Memory *memory)
{
    const JoinTable *table = build->table;
    int32_t *next = (int32_t *)join_table_next(table);

    if (!row_blocks_run(&build->blocks, build->blocks.count, hash_block, build))
        return FILL_FAILED;
    return slot_array_fill((SlotArray){.slots = (int32_t *)join_table_slots(table),
                                       .slot_count = table->slot_count,
                                       .direct = table->direct,
                                       .hashes = next,
                                       .next = next,
                                       .keys = join_table_keys(table, 0),
                                       .key_count = table->direct ? 0 : (int)table->key_count},
                           &build->blocks, memory);
}

static void clear_slots(void *state, size_t block, int thread)
{
    const JoinTable *table = ((JoinBuild *)state)->table;

    memset((int32_t *)join_table_slots(table) + block_start(block), NOT_FOUND,
           (block_stop(block, table->slot_count) - block_start(block)) * sizeof(int32_t));
}

/* Links a block's rows into a perfect hash. Item 0 is the last block. */
static void link_block(void *state, size_t item, int thread)
{
    JoinBuild *build = state;
    int32_t *slots = (int32_t *)join_table_slots(build->table);
    int32_t *next = (int32_t *)join_table_next(build->table);
    size_t block = build->blocks.count - 1 - item;
    bool has_duplicates = false;

    hash_block(build, block, thread);
    for (size_t row = block_stop(block, build->blocks.rows); row-- > block_start(block);) {
        int32_t slot = next[row];

        if (row >= block_start(block) + PREFETCH_ROWS)
            __builtin_prefetch(&slots[next[row - PREFETCH_ROWS]], 1);
        if (slot == NOT_FOUND)
            continue;
        next[row] = __atomic_load_n(&slots[slot], __ATOMIC_RELAXED);
        has_duplicates |= next[row] != NOT_FOUND;
        __atomic_store_n(&slots[slot], (int32_t)row, __ATOMIC_RELAXED);
    }
    if (has_duplicates)
        build->has_duplicates = true;
}

static void link_block_while_unique(void *state, size_t item, int thread)
{
    if (!((JoinBuild *)state)->has_duplicates)
        link_block(state, item, thread);
}

VECTOR_LOOP static void count_filled_slots(void *state, size_t block, int thread)
{
    JoinBuild *build = state;
    const int32_t *slots = join_table_slots(build->table);
    size_t stop = block_stop(block, build->table->slot_count);
    uint32_t filled = 0;

    for (size_t slot = block_start(block); slot < stop; slot++)
        filled += slots[slot] != NOT_FOUND;
    build->filled_slots += filled;
}

/*
 * Links the blocks in parallel, and returns whether the keys were unique; if not, the chains are
 * useless. Two threads may both find a slot empty, so only the count of filled slots proves it.
 */
static bool link_if_unique(JoinBuild *build, size_t linked_rows)
{
    const RowBlocks *blocks = &build->blocks;
    size_t slot_blocks = block_count(build->table->slot_count);

    return linked_rows <= build->table->slot_count &&
           row_blocks_run(blocks, slot_blocks, clear_slots, build) &&
           row_blocks_run(blocks, blocks->count, link_block_while_unique, build) &&
           !build->has_duplicates &&
           row_blocks_run(blocks, slot_blocks, count_filled_slots, build) &&
           build->filled_slots == linked_rows;
}

static FillOutcome link_direct(JoinBuild *build, size_t linked_rows, Memory *memory)
{
    int threads = build->blocks.workers.extra_threads + 1;
    size_t slot_blocks = block_count(build->table->slot_count);
    RowBlocks in_order = build->blocks;

    if (threads > 1 && link_if_unique(build, linked_rows))
        return FILL_UNIQUE;
    if (threads >= MIN_PARTITIONING_THREADS &&
        slot_array_partitions(build->table->slot_count) >= MIN_PARTITIONING_THREADS)
        return link_by_partition(build, memory);
    in_order.workers.extra_threads = 0;
    if (!row_blocks_run(&build->blocks, slot_blocks, clear_slots, build) ||
        !row_blocks_run(&in_order, in_order.count, link_block, build))
        return FILL_FAILED;
    return build->has_duplicates ? FILL_DUPLICATES : FILL_UNIQUE;
}

static ProgramTable make_table(JoinBuild *build, int key_count, Memory *memory)
{
    size_t rows = build->blocks.rows;

    if (key_count == 1 &&
        !row_blocks_run(&build->blocks, build->blocks.count, measure_block, build))
        return (ProgramTable){0};

    KeyRange range = key_count == 1 ? whole_range(build) : (KeyRange){0};
    uint64_t span = (uint64_t)range.max - (uint64_t)range.min;
    bool direct = key_count == 1 && suits_direct(rows, span, memory);
    uint32_t slot_count = direct ? (uint32_t)span + 1 : slot_count_for(rows);
    size_t size = table_bytes(rows, direct ? 0 : key_count, slot_count);
    JoinTable *table = build->table = memory_alloc(memory, size);

    if (!table)
        return (ProgramTable){0};
    /* The header has padding, which goes to the GPU service too. */
    memset(table, 0, sizeof *table);
    table->min = direct ? range.min : 0;
    table->rows = (uint32_t)rows;
    table->slot_count = slot_count;
    table->key_count = key_count;
    table->direct = direct;

    FillOutcome outcome =
        direct ? link_direct(build, range.rows, memory) : link_by_partition(build, memory);

    if (outcome == FILL_FAILED) {
        memory_free(memory, table);
        return (ProgramTable){0};
    }
    table->unique = outcome == FILL_UNIQUE;
    return (ProgramTable){table, size};
}

ProgramTable build_join_table(const Records *rows, int key_count, int skip_word, Memory *memory,
                              const Workers *workers)
{
    size_t count = records_count(rows);
    JoinBuild *build = count <= INT32_MAX ? memory_alloc(memory, state_bytes(count)) : NULL;

    if (!build)
        return (ProgramTable){0};
    *build = (JoinBuild){row_blocks(count, workers), record_index_create(rows, memory), skip_word};

    ProgramTable table = build->records ? make_table(build, key_count, memory) : (ProgramTable){0};

    memory_free(memory, build->records);
    memory_free(memory, build);
    return table;
}

static void reverse_block(void *state, size_t block, int thread)
{
    const JoinTable *table = state;
    int32_t *slots = (int32_t *)join_table_slots(table);
    int32_t *next = (int32_t *)join_table_next(table);

    for (size_t slot = block_start(block); slot < block_stop(block, table->slot_count); slot++) {
        int32_t row = slots[slot];

        for (slots[slot] = NOT_FOUND; row != NOT_FOUND;) {
            int32_t later = next[row];

            next[row] = slots[slot];
            slots[slot] = row;
            row = later;
        }
    }
}

bool reverse_join_chains(ProgramTable built, const Workers *workers)
{
    JoinTable *table = (JoinTable *)built.data;
    RowBlocks slots = row_blocks(table->slot_count, workers);

    return table->unique || row_blocks_run(&slots, slots.count, reverse_block, table);
}
