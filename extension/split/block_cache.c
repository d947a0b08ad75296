/*
 * A size-class allocator with a bounded cache of freed blocks: one free list for each class, and
 * the oldest block evicted first. Blocks are kept for the next query because a page fault costs
 * more than all the work that a query does on that page.
 *
 * For the same reason large blocks lie on transparent huge pages, and a medium size class that is
 * much in demand is carved out of them. Each such block can still be unmapped on its own.
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include "split/block_cache.h"

#include <assert.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size) ((void)(start), (void)(size))
#define ASAN_UNPOISON_MEMORY_REGION(start, size) ((void)(start), (void)(size))
#endif

#define MEGABYTE ((size_t)1 << 20)
#define HUGE_PAGE (2 * MEGABYTE)
#define MIN_CAPACITY ((size_t)256)
#define MIN_MAPPED ((size_t)32 << 10)
#define MAX_BLOCK_BYTES ((size_t)1 << 46)

/* A size class keeps this many bits after the leading one, so there are four for each doubling. */
#define CLASS_BITS 2
#define CLASS_COUNT (48 << CLASS_BITS)

/*
 * Cache colouring: mapped blocks start at different cache lines of their first page. Otherwise
 * loops over several blocks at once would compete for the same cache sets.
 */
#define COLOURS 32

/* The unused end of a huge page is resident too, which a small budget cannot afford. */
#define MIN_BUDGET_FOR_HUGE_PAGES (32 * MEGABYTE)

#define CACHE_BASE (16 * MEGABYTE)
#define CACHE_PER_THREAD (48 * MEGABYTE)
#define CACHE_MAX (256 * MEGABYTE)

typedef struct SizeClass {
    Link cached;
    atomic_size_t existing; /* blocks in use or cached */
} SizeClass;

static struct {
    pthread_mutex_t lock;
    Link by_age; /* newest first */
    size_t bytes;
    size_t limit;
    atomic_size_t budget; /* for the cache and the blocks in use together */
    atomic_size_t existing_bytes;
    atomic_uint colour;
    SizeClass classes[CLASS_COUNT];
} cache = {.lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
           .by_age = {&cache.by_age, &cache.by_age},
           .limit = CACHE_BASE,
           .budget = SIZE_MAX};

static size_t round_up(size_t size, size_t unit)
{
    return (size + unit - 1) & ~(unit - 1);
}

static int class_shift(size_t size)
{
    return 63 - __builtin_clzll(size) - CLASS_BITS;
}

static size_t capacity_for(size_t size)
{
    if (size <= MIN_CAPACITY)
        return MIN_CAPACITY;
    size = round_up(size, (size_t)1 << class_shift(size));
    return size > HUGE_PAGE ? round_up(size, HUGE_PAGE) : size;
}

static SizeClass *class_of(size_t capacity)
{
    int shift = class_shift(capacity);

    assert(capacity >= MIN_CAPACITY && capacity <= MAX_BLOCK_BYTES);
    return &cache.classes[((size_t)shift << CLASS_BITS) + (capacity >> shift)];
}

static size_t page_size(void)
{
    return (size_t)getpagesize();
}

/* One page more holds the colour, the header and the bytes that may be read past the end. */
static size_t mapped_length(size_t capacity)
{
    return round_up(capacity, page_size()) + page_size();
}

static char *mapping_of(Block *block)
{
    return (char *)block - ((uintptr_t)block & (page_size() - 1));
}

static char *map_pages(size_t length)
{
    void *start = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    return start == MAP_FAILED ? NULL : start;
}

static char *map_huge_pages(size_t length)
{
    char *start = map_pages(length + HUGE_PAGE);

    if (!start)
        return NULL;
    size_t lead = round_up((uintptr_t)start, HUGE_PAGE) - (uintptr_t)start;

    if (lead)
        munmap(start, lead);
    munmap(start + lead + length, HUGE_PAGE - lead);
    if (cache.budget >= MIN_BUDGET_FOR_HUGE_PAGES)
        madvise(start + lead, length, MADV_HUGEPAGE);
    return start + lead;
}

static Block *open_block(void *start, size_t capacity, bool mapped)
{
    Block *block = start;

    if (!block)
        return NULL;
    if (mapped)
        block += atomic_fetch_add_explicit(&cache.colour, 1, memory_order_relaxed) % COLOURS;
    *block = (Block){.capacity = capacity, .zero = mapped};
    class_of(capacity)->existing++;
    cache.existing_bytes += capacity;
    return block;
}

/* Tells the address sanitizer how much of a block may be touched. */
static void expose(Block *block, size_t bytes)
{
    ASAN_POISON_MEMORY_REGION(block + 1, block->capacity + MEMORY_ALIGNMENT);
    ASAN_UNPOISON_MEMORY_REGION(block + 1, bytes);
}

static Block *with_size(Block *block, size_t size)
{
    if (block) {
        block->size = size;
        expose(block, size + MEMORY_ALIGNMENT);
    }
    return block;
}

static void close_block(Block *block)
{
    class_of(block->capacity)->existing--;
    cache.existing_bytes -= block->capacity;
    with_size(block, block->capacity);
    if (block->capacity < MIN_MAPPED)
        free(block);
    else
        munmap(mapping_of(block), mapped_length(block->capacity));
}

static void remove_from_cache(Block *block)
{
    link_remove(&block->peers);
    link_remove(&block->by_age);
    cache.bytes -= block->capacity;
}

/*
 * Evicts blocks until the cache is within its limit and the budget has `room_wanted`. The oldest go
 * first, so that sizes no longer asked for do not stay. Call it with the lock held.
 */
static void trim_and_unlock(size_t room_wanted)
{
    while (cache.bytes > cache.limit ||
           (cache.bytes && cache.existing_bytes + room_wanted > cache.budget)) {
        Block *oldest = (Block *)((char *)cache.by_age.previous - offsetof(Block, by_age));

        remove_from_cache(oldest);
        pthread_mutex_unlock(&cache.lock);
        close_block(oldest);
        pthread_mutex_lock(&cache.lock);
    }
    pthread_mutex_unlock(&cache.lock);
}

static void add_to_cache(Block *block)
{
    Link *cached = &class_of(block->capacity)->cached;

    expose(block, 0);
    pthread_mutex_lock(&cache.lock);
    if (block->capacity > cache.limit / 2) {
        pthread_mutex_unlock(&cache.lock);
        close_block(block);
        return;
    }
    if (!cached->next)
        *cached = (Link){cached, cached};
    link_after(cached, &block->peers);
    link_after(&cache.by_age, &block->by_age);
    cache.bytes += block->capacity;
    trim_and_unlock(0);
}

static Block *take_cached(size_t capacity)
{
    Link *cached = &class_of(capacity)->cached;
    Block *block = NULL;

    pthread_mutex_lock(&cache.lock);
    if (cached->next && cached->next != cached) {
        block = (Block *)cached->next;
        remove_from_cache(block);
    }
    pthread_mutex_unlock(&cache.lock);
    return block;
}

/* Carves up a huge page, returns one block and caches the rest. The last may extend past it. */
static Block *cut_huge_page(size_t capacity)
{
    size_t length = mapped_length(capacity);
    size_t pieces = (HUGE_PAGE + length - 1) / length;
    char *start = map_huge_pages(pieces * length);

    for (size_t piece = pieces - 1; start && piece > 0; piece--)
        add_to_cache(open_block(start + piece * length, capacity, true));
    return open_block(start, capacity, true);
}

/* Evicts cached blocks to make room for `bytes`, and returns whether the budget then has it. */
static bool make_room(size_t bytes)
{
    pthread_mutex_lock(&cache.lock);
    trim_and_unlock(bytes);
    return cache.existing_bytes + bytes <= cache.budget;
}

static Block *take_new(size_t capacity)
{
    make_room(capacity);
    if (capacity < MIN_MAPPED)
        return open_block(
            aligned_alloc(MEMORY_ALIGNMENT, sizeof(Block) + capacity + MEMORY_ALIGNMENT), capacity,
            false);
    if (capacity >= HUGE_PAGE)
        return open_block(map_huge_pages(mapped_length(capacity)), capacity, true);
    if (cache.budget >= MIN_BUDGET_FOR_HUGE_PAGES &&
        class_of(capacity)->existing * capacity >= HUGE_PAGE / 2 && make_room(HUGE_PAGE))
        return cut_huge_page(capacity);
    return open_block(map_pages(mapped_length(capacity)), capacity, true);
}

Block *block_cache_take(size_t size)
{
    if (size > MAX_BLOCK_BYTES)
        return NULL;
    Block *block = take_cached(capacity_for(size));

    return with_size(block ? block : take_new(capacity_for(size)), size);
}

void block_cache_return(Block *block)
{
    block->zero = false;
    add_to_cache(block);
}

/* Resizes a large block by remapping, not copying. The new address is aligned for huge pages. */
static Block *remap(Block *block, size_t capacity)
{
    size_t before = block->capacity;
    size_t size = block->size;
    size_t length = mapped_length(capacity);
    char *from = mapping_of(block);
    ptrdiff_t offset = (char *)block - from;
    char *to = map_huge_pages(length);

    if (!to)
        return NULL;
    with_size(block, before);
    if (mremap(from, mapped_length(before), length, MREMAP_MAYMOVE | MREMAP_FIXED, to) != to) {
        munmap(to, length);
        with_size(block, size);
        return NULL;
    }
    block = (Block *)(to + offset);
    block->capacity = capacity;
    cache.existing_bytes += capacity - before;
    class_of(before)->existing--;
    class_of(capacity)->existing++;
    return block;
}

Block *block_cache_resize(Block *block, size_t size)
{
    if (size > MAX_BLOCK_BYTES)
        return NULL;
    size_t capacity = capacity_for(size);

    if (capacity == block->capacity)
        return with_size(block, size);
    Block *other = take_cached(capacity);

    if (!other && capacity >= HUGE_PAGE && block->capacity >= HUGE_PAGE) {
        make_room(capacity > block->capacity ? capacity - block->capacity : 0);
        return with_size(remap(block, capacity), size);
    }
    other = with_size(other ? other : take_new(capacity), size);
    if (other) {
        memcpy(other + 1, block + 1, size < block->size ? size : block->size);
        block_cache_return(block);
    }
    return other;
}

void memory_cache_for_threads(int extra_threads)
{
    size_t limit = CACHE_BASE + CACHE_PER_THREAD * (size_t)extra_threads;

    pthread_mutex_lock(&cache.lock);
    cache.limit = limit < CACHE_MAX ? limit : CACHE_MAX;
    trim_and_unlock(0);
}

void memory_cache_within(size_t budget)
{
    pthread_mutex_lock(&cache.lock);
    cache.budget = budget;
    trim_and_unlock(0);
}

size_t memory_cached_bytes(void)
{
    pthread_mutex_lock(&cache.lock);
    size_t bytes = cache.bytes;

    pthread_mutex_unlock(&cache.lock);
    return bytes;
}
