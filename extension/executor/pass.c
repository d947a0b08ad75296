/*
 * A pass runs a pipeline's program over one source to its end. execute_split divides the source
 * between the arms, and the pipeline's sinks absorb their merged partial.
 */
#include "postgres.h"

#include <assert.h>
#include <math.h>

#include "miscadmin.h"
#include "utils/memutils.h"

#include "budget.h"
#include "executor/arms.h"
#include "executor/parallel/leader.h"
#include "scan_times.h"
#include "settings.h"

/* The backend's text, and its memoized results, may each take a quarter of the budget left. */
#define BACKEND_SHARES_OF_BUDGET 4
/* A scan's time for caching what it does not need: this, and a share of the stock plan's time. */
#define MIN_FILLING_SECONDS 0.002
#define FILLING_SHARE_OF_STOCK 0.3

ArmPartial fork_sinks(const PassContext *pass)
{
    ArmPartial partial = {0};
    ListCell *sink;

    foreach (sink, pass->pipeline->sinks) {
        partial.sinks = lappend(partial.sinks, sink_fork(lfirst(sink)));
        if (!llast(partial.sinks))
            raise_lack_of_memory(pass->execution);
    }
    return partial;
}

/* A match holds whichever arm's partial is used, so the marks of all are united. */
static void take_matches(PassContext *pass, Partial *partial)
{
    for (int join = 0; join < MAX_JOINS; join++) {
        uint8 *restrict all = pass->pipeline->matched[join];
        const uint8 *restrict more = partial->matched[join];

        if (!more)
            continue;
        if (!all) {
            pass->pipeline->matched[join] = partial->matched[join];
        } else {
            EACH_BLOCK (start, count, join_table_of(pass->pass.program, join)->rows,
                        BYTES_BETWEEN_POLLS, serve_threads) {
                for (size_t row = start; row < start + count; row++)
                    all[row] |= more[row];
            }
            memory_free(pass->execution->budget, partial->matched[join]);
        }
        partial->matched[join] = NULL;
    }
}

void add_to_fork(PassContext *pass, ArmPartial *arm, int sink, Partial partial)
{
    SinkState *fork = list_nth(arm->sinks, sink);

    take_matches(pass, &partial);
    sink_add(fork, partial);
    arm->failure |= fork->failure;
}

/* Returns the sinks' failures. */
static unsigned absorb_forks(List *sinks, ArmPartial *arm)
{
    unsigned failure = 0;
    ListCell *sink;
    ListCell *fork;

    forboth (sink, sinks, fork, arm->sinks) {
        sink_absorb(lfirst(sink), lfirst(fork));
        failure |= ((SinkState *)lfirst(sink))->failure;
    }
    arm->sinks = NIL;
    return failure;
}

static void free_forks(ArmPartial *arm)
{
    ListCell *fork;

    foreach (fork, arm->sinks)
        sink_free(lfirst(fork));
}

static void *combine_arms(void *context, void **partials, int count)
{
    ArmPartial *leading = partials[0];
    Phase outer = phase_enter(PHASE_MERGING);
    ListCell *cell;

    for (int i = 1; i < count; i++)
        absorb_forks(leading->sinks, partials[i]);
    foreach (cell, leading->sinks) {
        sink_merge(lfirst(cell));
        leading->failure |= ((SinkState *)lfirst(cell))->failure;
    }
    phase_enter(outer);
    return leading;
}

static bool has_failed(const void *partial)
{
    return ((const ArmPartial *)partial)->failure != 0;
}

static double now(void *context)
{
    return clock_seconds();
}

static void wait_for_progress(void *context, double seconds)
{
    const PassContext *pass = context;
    int threads = pass->tasks ? team_prepare_wait(pass->execution->team) : -1;

    if (pass->tasks && threads < 0)
        return;
    if (leader_awaits_workers(pass->leader))
        leader_wait(pass->leader, threads);
    else
        wait_for_arms(pass->execution, threads, seconds);
}

/* An abandoned arm's tasks still hold their morsels. */
static void await_tasks(PassContext *pass)
{
    while (pass->tasks) {
        if (!team_retire(pass->execution->team) && !team_run_queued_task(pass->execution->team))
            wait_for_progress(pass, INFINITY);
    }
}

static void *materialize_tables(void *context)
{
    PassContext *pass = context;
    ArmPartial *failed = palloc0(sizeof *failed);

    Phase outer = phase_enter(PHASE_BUILDING);

    if (pass->partition)
        failed->failure = load_partition(pass->execution, pass->partition);
    if (!failed->failure)
        load_tables(pass->execution, &pass->pass);
    phase_enter(outer);
    return failed->failure ? failed : NULL;
}

/* Unless its share is set, the device works only on cached segments, which it can keep. */
static bool device_is_wanted(const PassContext *pass)
{
    Source *source = pass->source;
    const Sink *sink = &pass->pass.program->sink;

    if (!pass->execution->report->has_device || pass->pipeline->builder->side != PROBE_SIDE ||
        !source->ops->device_granularity || sink->terminal == TERMINAL_ROWS || sink->keep_ties ||
        list_length(pass->pass.programs) > MAX_DEVICE_JOBS || pass->pipeline->overflows_device)
        return false;
    return split_settings.device_share >= 0 ||
           (source->length > 0 && source->ops->cached_at && source->ops->cached_at(source, 0));
}

/* The released figures are those of the split table. */
static void report_table_pass(Report *report, const Source *source, const SplitExecution *split,
                              const Feed *leading, const Feed *trailing)
{
    report->passes++;
    report->device_share =
        (double)split->device_rows / (double)Max(split->device_rows + split->host_rows, 1);
    report->device_granularity = split->device_granularity;
    report->device_rows = split->takeover ? 0 : leading->rows;
    report->host_rows = trailing->rows + leading->rows - report->device_rows;
    report->cached_pages = trailing->cached_pages + leading->cached_pages;
    report->heap_pages = trailing->pages + leading->pages - report->cached_pages - source->skipped;
}

static void report_pass(const PassContext *pass, const SplitExecution *split,
                        const DeviceArm *device, const HostArm *host, const HostArm *takeover)
{
    const Execution *execution = pass->execution;
    const Feed *leading = split->takeover ? &takeover->feed : &device->feed;
    const Side *side = pass->source->side;
    PipelineReport *pipeline = pass->pipeline->report;
    Report *report = execution->report;

    pipeline->device_rows += split->takeover ? 0 : leading->rows;
    pipeline->host_rows += host->feed.rows + (split->takeover ? leading->rows : 0);
    pipeline->listed_pages += host->feed.listed_pages + leading->listed_pages;
    pipeline->device_seconds += split->device_seconds;
    pipeline->host_seconds += split->host_seconds;
    if (!execution->prepared || pass->pipeline->builder->side != PROBE_SIDE)
        return;
    if (side && !side->child)
        report_table_pass(report, pass->source, split, leading, &host->feed);
    report->device_seconds += split->device_seconds;
    report->host_seconds += split->host_seconds;
    report->overlap_seconds += split->overlap_seconds;
    report->materialize_seconds += split->materialize_seconds;
    report->merge_seconds += split->merge_seconds;
    if (split->takeover && !pass->pipeline->overflows_device)
        report_rerun(report, device->breakage ? RERUN_DEVICE_BROKEN : RERUN_DEVICE_SLOW,
                     "the device's range on the host",
                     device->breakage ? device->breakage : "the device was too slow");
}

static void describe_aggregates(const SplitQuery *query, SplitRequest *request)
{
    List *outputs = query->compilation.plan->outputs;
    SplitAggregate *aggregates = palloc(list_length(outputs) * sizeof *aggregates);

    for (int i = 0; i < list_length(outputs); i++) {
        const Aggregate *aggregate = query->outputs[i].aggregate;

        if (aggregate)
            aggregates[request->aggregate_count++] =
                (SplitAggregate){aggregate->definition->name, aggregate->definition->kind};
    }
    request->aggregates = aggregates;
}

static unsigned run_arms(PassContext *pass)
{
    const Program *program = pass->pass.program;
    HostArm *host = host_arm_create(pass);
    HostArm *takeover = host_arm_create(pass);
    DeviceArm *device = device_arm_create(pass, host);
    MergeRule rule = terminal_rule(program->sink.terminal);
    RowSource tables = row_batch(program->tables, sizeof *program->tables, program->table_count);
    SplitRequest request = {
        .query = pass->pass.programs,
        .rows = row_range(0, pass->source->length),
        .share = split_settings.device_share,
        .merge = &rule,
        .device = device_is_wanted(pass) && device_arm_may_gain(device) ? &device->arm : NULL,
        .host = &host->arm,
        .takeover = &takeover->arm,
        .build_rows = &tables,
        .materialize = materialize_tables,
        .environment = {now, wait_for_progress, pass}};
    SplitExecution split;
    SplitError error;

    rule.combine = combine_arms;
    rule.failed = has_failed;
    if (terminal_has_groups(program->sink.terminal))
        describe_aggregates(pass->execution->query, &request);
    if (!execute_split(&request, &split, &error))
        elog(ERROR, "%s", error.message);
    await_tasks(pass);
    host_arm_end(host);
    host_arm_end(takeover);
    device_arm_end(device, &split);
    report_pass(pass, &split, device, host, takeover);

    ArmPartial *merged = split.result;
    unsigned failure =
        merged->failure ? merged->failure : absorb_forks(pass->pipeline->sinks, merged);

    free_forks(&device->partial);
    free_forks(&host->partial);
    free_forks(&takeover->partial);
    return failure;
}

/* Sends the build rows of a right or full join that matched nothing through the later stages. */
static unsigned add_unmatched(PassContext *pass, int join)
{
    Execution *execution = pass->execution;
    uint8 **matched = &pass->pipeline->matched[join];
    ArmPartial partial = fork_sinks(pass);
    ListCell *program;

    foreach (program, pass->pass.programs) {
        int sink = foreach_current_index(program);
        HostJob *job =
            host_job_create(lfirst(program), sink_job_resources(list_nth(partial.sinks, sink)));

        if (!job)
            raise_lack_of_memory(execution);
        host_job_run_unmatched(job, 0, join, *matched);
        add_to_fork(pass, &partial, sink, host_job_finish(job));
    }
    return absorb_forks(pass->pipeline->sinks, &partial);
}

/* A partition's build rows have seen all their probe rows. Later joins' have after the last pass.
 */
static unsigned finish_joins(PassContext *pass, bool is_last)
{
    const Program *program = pass->pass.program;
    int finished = is_last ? program->join_count : 1;
    unsigned failure = 0;

    for (int join = 0; join < finished && !failure; join++) {
        if (hash_join_marks_matches(program->joins[join].kind))
            failure = add_unmatched(pass, join);
    }
    memory_free(pass->execution->budget, pass->pipeline->matched[0]);
    pass->pipeline->matched[0] = NULL;
    return failure;
}

static void note_backend_columns(Execution *execution, const Pass *pass)
{
    MemoryContext caller = MemoryContextSwitchTo(execution->context);
    List **noted = &execution->report->backend_columns;

    for (int i = 0; i < pass->program->column_count; i++) {
        if (column_is_computed(&pass->columns[i]))
            *noted = list_append_unique(*noted, pass->columns[i].expression);
    }
    MemoryContextSwitchTo(caller);
}

/* Whoever forces a split accepts a slow run. */
static double filling_seconds(const Execution *execution)
{
    double stock = execution->sides->plan->rerun_cost * NANOSECONDS_PER_COST * 1e-9;

    return split_settings.force ? INFINITY : MIN_FILLING_SECONDS + FILLING_SHARE_OF_STOCK * stock;
}

static void open_source(const PassContext *pass)
{
    Execution *execution = pass->execution;
    const Program *program = pass->pass.program;
    SourceRequest *request = palloc(sizeof *request);

    *request =
        (SourceRequest){{.input = execution->sides->input,
                         .requests = pass->pass.columns,
                         .count = program->column_count,
                         .program = program,
                         .resources = {execution->team, execution->budget, execution->scratch,
                                       .batch_rows = split_settings.batch_rows},
                         .allowance = Min(memory_available(execution->budget), memory_budget()) /
                                      BACKEND_SHARES_OF_BUDGET,
                         .starter = execution->starter,
                         .author = execution->author,
                         .parameters = execution->parameters,
                         .stamp = execution->stamp,
                         .filling_seconds = filling_seconds(execution)},
                        pass->pipeline->builder->stored_inputs,
                        program->sink.terminal == TERMINAL_ORDERED_GROUPS ||
                            program->sink.terminal == TERMINAL_ROWS};
    assert(!execution->open_source);
    note_backend_columns(execution, &pass->pass);
    pass->source->ops->open(pass->source, request);
    execution->open_source = pass->source;
}

unsigned run_pass(Pipeline *pipeline, Source *source, const BuildPartition *partition, bool is_last)
{
    Execution *execution = pipeline->execution;

    /* Adding this pipeline's own steps may have overflowed the program, which is a refusal. */
    if (pipeline->builder->compilation->refusal)
        return FAULT_UNFIT;

    MemoryContext context =
        AllocSetContextCreate(CurrentMemoryContext, "split_exec pass", ALLOCSET_DEFAULT_SIZES);
    MemoryContext caller = MemoryContextSwitchTo(context);
    PassContext *pass = palloc(sizeof *pass);
    Phase outer = phase_enter(PHASE_SCANNING);

    *pass =
        (PassContext){execution, pipeline, source, builder_finish(pipeline->builder), partition};
    open_source(pass);

    unsigned failure = run_arms(pass);

    source->ops->close(source, !failure && !execution->has_no_rows);
    execution->open_source = NULL;
    if (!failure)
        failure = finish_joins(pass, is_last);
    phase_enter(outer);
    MemoryContextSwitchTo(caller);
    MemoryContextDelete(context);
    return failure;
}
