/*
 * A parallel-for over blocks of consecutive rows, and access to records by row number. Each pass of
 * a hash table's build is such a loop. Only thread 0 starts one, and it may leave by longjmp, so
 * these structs must not be on its stack: see split/workers.h.
 */
#ifndef HOST_ROW_BLOCKS_H
#define HOST_ROW_BLOCKS_H

#include "split/polling.h"
#include "split/records.h"

/* A work item takes this many rows, and reads them into vectors that fit the fastest cache. */
#define ROWS_PER_BLOCK ((size_t)16384)
#define ROWS_PER_VECTOR ((size_t)1024)

typedef struct RowBlocks {
    Workers workers; /* without extra threads, if the rows are too few to repay waking them */
    size_t rows;
    size_t count;
} RowBlocks;

/* `workers` may be NULL. */
RowBlocks row_blocks(size_t rows, const Workers *workers);

/* Runs `count` work items, which are usually the blocks. False if the workers are stopping. */
bool row_blocks_run(const RowBlocks *blocks, size_t count, WorkItem *item, void *state);

static inline size_t block_count(size_t rows)
{
    return (rows + ROWS_PER_BLOCK - 1) / ROWS_PER_BLOCK;
}

static inline size_t block_start(size_t block)
{
    return block * ROWS_PER_BLOCK;
}

static inline size_t block_stop(size_t block, size_t rows)
{
    return block_start(block + 1) < rows ? block_start(block + 1) : rows;
}

/* Covers a block in vectors: each time, `count` rows from `row` on. */
#define EACH_VECTOR(row, count, block, rows)                                                       \
    for (size_t row = block_start(block), count;                                                   \
         ((count) = next_block(NULL, block_stop(block, rows) - (row), ROWS_PER_VECTOR)) > 0;       \
         (row) += (count))

/* Finds records by their row numbers. */
typedef struct RecordIndex RecordIndex;

/*
 * Returns one block of `memory`, or NULL. The index refers to the records and, if they have several
 * runs, to the array of those.
 */
RecordIndex *record_index_create(const Records *records, Memory *memory);
size_t record_index_bytes(size_t rows);

/* Copies one word of `count` records, from `row` on, to every `stride`-th word of `into`. */
void record_index_read(const RecordIndex *index, size_t row, size_t count, int word, int64_t *into,
                       size_t stride);

#endif
