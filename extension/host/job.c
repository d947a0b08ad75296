/*
 * Morsel-driven execution with thread-local state:
 *
 *   1. A thread gets an expression executor and a collector (its sink) with its first morsel.
 *   2. Each morsel goes through the filters and joins into that collector, a batch at a time.
 *   3. host_job_finish closes the collectors in parallel, and merges their partials in row order.
 *   4. The threads' perfect-hash tables, if any, are merged in parallel by ranges of slots.
 *
 * A job that outgrows its memory writes its records to a spill instead (host/sink/overflow.h).
 */
#include "host/job.h"

#include <assert.h>
#include <stdlib.h>

#include "host/combine.h"
#include "host/expression/stages.h"
#include "host/sink/dense_groups.h"
#include "host/sink/overflow.h"
#include "host/text_keys.h"
#include "program/accumulator.h"
#include "program/tables.h"

struct HostJob {
    JobState shared;
    DenseGroups dense;
    CollectorPool pool;
    atomic_bool has_run; /* some morsel, which has shown how large the tables are */
    int64_t *initial;
    RecordRun *dense_runs; /* one for each range of slots, while dense tables are merged */
    size_t collector_count;
    Collector *collectors[]; /* by their number in the pool, until the job finishes */
};

static bool has_dense_groups(const Sink *sink)
{
    return sink->terminal == TERMINAL_TOTALS || sink->terminal == TERMINAL_KEYED_GROUPS;
}

static int64_t *make_initial_record(const Sink *sink, Memory *memory)
{
    int64_t *record = memory_alloc_zero(memory, sink->record_words * sizeof *record);

    if (record)
        reset_accumulators(sink, record);
    return record;
}

static void free_job(HostJob *job)
{
    JobResources resources = job->shared.resources;

    for (size_t i = 0; i < job->collector_count; i++) {
        ExpressionExecutor *executor = job->collectors[i] ? job->collectors[i]->executor : NULL;

        if (executor) {
            collector_destroy(job->collectors[i]);
            executor_destroy(executor);
        }
    }
    for (int join = 0; join < MAX_JOINS; join++)
        memory_free(resources.budget, job->shared.matched[join]);
    collector_pool_end(&job->pool);
    memory_free(resources.scratch, job->initial);
    memory_free(resources.scratch, job);
}

HostJob *host_job_create(const Program *program, JobResources resources)
{
    size_t threads = team_size(resources.team);
    HostJob *job = memory_alloc_zero(
        resources.scratch, sizeof *job + threads * (sizeof(Collector *) + sizeof(atomic_bool)));

    if (!job)
        return NULL;
    job->shared = (JobState){.program = program,
                             .resources = resources,
                             .batch_rows = choose_batch_rows(program, resources.batch_rows),
                             .boundary = INT64_MAX};
    job->collector_count = threads;

    bool may_lend = program->sink.terminal == TERMINAL_KEYED_GROUPS && resources.source_rows > 0 &&
                    threads > MIN_COLLECTORS;

    collector_pool_start(&job->pool, (int)threads,
                         may_lend ? (atomic_bool *)(job->collectors + threads) : NULL);
    job->initial = make_initial_record(&program->sink, resources.scratch);
    if (!job->initial) {
        free_job(job);
        return NULL;
    }
    if (has_dense_groups(&program->sink))
        dense_groups_start(&job->dense, &job->shared, job->initial, &job->pool);
    for (int join = 0; join < program->join_count; join++) {
        if (!hash_join_marks_matches(program->joins[join].kind))
            continue;
        job->shared.matched[join] =
            memory_alloc_zero(resources.budget, join_table_of(program, join)->rows + 1);
        if (!job->shared.matched[join])
            host_job_fail(job, FAILURE_MEMORY);
    }
    return job;
}

void host_job_fail(HostJob *job, unsigned failure)
{
    job->shared.failure |= failure;
}

unsigned host_job_failure(const HostJob *job)
{
    return job->shared.failure;
}

static Collector *create_collector(HostJob *job, int thread)
{
    static void (*const consumers[])(ExpressionExecutor *) = {
        [TERMINAL_TOTALS] = collect_groups,           [TERMINAL_KEYED_GROUPS] = collect_groups,
        [TERMINAL_ORDERED_GROUPS] = collect_key_runs, [TERMINAL_TOP_K] = collect_top_k,
        [TERMINAL_SORTED_RUNS] = collect_rows,        [TERMINAL_ROWS] = collect_rows};
    const Sink *sink = &job->shared.program->sink;
    Memory *scratch = job->shared.resources.scratch;
    ExpressionExecutor *executor = executor_create(&job->shared, thread);
    Collector *collector = memory_alloc(scratch, sizeof *collector);
    DenseTable *dense = has_dense_groups(sink) ? dense_table_create(&job->dense, scratch) : NULL;

    if (!executor || !collector || (!dense && has_dense_groups(sink))) {
        memory_free(scratch, executor);
        memory_free(scratch, collector);
        memory_free(scratch, dense);
        host_job_fail(job, FAILURE_MEMORY);
        return NULL;
    }
    *collector = (Collector){.executor = executor,
                             .sink = sink,
                             .budget = job->shared.resources.budget,
                             .width = sink->record_words,
                             .initial = job->initial,
                             .dense = dense};
    executor->consume =
        sink_limits_partitions(sink) ? collect_top_k_of_partitions : consumers[sink->terminal];
    executor->sink = collector;
    if (job->shared.resources.spill)
        overflow_watch(collector);
    return collector;
}

/* The collector's executor, created on first use. NULL if the job has failed. */
static ExpressionExecutor *begin_run(HostJob *job, int number, int thread, int64_t order)
{
    assert(number >= 0 && (size_t)number < job->collector_count);
    if (!job->collectors[number] && !job->shared.failure)
        job->collectors[number] = create_collector(job, thread);
    if (job->shared.failure)
        return NULL;
    job->collectors[number]->order = order;
    job->collectors[number]->executor->thread = thread;
    return job->collectors[number]->executor;
}

/* Sinks that depend on the order of their rows make a partial of each morsel. */
static void end_run(ExpressionExecutor *executor)
{
    Collector *collector = executor->sink;
    int64_t order = collector->order;
    const Sink *sink = collector->sink;

    if (executor->shared->failure || !collector->open.count)
        return;
    if (sink->terminal == TERMINAL_ROWS && collector->is_spilling &&
        executor->shared->resources.spill->order == SPILL_BY_HASH)
        return;
    if (sink->terminal == TERMINAL_ROWS)
        collector_seal(collector, order);
    else if (sink->terminal == TERMINAL_ORDERED_GROUPS)
        collector_add_partial(collector, order,
                              combine_key_runs(sink, collector_take(collector),
                                               executor->shared->resources.team, executor->thread,
                                               collector->budget));
}

void host_job_run_spans(HostJob *job, int thread, const Span *spans, int count, int64_t order)
{
    int number = collector_pool_take(&job->pool, thread);
    ExpressionExecutor *executor = begin_run(job, number, thread, order);

    for (int i = 0; executor && i < count; i++) {
        if (i == 0 || spans[i].segment != spans[i - 1].segment)
            executor_start_segment(executor, spans[i].segment);
        run_rows(executor, spans[i].start, spans[i].stop);
    }
    if (executor)
        end_run(executor);
    if (job->pool.is_lent && !atomic_exchange(&job->has_run, true))
        dense_groups_admit_threads(&job->dense, job->shared.resources.source_rows);
    collector_pool_return(&job->pool, number);
}

void host_job_run_unmatched(HostJob *job, int thread, int join, const uint8_t *matched)
{
    const Program *program = job->shared.program;
    ExpressionExecutor *executor = begin_run(job, thread, thread, INT64_MAX - MAX_JOINS + join);
    size_t rows = join_table_of(program, join)->rows;
    int stage = 0;

    assert(thread == 0 || !job->pool.is_lent);
    assert(join < program->join_count && hash_join_marks_matches(program->joins[join].kind));
    if (!executor)
        return;
    while (program->stages[stage].kind != STAGE_JOIN || program->stages[stage].join != join)
        stage++;
    executor_start_segment(executor, NULL);
    for (size_t row = 0;
         row < rows && !executor->segment_is_pruned && !executor_stopping(executor);) {
        Batch batch = {.first_join = join, .join_count = join + 1, .store = executor->stores};
        int32_t *matches = batch.store->matches[join];
        size_t stop = rows - row < BYTES_BETWEEN_POLLS ? rows : row + BYTES_BETWEEN_POLLS;

        for (; row < stop && batch.count < job->shared.batch_rows; row++) {
            matches[batch.count] = (int32_t)row;
            batch.count += !matched[row];
        }
        if (!batch.count)
            continue;
        batch.matches[join] = matches;
        executor->batches_left = (rows - row) / job->shared.batch_rows + 1;
        executor_set_batch(executor, batch);
        run_stages(executor, stage + 1);
    }
    end_run(executor);
}

static bool is_spilling(const HostJob *job)
{
    return job->shared.resources.spill && job->shared.resources.spill->is_active;
}

static void close_collector(void *context, size_t index, int thread)
{
    Collector *collector = ((HostJob *)context)->collectors[index];
    Terminal terminal = collector->sink->terminal;

    /* Any thread may close a collector, and must poll for a cancel under its own number. */
    collector->executor->thread = thread;
    if (is_spilling(context))
        overflow_flush(collector);
    group_index_reset(collector, false);
    if ((terminal == TERMINAL_TOP_K || terminal == TERMINAL_SORTED_RUNS) &&
        !sort_open_records(collector))
        return;
    if (collector_seal(collector, 0) && collector->dense)
        dense_table_close(collector);
}

static int compare_partials(const void *left, const void *right)
{
    int64_t left_order = ((const PlacedPartial *)left)->order;
    int64_t right_order = ((const PlacedPartial *)right)->order;

    return (left_order > right_order) - (left_order < right_order);
}

static Partial combine_collected(HostJob *job, const StringPool *strings)
{
    const Program *program = job->shared.program;
    JobResources resources = job->shared.resources;
    size_t count = 0;

    for (size_t i = 0; i < job->collector_count; i++)
        count += job->collectors[i]->partial_count;
    if (!count)
        return partial_empty(&program->sink, 0);

    PlacedPartial *placed =
        memory_alloc(resources.scratch, count * (sizeof(PlacedPartial) + sizeof(Partial)));

    if (!placed)
        return partial_empty(&program->sink, FAILURE_MEMORY);
    count = 0;
    for (size_t i = 0; i < job->collector_count; i++) {
        Collector *collector = job->collectors[i];

        for (size_t place = 0; place < collector->partial_count; place++)
            placed[count++] = collector->partials[place];
        collector->partial_count = 0;
    }
    qsort(placed, count, sizeof *placed, compare_partials);

    Partial *partials = (Partial *)(placed + count);

    for (size_t i = 0; i < count; i++)
        partials[i] = placed[i].partial;

    Partial whole = combine_partials(&program->sink, partials, count, strings, resources.team,
                                     resources.budget);

    memory_free(resources.scratch, placed);
    return whole;
}

static void merge_slot_range(void *context, size_t index, int thread)
{
    HostJob *job = context;
    JobResources resources = job->shared.resources;
    RecordRun *run = &job->dense_runs[index];
    size_t start = index * DENSE_MERGE_SLOTS;
    size_t left = job->dense.domain.slots - start;
    size_t stop = start + (left < DENSE_MERGE_SLOTS ? left : DENSE_MERGE_SLOTS);
    unsigned failure =
        dense_tables_merge(job->collectors, job->collector_count, start, stop, thread, run);

    /* As records, the groups may be many times larger than their slots. */
    if (resources.spill && run->count && job->dense.domain.slots > DENSE_MERGE_SLOTS &&
        !memory_available(resources.budget))
        resources.spill->is_active = true;
    if (!failure && is_spilling(job)) {
        failure =
            spill_write(resources.spill, &(Records){job->dense.sink->record_words, run, 1},
                        pool_lookup(resources.strings), 0, (TeamThread){resources.team, thread});
        memory_free(resources.budget, run->block);
        *run = (RecordRun){0};
    }
    if (failure)
        host_job_fail(job, failure);
}

static void add_dense_groups(HostJob *job, Records *records)
{
    JobResources resources = job->shared.resources;
    size_t count = (job->dense.domain.slots + DENSE_MERGE_SLOTS - 1) / DENSE_MERGE_SLOTS;

    if (!count || !job->collectors[0]->dense)
        return;
    job->dense_runs = memory_alloc_zero(resources.scratch, count * sizeof *job->dense_runs);
    if (!job->dense_runs)
        return host_job_fail(job, FAILURE_MEMORY);
    team_for_each(resources.team, count, merge_slot_range, job);
    for (size_t i = 0; i < count; i++) {
        if (job->dense_runs[i].count &&
            !records_append_run(records, job->dense_runs[i], resources.budget)) {
            memory_free(resources.budget, job->dense_runs[i].block);
            host_job_fail(job, FAILURE_MEMORY);
        }
    }
    memory_free(resources.scratch, job->dense_runs);
}

/*
 * No hashed record has a key in the perfect-hash domain, so those groups need no merge, unless
 * equal strings have different numbers.
 */
static Partial combine_all(HostJob *job)
{
    const Sink *sink = &job->shared.program->sink;
    const StringPool *strings = is_spilling(job) ? NULL : job->shared.resources.strings;

    if (strings && job->collector_count > 0 && keys_compare_by_text(sink, strings)) {
        Partial dense = partial_empty(sink, 0);

        add_dense_groups(job, &dense.records);
        return collector_add_partial(job->collectors[0], 0, dense) ? combine_collected(job, strings)
                                                                   : partial_empty(sink, 0);
    }

    Partial whole = combine_collected(job, NULL);

    if (!whole.failure)
        add_dense_groups(job, &whole.records);
    return whole;
}

/*
 * Closes the gaps left by threads that ran no morsel. An aggregate without GROUP BY needs one
 * collector, with its one group, even without rows.
 */
static void gather_collectors(HostJob *job)
{
    size_t count = 0;

    if (job->shared.program->sink.terminal == TERMINAL_TOTALS && !job->dense.domain.slots &&
        !is_spilling(job) && begin_run(job, 0, 0, 0))
        dense_table_cover(job->collectors[0], NULL);
    for (size_t thread = 0; thread < job->collector_count; thread++) {
        if (job->collectors[thread])
            job->collectors[count++] = job->collectors[thread];
    }
    job->collector_count = count;
}

Partial host_job_finish(HostJob *job)
{
    JobState *shared = &job->shared;
    Partial whole = partial_empty(&shared->program->sink, 0);

    gather_collectors(job);
    if (!shared->failure)
        team_for_each(shared->resources.team, job->collector_count, close_collector, job);
    if (!shared->failure)
        whole = combine_all(job);
    host_job_fail(job, whole.failure);

    whole.failure = shared->failure;
    if (whole.failure)
        partial_discard(&whole, shared->resources.budget);
    for (int join = 0; !whole.failure && join < MAX_JOINS; join++) {
        whole.matched[join] = shared->matched[join];
        shared->matched[join] = NULL;
    }
    free_job(job);
    return whole;
}
