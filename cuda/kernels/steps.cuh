/* Expression evaluation and filters. A result may share an operand's slots. */
#ifndef KERNELS_STEPS_CUH
#define KERNELS_STEPS_CUH

#include "kernels/tile.cuh"
#include "program/scalar.h"

/* For cheap operations that are safe on any input: unrolled on all rows, live or not. */
template <bool STRICT, typename Result, typename A, typename B, typename C, typename Apply>
DEVICE void compute_all_rows(const Tile &tile, const Step step, const void *table, Result &result,
                             const A &a, const B &b, const C &c, Apply apply)
{
    States of_a = states_of(tile, a);
    States of_b = states_of(tile, b);
    States of_c = states_of(tile, c);
    States raised = 0;

    FOR_ALL_ROWS(row)
    {
        Value value = apply(Operands{&step, table, value_of(tile, a, STRICT ? 0 : of_a, row),
                                     value_of(tile, b, STRICT ? 0 : of_b, row),
                                     value_of(tile, c, STRICT ? 0 : of_c, row)});

        set_words(tile, result, row, value);
        raised |= (States)value.state << 8 * row;
    }
    set_states(tile, result, inherit_states(STRICT ? of_a | of_b | of_c : 0, raised));
}

template <typename Result, typename A, typename B, typename C, typename Apply>
DEVICE void compute_live_rows(const Tile &tile, const Step &step, const void *table, Result &result,
                              const A &a, const B &b, const C &c, Apply apply)
{
    States of_a = states_of(tile, a);
    States of_b = states_of(tile, b);
    States of_c = states_of(tile, c);
    States states = 0;

    FOR_EACH_ROW(row, tile.live)
    {
        Value value = apply(Operands{&step, table, value_of(tile, a, of_a, row),
                                     value_of(tile, b, of_b, row), value_of(tile, c, of_c, row)});

        set_words(tile, result, row, value);
        states |= (States)value.state << 8 * row;
    }
    set_states(tile, result, states);
}

template <typename Result, typename Operand>
DEVICE void copy_words(const Tile &tile, Result &result, const Operand &operand)
{
    FOR_ALL_ROWS(row)
    set_low(tile, result, row, low_word(tile, operand, row));
    set_states(tile, result, states_of(tile, operand));
}

template <typename Operand, typename Test>
DEVICE void keep_rows(Tile &tile, const Operand &operand, Test test)
{
    RowMask passing = 0;

    FOR_ALL_ROWS(row)
    passing |= (RowMask)test(low_word(tile, operand, row)) << row;
    tile.live = present_rows(tile, tile.live, states_of(tile, operand)) & passing;
}

template <typename Operand> DEVICE void keep_true(Tile &tile, const Operand &operand)
{
    keep_rows(tile, operand, [](int64_t word) { return word != 0; });
}

template <typename Operand>
DEVICE void keep_range(Tile &tile, const Operand &operand, const Step &range)
{
    keep_rows(tile, operand, [low = range.x, high = range.y](int64_t word) {
        return word >= low && word <= high;
    });
}

template <typename Result>
DEVICE void number_rows(const Scan &scan, const Tile &tile, Result &result)
{
    int64_t first = (scan.earlier_tiles + tile.number) * TILE_ROWS + lane() * THREAD_ROWS;

    FOR_ALL_ROWS(row)
    set_low(tile, result, row, first + row);
    set_states(tile, result, 0);
}

#endif
