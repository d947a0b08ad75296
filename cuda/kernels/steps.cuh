/* Expression evaluation and filters, on values in slots. A result may share an operand's slots. */
#ifndef KERNELS_STEPS_CUH
#define KERNELS_STEPS_CUH

#include "kernels/tile.cuh"
#include "program/scalar.h"

/*
 * Cheap strict operations on single words that are safe on any input. They run unrolled on all of a
 * thread's rows, live or not.
 */
#define SHORT_OPERATIONS(X)                                                                        \
    X(ADD)                                                                                         \
    X(SUBTRACT) X(MULTIPLY) X(CHECK) X(EQUAL) X(LESS) X(BIT_XOR) X(FLOAT_ADD) X(FLOAT_MULTIPLY)

template <typename Apply>
DEVICE void compute_all_rows(const Tile &tile, const Instruction &instruction, Apply apply)
{
    const Step step = instruction.step;
    const SlotOperand a = instruction.a, b = instruction.b, result = instruction.result;
    States inherited = states_of(tile, a) | states_of(tile, b);
    States raised = 0;

#pragma unroll
    for (int row = 0; row < THREAD_ROWS; row++) {
        Value value = apply(Operands{&step, nullptr, value_word(low_word(tile, a, row)),
                                     value_word(low_word(tile, b, row)), value_word(0)});

        slot_word(tile, result.low_slot, row) = value.low;
        raised |= (States)value.state << 8 * row;
    }
    set_states(tile, result, inherited | (raised & ~(flag_states(inherited) * 0xFF)));
}

DEVICE void compute_live_rows(const Tile &tile, const Instruction &instruction)
{
    States a = states_of(tile, instruction.a);
    States b = states_of(tile, instruction.b);
    States c = states_of(tile, instruction.c);
    States states = 0;

    FOR_EACH_ROW(row, tile.live)
    {
        Value value = apply_operation(
            Operands{&instruction.step, instruction.table, value_of(tile, instruction.a, a, row),
                     value_of(tile, instruction.b, b, row), value_of(tile, instruction.c, c, row)});

        set_words(tile, instruction.result, row, value);
        states |= (States)value.state << 8 * row;
    }
    set_states(tile, instruction.result, states);
}

#define SHORT_CASE(name)                                                                           \
    case OP_##name:                                                                                \
        return compute_all_rows(tile, instruction, [](Operands in) { return op_##name(in); });

DEVICE void compute(const Tile &tile, const Instruction &instruction)
{
    if (!tile.live)
        return;
    switch (instruction.step.operation) {
        SHORT_OPERATIONS(SHORT_CASE)
    default:
        compute_live_rows(tile, instruction);
    }
}

template <typename Test> DEVICE void keep_rows(Tile &tile, const SlotOperand operand, Test test)
{
    RowMask passing = 0;

    if (!tile.live)
        return;
#pragma unroll
    for (int row = 0; row < THREAD_ROWS; row++)
        passing |= (RowMask)test(low_word(tile, operand, row)) << row;
    tile.live = present_rows(tile, tile.live, states_of(tile, operand)) & passing;
}

DEVICE void number_rows(const Scan &scan, const Tile &tile, const Instruction &instruction)
{
    int64_t first = (scan.earlier_tiles + tile.number) * TILE_ROWS + lane() * THREAD_ROWS;

    FOR_EACH_ROW(row, tile.live)
    slot_word(tile, instruction.result.low_slot, row) = first + row;
    set_states(tile, instruction.result, 0);
}

#endif
