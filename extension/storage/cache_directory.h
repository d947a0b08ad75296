/*
 * The column cache's directory: finds, adds and evicts segments (runs of SEGMENT_PAGES heap pages)
 * and their columns. To "hold" an item is to have a reference to it, which keeps it from being
 * freed.
 */
#ifndef STORAGE_CACHE_DIRECTORY_H
#define STORAGE_CACHE_DIRECTORY_H

#include "program/segment.h"
#include "storage/cache_memory.h"
#include "storage/heap_reader.h"

/*
 * Which of a segment's cached pages are current. While the visibility map's pages have these LSNs,
 * each `valid` page whose all-visible bit is set is as it was cached.
 */
typedef struct RecordedValidity {
    XLogRecPtr vm_lsns[VM_PAGES_PER_SEGMENT];
    PageSet valid;   /* it only ever shrinks */
    PageSet refused; /* all-visible in the map, yet not cacheable: no reason to refill */
} RecordedValidity;

/* A cached segment's metadata: each heap page's first row, and its LSN when it was cached. */
typedef struct PageMap {
    RecordedValidity validity; /* under the lock; the rest never changes */
    uint32 row_starts[SEGMENT_PAGES + 1];
    XLogRecPtr lsns[SEGMENT_PAGES];
} PageMap;

/* One scan's references and eviction progress. Initialize the first two fields; zero the rest. */
typedef struct CacheUser {
    MemoryContext context;
    bool evicts_freely; /* it may evict anything that is not held, however recently used */
    ItemNumber *held;
    int held_count;
    int held_capacity;
    uint64 clock_steps;
} CacheUser;

typedef struct NewColumn {
    const ColumnKey *key;
    Column *column;
} NewColumn;

/*
 * Looks up and holds the segment, and those of its columns that match `column_keys`, whose elements
 * may be NULL. Returns NO_ITEM if there is no such segment.
 */
ItemNumber cache_find(CacheUser *user, const SegmentKey *key, const ColumnKey *const *column_keys,
                      int column_count, const Column **columns, RecordedValidity *validity);

/* Whether the segment has a column of that attribute now, in any encoding. It holds nothing. */
bool cache_has_attribute(const SegmentKey *key, AttrNumber attribute);

/* Records the visibility map's new LSNs, and that only the `unchanged` pages are still valid. */
void cache_revalidate(ItemNumber segment, const MapReading *reading, PageSet unchanged);

/* These hold what they add, and return false if there is no room. */
bool cache_add_segment(CacheUser *user, const SegmentKey *key, const PageMap *map,
                       const NewColumn *columns, int count);
/* The columns have a place for each of the segment's rows, but correct values only for `pages`. */
bool cache_add_columns(CacheUser *user, ItemNumber segment, PageSet pages, const NewColumn *columns,
                       int count);

/* Releases all but the first `keep` items that the user holds. */
void cache_release(CacheUser *user, int keep);
/* For error cleanup: releases all items without locking or raising. Eviction frees them later. */
void cache_abandon(CacheUser *user);

/* Removes the segments that match, and returns their bytes. `matches` runs under the lock. */
int64 cache_remove(bool (*matches)(const SegmentKey *key, const void *context),
                   const void *context);

#endif
