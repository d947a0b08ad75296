/*
 * The column cache's memfd, whose pages are allocated by PostgreSQL's FreePageManager. The system
 * backs a page with memory only when it is first written.
 */
#include "postgres.h"

#include <assert.h>
#include <sys/mman.h>
#include <unistd.h>

#include "port/pg_bitutils.h"

#include "program/segment.h"
#include "storage/cache.h"
#include "storage/cache_memory.h"

#define ITEMS_PER_BUCKET 8
#define MIN_CACHE_PAGES 16

CacheMemory cache_memory = {.descriptor = -1};

int cache_descriptor(void)
{
    return cache_memory.descriptor;
}

const char *cache_base(void)
{
    return cache_memory.base;
}

/* After a crash. The logger survives the restart and still maps the old file, so empty it first. */
static void destroy(void)
{
    madvise(cache_memory.base, cache_memory.size, MADV_REMOVE);
    munmap(cache_memory.base, cache_memory.size);
    close(cache_memory.descriptor);
    cache_memory = (CacheMemory){.descriptor = -1};
}

static bool map_file(size_t size)
{
    int descriptor = memfd_create("split_exec cache", MFD_CLOEXEC);
    void *base = MAP_FAILED;

    if (descriptor >= 0 && ftruncate(descriptor, (off_t)size) == 0)
        base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (base == MAP_FAILED) {
        ereport(WARNING, errcode(ERRCODE_OUT_OF_MEMORY),
                errmsg("could not create a column cache of %zu bytes: %m", size),
                errdetail("Split queries will read the heap."),
                errhint("Lower \"split_exec.cache_size\" and restart the server."));
        if (descriptor >= 0)
            close(descriptor);
        return false;
    }
    cache_memory.descriptor = descriptor;
    cache_memory.size = size;
    cache_memory.base = base;
    return true;
}

void cache_memory_create(size_t size, LWLock *lock)
{
    size_t pages = size / FPM_PAGE_SIZE;
    CacheMemory *cache = &cache_memory;

    if (cache->base)
        destroy();
    if (pages < MIN_CACHE_PAGES || !map_file(pages * FPM_PAGE_SIZE))
        return;
    cache->lock = lock;
    cache->item_count = pages;
    cache->bucket_count = pg_nextpower2_32(pages / ITEMS_PER_BUCKET);

    size_t buckets = CACHELINEALIGN(sizeof(CacheHeader));
    size_t items = buckets + CACHELINEALIGN(cache->bucket_count * sizeof(ItemNumber));
    size_t first_page = fpm_size_to_pages(items + cache->item_count * sizeof(CacheItem));

    cache->header = (CacheHeader *)cache->base;
    cache->buckets = (ItemNumber *)(cache->base + buckets);
    cache->items = (CacheItem *)(cache->base + items);
    cache->header->items_used = NO_ITEM + 1;
    FreePageManagerInitialize(&cache->header->free_pages, cache->base);
    FreePageManagerPut(&cache->header->free_pages, first_page, pages - first_page);

    /* A random start, so that neither an earlier cache nor a user's data repeats a generation. */
    if (!pg_strong_random(&cache->header->next_generation, sizeof(uint64)))
        elog(FATAL, "could not generate a random number");
    cache->header->next_generation = cache->header->next_generation / 2 + 1;
}

ItemNumber cache_allocate(ItemKind kind, size_t bytes)
{
    CacheHeader *header = cache_memory.header;
    Size pages = fpm_size_to_pages(bytes);
    Size first_page;

    assert(LWLockHeldByMeInMode(cache_memory.lock, LW_EXCLUSIVE));
    /* There are more items than pages, so only pages can run out. */
    if (!FreePageManagerGet(&header->free_pages, pages, &first_page))
        return NO_ITEM;

    ItemNumber number = header->free_items != NO_ITEM ? header->free_items : header->items_used++;
    CacheItem *item = cache_item(number);

    header->used_bytes += (int64)pages * FPM_PAGE_SIZE;
    header->free_items = item->next;
    *item = (CacheItem){.kind = kind, .first_page = first_page, .pages = pages};
    pg_atomic_init_u32(&item->references, 1);
    return number;
}

void cache_free(ItemNumber number)
{
    CacheHeader *header = cache_memory.header;
    CacheItem *item = cache_item(number);

    assert(LWLockHeldByMeInMode(cache_memory.lock, LW_EXCLUSIVE));
    assert(item->kind != ITEM_FREE && !item->listed);
    assert(pg_atomic_read_u32(&item->references) == 0);

    /* As with a seqlock, the GPU service copies unlocked and then checks the generation. */
    if (item->kind != ITEM_SEGMENT) {
        *(volatile uint64 *)cache_contents(number) = 0;
        pg_write_barrier();
    }
    FreePageManagerPut(&header->free_pages, item->first_page, item->pages);
    header->used_bytes -= (int64)item->pages * FPM_PAGE_SIZE;
    item->kind = ITEM_FREE;
    item->next = header->free_items;
    header->free_items = number;
}

/* pwrite beats faulting the pages in, and lack of memory is then an error, not a signal. */
bool cache_write(ItemNumber number, size_t offset, const void *bytes, size_t size)
{
    size_t start = (size_t)cache_item(number)->first_page * FPM_PAGE_SIZE;

    assert(!cache_item(number)->listed &&
           offset + size <= (size_t)cache_item(number)->pages * FPM_PAGE_SIZE);
    return pwrite(cache_memory.descriptor, bytes, size, (off_t)(start + offset)) == (ssize_t)size;
}
