/*
 * SIMD loops over frame-of-reference vectors and selection masks. They are plain C for the compiler
 * to vectorize, except for shuffles and bit extraction, which it cannot derive.
 */
#include "host/expression/packed_vector.h"

#include <assert.h>
#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "program/dispatch.h"
#include "program/tables.h"

#define EACH_BYTE 0x0101010101010101ULL
#define SHUFFLE_BYTES 16

typedef uint8_t Bytes __attribute__((vector_size(SHUFFLE_BYTES), aligned(1), may_alias));
typedef uint16_t Positions __attribute__((vector_size(16), aligned(2), may_alias));

VECTOR_LOOP void packed_widen(int64_t *restrict into, PackedVector packed, size_t count)
{
    uint64_t base = packed.base;

    if (!packed.width) {
        EACH_ROW (i, count)
            into[i] = packed.base;
        return;
    }
    WITH_WIDTH(Element, packed.width, {
        const Element *data = packed.data;

        EACH_ROW (i, count)
            into[i] = (int64_t)(base + data[i]);
    });
}

VECTOR_LOOP void packed_scale(int64_t *restrict into, PackedVector packed, int64_t factor,
                              int64_t addend, size_t count)
{
    uint64_t start = (uint64_t)packed.base * factor + addend;

    if (!packed.width) {
        packed_widen(into, (PackedVector){.base = (int64_t)start}, count);
        return;
    }
    WITH_WIDTH(Element, packed.width, {
        const Element *data = packed.data;

        if (factor == -1) {
            EACH_ROW (i, count)
                into[i] = (int64_t)(start - data[i]);
        } else {
            EACH_ROW (i, count)
                into[i] = (int64_t)(start + data[i] * (uint64_t)factor);
        }
    });
}

VECTOR_LOOP void packed_widen_present(int64_t *restrict into, PackedVector packed,
                                      const uint8_t *restrict absent, int64_t filler, size_t count)
{
    uint64_t base = packed.base;

    if (!packed.width) {
        EACH_ROW (i, count)
            into[i] = absent[i] ? filler : (int64_t)base;
        return;
    }
    WITH_WIDTH(Element, packed.width, {
        const Element *data = packed.data;

        EACH_ROW (i, count) {
            int64_t word = (int64_t)(base + data[i]);

            into[i] = absent[i] ? filler : word;
        }
    });
}

VECTOR_LOOP void packed_measure(PackedVector packed, size_t count, int64_t *min, int64_t *max)
{
    uint64_t base = packed.base;
    int64_t least = packed.width ? INT64_MAX : packed.base;
    int64_t most = packed.width ? INT64_MIN : packed.base;

    if (packed.width)
        WITH_WIDTH(Element, packed.width, {
            const Element *data = packed.data;

            EACH_ROW (i, count) {
                int64_t word = (int64_t)(base + data[i]);

                least = word < least ? word : least;
                most = word > most ? word : most;
            }
        });
    *min = least;
    *max = most;
}

VECTOR_LOOP void packed_test_range(uint8_t *restrict flags, PackedVector packed, int64_t low,
                                   int64_t high, size_t count)
{
    Wide first = (Wide)low - packed.base;
    Wide last = (Wide)high - packed.base;

    if (packed.width < sizeof(int64_t)) {
        Wide most = ((int64_t)1 << 8 * packed.width) - 1;

        first = first < 0 ? 0 : first;
        last = last > most ? most : last;
    }
    if (first > last || !packed.width) {
        memset(flags, first <= last, count);
        return;
    }
    WITH_WIDTH(Element, packed.width, {
        const Element *restrict data = packed.data;
        Element start = (Element)first;
        Element span = (Element)(last - first);

        EACH_ROW (i, count)
            flags[i] = (Element)(data[i] - start) <= span;
    });
}

/* A table of up to 16 bytes sits in a register, and one instruction looks up 16 rows. */
VECTOR_LOOP static void shuffle_bytes(uint8_t *restrict into, const uint8_t *restrict table,
                                      const uint8_t *restrict index, uint8_t base, size_t count)
{
    size_t i = 0;

#ifndef __clang__
    for (Bytes bytes = *(const Bytes *)table; i + SHUFFLE_BYTES <= count; i += SHUFFLE_BYTES)
        *(Bytes *)(into + i) = __builtin_shuffle(bytes, *(const Bytes *)(index + i) + base);
#endif
    for (; i < count; i++)
        into[i] = table[(uint8_t)(index[i] + base)];
}

#define GATHER(Element, Index)                                                                     \
    do {                                                                                           \
        const Element *restrict from = (const Element *)origin;                                    \
        const Index *restrict at = index.data;                                                     \
        Element *restrict to = into;                                                               \
                                                                                                   \
        _Pragma("GCC unroll 4") EACH_ROW (i, count) to[i] =                                        \
            *(const Element *)((uintptr_t)from + at[i] * sizeof(Element));                         \
    } while (0)

void packed_gather(void *into, const void *source, unsigned width, size_t source_count,
                   PackedVector index, size_t count)
{
    uintptr_t origin = (uintptr_t)source + (uint64_t)index.base * width;

    if (width == 1 && index.width == 1 && source_count <= SHUFFLE_BYTES) {
        shuffle_bytes(into, source, index.data, (uint8_t)index.base, count);
    } else if (index.width) {
        WITH_WIDTH(Element, width, WITH_WIDTH(Index, index.width, GATHER(Element, Index)));
    } else {
        EACH_ROW (i, count)
            memcpy((uint8_t *)into + i * width, (const void *)origin, width);
    }
}

VECTOR_LOOP void hash_words(uint64_t *restrict hashes, const int64_t *const *words,
                            size_t word_count, size_t count)
{
    memset(hashes, 0, count * sizeof *hashes);
    EACH_ROW (word, word_count) {
        const int64_t *restrict column = words[word];

        EACH_ROW (i, count)
            hashes[i] = hash_mix(hashes[i], column[i]);
    }
}

VECTOR_LOOP void flags_from_bits(uint8_t *restrict flags, const uint8_t *restrict bits,
                                 size_t first, size_t count)
{
    size_t i = 0;

    for (; i < count && (first + i) % 8; i++)
        flags[i] = bits[(first + i) / 8] >> (first + i) % 8 & 1;

    const uint8_t *whole = bits + (first + i) / 8;
    size_t bytes = (count - i) / 8;

    /* Each byte of the product keeps its own bit, and the sum carries that to the byte's top. */
    EACH_ROW (byte, bytes) {
        uint64_t own = whole[byte] * EACH_BYTE & 0x8040201008040201ULL;
        uint64_t eight = little_endian((own + 0x7F * EACH_BYTE) >> 7 & EACH_BYTE);

        memcpy(flags + i + 8 * byte, &eight, sizeof eight);
    }
    for (i += 8 * bytes; i < count; i++)
        flags[i] = bits[(first + i) / 8] >> (first + i) % 8 & 1;
}

VECTOR_LOOP void flags_gather_bits(uint8_t *restrict flags, const uint8_t *restrict bits,
                                   size_t bit_count, PackedVector index, size_t count)
{
    uint64_t base = index.base;

    /* Unpacking the whole bitmap first beats testing single bits, unless most are not wanted. */
    if (!index.width) {
        memset(flags, bits[base / 8] >> base % 8 & 1, count);
    } else if (bit_count <= MAX_BATCH_ROWS && bit_count <= 4 * count) {
        uint8_t spread[MAX_BATCH_ROWS] __attribute__((aligned(SHUFFLE_BYTES)));

        flags_from_bits(spread, bits, 0, bit_count < SHUFFLE_BYTES ? SHUFFLE_BYTES : bit_count);
        packed_gather(flags, spread, 1, bit_count, index, count);
    } else {
        WITH_WIDTH(Index, index.width, {
            const Index *restrict at = index.data;

            EACH_ROW (i, count)
                flags[i] = bits[(base + at[i]) / 8] >> (base + at[i]) % 8 & 1;
        });
    }
}

LOOP_BODY unsigned sixteen_bits(const uint8_t *flags)
{
#ifdef __SSE2__
    return _mm_movemask_epi8(_mm_slli_epi16(_mm_loadu_si128((const __m128i *)flags), 7));
#else
    /* Multiplying by this gathers the low bits of a word's bytes in its top byte. */
    const uint64_t gather = 0x0102040810204080ULL;
    uint64_t halves[2];

    memcpy(halves, flags, sizeof halves);
    return little_endian(halves[0]) * gather >> 56 | little_endian(halves[1]) * gather >> 56 << 8;
#endif
}

VECTOR_LOOP void flags_to_bits(uint8_t *restrict bits, const uint8_t *restrict flags, size_t count)
{
    assert(count % 16 == 0);
#pragma GCC unroll 4
    EACH_ROW (i, count / 16) {
        unsigned sixteen = sixteen_bits(flags + 16 * i);

        bits[2 * i] = (uint8_t)sixteen;
        bits[2 * i + 1] = (uint8_t)(sixteen >> 8);
    }
}

VECTOR_LOOP size_t flags_restrict(uint8_t *into, const uint8_t *flags, const uint8_t *mask,
                                  const uint8_t *states, size_t count)
{
    uint16_t set = 0;

    assert(count <= MAX_BATCH_ROWS);
    if (!mask)
        mask = flags;
#pragma GCC ivdep
    EACH_ROW (i, count) {
        uint8_t flag = flags[i] & mask[i];

        if (states)
            flag &= states[i] == 0;
        into[i] = flag;
        set += flag;
    }
    return set;
}

/* Row b lists the set bits of the byte b. */
#define CLEARED(b) ((b) & ((b)-1))
#define LOWEST(b) __builtin_ctz((b) | 256)
#define LIST_1(b) LOWEST(b)
#define LIST_2(b) LIST_1(b), LIST_1(CLEARED(b))
#define LIST_4(b) LIST_2(b), LIST_2(CLEARED(CLEARED(b)))
#define LIST_8(b)                                                                                  \
    {                                                                                              \
        LIST_4(b), LIST_4(CLEARED(CLEARED(CLEARED(CLEARED(b)))))                                   \
    }
#define LISTS_4(b) LIST_8(b), LIST_8(b + 1), LIST_8(b + 2), LIST_8(b + 3)
#define LISTS_16(b) LISTS_4(b), LISTS_4(b + 4), LISTS_4(b + 8), LISTS_4(b + 12)
#define LISTS_64(b) LISTS_16(b), LISTS_16(b + 16), LISTS_16(b + 32), LISTS_16(b + 48)
static const Positions set_bits[256] = {LISTS_64(0), LISTS_64(64), LISTS_64(128), LISTS_64(192)};

VECTOR_LOOP size_t flags_positions(uint16_t *restrict positions, const uint8_t *restrict flags,
                                   size_t count)
{
    Positions start = {0};
    size_t found = 0;
    size_t i = 0;

    for (; i + 16 <= count; i += 16, start += 16) {
        unsigned bits = sixteen_bits(flags + i);

        *(Positions *)(positions + found) = set_bits[bits & 0xFF] + start;
        *(Positions *)(positions + found + __builtin_popcount(bits & 0xFF)) =
            set_bits[bits >> 8] + start + 8;
        found += __builtin_popcount(bits);
    }
    for (; i < count; i++) {
        positions[found] = (uint16_t)i;
        found += flags[i];
    }
    return found;
}

VECTOR_LOOP unsigned states_union(const uint8_t *states, const uint8_t *mask, size_t count)
{
    uint8_t all = 0;

    if (mask) {
        EACH_ROW (i, count)
            all |= states[i] & (uint8_t)-mask[i];
    } else {
        EACH_ROW (i, count)
            all |= states[i];
    }
    return all;
}
