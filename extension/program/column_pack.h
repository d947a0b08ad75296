/* Compresses vectors of 64-bit words into a frame-of-reference Column: see segment.h. */
#ifndef PROGRAM_COLUMN_PACK_H
#define PROGRAM_COLUMN_PACK_H

#include "program/segment.h"
#include "split/memory.h"

typedef struct ColumnVectors {
    Shape shape;
    uint32_t rows;
    int64_t *low;          /* packing may overwrite the words of rows that have a state */
    int64_t *high;         /* for pairs */
    const uint8_t *states; /* NULL if no row has one */
    /* For text, as in Column. */
    uint32_t entries;
    const uint32_t *entry_starts;
    const uint8_t *entry_bytes;
} ColumnVectors;

/* Returns NULL for want of memory, or if the column would pass 4 GB. */
Column *column_pack(const ColumnVectors *vectors, Memory *memory);

/*
 * The steps of column_pack, for a column whose rows come a few at a time or from several threads:
 * measure every part, create the column from the union of their summaries, and store every part.
 */

/* A range whose `min` exceeds its `max` is empty. */
typedef struct WordRange {
    int64_t min;
    int64_t max;
} WordRange;

typedef struct ColumnSummary {
    WordRange low; /* of the rows that have no state */
    WordRange high;
    unsigned states;
} ColumnSummary;

#define EMPTY_COLUMN_SUMMARY ((ColumnSummary){{INT64_MAX, INT64_MIN}, {INT64_MAX, INT64_MIN}, 0})

ColumnSummary column_measure(const ColumnVectors *part);
ColumnSummary column_summary_union(ColumnSummary left, ColumnSummary right);

/* Reads only the shape, the row count and the dictionary of `whole`. Fails as column_pack does. */
Column *column_create(const ColumnVectors *whole, ColumnSummary summary, Memory *memory);

/* `start` is a multiple of 8, so that the part's NULL bits begin a byte. */
void column_store(Column *column, size_t start, const ColumnVectors *part);

#endif
