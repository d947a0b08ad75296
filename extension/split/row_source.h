/*
 * A row source is a contiguous part of a table, given by absolute offsets, either with its values
 * (a batch) or without (a range). For a heap the offsets count pages, since its rows are unknown
 * until it is read.
 */
#ifndef SPLIT_ROW_SOURCE_H
#define SPLIT_ROW_SOURCE_H

#include <stddef.h>
#include <stdint.h>

#include "split/memory.h"
#include "split/split_error.h"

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

/* The indices count from the source's start, and are clamped to it. Offsets stay absolute. */
RowSource row_source_slice(RowSource source, int64_t start, int64_t stop);

/* Gets a batch's values. For a range it fails, rather than read the table implicitly. */
bool row_source_values(RowSource source, const void **values, SplitError *error);

/* Rows in one of three forms: a source, else an iterator, else a sequence. */
typedef struct Rows {
    const RowSource *source;
    bool (*next)(void *iterator, void *value); /* false at the end */
    void *iterator;
    const void *sequence;
    int64_t count; /* of the sequence */
    size_t value_size;
} Rows;

/* Converts any form. Only an iterator is copied, into `memory`, as it cannot serve two arms. */
bool as_row_source(const Rows *rows, Memory *memory, RowSource *source, SplitError *error);

#endif
