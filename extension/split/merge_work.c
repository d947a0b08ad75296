/* The parallel-for, allocation and error reporting that all the merges use. */
#include "split/merge_work.h"

#include <assert.h>

#include "split/record_sort.h"

/* Fewer records than this take less time than waking a thread. */
#define MIN_SHARED_RECORDS 8192

void *merge_work_create(const Merge *merge, size_t size)
{
    MergeWork *work = memory_alloc_zero(merge->memory, size);

    assert(size >= sizeof(MergeWork));
    if (work)
        work->merge = *merge;
    return work;
}

unsigned merge_work_destroy(MergeWork *work)
{
    unsigned status = work->status;

    memory_free(work->merge.memory, work);
    return status;
}

void *merge_work_alloc(MergeWork *work, size_t count, size_t size)
{
    void *block = memory_alloc_zero(work->merge.memory, count * size);

    if (!block)
        work->status |= MERGE_OUT_OF_MEMORY;
    return block;
}

static void run_item(void *state, size_t index, int thread)
{
    MergeWork *work = state;

    if (!work->status)
        work->item(work, index, thread);
}

bool merge_work_run(MergeWork *work, size_t records, size_t count, WorkItem *item)
{
    const Workers *workers = &work->merge.workers;

    work->item = item;
    if (workers->extra_threads && records >= MIN_SHARED_RECORDS) {
        workers->for_each(workers->context, count, run_item, work);
    } else {
        for (size_t index = 0; index < count && !workers_stopping(workers, 0); index++)
            run_item(work, index, 0);
    }
    if (workers_stopping(workers, 0))
        work->status |= MERGE_STOPPED;
    return !work->status;
}

size_t merge_record_count(const Merge *merge)
{
    size_t count = 0;

    for (size_t i = 0; i < merge->count; i++)
        count += records_count(&merge->partials[i]);
    return count;
}

unsigned merge_keep_blocks(const Merge *merge, Records *merged)
{
    for (size_t i = 0; i < merge->count; i++) {
        if (!records_move_blocks(merged, &merge->partials[i], merge->memory))
            return MERGE_OUT_OF_MEMORY;
    }
    return 0;
}

unsigned merge_sort_groups(const Merge *merge, Records *groups)
{
    if (records_flatten(groups, &merge->workers, merge->memory) &&
        record_sort(groups->runs[0], merge->width, merge->key_words, &merge->workers, 0,
                    merge->memory))
        return 0;
    return workers_stopping(&merge->workers, 0) ? MERGE_STOPPED : MERGE_OUT_OF_MEMORY;
}

bool merge_conclude(const Merge *merge, unsigned status, Records *merged, SplitError *error)
{
    for (size_t i = 0; i < merge->count; i++)
        records_free(&merge->partials[i], merge->memory);
    if (!status)
        return true;
    records_free(merged, merge->memory);
    if (status & MERGE_STOPPED)
        return split_fail(error, SPLIT_STOPPED, "the merge was stopped");
    if (status & MERGE_OUT_OF_MEMORY)
        return split_fail(error, SPLIT_OUT_OF_MEMORY, "out of memory for merging partials");
    if (status & MERGE_UNSORTED)
        return split_fail(error, SPLIT_UNSORTED,
                          "cannot merge ordered groups: the rows are not sorted on the key");
    split_fail(error, SPLIT_FOLD_FAILED, "could not fold two partials of one group");
    error->fault = status;
    return false;
}
