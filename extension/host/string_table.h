/* Copies a string pool into a read-only StringTable, which a program can carry. */
#ifndef HOST_STRING_TABLE_H
#define HOST_STRING_TABLE_H

#include "host/string_pool.h"
#include "split/workers.h"

/*
 * The strings keep their numbers. The table's data is NULL for want of memory, past 4 GB, or if the
 * workers are stopping. Call it from thread 0, while no thread is interning. `workers` may be NULL.
 */
ProgramTable build_string_table(const StringPool *pool, Memory *memory, const Workers *workers);

#endif
