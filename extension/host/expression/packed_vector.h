/*
 * Vector primitives over frame-of-reference encoded integers, and over selection masks.
 *
 * A PackedVector holds a batch's 64-bit words as a base plus unsigned distances, as narrow as their
 * source left them. Flags are a byte a row, 0 or 1. These loops know nothing of programs.
 */
#ifndef HOST_EXPRESSION_PACKED_VECTOR_H
#define HOST_EXPRESSION_PACKED_VECTOR_H

#include "program/portable.h"

/* A VECTOR_LOOP is cloned for several CPU levels, and inlines only what is always_inline. */
#define LOOP_BODY static inline __attribute__((always_inline, unused))

/* Counts of rows fit 16 bits, and so do positions in a batch. */
#define MAX_BATCH_ROWS 4096

/* Word i is base + data[i]. That wraps only at width 8. */
typedef struct PackedVector {
    const void *data;
    int64_t base;
    unsigned width; /* 0 (all are `base`), 1, 2, 4 or 8 */
} PackedVector;

/* Runs the statement with `Element` as the unsigned type of this width, which is not 0. */
#define WITH_WIDTH(Element, width, ...)                                                            \
    do {                                                                                           \
        if ((width) == 1) {                                                                        \
            typedef uint8_t Element;                                                               \
            __VA_ARGS__;                                                                           \
        } else if ((width) == 2) {                                                                 \
            typedef uint16_t Element;                                                              \
            __VA_ARGS__;                                                                           \
        } else if ((width) == 4) {                                                                 \
            typedef uint32_t Element;                                                              \
            __VA_ARGS__;                                                                           \
        } else {                                                                                   \
            typedef uint64_t Element;                                                              \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
    } while (0)

#define EACH_ROW(i, count) for (size_t i = 0; i < (count); i++)

LOOP_BODY PackedVector packed_of_words(const int64_t *words)
{
    return (PackedVector){words, 0, sizeof *words};
}

LOOP_BODY PackedVector packed_of_flags(const uint8_t *flags)
{
    return (PackedVector){flags, 0, sizeof *flags};
}

LOOP_BODY int64_t packed_word(PackedVector packed, size_t row)
{
    uint64_t distance = 0;

    if (packed.width)
        WITH_WIDTH(Element, packed.width, distance = ((const Element *)packed.data)[row]);
    return (int64_t)((uint64_t)packed.base + distance);
}

LOOP_BODY uint64_t little_endian(uint64_t word)
{
#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
    return __builtin_bswap64(word);
#else
    return word;
#endif
}

/* Each word times `factor`, plus `addend`, wrapping. */
void packed_scale(int64_t *into, PackedVector packed, int64_t factor, int64_t addend, size_t count);
void packed_widen(int64_t *into, PackedVector packed, size_t count);
/* Puts `filler` in the rows whose byte in `absent` is not 0. */
void packed_widen_present(int64_t *into, PackedVector packed, const uint8_t *absent, int64_t filler,
                          size_t count);
void packed_measure(PackedVector packed, size_t count, int64_t *min, int64_t *max);
/* Flags the words from `low` to `high` inclusive, comparing at the packed width. */
void packed_test_range(uint8_t *flags, PackedVector packed, int64_t low, int64_t high,
                       size_t count);

/*
 * into[i] = source[index i], for elements of this width. `source` has `source_count` of them, and
 * is padded as a column's parts are.
 */
void packed_gather(void *into, const void *source, unsigned width, size_t source_count,
                   PackedVector index, size_t count);

/* hash_mix over each row's words, starting from 0. */
void hash_words(uint64_t *hashes, const int64_t *const *words, size_t word_count, size_t count);

/* These take and give flags. Bits go low bit first. */
void flags_from_bits(uint8_t *flags, const uint8_t *bits, size_t first, size_t count);
void flags_gather_bits(uint8_t *flags, const uint8_t *bits, size_t bit_count, PackedVector index,
                       size_t count);
void flags_to_bits(uint8_t *bits, const uint8_t *flags, size_t count); /* a multiple of 16 */

/*
 * Sets the flags that are set in `flags` and `mask` and have no state, and counts them. `mask` may
 * be `into`; it and `states` may be NULL.
 */
size_t flags_restrict(uint8_t *into, const uint8_t *flags, const uint8_t *mask,
                      const uint8_t *states, size_t count);

/*
 * Turns a mask into a selection vector, and returns its length. It may write 16 entries too many.
 */
size_t flags_positions(uint16_t *positions, const uint8_t *flags, size_t count);

/* The bitwise OR of the states of the rows in `mask`, or of every row if that is NULL. */
unsigned states_union(const uint8_t *states, const uint8_t *mask, size_t count);

#endif
