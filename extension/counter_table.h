/*
 * Counters by key, in a fixed-size, set-associative table in shared memory. A new key evicts the
 * entry of its set that has counted least.
 */
#ifndef SPLIT_EXEC_COUNTER_TABLE_H
#define SPLIT_EXEC_COUNTER_TABLE_H

#include "shared_state.h"

typedef struct CounterTable {
    const char *name;
    int capacity;
    size_t key_size; /* keys are compared as bytes */
    int counter_count;
    /* Eviction compares this many leading counters, in order. One of them is above 0 in any entry.
     */
    int ranked_counters;
    SharedState state;
} CounterTable;

void counter_table_install(CounterTable *table); /* from _PG_init */
void counter_table_add(const CounterTable *table, const void *key, const int64 *amounts);
void counter_table_reset(const CounterTable *table);

/* Copies out the first entry from `*position` on, which starts at 0. False if there is none. */
bool counter_table_next(const CounterTable *table, int *position, void *key, int64 *counters);

#endif
