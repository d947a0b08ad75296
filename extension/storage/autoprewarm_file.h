/* The file in which autoprewarm remembers what was cached: columns and ranges, but no rows. */
#ifndef STORAGE_AUTOPREWARM_FILE_H
#define STORAGE_AUTOPREWARM_FILE_H

#include "storage/cache_inventory.h"

/* Replaces the file atomically, or logs why it could not. */
void autoprewarm_save(List *columns);

/*
 * A list of CachedColumn with no totals, by database and table. NIL if there is no file, or if it
 * cannot be used, which is logged.
 */
List *autoprewarm_load(void);

#endif
