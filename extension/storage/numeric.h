/*
 * Reads PostgreSQL's numeric format, which the server keeps private but pg_upgrade keeps fixed.
 *
 * After the varlena header comes a 16-bit word with the sign and the display scale. In the short
 * form it also holds the weight; in the long form a 16-bit weight follows. Then come base-10000
 * digits, the first of which counts 10000^weight. Nothing here calls PostgreSQL.
 */
#ifndef STORAGE_NUMERIC_H
#define STORAGE_NUMERIC_H

#include <string.h>

#include "program/decimal.h"

#define NUMERIC_BASE 10000

#define NUMERIC_FORM_MASK 0xC000
#define NUMERIC_FORM_NEGATIVE 0x4000
#define NUMERIC_FORM_SHORT 0x8000
#define NUMERIC_FORM_SPECIAL 0xC000
#define NUMERIC_LONG_SCALE_MASK 0x3FFF

#define NUMERIC_SHORT_NEGATIVE 0x2000
#define NUMERIC_SHORT_SCALE_MASK 0x1F80
#define NUMERIC_SHORT_SCALE_SHIFT 7
#define NUMERIC_SHORT_WEIGHT_SIGN 0x0040
#define NUMERIC_SHORT_WEIGHT_MASK 0x003F

static inline uint16_t numeric_word_at(const uint8_t *contents, size_t index)
{
    uint16_t word;

    memcpy(&word, contents + index * sizeof word, sizeof word);
    return word;
}

static inline int numeric_short_weight(unsigned header)
{
    return (int)(header & NUMERIC_SHORT_WEIGHT_MASK) - (int)(header & NUMERIC_SHORT_WEIGHT_SIGN);
}

/* `contents` is what follows the varlena header, at any alignment. */
Value numeric_as_decimal(const uint8_t *contents, size_t size);
Value numeric_as_fixed(const uint8_t *contents, size_t size, int scale);

#endif
