/*
 * The five merge helpers. Each takes lists of records, one for each partial in arm order, and uses
 * them up whether or not it succeeds. A result may reuse their blocks.
 */
#ifndef SPLIT_MERGE_H
#define SPLIT_MERGE_H

#include "split/records.h"
#include "split/split_error.h"
#include "split/workers.h"

/* Folds a later record into an earlier one with the same key. Returns a fault below 2^16, or 0. */
typedef unsigned RecordFold(const void *context, int64_t *into, const int64_t *from);

typedef struct Merge {
    Records *partials; /* not on the stack, if there are extra threads */
    size_t count;
    int width;
    int key_words;
    RecordFold *fold; /* NULL adds the words after the key */
    const void *fold_context;
    Memory *memory;
    Workers workers;
} Merge;

size_t merge_record_count(const Merge *merge);

/*
 * A total is named by its place in the record. The result is one run of one record, or nothing if
 * no partial had any. `finalize` may be NULL.
 */
bool merge_totals(const Merge *merge, void (*finalize)(int64_t *totals), Records *merged,
                  SplitError *error);

typedef enum KeyOrder {
    KEYS_ASCENDING,
    KEYS_IN_ANY_ORDER /* saves a sort */
} KeyOrder;

bool merge_keyed_groups(const Merge *merge, KeyOrder order, Records *merged, SplitError *error);

/* Leave for an ordered merge to set aside some groups that are out of place. */
typedef struct Strays {
    size_t allowance;
    bool edges_only; /* the caller vouches that each partial ascends, with each key once */
    /*
     * Before, groups that were set aside earlier. After, ascending, those whose keys are not in the
     * result. They are folded in no particular order.
     */
    Records groups;
} Strays;

/* Without `strays`, any key that is less than the one before is refused as unsorted. */
bool merge_ordered_groups(const Merge *merge, Strays *strays, Records *merged, SplitError *error);

typedef enum Direction {
    DIRECTION_ASCENDING,
    DIRECTION_DESCENDING
} Direction;

/* These take sorted partials and fold nothing. On a tie the earlier partial comes first. */
bool merge_sorted_runs(const Merge *merge, Direction direction, Records *merged, SplitError *error);
bool merge_top_k(const Merge *merge, size_t limit, bool keep_ties, Direction direction,
                 Records *merged, SplitError *error);

#endif
