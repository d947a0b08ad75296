/* Operations on decimals, giving the digits and the display scale that `numeric` gives. */
#ifndef PROGRAM_SCALAR_DECIMAL_H
#define PROGRAM_SCALAR_DECIMAL_H

#include "program/accumulator.h"
#include "program/scalar_float.h"
#include "program/scalar_word.h"

/* `numeric` gives a quotient at least this many digits. */
#define QUOTIENT_DIGITS 16

/* A decimal's normalized key is its exponent, above its digits padded to DECIMAL_MAX_DIGITS. */
#define DECIMAL_KEY_DIGIT_BITS 117
#define DECIMAL_KEY_BIAS (DECIMAL_MAX_SCALE + 1)

BOTH_ARMS UnsignedWide wide_divide(UnsignedWide dividend, UnsignedWide divisor)
{
    if ((dividend | divisor) >> 64)
        return dividend / divisor;
    return (uint64_t)dividend / (uint64_t)divisor;
}

/* The magnitude times 10^exponent, truncated. */
BOTH_ARMS UnsignedWide wide_shift(UnsignedWide magnitude, int exponent)
{
    if (exponent >= 0)
        return magnitude * (UnsignedWide)power_of_ten(exponent);
    if (-exponent > WIDE_MAX_DIGITS)
        return 0;
    return wide_divide(magnitude, (UnsignedWide)power_of_ten(-exponent));
}

BOTH_ARMS Wide wide_signed(UnsignedWide magnitude, bool negative)
{
    return negative ? -(Wide)magnitude : (Wide)magnitude;
}

BOTH_ARMS Value op_DECIMAL_FROM_FIXED(Operands in)
{
    int64_t hidden = in.step->x - in.b.low;

    if (hidden < 0 || hidden > WORD_MAX_DIGITS)
        return value_absent(FAULT_NARROW);
    return decimal_to_value(decimal_make(
        hidden ? in.a.low / (int64_t)power_of_ten((int)hidden) : in.a.low, (int)in.b.low));
}

BOTH_ARMS Value op_DECIMAL_FROM_SUM(Operands in)
{
    return decimal_to_value(decimal_make(sum_total(in.a.low, in.b.low), (int)in.c.low));
}

BOTH_ARMS Value op_DECIMAL_ADD(Operands in)
{
    return decimal_to_value(decimal_add(decimal_from_value(in.a), decimal_from_value(in.b)));
}

BOTH_ARMS Value op_DECIMAL_MULTIPLY(Operands in)
{
    Decimal left = decimal_from_value(in.a);
    Decimal right = decimal_from_value(in.b);

    return decimal_to_value(decimal_product(left.digits, right.digits, left.scale + right.scale));
}

/* The first base-10000 digit of a `numeric`, and its power of 10000. */
typedef struct LeadingLimb {
    int weight;
    int limb;
} LeadingLimb;

BOTH_ARMS LeadingLimb decimal_leading_limb(Decimal decimal)
{
    UnsignedWide magnitude = wide_magnitude(decimal.digits);
    LeadingLimb leading = {0, 0};

    if (magnitude) {
        leading.weight = (wide_digit_count(magnitude) - decimal.scale - 1) >> 2;
        leading.limb =
            (int)wide_shift(magnitude, -decimal.scale - leading.weight * NUMERIC_BASE_DIGITS);
    }
    return leading;
}

/* PostgreSQL picks a quotient's scale from its operands' leading limbs. */
BOTH_ARMS int quotient_scale(Decimal dividend, Decimal divisor)
{
    LeadingLimb top = decimal_leading_limb(dividend);
    LeadingLimb bottom = decimal_leading_limb(divisor);
    int weight = top.weight - bottom.weight - (top.limb <= bottom.limb);
    int scale = QUOTIENT_DIGITS - weight * NUMERIC_BASE_DIGITS;

    scale = scale > dividend.scale ? scale : dividend.scale;
    return scale > divisor.scale ? scale : divisor.scale;
}

BOTH_ARMS_COLD Value decimal_divide(Decimal dividend, Decimal divisor)
{
    int scale = quotient_scale(dividend, divisor);
    int digits_to_add = scale - dividend.scale + divisor.scale;
    UnsignedWide by = wide_magnitude(divisor.digits);
    UnsignedWide rest = wide_magnitude(dividend.digits);
    UnsignedWide quotient = 0;

    /* Long division, as many digits at a time as 128 bits allow. */
    do {
        int room = WIDE_MAX_DIGITS - wide_digit_count(rest);
        int digits = digits_to_add < room ? digits_to_add : room;

        if (quotient && wide_digit_count(quotient) + digits > DECIMAL_MAX_DIGITS)
            return value_absent(FAULT_UNFIT);
        rest = wide_shift(rest, digits);

        UnsignedWide part = wide_divide(rest, by);

        quotient = wide_shift(quotient, digits) + part;
        rest -= part * by;
        digits_to_add -= digits;
    } while (digits_to_add > 0);
    quotient += rest >= by - rest;
    return decimal_to_value(
        decimal_make(wide_signed(quotient, (dividend.digits < 0) != (divisor.digits < 0)), scale));
}

BOTH_ARMS Value op_DECIMAL_DIVIDE(Operands in)
{
    Decimal divisor = decimal_from_value(in.b);

    if (divisor.digits == 0)
        return value_absent(FAULT_ERROR);
    return decimal_divide(decimal_from_value(in.a), divisor);
}

BOTH_ARMS Value op_DECIMAL_MODULO(Operands in)
{
    Decimal dividend = decimal_from_value(in.a);
    Decimal divisor = decimal_from_value(in.b);
    int scale = dividend.scale > divisor.scale ? dividend.scale : divisor.scale;

    if (divisor.digits == 0)
        return value_absent(FAULT_ERROR);
    dividend = decimal_extend(dividend, scale);
    divisor = decimal_extend(divisor, scale);
    if (dividend.scale != scale || divisor.scale != scale)
        return value_absent(FAULT_UNFIT);
    return decimal_to_value(decimal_make(dividend.digits % divisor.digits, scale));
}

/* Up to this root, the square of a double's estimate is within 2^125 of the true square. */
#define MAX_DECIMAL_ROOT 7e25

/* The radicand, digits times 10^scale, may pass 128 bits. Its distance from a square does not. */
BOTH_ARMS Value op_DECIMAL_ROOT(Operands in)
{
    Decimal decimal = decimal_from_value(in.a);

    if (decimal.digits <= 0 || decimal.scale > WIDE_MAX_DIGITS)
        return decimal.digits == 0 ? in.a : value_absent(FAULT_UNFIT);

    UnsignedWide unit = (UnsignedWide)power_of_ten(decimal.scale);
    double estimate = sqrt((double)decimal.digits * (double)unit);

    if (estimate > MAX_DECIMAL_ROOT)
        return value_absent(FAULT_UNFIT);

    Wide root = (Wide)estimate;
    UnsignedWide radicand = (UnsignedWide)decimal.digits * unit;

    /* One step of Newton's method leaves it within a few units. */
    root += (Wide)((double)(Wide)(radicand - (UnsignedWide)root * root) / (2 * estimate));
    for (;;) {
        Wide excess = (Wide)(radicand - (UnsignedWide)root * root);

        if (-root < excess && excess <= root)
            return decimal_to_value(decimal_make(root, decimal.scale));
        root += excess > 0 ? 1 : -1;
    }
}

/* A negative scale rounds to tens, hundreds and so on, and shows no fraction. */
BOTH_ARMS Value op_DECIMAL_ROUND(Operands in)
{
    Decimal decimal = decimal_from_value(in.a);
    int scale = (int)in.step->x;
    int dropped = decimal.scale - scale;

    if (dropped <= 0)
        return decimal_to_value(decimal_extend(decimal, scale));

    UnsignedWide unit =
        (UnsignedWide)power_of_ten(dropped < WIDE_MAX_DIGITS ? dropped : WIDE_MAX_DIGITS);
    UnsignedWide kept = wide_divide(wide_magnitude(decimal.digits), unit);
    UnsignedWide rest = wide_magnitude(decimal.digits) - kept * unit;
    Wide digits = wide_signed(kept, decimal.digits < 0);

    if (rest)
        digits += rounding_step(in.step->mode, decimal.digits < 0, rest >= unit - rest);
    return decimal_to_value(decimal_extend(decimal_make(digits, scale), scale < 0 ? 0 : scale));
}

BOTH_ARMS Value op_DECIMAL_COMPARE(Operands in)
{
    Decimal left = decimal_from_value(in.a);
    Decimal right = decimal_from_value(in.b);
    int scale = left.scale > right.scale ? left.scale : right.scale;
    Decimal long_left = decimal_extend(left, scale);
    Decimal long_right = decimal_extend(right, scale);

    /* One that is too long at the other's scale is the further from zero. */
    if (long_left.scale != scale)
        return value_word(left.digits < 0 ? -1 : 1);
    if (long_right.scale != scale)
        return value_word(right.digits < 0 ? 1 : -1);
    return value_word((long_left.digits > long_right.digits) -
                      (long_left.digits < long_right.digits));
}

BOTH_ARMS Value op_DECIMAL_KEY(Operands in)
{
    Decimal decimal = decimal_from_value(in.a);
    UnsignedWide key = wide_magnitude(decimal.digits);

    if (key) {
        int count = wide_digit_count(key);

        key = wide_shift(key, DECIMAL_MAX_DIGITS - count) |
              (UnsignedWide)(count - decimal.scale + DECIMAL_KEY_BIAS) << DECIMAL_KEY_DIGIT_BITS;
    }

    Wide ordered = wide_signed(key, decimal.digits < 0);

    return value_make((int64_t)ordered ^ INT64_MIN, (int64_t)(ordered >> 64), 0);
}

BOTH_ARMS Value op_DECIMAL_TO_INTEGER(Operands in)
{
    Wide digits = decimal_from_value(in.a).digits;

    return value_unless(digits != (int64_t)digits, FAULT_ERROR, (int64_t)digits);
}

/* Divides to 57 bits or more and keeps a sticky bit, so that the one rounding is the right one. */
BOTH_ARMS_COLD double decimal_nearest_float(UnsignedWide magnitude, int scale, bool single)
{
    UnsignedWide unit = (UnsignedWide)power_of_ten(scale);
    UnsignedWide quotient = wide_divide(magnitude, unit);
    UnsignedWide rest = magnitude - quotient * unit;
    int exponent = 0;

    for (; quotient >> 56 == 0; exponent--) {
        rest *= 2;
        quotient = 2 * quotient + (rest >= unit);
        rest -= rest >= unit ? unit : 0;
    }
    for (; quotient >> 62; exponent++)
        quotient = quotient >> 1 | (quotient & 1);

    int64_t sticky = (int64_t)quotient | (rest != 0);

    return ldexp(single ? (double)(float)sticky : (double)sticky, exponent);
}

BOTH_ARMS Value op_DECIMAL_TO_FLOAT(Operands in)
{
    Decimal decimal = decimal_from_value(in.a);
    UnsignedWide magnitude = wide_magnitude(decimal.digits);
    double number = 0;

    if (decimal.scale >= WIDE_MAX_DIGITS)
        return value_absent(FAULT_UNFIT);
    if (!in.step->mode && magnitude >> 53 == 0 && decimal.scale <= WORD_MAX_DIGITS)
        number = (double)(int64_t)magnitude / (double)(int64_t)power_of_ten(decimal.scale);
    else if (magnitude)
        number = decimal_nearest_float(magnitude, decimal.scale, in.step->mode);
    return value_word(bits_of(decimal.digits < 0 ? -number : number));
}

#endif
