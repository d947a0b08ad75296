/*
 * An execution's resources: its team from the thread pool, its memory budget and its temporary
 * file. However it ends, the threads stop before anything is freed.
 */
#include "postgres.h"

#include <assert.h>
#include <math.h>
#include <poll.h>

#include "miscadmin.h"
#include "portability/instr_time.h"
#include "storage/ipc.h"
#include "utils/memutils.h"

#include "budget.h"
#include "compat.h"
#include "executor/extra_memory.h"
#include "executor/pipeline.h"
#include "executor/threads.h"
#include "settings.h"
#include "storage/worker_limit.h"

/* A further thread must have this much to do, or waking it costs more than it gives. */
#define MIN_PAGES_PER_THREAD 16
#define MIN_ROWS_PER_THREAD 4096
/* A signal that comes just before a wait does not end it. */
#define MAX_WAIT_SECONDS 0.02

/* The executions that are running, innermost first. */
static Execution *innermost;

double clock_seconds(void)
{
    instr_time now;

    INSTR_TIME_SET_CURRENT(now);
    return INSTR_TIME_GET_DOUBLE(now);
}

void raise_lack_of_memory(const Execution *execution)
{
    temp_file_raise_error(&execution->temp_file);
    ereport(ERROR, (errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"),
                    errdetail("A split plan could not get memory for its threads.")));
}

SinkState *begin_sink(Execution *execution, const SinkOps *ops, const Sink *layout)
{
    StoreResources store = {execution->budget, execution->scratch, &execution->temp_file.shared};
    SinkState *sink =
        sink_begin(ops, layout, (SinkResources){execution->team, store, split_settings.batch_rows});

    if (!sink)
        raise_lack_of_memory(execution);
    return sink;
}

void note_peak_memory(Execution *execution, PipelineReport *pipeline)
{
    size_t peak = execution->bytes_elsewhere + memory_take_peak(execution->budget);

    execution->report->peak_bytes = Max(execution->report->peak_bytes, peak);
    if (pipeline)
        pipeline->peak_bytes = Max(pipeline->peak_bytes, peak);
}

void close_device_jobs(Execution *execution)
{
    while (execution->device_job_count > 0)
        device_job_close(execution->device_jobs[--execution->device_job_count]);
}

void serve_threads(void)
{
    CHECK_FOR_INTERRUPTS();
    temp_file_account(&innermost->temp_file, false);
}

void wait_for_arms(const Execution *execution, int threads, double seconds)
{
    struct pollfd descriptors[1 + MAX_DEVICE_JOBS] = {{threads, POLLIN}};
    struct timespec timeout = {0, (long)(fmin(seconds, MAX_WAIT_SECONDS) * 1e9)};
    int jobs = execution ? execution->device_job_count : 0;
    static uint32 threads_event;

    for (int i = 0; i < jobs; i++)
        descriptors[1 + i] = (struct pollfd){device_job_socket(execution->device_jobs[i]), POLLIN};
    serve_threads();
    pgstat_report_wait_start(threads < 0 ? device_wait_event()
                                         : named_wait_event(&threads_event, "SplitExecThreads"));
    ppoll(descriptors, 1 + jobs, &timeout, NULL);
    pgstat_report_wait_end();
    serve_threads();
}

static void wait_for_threads(int descriptor)
{
    wait_for_arms(NULL, descriptor, INFINITY);
}

static void keep_reserved(Execution *execution, int extra_threads)
{
    assert(extra_threads >= 0 && extra_threads <= execution->reserved_threads);
    threads_release(execution->reserved_threads - extra_threads);
    execution->reserved_threads = extra_threads;
}

/* The cluster's total may grant fewer threads than are wanted, and the pool fewer than that. */
static void start_team(Execution *execution, int wanted)
{
    execution->reserved_threads = threads_reserve(wanted - 1);
    execution->team =
        team_create(execution->reserved_threads, (TeamLeader){serve_threads, wait_for_threads});
    if (!execution->team)
        raise_lack_of_memory(execution);
    keep_reserved(execution, team_size(execution->team) - 1);
}

static void stop_team(Execution *execution)
{
    if (execution->team)
        team_destroy(execution->team);
    execution->team = NULL;
    keep_reserved(execution, 0);
}

static void stop_working(Execution *execution)
{
    bool had_threads = execution->reserved_threads > 0;

    stop_team(execution);
    close_device_jobs(execution);
    if (execution->open_source && execution->open_source->ops->abort)
        execution->open_source->ops->abort(execution->open_source);
    execution->open_source = NULL;
    if (had_threads)
        threads_limit_idle();
    memory_cache_within(memory_budget());
}

static void stop_innermost(void)
{
    Execution *execution = innermost;

    innermost = execution->outer;
    stop_working(execution);
}

static void stop_all(int code, Datum unused)
{
    while (innermost)
        stop_innermost();
}

static void free_resources(void *argument)
{
    Execution *execution = argument;

    memory_destroy(execution->budget);
    memory_destroy(execution->scratch);
    temp_file_forget(&execution->temp_file);
}

void execution_release(Execution *execution)
{
    if (execution->store)
        tuplestore_end(execution->store);
    temp_file_close(&execution->temp_file);
    free_resources(execution);
    execution->store = NULL;
    execution->budget = execution->scratch = NULL;
    execution->result = execution->wanted = NULL;
}

static int threads_wanted(const Sides *sides)
{
    double most = 0;

    for (int side = 0; side < list_length(sides->plan->sides); side++) {
        const SideRows *rows = sides->rows[side];

        most = Max(most, rows->child ? side_row_count(rows) / MIN_ROWS_PER_THREAD
                                     : (double)rows->pages / MIN_PAGES_PER_THREAD);
        /* Parallel workers take the place of threads, and a table's setting may ask for them. */
        if (sides->plan->may_use_workers)
            most = Max(most, scan_worker_limit(rows->members, rows->member_count, INT_MAX));
    }
    return (int)Min(max_query_threads(), 1 + most);
}

/* Cached blocks may fill the budget and half of what it sets aside; malloc needs the rest. */
void limit_block_cache(size_t other_bytes)
{
    size_t most = (memory_budget() + get_hash_memory_limit() * max_query_threads()) / 2 +
                  extra_memory_pool().size;

    memory_cache_within(most - Min(most, other_bytes));
}

static void start_memory(Execution *execution)
{
    size_t budget = memory_budget();
    MemoryPool pool = extra_memory_pool();

    execution->budget =
        memory_create_budget(budget - Min(budget, execution->bytes_elsewhere), pool);
    execution->scratch = memory_create(SIZE_MAX / 2);
    if (!execution->budget || !execution->scratch)
        raise_lack_of_memory(execution);
    limit_block_cache(0);
}

static unsigned answer_rows(Execution *execution)
{
    const Builder *main = execution->query->main;

    execution->result = run_into_sink(execution, side_source(execution, PROBE_SIDE), main,
                                      main->program.sink.key_words ? &sort_sink : &row_sink);
    if (execution->query->windows && !execution->result->failure)
        execution->result = compute_windows(execution, execution->result);
    return execution->result->failure;
}

/* A subquery's result must leave most of the budget to the blocks that read it. */
static unsigned keep_only_result(Execution *execution)
{
    SinkState *result = execution->result;

    free_tables(execution);
    if (execution->query->compilation.is_subquery && !sink_is_stored(result) &&
        sink_bytes(result) > 2 * MIN_THREAD_BYTES &&
        sink_bytes(result) > memory_available(execution->budget) / 2)
        sink_compress(result);
    memory_repay(execution->budget);
    return result->failure;
}

static unsigned work(Execution *execution)
{
    double started = clock_seconds();

    start_team(execution, threads_wanted(execution->sides));
    start_memory(execution);
    execution->report->threads = team_size(execution->team);

    Phase outer = phase_enter(PHASE_BUILDING);
    unsigned failure = prepare_tables(execution);

    phase_enter(PHASE_FINISHING);

    execution->prepared = true;
    execution->report->materialize_seconds += clock_seconds() - started;
    if (!failure)
        failure = terminal_has_groups(execution->query->compilation.plan->terminal)
                      ? answer_groups(execution)
                      : answer_rows(execution);
    if (!failure)
        failure = keep_only_result(execution);
    phase_enter(outer);
    if (failure & FAILURE_MEMORY)
        raise_lack_of_memory(execution);
    temp_file_account(&execution->temp_file, true);
    note_peak_memory(execution, NULL);
    execution->report->spilled |= execution->temp_file.accounted > 0;
    return failure;
}

/* PG_FINALLY misses a FATAL error. Exit callbacks are few, so nested executions share one. */
unsigned execution_run(Execution *execution)
{
    volatile unsigned failure = 0;

    execution->on_reset = (MemoryContextCallback){free_resources, execution};
    MemoryContextRegisterResetCallback(CurrentMemoryContext, &execution->on_reset);
    if (!innermost)
        before_shmem_exit(stop_all, 0);
    execution->outer = innermost;
    innermost = execution;
    PG_TRY();
    {
        failure = work(execution);
    }
    PG_FINALLY();
    {
        assert(innermost == execution);
        stop_innermost();
        if (!innermost)
            cancel_before_shmem_exit(stop_all, 0);
    }
    PG_END_TRY();
    return failure;
}
