/*
 * The host (CPU) arm: claims a segment of the source at a time and hands it to the team as morsels.
 * When the feed is full or nothing is left to claim, the backend's thread runs morsels too.
 */
#include "postgres.h"

#include <assert.h>

#include "executor/arms.h"
#include "executor/parallel/leader.h"

/*
 * A manifest's entries are claimed several at a time, to save the backend work: as many as a thread
 * runs in this time, and fewer near the end.
 */
#define SECONDS_PER_CLAIM 100e-6
#define MIN_CLAIMS_PER_THREAD 8
/* A loop's threads all wait for its last segment. */
#define MIN_LOOP_SEGMENTS_PER_THREAD 4

static void launch(SplitArm *arm, const ArmInput *input)
{
    HostArm *host = (HostArm *)arm;
    PassContext *pass = host->feed.pass;
    List *jobs = NIL;
    ListCell *program;
    ListCell *sink;

    host->input = *input;
    host->started = clock_seconds();
    host->partial = fork_sinks(pass);
    forboth (program, (List *)input->query, sink, host->partial.sinks) {
        JobResources resources = sink_job_resources(lfirst(sink));

        resources.source_rows = pass->source->rows;
        jobs = lappend(jobs, host_job_create(lfirst(program), resources));
        if (!llast(jobs))
            raise_lack_of_memory(pass->execution);
    }
    feed_start(&host->feed, pass, jobs);
    pass->leader = host->leader = leader_begin(host);
}

/* A long run of cached segments, unless the device or parallel workers need the backend meanwhile.
 */
static RowSource claim_for_loop(const HostArm *host, int64 offset)
{
    const PassContext *pass = host->feed.pass;
    const Claims *claims = host->input.claims;
    int64 least =
        (int64)MIN_LOOP_SEGMENTS_PER_THREAD * SEGMENT_PAGES * team_size(pass->execution->team);

    if (!pass->source->ops->run_at || pass->execution->device_job_count > 0 ||
        leader_awaits_workers(host->leader) || pass->may_open_device)
        return row_range(0, 0);

    RowSource run =
        pass->source->ops->run_at(pass->source, offset, row_range(claims->front, claims->back))
            .pages;

    return row_source_len(run) >= least ? run : row_range(0, 0);
}

static RowSource next_claim(const HostArm *host)
{
    Source *source = host->feed.pass->source;
    const Claims *claims = host->input.claims;
    bool from_front = host->input.end == CLAIM_FRONT;
    int64 offset = from_front ? claims->front : claims->back - 1;
    RowSource whole = claim_for_loop(host, offset);

    if (row_source_len(whole) > 0)
        return whole;

    int threads = team_size(host->feed.pass->execution->team);
    double speed = (double)host->feed.pages / threads /
                   Max(clock_seconds() - host->started, SECONDS_PER_CLAIM);
    int64 most = Min((int64)Min(speed * SECONDS_PER_CLAIM, MAX_TASK_PAGES),
                     (claims->back - claims->front) / MIN_CLAIMS_PER_THREAD / threads);
    RowSource within = from_front ? row_range(offset, offset + most)
                                  : row_range(claims->back - most, claims->back);
    ListedRun run = source->ops->run_at && most > SEGMENT_PAGES
                        ? source->ops->run_at(source, offset, within)
                        : (ListedRun){0};

    return run.range.manifest ? run.pages : source->ops->claim_at(source, offset);
}

RowSource host_arm_claim(HostArm *host)
{
    Claims *claims = host->input.claims;

    if (claims->front == claims->back)
        return row_range(0, 0);

    RowSource next = next_claim(host);

    return claims_take(claims, host->input.end,
                       host->input.end == CLAIM_FRONT ? next.stop - claims->front
                                                      : claims->back - next.start);
}

static bool has_rows(HostArm *host)
{
    Feed *feed = &host->feed;

    if (row_source_len(feed->unread) == 0 && !feed->dropped)
        feed->unread = host->leader ? leader_next_range(host->leader) : host_arm_claim(host);
    return row_source_len(feed->unread) > 0;
}

static unsigned jobs_failure(const Feed *feed)
{
    unsigned failure = 0;
    ListCell *job;

    foreach (job, feed->jobs)
        failure |= host_job_failure(lfirst(job));
    return failure;
}

static void stop_jobs(HostArm *host, unsigned failure)
{
    ListCell *job;

    foreach (job, host->feed.jobs)
        host_job_fail(lfirst(job), failure);
    feed_drop(&host->feed);
    leader_cancel(host->leader);
}

static void finish_jobs(HostArm *host)
{
    List *jobs = host->feed.jobs;
    ListCell *job;

    Phase outer = phase_enter(PHASE_MERGING);

    host->feed.jobs = NIL;
    foreach (job, jobs)
        add_to_fork(host->feed.pass, &host->partial, foreach_current_index(job),
                    host_job_finish(lfirst(job)));
    phase_enter(outer);
}

static ArmProgress advance(SplitArm *arm)
{
    HostArm *host = (HostArm *)arm;
    Feed *feed = &host->feed;
    Team *team = feed->pass->execution->team;

    serve_threads();

    bool busy = team_retire(team);
    unsigned failure = jobs_failure(feed);

    if (failure)
        stop_jobs(host, failure);
    busy |= leader_exchange(host->leader);
    while (feed_has_room(feed) && has_rows(host)) {
        feed_read(feed);
        if (leader_has_delivery(host->leader))
            return ARM_BUSY;
    }
    if (!feed_is_empty(feed) || leader_awaits_workers(host->leader))
        return feed_resume(feed) || team_run_queued_task(team) || busy ? ARM_BUSY : ARM_WAITING;
    finish_jobs(host);
    return ARM_DONE;
}

static void abandon(SplitArm *arm)
{
    stop_jobs((HostArm *)arm, FAULT_UNFIT);
}

HostArm *host_arm_create(PassContext *pass)
{
    HostArm *host = palloc(sizeof *host);

    *host = (HostArm){.arm = {0, launch, advance, abandon, &host->partial}, .feed.pass = pass};
    return host;
}

void host_arm_end(HostArm *host)
{
    assert(host->feed.pass->tasks == 0);
    leader_end(host->leader);
    finish_jobs(host);
}
