/*
 * The host (CPU) arm: claims pages a cache segment at a time and hands them to the team as morsels.
 * When the feed is full or no pages are left, the backend's thread runs morsels too.
 */
#include "postgres.h"

#include <assert.h>

#include "miscadmin.h"

#include "executor/arms.h"

static void launch(SplitArm *arm, const ArmInput *input)
{
    HostArm *host = (HostArm *)arm;
    PassContext *pass = host->feed.pass;
    HostJob *job = host_job_create(input->query, job_resources(pass->execution, pass->workspace));

    host->input = *input;
    feed_start(&host->feed, pass, job);
}

static bool has_pages(HostArm *host)
{
    const PageScan *scan = host->feed.pass->execution->scan;
    Claims *claims = host->input.claims;

    if (row_source_len(host->feed.unread) > 0)
        return true;
    if (claims->front == claims->back || host->feed.dropped)
        return false;
    host->feed.unread =
        claims_take(claims, host->input.end,
                    host->input.end == CLAIM_FRONT
                        ? page_scan_segment_stop(scan, claims->front) - claims->front
                        : claims->back - page_scan_segment_start(scan, claims->back - 1));
    return true;
}

static ArmProgress advance(SplitArm *arm)
{
    HostArm *host = (HostArm *)arm;
    Feed *feed = &host->feed;
    Team *team = feed->pass->execution->team;

    if (!feed->job) {
        host->partial = (Partial){.failure = FAILURE_MEMORY};
        return ARM_DONE;
    }
    CHECK_FOR_INTERRUPTS();

    bool busy = team_retire(team);

    if (host_job_failure(feed->job))
        feed_drop(feed);
    while (feed_has_room(feed) && has_pages(host))
        feed_read(feed);
    if (!feed_is_empty(feed))
        return feed_resume(feed) || team_run_queued_task(team) || busy ? ARM_BUSY : ARM_WAITING;
    host->partial = host_job_finish(feed->job);
    feed->job = NULL;
    return ARM_DONE;
}

static void abandon(SplitArm *arm)
{
    Feed *feed = &((HostArm *)arm)->feed;

    if (feed->job)
        host_job_fail(feed->job, FAULT_UNFIT);
    feed_drop(feed);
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
    if (host->feed.job)
        host_job_finish(host->feed.job);
}
