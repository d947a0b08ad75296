/* A batch of one variable-length attribute's values, located for vectorized decoding. */
#ifndef STORAGE_VARLENA_BATCH_H
#define STORAGE_VARLENA_BATCH_H

#define VARLENA_BATCH_ROWS 64

typedef struct VarlenaBatch {
    int count;
    const uint8 *values[VARLENA_BATCH_ROWS];
    /*
     * Whether all have one-byte headers, on a little-endian machine. Only then is the rest set, and
     * 16 bytes from each value's end on may be read.
     */
    bool all_short;
    bool all_in_heads;                /* no value is longer than its element of `heads` */
    uint64 heads[VARLENA_BATCH_ROWS]; /* each value's first bytes, its header the lowest */
} VarlenaBatch;

/* The size of a short varlena, its header included. */
static inline uint64 size_from_head(uint64 head)
{
    return (head & 0xFF) >> 1;
}

#endif
