/*
 * Branch-free conversion of numerics, with the digits of each combined within a word (SWAR).
 *
 * A numeric of up to four base-10000 digits, its fraction included, fits a 64-bit word. One loop
 * gathers those words; a second, which the compiler vectorizes, converts them.
 */
#include "postgres.h"

#include "program/dispatch.h"
#include "storage/numeric.h"
#include "storage/numeric_batch.h"

#define DIGITS_IN_WORD 4
#define DIGIT_BITS 16
#define HEADERS_SIZE 3 /* the varlena's and the numeric's */
#define EVEN_DIGITS 0x0000FFFF0000FFFFULL

/* Multiplying a multiple of 5 by this divides it by 5, modulo 2^64. */
#define INVERSE_OF_5 0xCCCCCCCCCCCCCCCDULL

typedef struct Converted {
    int64 value;
    uint64 left; /* 1 if the value needs the general conversion, else 0 */
} Converted;

static pg_attribute_always_inline void gather_digits(const VarlenaBatch *batch,
                                                     uint64 *restrict digits)
{
    int count = batch->count;

    if (batch->all_in_heads) {
        for (int row = 0; row < count; row++)
            digits[row] = batch->heads[row] >> HEADERS_SIZE * BITS_PER_BYTE;
        return;
    }
#pragma GCC unroll 4
    for (int row = 0; row < count; row++)
        memcpy(&digits[row], batch->values[row] + HEADERS_SIZE, sizeof *digits);
}

static pg_attribute_always_inline uint64 scale_of(uint64 headers)
{
    return (headers >> 8 & NUMERIC_SHORT_SCALE_MASK) >> NUMERIC_SHORT_SCALE_SHIFT;
}

/* Drops the zeros that pad the last digit to four decimal places, by an exact division. */
static pg_attribute_always_inline uint64 drop_padding(uint64 number, uint64 scale)
{
    uint64 zeros = -scale % NUMERIC_BASE_DIGITS;
    uint64 one = -(zeros & 1);
    uint64 two = -(zeros >> 1);
    uint64 inverse =
        (1 + (one & (INVERSE_OF_5 - 1))) * (1 + (two & (INVERSE_OF_5 * INVERSE_OF_5 - 1)));

    return (number >> zeros) * inverse;
}

static pg_attribute_always_inline Converted convert(uint64 headers, uint64 digits, uint64 scale)
{
    uint64 header = headers >> 8;
    uint64 stored = (size_from_head(headers) - HEADERS_SIZE) / sizeof(uint16);
    uint64 weight = (header & NUMERIC_SHORT_WEIGHT_MASK) - (header & NUMERIC_SHORT_WEIGHT_SIGN);
    /* With the trailing zero digits that are not stored. */
    uint64 whole = weight + 1 + (scale + NUMERIC_BASE_DIGITS - 1) / NUMERIC_BASE_DIGITS;
    uint64 fits = ((header & (NUMERIC_FORM_MASK | NUMERIC_SHORT_SCALE_MASK)) ==
                   (NUMERIC_FORM_SHORT | scale << NUMERIC_SHORT_SCALE_SHIFT)) &
                  (whole - 1 < DIGITS_IN_WORD) & (stored <= whole);

    /* In two steps, since a zero has no digit and a shift by 64 is undefined. */
    uint64 half_unused = (DIGITS_IN_WORD - stored) * (DIGIT_BITS / 2) & 63;
    uint64 aligned = digits << half_unused << half_unused >> ((whole - stored) * DIGIT_BITS & 63);
    uint64 pairs = (aligned & EVEN_DIGITS) * NUMERIC_BASE + (aligned >> DIGIT_BITS & EVEN_DIGITS);
    uint64 number = (pairs & PG_UINT32_MAX) * NUMERIC_BASE * NUMERIC_BASE + (pairs >> 32);
    uint64 negative = -(header / NUMERIC_SHORT_NEGATIVE & 1);

    return (Converted){(int64)((drop_padding(number, scale) ^ negative) - negative), fits ^ 1};
}

VECTOR_LOOP bool numerics_as_fixed(const VarlenaBatch *batch, int scale, int64 *restrict words,
                                   uint64 *restrict left)
{
    uint64 digits[VARLENA_BATCH_ROWS];
    uint64 any_left = 0;

    gather_digits(batch, digits);
    for (int row = 0; row < batch->count; row++) {
        Converted converted = convert(batch->heads[row], digits[row], scale);

        words[row] = converted.value;
        left[row] = converted.left;
        any_left |= converted.left;
    }
    return any_left;
}

VECTOR_LOOP bool numerics_as_decimals(const VarlenaBatch *batch, int64 *restrict low,
                                      int64 *restrict high, uint64 *restrict left)
{
    uint64 digits[VARLENA_BATCH_ROWS];
    uint64 any_left = 0;

    gather_digits(batch, digits);
    for (int row = 0; row < batch->count; row++) {
        uint64 scale = scale_of(batch->heads[row]);
        Converted converted = convert(batch->heads[row], digits[row], scale);

        low[row] = converted.value;
        high[row] = (converted.value >> 63) * (1 << DECIMAL_SCALE_BITS) + (int64)scale;
        left[row] = converted.left;
        any_left |= converted.left;
    }
    return any_left;
}
