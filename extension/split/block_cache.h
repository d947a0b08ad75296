/* Where a Memory's blocks come from: the system, or the process's cache of freed ones. */
#ifndef SPLIT_BLOCK_CACHE_H
#define SPLIT_BLOCK_CACHE_H

#include <stdbool.h>
#include <stddef.h>

#include "split/memory.h"

/* A ring. An empty one, or a member of none, points to itself. */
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
    _Alignas(MEMORY_ALIGNMENT) Link peers; /* of its Memory, or of its size in the cache */
    Link by_age;                           /* in the cache */
    size_t size;
    size_t capacity;
    bool zero; /* as the system gave it */
} Block;

/* These return NULL when the system has no more. A failed resize keeps its block. */
Block *block_cache_take(size_t size);
Block *block_cache_resize(Block *block, size_t size);
void block_cache_return(Block *block);

#endif
