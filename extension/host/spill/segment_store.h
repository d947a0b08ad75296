/*
 * Materialized records of any size: a list of compressed columnar segments. Each stays in memory if
 * the budget is less than a third used, and otherwise goes to the temporary file.
 *
 * A segment belongs to a partition, which is a hash partition or a sorted run, and has an order
 * within it.
 */
#ifndef HOST_SPILL_SEGMENT_STORE_H
#define HOST_SPILL_SEGMENT_STORE_H

#include <pthread.h>

#include "host/spill/record_columns.h"
#include "host/spill/spill_file.h"

/* What the stores of one query share. */
typedef struct StoreResources {
    Memory *budget;
    Memory *scratch; /* for the few segments that are being packed or read */
    SpillFile *file;
} StoreResources;

typedef struct SegmentPlace {
    int64_t partition;
    int64_t order; /* segments that tie keep the order in which they came */
} SegmentPlace;

typedef struct StoredSegment {
    SegmentPlace place;
    size_t arrival;
    size_t rows;
    size_t record_bytes; /* as records with their strings, at most */
    size_t size;
    PackedSegment *resident; /* or NULL */
    int64_t offset;
} StoredSegment;

typedef struct SegmentStore {
    const Sink *layout;
    StoreResources resources;
    size_t segment_bytes; /* a segment ends once its record_bytes reach this */
    bool only_on_disk;
    pthread_mutex_t lock;
    StoredSegment *segments;
    size_t count;
    size_t capacity;
} SegmentStore;

/* Some consecutive segments of a store. */
typedef struct SegmentRange {
    StoredSegment *start;
    StoredSegment *stop;
} SegmentRange;

/* An `unsigned` result in this folder is a mask of FAULT_ and FAILURE_ bits, or 0. */

void store_start(SegmentStore *store, const Sink *layout, StoreResources resources,
                 size_t segment_bytes);
void store_clear(SegmentStore *store);

/* These are thread-safe. */
int64_t store_new_partition(void); /* a number that no other partition has */
unsigned store_append(SegmentStore *store, RecordList list, SegmentPlace place, TeamThread thread);
unsigned store_append_runs(SegmentStore *store, const Records *records, TextLookup text,
                           SegmentPlace place, TeamThread thread);
unsigned store_move(SegmentStore *into, SegmentRange range); /* the range gives up its memory */
void store_release(const SegmentStore *store, StoredSegment *segment); /* it is not read again */

/* Call once no thread appends. The others below need the segments to be in this order. */
void store_sort(SegmentStore *store);

static inline SegmentRange store_range(const SegmentStore *store)
{
    return (SegmentRange){store->segments,
                          store->count ? store->segments + store->count : store->segments};
}

/* Takes the leading partition off `rest`. The result is empty if `rest` is. */
SegmentRange take_partition(SegmentRange *rest);
size_t range_rows(SegmentRange range);
size_t range_record_bytes(SegmentRange range);

/* NULL after a read error, or for want of memory. Pass the result to store_unload. */
const PackedSegment *store_load(const SegmentStore *store, const StoredSegment *segment);
void store_unload(const SegmentStore *store, const StoredSegment *segment,
                  const PackedSegment *loaded);

#endif
