/* The internal state of a PageScan, shared by the files that implement it. */
#ifndef STORAGE_SCAN_STATE_H
#define STORAGE_SCAN_STATE_H

#include "lib/ilist.h"

#include "storage/cache_directory.h"
#include "storage/scan.h"

/* A cached segment or patch, as far as it holds under the scan's snapshot. */
typedef struct CachedPages {
    ItemNumber item;    /* NO_ITEM if the cache has nothing of use */
    const PageMap *map; /* the item's */
    PageSet served;     /* pages whose cached rows are those that the snapshot sees */
    PageSet refused;    /* as in RecordedValidity */
    PageSet marked;  /* pages that the visibility map vouches for, at the LSNs that the scan read */
    int first_held;  /* where the scan's held items have this one, and then its columns */
    bool is_too_new; /* it has current pages that are not settled for the snapshot */
    int absent_columns; /* how many of the segment's columns are NULL */
    Segment segment;
} CachedPages;

/* What a scan has to offer the cache for a segment. */
typedef enum FillKind {
    FILL_NOTHING,
    FILL_SEGMENT,
    FILL_COLUMNS,
    FILL_PATCH
} FillKind;

/* What the cache can do for one segment, and what the scan can do for the cache. */
typedef struct SegmentValidity {
    MapReading map_reading;
    CachedPages base;
    CachedPages patch; /* it has all the columns, and serves none of the base's pages */
    FillKind fill;
    bool being_filled; /* by a morsel that is not yet released */
    bool is_outdated;  /* by the scan's own fill */
} SegmentValidity;

typedef struct ScanTable {
    const ScanMember *member;
    int64 first_page;
    int64 rows; /* of the released morsels */
    /* The rest is set when the table is first read. */
    bool opened;
    TableLayout layout;
    const ColumnKey **keys;               /* for each column; NULL for one that cannot be cached */
    CacheFill *fills;                     /* for each column */
    const PackedDefinition **definitions; /* for each column, from the first fill on */
    uint32 patch_key;                     /* a hash of `keys` */
    SegmentValidity **validities; /* for each segment, made when needed; NULL without the cache */
} ScanTable;

/* One scan's use of the WAL summary. */
typedef struct WalUse {
    XLogRecPtr position;        /* from after the snapshot was taken */
    XLogRecPtr summarized_from; /* see wal_summary_catch_up */
    int64 validated_pages;
    int64 doubtful_pages; /* those of them that the visibility map could not vouch for */
    int64 doubtful_when_asked;
} WalUse;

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
    bool stopped_filling; /* the cache is full, or the scan has stored its share of long values */
    uint64 long_value_bytes;
    WalUse wal;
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
    FillKind fill;             /* a patch is made of `rest`, anything else of `cacheable` */
    bool is_listed;            /* `spans` has all its rows */
    int listed_spans;
    int next_span;        /* the first that has rows which the caller has not been given */
    MorselPart cacheable; /* pages that the cache has, or is to get */
    MorselPart patch;     /* pages that the segment's patch has */
    MorselPart rest;      /* the other pages */
    PageMap new_map;      /* for a new segment or patch */
    uint32 rest_row_starts[SEGMENT_PAGES + 1];
    Span spans[SEGMENT_PAGES];
    Span ready_spans[SEGMENT_PAGES];
} ScanMorsel;

/* scan.c */
const SegmentValidity *page_scan_validity(PageScan *scan, int64 page); /* NULL without the cache */

/* scan_table.c */
ScanTable *scan_table_at(const PageScan *scan, int64 page);
void scan_table_open(PageScan *scan, ScanTable *table);
bool may_hide_rows(Relation relation);

static inline int64 position_base_of(const ScanTable *table, HeapSegment segment)
{
    return (table->first_page + segment.first_block) << POSITION_LINE_BITS;
}

static inline int segment_pages(HeapSegment segment)
{
    return (int)Min(segment.table_pages - segment.first_block, SEGMENT_PAGES);
}

static inline PageSet picked_pages(const ScanTable *table, HeapSegment segment)
{
    PageSet all = page_set_below(segment_pages(segment));
    const PageSet *picked = table->member->picked;

    return picked ? page_set_common(all, picked[segment.first_block / SEGMENT_PAGES]) : all;
}

/* segment_validity.c: looks up and holds a segment or a patch. */
CachedPages find_cached_pages(PageScan *scan, const ScanTable *table, HeapSegment segment,
                              const MapReading *reading, uint32 patch_key);
/* Whether the WAL summary reaches from `since` to the scan's start, given so many pages in doubt.
 */
bool is_summarized_since(PageScan *scan, XLogRecPtr since, int64 pages);

/* cache_fill.c */
SegmentValidity *validity_for(PageScan *scan, ScanTable *table, HeapSegment segment);
void offer_to_cache(ScanMorsel *morsel);

/* The part whose columns the morsel offers to the cache, or NULL. */
static inline MorselPart *offered_part(ScanMorsel *morsel)
{
    if (morsel->fill == FILL_NOTHING)
        return NULL;
    return morsel->fill == FILL_PATCH ? &morsel->rest : &morsel->cacheable;
}

/* morsel.c */
void morsel_list_spans(ScanMorsel *morsel); /* once all parts have their rows numbered */
void builders_free(PageScan *scan, ThreadBuilders *own);

#endif
