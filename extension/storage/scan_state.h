/* The internal state of a PageScan, shared by the files that implement it. */
#ifndef STORAGE_SCAN_STATE_H
#define STORAGE_SCAN_STATE_H

#include "lib/ilist.h"

#include "storage/cache_directory.h"
#include "storage/scan.h"

/* What the cache can do for one segment under the scan's snapshot. */
typedef struct SegmentValidity {
    MapReading map_reading;
    ItemNumber item;     /* NO_ITEM if the cache has nothing of use */
    const PageMap *map;  /* the item's */
    PageSet served;      /* pages whose cached rows are those that the snapshot sees */
    int absent_columns;  /* how many of `columns` are NULL */
    bool can_add_column; /* one of those could be cached */
    bool being_filled;   /* by a morsel that is not yet released */
    Segment segment;
    const Column *columns[FLEXIBLE_ARRAY_MEMBER];
} SegmentValidity;

typedef struct ScanTable {
    const ScanMember *member;
    int64 first_page;
    int64 rows; /* of the released morsels */
    /* The rest is set when the table is first read. */
    bool opened;
    TableLayout layout;
    const ColumnKey **keys;       /* for each column; NULL for one that cannot be cached */
    CacheFill *fills;             /* for each column */
    SegmentValidity **validities; /* for each segment, made when needed; NULL without the cache */
} ScanTable;

/* One thread's column builders, reused from morsel to morsel. */
typedef struct ThreadBuilders ThreadBuilders;

struct PageScan {
    ScanRequest request;
    MemoryContext context;
    MemoryContextCallback on_reset;
    ScanTable *tables;
    BackendColumns *backend;
    ThreadBuilders **builders; /* for each thread */
    HeapReader reader;
    CacheUser cache;
    bool cache_is_full;
    dlist_head morsels_out;
    dlist_head spare_morsels;
};

/* Some of a morsel's pages, as one segment of columns. */
typedef struct MorselPart {
    PageSet pages;
    SegmentDraft draft;
    const uint32 *row_starts; /* for each page; rows of other pages are never used */
    const uint8 **tuples;     /* for each row, while decoding */
    uint32 ready_until;       /* all columns have values for the rows before this one */
} MorselPart;

typedef struct ScanMorsel {
    Morsel morsel;
    dlist_node link;
    PageScan *scan;
    ScanTable *table;
    HeapSegment heap_segment;
    PageSet requested;
    PageBatch *batch;
    SegmentValidity *validity; /* NULL if the morsel bypasses the cache */
    bool fills;                /* it offers the cache what it decodes for `cacheable` */
    bool is_listed;            /* `spans` has all its rows */
    int listed_spans;
    int next_span;        /* the first that has rows which the caller has not been given */
    MorselPart cacheable; /* pages that the cache has, or is to get */
    MorselPart rest;      /* pages that are read for this scan alone */
    PageMap new_map;      /* if the cache lacks the segment */
    uint32 rest_row_starts[SEGMENT_PAGES + 1];
    Span spans[SEGMENT_PAGES];
    Span ready_spans[SEGMENT_PAGES];
} ScanMorsel;

/* scan.c */
const SegmentValidity *page_scan_validity(PageScan *scan, int64 page); /* NULL without the cache */

/* scan_table.c */
ScanTable *scan_table_at(const PageScan *scan, int64 page);
void scan_table_open(PageScan *scan, ScanTable *table);

static inline int64 position_base_of(const ScanTable *table, HeapSegment segment)
{
    return (table->first_page + segment.first_block) << POSITION_LINE_BITS;
}

/* segment_validity.c */
SegmentValidity *validity_for(PageScan *scan, ScanTable *table, HeapSegment segment);
bool segment_wants_fill(const SegmentValidity *validity); /* this scan has something to add */
void offer_to_cache(ScanMorsel *morsel);

/* morsel.c */
void morsel_list_spans(ScanMorsel *morsel); /* once both parts have their rows numbered */
void builders_free(PageScan *scan, ThreadBuilders *own);

#endif
