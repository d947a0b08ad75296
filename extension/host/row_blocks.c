/* Blocks ignore the bounds of the records' runs, so that how those were cut cannot matter. */
#include "host/row_blocks.h"

/* A pass over fewer rows takes about as long as waking a thread. */
#define MIN_SHARED_ROWS (4 * ROWS_PER_BLOCK)

RowBlocks row_blocks(size_t rows, const Workers *workers)
{
    RowBlocks blocks = {workers ? *workers : (Workers){0}, rows, block_count(rows)};

    if (rows < MIN_SHARED_ROWS)
        blocks.workers.extra_threads = 0;
    return blocks;
}

bool row_blocks_run(const RowBlocks *blocks, size_t count, WorkItem *item, void *state)
{
    const Workers *workers = &blocks->workers;

    if (workers->extra_threads) {
        workers->for_each(workers->context, count, item, state);
    } else {
        for (size_t index = 0; index < count && !workers_stopping(workers, 0); index++)
            item(state, index, 0);
    }
    return !workers_stopping(workers, 0);
}

typedef struct RunPlace {
    const RecordRun *run;
    size_t first_row;
} RunPlace;

struct RecordIndex {
    size_t width;
    RecordRun only_run; /* a copy, since callers describe a single run on their stack */
    RunPlace places[];  /* the run in which each block starts */
};

size_t record_index_bytes(size_t rows)
{
    return sizeof(RecordIndex) + block_count(rows) * sizeof(RunPlace);
}

static RunPlace advance_to(RunPlace place, size_t row)
{
    while (row - place.first_row >= place.run->count)
        place.first_row += place.run++->count;
    return place;
}

RecordIndex *record_index_create(const Records *records, Memory *memory)
{
    size_t rows = records_count(records);
    RecordIndex *index = memory_alloc(memory, record_index_bytes(rows));
    RunPlace place = {records->runs, 0};

    if (!index)
        return NULL;
    index->width = records->width;
    if (records->run_count == 1) {
        index->only_run = records->runs[0];
        place.run = &index->only_run;
    }
    for (size_t block = 0; block < block_count(rows); block++)
        index->places[block] = place = advance_to(place, block_start(block));
    return index;
}

void record_index_read(const RecordIndex *index, size_t row, size_t count, int word,
                       int64_t *restrict into, size_t stride)
{
    RunPlace place = index->places[row / ROWS_PER_BLOCK];
    size_t width = index->width;

    while (count > 0) {
        place = advance_to(place, row);

        const int64_t *from = place.run->words + (row - place.first_row) * width + word;
        size_t taken = next_block(NULL, place.first_row + place.run->count - row, count);

#pragma GCC unroll 4
        for (size_t i = 0; i < taken; i++)
            into[i * stride] = from[i * width];
        into += taken * stride;
        row += taken;
        count -= taken;
    }
}
