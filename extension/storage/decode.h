/* Tuple deforming: turns heap tuples into column vectors. Any thread may call this. */
#ifndef STORAGE_DECODE_H
#define STORAGE_DECODE_H

#include "storage/column_builder.h"

typedef struct AttributeLayout {
    int16 length;
    uint8 alignment;
} AttributeLayout;

/* A requested column that is one of a table's attributes. */
typedef struct StoredColumn {
    int column;    /* its place in the request */
    int attribute; /* from 0 */
    int scale;
    Value missing; /* for tuples that are older than the attribute */
} StoredColumn;

typedef struct TableLayout {
    const AttributeLayout *attributes;
    const StoredColumn *columns; /* by ascending attribute */
    int column_count;
} TableLayout;

typedef struct Decoding {
    const TableLayout *layout;
    const uint8 *const *tuples;
    uint32 start; /* the rows to decode */
    uint32 stop;
    /*
     * By place in the request: started builders, and NULL for columns that are not wanted. Without
     * `detoast`, a column that turns out to need it is given up and set to NULL here.
     */
    ColumnBuilder **builders;
    /* Returns a plain varlena, valid until the next call, or NULL to make the row's value NULL. */
    const uint8 *(*detoast)(const uint8 *value, uint32 row, void *context);
    void *detoast_context;
} Decoding;

/* Decodes the rows into the builders. It may read 16 bytes past a tuple's end. */
void decode_tuples(const Decoding *decoding);

#endif
