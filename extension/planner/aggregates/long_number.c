/* Multiple-precision integers with deferred carries: only what rounding exact float sums needs. */
#include "postgres.h"

#include <assert.h>
#include <math.h>

#include "planner/aggregates/long_number.h"

#define DIGIT_MASK ((1 << FLOAT_DIGIT_BITS) - 1)
/* A double's digits, with room for a guard bit and a sticky one. */
#define KEPT_BITS 62

void long_number_clear(LongNumber *number)
{
    number->start = number->stop = 0;
}

void long_number_add(LongNumber *number, int digit, Wide amount)
{
    if (amount == 0)
        return;
    assert(digit >= 0 && digit < LONG_NUMBER_DIGITS);
    if (number->start == number->stop)
        number->start = number->stop = digit;
    while (number->start > digit)
        number->digits[--number->start] = 0;
    while (number->stop <= digit)
        number->digits[number->stop++] = 0;
    number->digits[digit] += amount;
}

void long_number_carry(LongNumber *number)
{
    for (int i = number->start; i < number->stop; i++) {
        Wide carry = number->digits[i] >> FLOAT_DIGIT_BITS;

        if (i == number->stop - 1 && (carry == 0 || carry == -1))
            break;
        number->digits[i] &= DIGIT_MASK;
        long_number_add(number, i + 1, carry);
    }
}

double long_number_round(LongNumber *number, int exponent, bool single)
{
    long_number_carry(number);

    bool negative = number->stop > number->start && number->digits[number->stop - 1] < 0;
    UnsignedWide leading = 0;
    int digit;
    bool sticky = false;

    for (int i = number->start; i < number->stop && negative; i++)
        number->digits[i] = -number->digits[i];
    long_number_carry(number);
    for (digit = number->stop; digit > number->start && leading >> KEPT_BITS == 0; digit--)
        leading = leading << FLOAT_DIGIT_BITS | (UnsignedWide)number->digits[digit - 1];
    for (int i = number->start; i < digit; i++)
        sticky |= number->digits[i] != 0;

    int dropped = Max(wide_bit_count(leading) - KEPT_BITS, 0);
    int64 kept = (int64)(leading >> dropped);

    kept |= sticky || (UnsignedWide)kept << dropped != leading;
    kept = negative ? -kept : kept;
    return ldexp(single ? (double)(float)kept : (double)kept,
                 exponent + digit * FLOAT_DIGIT_BITS + dropped);
}
