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

VECTOR_LOOP static WordRange range_of_all(const int64_t *words, size_t rows)
{
    int64_t min = INT64_MAX;
    int64_t max = INT64_MIN;

    for (size_t row = 0; row < rows; row++) {
        min = words[row] < min ? words[row] : min;
        max = words[row] > max ? words[row] : max;
    }
    return (WordRange){min, max};
}

/* Overwrites the rows that have a state with one that has none. `states` may be NULL. */
static WordRange range_of_present(int64_t *words, const uint8_t *states, size_t rows)
{
    if (states) {
        const uint8_t *present = memchr(states, 0, rows);

        if (!present)
            return EMPTY_COLUMN_SUMMARY.low;
        fill_absent_rows(words, states, rows, words[present - states]);
    }
    return range_of_all(words, rows);
}

ColumnSummary column_measure(const ColumnVectors *part)
{
    ColumnSummary summary = EMPTY_COLUMN_SUMMARY;

    summary.states = part->states ? union_of_states(part->states, part->rows) : 0;

    const uint8_t *states = summary.states ? part->states : NULL;

    summary.low = range_of_present(part->low, states, part->rows);
    if (part->shape == SHAPE_PAIR)
        summary.high = range_of_present(part->high, states, part->rows);
    return summary;
}

static WordRange range_union(WordRange left, WordRange right)
{
    return (WordRange){left.min < right.min ? left.min : right.min,
                       left.max > right.max ? left.max : right.max};
}

ColumnSummary column_summary_union(ColumnSummary left, ColumnSummary right)
{
    return (ColumnSummary){range_union(left.low, right.low), range_union(left.high, right.high),
                           left.states | right.states};
}

static uint32_t width_for(uint64_t span)
{
    if (span <= UINT8_MAX)
        return span != 0;
    if (span <= UINT16_MAX)
        return sizeof(uint16_t);
    return span <= UINT32_MAX ? sizeof(uint32_t) : sizeof(uint64_t);
}

static Stream stream_for(WordRange range)
{
    if (range.min > range.max)
        return (Stream){0};
    return (Stream){range.min, range.max, 0, width_for((uint64_t)range.max - (uint64_t)range.min)};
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

static Column lay_out(const ColumnVectors *vectors, ColumnSummary summary, Layout *layout)
{
    uint64_t rows = vectors->rows;
    Column header = {.rows = vectors->rows, .shape = vectors->shape};

    add_part(layout, sizeof(Column));
    header.low = stream_for(summary.low);
    header.low.offset = add_part(layout, rows * header.low.width);
    if (vectors->shape == SHAPE_PAIR) {
        header.high = stream_for(summary.high);
        header.high.offset = add_part(layout, rows * header.high.width);
    }
    if (summary.states & STATE_NULL)
        header.nulls = add_part(layout, (rows + 7) / 8);
    if (summary.states & ~(unsigned)STATE_NULL)
        header.faults = add_part(layout, rows);
    if (vectors->shape == SHAPE_TEXT) {
        header.entries = vectors->entries ? vectors->entries : 1;
        header.entry_starts = add_part(layout, ((uint64_t)header.entries + 1) * sizeof(uint32_t));
        header.entry_bytes = add_part(layout, text_size(vectors));
    }
    header.size = (uint32_t)layout->size;
    return header;
}

static void store_words(Column *column, Stream stream, size_t start, int64_t *words,
                        const ColumnVectors *part)
{
    if (!stream.width)
        return;
    if (column->nulls || column->faults)
        fill_absent_rows(words, part->states, part->rows, stream.min);
    store_stream((uint8_t *)column + stream.offset + start * stream.width, stream, words,
                 part->rows);
}

void column_store(Column *column, size_t start, const ColumnVectors *part)
{
    assert(start % 8 == 0 && start + part->rows <= column->rows);
    store_words(column, column->low, start, part->low, part);
    store_words(column, column->high, start, part->high, part);
    if (column->nulls)
        store_nulls((uint8_t *)column + column->nulls + start / 8, part->states, part->rows);
    if (column->faults)
        store_faults((uint8_t *)column + column->faults + start, part->states, part->rows);
}

Column *column_create(const ColumnVectors *whole, ColumnSummary summary, Memory *memory)
{
    Layout layout = {0};
    Column header = lay_out(whole, summary, &layout);
    uint8_t *block = layout.size <= UINT32_MAX ? memory_alloc(memory, layout.size) : NULL;

    if (!block)
        return NULL;
    /* The arms may read padding. */
    for (int part = 0; part < layout.part_count; part++)
        memset(block + layout.part_ends[part] - COLUMN_ALIGNMENT, 0, COLUMN_ALIGNMENT);
    memcpy(block, &header, sizeof header);
    if (header.entries && whole->entries) {
        memcpy(block + header.entry_starts, whole->entry_starts,
               ((size_t)header.entries + 1) * sizeof(uint32_t));
        if (text_size(whole))
            memcpy(block + header.entry_bytes, whole->entry_bytes, text_size(whole));
    }
    return (Column *)block;
}

Column *column_pack(const ColumnVectors *vectors, Memory *memory)
{
    Column *column = column_create(vectors, column_measure(vectors), memory);

    if (column)
        column_store(column, 0, vectors);
    return column;
}
