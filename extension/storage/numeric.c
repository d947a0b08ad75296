/* Converts any numeric to a scaled integer. numeric_batch.c has the fast path for small ones. */
#include "storage/numeric.h"

typedef struct NumericParts {
    bool negative;
    int scale;
    int weight;
    const uint8_t *digits;
    int digit_count;
} NumericParts;

static bool is_special(const uint8_t *contents)
{
    return (numeric_word_at(contents, 0) & NUMERIC_FORM_MASK) == NUMERIC_FORM_SPECIAL;
}

static NumericParts take_apart(const uint8_t *contents, size_t size)
{
    unsigned header = numeric_word_at(contents, 0);
    NumericParts parts;

    if (header & NUMERIC_FORM_SHORT) {
        parts.negative = header & NUMERIC_SHORT_NEGATIVE;
        parts.scale = (int)(header & NUMERIC_SHORT_SCALE_MASK) >> NUMERIC_SHORT_SCALE_SHIFT;
        parts.weight = numeric_short_weight(header);
        parts.digits = contents + sizeof(uint16_t);
    } else {
        parts.negative = header & NUMERIC_FORM_NEGATIVE;
        parts.scale = (int)(header & NUMERIC_LONG_SCALE_MASK);
        parts.weight = (int16_t)numeric_word_at(contents, 1);
        parts.digits = contents + 2 * sizeof(uint16_t);
    }
    parts.digit_count = (int)((size_t)(contents + size - parts.digits) / sizeof(uint16_t));
    return parts;
}

static Decimal assemble(NumericParts parts)
{
    /* The power of ten that the last digit counts, at the display scale. */
    int exponent = (parts.weight + 1 - parts.digit_count) * NUMERIC_BASE_DIGITS + parts.scale;
    int most_decimal_digits = parts.digit_count * NUMERIC_BASE_DIGITS + exponent;
    Wide digits = 0;

    if (parts.digit_count == 0)
        return decimal_make(0, parts.scale);
    if (most_decimal_digits > WIDE_MAX_DIGITS || exponent <= -NUMERIC_BASE_DIGITS)
        return decimal_make(0, DECIMAL_OVERFLOW);
    for (int i = 0; i < parts.digit_count - 1; i++)
        digits = digits * NUMERIC_BASE + numeric_word_at(parts.digits, i);

    unsigned last = numeric_word_at(parts.digits, parts.digit_count - 1);

    if (exponent >= 0) {
        digits = (digits * NUMERIC_BASE + last) * power_of_ten(exponent);
    } else {
        unsigned divisor = (unsigned)power_of_ten(-exponent);

        if (last % divisor != 0)
            return decimal_make(0, DECIMAL_OVERFLOW);
        digits = digits * (NUMERIC_BASE / divisor) + last / divisor;
    }
    return decimal_make(parts.negative ? -digits : digits, parts.scale);
}

Value numeric_as_decimal(const uint8_t *contents, size_t size)
{
    if (is_special(contents))
        return value_absent(FAULT_UNFIT);
    return decimal_to_value(assemble(take_apart(contents, size)));
}

Value numeric_as_fixed(const uint8_t *contents, size_t size, int scale)
{
    if (is_special(contents))
        return value_absent(FAULT_UNFIT);

    Decimal decimal = assemble(take_apart(contents, size));

    if (decimal.scale != scale || wide_magnitude(decimal.digits) > INT64_MAX)
        return value_absent(FAULT_NARROW);
    return value_word((int64_t)decimal.digits);
}
