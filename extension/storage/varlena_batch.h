/* Many rows' values of one variable-length attribute, located for the loops that decode them. */
#ifndef STORAGE_VARLENA_BATCH_H
#define STORAGE_VARLENA_BATCH_H

#define MAX_IN_BATCH 64

typedef struct VarlenaBatch {
    int count;
    const uint8 *values[MAX_IN_BATCH];
    /*
     * Whether all have one-byte headers, on a little-endian machine. Only then is the rest set, and
     * 16 bytes from each value's start may be read.
     */
    bool all_short;
    bool all_in_heads;
    uint64 heads[MAX_IN_BATCH]; /* each value's first bytes, its header the lowest */
} VarlenaBatch;

/* With its header. */
static inline uint64 size_from_head(uint64 head)
{
    return (head & 0xFF) >> 1;
}

#endif
