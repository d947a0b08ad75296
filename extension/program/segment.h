/*
 * The columnar format. A segment is a run of heap pages decoded into columns, with
 * frame-of-reference encoding for numbers and dictionary encoding for text.
 *
 *   header | low stream | high stream (pairs) | NULL bitmap | faults | dictionary (text)
 *
 * Parts that a column does not need are left out. A column is one block with offsets in place of
 * pointers, so the same bytes serve in a thread's memory, in the shared cache and on the device.
 */
#ifndef PROGRAM_SEGMENT_H
#define PROGRAM_SEGMENT_H

#include "program/value.h"

/* Each part of a column starts at a multiple of this, and is padded to one. */
#define COLUMN_ALIGNMENT 64

/* A row's position is its page's offset in the row source, then its line pointer. */
#define POSITION_LINE_BITS 11

/*
 * A frame-of-reference vector: words stored as unsigned distances from `min`. Rows that have a
 * state (NULL or a fault) store 0. `min` and `max` also serve as the segment's zone map.
 */
typedef struct Stream {
    int64_t min;
    int64_t max;
    uint32_t offset;
    uint32_t width; /* bytes per row: 0 (all are `min`), 1, 2, 4 or 8 */
} Stream;

typedef struct Column {
    uint64_t generation; /* unique while in the cache, zeroed on leaving it; 0 elsewhere */
    uint32_t size;       /* bytes, this header included */
    uint32_t rows;
    uint32_t shape;
    uint32_t nulls;  /* offset of the bitmap (set for NULL, low bit first); 0 if there is none */
    uint32_t faults; /* offset of the FAULT_ bits, a byte per row; 0 if there are none */
    /* Text: `low` holds dictionary codes. There is at least one entry, and entries may repeat. */
    uint32_t entries;
    uint32_t entry_starts; /* offset of entries + 1 ascending uint32 offsets into entry_bytes */
    uint32_t entry_bytes;
    Stream low;
    Stream high;
} Column;

typedef struct Segment {
    const Column *const *columns; /* as many as the program has */
    uint32_t rows;
    int64_t position_base; /* OP_POSITION adds this to its column */
} Segment;

/* Consecutive rows of a segment. */
typedef struct Span {
    const Segment *segment;
    uint32_t start;
    uint32_t stop;
} Span;

BOTH_ARMS const uint8_t *column_part(const Column *column, uint32_t offset)
{
    return (const uint8_t *)column + offset;
}

BOTH_ARMS int64_t stream_word(const Column *column, const Stream *stream, uint32_t row)
{
    const void *data = column_part(column, stream->offset);
    uint64_t distance = 0;

    if (stream->width == 1)
        distance = ((const uint8_t *)data)[row];
    else if (stream->width == 2)
        distance = ((const uint16_t *)data)[row];
    else if (stream->width == 4)
        distance = ((const uint32_t *)data)[row];
    else if (stream->width == 8)
        distance = ((const uint64_t *)data)[row];
    return (int64_t)((uint64_t)stream->min + distance);
}

BOTH_ARMS unsigned column_state(const Column *column, uint32_t row)
{
    unsigned state = column->faults ? column_part(column, column->faults)[row] : 0;

    if (column->nulls)
        state |= (column_part(column, column->nulls)[row / 8] >> (row % 8)) & STATE_NULL;
    return state;
}

BOTH_ARMS Value column_entry(const Column *column, int64_t entry)
{
    const uint32_t *starts = (const uint32_t *)column_part(column, column->entry_starts);

    return value_text(column_part(column, column->entry_bytes) + starts[entry],
                      starts[entry + 1] - starts[entry]);
}

BOTH_ARMS Value column_value(const Column *column, uint32_t row)
{
    Value value = value_word(stream_word(column, &column->low, row));

    if (column->shape == SHAPE_TEXT)
        value = column_entry(column, value.low);
    else if (column->shape == SHAPE_PAIR)
        value.high = stream_word(column, &column->high, row);
    value.state = (uint8_t)column_state(column, row);
    return value;
}

#endif
