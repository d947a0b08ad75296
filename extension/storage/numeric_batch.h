/* Vectorized conversion of small numerics to scaled integers. Any thread may call this. */
#ifndef STORAGE_NUMERIC_BATCH_H
#define STORAGE_NUMERIC_BATCH_H

#include "storage/varlena_batch.h"

/*
 * The batch must be `all_short`. These flag in `left` the values that they cannot convert, which
 * need the general functions in numeric.h, and return whether there is any.
 */
bool numerics_as_fixed(const VarlenaBatch *batch, int scale, int64 *words, uint64 *left);
bool numerics_as_decimals(const VarlenaBatch *batch, int64 *low, int64 *high, uint64 *left);

#endif
