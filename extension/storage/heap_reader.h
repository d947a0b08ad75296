/*
 * The backend's part of a heap scan: pins buffers, checks MVCC visibility and reads the visibility
 * map, so that other threads can decode the tuples. Call only from the backend's thread.
 */
#ifndef STORAGE_HEAP_READER_H
#define STORAGE_HEAP_READER_H

#include "access/visibilitymapdefs.h"
#include "storage/bufmgr.h"
#include "storage/itemid.h"
#include "utils/rel.h"
#include "utils/snapshot.h"

#include "split/memory.h"
#include "storage/page_set.h"

/* A segment's pages may be covered by two pages of the visibility map. */
#define VM_PAGES_PER_SEGMENT 2
#define BLOCKS_PER_MAP_PAGE                                                                        \
    ((BLCKSZ - MAXALIGN(SizeOfPageHeaderData)) * (BITS_PER_BYTE / BITS_PER_HEAPBLOCK))

static inline uint32 map_page_of(BlockNumber block)
{
    return block / BLOCKS_PER_MAP_PAGE;
}

/* It starts out zeroed but for the first two fields. */
typedef struct HeapReader {
    Snapshot snapshot;
    Memory *scratch;
    BufferAccessStrategy ring; /* for large tables */
    Relation map_relation;     /* whose visibility map `map_buffer` is a page of */
    Buffer map_buffer;
    int budgeted_pins;
} HeapReader;

typedef struct HeapSegment {
    Relation relation;
    BlockNumber table_pages;
    BlockNumber first_block;
} HeapSegment;

/* It differs after any change to a page's rows. As a rule it is the page's LSN. */
typedef uint64 PageVersion;

typedef struct HeapPage {
    const uint8 *data;
    const ItemIdData *lines; /* a copy, in which only visible tuples' are LP_NORMAL */
    PageVersion version;     /* of a cacheable page */
    Buffer buffer;           /* invalid if `data` is a copy */
    uint16 line_count;
    uint16 number; /* in its segment */
} HeapPage;

/* Threads may read these pages' visible tuples, and 16 bytes past each. */
typedef struct PageBatch {
    PageSet cacheable;           /* all-visible or settled (see settled.h) */
    PageSet all_visible;         /* in both the page header and the map, at one instant */
    TransactionId newest_writer; /* of the other cacheable pages */
    int count;
    int budgeted_pins;
    uint8 *copies;
    HeapPage pages[FLEXIBLE_ARRAY_MEMBER];
} PageBatch;

/* A segment's bits in the visibility map, and the LSNs of the map's pages when they were read. */
typedef struct MapReading {
    PageSet all_visible;
    XLogRecPtr vm_lsns[VM_PAGES_PER_SEGMENT];
} MapReading;

/*
 * Pins or copies the pages, and finds their visible tuples. Pages come out as cacheable only if
 * there is a `map`, read beforehand. Returns NULL if out of memory.
 */
PageBatch *heap_read_pages(HeapReader *reader, HeapSegment segment, PageSet pages,
                           const MapReading *map);
void heap_release_pages(HeapReader *reader, PageBatch *batch);

/* Those of `pages` that still have these versions; `flagged` gets those with PD_ALL_VISIBLE. */
PageSet heap_unchanged_pages(HeapReader *reader, HeapSegment segment, PageSet pages,
                             const PageVersion *versions, PageSet *flagged);

MapReading heap_read_map(HeapReader *reader, HeapSegment segment);

/* The same for all the segments of a table. */
typedef struct TableMap {
    bool *is_all_visible; /* for each segment: whether all its pages are */
    XLogRecPtr *lsns;     /* for each page of the map */
} TableMap;

TableMap heap_read_table_map(HeapReader *reader, HeapSegment first);

void heap_reader_end(HeapReader *reader);

/* For error cleanup, when the resource owner releases the buffers. It neither locks nor raises. */
void heap_reader_abort(HeapReader *reader);

#endif
