/* Finds, adds and removes the cache's segments and columns. */
#ifndef STORAGE_CACHE_DIRECTORY_H
#define STORAGE_CACHE_DIRECTORY_H

#include "program/segment.h"
#include "storage/cache_memory.h"
#include "storage/heap_reader.h"

/* While the map has these stamps, each `valid` page whose bit is set is as it was cached. */
typedef struct Validity {
    XLogRecPtr stamps[SEGMENT_STAMPS];
    PageSet valid;   /* it only ever shrinks */
    PageSet refused; /* all-visible by the map alone when it was filled: no reason to refill */
} Validity;

typedef struct PageMap {
    Validity validity; /* under the lock; the rest never changes */
    uint32 row_starts[SEGMENT_PAGES + 1];
    XLogRecPtr lsns[SEGMENT_PAGES];
} PageMap;

/* One scan's dealings with the cache. It starts out zeroed but for the first two fields. */
typedef struct CacheUser {
    MemoryContext context;
    bool insists; /* it evicts whatever is not in use */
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
 * Holds the segment and those of its columns that have one of the keys, which may be NULL. Returns
 * NO_ITEM if there is no such segment.
 */
ItemNumber cache_find(CacheUser *user, const SegmentKey *key, const ColumnKey *const *column_keys,
                      int column_count, const Column **columns, Validity *validity);

/* Publishes that only `unchanged` had not changed when the map was read. */
void cache_restamp(ItemNumber segment, const MapReading *reading, PageSet unchanged);

/* These hold what they add, and return false if there is no room. */
bool cache_add_segment(CacheUser *user, const SegmentKey *key, const PageMap *map,
                       const NewColumn *columns, int count);
/* The columns have the segment's rows, but true values only for `pages`. */
bool cache_add_columns(CacheUser *user, ItemNumber segment, PageSet pages, const NewColumn *columns,
                       int count);

/* Lets go of all but the first `keep` items that it holds. */
void cache_let_go(CacheUser *user, int keep);
/* Lets go of everything without locking or raising; what that leaves unused is freed later. */
void cache_abandon(CacheUser *user);

/* Removes the segments that match, and returns their bytes. `matches` runs under the lock. */
int64 cache_remove(bool (*matches)(const SegmentKey *key, const void *context),
                   const void *context);

#endif
