/*
 * The device (GPU) arm: claims from the front of the source (device_claims.c) and submits the
 * morsels to the GPU service, which runs a job for each of the pipeline's sinks.
 */
#include "postgres.h"

#include "executor/arms.h"
#include "executor/kept_tables.h"
#include "host/combine.h"
#include "settings.h"

/* The partial is not the only thing in the budget, and may be copied once it is merged. */
#define PARTIALS_PER_BUDGET 2
#define MIN_PARTIAL_BYTES ((size_t)1 << 20)
/* Opening a job takes the backend about a twentieth of this, so a shorter scan is left to the host.
 */
#define MIN_HOST_SECONDS 0.002

/* What all the jobs can say together. The first also speaks for the columns, which they share. */
typedef struct DeviceProgress {
    DeviceJobState state;
    const char *breakage;
    int64 batches_done;
} DeviceProgress;

static Execution *execution_of(const DeviceArm *device)
{
    return device->feed.pass->execution;
}

static DeviceReport *report_of(const DeviceArm *device)
{
    return &device->feed.pass->pipeline->report->device;
}

/* A follow-up needs all the sink's rows, so this pass must be the only one that adds any. */
static bool fills_sinks_alone(const PassContext *pass)
{
    const Program *program = pass->pass.program;

    for (int join = 0; join < program->join_count; join++) {
        if (hash_join_marks_matches(program->joins[join].kind))
            return false;
    }
    return !pass->partition;
}

static void open_jobs(DeviceArm *device)
{
    const PassContext *pass = device->feed.pass;
    Execution *execution = pass->execution;
    const List *programs = device->input.query;
    size_t share =
        memory_available(execution->budget) / PARTIALS_PER_BUDGET / list_length(programs);
    ListCell *program;
    ListCell *sink;

    device->started = clock_seconds();
    forboth (program, programs, sink, pass->pipeline->sinks) {
        DeviceJob *job = device_job_open(lfirst(program), Max(share, MIN_PARTIAL_BYTES));

        execution->device_jobs[execution->device_job_count++] = job;
        if (fills_sinks_alone(pass))
            device->finishes[foreach_current_index(program)] =
                card_finish_begin(execution, lfirst(sink), job);
    }
    if (device->input.shared)
        device_claims_offer(&device->claims, execution->device_jobs[0]);
    device->digests = digest_tables(execution, pass->pass.program);
}

static void launch(SplitArm *arm, const ArmInput *input)
{
    DeviceArm *device = (DeviceArm *)arm;

    device->input = *input;
    device->claims.first = input->claims->front;
    feed_start(&device->feed, device->feed.pass, NIL);
    device->feed.pass->may_open_device =
        input->shared && !split_settings.force && device->claims.advice.share == 0;
    if (!device->feed.pass->may_open_device)
        open_jobs(device);
}

/* A job that finishes with a failure ends the others too. */
static DeviceProgress poll_jobs(DeviceArm *device)
{
    const Execution *execution = execution_of(device);
    DeviceProgress all = {.batches_done = INT64_MAX};
    int finished = 0;

    for (int i = 0; i < execution->device_job_count; i++) {
        DeviceJob *job = execution->device_jobs[i];
        DeviceJobState state = device_job_poll(job);

        if (state == DEVICE_BROKEN)
            return (DeviceProgress){DEVICE_BROKEN, pstrdup(device_job_error(job))};
        if (state == DEVICE_FINISHED && device_job_summary(job).failure)
            return (DeviceProgress){DEVICE_FINISHED};
        finished += state == DEVICE_FINISHED;
        all.batches_done = Min(all.batches_done, device_job_batches_done(job));
    }
    all.state = finished == execution->device_job_count ? DEVICE_FINISHED : DEVICE_RUNNING;
    device_claims_note_resident(&device->claims, device_job_resident(execution->device_jobs[0]));
    if (device->has_all_batches && !device->scanned &&
        all.batches_done >= list_length(device->claims.batch_stops))
        device->scanned = clock_seconds();
    return all;
}

static Value device_string(const void *strings, int64 number)
{
    return ((const Value *)strings)[number];
}

/* A result that has both arms' rows `is_whole`: its groups need no merge, and have no order. */
static Partial take_result(const Execution *execution, DeviceJob *job, SinkState *sink,
                           bool is_whole)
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
    if (layout->terminal == TERMINAL_ORDERED_GROUPS && !is_whole)
        partial = combine_key_runs(layout, result.records, execution->team, 0, execution->budget);
    else if (!records_append_run(&partial.records, result.records, execution->budget))
        partial.failure = FAILURE_MEMORY;
    memcpy((void *)partial.matched, (void *)result.matched, sizeof partial.matched);
    return partial;
}

static void close_jobs(SplitArm *arm)
{
    DeviceArm *device = (DeviceArm *)arm;
    Execution *execution = execution_of(device);
    DeviceReport *report = report_of(device);

    for (int i = 0; i < execution->device_job_count; i++) {
        DeviceUsage usage = device_job_usage(execution->device_jobs[i]);
        ResultSummary summary = device_job_summary(execution->device_jobs[i]);

        report->batches += usage.batches;
        report->records_sent += usage.records_sent;
        report->table_bytes_sent += usage.table_bytes_sent;
        report->table_bytes_kept += usage.table_bytes_kept;
        report->records_received += (int64)summary.record_count;
        report->kernel_seconds += (double)summary.kernel_nanoseconds / 1e9;
        device->feed.pass->pipeline->report->kernel_uses |= summary.kernel_uses;
    }
    feed_drop(&device->feed);
    close_device_jobs(execution);
}

static ArmProgress end_with(DeviceArm *device, unsigned failure)
{
    device->partial.failure |= failure;
    close_jobs(&device->arm);
    return ARM_DONE;
}

/* The card has merged the host's groups into its own, so the host's fork is emptied. */
static void take_whole_result(DeviceArm *device, int sink)
{
    PassContext *pass = device->feed.pass;
    Execution *execution = pass->execution;
    DeviceJob *job = execution->device_jobs[sink];
    FollowUp *follow_up = card_finish_follow_up(device->finishes[sink]);
    SinkState *fork = list_nth(device->partial.sinks, sink);

    if (device->host->partial.sinks) {
        ListCell *host = list_nth_cell(device->host->partial.sinks, sink);

        sink_free(lfirst(host));
        if (!(lfirst(host) = sink_fork(follow_up->sink)))
            raise_lack_of_memory(execution);
    }
    card_finish_report(device->finishes[sink], report_of(device));
    if (!follow_up->totals)
        return add_to_fork(pass, &device->partial, sink, take_result(execution, job, fork, true));

    SinkState *totals = follow_up->result =
        begin_sink(execution, &group_sink, &follow_up->totals->program.sink);

    add_to_fork(pass, &device->partial, sink, partial_empty(&fork->layout, 0));
    sink_add(totals, take_result(execution, job, totals, true));
    sink_finalize(totals);
    totals->origin = pass->pipeline->report;
    device->partial.failure |= totals->failure;
    pass->pipeline->report->result_rows += (int64)sink_rows(totals);
}

/* The card cannot spill. Where its partial outgrows the budget, the host takes over its rows. */
static ArmProgress take_results(DeviceArm *device)
{
    PassContext *pass = device->feed.pass;
    const Execution *execution = pass->execution;
    unsigned failure = 0;

    for (int i = 0; i < execution->device_job_count; i++)
        failure |= device_job_summary(execution->device_jobs[i]).failure;
    if (failure == FAILURE_MEMORY) {
        pass->pipeline->overflows_device = true;
        return ARM_BROKEN;
    }
    if (failure)
        return end_with(device, failure & ~FAILURE_MEMORY);
    device->partial = fork_sinks(pass);
    for (int i = 0; i < execution->device_job_count; i++) {
        if (card_finish_has_all_rows(device->finishes[i]))
            take_whole_result(device, i);
        else
            add_to_fork(pass, &device->partial, i,
                        take_result(execution, execution->device_jobs[i],
                                    list_nth(device->partial.sinks, i), false));
    }
    return end_with(device, 0);
}

/* One job at a time, so that the later ones find what the first has sent. */
static TableTransfer send_tables(const DeviceArm *device)
{
    const Execution *execution = execution_of(device);
    TableTransfer transfer = TABLES_SENT;

    for (int i = 0; i < execution->device_job_count && transfer == TABLES_SENT; i++)
        transfer = device_job_send_tables(execution->device_jobs[i], device->digests);
    return transfer;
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

    for (int i = 0; i < execution->device_job_count; i++) {
        if (morsel->listed.manifest)
            device_job_submit_range(execution->device_jobs[i], morsel->listed);
        else
            device_job_submit(execution->device_jobs[i], morsel->spans, morsel->span_count);
    }
    device->claims.batch_stops =
        lappend(device->claims.batch_stops,
                DatumGetPointer(morsel->has_more ? morsel->first_page : morsel->stop_page));
    feed_take(&device->feed);
}

static bool has_rows(DeviceArm *device, DeviceProgress progress)
{
    if (row_source_len(device->feed.unread) == 0)
        device->feed.unread = device_claims_take(&device->claims, progress.batches_done);
    return row_source_len(device->feed.unread) > 0;
}

/* Asks each job for its result, once it has any follow-up. */
static void finish_jobs(DeviceArm *device)
{
    const Execution *execution = execution_of(device);
    const HostArm *host = device->host;
    bool host_is_working = host->feed.jobs != NIL;

    for (int i = 0; i < execution->device_job_count; i++) {
        CardFinish *finish = device->finishes[i];
        double before = clock_seconds();

        if (device->is_finished[i] || (finish && !device->scanned))
            continue;
        device->is_finished[i] =
            !finish || card_finish_advance(finish,
                                           host->partial.sinks && !host_is_working
                                               ? list_nth(host->partial.sinks, i)
                                               : NULL,
                                           host_is_working);
        if (card_finish_has_all_rows(finish)) {
            device->merging = device->merging ? device->merging : before;
            device->merged = clock_seconds();
        }
        if (device->is_finished[i])
            device_job_finish(execution->device_jobs[i]);
    }
}

/*
 * Without a history, the host's first rows show whether the scan is long enough. Those that it has
 * claimed give a lower bound on its time, and those that it has finished an upper one.
 */
static ArmProgress consider_opening(DeviceArm *device)
{
    const Claims *claims = device->input.claims;
    double rows = (double)row_source_len(claims->rows);
    double claimed = (double)(claims->rows.stop - claims->back);
    double pace = rows * (clock_seconds() - device->host->started) / MIN_HOST_SECONDS;
    bool is_short = 2 * claimed > rows || (double)device->host->feed.pages > pace;

    if (!is_short && (claimed == 0 || claimed > pace))
        return ARM_WAITING;
    device->feed.pass->may_open_device = false;
    if (is_short) {
        report_of(device)->why_unused = "the scan is too short";
        return end_with(device, 0);
    }
    open_jobs(device);
    return ARM_BUSY;
}

/* Submits what it can of the rows. ARM_DONE if it will have none, or if some have failed. */
static ArmProgress send_rows(DeviceArm *device, DeviceProgress progress)
{
    Feed *feed = &device->feed;
    Execution *execution = execution_of(device);
    TableTransfer transfer = send_tables(device);
    bool is_ready = transfer == TABLES_SENT;
    bool busy = team_retire(execution->team) || transfer == TABLES_GOING;

    busy |= feed_resume(feed);
    while (is_ready && feed_has_room(feed) && has_rows(device, progress))
        feed_read(feed);
    for (const Morsel *morsel; (morsel = feed_peek(feed)) && jobs_have_room(execution);
         busy = true) {
        if (morsel->failure)
            return end_with(device, morsel->failure);
        submit(device, morsel);
    }
    if (!feed_is_empty(feed))
        return team_run_queued_task(execution->team) || busy ? ARM_BUSY : ARM_WAITING;
    if (device_claims_may_grow(&device->claims, progress.batches_done, is_ready))
        return busy ? ARM_BUSY : ARM_WAITING;
    if (device->claims.batch_stops == NIL) {
        if (device->claims.resident_stop == device->claims.first)
            report_of(device)->why_unused = "the table is not yet resident";
        return end_with(device, 0);
    }
    device->has_all_batches = true;
    finish_jobs(device);
    return ARM_BUSY;
}

static ArmProgress advance(SplitArm *arm)
{
    DeviceArm *device = (DeviceArm *)arm;

    if (!device->started)
        return consider_opening(device);

    DeviceProgress progress = poll_jobs(device);

    serve_threads();
    if (progress.state == DEVICE_FINISHED)
        return take_results(device);
    if (progress.state == DEVICE_BROKEN) {
        device->breakage = progress.breakage;
        return ARM_BROKEN;
    }
    if (!device->has_all_batches)
        return send_rows(device, progress);
    finish_jobs(device);
    return ARM_WAITING;
}

DeviceArm *device_arm_create(PassContext *pass, HostArm *host)
{
    DeviceArm *device = palloc(sizeof *device);

    *device = (DeviceArm){.arm = {pass->source->ops->device_granularity, launch, advance,
                                  close_jobs, &device->partial},
                          .feed.pass = pass,
                          .host = host,
                          .claims = {pass->source, &device->input, .resident_stop = -1}};
    return device;
}

bool device_arm_may_gain(DeviceArm *device)
{
    if (split_settings.device_share < 0)
        device->claims.advice = share_history_advise(device_history_key(device->feed.pass));
    if (device->claims.advice.skips_device)
        report_of(device)->why_unused = "it has been slower than the CPU alone";
    return !device->claims.advice.skips_device;
}

void device_arm_end(const DeviceArm *device, const SplitExecution *split)
{
    if (!device->input.shared || ((const ArmPartial *)split->result)->failure ||
        (!split->takeover && split->device_rows == 0))
        return;
    share_history_note(
        device_history_key(device->feed.pass),
        (SplitOutcome){.is_taken_over = split->takeover != TAKEOVER_NONE,
                       .device_rows = split->device_rows,
                       .host_rows = split->host_rows,
                       .resident_rows = device->claims.resident_stop - device->claims.first,
                       .device_seconds = device->scanned - device->started,
                       .host_seconds = split->host_seconds,
                       .merge_seconds = split->merge_seconds + device->merged - device->merging,
                       .wall_seconds = split->wall_seconds - split->materialize_seconds});
}
