/*
 * Frame-of-reference encoding, in two passes over each vector: one finds its range, the other
 * stores each value's distance from the minimum in 0, 1, 2, 4 or 8 bytes. Rows that have a state
 * (NULL or a fault) take part in neither, so they cannot widen a column.
 */
#include "program/column_pack.h"

#include <assert.h>
#include <string.h>

#include "program/dispatch.h"

/* The header, a stream, NULLs, faults, and the two parts of a dictionary. */
#define MAX_PARTS 6

#define EACH_BYTE 0x0101010101010101ULL
/* Multiplying by this gathers the low bits of a word's bytes in its top byte. */
#define GATHER_LOW_BITS 0x0102040810204080ULL

VECTOR_LOOP static unsigned union_of_states(const uint8_t *states, size_t rows)
{
    uint8_t all = 0;

    for (size_t row = 0; row < rows; row++)
        all |= states[row];
    return all;
}

VECTOR_LOOP static void fill_absent_rows(int64_t *restrict words, const uint8_t *restrict states,
                                         size_t rows, int64_t filler)
{
    for (size_t row = 0; row < rows; row++) {
        int64_t absent = -(int64_t)(states[row] != 0);

        words[row] = (words[row] & ~absent) | (filler & absent);
    }
}

VECTOR_LOOP static void extend_range(const int64_t *words, size_t rows, Stream *stream)
{
    int64_t min = stream->min;
    int64_t max = stream->max;

    for (size_t row = 0; row < rows; row++) {
        min = words[row] < min ? words[row] : min;
        max = words[row] > max ? words[row] : max;
    }
    stream->min = min;
    stream->max = max;
}

static uint32_t width_for(uint64_t span)
{
    if (span <= UINT8_MAX)
        return span != 0;
    if (span <= UINT16_MAX)
        return sizeof(uint16_t);
    return span <= UINT32_MAX ? sizeof(uint32_t) : sizeof(uint64_t);
}

static size_t first_present_row(const uint8_t *states, size_t rows, InterruptCheck *check)
{
    EACH_BLOCK (start, count, rows, BYTES_BETWEEN_POLLS, check) {
        const uint8_t *found = memchr(states + start, 0, count);

        if (found)
            return found - states;
    }
    return rows;
}

/* Finds the range and the width. Overwrites the rows that have a state with the minimum. */
static Stream measure_stream(int64_t *words, const uint8_t *states, size_t rows,
                             InterruptCheck *check)
{
    Stream stream = {.min = INT64_MAX, .max = INT64_MIN};
    size_t present = states ? first_present_row(states, rows, check) : 0;

    if (present == rows)
        return (Stream){0};
    EACH_BLOCK (start, count, rows, WORDS_BETWEEN_POLLS, check) {
        if (states)
            fill_absent_rows(words + start, states + start, count, words[present]);
        extend_range(words + start, count, &stream);
    }
    if (states && words[present] != stream.min) {
        EACH_BLOCK (start, count, rows, WORDS_BETWEEN_POLLS, check)
            fill_absent_rows(words + start, states + start, count, stream.min);
    }
    stream.width = width_for((uint64_t)stream.max - (uint64_t)stream.min);
    return stream;
}

#define STORE_DISTANCES(type)                                                                      \
    for (size_t row = 0; row < rows; row++)                                                        \
    ((type *)data)[row] = (type)((uint64_t)words[row] - (uint64_t)stream.min)

VECTOR_LOOP static void store_stream(void *restrict data, Stream stream,
                                     const int64_t *restrict words, size_t rows)
{
    if (stream.width == sizeof(uint8_t))
        STORE_DISTANCES(uint8_t);
    else if (stream.width == sizeof(uint16_t))
        STORE_DISTANCES(uint16_t);
    else if (stream.width == sizeof(uint32_t))
        STORE_DISTANCES(uint32_t);
    else if (stream.width == sizeof(uint64_t))
        STORE_DISTANCES(uint64_t);
}

static void store_nulls(uint8_t *restrict bits, const uint8_t *restrict states, size_t rows)
{
    size_t whole = rows / 8;

    for (size_t byte = 0; byte < whole; byte++) {
        uint64_t eight;

        memcpy(&eight, states + byte * 8, sizeof eight);
#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
        eight = __builtin_bswap64(eight);
#endif
        bits[byte] = (uint8_t)((eight & EACH_BYTE * STATE_NULL) * GATHER_LOW_BITS >> 56);
    }
    for (size_t row = whole * 8; row < rows; row++)
        bits[whole] |= (uint8_t)((states[row] & STATE_NULL) << row % 8);
}

VECTOR_LOOP static void store_faults(uint8_t *restrict faults, const uint8_t *restrict states,
                                     size_t rows)
{
    for (size_t row = 0; row < rows; row++)
        faults[row] = states[row] & (uint8_t)~STATE_NULL;
}

/* A column's parts, in order. */
typedef struct Layout {
    uint64_t size;
    int part_count;
    uint64_t part_ends[MAX_PARTS];
} Layout;

static uint32_t add_part(Layout *layout, uint64_t bytes)
{
    uint64_t offset = layout->size;

    assert(layout->part_count < MAX_PARTS);
    layout->size += (bytes + COLUMN_ALIGNMENT - 1) / COLUMN_ALIGNMENT * COLUMN_ALIGNMENT;
    layout->part_ends[layout->part_count++] = layout->size;
    return (uint32_t)offset;
}

static uint32_t text_size(const ColumnVectors *vectors)
{
    return vectors->entries ? vectors->entry_starts[vectors->entries] : 0;
}

static Column lay_out(const ColumnVectors *vectors, Layout *layout)
{
    uint64_t rows = vectors->rows;
    unsigned all_states = 0;

    EACH_BLOCK (start, count, vectors->states ? rows : 0, BYTES_BETWEEN_POLLS, vectors->check)
        all_states |= union_of_states(vectors->states + start, count);

    const uint8_t *states = all_states ? vectors->states : NULL;
    Column header = {.rows = vectors->rows, .shape = vectors->shape};

    add_part(layout, sizeof(Column));
    header.low = measure_stream(vectors->low, states, rows, vectors->check);
    header.low.offset = add_part(layout, rows * header.low.width);
    if (vectors->shape == SHAPE_PAIR) {
        header.high = measure_stream(vectors->high, states, rows, vectors->check);
        header.high.offset = add_part(layout, rows * header.high.width);
    }
    if (all_states & STATE_NULL)
        header.nulls = add_part(layout, (rows + 7) / 8);
    if (all_states & ~(unsigned)STATE_NULL)
        header.faults = add_part(layout, rows);
    if (vectors->shape == SHAPE_TEXT) {
        header.entries = vectors->entries ? vectors->entries : 1;
        header.entry_starts = add_part(layout, ((uint64_t)header.entries + 1) * sizeof(uint32_t));
        header.entry_bytes = add_part(layout, text_size(vectors));
    }
    header.size = (uint32_t)layout->size;
    return header;
}

/* `start` is a multiple of 8, so that its NULL bits begin a byte. */
static void store_rows(uint8_t *block, const Column *header, const ColumnVectors *vectors,
                       size_t start, size_t count)
{
    Stream low = header->low;
    Stream high = header->high;

    assert(start % 8 == 0);
    if (low.width)
        store_stream(block + low.offset + start * low.width, low, vectors->low + start, count);
    if (high.width)
        store_stream(block + high.offset + start * high.width, high, vectors->high + start, count);
    if (header->nulls)
        store_nulls(block + header->nulls + start / 8, vectors->states + start, count);
    if (header->faults)
        store_faults(block + header->faults + start, vectors->states + start, count);
}

Column *column_pack(const ColumnVectors *vectors, Memory *memory)
{
    Layout layout = {0};
    Column header = lay_out(vectors, &layout);
    uint8_t *block = layout.size <= UINT32_MAX ? memory_alloc(memory, layout.size) : NULL;

    if (!block)
        return NULL;
    /* The arms may read padding. */
    for (int part = 0; part < layout.part_count; part++)
        memset(block + layout.part_ends[part] - COLUMN_ALIGNMENT, 0, COLUMN_ALIGNMENT);
    memcpy(block, &header, sizeof header);
    EACH_BLOCK (start, count, header.rows, WORDS_BETWEEN_POLLS, vectors->check)
        store_rows(block, &header, vectors, start, count);
    if (header.entries && vectors->entries) {
        memcpy(block + header.entry_starts, vectors->entry_starts,
               ((size_t)header.entries + 1) * sizeof(uint32_t));
        if (text_size(vectors))
            memcpy(block + header.entry_bytes, vectors->entry_bytes, text_size(vectors));
    }
    return (Column *)block;
}
