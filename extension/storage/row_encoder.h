/*
 * Row-to-column conversion: batches a child plan's tuples into segments, and runs a host (CPU) job
 * over each. Call only from the backend's thread.
 */
#ifndef STORAGE_ROW_ENCODER_H
#define STORAGE_ROW_ENCODER_H

#include "executor/tuptable.h"

#include "storage/backend_columns.h"

typedef struct RowEncoder RowEncoder;

/* A failure becomes the job's. The set must outlive the encoder. */
RowEncoder *row_encoder_begin(const ColumnSet *set, HostJob *job);

/* The row has the layout of the set's input. */
void row_encoder_add(RowEncoder *encoder, TupleTableSlot *row);

/* Runs the job over the last rows, and frees the encoder. */
void row_encoder_end(RowEncoder *encoder);

#endif
