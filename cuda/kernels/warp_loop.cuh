/*
 * A warp's walk over its own range of tiles.
 *
 * All lanes of a warp are at the same instruction. A warp that finds a table full, or has used its
 * share of work, saves its position and pauses; the service makes room and launches again.
 */
#ifndef KERNELS_WARP_LOOP_CUH
#define KERNELS_WARP_LOOP_CUH

#include "kernels/tile.cuh"

extern __shared__ int64_t shared_words[];

/*
 * A round is one pass from the Checkpoint to the sink, with one join match for each row. A resumed
 * tile starts over, and skips the rounds that it had finished.
 */
struct Rounds {
    uint32_t begun;
    uint32_t finished; /* by this launch or an earlier one */
    uint32_t of_all_loops;
};

/* At the head of a join's loop. Returns false to pause. */
DEVICE bool count_round(const Scan &scan, Rounds &rounds, unsigned join_kind)
{
    if (!hash_join_tests_existence(join_kind) && rounds.begun > rounds.finished)
        rounds.finished = rounds.begun;
    if (++rounds.of_all_loops <= MAX_ROUNDS_FOR_A_TILE)
        return true;
    atomicOr(&scan.status->runaway, 1);
    return false;
}

/* At the Checkpoint. Returns false if an earlier launch finished the round. */
DEVICE bool begin_round(Rounds &rounds)
{
    return ++rounds.begun > rounds.finished;
}

DEVICE const DeviceSpan *find_span(const Scan &scan, uint32_t tile)
{
    uint32_t low = 0;

    for (uint32_t high = scan.span_count - 1; low < high;) {
        uint32_t middle = (low + high) / 2;

        if (scan.spans[middle].stop_tile <= tile)
            low = middle + 1;
        else
            high = middle;
    }
    return scan.spans + low;
}

/* Those of the thread's rows that come before `row`. */
DEVICE RowMask rows_before(const Tile &tile, uint32_t row)
{
    if (row <= tile.first_row)
        return 0;
    return row - tile.first_row >= THREAD_ROWS ? ALL_ROWS : (1U << (row - tile.first_row)) - 1;
}

DEVICE void move_to_tile(Tile &tile, uint32_t number)
{
    while (tile.span->stop_tile <= number)
        tile.span++;
    tile.number = number;
    tile.first_row = first_tiled_row(tile.span->start) +
                     (number - tile.span->first_tile) * TILE_ROWS + lane() * THREAD_ROWS;
    tile.live = rows_before(tile, tile.span->stop) & ~rows_before(tile, tile.span->start);
}

/*
 * run_tile(rounds) returns false to pause. A paused round is repeated, so whatever can pause comes
 * before the round's first effect that must not be repeated.
 */
template <typename RunTile> DEVICE void run_warp(const Scan &scan, Tile &tile, RunTile run_tile)
{
    uint64_t warp = blockIdx.x * BLOCK_WARPS + threadIdx.x / WARP_LANES;
    uint32_t warps = gridDim.x * BLOCK_WARPS;
    uint32_t stop = (uint32_t)((warp + 1) * scan.tile_count / warps);
    uint32_t work_limit = warp < scan.warp_limit ? scan.work_limit : 0;
    WarpProgress progress = {(uint32_t)(warp * scan.tile_count / warps), 0};

    if (scan.resuming)
        progress = scan.progress[warp];
    tile.span = find_span(scan, progress.tile);
    for (uint32_t work = 0; progress.tile < stop && work < work_limit;) {
        Rounds rounds = {0, progress.rounds, 0};

        move_to_tile(tile, progress.tile);
        if (!run_tile(rounds)) {
            progress.rounds = rounds.finished;
            break;
        }
        progress = {progress.tile + 1, 0};
        work += 1 + rounds.of_all_loops;
    }
    __syncwarp();
    if (lane() == 0) {
        scan.progress[warp] = progress;
        if (progress.tile < stop)
            atomicOr(&scan.status->paused, 1);
    }
}

DEVICE void report_faults(const Scan &scan, const Tile &tile)
{
    if (tile.faults)
        atomicOr(&scan.status->faults, tile.faults);
}

#endif
