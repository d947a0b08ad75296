/* What the column cache holds, summed by table and column. */
#ifndef STORAGE_CACHE_INVENTORY_H
#define STORAGE_CACHE_INVENTORY_H

#include "storage/cache_key.h"
#include "storage/column_definition.h"

/* The attribute number for segments that have no columns, only row counts. */
#define NO_ATTRIBUTE PG_INT16_MIN

typedef struct TableColumnKey {
    Oid database;
    Oid relation;
    Oid file;
    ColumnKey column;
} TableColumnKey;

typedef struct CachedColumn {
    TableColumnKey key;
    uint32 first_segment, stop_segment; /* it may lack some of those between */
    const PackedDefinition *definition; /* an expression's, or NULL */
    int64 segments;
    int64 pages;
    int64 rows;
    int64 bytes;
} CachedColumn;

/* A list of CachedColumn, in no order. InvalidOid stands for all databases. */
List *cache_inventory(Oid database);

#endif
