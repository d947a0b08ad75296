/*
 * The column cache's shared memory and its page allocator.
 *
 *   | header | hash buckets | array of items | pages that the items own |
 *
 * It is one memfd, so that the GPU service can map it. An item is one segment's page map, or one of
 * its columns.
 */
#ifndef STORAGE_CACHE_MEMORY_H
#define STORAGE_CACHE_MEMORY_H

#include "port/atomics.h"
#include "storage/lwlock.h"
#include "utils/freepage.h"

#include "storage/cache_key.h"

/* An item's place in the array. */
typedef uint32 ItemNumber;
#define NO_ITEM 0

typedef enum ItemKind {
    ITEM_FREE,
    ITEM_SEGMENT, /* its pages hold a PageMap */
    ITEM_COLUMN,  /* its pages hold a Column */
    ITEM_MANIFEST /* its pages hold a Manifest, and it is listed like a segment */
} ItemKind;

typedef struct CacheItem {
    /* Raised under the lock, lowered without it. A referenced item's pages are never freed. */
    pg_atomic_uint32 references;
    uint8 kind;
    bool listed;         /* whether a look-up finds it */
    uint8 usage;         /* the clock's count; racy under the shared lock, which does no harm */
    bool has_definition; /* a PackedDefinition follows its Column */
    uint32 first_page;
    uint32 pages;
    ItemNumber next; /* in its bucket, among its segment's columns, or among the free */
    union {
        struct {
            SegmentKey segment_key;
            ItemNumber first_column;
            pg_atomic_uint32 heap_reads; /* of pages that it should have served, by all scans */
        };
        struct {
            ColumnKey column_key;
            ItemNumber segment;
        };
    };
} CacheItem;

typedef struct CacheHeader {
    uint64 next_generation;
    ItemNumber items_used; /* items from here on have never been allocated */
    ItemNumber free_items;
    ItemNumber clock_hand;
    bool is_refilled; /* autoprewarm has finished; only its leader writes this */
    int64 used_bytes;
    int64 evictions, evicted_bytes;
    FreePageManager free_pages;
} CacheHeader;

/* The same in every process, since all inherit it from the postmaster. */
typedef struct CacheMemory {
    int descriptor;
    size_t size;
    char *base; /* NULL if there is no cache */
    LWLock *lock;
    CacheHeader *header;
    ItemNumber *buckets;
    uint32 bucket_count; /* a power of two */
    CacheItem *items;
    ItemNumber item_count;
} CacheMemory;

extern CacheMemory cache_memory;

/* Call at each shared-memory initialisation. There is no cache if `size` is tiny or unavailable. */
void cache_memory_create(size_t size, LWLock *lock);

/* These need the lock, exclusively. A new item is unlisted and has one reference. */
ItemNumber cache_allocate(ItemKind kind, size_t bytes); /* NO_ITEM if there is no room */
void cache_free(ItemNumber number);

/* Writes to an item that is not listed yet. False if the system has no memory for it. */
bool cache_write(ItemNumber number, size_t offset, const void *bytes, size_t size);

static inline CacheItem *cache_item(ItemNumber number)
{
    return &cache_memory.items[number];
}

static inline void *cache_contents(ItemNumber number)
{
    return cache_memory.base + (size_t)cache_item(number)->first_page * FPM_PAGE_SIZE;
}

#endif
