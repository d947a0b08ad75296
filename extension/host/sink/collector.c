/* A collector's records and pieces. */
#include "host/sink/collector.h"

#include "host/sink/dense_groups.h"

#define FIRST_PIECES 8

static bool lack_memory(Collector *collector)
{
    executor_fail(collector->executor, FAILURE_MEMORY);
    return false;
}

/* Near the limit, growth slows down rather than fail early. */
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

bool collector_add_piece(Collector *collector, int64_t order, Partial partial)
{
    if (collector->piece_count == collector->piece_capacity) {
        size_t capacity = collector->piece_count ? 2 * collector->piece_count : FIRST_PIECES;
        PlacedPartial *pieces = memory_grow(collector->executor->shared->resources.scratch,
                                            collector->pieces, capacity * sizeof *pieces);

        if (!pieces) {
            partial_discard(&partial, collector->budget);
            return lack_memory(collector);
        }
        collector->pieces = pieces;
        collector->piece_capacity = capacity;
    }
    collector->pieces[collector->piece_count++] = (PlacedPartial){order, partial};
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
        return collector_add_piece(collector, order, partial);
    memory_free(collector->budget, run.block);
    return lack_memory(collector);
}

void collector_destroy(Collector *collector)
{
    Memory *scratch = collector->executor->shared->resources.scratch;

    for (size_t i = 0; i < collector->piece_count; i++)
        partial_discard(&collector->pieces[i].partial, collector->budget);
    memory_free(collector->budget, collector->open.block);
    memory_free(collector->budget, collector->index);
    dense_table_destroy(collector->dense);
    memory_free(scratch, collector->pieces);
    memory_free(scratch, collector);
}
