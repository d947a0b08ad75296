/*
 * Collects one column's values in full-width vectors, then compresses them: frame-of-reference
 * encoding for numbers and dictionary encoding for text. Any thread may call this.
 */
#ifndef STORAGE_COLUMN_BUILDER_H
#define STORAGE_COLUMN_BUILDER_H

#include "program/segment.h"
#include "storage/dictionary.h"
#include "storage/encoding.h"

typedef struct ColumnBuilder {
    Memory *memory;
    Encoding encoding;
    Shape shape;
    uint32 capacity;
    int64 *low;
    int64 *high;
    uint8 *states; /* for each row: 0, STATE_NULL or fault bits */
    Dictionary dictionary;
} ColumnBuilder;

ColumnBuilder column_builder_for(Encoding encoding, Memory *memory);
void column_builder_free(ColumnBuilder *builder);

/* Begins a column of at most `rows` rows, whose states are 0. False if out of memory. */
bool column_builder_start(ColumnBuilder *builder, uint32 rows);

/* Packs the first `rows` rows into a new Column. NULL if out of memory. */
Column *column_builder_finish(ColumnBuilder *builder, uint32 rows);

static inline size_t column_builder_text_bytes(const ColumnBuilder *builder)
{
    const Dictionary *dictionary = &builder->dictionary;

    return dictionary->entries ? dictionary->starts[dictionary->entries] : 0;
}

/* Text is copied. */
static inline void column_builder_set(ColumnBuilder *builder, uint32 row, Value value)
{
    if (builder->shape == SHAPE_TEXT && !value.state)
        value.low = dictionary_add(&builder->dictionary, text_bytes(value), value.high);
    builder->low[row] = value.low;
    if (builder->shape == SHAPE_PAIR)
        builder->high[row] = value.high;
    builder->states[row] = value.state;
}

#endif
