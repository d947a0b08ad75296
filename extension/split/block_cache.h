/*
 * The block cache: the allocator under every Memory. It reuses the blocks that this process has
 * freed before it asks the system for more. All calls are thread-safe.
 */
#ifndef SPLIT_BLOCK_CACHE_H
#define SPLIT_BLOCK_CACHE_H

#include <stdbool.h>
#include <stddef.h>

#include "split/memory.h"

/* A link of a circular doubly linked list. An empty list's head points to itself. */
typedef struct Link {
    struct Link *previous;
    struct Link *next;
} Link;

static inline void link_after(Link *place, Link *link)
{
    *link = (Link){place, place->next};
    place->next->previous = link;
    place->next = link;
}

static inline void link_remove(Link *link)
{
    link->previous->next = link->next;
    link->next->previous = link->previous;
}

/* The header that precedes a block's bytes. */
typedef struct Block {
    _Alignas(MEMORY_ALIGNMENT) Link peers; /* in its Memory's list, or in its size class's */
    Link by_age;                           /* in the cache's eviction order */
    size_t size;
    size_t capacity;
    bool zero; /* still zeroed, as the system gave it */
} Block;

/* These return NULL when the system is out of memory. A failed resize keeps its block. */
Block *block_cache_take(size_t size);
Block *block_cache_resize(Block *block, size_t size);
void block_cache_return(Block *block);

#endif
