/*
 * Chooses how to merge the groups of a GROUP BY: by a k-way merge if there are few partials and all
 * are sorted already, and otherwise by hash aggregation.
 */
#include "split/merge_work.h"

/* Beyond this many partials, hashing is faster than a k-way merge. */
#define MAX_K_WAY_PARTIALS 16
#define RECORDS_BETWEEN_POLLS 16384

static void check_sorted(void *state, size_t index, int thread)
{
    MergeWork *work = state;
    const Records *partial = &work->merge.partials[index];
    int width = work->merge.width;
    int key_words = work->merge.key_words;
    const int64_t *previous = NULL;

    for (size_t r = 0; r < partial->run_count; r++) {
        RecordRun run = partial->runs[r];

        for (size_t i = 0; i < run.count; i++) {
            const int64_t *record = run_record(run, i, width);

            if (previous && record_compare(previous, record, key_words) > 0) {
                work->status |= MERGE_UNSORTED;
                return;
            }
            if (i % RECORDS_BETWEEN_POLLS == 0 &&
                (work->status || workers_stopping(&work->merge.workers, thread)))
                return;
            previous = record;
        }
    }
}

static bool suits_k_way_merge(const Merge *merge)
{
    size_t records = merge_record_count(merge);
    size_t bytes = records * (size_t)merge->width * sizeof(int64_t);

    /* The k-way merge copies the groups, and hashing does not. */
    if (merge->keys || merge->count > MAX_K_WAY_PARTIALS ||
        memory_available(merge->memory) / 2 < bytes)
        return false;
    MergeWork *work = merge_work_create(merge, sizeof *work);

    if (!work)
        return false;
    merge_work_run(work, records, merge->count, check_sorted);
    return merge_work_destroy(work) == 0;
}

bool merge_keyed_groups(const Merge *merge, KeyOrder order, Records *merged, SplitError *error)
{
    *merged = (Records){.width = merge->width};
    if (suits_k_way_merge(merge))
        return merge_conclude(merge, merge_groups_k_way(merge, merged), merged, error);
    unsigned status = merge_groups_by_hash(merge, merged);

    if (!status && order == KEYS_ASCENDING)
        status = merge_sort_groups(merge, merged);
    return merge_conclude(merge, status, merged, error);
}
