/*
 * 128-bit decimal arithmetic: an integer with its own scale, for `numeric` values that do not fit a
 * 64-bit word at a fixed scale.
 *
 * As a Value, a decimal is a pair of words: 120 bits of digits, with the display scale in the high
 * word's low byte. Small numbers thus have small words, and their columns stay narrow.
 */
#ifndef PROGRAM_DECIMAL_H
#define PROGRAM_DECIMAL_H

#include "program/operations.h"
#include "program/value.h"

/* What a value may hold; sums and intermediate results may use all 128 bits. */
#define DECIMAL_MAX_DIGITS 35
#define DECIMAL_MAX_SCALE 127
#define WIDE_MAX_DIGITS 38
#define WORD_MAX_DIGITS 18
#define DECIMAL_SCALE_BITS 8
/* `numeric` keeps this many decimal digits to a limb. */
#define NUMERIC_BASE_DIGITS 4

/* As a scale: the result did not fit. It passes through the functions below. */
#define DECIMAL_OVERFLOW (-1)

typedef struct Decimal {
    Wide digits;
    int scale;
} Decimal;

BOTH_ARMS Decimal decimal_make(Wide digits, int scale)
{
    Decimal decimal = {digits, scale};
    return decimal;
}

BOTH_ARMS Wide wide_from_halves(int64_t low, int64_t high)
{
    return (Wide)((UnsignedWide)(uint64_t)high << 64 | (uint64_t)low);
}

BOTH_ARMS UnsignedWide wide_magnitude(Wide number)
{
    return number < 0 ? -(UnsignedWide)number : (UnsignedWide)number;
}

/* For exponents up to WIDE_MAX_DIGITS. */
BOTH_ARMS Wide power_of_ten(int exponent)
{
    uint64_t low = (uint64_t)(exponent & 1 ? 10 : 1) * (exponent & 2 ? 100 : 1) *
                   (exponent & 4 ? 10000 : 1) * (exponent & 8 ? 100000000 : 1);
    Wide power = (Wide)low;

    for (int i = 0; i < exponent / 16; i++)
        power *= 10000000000000000LL;
    return power;
}

BOTH_ARMS int word_bit_count(uint64_t word)
{
#ifdef __CUDA_ARCH__
    return 64 - __clzll((long long)word);
#else
    return word ? 64 - __builtin_clzll(word) : 0;
#endif
}

BOTH_ARMS int wide_bit_count(UnsignedWide magnitude)
{
    uint64_t high = (uint64_t)(magnitude >> 64);

    return high ? 64 + word_bit_count(high) : word_bit_count((uint64_t)magnitude);
}

BOTH_ARMS int wide_digit_count(UnsignedWide magnitude)
{
    int estimate = wide_bit_count(magnitude) * 1233 >> 12; /* 1233 / 4096 is about log10(2) */

    return estimate + (magnitude >= (UnsignedWide)power_of_ten(estimate));
}

/* Results stay below 2^126, so two of them add without overflow. */
BOTH_ARMS Decimal decimal_product(Wide left, Wide right, int scale)
{
    if (wide_bit_count(wide_magnitude(left)) + wide_bit_count(wide_magnitude(right)) > 126)
        return decimal_make(0, DECIMAL_OVERFLOW);
    return decimal_make(left * right, scale);
}

/* The same number at a scale that is no smaller. */
BOTH_ARMS Decimal decimal_extend(Decimal decimal, int scale)
{
    int added = scale - decimal.scale;

    if (added == 0 || decimal.digits == 0)
        return decimal_make(decimal.digits, scale);
    if (added > WIDE_MAX_DIGITS)
        return decimal_make(0, DECIMAL_OVERFLOW);
    return decimal_product(decimal.digits, power_of_ten(added), scale);
}

BOTH_ARMS Decimal decimal_add(Decimal left, Decimal right)
{
    int scale = left.scale > right.scale ? left.scale : right.scale;

    left = decimal_extend(left, scale);
    right = decimal_extend(right, scale);
    if (left.scale != scale || right.scale != scale ||
        wide_magnitude(left.digits + right.digits) >> 126)
        return decimal_make(0, DECIMAL_OVERFLOW);
    return decimal_make(left.digits + right.digits, scale);
}

BOTH_ARMS Decimal decimal_from_value(Value value)
{
    return decimal_make(wide_from_halves(value.low, value.high >> DECIMAL_SCALE_BITS),
                        (int)(value.high & ((1 << DECIMAL_SCALE_BITS) - 1)));
}

BOTH_ARMS Value decimal_to_value(Decimal decimal)
{
    if (decimal.scale < 0 || decimal.scale > DECIMAL_MAX_SCALE ||
        wide_magnitude(decimal.digits) >= (UnsignedWide)power_of_ten(DECIMAL_MAX_DIGITS))
        return value_absent(FAULT_UNFIT);
    return value_make((int64_t)decimal.digits,
                      (int64_t)(decimal.digits >> 64) * (1 << DECIMAL_SCALE_BITS) + decimal.scale,
                      0);
}

#endif
