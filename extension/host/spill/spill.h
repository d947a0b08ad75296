/*
 * Where a sink's records go once they outgrow memory, and how they are arranged there so that the
 * sink can be finished a part at a time.
 */
#ifndef HOST_SPILL_SPILL_H
#define HOST_SPILL_SPILL_H

#include "host/spill/segment_store.h"

typedef enum SpillOrder {
    SPILL_BY_HASH,     /* radix-partitioned on the key: groups, and both inputs of a join */
    SPILL_SORTED_RUNS, /* each write is a sorted run */
    SPILL_IN_ROW_ORDER
} SpillOrder;

/* A partition's number is `bits` bits of the hash of a record's leading words. */
typedef struct Partitioning {
    int words;
    int used_bits; /* the leading bits, by which earlier levels have partitioned */
    int bits;
} Partitioning;

typedef struct Spill {
    SegmentStore store;
    SpillOrder order;
    Partitioning partitioning;
    size_t max_held_bytes; /* the sink starts to spill past this, even if the budget has more */
    size_t thread_bytes;   /* from then on, what each thread gathers between writes */
    Deduplication deduplication; /* in the pools of the records that it gets */
    atomic_bool is_active;
} Spill;

/* However little the budget has left, a thread may gather this much. */
#define MIN_THREAD_BYTES ((size_t)32 << 10)

/* Sizes the buffers and partitions for what the budget has left now. */
void spill_start(Spill *spill, const Sink *layout, SpillOrder order, StoreResources resources,
                 int threads);

/* Starts one with the same partitions as `model`, or with about `parts` at the next level. */
void spill_start_like(Spill *spill, const Spill *model, const Sink *layout);
void spill_start_below(Spill *spill, const Spill *parent, size_t parts);
bool spill_has_level_below(const Spill *spill);

/* Thread-safe. `order` matters only in row order. */
unsigned spill_write(Spill *spill, const Records *records, TextLookup text, int64_t order,
                     TeamThread thread);

/* Writes another store's segments to it, and releases them unless they are to be kept. Thread-safe.
 */
unsigned spill_rewrite(Spill *spill, const SegmentStore *from, SegmentRange range, bool keeps_input,
                       TeamThread thread);

/* The same two, on all of a team's threads. The order of the records is lost. */
unsigned spill_write_in_parallel(Spill *spill, const Records *records, TextLookup text, Team *team);
unsigned spill_rewrite_in_parallel(Spill *spill, const SegmentStore *from, SegmentRange range,
                                   bool keeps_input, Team *team);

#endif
