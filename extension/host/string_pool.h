/*
 * String interning: a dictionary encoding, shared by all of a query's threads, that numbers
 * distinct strings from 0. It implements OP_INTERN on the CPU, and the strings in a partial from
 * the GPU are renumbered through it.
 */
#ifndef HOST_STRING_POOL_H
#define HOST_STRING_POOL_H

#include "program/program.h"
#include "split/memory.h"
#include "split/polling.h"

typedef struct StringPool StringPool;

/* When a pool gives equal strings one number. Otherwise it just copies them, which is quicker. */
typedef enum Deduplication {
    DEDUPLICATE_ALWAYS,
    DEDUPLICATE_WHILE_USEFUL, /* not while nearly every string is new */
    DEDUPLICATE_NEVER
} Deduplication;

/* For want of memory these return NULL, -1 or false. */
StringPool *string_pool_create(Memory *memory);
StringPool *string_pool_create_for(Memory *memory, Deduplication deduplication);

int64_t string_pool_intern(StringPool *pool, Value text);
bool string_pool_intern_all(StringPool *pool, const Value *texts, size_t count, int64_t *numbers);

/* Only while no thread is interning. */
int64_t string_pool_count(const StringPool *pool);
bool string_pool_may_repeat(const StringPool *pool); /* has it copied some without a look-up? */
Value string_pool_at(const StringPool *pool, int64_t number);

/* A string is two cache misses away, so it is announced twice. A negative number is ignored. */
void string_pool_prefetch(const StringPool *pool, int64_t later, int64_t sooner);

#endif
