/* The choice of a physical encoding for each type, and the encoding of a single value. */
#include "postgres.h"

#include "access/tupmacs.h"
#include "catalog/pg_type.h"
#include "datatype/timestamp.h"
#include "fmgr.h"
#include "nodes/nodeFuncs.h"
#include "port/pg_bswap.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "program/scalar_float.h"
#include "storage/numeric.h"
#include "storage/stored_value.h"

/* A numeric's typmod ends in its scale, as 11 signed bits; negative scales read as large ones. */
#define TYPMOD_SCALE_MASK 0x7FF

static Encoding encoding_for(Oid type, int32 typmod)
{
    switch (type) {
    case OIDOID:
    case CHAROID:
        return ENCODING_UNSIGNED;
    case FLOAT4OID:
    case FLOAT8OID:
        return ENCODING_FLOAT;
    case NUMERICOID:
        return ENCODING_DECIMAL;
    case UUIDOID:
        return ENCODING_UUID;
    case INTERVALOID:
        return ENCODING_INTERVAL;
    case BPCHAROID:
        return typmod >= VARHDRSZ ? ENCODING_TRIMMED : ENCODING_BYTES;
    default:
        if (!get_typbyval(type))
            return ENCODING_BYTES;
        return type_is_enum(type) ? ENCODING_UNSIGNED : ENCODING_INTEGER;
    }
}

ColumnRequest column_request_for(Expr *expression, bool wide)
{
    int32 typmod = exprTypmod((Node *)expression);
    Oid type = getBaseTypeAndTypmod(exprType((Node *)expression), &typmod);
    ColumnRequest request = {.encoding = encoding_for(type, typmod), .expression = expression};

    if (type == NUMERICOID && !wide && typmod >= VARHDRSZ) {
        int scale = (typmod - VARHDRSZ) & TYPMOD_SCALE_MASK;

        if (scale <= WORD_MAX_DIGITS) {
            request.encoding = ENCODING_FIXED;
            request.scale = scale;
        }
    }
    return request;
}

Shape encoding_shape(Encoding encoding)
{
    switch (encoding) {
    case ENCODING_DECIMAL:
    case ENCODING_UUID:
    case ENCODING_INTERVAL:
        return SHAPE_PAIR;
    case ENCODING_BYTES:
    case ENCODING_TRIMMED:
    case ENCODING_RECORD_TEXT:
        return SHAPE_TEXT;
    default:
        return SHAPE_WORD;
    }
}

static int64 read_signed(const uint8 *contents, size_t size)
{
    switch (size) {
    case sizeof(int8):
        return *(const int8 *)contents;
    case sizeof(int16):
        return *(const int16 *)contents;
    case sizeof(int32):
        return *(const int32 *)contents;
    default:
        return *(const int64 *)contents;
    }
}

static int64 read_float(const uint8 *contents, size_t size)
{
    return bits_of(size == sizeof(float4) ? *(const float4 *)contents : *(const float8 *)contents);
}

static int64 read_uuid_half(const uint8 *contents)
{
    uint64 half;

    memcpy(&half, contents, sizeof half);
    return (int64)(pg_ntoh64(half) ^ (uint64)PG_INT64_MIN);
}

static Value read_interval(const Interval *interval)
{
    uint64 months_and_days = (uint64)(uint32)interval->month << 32 | (uint32)interval->day;

    return value_make(interval->time, (int64)months_and_days, 0);
}

Value encode_contents(Encoding encoding, int scale, const uint8 *contents, size_t size)
{
    switch (encoding) {
    case ENCODING_INTEGER:
        return value_word(read_signed(contents, size));
    case ENCODING_UNSIGNED:
        return value_word(read_signed(contents, size) & (int64)(PG_UINT64_MAX >> (64 - 8 * size)));
    case ENCODING_FLOAT:
        return value_word(read_float(contents, size));
    case ENCODING_FIXED:
        return numeric_as_fixed(contents, size, scale);
    case ENCODING_DECIMAL:
        return numeric_as_decimal(contents, size);
    case ENCODING_UUID:
        return value_make(read_uuid_half(contents + sizeof(uint64)), read_uuid_half(contents), 0);
    case ENCODING_INTERVAL:
        return read_interval((const Interval *)contents);
    case ENCODING_TRIMMED:
        while (size > 0 && contents[size - 1] == ' ')
            size--;
        return value_text(contents, (int64)size);
    case ENCODING_BYTES:
        return value_text(contents, (int64)size);
    default:
        return value_word(0);
    }
}

Value encode_datum(Encoding encoding, int scale, Datum datum, int16 type_length, bool by_value)
{
    if (encoding == ENCODING_PRESENCE)
        return value_word(0);
    if (by_value) {
        int64 stored[2]; /* the widest that an encoding reads */

        memset(stored, 0, sizeof stored);
        store_att_byval(stored, datum, type_length);
        return encode_contents(encoding, scale, (const uint8 *)stored, type_length);
    }
    if (type_length == -1) {
        struct varlena *plain = PG_DETOAST_DATUM_PACKED(datum);

        return encode_contents(encoding, scale, (const uint8 *)VARDATA_ANY(plain),
                               VARSIZE_ANY_EXHDR(plain));
    }

    const char *bytes = DatumGetPointer(datum);

    return encode_contents(encoding, scale, (const uint8 *)bytes,
                           type_length > 0 ? (size_t)type_length : strlen(bytes) + 1);
}
