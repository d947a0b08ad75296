/*
 * Physical encodings: how a Datum becomes a value that the arms (the GPU and the CPU threads) can
 * compute with. Each has one of three shapes: a 64-bit word, a pair of words, or text.
 */
#ifndef STORAGE_ENCODING_H
#define STORAGE_ENCODING_H

#include "nodes/primnodes.h"

#include "host/row_selector.h"
#include "program/value.h"

typedef enum Encoding {
    ENCODING_INTEGER,     /* word: a by-value type of 1, 2, 4 or 8 bytes, sign-extended */
    ENCODING_UNSIGNED,    /* word: the same, zero-extended */
    ENCODING_FLOAT,       /* word: the bits of the double that a float4 or float8 equals */
    ENCODING_FIXED,       /* word: a numeric times 10^scale; FAULT_NARROW if that needs over 64 bits
                             or its display scale is another; FAULT_UNFIT for NaN and infinities */
    ENCODING_DECIMAL,     /* pair: see decimal.h; FAULT_UNFIT for what that cannot hold */
    ENCODING_UUID,        /* pair: high is the first 8 bytes, low the rest, each big-endian with its
                             top bit flipped, so that signed order is uuid order */
    ENCODING_INTERVAL,    /* pair: low is the time, high is months * 2^32 + days as a uint32 */
    ENCODING_BYTES,       /* text: a varlena's detoasted contents, or a by-reference type's bytes */
    ENCODING_TRIMMED,     /* text: a varlena's contents without trailing spaces */
    ENCODING_PRESENCE,    /* word: 0, for any type; only being NULL is kept */
    ENCODING_POSITION,    /* word: see segment.h; it has no expression, nor have the next two */
    ENCODING_RECORD_WORD, /* word: one of an earlier pipeline's records' words */
    ENCODING_RECORD_TEXT  /* text: the string that such a word numbers */
} Encoding;

/* One column of a program. */
typedef struct ColumnRequest {
    Encoding encoding;
    int scale;
    /*
     * A Var, or any other expression, which the backend then computes. A Var's varattno counts in
     * the scan's input columns, from 1; its varno means nothing.
     */
    Expr *expression;
    RowGuard guard; /* the filters and joins that a row must pass to need the value */
    int record_word;
} ColumnRequest;

/*
 * The unguarded request for an expression, with its type's default encoding. All requests start
 * here, so that queries share cached columns. `wide` is for a program with 128-bit numerics.
 */
ColumnRequest column_request_for(Expr *expression, bool wide);

Shape encoding_shape(Encoding encoding);

/* Text points into the datum, or into a detoasted copy in the current memory context. */
Value encode_datum(Encoding encoding, int scale, Datum datum, int16 type_length, bool by_value);

#endif
