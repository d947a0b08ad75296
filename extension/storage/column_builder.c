/* A column builder's vectors: one allocation, which is reused from one column to the next. */
#include "postgres.h"

#include <assert.h>

#include "program/column_pack.h"
#include "storage/column_builder.h"

/* Morsels differ a little in their number of rows; rounding up saves most reallocations. */
#define CAPACITY_STEP 1024

ColumnBuilder column_builder_for(Encoding encoding, Memory *memory)
{
    return (ColumnBuilder){.memory = memory,
                           .encoding = encoding,
                           .shape = encoding_shape(encoding),
                           .dictionary = {.memory = memory}};
}

void column_builder_free(ColumnBuilder *builder)
{
    memory_free(builder->memory, builder->low);
    dictionary_free(&builder->dictionary);
    *builder = column_builder_for(builder->encoding, builder->memory);
}

static bool enlarge(ColumnBuilder *builder, uint32 rows)
{
    size_t capacity = TYPEALIGN(CAPACITY_STEP, Max(rows, 1));
    size_t words = builder->shape == SHAPE_PAIR ? 2 * capacity : capacity;
    int64 *block = memory_alloc(builder->memory, words * sizeof(int64) + capacity);

    if (!block)
        return false;
    memory_free(builder->memory, builder->low);
    builder->capacity = capacity;
    builder->low = block;
    builder->high = builder->shape == SHAPE_PAIR ? block + capacity : NULL;
    builder->states = (uint8 *)(block + words);
    return true;
}

bool column_builder_start(ColumnBuilder *builder, uint32 rows)
{
    if ((!builder->low || rows > builder->capacity) && !enlarge(builder, rows))
        return false;
    memset(builder->states, 0, rows);
    if (builder->shape == SHAPE_TEXT)
        dictionary_start(&builder->dictionary, rows);
    return !builder->dictionary.failed;
}

Column *column_builder_finish(ColumnBuilder *builder, uint32 rows)
{
    Dictionary *dictionary = &builder->dictionary;

    assert(rows <= builder->capacity);
    if (dictionary->failed)
        return NULL;
    if (builder->encoding == ENCODING_TRIMMED)
        dictionary_trim(dictionary);

    ColumnVectors vectors = {.shape = builder->shape,
                             .rows = rows,
                             .low = builder->low,
                             .high = builder->high,
                             .states = builder->states,
                             .entries = dictionary->entries,
                             .entry_starts = dictionary->starts,
                             .entry_bytes = dictionary->bytes};

    return column_pack(&vectors, builder->memory);
}
