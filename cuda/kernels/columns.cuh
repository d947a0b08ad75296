/*
 * Decoding frame-of-reference and dictionary-encoded columns, and filtering them in encoded form. A
 * thread's rows come in one aligned vector load, or in a few of 16 bytes.
 */
#ifndef KERNELS_COLUMNS_CUH
#define KERNELS_COLUMNS_CUH

#include <cstring>

#include "kernels/tile.cuh"

template <typename Narrow, typename Load, typename Visit>
DEVICE void visit_narrow_rows(const uint8_t *stream, uint32_t first_row, Visit visit)
{
    constexpr int LOAD_ROWS = sizeof(Load) / sizeof(Narrow);
    const Load *source = (const Load *)(stream + (size_t)first_row * sizeof(Narrow));
    Load loads[THREAD_ROWS / LOAD_ROWS];
    Narrow distances[THREAD_ROWS];

#pragma unroll
    for (int i = 0; i < THREAD_ROWS / LOAD_ROWS; i++)
        loads[i] = __ldg(source + i);
    memcpy(distances, loads, sizeof distances);
#pragma unroll
    for (int row = 0; row < THREAD_ROWS; row++)
        visit(row, distances[row]);
}

/* A warp's next tile follows this one, and will likely need the same columns. */
DEVICE void prefetch_next_tile(const Column *column, const Stream &stream, uint32_t first_row)
{
    size_t row = first_row + TILE_ROWS;

    if (row < column->rows && stream.width)
        prefetch(column_part(column, stream.offset) + row * stream.width);
}

/* Calls visit(row, distance), with the distance in its narrow type. */
template <typename Visit>
DEVICE void visit_stream(const Column *column, const Stream &stream, uint32_t first_row,
                         Visit visit)
{
    const uint8_t *data = column_part(column, stream.offset);

    prefetch_next_tile(column, stream, first_row);
    if (stream.width == sizeof(uint8_t)) {
        visit_narrow_rows<uint8_t, uint2>(data, first_row, visit);
    } else if (stream.width == sizeof(uint16_t)) {
        visit_narrow_rows<uint16_t, uint4>(data, first_row, visit);
    } else if (stream.width == sizeof(uint32_t)) {
        visit_narrow_rows<uint32_t, uint4>(data, first_row, visit);
    } else if (stream.width == sizeof(uint64_t)) {
        visit_narrow_rows<uint64_t, uint4>(data, first_row, visit);
    } else {
#pragma unroll
        for (int row = 0; row < THREAD_ROWS; row++)
            visit(row, uint8_t{0});
    }
}

DEVICE States column_states(const Column *column, uint32_t first_row)
{
    States states = 0;

    if (column->faults)
        states = *(const States *)column_part(column, column->faults + first_row);
    if (column->nulls)
        states |= nulls_in(*column_part(column, column->nulls + first_row / 8));
    return states;
}

DEVICE const Column *column_of(const Tile &tile, const Instruction &instruction)
{
    return tile.span->columns[instruction.column];
}

DEVICE void load_stream(const Tile &tile, const Column *column, const Stream &stream, uint64_t base,
                        int32_t slot)
{
    base += (uint64_t)stream.min;
    visit_stream(column, stream, tile.first_row, [&](int row, auto distance) {
        slot_word(tile, slot, row) = (int64_t)(base + distance);
    });
}

/* A thread without live rows may lie past the column's end, and reads nothing. */
DEVICE void load_column(const Tile &tile, const Instruction &instruction, uint64_t base)
{
    const Column *column = column_of(tile, instruction);
    const SlotOperand result = instruction.result;

    if (!tile.live)
        return;
    load_stream(tile, column, column->low, base, result.low_slot);
    set_states(tile, result, column_states(column, tile.first_row));
    if (column->shape == SHAPE_PAIR) {
        load_stream(tile, column, column->high, 0, result.high_slot);
    } else if (column->shape == SHAPE_TEXT) {
        FOR_EACH_ROW(row, tile.live)
        set_words(tile, result, row, column_entry(column, low_word(tile, result, row)));
    }
}

/* A range filter on the encoded distances. It reads none of them if the zone map decides. */
DEVICE void keep_column_range(Tile &tile, const Instruction &instruction)
{
    const Column *column = column_of(tile, instruction);
    const Stream stream = column->low;
    int64_t low = instruction.step.x > stream.min ? instruction.step.x : stream.min;
    int64_t high = instruction.step.y < stream.max ? instruction.step.y : stream.max;
    uint64_t start = (uint64_t)low - (uint64_t)stream.min;
    uint64_t length = (uint64_t)high - (uint64_t)low;
    RowMask inside = 0;

    if (!tile.live)
        return;
    if (low == stream.min && high == stream.max) {
        inside = ALL_ROWS;
    } else if (low <= high) {
        visit_stream(column, stream, tile.first_row, [&](int row, auto distance) {
            using Unsigned = decltype(distance + 0U);

            inside |= (RowMask)(distance - (Unsigned)start <= (Unsigned)length) << row;
        });
    }
    tile.live = present_rows(tile, tile.live, column_states(column, tile.first_row)) & inside;
}

/*
 * Steps on a text column are computed once for each dictionary entry, if a tile has room for them
 * all: entry e takes the place of lane e % 32's row e / 32. Returns the rows that were live.
 */
DEVICE RowMask enter_dictionary(Tile &tile, const Instruction &instruction)
{
    const Column *column = column_of(tile, instruction);
    RowMask live = tile.live;

    if (column->entries > TILE_ROWS) {
        load_column(tile, instruction, 0);
        return live;
    }
    tile.live = (1U << (column->entries + WARP_LANES - 1 - lane()) / WARP_LANES) - 1;
    FOR_EACH_ROW(row, tile.live)
    set_words(tile, instruction.result, row, column_entry(column, row * WARP_LANES + lane()));
    set_states(tile, instruction.result, 0);
    return live;
}

/* Gives each row its entry's word from operand a. The steps between were all strict. */
DEVICE void leave_dictionary(Tile &tile, const Instruction &instruction, RowMask live)
{
    const Column *column = column_of(tile, instruction);
    const SlotOperand by_entry = instruction.a;
    const SlotOperand result = instruction.result;

    tile.live = live;
    if (column->entries > TILE_ROWS) {
        FOR_EACH_ROW(row, live)
        slot_word(tile, result.low_slot, row) = low_word(tile, by_entry, row);
        set_states(tile, result, states_of(tile, by_entry));
        return;
    }
    __syncwarp();
    if (live) {
        States states = column_states(column, tile.first_row);

        load_stream(tile, column, column->low, 0, result.low_slot);
        FOR_EACH_ROW(row, live & ~rows_with(states))
        {
            int entry = (int)slot_word(tile, result.low_slot, row);
            Tile holder = tile;

            holder.slots += entry % WARP_LANES - (int)lane();

            Value value =
                value_of(holder, by_entry, states_of(holder, by_entry), entry / WARP_LANES);

            slot_word(tile, result.low_slot, row) = value.low;
            states |= (States)value.state << 8 * row;
        }
        set_states(tile, result, states);
    }
    __syncwarp();
}

#endif
