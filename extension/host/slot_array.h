/* Fills the slots of a hash table with linear probing, in parallel, from its rows' hashes. */
#ifndef HOST_SLOT_ARRAY_H
#define HOST_SLOT_ARRAY_H

#include "host/row_blocks.h"

typedef struct SlotArray {
    int32_t *slots;      /* each gets the first row that has its key, or NOT_FOUND */
    uint32_t slot_count; /* a power of two, and more than the rows, unless `direct` */
    bool direct;         /* each hash is a slot that no other key has */
    bool keeps_tags;     /* slots keep the hash's bits above the slot mask, as in StringTable */
    /* 31 bits for each row, or NOT_FOUND to leave it out. May be the array `slots` or `next`. */
    const int32_t *hashes;
    /* Gets each row's successor in the ascending chain of its key. NULL if all keys differ. */
    int32_t *next;
    const int64_t *keys; /* to tell equal keys; a `direct` array has a key_count of 0 */
    int key_count;
} SlotArray;

typedef enum FillOutcome {
    FILL_FAILED, /* for want of memory, or because the workers are stopping */
    FILL_UNIQUE,
    FILL_DUPLICATES
} FillOutcome;

/* The result does not depend on the number of threads. Call only from thread 0. */
FillOutcome slot_array_fill(SlotArray array, const RowBlocks *blocks, Memory *memory);

/* The most that it allocates meanwhile. */
size_t slot_array_fill_bytes(size_t rows);

/* How many threads it can keep busy inserting. */
size_t slot_array_partitions(uint32_t slot_count);

/* The slot count that keeps the load factor below a half, as far as 31 bits allow. */
uint32_t slot_count_for(size_t rows);

#endif
