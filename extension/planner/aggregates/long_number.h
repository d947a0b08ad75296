/* Integers long enough for the exact sum of any doubles, and for products of such sums. */
#ifndef PLANNER_AGGREGATES_LONG_NUMBER_H
#define PLANNER_AGGREGATES_LONG_NUMBER_H

#include "program/accumulator.h"

#define LONG_NUMBER_DIGITS (2 * FLOAT_DIGIT_COUNT + 4)

/*
 * Signed digits of FLOAT_DIGIT_BITS, least significant first, which may exceed that range until
 * they are carried. Those outside [start, stop) count as 0.
 */
typedef struct LongNumber {
    int start, stop;
    Wide digits[LONG_NUMBER_DIGITS];
} LongNumber;

void long_number_clear(LongNumber *number);
void long_number_add(LongNumber *number, int digit, Wide amount);

/* Returns number * 2^exponent, rounded once to a double or a float. Overwrites the number. */
double long_number_round(LongNumber *number, int exponent, bool single);

/* Brings the digits into range, so that they can be multiplied. The last one keeps the sign. */
void long_number_carry(LongNumber *number);

#endif
