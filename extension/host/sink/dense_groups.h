/*
 * Groups whose keys span a small domain are kept in an array with a slot for every key in the
 * domain. Totals are the domain of no dimensions.
 *
 * The job has one domain, which only grows. Each thread has an array of its own, and moves it to
 * the latest domain when it needs to, so that in the end the arrays merge slot by slot.
 */
#ifndef HOST_SINK_DENSE_GROUPS_H
#define HOST_SINK_DENSE_GROUPS_H

#include <pthread.h>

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
 * A slot is a record without its key, and has a row_count of its rows: COUNT(*), or else a word
 * more. Any other COUNT holds its difference from the row_count, which only NULLs change. With no
 * accumulators, a slot is a byte.
 */
typedef struct DenseGroups {
    const Sink *sink;
    const int64_t *initial;
    size_t slot_bytes;
    size_t row_count;  /* its word in a slot */
    size_t most_bytes; /* of one array */
    pthread_mutex_t lock;
    KeyDomain domain;
} DenseGroups;

typedef struct DenseTable {
    DenseGroups *groups;
    KeyDomain domain;
    uint8_t *slots; /* and one more, for masked rows */
    Memory *slot_memory;
    Memory *scratch;
    size_t rows_seen;
    FewGroups few;
    size_t rows_until_few; /* are looked for again */
} DenseTable;

void dense_groups_start(DenseGroups *groups, const Shared *shared, const int64_t *initial);
DenseTable *dense_table_create(DenseGroups *groups, Memory *scratch); /* or NULL */
void dense_table_destroy(DenseTable *table);

/* False if the batch's keys are too far apart. */
bool collect_dense(Collector *collector);

/* Widens the job's domain to hold these keys, and moves the table to it. False if it cannot. */
bool dense_table_hold(Collector *collector, const ZoneMap *keys);
bool domain_holds(const KeyDomain *domain, const ZoneMap *keys, int key_words);

static inline size_t key_range_size(ZoneMap key_range)
{
    return key_range.stride ? zone_map_span(key_range) / key_range.stride + 1 : 1;
}

/*
 * Once all rows are in: moves the table to the last domain, and with it the groups in the
 * collector's partials that lie there. The groups of the domain are then in no partial.
 */
void dense_table_close(Collector *collector);

/*
 * Merges the closed tables' slots from `start` to `stop`, and makes records of those in use.
 * Returns a failure, or 0.
 */
unsigned dense_tables_merge(Collector *const *collectors, size_t count, size_t start, size_t stop,
                            int thread, RecordRun *run);

#endif
