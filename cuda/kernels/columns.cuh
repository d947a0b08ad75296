/*
 * Decoding frame-of-reference and dictionary-encoded columns, and filtering them in encoded form. A
 * thread's rows come in aligned vector loads of 16 bytes, or in one of 8 if each takes a byte.
 *
 * Each segment has its own widths. The branch on them is the same for a whole warp, and is taken
 * once for all of a thread's rows. FORM leaves out the code for what no segment has.
 */
#ifndef KERNELS_COLUMNS_CUH
#define KERNELS_COLUMNS_CUH

#include <string.h>

#include "kernels/form.h"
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
    FOR_ALL_ROWS(row)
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
template <bool MAY_BE_WIDE, typename Visit>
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
    } else if (MAY_BE_WIDE && stream.width == sizeof(uint64_t)) {
        visit_narrow_rows<uint64_t, uint4>(data, first_row, visit);
    } else {
        FOR_ALL_ROWS(row)
        visit(row, uint8_t{0});
    }
}

template <Form FORM> DEVICE States column_states(const Column *column, uint32_t first_row)
{
    States states = 0;

    if (!(FORM & HAS_STATES))
        return 0;
    if (column->faults)
        states = *(const States *)column_part(column, column->faults + first_row);
    if (column->nulls)
        states |= nulls_in(*column_part(column, column->nulls + first_row / 8));
    return states;
}

DEVICE const Column *column_of(const Tile &tile, uint32_t number)
{
    return tile.span->columns[number];
}

/* A dead row may be padding, so it gets entry 0, which every dictionary has. */
DEVICE void load_entry_numbers(const Tile &tile, const Column *column,
                               uint32_t (&entries)[THREAD_ROWS])
{
    uint32_t least = (uint32_t)column->low.min;

    visit_stream<false>(column, column->low, tile.first_row, [&](UnrolledRow row, auto distance) {
        entries[row] = tile.live >> row & 1 ? least + (uint32_t)distance : 0;
    });
}

/* A thread without live rows may lie past the column's end, and reads nothing. */
template <Form FORM, typename Result>
DEVICE void load_column(const Tile &tile, const Column *column, unsigned shape, uint64_t base,
                        Result &result)
{
    if (!tile.live)
        return;
    set_states(tile, result, column_states<FORM>(column, tile.first_row));
    if (shape == SHAPE_TEXT) {
        uint32_t entries[THREAD_ROWS];

        load_entry_numbers(tile, column, entries);
        FOR_ALL_ROWS(row)
        set_words(tile, result, row, column_entry(column, entries[row]));
        return;
    }
    base += (uint64_t)column->low.min;
    visit_stream<(FORM & WIDE_LOW) != 0>(column, column->low, tile.first_row,
                                         [&](UnrolledRow row, auto distance) {
                                             set_low(tile, result, row, (int64_t)(base + distance));
                                         });
    if (shape != SHAPE_PAIR)
        return;
    base = (uint64_t)column->high.min;
    visit_stream<(FORM & WIDE_HIGH) != 0>(
        column, column->high, tile.first_row, [&](UnrolledRow row, auto distance) {
            set_high(tile, result, row, (int64_t)(base + distance));
        });
}

/* A range filter on the encoded distances. It reads none of them if the zone map decides. */
template <Form FORM>
DEVICE void keep_column_range(Tile &tile, const Column *column, const Step &range)
{
    const Stream stream = column->low;
    int64_t low = range.x > stream.min ? range.x : stream.min;
    int64_t high = range.y < stream.max ? range.y : stream.max;
    uint64_t start = (uint64_t)low - (uint64_t)stream.min;
    uint64_t length = (uint64_t)high - (uint64_t)low;
    RowMask inside = 0;

    if (!tile.live)
        return;
    if (low == stream.min && high == stream.max) {
        inside = ALL_ROWS;
    } else if (low <= high) {
        visit_stream<(FORM & WIDE_LOW) != 0>(
            column, stream, tile.first_row, [&](UnrolledRow row, auto distance) {
                using Unsigned = decltype(distance + 0U);

                inside |= (RowMask)(distance - (Unsigned)start <= (Unsigned)length) << row;
            });
    }
    tile.live = present_rows(tile, tile.live, column_states<FORM>(column, tile.first_row)) & inside;
}

/*
 * Steps on a text column are computed once for each dictionary entry, if there are at most
 * `max_entries`: entry e takes the place of lane e % 32's row e / 32. Returns the rows that were
 * live.
 */
template <Form FORM, typename Result>
DEVICE RowMask enter_dictionary(Tile &tile, const Column *column, uint32_t max_entries,
                                Result &result)
{
    RowMask live = tile.live;

    if (column->entries > max_entries) {
        load_column<FORM>(tile, column, SHAPE_TEXT, 0, result);
        return live;
    }
    tile.live = (1U << (column->entries + WARP_LANES - 1 - lane()) / WARP_LANES) - 1;
    FOR_EACH_ROW(row, tile.live)
    set_words(tile, result, row, column_entry(column, row * WARP_LANES + lane()));
    set_states(tile, result, 0);
    return live;
}

/* Gives each row value_of_entry(its entry's number). The steps that made those were all strict. */
template <Form FORM, typename Result, typename Lookup>
DEVICE void spread_entries(const Tile &tile, const Column *column, Result &result,
                           Lookup value_of_entry)
{
    uint32_t entries[THREAD_ROWS];
    States raised = 0;

    if (!tile.live)
        return;
    load_entry_numbers(tile, column, entries);
    FOR_ALL_ROWS(row)
    {
        Value value = value_of_entry(entries[row]);

        set_low(tile, result, row, value.low);
        raised |= (States)value.state << 8 * row;
    }
    set_states(tile, result, inherit_states(column_states<FORM>(column, tile.first_row), raised));
}

#endif
