/* The column cache's keys, which identify a cached segment and a column within it. */
#ifndef STORAGE_CACHE_KEY_H
#define STORAGE_CACHE_KEY_H

#include "utils/rel.h"

#include "storage/encoding.h"

#define KEY_DIGEST_BYTES 16
/* A computed column's attribute number in a key. The position column has that of ctid. */
#define COMPUTED_ATTRIBUTE 0

/* Keys have no padding, and are compared as bytes. */
typedef struct SegmentKey {
    Oid database;
    Oid tablespace;
    Oid file;
    Oid relation;
    uint32 segment;
    uint32 patch; /* 0, or for a patch a hash of its columns' keys */
} SegmentKey;

typedef struct ColumnKey {
    AttrNumber attribute;
    uint8 encoding;
    uint8 scale;
    Oid type;
    int32 typmod;
    Oid collation;
    uint8 digest[KEY_DIGEST_BYTES]; /* of a missing value or an expression; otherwise zeros */
} ColumnKey;

SegmentKey segment_key(Relation relation, uint32 segment);

/* `attributes` maps input columns to the table's. Returns NULL if the column cannot be cached. */
const ColumnKey *column_key(Relation relation, const AttrNumber *attributes,
                            const ColumnRequest *request);

/* Whether the column's key holds only while settings such as TimeZone stay as they are. */
bool key_may_follow_settings(const ColumnRequest *request);

#endif
