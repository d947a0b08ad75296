/*
 * The scan kernel: a bytecode interpreter for the whole pipeline, from columns to the sink. Each
 * warp runs the instructions (see code.h) over its own range of tiles, with its values in slots.
 */
#include "kernels/columns.cuh"
#include "kernels/groups.cuh"
#include "kernels/launch.h"
#include "kernels/registers.cuh"
#include "kernels/rows.cuh"
#include "kernels/steps.cuh"
#include "kernels/warp_loop.cuh"

/* This caps the registers of a thread at 128. */
#define MIN_BLOCKS_PER_PROCESSOR 4

/* A copy stays in registers, while the instruction would be read again after each store. */
DEVICE SlotOperand copy_of(const SlotOperand &operand)
{
    return operand;
}

DEVICE SlotList list_of(const Scan &scan, const Instruction &instruction)
{
    return {scan.lists + instruction.list_start, instruction.list_count};
}

DEVICE Join join_of(const Instruction &instruction)
{
    return join_of(instruction, instruction.join_kind,
                   ((const JoinTable *)instruction.table)->method);
}

/* The most common strict operations on single words, which are worth code of their own. */
#define SHORT_OPERATIONS(X)                                                                        \
    X(ADD)                                                                                         \
    X(SUBTRACT) X(MULTIPLY) X(CHECK) X(EQUAL) X(LESS) X(BIT_XOR) X(FLOAT_ADD) X(FLOAT_MULTIPLY)

#define SHORT_CASE(name)                                                                           \
    case OP_##name:                                                                                \
        return compute_all_rows<true>(tile, instruction.step, nullptr, word,                       \
                                      copy_of(instruction.a), copy_of(instruction.b), Constant{},  \
                                      [](Operands in) { return op_##name(in); });

DEVICE void compute(const Tile &tile, const Instruction &instruction)
{
    const SlotOperand word = {instruction.result.low_slot};

    if (!tile.live)
        return;
    switch (instruction.step.operation) {
        SHORT_OPERATIONS(SHORT_CASE)
    default:
        compute_live_rows(tile, instruction.step, instruction.table, instruction.result,
                          instruction.a, instruction.b, instruction.c,
                          [](Operands in) { return apply_operation(in); });
    }
}

DEVICE void load(const Tile &tile, const Instruction &instruction, uint64_t base)
{
    const Column *column = column_of(tile, instruction.column);
    const SlotOperand result = instruction.result;

    load_column<ANY_VALUE>(tile, column, column->shape, base, result);
}

/* Operand a has a word for each entry, in the slots of the lane that computed it. */
DEVICE void leave_dictionary(const Tile &tile, const Instruction &instruction)
{
    const Column *column = column_of(tile, instruction.column);
    const SlotOperand by_entry = instruction.a;
    const SlotOperand result = instruction.result;

    if (column->entries > TILE_ROWS)
        return copy_words(tile, result, by_entry);
    __syncwarp();
    spread_entries<ANY_VALUE>(tile, column, result, [&](uint32_t entry) {
        Tile holder = tile;

        holder.slots += (int)(entry % WARP_LANES) - (int)lane();
        return value_of(holder, by_entry, states_of(holder, by_entry), (int)(entry / WARP_LANES));
    });
    __syncwarp();
}

#define RUNS_CASE(name, ...)                                                                       \
    case ACCUMULATE_##name:                                                                        \
        return accumulate_runs<ACCUMULATE_##name>(scan, tile, accumulator, copy_of(instruction.a), \
                                                  copy_of(instruction.b), rows);

DEVICE void accumulate(const Scan &scan, Tile &tile, const Instruction &instruction)
{
    const Accumulator &accumulator = instruction.accumulator;
    RowMask rows = present_rows(tile, tile.live, states_of(tile, instruction.a));

    switch (accumulator.kind) {
        RUNS_CASE(COUNT, )
        RUNS_CASE(SUM, )
        WORD_ACCUMULATORS(RUNS_CASE)
    default:
        accumulate_by_row(scan, tile, accumulator.kind, accumulator, instruction.a, instruction.b,
                          list_of(scan, instruction));
    }
}

/* Returns false to pause. */
DEVICE bool interpret(const Scan &scan, Tile &tile, Rounds &rounds)
{
    RowMask live_outside_dictionary = 0;

    for (uint32_t next = 0; next < scan.instruction_count;) {
        const Instruction &instruction = scan.instructions[next++];

        /* `continue` where rows stay live; `break` where the warp may have lost them all. */
        switch (instruction.code) {
        case Code::Column:
        case Code::Position:
            load(tile, instruction,
                 instruction.code == Code::Position ? tile.span->position_base : 0);
            continue;
        case Code::RowNumber:
            number_rows(scan, tile, instruction.result);
            continue;
        case Code::Compute:
            compute(tile, instruction);
            continue;
        case Code::Intern:
            if (!intern_strings(scan, tile, instruction.result, instruction.a))
                return false;
            continue;
        case Code::EnterDictionary:
            live_outside_dictionary = enter_dictionary<ANY_VALUE>(
                tile, column_of(tile, instruction.column), TILE_ROWS, instruction.result);
            continue;
        case Code::LeaveDictionary:
            tile.live = live_outside_dictionary;
            leave_dictionary(tile, instruction);
            continue;
        case Code::Filter:
            keep_true(tile, copy_of(instruction.a));
            break;
        case Code::Range:
            keep_range(tile, copy_of(instruction.a), instruction.step);
            break;
        case Code::ColumnRange:
            keep_column_range<ANY_VALUE>(tile, column_of(tile, instruction.column),
                                         instruction.step);
            break;
        case Code::Lookup:
            join_once(tile, join_of(instruction), instruction.result, list_of(scan, instruction));
            break;
        case Code::Probe:
            start_loop(tile, join_of(instruction), instruction.result, list_of(scan, instruction));
            continue;
        case Code::NextMatch:
            if (!count_round(scan, rounds, instruction.join_kind))
                return false;
            if (take_next_matches(tile, join_of(instruction), instruction.result, instruction.a,
                                  instruction.b))
                continue;
            next = instruction.loop_exit;
            break;
        case Code::Accept:
            accept_matches(tile, join_of(instruction), instruction.a, instruction.b);
            continue;
        case Code::Checkpoint:
            if (!begin_round(rounds))
                next = instruction.when_empty;
            continue;
        case Code::FindGroups:
            if (!find_groups(scan, tile, instruction.result, list_of(scan, instruction), 0))
                return false;
            continue;
        case Code::Accumulate:
            accumulate(scan, tile, instruction);
            continue;
        case Code::TopKFilter:
            filter_by_boundary(scan, tile, list_of(scan, instruction));
            break;
        case Code::Append:
            if (!append_rows(scan, tile, list_of(scan, instruction)))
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

static __global__ void __launch_bounds__(BLOCK_THREADS, MIN_BLOCKS_PER_PROCESSOR)
    scan_tiles(const __grid_constant__ Scan scan)
{
    size_t slot_words = (size_t)scan.slot_count * SLOT_WORDS;
    Tile tile = {};

    tile.slots = (scan.global_slots ? scan.global_slots + blockIdx.x * slot_words : shared_words) +
                 threadIdx.x;
    tile.local_records = shared_words + (scan.global_slots ? 0 : slot_words);
    clear_local_records(scan.records, tile);
    run_warp(scan, tile, [&](Rounds &rounds) { return interpret(scan, tile, rounds); });
    flush_local_records<ALL_KINDS>(scan.records, tile);
    report_faults(scan, tile);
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
