/* Decodes many small numerics at once. Threads may call this. */
#ifndef STORAGE_NUMERIC_BATCH_H
#define STORAGE_NUMERIC_BATCH_H

#define MOST_NUMERICS_IN_BATCH 128

/*
 * `values` are varlenas with one-byte headers; 10 bytes past each header may be read. These return
 * whether they left any value to numeric.h, and if so mark which in `left`.
 */
bool numerics_as_fixed(const uint8 *const *values, int count, int scale, int64 *words, uint8 *left);
bool numerics_as_decimals(const uint8 *const *values, int count, int64 *low, int64 *high,
                          uint8 *left);

#endif
