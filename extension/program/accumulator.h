/*
 * Aggregate states (accumulators): their layout in 64-bit words, and how they are updated and
 * merged. No result depends on the order of the rows.
 *
 *   COUNT        one word, as for each of WORD_ACCUMULATORS
 *   SUM          low and high, both signed, worth high * 2^64 + low: a plain add, and a rare carry
 *   FLOAT_SUM    a fixed-point superaccumulator: FloatClass bits, then signed digits that never
 *                carry, so the sum is exact
 *   DECIMAL_SUM  the low and high halves of 128 bits of digits, then their scale
 *   ARG_MIN      the least normalized key so far (`order_words` words), then that row's payload
 *
 * All but the last two can be updated with one atomic operation per word.
 */
#ifndef PROGRAM_ACCUMULATOR_H
#define PROGRAM_ACCUMULATOR_H

#include "program/decimal.h"
#include "program/program.h"

/* Digits of this size leave room in a word for 2^35 rows. */
#define FLOAT_DIGIT_BITS 28
/* Digit 0 is worth 2^-1074, and this many hold any double. */
#define FLOAT_MIN_EXPONENT (-1074)
#define FLOAT_DIGIT_COUNT 76
#define FLOAT_TERM_DIGITS 3

typedef enum FloatClass {
    FLOAT_SAW_NAN = 1,
    FLOAT_SAW_INFINITY = 2,
    FLOAT_SAW_MINUS_INFINITY = 4,
    FLOAT_SAW_OTHER_THAN_MINUS_ZERO = 8
} FloatClass;

/* What one float adds to a FLOAT_SUM: its class, and three digits from word `word` on. */
typedef struct FloatTerm {
    int64_t classes;
    int64_t low, middle, high;
    int word;
    unsigned fault; /* if set, add nothing */
} FloatTerm;

BOTH_ARMS FloatTerm float_term(const Accumulator *accumulator, int64_t bits)
{
    const int64_t digit_mask = ((int64_t)1 << FLOAT_DIGIT_BITS) - 1;
    int exponent = (int)(bits >> 52) & 0x7FF;
    uint64_t fraction = (uint64_t)bits & (((uint64_t)1 << 52) - 1);
    FloatTerm term = {bits == INT64_MIN ? 0 : FLOAT_SAW_OTHER_THAN_MINUS_ZERO, 0, 0, 0, 1, 0};

    if (exponent == 0x7FF) {
        term.classes = bits < 0 ? FLOAT_SAW_MINUS_INFINITY : FLOAT_SAW_INFINITY;
        term.classes = fraction ? (int64_t)FLOAT_SAW_NAN : term.classes;
    } else if (exponent || fraction) {
        int lowest_bit = exponent ? exponent - 1 : 0;
        int shift = lowest_bit % FLOAT_DIGIT_BITS;
        int word = 1 + lowest_bit / FLOAT_DIGIT_BITS - accumulator->first;
        uint64_t mantissa = fraction | (uint64_t)(exponent != 0) << 52;
        int64_t sign = bits < 0 ? -1 : 1;

        if (word < 1 || word + FLOAT_TERM_DIGITS > accumulator->words) {
            term.fault = FAULT_NARROW;
            return term;
        }
        term.word = word;
        term.low = sign * ((int64_t)(mantissa << shift) & digit_mask);
        term.middle = sign * ((int64_t)(mantissa >> (FLOAT_DIGIT_BITS - shift)) & digit_mask);
        term.high = sign * (int64_t)(mantissa >> (2 * FLOAT_DIGIT_BITS - shift));
    }
    return term;
}

/* What a SUM's high word gains when `addend` is added, wrapping, to a low word that held `low`. */
BOTH_ARMS int64_t sum_carry(int64_t low, int64_t addend)
{
    int64_t sum = (int64_t)((uint64_t)low + (uint64_t)addend);

    return ((low ^ sum) & (addend ^ sum)) >= 0 ? 0 : addend < 0 ? -1 : 1;
}

BOTH_ARMS void sum_add(int64_t *words, int64_t addend)
{
    int64_t carry = sum_carry(words[0], addend);

    words[0] = (int64_t)((uint64_t)words[0] + (uint64_t)addend);
    if (carry)
        words[1] += carry;
}

BOTH_ARMS Wide sum_total(int64_t low, int64_t high)
{
    return (Wide)((UnsignedWide)(Wide)high << 64) + low;
}

BOTH_ARMS Decimal decimal_sum_total(const int64_t *words)
{
    return decimal_make(wide_from_halves(words[0], words[1]), (int)words[2]);
}

/* Returns a fault, or 0. */
BOTH_ARMS unsigned decimal_sum_add(int64_t *words, Decimal addend)
{
    Decimal sum = decimal_add(decimal_sum_total(words), addend);

    if (sum.scale == DECIMAL_OVERFLOW)
        return FAULT_UNFIT;
    words[0] = (int64_t)sum.digits;
    words[1] = (int64_t)(sum.digits >> 64);
    words[2] = sum.scale;
    return 0;
}

/* For the kinds whose size is fixed: all but FLOAT_SUM and ARG_MIN. */
BOTH_ARMS int accumulator_words(unsigned kind)
{
    return kind == ACCUMULATE_DECIMAL_SUM ? 3 : kind == ACCUMULATE_SUM ? 2 : 1;
}

#define INITIAL_CASE(name, initial, fold)                                                          \
    case ACCUMULATE_##name:                                                                        \
        return initial;
#define FOLD_CASE(name, initial, fold)                                                             \
    case ACCUMULATE_##name:                                                                        \
        return fold;

/* For COUNT and WORD_ACCUMULATORS. */
BOTH_ARMS int64_t word_fold(unsigned kind, int64_t held, int64_t word)
{
    switch (kind) {
        WORD_ACCUMULATORS(FOLD_CASE)
    default:
        return held + word;
    }
}

/* Word `word` of an accumulator that has seen no row. */
BOTH_ARMS int64_t accumulator_initial_word(const Accumulator *accumulator, int word)
{
    switch (accumulator->kind) {
        WORD_ACCUMULATORS(INITIAL_CASE) /* NOLINT(bugprone-branch-clone) */
    case ACCUMULATE_ARG_MIN:
        return word < accumulator->order_words ? INT64_MAX : -1;
    default:
        return 0;
    }
}

/* Sets a group's accumulators to what they are before its first row. */
BOTH_ARMS void reset_accumulators(const Sink *sink, int64_t *record)
{
    for (int i = 0; i < sink->accumulator_count; i++) {
        const Accumulator *accumulator = &sink->accumulators[i];

        for (int word = 0; word < accumulator->words; word++)
            record[accumulator->offset + word] = accumulator_initial_word(accumulator, word);
    }
}

/* Replaces `into` if `from` has the lesser key. A tie keeps `into`. */
BOTH_ARMS void arg_min_fold(const Accumulator *accumulator, int64_t *into, const int64_t *from)
{
    int word = 0;

    while (word < accumulator->order_words && into[word] == from[word])
        word++;
    if (word == accumulator->order_words || from[word] > into[word])
        return;
    for (; word < accumulator->words; word++)
        into[word] = from[word];
}

/* Merges the state `from` into `into`. Returns a fault, or 0. */
BOTH_ARMS unsigned accumulator_fold(const Accumulator *accumulator, int64_t *into,
                                    const int64_t *from)
{
    switch (accumulator->kind) {
    case ACCUMULATE_SUM:
        sum_add(into, from[0]);
        into[1] += from[1];
        break;
    case ACCUMULATE_FLOAT_SUM:
        into[0] |= from[0];
        for (int word = 1; word < accumulator->words; word++)
            into[word] += from[word];
        break;
    case ACCUMULATE_DECIMAL_SUM:
        return decimal_sum_add(into, decimal_sum_total(from));
    case ACCUMULATE_ARG_MIN:
        arg_min_fold(accumulator, into, from);
        break;
    default:
        into[0] = word_fold(accumulator->kind, into[0], from[0]);
    }
    return 0;
}

#endif
