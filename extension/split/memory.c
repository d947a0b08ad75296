/*
 * Memory accounting. A Memory lists its blocks, which come from the block cache, and charges the
 * bytes that were requested, not the blocks' capacities.
 */
#include "split/memory.h"

#include <assert.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "split/block_cache.h"

/* Borrowing by the megabyte keeps threads and processes off the pool's counter. */
#define LOAN_UNIT ((size_t)1 << 20)

struct Memory {
    Link siblings;        /* in its budget's `parts` */
    pthread_mutex_t lock; /* of `blocks` and `parts`, and for borrowing */
    Link blocks;
    size_t limit;
    atomic_size_t used; /* a budget's includes its parts' */
    atomic_size_t peak;

    Memory *budget; /* itself for a budget; NULL if the limit is hard */
    Link parts;
    MemoryPool pool;
    atomic_size_t borrowed;
};

static size_t less(size_t size, size_t subtracted)
{
    return size > subtracted ? size - subtracted : 0;
}

Memory *memory_create(size_t limit)
{
    Memory *memory = calloc(1, sizeof *memory);

    if (memory) {
        pthread_mutex_init(&memory->lock, NULL);
        memory->blocks = (Link){&memory->blocks, &memory->blocks};
        memory->parts = (Link){&memory->parts, &memory->parts};
        memory->limit = limit;
    }
    return memory;
}

Memory *memory_create_budget(size_t own_bytes, MemoryPool pool)
{
    Memory *budget = memory_create(own_bytes);

    if (budget) {
        budget->budget = budget;
        budget->pool = pool;
    }
    return budget;
}

Memory *memory_create_part(Memory *budget)
{
    Memory *part = memory_create(0);

    assert(budget->budget == budget);
    if (part) {
        part->budget = budget;
        pthread_mutex_lock(&budget->lock);
        link_after(&budget->parts, &part->siblings);
        pthread_mutex_unlock(&budget->lock);
    }
    return part;
}

static bool is_part(const Memory *memory)
{
    return memory->budget && memory->budget != memory;
}

static size_t pool_free_bytes(MemoryPool pool)
{
    return pool.size ? less(pool.size, *pool.lent) : 0;
}

static size_t shortfall(const Memory *budget)
{
    return less(budget->used, budget->limit + budget->borrowed);
}

static void borrow(Memory *budget)
{
    pthread_mutex_lock(&budget->lock);

    size_t wanted = (shortfall(budget) + LOAN_UNIT - 1) / LOAN_UNIT * LOAN_UNIT;
    size_t lent = *budget->pool.lent;
    size_t loan;

    do {
        loan = less(budget->pool.size, lent);
        loan = loan < wanted ? loan : wanted;
    } while (!atomic_compare_exchange_weak(budget->pool.lent, &lent, lent + loan));
    budget->borrowed += loan;
    pthread_mutex_unlock(&budget->lock);
}

void memory_repay(Memory *budget)
{
    size_t spare = less(budget->borrowed, less(budget->used, budget->limit));

    budget->borrowed -= spare;
    if (spare)
        *budget->pool.lent -= spare;
}

static bool charge(Memory *memory, size_t size)
{
    Memory *budget = memory->budget;
    size_t used = memory->used;

    if (budget) {
        if (budget != memory)
            memory->used += size;
        budget->used += size;
        if (shortfall(budget) && pool_free_bytes(budget->pool))
            borrow(budget);
        return true;
    }
    do {
        if (size > memory->limit - used)
            return false;
    } while (!atomic_compare_exchange_weak(&memory->used, &used, used + size));
    return true;
}

static void refund(Memory *memory, size_t size)
{
    assert(size <= memory->used);
    memory->used -= size;
    if (is_part(memory))
        memory->budget->used -= size;
}

void memory_reset(Memory *memory)
{
    for (Link *link = memory->blocks.next, *next; link != &memory->blocks; link = next) {
        next = link->next;
        refund(memory, ((Block *)link)->size);
        block_cache_return((Block *)link);
    }
    memory->blocks = (Link){&memory->blocks, &memory->blocks};
}

static void dispose(Memory *memory)
{
    memory_reset(memory);
    if (memory->borrowed)
        *memory->pool.lent -= memory->borrowed;
    pthread_mutex_destroy(&memory->lock);
    free(memory);
}

void memory_destroy(Memory *memory)
{
    if (!memory)
        return;
    for (Link *link = memory->parts.next, *next; link != &memory->parts; link = next) {
        next = link->next;
        dispose((Memory *)link);
    }
    if (is_part(memory)) {
        pthread_mutex_lock(&memory->budget->lock);
        link_remove(&memory->siblings);
        pthread_mutex_unlock(&memory->budget->lock);
    }
    dispose(memory);
}

static void raise_peak(Memory *memory, size_t uncharged)
{
    Memory *whole = memory->budget ? memory->budget : memory;
    size_t held = whole->used + uncharged;
    size_t peak = whole->peak;

    while (held > peak && !atomic_compare_exchange_weak(&whole->peak, &peak, held))
        ;
}

static void *adopt(Memory *memory, Block *block)
{
    pthread_mutex_lock(&memory->lock);
    link_after(&memory->blocks, &block->peers);
    pthread_mutex_unlock(&memory->lock);
    raise_peak(memory, 0);
    return block + 1;
}

static Block *disown(Memory *memory, void *bytes)
{
    Block *block = (Block *)bytes - 1;

    pthread_mutex_lock(&memory->lock);
    link_remove(&block->peers);
    pthread_mutex_unlock(&memory->lock);
    return block;
}

void *memory_alloc(Memory *memory, size_t size)
{
    if (!charge(memory, size))
        return NULL;
    Block *block = block_cache_take(size);

    if (block)
        return adopt(memory, block);
    refund(memory, size);
    return NULL;
}

void *memory_alloc_zero(Memory *memory, size_t size)
{
    Block *bytes = memory_alloc(memory, size);

    if (bytes && !bytes[-1].zero)
        memset(bytes, 0, size);
    return bytes;
}

void *memory_grow(Memory *memory, void *block, size_t size)
{
    if (!block)
        return memory_alloc(memory, size);
    size_t before = ((Block *)block - 1)->size;
    size_t larger = size > before ? size : before;

    if (!charge(memory, larger - before))
        return NULL;
    Block *old = disown(memory, block);
    Block *resized = block_cache_resize(old, size);

    refund(memory, larger - (resized ? size : before));
    adopt(memory, resized ? resized : old);
    return resized ? resized + 1 : NULL;
}

void memory_free(Memory *memory, void *block)
{
    if (!block)
        return;
    Block *header = disown(memory, block);

    refund(memory, header->size);
    block_cache_return(header);
}

size_t memory_count(Memory *memory, size_t size, size_t most)
{
    size_t counted = size < most ? size : most;

    while (!charge(memory, counted))
        counted /= 2;
    raise_peak(memory, size - counted);
    return counted;
}

void memory_uncount(Memory *memory, size_t counted)
{
    refund(memory, counted);
}

size_t memory_used(const Memory *memory)
{
    return memory->used;
}

size_t memory_available(const Memory *memory)
{
    const Memory *whole = memory->budget ? memory->budget : memory;

    return less(whole->limit + whole->borrowed + pool_free_bytes(whole->pool), whole->used);
}

size_t memory_peak(const Memory *memory)
{
    return memory->peak;
}

size_t memory_take_peak(Memory *memory)
{
    return atomic_exchange(&memory->peak, memory->used);
}
