/* The sinks for sorts and top-k. They append rows in any order, and the service sorts them. */
#ifndef KERNELS_ROWS_CUH
#define KERNELS_ROWS_CUH

#include "kernels/hash_index.cuh"

/*
 * Drops the rows whose key is past the top-k boundary. A row with a fault in its key stays, since
 * its key words mean nothing and the fault must be reported.
 */
template <typename List> DEVICE void filter_by_boundary(const Scan &scan, Tile &tile, List keys)
{
    const int64_t *boundary = scan.records.boundary;
    RowMask tied = boundary ? tile.live & ~rows_with(listed_states(tile, keys)) : 0;

    keys([&](uint32_t i, const auto &key) {
        if (!tied)
            return;

        int64_t limit = boundary[i];
        RowMask past = 0;
        RowMask equal = 0;

        FOR_ALL_ROWS(row)
        {
            past |= (RowMask)(low_word(tile, key, row) > limit) << row;
            equal |= (RowMask)(low_word(tile, key, row) == limit) << row;
        }
        tile.live &= ~(tied & past);
        tied &= equal;
    });
}

/*
 * A prefix sum over the warp lets one atomic operation reserve all its records. Returns false if
 * they do not all fit.
 */
template <typename List> DEVICE bool append_rows(const Scan &scan, Tile &tile, List words)
{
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
        store_listed_words(tile, words, row, record);
        record += scan.records.stride;
    }
    return true;
}

#endif
