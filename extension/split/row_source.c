/* Row sources are views: they borrow their rows, so slicing one copies nothing. */
#include "split/row_source.h"

#include <inttypes.h>

#define FIRST_DRAIN_CAPACITY 64

static int64_t clamp(int64_t value, int64_t least, int64_t most)
{
    return value < least ? least : value > most ? most : value;
}

RowSource row_range(int64_t start, int64_t stop)
{
    return (RowSource){.kind = ROW_RANGE, .start = start, .stop = stop < start ? start : stop};
}

RowSource row_batch(const void *values, size_t value_size, int64_t count)
{
    return (RowSource){ROW_BATCH, 0, count, values, value_size};
}

int64_t row_source_len(RowSource source)
{
    return source.stop - source.start;
}

RowSource row_source_slice(RowSource source, int64_t start, int64_t stop)
{
    start = clamp(start, 0, row_source_len(source));
    stop = clamp(stop, start, row_source_len(source));
    if (source.values)
        source.values = (const char *)source.values + (size_t)start * source.value_size;
    source.stop = source.start + stop;
    source.start += start;
    return source;
}

bool row_source_values(RowSource source, const void **values, SplitError *error)
{
    if (source.kind == ROW_RANGE)
        return split_fail(error, SPLIT_RANGE_HAS_NO_VALUES,
                          "the row range from %" PRId64 " to %" PRId64 " has offsets but no values",
                          source.start, source.stop);
    *values = source.values;
    return true;
}

static bool drain(const Rows *rows, Memory *memory, RowSource *source, SplitError *error)
{
    char *values = NULL;
    size_t count = 0;

    for (size_t capacity = FIRST_DRAIN_CAPACITY;; capacity *= 2) {
        char *grown = memory_grow(memory, values, capacity * rows->value_size);

        if (!grown) {
            memory_free(memory, values);
            return split_fail(error, SPLIT_OUT_OF_MEMORY, "out of memory for an iterator's rows");
        }
        for (values = grown; count < capacity; count++) {
            if (!rows->next(rows->iterator, values + count * rows->value_size)) {
                *source = row_batch(values, rows->value_size, (int64_t)count);
                return true;
            }
        }
    }
}

bool as_row_source(const Rows *rows, Memory *memory, RowSource *source, SplitError *error)
{
    if (!rows->source && rows->next)
        return drain(rows, memory, source, error);
    *source =
        rows->source ? *rows->source : row_batch(rows->sequence, rows->value_size, rows->count);
    return true;
}
