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

/* One accumulator's cells, for the first private_groups groups. */
struct Cells {
    int64_t *words;
    uint32_t group_stride;
};

DEVICE int64_t &cell_of(Cells cells, uint32_t group, uint32_t thread)
{
    return cells.words[group * cells.group_stride + thread];
}

/* Of `count` accumulators that have cells, clears those of one. They follow the local records. */
template <AccumulatorKind KIND>
DEVICE Cells take_cells(const RecordView &records, const Tile &tile, uint32_t number,
                        uint32_t count)
{
    Cells cells = {tile.local_records + local_word_count(records) + number * BLOCK_THREADS,
                   count * BLOCK_THREADS};

    for (uint32_t group = 0; group < records.private_groups; group++)
        cell_of(cells, group, threadIdx.x) = empty_run<KIND>().words[0];
    return cells;
}

/* A cell has only the low word of a sum. Its rare carries go straight to global memory. */
template <AccumulatorKind KIND, Form FORM, typename Operand, typename Groups>
DEVICE void accumulate_in_cells(const Scan &scan, Tile &tile, Cells cells,
                                const Accumulator &accumulator, const Operand &value,
                                const Groups &groups)
{
    const RecordView &records = scan.records;
    RowMask rows = present_rows(tile, tile.live, states_of(tile, value));

    if (records.private_groups) {
        RowMask in_cells = 0;

        FOR_ALL_ROWS(row)
        in_cells |= (RowMask)((uint32_t)low_word(tile, groups, row) < records.private_groups)
                    << row;
        FOR_ALL_ROWS(row)
        {
            if (!((rows & in_cells) >> row & 1))
                continue;

            uint32_t group = (uint32_t)low_word(tile, groups, row);
            int64_t &cell = cell_of(cells, group, threadIdx.x);
            Run run = {{cell, 0}};

            extend_run<KIND, (FORM & CHECKED) != 0>(run, word_to_fold<KIND>(tile, value, row));
            cell = run.words[0];
            if (run.words[1])
                add_word(record_at(records, group) + accumulator.offset + 1, run.words[1]);
        }
        rows &= ~in_cells;
    }
    accumulate_runs<KIND>(scan, tile, accumulator, value, groups, rows);
}

/* A barrier must come first. Each warp takes some of the groups. */
template <AccumulatorKind KIND>
DEVICE void publish_cells(const RecordView &records, Cells cells, const Accumulator &accumulator)
{
    for (uint32_t group = threadIdx.x / WARP_LANES; group < records.private_groups;
         group += BLOCK_WARPS) {
        Run run = empty_run<KIND>();

        for (uint32_t thread = lane(); thread < BLOCK_THREADS; thread += WARP_LANES)
            extend_run<KIND>(run, cell_of(cells, group, thread));
        publish_runs<KIND>(run, record_at(records, group) + accumulator.offset);
    }
}

#endif
