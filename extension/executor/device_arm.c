/*
 * The device (GPU) arm: claims from the front of the source and submits the morsels to the GPU
 * service, which runs a job for each of the pipeline's sinks.
 *
 * With split_exec.device_share set, it sends whatever it is given. Otherwise it claims only
 * segments that are already in GPU memory, since the host finishes rows sooner than they can be
 * sent.
 */
#include "postgres.h"

#include "executor/arms.h"
#include "host/combine.h"

/* The partial is not the only thing in the budget, and may be copied once it is merged. */
#define PARTIALS_PER_BUDGET 2
#define MIN_PARTIAL_BYTES ((size_t)1 << 20)

/* What all the jobs can say together. The first also speaks for the columns, which they share. */
typedef struct DeviceProgress {
    DeviceJobState state;
    const char *breakage;
    int64 batches_done;
    int resident;
} DeviceProgress;

static Execution *execution_of(const DeviceArm *device)
{
    return device->feed.pass->execution;
}

static void offer_cached_segments(DeviceArm *device)
{
    Source *source = device->feed.pass->source;
    const Claims *claims = device->input.claims;
    List *segments = NIL;

    for (int64 page = claims->front; page < claims->back;) {
        const Segment *segment = source->ops->cached_at(source, page);

        if (!segment)
            break;
        page = source->ops->claim_at(source, page).stop;
        segments = lappend(segments, (void *)segment);
        device->offered_stops = lappend(device->offered_stops, DatumGetPointer(page));
    }
    device_job_offer(execution_of(device)->device_jobs[0],
                     segments ? (const Segment *const *)&segments->elements->ptr_value : NULL,
                     list_length(segments));
}

static void launch(SplitArm *arm, const ArmInput *input)
{
    DeviceArm *device = (DeviceArm *)arm;
    Execution *execution = execution_of(device);
    const List *programs = input->query;
    size_t share =
        memory_available(execution->budget) / PARTIALS_PER_BUDGET / list_length(programs);
    ListCell *program;

    device->input = *input;
    device->first_page = input->claims->front;
    feed_start(&device->feed, device->feed.pass, NIL);
    foreach (program, programs) {
        DeviceJob *job = device_job_open(lfirst(program), Max(share, MIN_PARTIAL_BYTES));

        execution->device_jobs[execution->device_job_count++] = job;
    }
    if (input->shared)
        offer_cached_segments(device);
}

/* A job that finishes before it is told to has failed, which ends the others too. */
static DeviceProgress poll_jobs(const DeviceArm *device)
{
    const Execution *execution = execution_of(device);
    DeviceProgress all = {.batches_done = INT64_MAX};
    int finished = 0;

    for (int i = 0; i < execution->device_job_count; i++) {
        DeviceJob *job = execution->device_jobs[i];
        DeviceJobState state = device_job_poll(job);

        if (state == DEVICE_BROKEN)
            return (DeviceProgress){DEVICE_BROKEN, pstrdup(device_job_error(job))};
        if (state == DEVICE_FINISHED && device_job_failure(job))
            return (DeviceProgress){DEVICE_FINISHED};
        finished += state == DEVICE_FINISHED;
        all.batches_done = Min(all.batches_done, device_job_batches_done(job));
    }
    all.state = finished == execution->device_job_count ? DEVICE_FINISHED : DEVICE_RUNNING;
    all.resident = device_job_resident(execution->device_jobs[0]);
    return all;
}

/* The page after the first `count` of the page ranges that end at `stops`. */
static int64 stop_after(const DeviceArm *device, const List *stops, int64 count)
{
    count = Min(count, list_length(stops));
    return count > 0 ? (int64)PointerGetDatum(list_nth(stops, (int)count - 1)) : device->first_page;
}

static bool has_rows(DeviceArm *device, DeviceProgress progress)
{
    const Source *source = device->feed.pass->source;
    Claims *claims = device->input.claims;

    if (row_source_len(device->feed.unread) > 0)
        return true;
    if (claims->front == claims->back)
        return false;

    int64 count = source->ops->claim_at(source, claims->front).stop - claims->front;
    int64 completed =
        stop_after(device, device->batch_stops, progress.batches_done) - device->first_page;

    if (device->input.shared &&
        (claims->front >= stop_after(device, device->offered_stops, progress.resident) ||
         claims_advise(claims, CLAIM_FRONT, completed, count) == 0))
        return false;
    device->feed.unread = claims_take(claims, CLAIM_FRONT, count);
    return true;
}

/*
 * True while unclaimed pages remain and the device has yet to report what is resident, or to finish
 * its batches.
 */
static bool may_claim_more(const DeviceArm *device, DeviceProgress progress)
{
    const Claims *claims = device->input.claims;

    return device->input.shared && claims->front < claims->back &&
           (progress.resident < 0 || progress.batches_done < list_length(device->batch_stops));
}

static Value device_string(const void *strings, int64 number)
{
    return ((const Value *)strings)[number];
}

static Partial take_result(const Execution *execution, DeviceJob *job, SinkState *sink)
{
    const Sink *layout = &sink->layout;
    DeviceResult result = device_job_result(job, execution->budget);
    Partial partial = partial_empty(layout, result.failure);

    if (result.failure)
        return partial;
    sink_renumber(sink, &(Records){layout->record_words, &result.records, 1},
                  (TextLookup){device_string, result.strings});
    if (layout->descends)
        reverse_run(result.records, layout->record_words, (TeamThread){execution->team});
    if (layout->terminal == TERMINAL_ORDERED_GROUPS)
        partial = combine_key_runs(layout, result.records, execution->team, 0, execution->budget);
    else if (!records_append_run(&partial.records, result.records, execution->budget))
        partial.failure = FAILURE_MEMORY;
    memcpy((void *)partial.matched, (void *)result.matched, sizeof partial.matched);
    return partial;
}

static void close_jobs(SplitArm *arm)
{
    feed_drop(&((DeviceArm *)arm)->feed);
    close_device_jobs(execution_of((DeviceArm *)arm));
}

static ArmProgress end_with(DeviceArm *device, unsigned failure)
{
    device->partial.failure |= failure;
    close_jobs(&device->arm);
    return ARM_DONE;
}

/* The card cannot spill. Where its partial outgrows the budget, the host takes over its rows. */
static ArmProgress take_results(DeviceArm *device)
{
    PassContext *pass = device->feed.pass;
    const Execution *execution = pass->execution;
    unsigned failure = 0;

    for (int i = 0; i < execution->device_job_count; i++) {
        failure |= device_job_failure(execution->device_jobs[i]);
        pass->pipeline->report->kernel_uses |= device_job_kernel_uses(execution->device_jobs[i]);
    }
    if (failure == FAILURE_MEMORY) {
        pass->pipeline->overflows_device = true;
        return ARM_BROKEN;
    }
    if (failure)
        return end_with(device, failure & ~FAILURE_MEMORY);
    device->partial = fork_sinks(pass);
    for (int i = 0; i < execution->device_job_count; i++)
        add_to_fork(
            pass, &device->partial, i,
            take_result(execution, execution->device_jobs[i], list_nth(device->partial.sinks, i)));
    return end_with(device, 0);
}

static bool jobs_have_room(const Execution *execution)
{
    for (int i = 0; i < execution->device_job_count; i++) {
        if (!device_job_has_room(execution->device_jobs[i]))
            return false;
    }
    return true;
}

static void submit(DeviceArm *device, const Morsel *morsel)
{
    const Execution *execution = execution_of(device);

    for (int i = 0; i < execution->device_job_count; i++)
        device_job_submit(execution->device_jobs[i], morsel->spans, morsel->span_count);
    device->batch_stops =
        lappend(device->batch_stops,
                DatumGetPointer(morsel->has_more ? morsel->first_page : morsel->stop_page));
    feed_take(&device->feed);
}

static ArmProgress advance(SplitArm *arm)
{
    DeviceArm *device = (DeviceArm *)arm;
    Feed *feed = &device->feed;
    Execution *execution = execution_of(device);
    DeviceProgress progress = poll_jobs(device);

    serve_threads();
    if (progress.state == DEVICE_FINISHED)
        return take_results(device);
    if (progress.state == DEVICE_BROKEN) {
        device->breakage = progress.breakage;
        return ARM_BROKEN;
    }

    bool busy = team_retire(execution->team);

    busy |= feed_resume(feed);
    for (const Morsel *morsel; (morsel = feed_peek(feed)) && jobs_have_room(execution);
         busy = true) {
        if (morsel->failure)
            return end_with(device, morsel->failure);
        submit(device, morsel);
    }
    while (!device->finishing && feed_has_room(feed) && has_rows(device, progress))
        feed_read(feed);
    if (!device->finishing && feed_is_empty(feed) && !may_claim_more(device, progress)) {
        if (device->batch_stops == NIL)
            return end_with(device, 0);
        for (int i = 0; i < execution->device_job_count; i++)
            device_job_finish(execution->device_jobs[i]);
        device->finishing = true;
    }
    return (feed->morsel_count && team_run_queued_task(execution->team)) || busy ? ARM_BUSY
                                                                                 : ARM_WAITING;
}

DeviceArm *device_arm_create(PassContext *pass)
{
    DeviceArm *device = palloc(sizeof *device);

    *device = (DeviceArm){.arm = {pass->source->ops->device_granularity, launch, advance,
                                  close_jobs, &device->partial},
                          .feed.pass = pass};
    return device;
}
