/*
 * A collector is the thread-local state of the pipeline's sink. It turns the executor's batches
 * into partials (partial results), in a way that depends on the terminal (the last operator):
 *
 *   totals, keyed groups      perfect-hash or hash aggregation   dense_groups.c, keyed_groups.c
 *   ordered groups            streaming aggregation              key_runs.c
 *   top-k, sorted runs, rows  materialized rows                  rows.c
 */
#ifndef HOST_SINK_COLLECTOR_H
#define HOST_SINK_COLLECTOR_H

#include "host/expression/executor.h"
#include "split/polling.h"

/* A partial, and its rank in row order among the job's. */
typedef struct PlacedPartial {
    int64_t order;
    Partial partial;
} PlacedPartial;

typedef struct Collector {
    ExpressionExecutor *executor;
    const Sink *sink;
    Memory *budget;
    size_t width;           /* of a record */
    const int64_t *initial; /* a group's record before its first row */

    /* The records that are in no partial yet. */
    RecordRun open;
    size_t capacity;
    size_t last_count; /* records in the latest partial, as a guess at the next */

    PlacedPartial *partials;
    size_t partial_count;
    size_t partial_capacity;

    int64_t order; /* of the morsel at hand */

    /* For overflow.c. */
    void (*consume)(ExpressionExecutor *executor);
    bool has_text;
    size_t sealed_bytes;  /* in `partials` */
    size_t counted_bytes; /* its part of the job's record_bytes */
    bool is_spilling;
    Memory *text_memory; /* of its own string pool, once it is spilling */

    /* Top-k: the leading `kept` open records are sorted, and are the best so far. */
    size_t kept;

    /* Keyed groups and totals. */
    struct GroupIndex *index;
    struct DenseTable *dense;
} Collector;

/* These fail the job, and return false, for want of memory. */
bool collector_grow(Collector *collector, size_t count);
bool collector_add_partial(Collector *collector, int64_t order, Partial partial);
/* Makes a partial of the open records, if there are any. */
bool collector_seal(Collector *collector, int64_t order);

/* Hands over the open records. */
RecordRun collector_take(Collector *collector);
/* Frees the open records, and forgets how many there were. */
void collector_drop_buffer(Collector *collector);
/* Frees the collector with what it still has, its partials included. */
void collector_destroy(Collector *collector);

/* Room for `count` more open records, or NULL. */
static inline int64_t *collector_reserve(Collector *collector, size_t count)
{
    size_t used = collector->open.count;

    if (used + count > collector->capacity && !collector_grow(collector, used + count))
        return NULL;
    return collector->open.words + used * collector->width;
}

/* What the executor calls with each batch, by terminal. */
void collect_rows(ExpressionExecutor *executor);
void collect_top_k(ExpressionExecutor *executor);
void collect_top_k_of_partitions(ExpressionExecutor *executor);
void collect_key_runs(ExpressionExecutor *executor);
void collect_groups(ExpressionExecutor *executor);

/* The hash table's size, and what more it would take at once to hold another batch. */
size_t group_index_bytes(const Collector *collector);
size_t group_index_growth(const Collector *collector);
void group_index_reset(Collector *collector, bool keeps_size);

/* Sorts the open records, and cuts them to the sink's limit. */
bool sort_open_records(Collector *collector);

#endif
