/*
 * The decision is late, and measured. The leader starts alone, and times its morsels. Each time
 * that the backend's time has doubled, it extrapolates to the pages that the cache does not serve,
 * and launches workers if they would pay. So a warm or short scan never has any.
 *
 * From then on it puts those pages in the queue, in ranges that shrink towards the end (guided
 * self-scheduling), and takes its own from there too. It is in parallel mode only within the pass.
 *
 * The costly rows may all be on a few pages. So any process cuts a slow morsel short, and the
 * leader claims its other pages again, to hand them out in smaller ranges.
 */
#include "postgres.h"

#include <assert.h>
#include <math.h>

#include "access/xact.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "port/pg_bitutils.h"
#include "tcop/tcopprot.h"
#include "utils/snapmgr.h"

#include "executor/parallel/description.h"
#include "executor/parallel/exchange.h"
#include "executor/parallel/leader.h"
#include "executor/parallel/worker.h"
#include "split/worker_plan.h"
#include "storage/worker_limit.h"

/* The default parallel_setup_cost stands for 4 ms. */
#define SECONDS_PER_SETUP_COST 4e-6
/* A worker faults in its own mapping of each shared buffer, and copies the columns. */
#define WORKER_SECONDS_PER_PAGE 0.8e-6
#define SECONDS_PER_TABLE_BYTE 1e-9
/* The first estimate waits until the backend has worked for this share of a launch. */
#define FIRST_SAMPLE_SHARE 0.25
#define SAMPLED_SEGMENTS 8

#define MIN_RANGE_PAGES 8
#define MIN_RANGES_PER_PROCESS 3

/* The device's sockets are polled at the first interval, and the workers' fate at the second. */
#define DEVICE_WAIT_MILLISECONDS 1
#define MAX_WAIT_MILLISECONDS 20

struct ScanLeader {
    HostArm *host;
    PageScan *scan;
    int max_workers; /* 0 once it is certain to work alone */
    bool expects_late_columns;
    double next_estimate; /* in seconds of the backend's time */
    double cpu_at_start;
    int64 reads_at_start;
    RowSource claimed;     /* by the arm, and not yet given to anyone */
    int64 cut_range_pages; /* if a slow morsel gave those up, the size for their ranges; else 0 */

    /* Once workers are launched. */
    ParallelContext *context;
    WorkerSetup *setup;
    Exchange *exchange;
    int64 awaited_pages; /* in the queue or with the workers */
    int worker_threads;  /* of all the workers together */
    size_t table_bytes;
    size_t counted_bytes; /* against the budget */
};

static Execution *execution_of(const ScanLeader *leader)
{
    return leader->host->feed.pass->execution;
}

static const ColumnSet *columns_of(const ScanLeader *leader)
{
    return &page_scan_request(leader->scan)->columns;
}

static bool has_late_columns(const ColumnSet *columns, const SplitPlan *plan)
{
    for (int i = 0; i < columns->count; i++) {
        const ColumnRequest *column = &columns->requests[i];

        if (column_is_computed(column) ||
            (column->expression && toast_percent(plan, (const Var *)column->expression) > 0))
            return true;
    }
    return false;
}

static double launch_seconds(void)
{
    return parallel_setup_cost * SECONDS_PER_SETUP_COST;
}

ScanLeader *leader_begin(HostArm *host)
{
    const Execution *execution = host->feed.pass->execution;
    const SplitPlan *plan = execution->sides->plan;
    PageScan *scan = source_page_scan(host->feed.pass->source);

    if (!scan || !plan->may_use_workers)
        return NULL;

    const ScanRequest *request = page_scan_request(scan);
    int limit =
        scan_worker_limit(request->members, request->member_count, team_size(execution->team));

    if (limit == 0 || request->snapshot->snapshot_type != SNAPSHOT_MVCC)
        return NULL;

    ScanLeader *leader = palloc(sizeof *leader);

    *leader = (ScanLeader){host,
                           scan,
                           limit,
                           has_late_columns(&request->columns, plan),
                           FIRST_SAMPLE_SHARE * launch_seconds(),
                           thread_cpu_seconds(),
                           pgBufferUsage.shared_blks_read};
    host->feed.cuts_slow_morsels = leader->expects_late_columns;
    return leader;
}

static int64 pages_left(const ScanLeader *leader)
{
    const Claims *claims = leader->host->input.claims;

    return row_source_len(leader->claimed) + claims->back - claims->front;
}

static PageWork work_at(const ScanLeader *leader, int64 page)
{
    return source_page_work(leader->host->feed.pass->source, page);
}

/* Of the pages that no arm has claimed. */
static double sample_uncached_share(const ScanLeader *leader)
{
    const Claims *claims = leader->host->input.claims;
    int64 pages = claims->back - claims->front;
    int uncached = 0;

    for (int i = 0; i < SAMPLED_SEGMENTS && pages > 0; i++) {
        int64 page = claims->front + pages * (2 * i + 1) / SAMPLED_SEGMENTS / 2;

        uncached += work_at(leader, page) != PAGES_CACHED;
    }
    return (double)uncached / SAMPLED_SEGMENTS;
}

/* Workers would share a wait for the disk. On a busy machine, a wait for a core is no reason. */
static double backend_seconds(const ScanLeader *leader)
{
    double elapsed = leader->host->feed.times.backend;

    return pgBufferUsage.shared_blks_read > leader->reads_at_start
               ? elapsed
               : fmin(elapsed, thread_cpu_seconds() - leader->cpu_at_start);
}

static WorkerPlan plan_for(const ScanLeader *leader, double backend, double pages)
{
    const FeedTimes *times = &leader->host->feed.times;
    double scale = pages / (double)times->pages;
    ScanWork work = {backend * scale, times->decoding * scale, times->running * scale,
                     WORKER_SECONDS_PER_PAGE * pages,
                     launch_seconds() + SECONDS_PER_TABLE_BYTE * (double)leader->table_bytes};

    return plan_workers(work, team_size(execution_of(leader)->team), leader->max_workers);
}

/* As in a stock plan, a launch that is said to be free needs no reason. */
static WorkerPlan choose_plan(const ScanLeader *leader, double backend)
{
    int threads = team_size(execution_of(leader)->team);

    if (launch_seconds() == 0)
        return (WorkerPlan){leader->max_workers, threads / (leader->max_workers + 1)};

    double left = (double)pages_left(leader);

    /* The pages so far say little of slow ones: expect at least as much work again. */
    if (leader->cut_range_pages > 0)
        return plan_for(leader, backend, fmax(left, (double)leader->host->feed.times.pages));

    double claimed = (double)row_source_len(leader->claimed);
    WorkerPlan at_most = plan_for(leader, backend, left);

    return at_most.workers == 0
               ? at_most
               : plan_for(leader, backend,
                          claimed + (left - claimed) * sample_uncached_share(leader));
}

/* The guards' tables get no more shared memory than a stock parallel hash join's. */
static bool may_have_workers(const ScanLeader *leader, int workers)
{
    const ColumnSet *columns = columns_of(leader);

    for (int i = 0; i < columns->count; i++) {
        if (!expression_is_parallel_safe(columns->requests[i].expression))
            return false;
    }
    return leader->table_bytes <= get_hash_memory_limit() * (workers + 1);
}

static void *add_entry(ParallelContext *context, WorkerKey key, size_t size)
{
    void *entry = shm_toc_allocate(context->toc, size);

    shm_toc_insert(context->toc, key, entry);
    return entry;
}

/* Together the workers may take half as much again as the leader's own allowance. */
static void set_up(ScanLeader *leader, WorkerPlan plan)
{
    *leader->setup =
        (WorkerSetup){.threads = plan.threads,
                      .budget = memory_available(execution_of(leader)->budget) / (plan.workers + 1),
                      .allowance = columns_of(leader)->allowance / 2 / plan.workers,
                      .expects_late_columns = leader->expects_late_columns};
    memset(leader->setup->usages, 0, plan.workers * sizeof(WorkerUsage));
    page_scan_share_clock(leader->scan, &leader->setup->clock_steps);
}

/* A worker's snapshot is the one that is active here. */
static void start_context(ScanLeader *leader, const ScanDescription *description, WorkerPlan plan)
{
    const char *text = debug_query_string ? debug_query_string : "";
    size_t sizes[] = {[KEY_SETUP] = sizeof(WorkerSetup) + plan.workers * sizeof(WorkerUsage),
                      [KEY_DESCRIPTION] = description_size(description),
                      [KEY_EXCHANGE] = exchange_size(plan.workers),
                      [KEY_QUERY_TEXT] = strlen(text) + 1};

    EnterParallelMode();

    ParallelContext *context = leader->context =
        CreateParallelContext("split_exec", "split_exec_scan_worker", plan.workers);

    for (int key = KEY_SETUP; key < lengthof(sizes); key++) {
        shm_toc_estimate_chunk(&context->estimator, sizes[key]);
        shm_toc_estimate_keys(&context->estimator, 1);
    }
    PushActiveSnapshot(page_scan_request(leader->scan)->snapshot);
    InitializeParallelDSM(context);
    PopActiveSnapshot();
    if (context->nworkers == 0)
        return;
    leader->setup = add_entry(context, KEY_SETUP, sizes[KEY_SETUP]);
    set_up(leader, plan);
    description_write(description, add_entry(context, KEY_DESCRIPTION, sizes[KEY_DESCRIPTION]));
    leader->exchange = exchange_create(add_entry(context, KEY_EXCHANGE, sizes[KEY_EXCHANGE]),
                                       context->seg, plan.workers);
    memcpy(add_entry(context, KEY_QUERY_TEXT, sizes[KEY_QUERY_TEXT]), text, sizes[KEY_QUERY_TEXT]);
    LaunchParallelWorkers(context);
}

static void work_alone(ScanLeader *leader)
{
    leader->max_workers = 0;
    leader->host->feed.cuts_slow_morsels = false;
}

static void end_context(ScanLeader *leader)
{
    ParallelContext *context = leader->context;

    HandleParallelMessageInterrupt(); /* as in check_workers */
    WaitForParallelWorkersToFinish(context);
    for (int i = 0; i < context->nworkers_launched; i++) {
        WorkerUsage *usage = &leader->setup->usages[i];

        InstrAccumParallelQuery(&usage->buffers, &usage->wal);
        parallel_work_add(usage->cpu_seconds);
    }
    page_scan_share_clock(leader->scan, NULL);
    if (leader->exchange)
        exchange_detach(leader->exchange);
    DestroyParallelContext(context);
    ExitParallelMode();
    leader->context = NULL;
    leader->exchange = NULL;
    work_alone(leader);
}

static void count_memory(ScanLeader *leader, size_t bytes)
{
    Memory *budget = execution_of(leader)->budget;

    memory_uncount(budget, leader->counted_bytes);
    leader->counted_bytes = memory_count(budget, bytes, columns_of(leader)->allowance * 3 / 2);
}

/* The workers have some of the team's cores, and of the budget, while they have pages to scan. */
static void await_pages(ScanLeader *leader, int64 change)
{
    bool had_pages = leader->awaited_pages > 0;

    leader->awaited_pages += change;
    assert(leader->awaited_pages >= 0);
    if (had_pages == (leader->awaited_pages > 0))
        return;
    team_lend_threads(execution_of(leader)->team, had_pages ? 0 : leader->worker_threads);
    count_memory(leader, had_pages ? 0 : leader->table_bytes);
}

static void launch(ScanLeader *leader, const ScanDescription *description, WorkerPlan plan)
{
    PipelineReport *report = leader->host->feed.pass->pipeline->report;

    start_context(leader, description, plan);

    int launched = leader->context->nworkers_launched;

    report->planned_workers = Max(report->planned_workers, plan.workers);
    report->launched_workers = Max(report->launched_workers, launched);
    if (launched == 0)
        return end_context(leader);
    leader->worker_threads = launched * plan.threads;
}

static void consider_workers(ScanLeader *leader)
{
    if (leader->host->feed.times.backend < leader->next_estimate)
        return;
    double backend = backend_seconds(leader);

    if (backend < leader->next_estimate)
        return;
    leader->next_estimate = 2 * backend;
    leader->table_bytes = guard_table_bytes(columns_of(leader));

    WorkerPlan plan = choose_plan(leader, backend);

    if (plan.workers == 0)
        return;
    if (!may_have_workers(leader, plan.workers))
        return work_alone(leader);

    const ScanDescription *description = describe_scan(leader->scan);

    if (description)
        launch(leader, description, plan);
}

/* The morsel may only have waited for a core, so this does not go by its size alone. */
static int64 range_pages_for(const ScanLeader *leader, const CutRange *cut)
{
    return Max(cut->morsel_pages, row_source_len(cut->pages) / (leader->max_workers + 1));
}

static void claim(ScanLeader *leader)
{
    Feed *feed = &leader->host->feed;
    const CutRange *cut = feed->cut_ranges ? linitial(feed->cut_ranges) : NULL;

    leader->claimed = cut ? cut->pages : host_arm_claim(leader->host);
    leader->cut_range_pages = cut ? range_pages_for(leader, cut) : 0;
    feed->cut_ranges = list_delete_first(feed->cut_ranges);
}

static bool has_claim(ScanLeader *leader)
{
    if (row_source_len(leader->claimed) == 0)
        claim(leader);
    return row_source_len(leader->claimed) > 0;
}

static RowSource take_claimed(ScanLeader *leader, int64 pages)
{
    RowSource taken = row_source_slice(leader->claimed, 0, pages);

    leader->claimed.start = taken.stop;
    return taken;
}

/* Ranges are powers of two, so that they leave no slivers of a segment. */
static RowSource take_range(ScanLeader *leader, PageWork work, int64 pages)
{
    int64 rounded = (int64)pg_prevpower2_64(Max(pages, MIN_RANGE_PAGES));

    if (leader->cut_range_pages > 0)
        return take_claimed(leader, leader->cut_range_pages);
    return take_claimed(leader, work == PAGES_DIVISIBLE ? rounded : SEGMENT_PAGES);
}

static bool may_get_pages_back(const ScanLeader *leader)
{
    const Feed *feed = &leader->host->feed;

    return feed->cuts_slow_morsels && (leader->awaited_pages > 0 || !feed_is_empty(feed));
}

/* Stops at pages that the cache serves, which are for the leader's own feed. */
static void fill_queue(ScanLeader *leader)
{
    int processes = leader->context->nworkers_launched + 1;

    while (has_claim(leader)) {
        PageWork work = work_at(leader, leader->claimed.start);

        if (work == PAGES_CACHED || !exchange_has_room(leader->exchange))
            return;

        RowSource range =
            take_range(leader, work, pages_left(leader) / processes / MIN_RANGES_PER_PROCESS);

        exchange_push(leader->exchange, range);
        await_pages(leader, row_source_len(range));
    }
    if (!may_get_pages_back(leader))
        exchange_close(leader->exchange);
}

static bool has_backlog(const ScanLeader *leader)
{
    return feed_has_backlog(&leader->host->feed, team_threads_left(execution_of(leader)->team),
                            leader->expects_late_columns);
}

static RowSource next_range_alone(ScanLeader *leader, PageWork work)
{
    const FeedTimes *times = &leader->host->feed.times;
    /* Late columns may be very slow, and the first estimate should not wait for a whole segment. */
    bool is_sampling =
        leader->expects_late_columns && times->backend < FIRST_SAMPLE_SHARE * launch_seconds();

    if (has_backlog(leader))
        return row_range(0, 0);
    return take_range(leader, work, is_sampling ? times->pages : SEGMENT_PAGES);
}

static RowSource next_range_beside_workers(ScanLeader *leader)
{
    fill_queue(leader);
    if (has_claim(leader) && work_at(leader, leader->claimed.start) == PAGES_CACHED)
        return take_claimed(leader, INT64_MAX);
    if (!parallel_leader_participation || has_backlog(leader))
        return row_range(0, 0);

    RowSource range = exchange_pop(leader->exchange);

    await_pages(leader, -row_source_len(range));
    return range;
}

RowSource leader_next_range(ScanLeader *leader)
{
    if (!leader->exchange) {
        PageWork work = has_claim(leader) && leader->max_workers > 0
                            ? work_at(leader, leader->claimed.start)
                            : PAGES_CACHED;

        if (work != PAGES_CACHED)
            consider_workers(leader);
        if (work == PAGES_CACHED || leader->max_workers == 0)
            return take_claimed(leader, INT64_MAX);
        if (!leader->exchange)
            return next_range_alone(leader, work);
    }
    return next_range_beside_workers(leader);
}

bool leader_exchange(ScanLeader *leader)
{
    if (!leader || !leader->exchange || leader->host->feed.dropped)
        return false;

    Feed *feed = &leader->host->feed;
    bool has_received = false;
    for (Delivery *delivery; (delivery = exchange_receive(leader->exchange)); has_received = true) {
        Morsel *morsel = &delivery->morsel;
        int64 pages = morsel->stop_page - morsel->first_page;

        count_memory(leader, leader->table_bytes + exchange_worker_bytes(leader->exchange));
        await_pages(leader, -pages - morsel->cut_pages);
        feed->pass->pipeline->report->worker_pages += pages;
        page_scan_count_rows(leader->scan, morsel);
        feed_adopt(feed, morsel, delivery->installment, exchange_release);
    }
    fill_queue(leader);
    return has_received;
}

bool leader_has_delivery(const ScanLeader *leader)
{
    return leader && leader->exchange && exchange_has_delivery(leader->exchange);
}

bool leader_awaits_workers(const ScanLeader *leader)
{
    return leader && leader->awaited_pages > 0;
}

void leader_cancel(ScanLeader *leader)
{
    if (!leader || !leader->exchange)
        return;
    exchange_cancel(leader->exchange);
    await_pages(leader, -leader->awaited_pages);
}

/* Raises an error for a worker that will never send what the leader waits for. */
static void check_workers(const ScanLeader *leader)
{
    /* One that failed to start has no range, which matters only if the leader takes none either. */
    if (!parallel_leader_participation)
        WaitForParallelWorkersToAttach(leader->context);
    /* A user's exception block may have caught a worker's error. This finds that it is gone. */
    HandleParallelMessageInterrupt();
}

void leader_wait(const ScanLeader *leader, int threads)
{
    bool has_device = execution_of(leader)->device_job_count > 0;

    serve_threads();
    if (!leader_has_delivery(leader) &&
        !exchange_wait(threads, has_device ? DEVICE_WAIT_MILLISECONDS : MAX_WAIT_MILLISECONDS))
        check_workers(leader);
    serve_threads();
}

void leader_end(ScanLeader *leader)
{
    if (!leader || !leader->context)
        return;
    assert(leader->awaited_pages == 0 && feed_is_empty(&leader->host->feed));
    leader_cancel(leader);
    end_context(leader);
}
