/* Decodes many small numerics at once. Threads may call this. */
#ifndef STORAGE_NUMERIC_BATCH_H
#define STORAGE_NUMERIC_BATCH_H

#include "storage/varlena_batch.h"

/*
 * For a batch that is all short. These mark in `left` the values that they leave to numeric.h, and
 * return whether there is any.
 */
bool numerics_as_fixed(const VarlenaBatch *batch, int scale, int64 *words, uint64 *left);
bool numerics_as_decimals(const VarlenaBatch *batch, int64 *low, int64 *high, uint64 *left);

#endif
