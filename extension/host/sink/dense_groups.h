/*
 * Perfect-hash aggregation. Groups whose keys span a small domain are kept in an array with a slot
 * for every possible key. The domain has a range for each key word, and the slot number is the
 * key's row-major index in those ranges. An aggregate without GROUP BY is a table with one slot.
 *
 * The job has one domain, which only grows. Each thread has an array of its own, and rebuilds it
 * for the latest domain when it needs to, so that in the end the arrays merge slot by slot.
 */
#ifndef HOST_SINK_DENSE_GROUPS_H
#define HOST_SINK_DENSE_GROUPS_H

#include <pthread.h>

#include "host/collector_pool.h"
#include "host/sink/accumulate.h"
#include "host/sink/collector.h"

#define MAX_KEY_RANGES 16
/* The most slots that are merged at a time. */
#define DENSE_MERGE_SLOTS 8192

/* Slots go in the order of their keys. */
typedef struct KeyDomain {
    size_t slots; /* 0 until there is a domain */
    unsigned growths;
    ZoneMap key_ranges[MAX_KEY_RANGES];
} KeyDomain;

/*
 * What the threads' tables share. A slot is a record without its key, and always counts its rows:
 * in the query's COUNT(*), or else in an extra word. Any other COUNT holds its difference from that
 * count, which only NULLs change. With no accumulators, a slot is a byte that marks it as used.
 */
typedef struct DenseGroups {
    const Sink *sink;
    const int64_t *initial;
    size_t slot_bytes;
    size_t count_word;    /* the word of a slot that counts its rows */
    size_t slots_per_row; /* the most that a row justifies */
    size_t max_bytes;     /* of all the arrays */
    CollectorPool *collectors;
    atomic_size_t slots; /* the domain's, for reading without the lock */
    pthread_mutex_t lock;
    KeyDomain domain;
} DenseGroups;

/* One thread's perfect-hash table. */
typedef struct DenseTable {
    DenseGroups *groups;
    KeyDomain domain;
    uint8_t *slots; /* ends with a dummy slot for masked-out rows */
    Memory *slot_memory;
    Memory *scratch;
    size_t rows_seen;
    FewGroups few;
    size_t rows_until_few; /* few_groups.c is not tried until `rows_seen` reaches this */
} DenseTable;

void dense_groups_start(DenseGroups *groups, const JobState *shared, const int64_t *initial,
                        CollectorPool *collectors);
/* Lets as many threads work as the rows and the memory justify arrays of the present size. */
void dense_groups_admit_threads(DenseGroups *groups, double source_rows);
DenseTable *dense_table_create(DenseGroups *groups, Memory *scratch); /* or NULL */
void dense_table_destroy(DenseTable *table);

/* Aggregates the current batch. False if its keys do not fit a perfect-hash table. */
bool collect_dense(Collector *collector);

/*
 * Widens the job's domain to cover these keys, and rebuilds the table for it. False if it cannot.
 */
bool dense_table_cover(Collector *collector, const ZoneMap *keys);
bool domain_covers(const KeyDomain *domain, const ZoneMap *keys, int key_words);

static inline size_t key_range_size(ZoneMap key_range)
{
    return key_range.stride ? zone_map_span(key_range) / key_range.stride + 1 : 1;
}

/*
 * Call once all rows are in. Rebuilds the table for the final domain, and moves into it the hashed
 * groups whose keys lie in that domain, so that no partial has such a key.
 */
void dense_table_close(Collector *collector);

/*
 * Merges the closed tables' slots from `start` to `stop`, and makes records of those in use.
 * Returns a failure, or 0.
 */
unsigned dense_tables_merge(Collector *const *collectors, size_t count, size_t start, size_t stop,
                            int thread, RecordRun *run);

#endif
