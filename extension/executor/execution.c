/*
 * An execution's resources: its team from the thread pool, its memory budget, and partitioning when
 * the work outgrows that. However it ends, the threads stop before anything is freed.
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
#include "executor/execution.h"
#include "executor/threads.h"
#include "interrupts.h"
#include "settings.h"

/* A further thread must have this much to do, or waking it costs more than it gives. */
#define MIN_PAGES_PER_THREAD 16
#define MAX_PARTITION_BITS 12
/* A signal that comes just before a wait does not end it. */
#define MAX_WAIT_SECONDS 0.02

double clock_seconds(void)
{
    instr_time now;

    INSTR_TIME_SET_CURRENT(now);
    return INSTR_TIME_GET_DOUBLE(now);
}

void raise_out_of_memory(void)
{
    ereport(ERROR, (errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"),
                    errdetail("A split plan could not get memory for its threads.")));
}

void workspaces_close(Execution *execution, WorkspaceUse from)
{
    size_t held = 0;

    for (int use = 0; use < WORKSPACE_COUNT; use++) {
        Memory *memory = execution->workspaces[use].memory;

        if (!memory)
            continue;
        execution->report->peak_bytes =
            Max(execution->report->peak_bytes, held + memory_peak(memory));
        held = execution->budget - memory_available(memory);
        if (use >= (int)from) {
            memory_destroy(memory);
            MemoryContextDelete(execution->workspaces[use].datums);
            execution->workspaces[use] = (Workspace){0};
        }
    }
}

/* A workspace gets what those before it have left of the budget. NULL if that is too little. */
Workspace *workspace_open(Execution *execution, WorkspaceUse use)
{
    Workspace *workspace = &execution->workspaces[use];

    assert(use == WORK_TABLES || workspace[-1].memory);
    workspaces_close(execution, use);
    workspace->datums =
        AllocSetContextCreate(CurrentMemoryContext, "split_exec results", ALLOCSET_SMALL_SIZES);
    workspace->memory = memory_create(use == WORK_TABLES ? execution->budget
                                                         : memory_available(workspace[-1].memory));
    if (!workspace->memory)
        raise_out_of_memory();
    workspace->strings = string_pool_create(workspace->memory);
    return workspace->strings ? workspace : NULL;
}

bool renumber_strings(const Sink *sink, RecordRun run, Value (*string_at)(const void *, int64),
                      const void *from, StringPool *strings)
{
    for (int word = 0; word < sink->record_words; word++) {
        for (size_t i = 0; sink->interned[word] && i < run.count; i++) {
            int64 *number = run_record(run, i, sink->record_words) + word;

            CHECK_FOR_INTERRUPTS();
            if (*number < 0)
                continue;
            *number = string_pool_intern(strings, string_at(from, *number));
            if (*number < 0)
                return false;
        }
    }
    return true;
}

JobResources job_resources(const Execution *execution, const Workspace *workspace)
{
    return (JobResources){execution->team, workspace->memory, execution->scratch,
                          workspace->strings, split_settings.batch_rows};
}

unsigned run_partitioned(Execution *execution,
                         unsigned (*work)(Execution *, SpillPartition, void *context),
                         void *context, bool divisible)
{
    for (SpillPartition partition = {0}; partition.number < (int64)1 << partition.bits;) {
        unsigned failure = work(execution, partition, context);

        if (failure == FAILURE_MEMORY && divisible && partition.bits < MAX_PARTITION_BITS)
            partition = (SpillPartition){partition.bits + 1, 2 * partition.number};
        else if (failure)
            return failure;
        else
            partition.number++;
        execution->report->spilled |= partition.bits > 0;
    }
    return 0;
}

void wait_for_arms(int threads, int device, double seconds)
{
    struct pollfd descriptors[] = {{threads, POLLIN}, {device, POLLIN}};
    struct timespec timeout = {0, (long)(fmin(seconds, MAX_WAIT_SECONDS) * 1e9)};
    static uint32 threads_event;

    CHECK_FOR_INTERRUPTS();
    pgstat_report_wait_start(threads < 0 ? device_wait_event()
                                         : named_wait_event(&threads_event, "SplitExecThreads"));
    ppoll(descriptors, lengthof(descriptors), &timeout, NULL);
    pgstat_report_wait_end();
    CHECK_FOR_INTERRUPTS();
}

static void wait_for_threads(int descriptor)
{
    wait_for_arms(descriptor, -1, INFINITY);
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
    execution->team = team_create(execution->reserved_threads,
                                  (TeamLeader){check_for_interrupts, wait_for_threads});
    if (!execution->team)
        raise_out_of_memory();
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
    device_job_close(execution->device_job);
    if (execution->scan)
        page_scan_abort(execution->scan);
    if (had_threads)
        threads_limit_idle();
    execution->device_job = NULL;
    execution->scan = NULL;
}

/* The executions that are running, innermost first. */
static Execution *innermost;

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

static void free_memory(void *argument)
{
    Execution *execution = argument;

    for (int use = 0; use < WORKSPACE_COUNT; use++) {
        if (execution->workspaces[use].memory)
            memory_destroy(execution->workspaces[use].memory);
    }
    if (execution->scratch)
        memory_destroy(execution->scratch);
}

static int threads_wanted(const Sources *sources)
{
    int64 pages = 0;

    for (int side = 0; side < list_length(sources->plan->sides); side++)
        pages = Max(pages, sources->sides[side].pages);
    return (int)Min(max_query_threads(), 1 + pages / MIN_PAGES_PER_THREAD);
}

static unsigned work(Execution *execution)
{
    double started = clock_seconds();

    start_team(execution, threads_wanted(execution->sources));
    execution->budget = memory_budget(team_size(execution->team));
    memory_cache_within(execution->budget);
    execution->scratch = memory_create(SIZE_MAX / 2);
    if (!execution->scratch)
        raise_out_of_memory();
    if (!workspace_open(execution, WORK_TABLES))
        return FAILURE_MEMORY;

    execution->report->threads = team_size(execution->team);

    unsigned failure = prepare_tables(execution);

    execution->prepared = true;
    execution->report->materialize_seconds += clock_seconds() - started;
    if (failure)
        return failure;
    return terminal_has_groups(execution->query->compilation.plan->terminal)
               ? answer_groups(execution)
               : answer_rows(execution);
}

/* PG_FINALLY misses a FATAL error. Exit callbacks are few, so nested executions share one. */
unsigned execution_run(Execution *execution)
{
    volatile unsigned failure = 0;

    execution->on_reset = (MemoryContextCallback){free_memory, execution};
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
    workspaces_close(execution, WORKSPACE_COUNT);
    return failure;
}
