/*
 * Row sources: a stretch of a table by absolute offsets, with its values (a batch) or without (a
 * range). For a heap the offsets count pages, since its rows are unknown until it is read.
 */
#ifndef SPLIT_ROW_SOURCE_H
#define SPLIT_ROW_SOURCE_H

#include <stddef.h>
#include <stdint.h>

typedef enum RowSourceKind {
    ROW_RANGE,
    ROW_BATCH
} RowSourceKind;

typedef struct RowSource {
    RowSourceKind kind;
    int64_t start;
    int64_t stop;
    const void *values; /* a batch's row at `start`, borrowed */
    size_t value_size;
} RowSource;

RowSource row_range(int64_t start, int64_t stop);
RowSource row_batch(const void *values, size_t value_size, int64_t count);
int64_t row_source_len(RowSource source);

#endif
