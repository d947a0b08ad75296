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

struct Memory {
    pthread_mutex_t lock; /* of `blocks` */
    Link blocks;
    size_t limit;
    atomic_size_t used;
    atomic_size_t peak;
};

Memory *memory_create(size_t limit)
{
    Memory *memory = calloc(1, sizeof *memory);

    if (memory) {
        pthread_mutex_init(&memory->lock, NULL);
        memory->blocks = (Link){&memory->blocks, &memory->blocks};
        memory->limit = limit;
    }
    return memory;
}

void memory_destroy(Memory *memory)
{
    if (!memory)
        return;
    for (Link *link = memory->blocks.next, *next; link != &memory->blocks; link = next) {
        next = link->next;
        block_cache_return((Block *)link);
    }
    pthread_mutex_destroy(&memory->lock);
    free(memory);
}

static bool charge(Memory *memory, size_t size)
{
    size_t used = memory->used;

    do {
        if (size > memory->limit - used)
            return false;
    } while (!atomic_compare_exchange_weak(&memory->used, &used, used + size));
    return true;
}

/* Call it with the lock held. */
static void raise_peak(Memory *memory, size_t held)
{
    if (held > memory->peak)
        memory->peak = held;
}

static void *adopt(Memory *memory, Block *block)
{
    pthread_mutex_lock(&memory->lock);
    link_after(&memory->blocks, &block->peers);
    raise_peak(memory, memory->used);
    pthread_mutex_unlock(&memory->lock);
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
    memory->used -= size;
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

    memory->used -= larger - (resized ? size : before);
    adopt(memory, resized ? resized : old);
    return resized ? resized + 1 : NULL;
}

void memory_free(Memory *memory, void *block)
{
    if (!block)
        return;
    Block *header = disown(memory, block);

    memory->used -= header->size;
    block_cache_return(header);
}

size_t memory_count(Memory *memory, size_t size, size_t most)
{
    size_t counted = size < most ? size : most;

    while (!charge(memory, counted))
        counted /= 2;
    pthread_mutex_lock(&memory->lock);
    raise_peak(memory, memory->used + size - counted);
    pthread_mutex_unlock(&memory->lock);
    return counted;
}

void memory_uncount(Memory *memory, size_t counted)
{
    assert(counted <= memory->used);
    memory->used -= counted;
}

size_t memory_available(const Memory *memory)
{
    return memory->limit - memory->used;
}

size_t memory_peak(const Memory *memory)
{
    return memory->peak;
}
