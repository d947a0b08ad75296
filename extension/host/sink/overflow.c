/* Decides when a thread's sink spills, and writes its records, hashed and perfect-hashed. */
#include "host/sink/overflow.h"

#include "host/sink/dense_groups.h"

/* String numbers and a StringTable's offsets have 32 bits. */
#define MAX_TEXT_BYTES ((size_t)2 << 30)

static JobState *job_of(const Collector *collector)
{
    return collector->executor->shared;
}

static void write_records(Collector *collector, const Records *records, int64_t order)
{
    ExpressionExecutor *executor = collector->executor;
    JobResources resources = executor->shared->resources;

    if (!executor->shared->failure && records_count(records))
        executor_fail(executor,
                      spill_write(resources.spill, records, pool_lookup(executor->strings), order,
                                  (TeamThread){resources.team, executor->thread}));
}

/* Its slots are indexed by string numbers, or hold them, so it cannot outlive the pool. */
static void write_dense_table(Collector *collector)
{
    size_t slots = collector->dense->domain.slots;

    EACH_BLOCK (start, count, slots, DENSE_MERGE_SLOTS, NULL) {
        RecordRun run = {0};

        executor_fail(collector->executor, dense_tables_merge(&collector, 1, start, start + count,
                                                              collector->executor->thread, &run));
        write_records(collector, &(Records){(int)collector->width, &run, 1}, 0);
        memory_free(collector->budget, run.block);
    }
    dense_table_destroy(collector->dense);
    collector->dense = NULL;
}

/*
 * Writes the partials and then the open records, whose buffer stays. They go together where their
 * order does not matter, which makes longer segments.
 */
static void write_collected(Collector *collector)
{
    bool keeps_order = job_of(collector)->resources.spill->order == SPILL_IN_ROW_ORDER;
    Records all = {.width = (int)collector->width};

    EACH_ROW (i, collector->partial_count) {
        PlacedPartial *placed = &collector->partials[i];

        if (keeps_order)
            write_records(collector, &placed->partial.records, placed->order);
        else if (!records_move_runs(&all, &placed->partial.records, collector->budget) ||
                 !records_move_runs(&all, &placed->partial.out_of_order, collector->budget))
            executor_fail(collector->executor, FAILURE_MEMORY);
        partial_discard(&placed->partial, collector->budget);
    }
    if (collector->open.count &&
        !records_append_run(&all, (RecordRun){collector->open.words, collector->open.count},
                            collector->budget))
        executor_fail(collector->executor, FAILURE_MEMORY);
    write_records(collector, &all, collector->order);
    records_free(&all, collector->budget);
    collector->partial_count = collector->sealed_bytes = collector->open.count = 0;
}

static void leave_shared_pool(JobState *job)
{
    if (--job->pool_users == 0 && !atomic_exchange(&job->pool_is_freed, true))
        memory_reset(job->resources.text_memory);
}

static void start_own_pool(Collector *collector)
{
    if (collector->text_memory)
        memory_reset(collector->text_memory);
    else
        collector->text_memory = memory_create_part(collector->budget);

    StringPool *pool =
        collector->text_memory
            ? string_pool_create_for(collector->text_memory,
                                     job_of(collector)->resources.spill->deduplication)
            : NULL;

    if (pool)
        executor_use_pool(collector->executor, pool);
    else
        executor_fail(collector->executor, FAILURE_MEMORY);
}

void overflow_flush(Collector *collector)
{
    JobState *job = job_of(collector);

    /* The buffers of one round suit the next, unless they are from before the spill began. */
    bool keeps_sizes = collector->is_spilling && memory_available(collector->budget) > 0;

    group_index_reset(collector, keeps_sizes);
    if (job->resources.spill->order == SPILL_SORTED_RUNS && !sort_open_records(collector))
        return;
    collector->kept = 0;
    write_collected(collector);
    if (!keeps_sizes)
        collector_drop_buffer(collector);
    if (collector->has_text && collector->dense)
        write_dense_table(collector);
    if (collector->has_text)
        start_own_pool(collector);
    if (!collector->is_spilling && !job->failure)
        leave_shared_pool(job);
    collector->is_spilling = true;
}

/* The memory that the sink will want beside `bytes`, to take its next batch and to finish. */
static size_t headroom(const Collector *collector, size_t bytes)
{
    Terminal terminal = collector->sink->terminal;

    if (terminal == TERMINAL_SORTED_RUNS || terminal == TERMINAL_TOP_K)
        return bytes + bytes / 2;
    return bytes / 8 + group_index_growth(collector) * team_size(job_of(collector)->resources.team);
}

/* A sort copies its records but not their text, so text counts half towards the size of a run. */
static bool buffer_is_full(const Collector *collector, size_t records)
{
    const Spill *spill = job_of(collector)->resources.spill;
    size_t text = collector->text_memory ? memory_used(collector->text_memory) : 0;
    bool sorts = spill->order == SPILL_SORTED_RUNS;
    size_t bytes = records + (sorts ? text / 2 : text);

    return bytes > spill->thread_bytes ||
           (bytes > spill->thread_bytes / 4 + MIN_THREAD_BYTES &&
            headroom(collector, sorts ? records : bytes) > memory_available(collector->budget));
}

static bool must_spill(Collector *collector)
{
    JobState *job = job_of(collector);
    Spill *spill = job->resources.spill;
    size_t bytes = collector->open.count * collector->width * sizeof(int64_t) +
                   collector->sealed_bytes + group_index_bytes(collector);

    if (collector->is_spilling)
        return buffer_is_full(collector, bytes);
    if (bytes != collector->counted_bytes)
        job->record_bytes += bytes - collector->counted_bytes;
    collector->counted_bytes = bytes;

    size_t records = job->record_bytes;
    size_t text = memory_used(job->resources.text_memory);

    if (records + text > 2 * MIN_THREAD_BYTES &&
        (records + text > spill->max_held_bytes || text > MAX_TEXT_BYTES ||
         headroom(collector, records) + text / 4 > memory_available(collector->budget)))
        spill->is_active = true;
    return spill->is_active;
}

static void consume_within_budget(ExpressionExecutor *executor)
{
    Collector *collector = executor->sink;

    collector->consume(executor);
    if (must_spill(collector) && !executor->shared->failure)
        overflow_flush(collector);
}

void overflow_watch(Collector *collector)
{
    ExpressionExecutor *executor = collector->executor;

    collector->has_text = sink_has_text(collector->sink);
    collector->consume = executor->consume;
    executor->consume = consume_within_budget;
    /* It counts as a user before it looks, so that the pool cannot be freed in between. */
    executor->shared->pool_users++;
    if (executor->shared->resources.spill->is_active)
        overflow_flush(collector);
}
