/*
 * The column cache: decoded columns of heap tables, in shared memory for all backends. This is its
 * interface to the rest of the extension.
 */
#ifndef STORAGE_CACHE_H
#define STORAGE_CACHE_H

#include "utils/rel.h"

/* From _PG_init, while preloading: installs the cache's own hooks. */
void cache_install(void);

/* The memfd that holds the cache, or -1 if there is none, and the address of its mapping. */
int cache_descriptor(void);
const char *cache_base(void);

/* NULL if the cache may serve this table under the present isolation level; otherwise why not. */
const char *cache_refusal(Relation relation);

#endif
