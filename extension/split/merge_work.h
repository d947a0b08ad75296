/* What the merges share: a parallel-for with a status that any thread can set, and cleanup. */
#ifndef SPLIT_MERGE_WORK_H
#define SPLIT_MERGE_WORK_H

#include <stdatomic.h>

#include "split/merge.h"

/* A status is 0 for success, or a mask of these and of the fold function's fault bits. */
enum {
    MERGE_OUT_OF_MEMORY = 1 << 16,
    MERGE_UNSORTED = 1 << 17,
    MERGE_STOPPED = 1 << 18
};

/* The first member of the state that a merge's work items share. */
typedef struct MergeWork {
    Merge merge;
    atomic_uint status;
    WorkItem *item;
} MergeWork;

/* A zeroed state of `size` bytes in the merge's Memory, or NULL. */
void *merge_work_create(const Merge *merge, size_t size);
unsigned merge_work_destroy(MergeWork *work); /* returns its status */

/* Allocates a zeroed array. When out of memory, it sets the status and returns NULL. */
void *merge_work_alloc(MergeWork *work, size_t count, size_t size);

/*
 * Runs `count` work items, until one sets the status. They run in parallel if they cover enough
 * `records` to repay waking the threads. Returns whether the status is still 0.
 */
bool merge_work_run(MergeWork *work, size_t records, size_t count, WorkItem *item);

/* Ends a merge: frees the partials and, unless `status` is 0, frees the result and sets `error`. */
bool merge_conclude(const Merge *merge, unsigned status, Records *merged, SplitError *error);

/* Makes the result, whose runs point into the partials, the owner of their blocks. */
unsigned merge_keep_blocks(const Merge *merge, Records *merged);

/* Copies the groups into one run, and sorts that. */
unsigned merge_sort_groups(const Merge *merge, Records *groups);

/* The two ways to merge keyed groups. The second needs sorted partials, and keeps the order. */
unsigned merge_groups_by_hash(const Merge *merge, Records *merged);
unsigned merge_groups_k_way(const Merge *merge, Records *merged);

static inline unsigned merge_fold(const Merge *merge, int64_t *into, const int64_t *from)
{
    if (merge->fold)
        return merge->fold(merge->fold_context, into, from);
    for (int word = merge->key_words; word < merge->width; word++)
        into[word] += from[word];
    return 0;
}

#endif
