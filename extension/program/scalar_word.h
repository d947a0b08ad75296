/* Operations on NULLs, booleans, integers and bits. Fixed-scale numerics use the integer ones. */
#ifndef PROGRAM_SCALAR_WORD_H
#define PROGRAM_SCALAR_WORD_H

#include "program/operands.h"
#include "program/segment.h"
#include "program/tables.h"

BOTH_ARMS Value op_CONSTANT(Operands in)
{
    return value_make(in.step->x, in.step->y, in.step->fault);
}

/*
 * Three-valued AND and OR: the first operand equal to `decisive` is the result, unless a fault
 * comes earlier.
 */
BOTH_ARMS Value short_circuit(Value a, Value b, int64_t decisive)
{
    if ((a.state & FAULT_ANY) || (!a.state && a.low == decisive))
        return a;
    if (!b.state && b.low == decisive)
        return b;
    return value_make(a.state | b.state ? 0 : !decisive, 0, a.state | b.state);
}

BOTH_ARMS Value op_AND(Operands in)
{
    return short_circuit(in.a, in.b, 0);
}

BOTH_ARMS Value op_OR(Operands in)
{
    return short_circuit(in.a, in.b, 1);
}

BOTH_ARMS Value op_IS_NULL(Operands in)
{
    return value_make(in.a.state == STATE_NULL, 0, in.a.state & FAULT_ANY);
}

BOTH_ARMS Value op_SELECT(Operands in)
{
    if (in.a.state & FAULT_ANY)
        return value_absent(in.a.state);
    return !in.a.state && in.a.low ? in.b : in.c;
}

BOTH_ARMS Value op_COALESCE(Operands in)
{
    return in.a.state == STATE_NULL ? in.b : in.a;
}

BOTH_ARMS Value op_STATE(Operands in)
{
    return value_word(in.a.state);
}

BOTH_ARMS Value op_RESCUE(Operands in)
{
    return in.a.state ? in.b : in.a;
}

BOTH_ARMS Value op_BUILD_COLUMN(Operands in)
{
    const Column *column = (const Column *)in.table;

    if ((uint64_t)in.a.low >= column->rows)
        return value_absent(FAULT_UNFIT);
    return column_value(column, (uint32_t)in.a.low);
}

BOTH_ARMS Value op_LOW(Operands in)
{
    return value_word(in.a.low);
}

BOTH_ARMS Value op_HIGH(Operands in)
{
    return value_word(in.a.high);
}

BOTH_ARMS Value op_PAIR(Operands in)
{
    return value_make(in.a.low, in.b.low, 0);
}

BOTH_ARMS Value op_ADD(Operands in)
{
    int64_t sum = (int64_t)((uint64_t)in.a.low + (uint64_t)in.b.low);

    return value_unless(((in.a.low ^ sum) & (in.b.low ^ sum)) < 0, in.step->fault, sum);
}

BOTH_ARMS Value op_SUBTRACT(Operands in)
{
    int64_t rest = (int64_t)((uint64_t)in.a.low - (uint64_t)in.b.low);

    return value_unless(((in.a.low ^ in.b.low) & (in.a.low ^ rest)) < 0, in.step->fault, rest);
}

BOTH_ARMS Value op_MULTIPLY(Operands in)
{
    int64_t product = (int64_t)((uint64_t)in.a.low * (uint64_t)in.b.low);
#ifdef __CUDA_ARCH__
    int64_t high = __mul64hi(in.a.low, in.b.low);
#else
    int64_t high = (int64_t)((__int128)in.a.low * in.b.low >> 64);
#endif

    return value_unless(high != product >> 63, in.step->fault, product);
}

/* What rounding adds to a truncated quotient that left a remainder. */
BOTH_ARMS int rounding_step(unsigned mode, bool negative, bool half_or_more)
{
    bool away = mode == ROUND_NEAREST ? half_or_more : mode == (negative ? ROUND_DOWN : ROUND_UP);

    return !away ? 0 : negative ? -1 : 1;
}

BOTH_ARMS uint64_t word_magnitude(int64_t word)
{
    return word < 0 ? -(uint64_t)word : (uint64_t)word;
}

BOTH_ARMS Value op_DIVIDE(Operands in)
{
    int64_t dividend = in.a.low;
    int64_t divisor = in.b.low;

    if (divisor == 0 || (divisor == -1 && dividend == INT64_MIN))
        return value_absent(FAULT_ERROR);

    int64_t quotient = dividend / divisor;
    uint64_t rest = word_magnitude(dividend - quotient * divisor);

    if (rest)
        quotient += rounding_step(in.step->mode, (dividend ^ divisor) < 0,
                                  rest >= word_magnitude(divisor) - rest);
    return value_word(quotient);
}

BOTH_ARMS Value op_MODULO(Operands in)
{
    if (in.b.low == 0)
        return value_absent(FAULT_ERROR);
    return value_word(in.b.low == -1 ? 0 : in.a.low % in.b.low);
}

BOTH_ARMS Value op_CHECK(Operands in)
{
    return value_unless(in.a.low < in.step->x || in.a.low > in.step->y, in.step->fault, in.a.low);
}

BOTH_ARMS Value op_EQUAL(Operands in)
{
    return value_word(in.a.low == in.b.low);
}

BOTH_ARMS Value op_LESS(Operands in)
{
    return value_word(in.a.low < in.b.low);
}

BOTH_ARMS Value op_BIT_AND(Operands in)
{
    return value_word(in.a.low & in.b.low);
}

BOTH_ARMS Value op_BIT_OR(Operands in)
{
    return value_word(in.a.low | in.b.low);
}

BOTH_ARMS Value op_BIT_XOR(Operands in)
{
    return value_word(in.a.low ^ in.b.low);
}

BOTH_ARMS Value op_BUCKET(Operands in)
{
    return value_word((int64_t)(((uint64_t)in.a.low - (uint64_t)in.b.low) >> (in.c.low & 63)));
}

BOTH_ARMS Value op_HASH(Operands in)
{
    return value_word((int64_t)hash_mix((uint64_t)in.a.low, in.b.low));
}

BOTH_ARMS Value op_BIT_TEST(Operands in)
{
    uint64_t bit = (uint64_t)in.a.low - (uint64_t)in.step->y;

    return value_word(bit < (uint64_t)in.step->x && bitmap_has((const uint64_t *)in.table, bit));
}

BOTH_ARMS Value op_BLOOM_TEST(Operands in)
{
    return value_word(bloom_has((const uint64_t *)in.table, in.step->x, in.a.low));
}

BOTH_ARMS Value op_MAP(Operands in)
{
    const WordMap *map = (const WordMap *)in.table;
    int64_t rank = word_map_rank(map, in.a.low);

    if (rank == 0 || word_map_entries(map)[rank - 1].key != in.a.low)
        return value_word(NOT_FOUND);
    return value_word(word_map_entries(map)[rank - 1].value);
}

#endif
