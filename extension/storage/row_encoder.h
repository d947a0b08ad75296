/*
 * Row-to-column conversion, for sources whose rows are not in a heap: makes the columns of a morsel
 * that only the backend can, from rows of Datums. Call only from the backend's thread.
 */
#ifndef STORAGE_ROW_ENCODER_H
#define STORAGE_ROW_ENCODER_H

#include "storage/scan.h"

typedef struct RowEncoder RowEncoder;

/* A morsel that is one segment. Its source fills in the columns that are records' words. */
typedef struct RowMorsel {
    Morsel morsel;
    SegmentDraft draft;
    Span all;
    Span ready;
    MemoryContext context;
} RowMorsel;

typedef struct RowFeed {
    /* Stores the inputs that the encoder reads, in the current memory context. */
    void (*next)(void *context, Datum *values, bool *nulls);
    void *context;
    uint32 rows;
    bool may_stop_early; /* once the morsel has much text */
} RowFeed;

/* It lasts as long as the current memory context, and the set must too. */
RowEncoder *row_encoder_begin(const ColumnSet *set);
void row_encoder_end(RowEncoder *encoder);

const Bitmapset *row_encoder_inputs(const RowEncoder *encoder); /* that it reads, from 0 */
bool row_encoder_has_room(const RowEncoder *encoder);

/* `size` is that of a structure that begins with a RowMorsel. */
RowMorsel *row_morsel_create(RowEncoder *encoder, size_t size);
void row_morsel_set_rows(RowMorsel *morsel, uint32 rows); /* any thread may call this */
void row_morsel_encode(RowEncoder *encoder, RowMorsel *morsel, RowFeed feed);

/* Makes the computed columns for the next rows, which become the morsel's span. */
void row_morsel_compute(RowEncoder *encoder, RowMorsel *morsel);
void row_morsel_release(RowEncoder *encoder, RowMorsel *morsel);

#endif
