/*
 * A parallel worker scans the ranges that it takes from the queue, through a feed like an arm's. It
 * has no program to run: it sends each decoded morsel to the leader.
 */
#include "postgres.h"

#include <time.h>

#include "access/table.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/ipc.h"
#include "tcop/tcopprot.h"
#include "utils/snapmgr.h"

#include "executor/arms.h"
#include "executor/parallel/description.h"
#include "executor/parallel/exchange.h"
#include "executor/parallel/worker.h"
#include "settings.h"

/* Morsels that wait for a worker's few threads would be better left to another process. */
#define MORSELS_PER_THREAD 2
/* Only in case a wait for something else has reset the latch. */
#define MAX_WAIT_MILLISECONDS 20

/* Threads point into it, so it is not on the stack. */
typedef struct Worker {
    WorkerSetup *setup;
    Exchange *exchange;
    DescribedScan described;
    PageScan *scan;
    Execution execution; /* only its team and its memory */
    PassContext pass;
    Feed feed;
} Worker;

static void check_interrupts(void)
{
    CHECK_FOR_INTERRUPTS();
}

static void wait_for_threads(int descriptor)
{
    exchange_wait(descriptor, MAX_WAIT_MILLISECONDS);
}

static void begin_scan(Worker *worker)
{
    Execution *execution = &worker->execution;
    ScanRequest *request = &worker->described.request;

    execution->team =
        team_create(worker->setup->threads - 1, (TeamLeader){check_interrupts, wait_for_threads});
    execution->budget = memory_create_budget(worker->setup->budget, (MemoryPool){0});
    execution->scratch = memory_create(SIZE_MAX / 2);
    if (!execution->team || !execution->budget || !execution->scratch)
        raise_lack_of_memory(execution);
    memory_cache_within(worker->setup->budget);
    request->snapshot = GetActiveSnapshot();
    request->threads = team_size(execution->team);
    request->columns.allowance = worker->setup->allowance;
    request->columns.resources =
        (JobResources){execution->team, execution->budget, execution->scratch,
                       .batch_rows = split_settings.batch_rows};
    worker->scan = page_scan_begin(request);
    page_scan_share_clock(worker->scan, &worker->setup->clock_steps);
    worker->pass = (PassContext){execution, .source = page_scan_source(worker->scan)};
    feed_start(&worker->feed, &worker->pass, NIL);
    worker->feed.cuts_slow_morsels = worker->setup->expects_late_columns;
}

/* The threads stop before an error releases the pages that they read. */
static void abort_scan(int code, Datum argument)
{
    Worker *worker = (Worker *)DatumGetPointer(argument);

    team_destroy(worker->execution.team);
    if (worker->scan)
        page_scan_abort(worker->scan);
}

/* Of many partitions, a worker may meet only a few. */
static void open_table_at(Worker *worker, int64 page)
{
    int number = page_scan_member_at(worker->scan, page);
    ScanMember *member = &worker->described.members[number];

    if (!member->relation)
        member->relation = table_open(worker->described.tables[number], AccessShareLock);
}

static bool has_pages(Worker *worker)
{
    Feed *feed = &worker->feed;
    int threads = team_size(worker->execution.team);

    if (feed->morsel_count >= MORSELS_PER_THREAD * threads)
        return false;
    if (row_source_len(feed->unread) > 0)
        return true;
    if (feed_has_backlog(feed, threads, worker->setup->expects_late_columns))
        return false;
    feed->unread = exchange_pop(worker->exchange);
    if (row_source_len(feed->unread) == 0)
        return false;
    open_table_at(worker, feed->unread.start);
    return true;
}

static bool send_morsel(Worker *worker)
{
    const Morsel *morsel = feed_peek(&worker->feed);

    if (!morsel || !exchange_send(worker->exchange, morsel, worker->described.request.columns.count,
                                  worker->setup->allowance, memory_used(worker->execution.budget)))
        return false;
    feed_take(&worker->feed);
    return true;
}

static void scan_ranges(Worker *worker)
{
    Team *team = worker->execution.team;
    Feed *feed = &worker->feed;

    while (!exchange_is_cancelled(worker->exchange) &&
           !(feed_is_empty(feed) && exchange_is_drained(worker->exchange))) {
        bool busy = team_retire(team);

        CHECK_FOR_INTERRUPTS();
        while (send_morsel(worker))
            busy = true;
        while (has_pages(worker))
            feed_read(feed);
        if (feed_resume(feed) || team_run_queued_task(team) || busy)
            continue;

        int threads = worker->pass.tasks ? team_prepare_wait(team) : -1;

        if (!worker->pass.tasks || threads >= 0)
            wait_for_threads(threads);
    }
}

static void end_scan(Worker *worker)
{
    const DescribedScan *described = &worker->described;

    page_scan_end(worker->scan);
    for (int i = 0; i < described->request.member_count; i++) {
        if (described->members[i].relation)
            table_close(described->members[i].relation, NoLock);
    }
    exchange_detach(worker->exchange);
}

void split_exec_scan_worker(dsm_segment *segment, shm_toc *contents)
{
    Worker *worker = palloc0(sizeof *worker);

    debug_query_string = shm_toc_lookup(contents, KEY_QUERY_TEXT, false);
    pgstat_report_activity(STATE_RUNNING, debug_query_string);
    InstrStartParallelQuery();
    worker->setup = shm_toc_lookup(contents, KEY_SETUP, false);
    worker->exchange = exchange_attach(shm_toc_lookup(contents, KEY_EXCHANGE, false), segment);
    worker->described = description_read(shm_toc_lookup(contents, KEY_DESCRIPTION, false));
    PG_ENSURE_ERROR_CLEANUP(abort_scan, PointerGetDatum(worker));
    {
        begin_scan(worker);
        scan_ranges(worker);
    }
    PG_END_ENSURE_ERROR_CLEANUP(abort_scan, PointerGetDatum(worker));
    team_destroy(worker->execution.team);
    end_scan(worker);

    WorkerUsage *usage = &worker->setup->usages[ParallelWorkerNumber];

    InstrEndParallelQuery(&usage->buffers, &usage->wal);
    usage->cpu_seconds = (double)clock() / CLOCKS_PER_SEC;
}
