/*
 * The device (GPU) arm: claims pages from the front of the table and submits them to the GPU
 * service.
 *
 * With split_exec.device_share set, it sends whatever pages it is given. Otherwise it claims only
 * segments that are already in GPU memory, since the host finishes rows sooner than they can be
 * sent.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "executor/arms.h"
#include "host/combine.h"

static void offer_cached_segments(DeviceArm *device)
{
    Execution *execution = device->feed.pass->execution;
    const Claims *claims = device->input.claims;
    List *segments = NIL;

    for (int64 page = claims->front; page < claims->back;) {
        const Segment *segment = page_scan_cached_segment(execution->scan, page);

        if (!segment)
            break;
        page = page_scan_segment_stop(execution->scan, page);
        segments = lappend(segments, (void *)segment);
        device->offered_stops = lappend(device->offered_stops, DatumGetPointer(page));
    }
    device_job_offer(execution->device_job,
                     segments ? (const Segment *const *)&segments->elements->ptr_value : NULL,
                     list_length(segments));
}

static void launch(SplitArm *arm, const ArmInput *input)
{
    DeviceArm *device = (DeviceArm *)arm;
    PassContext *pass = device->feed.pass;

    device->input = *input;
    device->first_page = input->claims->front;
    feed_start(&device->feed, pass, NULL);
    pass->execution->device_job =
        device_job_open(input->query, memory_available(pass->workspace->memory));
    if (input->shared)
        offer_cached_segments(device);
}

/* The page after the first `count` of the page ranges that end at `stops`. */
static int64 stop_after(const DeviceArm *device, const List *stops, int64 count)
{
    count = Min(count, list_length(stops));
    return count > 0 ? (int64)PointerGetDatum(list_nth(stops, (int)count - 1)) : device->first_page;
}

static bool has_pages(DeviceArm *device)
{
    const Execution *execution = device->feed.pass->execution;
    const DeviceJob *job = execution->device_job;
    Claims *claims = device->input.claims;

    if (row_source_len(device->feed.unread) > 0)
        return true;
    if (claims->front == claims->back)
        return false;

    int64 count = page_scan_segment_stop(execution->scan, claims->front) - claims->front;
    int64 completed =
        stop_after(device, device->batch_stops, device_job_batches_done(job)) - device->first_page;

    if (device->input.shared &&
        (claims->front >= stop_after(device, device->offered_stops, device_job_resident(job)) ||
         claims_advise(claims, CLAIM_FRONT, completed, count) == 0))
        return false;
    device->feed.unread = claims_take(claims, CLAIM_FRONT, count);
    return true;
}

/*
 * True while unclaimed pages remain and the device has yet to report what is resident, or to finish
 * its batches.
 */
static bool may_claim_more(const DeviceArm *device)
{
    const DeviceJob *job = device->feed.pass->execution->device_job;
    const Claims *claims = device->input.claims;

    return device->input.shared && claims->front < claims->back &&
           (device_job_resident(job) < 0 ||
            device_job_batches_done(job) < list_length(device->batch_stops));
}

static Value device_string(const void *strings, int64 number)
{
    return ((const Value *)strings)[number];
}

static Partial take_result(const PassContext *pass)
{
    const Sink *sink = &pass->program->sink;
    Memory *memory = pass->workspace->memory;
    DeviceResult result = device_job_result(pass->execution->device_job, memory);
    Partial partial = partial_empty(sink, 0);

    if (result.failure)
        return (Partial){.failure = result.failure};
    if (!renumber_strings(sink, result.records, device_string, result.strings,
                          pass->workspace->strings))
        return (Partial){.failure = FAILURE_MEMORY};
    if (sink->terminal == TERMINAL_ORDERED_GROUPS)
        partial = combine_key_runs(sink, result.records, pass->execution->team, 0, memory);
    else if (!records_append_run(&partial.records, result.records, memory))
        partial.failure = FAILURE_MEMORY;
    memcpy((void *)partial.matched, (void *)result.matched, sizeof partial.matched);
    return partial;
}

static void close_job(SplitArm *arm)
{
    Feed *feed = &((DeviceArm *)arm)->feed;

    feed_drop(feed);
    device_job_close(feed->pass->execution->device_job);
    feed->pass->execution->device_job = NULL;
}

static ArmProgress end_with(DeviceArm *device, Partial partial)
{
    device->partial = partial;
    close_job(&device->arm);
    return ARM_DONE;
}

static ArmProgress advance(SplitArm *arm)
{
    DeviceArm *device = (DeviceArm *)arm;
    Feed *feed = &device->feed;
    Execution *execution = feed->pass->execution;
    DeviceJob *job = execution->device_job;
    DeviceJobState state = device_job_poll(job);

    CHECK_FOR_INTERRUPTS();
    if (state == DEVICE_FINISHED)
        return end_with(device, take_result(feed->pass));
    if (state == DEVICE_BROKEN) {
        device->breakage = pstrdup(device_job_error(job));
        return ARM_BROKEN;
    }

    bool busy = team_retire(execution->team);

    busy |= feed_resume(feed);
    for (const Morsel *morsel; (morsel = feed_peek(feed)) && device_job_has_room(job);
         busy = true) {
        if (morsel->failure)
            return end_with(device, (Partial){.failure = morsel->failure});
        device_job_submit(job, morsel->spans, morsel->span_count);
        device->batch_stops =
            lappend(device->batch_stops,
                    DatumGetPointer(morsel->has_more ? morsel->first_page : morsel->stop_page));
        feed_take(feed);
    }
    while (!device->finishing && feed_has_room(feed) && has_pages(device))
        feed_read(feed);
    if (!device->finishing && feed_is_empty(feed) && !may_claim_more(device)) {
        if (device->batch_stops == NIL)
            return end_with(device, (Partial){0});
        device_job_finish(job);
        device->finishing = true;
    }
    return (feed->morsel_count && team_run_queued_task(execution->team)) || busy ? ARM_BUSY
                                                                                 : ARM_WAITING;
}

DeviceArm *device_arm_create(PassContext *pass)
{
    DeviceArm *device = palloc(sizeof *device);

    *device = (DeviceArm){.arm = {DEVICE_GRANULARITY, launch, advance, close_job, &device->partial},
                          .feed.pass = pass};
    return device;
}
