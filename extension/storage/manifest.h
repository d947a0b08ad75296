/* The backend's part of a manifest (program/manifest.h): what proves its entries to be current. */
#ifndef STORAGE_MANIFEST_H
#define STORAGE_MANIFEST_H

#include "program/manifest.h"
#include "storage/scan_state.h"

/* In `unmarked`: the cache did not serve all the segment's pages, and the entry has no spans. */
#define NOT_LISTED PG_UINT16_MAX

/* The state of the table that the scan which made the manifest saw. */
typedef struct TableVersion {
    XLogRecPtr checked_at; /* no WAL record up to here has changed a listed page */
    XidHorizon horizon;    /* of every transaction that had ended for that scan */
    BlockNumber pages;
} TableVersion;

typedef struct ManifestParts {
    Manifest *header;
    WireSegment *segments;
    WireColumn *columns;
    WireSpan *spans;
    uint32 *first_spans; /* for each entry, and one more */
    TableVersion *version;
    XLogRecPtr *map_lsns; /* for each page of the visibility map */
    int64 *rows_before;   /* for each entry, and one more */
    ColumnKey *keys;
    uint16 *unmarked; /* for each entry, its pages that the map does not vouch for at those LSNs */
    ItemNumber *members;
} ManifestParts;

static inline uint32 table_segments(const ScanTable *table)
{
    return (table->member->pages + SEGMENT_PAGES - 1) / SEGMENT_PAGES;
}

static inline HeapSegment table_segment(const ScanTable *table, uint32 number)
{
    return (HeapSegment){table->member->relation, table->member->pages, number * SEGMENT_PAGES};
}

SegmentKey manifest_key(const PageScan *scan, const ScanTable *table);

/* Looks up and holds the manifest of the scan's columns. NO_ITEM if there is none. */
ItemNumber manifest_find(PageScan *scan, const ScanTable *table, ManifestParts *parts);

/* Whether the cache has all the scan's columns for all the segment's pages. */
bool is_wholly_served(const SegmentValidity *validity, HeapSegment segment);

/* Validates each of the table's segments, and adds a manifest of those that are wholly served. */
void manifest_add(PageScan *scan, ScanTable *table);

#endif
