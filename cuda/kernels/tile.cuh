/*
 * A thread's share of a tile: its rows, their selection mask (`live`), and its values.
 *
 * The interpreter and the generated kernels run the same functions, which are templates on where
 * their operands lie: in the interpreter's slots (here), or in registers (registers.cuh). An
 * operand is whatever has low_word, high_word and states_of; a result also has their setters.
 */
#ifndef KERNELS_TILE_CUH
#define KERNELS_TILE_CUH

#include <cuda_runtime.h>

#include "kernels/code.h"

#define DEVICE static __device__ __forceinline__

constexpr unsigned ALL_LANES = 0xFFFFFFFF;
constexpr uint64_t EACH_BYTE = 0x0101010101010101;
constexpr unsigned SPIN_NANOSECONDS = 32;

/* A bit for each of a thread's rows. */
using RowMask = unsigned;
constexpr RowMask ALL_ROWS = (1 << THREAD_ROWS) - 1;

/* A state byte (NULL and fault bits) for each of a thread's rows. */
using States = uint64_t;

#define FOR_EACH_ROW(row, mask)                                                                    \
    for (int rest = (int)(mask), row; row = __ffs(rest) - 1, rest; rest &= rest - 1)

/* A row's number in an unrolled loop: a constant to the compiler, so that it can pick a register.
 */
struct UnrolledRow {
    __device__ operator int() const
    {
        return number;
    }
    int number;
};

#define FOR_ALL_ROWS(row)                                                                          \
    _Pragma("unroll") for (UnrolledRow row = {0}; row < THREAD_ROWS; row.number++)

struct Tile {
    int64_t *slots; /* this thread's word of the first slot's first row */
    int64_t *local_records;
    const DeviceSpan *span;
    uint32_t number;
    uint32_t first_row;
    RowMask live;
    unsigned faults;
};

DEVICE unsigned lane()
{
    return threadIdx.x % WARP_LANES;
}

DEVICE bool warp_any(bool condition)
{
    return __any_sync(ALL_LANES, condition);
}

DEVICE void prefetch([[maybe_unused]] const void *address)
{
#ifdef __CUDA_ARCH__
    asm volatile("prefetch.L2 [%0];" ::"l"(address));
#endif
}

/* Neighbouring threads have neighbouring words, so no access has a bank conflict. */
DEVICE int64_t &slot_word(const Tile &tile, int32_t slot, int row)
{
    return tile.slots[slot * SLOT_WORDS + row * BLOCK_THREADS];
}

DEVICE int64_t low_word(const Tile &tile, const SlotOperand &operand, int row)
{
    return operand.low_slot == NO_SLOT ? operand.low : slot_word(tile, operand.low_slot, row);
}

DEVICE int64_t high_word(const Tile &tile, const SlotOperand &operand, int row)
{
    return operand.high_slot == NO_SLOT ? operand.high : slot_word(tile, operand.high_slot, row);
}

DEVICE States states_of(const Tile &tile, const SlotOperand &operand)
{
    return operand.low_slot == NO_SLOT ? operand.states
                                       : (States)slot_word(tile, operand.low_slot, THREAD_ROWS);
}

DEVICE void set_low(const Tile &tile, const SlotOperand &result, int row, int64_t word)
{
    slot_word(tile, result.low_slot, row) = word;
}

DEVICE void set_high(const Tile &tile, const SlotOperand &result, int row, int64_t word)
{
    if (result.high_slot != NO_SLOT)
        slot_word(tile, result.high_slot, row) = word;
}

DEVICE void set_states(const Tile &tile, const SlotOperand &result, States states)
{
    slot_word(tile, result.low_slot, THREAD_ROWS) = (int64_t)states;
}

template <typename Operand, typename Row>
DEVICE Value value_of(const Tile &tile, const Operand &operand, States states, Row row)
{
    return value_make(low_word(tile, operand, row), high_word(tile, operand, row),
                      (uint8_t)(states >> 8 * row));
}

template <typename Result, typename Row>
DEVICE void set_words(const Tile &tile, Result &result, Row row, Value value)
{
    set_low(tile, result, row, value.low);
    set_high(tile, result, row, value.high);
}

/* 1 in each byte that is not 0. */
DEVICE States flag_states(States states)
{
    return ((((states & EACH_BYTE * 0x7F) + EACH_BYTE * 0x7F) | states) >> 7) & EACH_BYTE;
}

/* A strict step's states: in each row the inherited one if there is any, else the raised one. */
DEVICE States inherit_states(States inherited, States raised)
{
    return inherited | (raised & ~(flag_states(inherited) * 0xFF));
}

DEVICE RowMask rows_with(States states)
{
    return (RowMask)(flag_states(states) * 0x0102040810204080 >> 56);
}

DEVICE States nulls_in(RowMask rows)
{
    return flag_states(rows * EACH_BYTE & 0x8040201008040201) * STATE_NULL;
}

/* Those of `rows` that are neither NULL nor faulted. A fault in any of `rows` fails the job. */
DEVICE RowMask present_rows(Tile &tile, RowMask rows, States states)
{
    if (!states)
        return rows;
    FOR_EACH_ROW(row, rows & rows_with(states & EACH_BYTE * FAULT_ANY))
    tile.faults |= (states >> 8 * row) & FAULT_ANY;
    return rows & ~rows_with(states);
}

/*
 * An instruction's further operands. A list is a function that calls visit(index, operand) for
 * each; in a generated kernel it is a lambda.
 */
struct SlotList {
    template <typename Visit> __device__ __forceinline__ void operator()(Visit visit) const
    {
        for (uint32_t i = 0; i < count; i++)
            visit(i, operands[i]);
    }
    const SlotOperand *operands;
    uint32_t count;
};

/* Without its state. */
template <typename List>
DEVICE Value listed_value(const Tile &tile, List list, uint32_t index, int row)
{
    Value value = {};

    list([&](uint32_t i, const auto &operand) {
        if (i == index)
            value = value_of(tile, operand, 0, row);
    });
    return value;
}

DEVICE Value listed_value(const Tile &tile, SlotList list, uint32_t index, int row)
{
    return value_of(tile, list.operands[index], 0, row);
}

template <typename List> DEVICE States listed_states(const Tile &tile, List list)
{
    States states = 0;

    list([&](uint32_t, const auto &operand) { states |= states_of(tile, operand); });
    return states;
}

template <typename List>
DEVICE void store_listed_words(const Tile &tile, List list, int row, int64_t *words)
{
    list([&](uint32_t i, const auto &operand) { words[i] = low_word(tile, operand, row); });
}

/* Sink words are never NULL, so only their faults count. */
template <typename List> DEVICE RowMask rows_without_faults(Tile &tile, RowMask rows, List words)
{
    return present_rows(tile, rows, listed_states(tile, words) & EACH_BYTE * FAULT_ANY);
}

#endif
