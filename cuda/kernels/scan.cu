/*
 * The scan kernel: a bytecode interpreter for the whole pipeline, from columns to the sink. Each
 * warp runs the instructions (see code.h) over its own range of tiles.
 *
 * All lanes of a warp are at the same instruction. A warp that finds a table full, or has used its
 * share of work, saves its position and pauses; the service makes room and launches again.
 */
#include "kernels/columns.cuh"
#include "kernels/groups.cuh"
#include "kernels/launch.h"
#include "kernels/rows.cuh"
#include "kernels/steps.cuh"

/* Only the end of the process stops a kernel, so none may run on without bound. */
constexpr uint32_t MAX_ROUNDS_FOR_A_TILE = 1 << 17;
/* This caps the registers of a thread at 128. */
#define MIN_BLOCKS_PER_PROCESSOR 4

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

/*
 * Returns false to pause. A paused round is repeated, so whatever can pause comes before the
 * round's first effect that must not be repeated.
 */
DEVICE bool run_tile(const Scan &scan, Tile &tile, Rounds &rounds)
{
    RowMask live_outside_dictionary = 0;

    for (uint32_t next = 0; next < scan.instruction_count;) {
        const Instruction &instruction = scan.instructions[next++];

        /* `continue` where rows stay live; `break` where the warp may have lost them all. */
        switch (instruction.code) {
        case Code::Column:
        case Code::Position:
            load_column(tile, instruction,
                        instruction.code == Code::Position ? tile.span->position_base : 0);
            continue;
        case Code::RowNumber:
            number_rows(scan, tile, instruction);
            continue;
        case Code::Compute:
            compute(tile, instruction);
            continue;
        case Code::Intern:
            if (!intern_strings(scan, tile, instruction))
                return false;
            continue;
        case Code::EnterDictionary:
            live_outside_dictionary = enter_dictionary(tile, instruction);
            continue;
        case Code::LeaveDictionary:
            leave_dictionary(tile, instruction, live_outside_dictionary);
            continue;
        case Code::Filter:
            keep_rows(tile, instruction.a, [](int64_t word) { return word != 0; });
            break;
        case Code::Range:
            keep_rows(tile, instruction.a,
                      [low = instruction.step.x, high = instruction.step.y](int64_t word) {
                          return word >= low && word <= high;
                      });
            break;
        case Code::ColumnRange:
            keep_column_range(tile, instruction);
            break;
        case Code::Lookup:
            join_once(scan, tile, instruction);
            break;
        case Code::Probe:
            start_loop(scan, tile, instruction);
            continue;
        case Code::NextMatch:
            if (!hash_join_tests_existence(instruction.join_kind) && rounds.begun > rounds.finished)
                rounds.finished = rounds.begun;
            if (++rounds.of_all_loops > MAX_ROUNDS_FOR_A_TILE) {
                atomicOr(&scan.status->runaway, 1);
                return false;
            }
            if (take_next_matches(tile, instruction))
                continue;
            next = instruction.loop_exit;
            break;
        case Code::Accept:
            accept_matches(tile, instruction);
            continue;
        case Code::Checkpoint:
            if (++rounds.begun <= rounds.finished)
                next = instruction.when_empty;
            continue;
        case Code::FindGroups:
            if (!find_groups(scan, tile, instruction))
                return false;
            continue;
        case Code::Accumulate:
            accumulate(scan, tile, instruction);
            continue;
        case Code::TopKFilter:
            filter_by_boundary(scan, tile, instruction);
            break;
        case Code::Append:
            if (!append_rows(scan, tile, instruction))
                return false;
            continue;
        case Code::Continue:
            next = instruction.when_empty;
            continue;
        }
        if (!warp_any(tile.live))
            next = instruction.when_empty;
    }
    return true;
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

DEVICE void run_warp(const Scan &scan, Tile &tile)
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
        if (!run_tile(scan, tile, rounds)) {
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

static __global__ void __launch_bounds__(BLOCK_THREADS, MIN_BLOCKS_PER_PROCESSOR)
    scan_tiles(const __grid_constant__ Scan scan)
{
    size_t slot_words = (size_t)scan.slot_count * SLOT_WORDS;
    Tile tile = {};

    tile.slots = (scan.global_slots ? scan.global_slots + blockIdx.x * slot_words : shared_words) +
                 threadIdx.x;
    tile.local_records = shared_words + (scan.global_slots ? 0 : slot_words);
    clear_local_records(scan.records, tile);
    run_warp(scan, tile);
    flush_local_records(scan.records, tile);
    if (tile.faults)
        atomicOr(&scan.status->faults, tile.faults);
}

cudaError_t allow_scan_shared_bytes(int bytes)
{
    return cudaFuncSetAttribute(scan_tiles, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
}

cudaError_t count_scan_blocks_per_processor(int *blocks, size_t shared_bytes)
{
    return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, scan_tiles, BLOCK_THREADS,
                                                         shared_bytes);
}

cudaError_t launch_scan(const Scan &scan, unsigned blocks, size_t shared_bytes, cudaStream_t stream)
{
    return LAUNCH(scan_tiles, blocks, shared_bytes, stream, scan);
}
