/* The column cache's SQL functions: prewarm and evict. */
#ifndef STORAGE_CACHE_FUNCTIONS_H
#define STORAGE_CACHE_FUNCTIONS_H

#include "utils/array.h"

/* Checks the user's privileges. `columns` is an array of names, or NULL for all. */
int64 prewarm_table(Oid table, ArrayType *columns);

#endif
