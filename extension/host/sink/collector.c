/* The thread-local sink's buffers: a growing array of open records, and the partials made of it. */
#include "host/sink/collector.h"

#include "host/sink/dense_groups.h"

#define FIRST_PARTIALS 8

static bool lack_memory(Collector *collector)
{
    executor_fail(collector->executor, FAILURE_MEMORY);
    return false;
}

/* Makes room for `count` records. Near the memory limit, growth slows rather than fail early. */
bool collector_grow(Collector *collector, size_t count)
{
    size_t record_bytes = (collector->width ? collector->width : 1) * sizeof(int64_t);
    size_t guess = collector->last_count + collector->last_count / 8;
    size_t spare = count < guess ? guess - count : count;
    size_t affordable = memory_available(collector->budget) / record_bytes / 8;
    size_t capacity = count + (spare < affordable ? spare : affordable);
    int64_t *words = memory_grow(collector->budget, collector->open.block, capacity * record_bytes);

    if (!words)
        return lack_memory(collector);
    collector->open.block = collector->open.words = words;
    collector->capacity = capacity;
    return true;
}

RecordRun collector_take(Collector *collector)
{
    RecordRun run = collector->open;

    if (run.count + run.count / 4 < collector->capacity) {
        void *shorter = memory_grow(collector->budget, run.block,
                                    run.count * collector->width * sizeof(int64_t));

        if (shorter)
            run.block = run.words = shorter;
    }
    collector->open = (RecordRun){0};
    collector->capacity = 0;
    collector->last_count = run.count;
    return run;
}

void collector_drop_buffer(Collector *collector)
{
    memory_free(collector->budget, collector->open.block);
    collector->open = (RecordRun){0};
    collector->capacity = collector->last_count = 0;
}

bool collector_add_partial(Collector *collector, int64_t order, Partial partial)
{
    if (collector->partial_count == collector->partial_capacity) {
        size_t capacity = collector->partial_count ? 2 * collector->partial_count : FIRST_PARTIALS;
        PlacedPartial *partials = memory_grow(collector->executor->shared->resources.scratch,
                                              collector->partials, capacity * sizeof *partials);

        if (!partials) {
            partial_discard(&partial, collector->budget);
            return lack_memory(collector);
        }
        collector->partials = partials;
        collector->partial_capacity = capacity;
    }
    collector->partials[collector->partial_count++] = (PlacedPartial){order, partial};
    collector->sealed_bytes +=
        (records_count(&partial.records) + records_count(&partial.out_of_order)) *
        collector->width * sizeof(int64_t);
    if (partial.failure)
        executor_fail(collector->executor, partial.failure);
    return !partial.failure;
}

bool collector_seal(Collector *collector, int64_t order)
{
    if (!collector->open.count)
        return true;

    Partial partial = partial_empty(collector->sink, 0);
    RecordRun run = collector_take(collector);

    if (records_append_run(&partial.records, run, collector->budget))
        return collector_add_partial(collector, order, partial);
    memory_free(collector->budget, run.block);
    return lack_memory(collector);
}

void collector_destroy(Collector *collector)
{
    Memory *scratch = collector->executor->shared->resources.scratch;

    for (size_t i = 0; i < collector->partial_count; i++)
        partial_discard(&collector->partials[i].partial, collector->budget);
    memory_free(collector->budget, collector->open.block);
    memory_free(collector->budget, collector->index);
    dense_table_destroy(collector->dense);
    memory_destroy(collector->text_memory);
    memory_free(scratch, collector->partials);
    memory_free(scratch, collector);
}
