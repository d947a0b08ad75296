/* The sinks that keep rows. They append in any order, and the service sorts. */
#ifndef KERNELS_ROWS_CUH
#define KERNELS_ROWS_CUH

#include "kernels/numbering.cuh"

/* A row with a fault in its key stays, so that the fault is not lost to chance. */
DEVICE void drop_losers(const Scan &scan, Tile &tile, const Instruction &instruction)
{
    const int64_t *winner = scan.records.last_winner;
    OperandList keys = list_of(scan, instruction);

    if (!winner)
        return;
    FOR_EACH_ROW(row, tile.live & ~rows_with(states_of(tile, keys)))
    {
        uint32_t i = 0;

        while (i < keys.count && low_word(tile, keys.operands[i], row) == winner[i])
            i++;
        if (i < keys.count && low_word(tile, keys.operands[i], row) > winner[i])
            tile.live &= ~(1U << row);
    }
}

/* One atomic operation reserves the warp's records. Returns false if they do not all fit. */
DEVICE bool append_rows(const Scan &scan, Tile &tile, const Instruction &instruction)
{
    OperandList words = list_of(scan, instruction);
    RowMask rows = rows_without_faults(tile, tile.live, words);
    unsigned through_mine = __popc(rows);
    Counter start = 0;

    for (unsigned distance = 1; distance < WARP_LANES; distance *= 2) {
        unsigned before = __shfl_up_sync(ALL_LANES, through_mine, distance);

        through_mine += lane() >= distance ? before : 0;
    }
    if (lane() == WARP_LANES - 1) {
        start = atomicAdd(&scan.status->records, through_mine);
        if (start + through_mine > scan.records.index.capacity) {
            atomicMin(&scan.status->first_refused_record, start);
            start = NO_ROOM;
        }
    }
    start = __shfl_sync(ALL_LANES, start, WARP_LANES - 1);
    if (start == NO_ROOM)
        return false;

    int64_t *record = record_at(scan.records, start + through_mine - __popc(rows));

    FOR_EACH_ROW(row, rows)
    {
        for (uint32_t i = 0; i < words.count; i++)
            record[i] = low_word(tile, words.operands[i], row);
        record += scan.records.stride;
    }
    return true;
}

#endif
