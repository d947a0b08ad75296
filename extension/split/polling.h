/* Cooperative cancellation: long loops go a block at a time, and poll between blocks. */
#ifndef SPLIT_POLLING_H
#define SPLIT_POLLING_H

#include <stddef.h>

/* 64-bit words. Even with a cache miss for each, a pass over this many takes only milliseconds. */
#define WORDS_BETWEEN_POLLS ((size_t)1 << 16)
#define BYTES_BETWEEN_POLLS (8 * WORDS_BETWEEN_POLLS)

/*
 * CHECK_FOR_INTERRUPTS as a callback, for code that runs only on the backend's thread. A cancel
 * leaves by longjmp, so that code needs no error path, but may hold no lock or malloc'ed memory.
 * With NULL in its place, nothing is checked.
 */
typedef void InterruptCheck(void);

/* Checks for interrupts, and returns how many of the `left` items make the next block. */
static inline size_t next_block(InterruptCheck *check, size_t left, size_t block)
{
    if (check)
        check();
    return left < block ? left : block;
}

/* Covers `total` items in blocks of up to `block`: each time, `count` of them from `start` on. */
#define EACH_BLOCK(start, count, total, block, check)                                              \
    for (size_t start = 0, count; ((count) = next_block(check, (total) - (start), block)) > 0;     \
         (start) += (count))

static inline size_t records_between_polls(size_t width)
{
    return width > 1 ? WORDS_BETWEEN_POLLS / width + 1 : WORDS_BETWEEN_POLLS;
}

#endif
