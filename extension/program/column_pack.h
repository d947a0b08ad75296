/* Compresses vectors of 64-bit words into a frame-of-reference Column: see segment.h. */
#ifndef PROGRAM_COLUMN_PACK_H
#define PROGRAM_COLUMN_PACK_H

#include "program/segment.h"
#include "split/memory.h"
#include "split/polling.h"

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
    InterruptCheck *check; /* polled while packing; for columns far longer than a segment */
} ColumnVectors;

/* Returns NULL for want of memory, or if the column would pass 4 GB. */
Column *column_pack(const ColumnVectors *vectors, Memory *memory);

#endif
