/*
 * Float operations, with PostgreSQL's overflow and underflow errors.
 *
 * A real travels as the double that equals it. Computing in double and then rounding to single
 * gives single's own result for + * and /, since a double has more than twice its digits.
 */
#ifndef PROGRAM_SCALAR_FLOAT_H
#define PROGRAM_SCALAR_FLOAT_H

#include <math.h>
#include <string.h>

#include "program/operands.h"

#define FLOAT_INFINITY_BITS 0x7FF0000000000000LL
#define FLOAT_NAN_BITS 0x7FF8000000000000LL

BOTH_ARMS double float_of(int64_t bits)
{
    double number;

    memcpy(&number, &bits, sizeof number);
    return number;
}

BOTH_ARMS int64_t bits_of(double number)
{
    int64_t bits;

    memcpy(&bits, &number, sizeof bits);
    return bits;
}

BOTH_ARMS bool float_is_zero(int64_t bits)
{
    return (bits & INT64_MAX) == 0;
}

BOTH_ARMS bool float_is_infinite(int64_t bits)
{
    return (bits & INT64_MAX) == FLOAT_INFINITY_BITS;
}

BOTH_ARMS bool float_is_nan(int64_t bits)
{
    return (bits & INT64_MAX) > FLOAT_INFINITY_BITS;
}

BOTH_ARMS Value float_result(double exact, bool single, bool may_be_infinite, bool may_be_zero)
{
    int64_t bits = bits_of(single ? (double)(float)exact : exact);

    return value_unless((float_is_infinite(bits) && !may_be_infinite) ||
                            (float_is_zero(bits) && !may_be_zero),
                        FAULT_ERROR, bits);
}

BOTH_ARMS Value op_FLOAT_ADD(Operands in)
{
    return float_result(float_of(in.a.low) + float_of(in.b.low), in.step->mode,
                        float_is_infinite(in.a.low) || float_is_infinite(in.b.low), true);
}

/* With || between the tests, GCC cannot vectorize this for arm64. */
BOTH_ARMS Value op_FLOAT_MULTIPLY(Operands in)
{
    return float_result(float_of(in.a.low) * float_of(in.b.low), in.step->mode,
                        (int)float_is_infinite(in.a.low) | (int)float_is_infinite(in.b.low),
                        (int)float_is_zero(in.a.low) | (int)float_is_zero(in.b.low));
}

BOTH_ARMS Value op_FLOAT_DIVIDE(Operands in)
{
    if (float_is_zero(in.b.low) && !float_is_nan(in.a.low))
        return value_absent(FAULT_ERROR);
    return float_result(float_of(in.a.low) / float_of(in.b.low), in.step->mode,
                        float_is_infinite(in.a.low),
                        float_is_zero(in.a.low) || float_is_infinite(in.b.low));
}

BOTH_ARMS Value op_FLOAT_PRODUCT_REST(Operands in)
{
    double left = float_of(in.a.low);
    double right = float_of(in.b.low);

    return value_word(bits_of(fma(left, right, -(left * right))));
}

/* A float's normalized key. All NaNs are one value, above infinity, and the zeros are equal. */
BOTH_ARMS Value op_FLOAT_KEY(Operands in)
{
    if (float_is_nan(in.a.low))
        return value_word(FLOAT_NAN_BITS);
    return value_word(in.a.low < 0 ? -(in.a.low & INT64_MAX) : in.a.low);
}

BOTH_ARMS Value op_FLOAT_ROUND(Operands in)
{
    double number = float_of(in.a.low);

    return value_word(bits_of(in.step->mode == ROUND_TO_ZERO ? trunc(number)
                              : in.step->mode == ROUND_DOWN  ? floor(number)
                              : in.step->mode == ROUND_UP    ? ceil(number)
                                                             : rint(number)));
}

BOTH_ARMS Value op_FLOAT_TO_SINGLE(Operands in)
{
    return float_result(float_of(in.a.low), true, float_is_infinite(in.a.low),
                        float_is_zero(in.a.low));
}

BOTH_ARMS Value op_FLOAT_FROM_INTEGER(Operands in)
{
    return value_word(bits_of(in.step->mode ? (double)(float)in.a.low : (double)in.a.low));
}

BOTH_ARMS Value op_FLOAT_TO_INTEGER(Operands in)
{
    double rounded = rint(float_of(in.a.low));

    if (!(rounded >= (double)INT64_MIN && rounded < -(double)INT64_MIN))
        return value_absent(FAULT_ERROR);
    return value_word((int64_t)rounded);
}

#endif
