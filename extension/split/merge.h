/*
 * The final phase of two-phase aggregation and sorting: a merge for each of the five terminals
 * (result shapes). Each takes the partials, which are the results over parts of the input, as lists
 * of records in input order. It consumes them whether or not it succeeds, and the result may reuse
 * their blocks.
 */
#ifndef SPLIT_MERGE_H
#define SPLIT_MERGE_H

#include "split/records.h"
#include "split/split_error.h"
#include "split/workers.h"

/*
 * The aggregates' combine function: folds a later record into an earlier one with the same key.
 * Returns fault bits below 2^16, or 0.
 */
typedef unsigned RecordFold(const void *context, int64_t *into, const int64_t *from);

typedef struct Merge Merge;

/* How to hash and compare keys that may be equal though their words differ. */
typedef struct KeyMethods {
    uint64_t (*hash)(const Merge *merge, const int64_t *record);
    bool (*equal)(const Merge *merge, const int64_t *left, const int64_t *right);
    /* Announces a record twice before it is compared: first as `later`, then as `sooner`. */
    void (*prefetch)(const Merge *merge, const int64_t *later, const int64_t *sooner);
} KeyMethods;

struct Merge {
    Records *partials; /* not on the stack, if there are extra threads */
    size_t count;
    int width;
    int key_words;
    RecordFold *fold; /* NULL adds the words after the key */
    const void *fold_context;
    Memory *memory;
    Workers workers;
    const KeyMethods *keys; /* optional, and only for groups in any order */
    const void *key_context;
};

size_t merge_record_count(const Merge *merge);

/* The step after the last merge, which sees the whole totals. It returns fault bits as a fold does.
 */
typedef struct Finalizer {
    unsigned (*run)(const void *context, int64_t *totals); /* NULL for none */
    const void *context;
} Finalizer;

/*
 * Merges aggregates without GROUP BY, word by word. The result is one run of one record, or empty
 * if no partial had a record.
 */
bool merge_totals(const Merge *merge, Finalizer finalize, Records *merged, SplitError *error);

typedef enum KeyOrder {
    KEYS_ASCENDING,
    KEYS_IN_ANY_ORDER /* saves a sort */
} KeyOrder;

/* Merges the groups of a GROUP BY, which may come in any order. */
bool merge_keyed_groups(const Merge *merge, KeyOrder order, Records *merged, SplitError *error);

/* Lets an ordered merge accept a few out-of-order groups, by setting them aside. */
typedef struct OutOfOrderGroups {
    size_t allowance;         /* how many groups it may set aside */
    bool partials_are_sorted; /* check only between partials: each is known to ascend strictly */
    /*
     * In: groups that were set aside earlier. Out: the out-of-order groups whose keys are not in
     * the result, ascending. Out-of-order groups are folded in no particular order.
     */
    Records groups;
} OutOfOrderGroups;

/*
 * Merges groups whose input was sorted on the key. If `out_of_order` is NULL, a key that is less
 * than the one before fails the merge with SPLIT_UNSORTED.
 */
bool merge_ordered_groups(const Merge *merge, OutOfOrderGroups *out_of_order, Records *merged,
                          SplitError *error);

typedef enum Direction {
    DIRECTION_ASCENDING,
    DIRECTION_DESCENDING
} Direction;

/* K-way merges of sorted partials, which fold nothing. On a tie the earlier partial comes first. */
bool merge_sorted_runs(const Merge *merge, Direction direction, Records *merged, SplitError *error);
bool merge_top_k(const Merge *merge, size_t limit, bool keep_ties, Direction direction,
                 Records *merged, SplitError *error);

#endif
