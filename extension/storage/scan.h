/*
 * A morsel-driven table scan. It hands out morsels, runs of heap pages that one thread processes,
 * as columns: from the column cache where that is valid and from the heap otherwise. It fills the
 * cache as it goes.
 *
 *   1. page_scan_read      the backend consults the cache, and pins the pages that it lacks
 *   2. morsel_decode       any thread decodes those into columns
 *   3. morsel_decode_rest  the backend adds computed and toasted columns, if there are any
 *   4. morsel_release      the backend unpins the pages, and offers new columns to the cache
 *
 * Pages are numbered consecutively through the member tables, such as a table's partitions. Only
 * morsel_decode may run outside the backend's thread.
 */
#ifndef STORAGE_SCAN_H
#define STORAGE_SCAN_H

#include "executor/tuptable.h"
#include "utils/rel.h"
#include "utils/snapshot.h"

#include "program/manifest.h"
#include "split/memory.h"
#include "storage/backend_columns.h"
#include "storage/page_set.h"

typedef struct PageScan PageScan;

typedef struct ScanMember {
    Relation relation;
    BlockNumber pages;
    const AttrNumber *attributes; /* its attribute for each input column; 0 for another table's */
    const PageSet
        *picked; /* for each segment, the pages that may have a wanted row; NULL for all */
} ScanMember;

typedef struct ScanRequest {
    const ScanMember *members;
    int member_count;
    ColumnSet columns;
    Snapshot snapshot;
    bool use_cache;
    bool in_page_order; /* a morsel's spans must follow the heap, even if that takes more of them */
    bool prewarming;    /* it may evict anything that is not in use */
    int threads;        /* morsel_decode's `thread` is below this */
    /* In a parallel worker, in place of `use_cache`: the leader's page_scan_fills for each member.
     */
    const CacheFill *const *leader_fills;
} ScanRequest;

typedef struct Morsel {
    int64 first_page;
    int64 stop_page;
    /* Set once it is decoded. */
    const Span *spans;
    int span_count;
    bool has_more; /* rows that follow these spans wait for morsel_decode_rest */
    int64 rows;    /* in the whole morsel, even if `has_more` */
    int cached_pages;
    unsigned failure;     /* FAILURE_MEMORY, or a fault that concerns the whole morsel */
    ManifestRange listed; /* set if a manifest serves it: see manifest_scan.h */
    bool may_cut_short;   /* the caller's choice: see morsel_decode_rest */
    int cut_pages;        /* those from `stop_page` on that were cut off, and must be read again */
} Morsel;

/* Filling a segment takes all its pages, so a scan does that only if it wants half of them. */
static inline bool reads_enough_to_fill(int picked, int segment_pages)
{
    return 2 * picked >= segment_pages;
}

/* The request's arrays must outlive the scan. */
PageScan *page_scan_begin(const ScanRequest *request);
void page_scan_end(PageScan *scan); /* once the threads are idle; releases remaining morsels */

/* For error cleanup, once the threads have stopped: takes no lock and raises nothing. */
void page_scan_abort(PageScan *scan);

const ScanRequest *page_scan_request(const PageScan *scan);
int page_scan_member_at(const PageScan *scan, int64 page);

/* What the scan may add to the cache of each of a member's columns. NULL if it bypasses the cache.
 */
const CacheFill *page_scan_fills(PageScan *scan, int member);

/*
 * The processes of a parallel scan may together evict only what one could, so they count the turns
 * of the cache's clock in shared memory. Call it with NULL once the others have ended.
 */
void page_scan_share_clock(PageScan *scan, uint64 *steps);

/* The first page of the cache segment that holds `page`, and the first page after it. */
int64 page_scan_segment_start(const PageScan *scan, int64 page);
int64 page_scan_segment_stop(const PageScan *scan, int64 page);

/*
 * The cached columns of that segment, valid until the scan ends; NULL unless the cache has them all
 * and serves most of the segment's pages.
 */
const Segment *page_scan_cached_segment(PageScan *scan, int64 page);

/* What a segment's pages take of the backend. */
typedef enum PageWork {
    PAGES_CACHED,    /* little or nothing */
    PAGES_DIVISIBLE, /* work in step with the pages that a morsel has */
    PAGES_WHOLE      /* the same for any morsel, since it makes columns for the whole segment */
} PageWork;

PageWork page_scan_work(PageScan *scan, int64 page);

/* Reads one morsel from `first_page` on. It ends at `stop_page` or earlier. */
Morsel *page_scan_read(PageScan *scan, int64 first_page, int64 stop_page);

/* How many visible rows of a member the released morsels had. */
int64 page_scan_rows(const PageScan *scan, int member);
void page_scan_count_rows(PageScan *scan, const Morsel *morsel); /* of another process's morsel */

/*
 * Backpressure: false while morsels hold so much backend-made text that only the earliest of them
 * should get more.
 */
bool page_scan_has_room(const PageScan *scan);

/*
 * Returns false if some column needs the backend, to detoast or to compute it. Then call
 * morsel_decode_rest on the backend's thread. While that sets `has_more`, consume the spans and
 * call it again. If it `may_cut_short`, a slow morsel gives up its later pages, so that several
 * processes can share them.
 */
bool morsel_decode(Morsel *morsel, int thread);
void morsel_decode_rest(Morsel *morsel);

/* Unpins its pages, and gives the cache what was decoded for it. */
void morsel_release(Morsel *morsel);

#endif
