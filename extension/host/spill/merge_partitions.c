/*
 * Each hash partition is a task for one thread, which reads its segments and folds them by hash.
 * If the groups outgrow the thread's share of memory, the partition is split on the hash's next
 * bits, and each part is merged in turn.
 */
#include "host/spill/merge_partitions.h"

#include "host/combine.h"
#include "host/spill/record_buffer.h"

typedef struct PartitionMerge {
    const Spill *spill;
    Team *team;
    size_t thread_bytes;
    SegmentStore merged;
    atomic_uint failure;
    SegmentRange partitions[];
} PartitionMerge;

static unsigned fold_buffer(RecordBuffer *buffer, const Sink *layout, TeamThread thread)
{
    unsigned failure =
        combine_equal_groups(layout, &buffer->records, buffer->strings, thread, buffer->budget);

    buffer->rows = records_count(&buffer->records);
    return failure;
}

/* Reads and folds segments, and takes them off `range`, until the groups no longer fit. */
static unsigned fold_while_fitting(const SegmentStore *store, SegmentRange *range,
                                   RecordBuffer *buffer, size_t limit, bool may_stop,
                                   TeamThread thread)
{
    unsigned failure = buffer_reset(buffer, store);

    while (!failure && range->start < range->stop) {
        failure =
            thread_stopping(thread) ? FAILURE_MEMORY : buffer_read(buffer, store, range->start);
        store_release(store, range->start++);
        if (failure || (buffer_bytes(buffer) <= limit && range->start < range->stop))
            continue;
        size_t unfolded = buffer->rows;

        failure = fold_buffer(buffer, store->layout, thread);
        if (!failure && range->start < range->stop && buffer->rows <= unfolded / 2)
            failure = buffer_drop_unused_strings(buffer, store->layout);
        if (buffer_bytes(buffer) <= limit / 2)
            continue;
        if (may_stop)
            break;
        limit = 2 * buffer_bytes(buffer);
    }
    return failure;
}

/* NOLINTNEXTLINE(misc-no-recursion): each level uses up some of the hash's 64 bits */
static unsigned merge_partition(PartitionMerge *merge, const Spill *spill, SegmentRange range,
                                bool may_split, TeamThread thread)
{
    RecordBuffer buffer = {DEDUPLICATE_NEVER};
    Spill below;
    unsigned failure = fold_while_fitting(&spill->store, &range, &buffer, merge->thread_bytes,
                                          may_split && spill_has_level_below(spill), thread);

    if (failure || range.start == range.stop) {
        if (!failure)
            failure =
                store_append_runs(&merge->merged, &buffer.records, pool_lookup(buffer.strings),
                                  (SegmentPlace){store_new_partition()}, thread);
        buffer_free(&buffer);
        return failure;
    }
    spill_start_below(&below, spill,
                      2 * (buffer_bytes(&buffer) + range_record_bytes(range)) /
                          merge->thread_bytes);
    failure = spill_write(&below, &buffer.records, pool_lookup(buffer.strings), 0, thread);
    buffer_free(&buffer);
    if (!failure)
        failure = spill_rewrite(&below, &spill->store, range, false, thread);
    store_sort(&below.store);
    for (SegmentRange rest = store_range(&below.store); rest.start < rest.stop && !failure;) {
        SegmentRange part = take_partition(&rest);

        /* A partition that did not divide has one key, which no further bits would split. */
        failure = merge_partition(merge, &below, part,
                                  (size_t)(part.stop - part.start) < below.store.count, thread);
    }
    store_clear(&below.store);
    return failure;
}

static void merge_task(void *context, size_t index, int thread)
{
    PartitionMerge *merge = context;

    if (!merge->failure)
        merge->failure |= merge_partition(merge, merge->spill, merge->partitions[index], true,
                                          (TeamThread){merge->team, thread});
}

unsigned merge_spilled_groups(Spill *spill, Team *team)
{
    SegmentStore *store = &spill->store;
    StoreResources resources = store->resources;
    size_t most = (size_t)1 << spill->partitioning.bits;
    PartitionMerge *merge =
        memory_alloc_zero(resources.scratch, sizeof *merge + most * sizeof(SegmentRange));
    size_t count = 0;

    if (!merge)
        return FAILURE_MEMORY;

    /* Folding takes as much again for its hashes, and then for a compact copy. */
    size_t share = memory_available(resources.budget) / team_size(team) / 5 * 2;

    merge->spill = spill;
    merge->team = team;
    merge->thread_bytes = share > spill->thread_bytes ? share : spill->thread_bytes;
    store_start(&merge->merged, store->layout, resources, store->segment_bytes);
    store_sort(store);
    for (SegmentRange rest = store_range(store); rest.start < rest.stop;)
        merge->partitions[count++] = take_partition(&rest);
    team_for_each(team, count, merge_task, merge);
    store_clear(store);
    store_sort(&merge->merged);

    unsigned failure = merge->failure | store_move(store, store_range(&merge->merged));

    store_clear(&merge->merged);
    memory_free(resources.scratch, merge);
    return failure;
}
