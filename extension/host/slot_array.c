/*
 * A radix-partitioned hash table build, which needs no locks or atomics.
 *
 *   1. Count each block's rows by partition, which is a range of slots.
 *   2. Scatter (hash, row) pairs to their partitions, in row order.
 *   3. Insert each partition's rows from the last to the first, so that chains ascend. Its slots
 *      stay in one core's cache meanwhile.
 *   4. Insert, on one thread, the few rows whose probing ran past their partition's end.
 *
 * A row number needs only the bits of the slot mask. During the build, a slot's other bits hold a
 * tag from the hash, so that a collision seldom costs the cache misses of comparing keys.
 */
#include "host/slot_array.h"

#include <assert.h>

#include "program/dispatch.h"
#include "program/tables.h"

#define MIN_PARTITION_BITS 15
/* Scattering to more places at once would miss the TLB. */
#define MAX_PARTITIONS 256
#define PREFETCH_ROWS 16

typedef struct HashedRow {
    int32_t hash;
    int32_t row;
} HashedRow;

typedef struct Partition {
    uint32_t start; /* in `rows`; after step 3, of the rows that are left for step 4 */
    uint32_t stop;
    bool has_duplicates;
} Partition;

typedef struct SlotFill {
    SlotArray array;
    RowBlocks blocks;
    int32_t mask;       /* the bits of a hash that give its slot, and of a slot that give its row */
    int partition_bits; /* of the slots in each */
    size_t partition_count;
    HashedRow *rows;
    uint32_t *cursors; /* for each block and partition: a count, then a place in `rows` */
    Partition partitions[];
} SlotFill;

uint32_t slot_count_for(size_t rows)
{
    uint32_t count = 1;

    while (count <= 2 * rows && count <= INT32_MAX)
        count *= 2;
    return count;
}

static int partition_bits(uint32_t slot_count)
{
    int bits = MIN_PARTITION_BITS;

    while ((slot_count - 1) >> bits >= MAX_PARTITIONS)
        bits++;
    return bits;
}

size_t slot_array_partitions(uint32_t slot_count)
{
    return ((slot_count - 1) >> partition_bits(slot_count)) + 1;
}

static size_t fill_bytes(size_t rows, size_t partitions)
{
    return sizeof(SlotFill) + rows * sizeof(HashedRow) +
           partitions * (sizeof(Partition) + block_count(rows) * sizeof(uint32_t));
}

size_t slot_array_fill_bytes(size_t rows)
{
    return fill_bytes(rows, MAX_PARTITIONS);
}

static void count_block(void *state, size_t block, int thread)
{
    const SlotFill fill = *(SlotFill *)state;
    const int32_t *hashes = fill.array.hashes;
    uint32_t counts[MAX_PARTITIONS] = {0};

    for (size_t row = block_start(block); row < block_stop(block, fill.blocks.rows); row++) {
        if (hashes[row] != NOT_FOUND)
            counts[(hashes[row] & fill.mask) >> fill.partition_bits]++;
    }
    memcpy(fill.cursors + block * fill.partition_count, counts,
           fill.partition_count * sizeof *counts);
}

/* A prefix sum over the counts. False if the workers are stopping. */
static bool place_partitions(SlotFill *fill)
{
    uint32_t place = 0;

    for (size_t number = 0; number < fill->partition_count; number++) {
        uint32_t start = place;

        if (workers_stopping(&fill->blocks.workers, 0))
            return false;
        for (size_t block = 0; block < fill->blocks.count; block++) {
            uint32_t *cursor = &fill->cursors[block * fill->partition_count + number];
            uint32_t count = *cursor;

            *cursor = place;
            place += count;
        }
        fill->partitions[number] = (Partition){start, place, false};
    }
    return true;
}

static void scatter_block(void *state, size_t block, int thread)
{
    const SlotFill fill = *(SlotFill *)state;
    size_t start = block_start(block);
    size_t stop = block_stop(block, fill.blocks.rows);
    uint32_t cursors[MAX_PARTITIONS];

    memcpy(cursors, fill.cursors + block * fill.partition_count,
           fill.partition_count * sizeof *cursors);
    for (size_t row = start; row < stop; row++) {
        int32_t hash = fill.array.hashes[row];

        if (hash != NOT_FOUND)
            fill.rows[cursors[(hash & fill.mask) >> fill.partition_bits]++] =
                (HashedRow){hash, (int32_t)row};
    }
    if (fill.array.next)
        memset(fill.array.next + start, NOT_FOUND, (stop - start) * sizeof(int32_t));
}

static inline const int64_t *key_of(const SlotArray *array, int32_t row)
{
    return array->keys + (size_t)row * array->key_count;
}

/* Probes from `slot` on. False if that reaches `stop`. */
static inline __attribute__((always_inline)) bool
insert_row(const SlotFill *fill, HashedRow added, size_t slot, size_t stop, bool *has_duplicates)
{
    const SlotArray *array = &fill->array;
    int32_t tag = added.hash & ~fill->mask;

    for (; slot < stop && array->slots[slot] != NOT_FOUND; slot++) {
        int32_t held = array->slots[slot] & fill->mask;

        if (array->slots[slot] == (tag | held) && array->next &&
            !record_compare(key_of(array, held), key_of(array, added.row), array->key_count)) {
            array->next[added.row] = held;
            *has_duplicates = true;
            break;
        }
    }
    if (slot < stop)
        array->slots[slot] = tag | added.row;
    return slot < stop;
}

static size_t partition_end(const SlotFill *fill, size_t number)
{
    size_t end = (number + 1) << fill->partition_bits;

    return end < fill->array.slot_count ? end : fill->array.slot_count;
}

static void fill_partition(void *state, size_t number, int thread)
{
    Partition *partition = &((SlotFill *)state)->partitions[number];
    const SlotFill fill = *(SlotFill *)state;
    size_t first_slot = number << fill.partition_bits;
    size_t end_slot = partition_end(&fill, number);
    size_t start = partition->start;
    size_t overflow = partition->stop;
    bool has_duplicates = false;

    memset(fill.array.slots + first_slot, NOT_FOUND, (end_slot - first_slot) * sizeof(int32_t));
    for (size_t at = partition->stop; at-- > start;) {
        HashedRow added = fill.rows[at];

        if (at % ROWS_PER_BLOCK == 0 && workers_stopping(&fill.blocks.workers, thread))
            return;
        if (has_duplicates && at >= start + PREFETCH_ROWS) {
            __builtin_prefetch(key_of(&fill.array, fill.rows[at - PREFETCH_ROWS].row));
            __builtin_prefetch(&fill.array.next[fill.rows[at - PREFETCH_ROWS].row], 1);
        }
        if (!insert_row(&fill, added, added.hash & fill.mask, end_slot, &has_duplicates))
            fill.rows[--overflow] = added;
    }
    partition->start = (uint32_t)overflow;
    partition->has_duplicates = has_duplicates;
}

/* A key's rows either all overflow or all stay, so these chains ascend too. */
static FillOutcome insert_overflow(const SlotFill *fill)
{
    size_t slot_count = fill->array.slot_count;
    bool has_duplicates = false;

    for (size_t number = 0; number < fill->partition_count; number++) {
        Partition partition = fill->partitions[number];

        has_duplicates |= partition.has_duplicates;
        for (size_t at = partition.stop; at-- > partition.start;) {
            HashedRow added = fill->rows[at];

            assert(!fill->array.direct);
            if (at % ROWS_PER_BLOCK == 0 && workers_stopping(&fill->blocks.workers, 0))
                return FILL_FAILED;
            if (!insert_row(fill, added, partition_end(fill, number), slot_count, &has_duplicates))
                insert_row(fill, added, 0, slot_count, &has_duplicates);
        }
    }
    return has_duplicates ? FILL_DUPLICATES : FILL_UNIQUE;
}

VECTOR_LOOP static void remove_tags(void *state, size_t block, int thread)
{
    const SlotFill *fill = state;
    int32_t *slots = fill->array.slots;
    int32_t mask = fill->mask;
    size_t stop = block_stop(block, fill->array.slot_count);

    for (size_t slot = block_start(block); slot < stop; slot++)
        slots[slot] = slots[slot] == NOT_FOUND ? NOT_FOUND : slots[slot] & mask;
}

static FillOutcome run_passes(SlotFill *fill)
{
    const RowBlocks *blocks = &fill->blocks;

    if (!row_blocks_run(blocks, blocks->count, count_block, fill) || !place_partitions(fill) ||
        !row_blocks_run(blocks, blocks->count, scatter_block, fill) ||
        !row_blocks_run(blocks, fill->partition_count, fill_partition, fill))
        return FILL_FAILED;

    FillOutcome outcome = insert_overflow(fill);

    if (outcome == FILL_FAILED || fill->array.direct || fill->array.keeps_tags ||
        row_blocks_run(blocks, block_count(fill->array.slot_count), remove_tags, fill))
        return outcome;
    return FILL_FAILED;
}

FillOutcome slot_array_fill(SlotArray array, const RowBlocks *blocks, Memory *memory)
{
    uint32_t last_slot = array.slot_count - 1;
    size_t partitions = slot_array_partitions(array.slot_count);
    SlotFill *fill = memory_alloc(memory, fill_bytes(blocks->rows, partitions));

    assert(array.direct || (array.slot_count > blocks->rows && !(array.slot_count & last_slot)));
    if (!fill)
        return FILL_FAILED;
    *fill = (SlotFill){array, *blocks, array.direct ? INT32_MAX : (int32_t)last_slot,
                       partition_bits(array.slot_count), partitions};
    fill->cursors = (uint32_t *)(fill->partitions + partitions);
    fill->rows = (HashedRow *)(fill->cursors + partitions * blocks->count);

    FillOutcome outcome = run_passes(fill);

    memory_free(memory, fill);
    return outcome;
}
