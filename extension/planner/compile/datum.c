/* Decodes words into Datums: the inverse of each encoding in storage/encoding.c. */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "port/pg_bswap.h"
#include "utils/timestamp.h"
#include "utils/uuid.h"

#include "compat.h"
#include "planner/compile/datum.h"
#include "program/scalar.h"
#include "storage/numeric.h"

#define MAX_LIMBS (WIDE_MAX_DIGITS / NUMERIC_BASE_DIGITS + 3)
#define MAX_SHORT_SCALE (NUMERIC_SHORT_SCALE_MASK >> NUMERIC_SHORT_SCALE_SHIFT)

static uint16 take_digits(UnsignedWide *magnitude, unsigned unit)
{
    UnsignedWide above = wide_divide(*magnitude, unit);
    uint16 digits = (uint16)(*magnitude - above * unit);

    *magnitude = above;
    return digits;
}

Datum numeric_datum(Decimal decimal)
{
    UnsignedWide magnitude = wide_magnitude(decimal.digits);
    int padding = -decimal.scale & (NUMERIC_BASE_DIGITS - 1);
    unsigned padded = (unsigned)power_of_ten(padding);
    uint16 limbs[MAX_LIMBS]; /* least significant first */
    int count = 0;
    int least = 0;

    if (magnitude)
        limbs[count++] = take_digits(&magnitude, NUMERIC_BASE / padded) * padded;
    while (magnitude)
        limbs[count++] = take_digits(&magnitude, NUMERIC_BASE);
    while (least < count && limbs[least] == 0)
        least++;

    int weight = count ? count - 1 - (decimal.scale + padding) / NUMERIC_BASE_DIGITS : 0;
    char *numeric = palloc(VARHDRSZ + (2 + count) * sizeof(uint16));
    uint16 *word = (uint16 *)(numeric + VARHDRSZ);

    if (decimal.scale <= MAX_SHORT_SCALE) {
        *word++ = NUMERIC_FORM_SHORT | (decimal.digits < 0 ? NUMERIC_SHORT_NEGATIVE : 0) |
                  decimal.scale << NUMERIC_SHORT_SCALE_SHIFT |
                  (weight & (NUMERIC_SHORT_WEIGHT_SIGN | NUMERIC_SHORT_WEIGHT_MASK));
    } else {
        *word++ = (decimal.digits < 0 ? NUMERIC_FORM_NEGATIVE : 0) | decimal.scale;
        *word++ = (uint16)weight;
    }
    while (count > least)
        *word++ = limbs[--count];
    SET_VARSIZE(numeric, (char *)word - numeric);
    return PointerGetDatum(numeric);
}

Decimal decimal_with_dscale(Wide digits, int scale, int dscale)
{
    return decimal_make(dscale == scale ? digits : digits / power_of_ten(scale - dscale), dscale);
}

Datum bytes_datum(Value bytes, int16 type_length, int padding)
{
    size_t header = type_length == -1 ? VARHDRSZ : 0;
    size_t size = header + bytes.high + padding;
    char *copy = palloc(size);

    if (header)
        SET_VARSIZE(copy, size);
    memcpy(copy + header, text_bytes(bytes), bytes.high);
    memset(copy + header + bytes.high, ' ', padding);
    return PointerGetDatum(copy);
}

static Datum text_datum(const Carried *carried, Value text)
{
    int padding = 0;

    if (carried->operand.encoding == ENCODING_TRIMMED)
        padding = carried->operand.scale -
                  pg_mbstrlen_with_len((const char *)text_bytes(text), (int)text.high);
    return bytes_datum(text, carried->type_length, Max(padding, 0));
}

static Datum uuid_datum(Value value)
{
    uint64 *halves = palloc(UUID_LEN);

    halves[0] = pg_hton64((uint64)(value.high ^ INT64_MIN));
    halves[1] = pg_hton64((uint64)(value.low ^ INT64_MIN));
    return PointerGetDatum(halves);
}

static Datum interval_datum(Value value)
{
    Interval *interval = palloc(sizeof *interval);

    *interval =
        (Interval){.time = value.low, .day = (int32)value.high, .month = (int32)(value.high >> 32)};
    return IntervalPGetDatum(interval);
}

static Datum words_datum(const Carried *carried, const int64 *record)
{
    const Operand *operand = &carried->operand;
    Value value =
        value_make(record[carried->low], carried->high == NO_WORD ? 0 : record[carried->high], 0);

    switch (operand->encoding) {
    case ENCODING_FIXED:
        return numeric_datum(decimal_with_dscale(
            value.low, operand->scale,
            carried->dscale == NO_WORD ? operand->scale : (int)record[carried->dscale]));
    case ENCODING_DECIMAL:
        return numeric_datum(decimal_from_value(value));
    case ENCODING_FLOAT:
        return operand->type == FLOAT4OID ? Float4GetDatum((float4)float_of(value.low))
                                          : Float8GetDatum(float_of(value.low));
    case ENCODING_UUID:
        return uuid_datum(value);
    case ENCODING_INTERVAL:
        return interval_datum(value);
    case ENCODING_UNSIGNED:
        /* A tuple's by-value columns are read with their sign. */
        return carried->type_length == 1 ? CharGetDatum((char)value.low)
                                         : Int32GetDatum((int32)value.low);
    default:
        return Int64GetDatum(value.low);
    }
}

NullableDatum carried_datum(const Carried *carried, const int64 *record, const RecordReader *reader)
{
    int64 low = record[carried->low];

    if (carried->null != NO_WORD && record[carried->null])
        return NULL_DATUM;
    if (carried->form == CARRIED_WORDS)
        return present_datum(words_datum(carried, record));
    if (carried->form == CARRIED_DATE)
        return present_datum(
            TimestampGetDatum(op_DATE_TO_TIMESTAMP((Operands){.a = value_word(low)}).low));
    if (low < 0)
        return NULL_DATUM;
    if (carried->form == CARRIED_FETCHED)
        return reader->fetch(reader->context, low, carried->input);
    return present_datum(text_datum(carried, carried->form == CARRIED_IN_TABLE
                                                 ? string_table_at(carried->table->table.data, low)
                                                 : text_at(reader->text, low)));
}
