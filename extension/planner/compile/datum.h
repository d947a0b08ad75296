/* Decodes a record's words into Datums, in the current memory context. */
#ifndef PLANNER_COMPILE_DATUM_H
#define PLANNER_COMPILE_DATUM_H

#include "host/spill/record_columns.h"
#include "planner/compile/words.h"

/* Resolves the words that are references: string numbers and row positions. */
typedef struct RecordReader {
    TextLookup text;
    NullableDatum (*fetch)(void *context, int64 position, int input);
    void *context;
} RecordReader;

#define NULL_DATUM ((NullableDatum){.isnull = true})

static inline NullableDatum present_datum(Datum datum)
{
    return (NullableDatum){.value = datum};
}

NullableDatum carried_datum(const Carried *carried, const int64 *record,
                            const RecordReader *reader);

Datum numeric_datum(Decimal decimal);
Datum bytes_datum(Value bytes, int16 type_length, int padding);

/* Reduces a fixed-point number to its display scale, which drops only trailing zeros. */
Decimal decimal_with_dscale(Wide digits, int scale, int dscale);

#endif
