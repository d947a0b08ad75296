/*
 * Aggregation without atomic operations, in states that are private to a thread.
 *
 *   Totals stay in registers for the whole launch.
 *   Of a few groups, each thread has a cell in shared memory for each group and accumulator.
 *   Neighbouring threads have neighbouring cells, so no access has a bank conflict.
 *
 * At the end, a reduction by warp shuffles leaves one atomic operation for each state. Other
 * groups, and states that are longer than a Run, go the way of groups.cuh.
 */
#ifndef KERNELS_PRIVATE_STATES_CUH
#define KERNELS_PRIVATE_STATES_CUH

#include "kernels/form.h"
#include "kernels/groups.cuh"

/* Adds the runs of a warp's lanes to a state in global memory. */
template <AccumulatorKind KIND> DEVICE void publish_runs(Run run, int64_t *words)
{
#pragma unroll 1
    for (int distance = 1; distance < WARP_LANES; distance *= 2) {
        if (KIND == ACCUMULATE_SUM)
            run.words[1] += __shfl_xor_sync(ALL_LANES, run.words[1], distance);
        extend_run<KIND>(run, __shfl_xor_sync(ALL_LANES, run.words[0], distance));
    }
    if (lane() == 0)
        fold_atomically(KIND, words, run.words[0], run.words[1]);
}

template <AccumulatorKind KIND, Form FORM, typename Operand>
DEVICE void accumulate_total(Tile &tile, Run &total, const Operand &value)
{
    RowMask rows = present_rows(tile, tile.live, states_of(tile, value));
    int64_t neutral = empty_run<KIND>().words[0];

    if (KIND == ACCUMULATE_COUNT)
        return extend_run<KIND>(total, __popc(rows));
    FOR_ALL_ROWS(row)
    extend_run<KIND, (FORM & CHECKED) != 0>(total,
                                            rows >> row & 1 ? low_word(tile, value, row) : neutral);
}

/* A block's cells follow its local records, by group, then by accumulator, then by thread. */
struct Cells {
    int64_t *words;
    uint32_t per_group; /* of one thread */
};

DEVICE Cells cells_of_block(const RecordView &records, const Tile &tile, uint32_t per_group)
{
    return {tile.local_records + local_word_count(records), per_group};
}

/* Of the thread's first cell for the group. */
DEVICE uint32_t cell_index(Cells cells, uint32_t group, uint32_t thread)
{
    return group * cells.per_group * BLOCK_THREADS + thread;
}

DEVICE int64_t &cell_at(Cells cells, uint32_t index, uint32_t number)
{
    return (cells.words + index)[number * BLOCK_THREADS];
}

template <AccumulatorKind KIND>
DEVICE void clear_cells(const RecordView &records, Cells cells, uint32_t number)
{
#pragma unroll 1
    for (uint32_t group = 0; group < records.private_groups; group++)
        cell_at(cells, cell_index(cells, group, threadIdx.x), number) = empty_run<KIND>().words[0];
}

/* Where each row's cells are. All the accumulators share this. */
struct RowCells {
    Cells cells;
    uint32_t indexes[THREAD_ROWS]; /* group 0's, for a row whose group has none */
    RowMask rows;                  /* those whose group has cells */
};

template <typename Groups>
DEVICE RowCells find_cells(const RecordView &records, const Tile &tile, Cells cells,
                           const Groups &groups)
{
    RowCells found = {cells, {}, 0};

    FOR_ALL_ROWS(row)
    {
        uint32_t group = (uint32_t)low_word(tile, groups, row);
        bool has_cells = group < records.private_groups;

        found.indexes[row] = cell_index(cells, has_cells ? group : 0, threadIdx.x);
        found.rows |= (RowMask)has_cells << row;
    }
    return found;
}

/*
 * Rows that do not count fold a neutral word, which is cheaper than a branch. A cell has only the
 * low word of a sum: its rare carries go straight to global memory.
 */
template <AccumulatorKind KIND, Form FORM, typename Operand, typename Groups>
DEVICE void accumulate_in_cells(const Scan &scan, Tile &tile, const RowCells &found,
                                uint32_t number, const Accumulator &accumulator,
                                const Operand &value, const Groups &groups)
{
    RowMask rows = present_rows(tile, tile.live, states_of(tile, value));
    RowMask in_cells = rows & found.rows;
    int64_t neutral = empty_run<KIND>().words[0];

    if (in_cells) {
        FOR_ALL_ROWS(row)
        {
            int64_t &cell = cell_at(found.cells, found.indexes[row], number);
            int64_t word = word_to_fold<KIND>(tile, value, row);
            Run run = {{cell, 0}};

            extend_run<KIND, (FORM & CHECKED) != 0>(run, in_cells >> row & 1 ? word : neutral);
            cell = run.words[0];
            if (run.words[1])
                add_word(record_at(scan.records, low_word(tile, groups, row)) + accumulator.offset +
                             1,
                         run.words[1]);
        }
    }
    accumulate_runs<KIND>(scan, tile, accumulator, value, groups, rows & ~in_cells);
}

/* A barrier must come first. Each warp takes some of the groups. */
template <AccumulatorKind KIND>
DEVICE void publish_cells(const RecordView &records, Cells cells, uint32_t number,
                          const Accumulator &accumulator)
{
#pragma unroll 1
    for (uint32_t group = threadIdx.x / WARP_LANES; group < records.private_groups;
         group += BLOCK_WARPS) {
        Run run = empty_run<KIND>();

#pragma unroll 1
        for (uint32_t thread = lane(); thread < BLOCK_THREADS; thread += WARP_LANES)
            extend_run<KIND>(run, cell_at(cells, cell_index(cells, group, thread), number));
        publish_runs<KIND>(run, record_at(records, group) + accumulator.offset);
    }
}

#endif
