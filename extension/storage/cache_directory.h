/*
 * The column cache's directory: finds, adds and evicts segments (runs of SEGMENT_PAGES heap pages)
 * and their columns. To "hold" an item is to have a reference to it, which keeps it from being
 * freed.
 *
 * A patch is a small segment for the pages that have changed since their segment was filled, with
 * the columns of one scan. It is an item like any segment.
 *
 * A manifest holds the items that it lists, its members, so a scan need hold only the manifest.
 */
#ifndef STORAGE_CACHE_DIRECTORY_H
#define STORAGE_CACHE_DIRECTORY_H

#include "program/manifest.h"
#include "storage/cache_memory.h"
#include "storage/column_definition.h"
#include "storage/heap_reader.h"
#include "storage/settled.h"

/* What scans have found out about a segment's cached pages; see segment_validity.c. */
typedef struct RecordedValidity {
    PageSet valid;         /* it only ever shrinks */
    XLogRecPtr checked_at; /* no WAL record up to here has changed the rows of a valid page */
    /* While the visibility map's pages have these LSNs, such a page is unchanged if its bit is set.
     */
    PageSet all_visible;
    XLogRecPtr vm_lsns[VM_PAGES_PER_SEGMENT];
    PageSet refused; /* all-visible in the map, yet not cacheable: no reason to refill */
} RecordedValidity;

/* A cached segment's metadata: each heap page's first row, and its version when it was cached. */
typedef struct PageMap {
    RecordedValidity validity; /* under the lock; the rest never changes */
    XidHorizon horizon;        /* of the pages that were not all-visible */
    uint32 row_starts[SEGMENT_PAGES + 1];
    PageVersion versions[SEGMENT_PAGES];
} PageMap;

StaticAssertDecl(sizeof(PageMap) <= FPM_PAGE_SIZE, "a page map should take one page of the cache");

/* One scan's references and eviction progress. Initialize the first two fields; zero the rest. */
typedef struct CacheUser {
    MemoryContext context;
    bool evicts_freely; /* it may evict anything that is not held, however recently used */
    ItemNumber *held;
    int held_count;
    int held_capacity;
    uint64 clock_steps;
    uint64 *shared_clock_steps; /* if set, it counts instead, for a scan's processes together */
    bool has_aged_manifests;
} CacheUser;

typedef struct NewColumn {
    const ColumnKey *key;
    Column *column;
    const PackedDefinition *definition; /* or NULL */
} NewColumn;

/* An eviction is of one column of one segment. */
typedef struct CacheUsage {
    int64 size, used_bytes;
    int64 evictions, evicted_bytes;
} CacheUsage;

/* These two also work without a cache. */
CacheUsage cache_usage(void);
void cache_reset_counters(void);

/* A column item's, or NULL. It needs the lock. */
const PackedDefinition *cache_definition(ItemNumber column);

/*
 * Looks up and holds the segment, and those of its columns that match `column_keys`, whose elements
 * may be NULL. Returns NO_ITEM if there is no such segment.
 */
ItemNumber cache_find(CacheUser *user, const SegmentKey *key, const ColumnKey *const *column_keys,
                      int column_count, const Column **columns, RecordedValidity *validity);

/* Whether the segment has a column of that attribute now, in any encoding. It holds nothing. */
bool cache_has_attribute(const SegmentKey *key, AttrNumber attribute);

/* Adds a scan's findings to those of others, which may have been recorded meanwhile. */
void cache_revalidate(ItemNumber segment, const RecordedValidity *found);

/* Counts pages that a scan had to read from the heap. Returns how many all scans have read. */
uint32 cache_count_heap_reads(ItemNumber segment, int pages);

/* These hold what they add, and return false if there is no room. */
bool cache_add_segment(CacheUser *user, const SegmentKey *key, const PageMap *map,
                       const NewColumn *columns, int count);
/* The columns have a place for each of the segment's rows, but correct values only for `pages`. */
bool cache_add_columns(CacheUser *user, ItemNumber segment, PageSet pages, const NewColumn *columns,
                       int count);

/* In a manifest's key. Its `patch` is a hash of its columns' keys. */
#define MANIFEST_SEGMENT PG_UINT32_MAX

ItemNumber cache_find_manifest(CacheUser *user, const SegmentKey *key); /* and holds it */
/* The user must hold the members. Does nothing if there is no room, or if one has been removed. */
void cache_add_manifest(CacheUser *user, const SegmentKey *key, Manifest *manifest);
void cache_remove_manifests(const SegmentKey *key); /* all of its table's */

/* Releases all but the first `keep` items that the user holds. */
void cache_release(CacheUser *user, int keep);
/* For error cleanup: releases all items without locking or raising. Eviction frees them later. */
void cache_abandon(CacheUser *user);

/* Removes the segments that match, and returns their bytes. `matches` runs under the lock. */
int64 cache_remove(bool (*matches)(const SegmentKey *key, const void *context),
                   const void *context);

#endif
