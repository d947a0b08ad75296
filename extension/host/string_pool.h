/*
 * Numbers strings from 0, for all of a query's threads at once. This is the host's OP_INTERN, and
 * the strings in a partial from the device are renumbered through it.
 */
#ifndef HOST_STRING_POOL_H
#define HOST_STRING_POOL_H

#include "program/program.h"
#include "split/memory.h"
#include "split/polling.h"

typedef struct StringPool StringPool;

/* For want of memory these return NULL, -1, false, or a table whose data is NULL. */
StringPool *string_pool_create(Memory *memory);
int64_t string_pool_intern(StringPool *pool, Value text);
bool string_pool_intern_all(StringPool *pool, const Value *texts, size_t count, int64_t *numbers);

/* Only while no thread is interning. */
int64_t string_pool_count(const StringPool *pool);
Value string_pool_at(const StringPool *pool, int64_t number);

/* A StringTable. */
ProgramTable string_pool_table(const StringPool *pool, Memory *memory, InterruptCheck *check);

#endif
