/*
 * A pass runs one program to its end: over a side's pages, divided between the arms by
 * execute_split, or over an earlier pass's records, on the CPU threads alone.
 */
#include "postgres.h"

#include <assert.h>
#include <math.h>

#include "executor/arms.h"
#include "host/combine.h"
#include "settings.h"

#define RECORDS_PER_TASK 16384
/* The backend's text, and its memoized results, may each take a quarter of the budget left. */
#define BACKEND_SHARES_OF_BUDGET 4

Partial combine_two(Execution *execution, const Program *program, Memory *memory, Partial first,
                    Partial second)
{
    Partial *both = palloc(2 * sizeof *both);

    both[0] = first;
    both[1] = second;
    return combine_partials(program, both, 2, execution->team, memory);
}

static void *combine_arms(void *context, void **partials, int count)
{
    const PassContext *pass = context;
    Partial *leading = partials[0];

    for (int i = 1; i < count; i++)
        *leading = combine_two(pass->execution, pass->program, pass->workspace->memory, *leading,
                               *(Partial *)partials[i]);
    return leading;
}

static bool has_failed(const void *partial)
{
    return ((const Partial *)partial)->failure != 0;
}

static double now(void *context)
{
    return clock_seconds();
}

static void wait_for_progress(void *context, double seconds)
{
    const PassContext *pass = context;
    const DeviceJob *job = pass->execution->device_job;
    int threads = pass->tasks ? team_prepare_wait(pass->execution->team) : -1;

    if (!pass->tasks || threads >= 0)
        wait_for_arms(threads, job ? device_job_socket(job) : -1, seconds);
}

/* An abandoned arm's tasks still hold their morsels. */
static void await_tasks(PassContext *pass)
{
    while (pass->tasks) {
        if (!team_retire(pass->execution->team) && !team_run_queued_task(pass->execution->team))
            wait_for_progress(pass, INFINITY);
    }
}

/* Unless its share is set, the device works only on cached segments, which it can keep. */
static bool device_is_wanted(Execution *execution, const Builder *builder, RowSource pages)
{
    double share = split_settings.device_share;

    if (builder->side != PROBE_SIDE || !execution->report->has_device)
        return false;
    return share >= 0 ||
           (row_source_len(pages) > 0 && page_scan_cached_segment(execution->scan, pages.start));
}

static void report_pass(Report *report, const SplitExecution *split, const DeviceArm *device,
                        const HostArm *host, const HostArm *takeover)
{
    const Feed *leading = split->takeover ? &takeover->feed : &device->feed;

    report->passes++;
    report->device_share =
        (double)split->device_rows / (double)Max(split->device_rows + split->host_rows, 1);
    report->device_granularity = split->device_granularity;
    report->device_rows = split->takeover ? 0 : leading->rows;
    report->host_rows = host->feed.rows + leading->rows - report->device_rows;
    report->cached_pages = host->feed.cached_pages + leading->cached_pages;
    report->heap_pages = host->feed.pages + leading->pages - report->cached_pages;
    report->device_seconds += split->device_seconds;
    report->host_seconds += split->host_seconds;
    report->overlap_seconds += split->overlap_seconds;
    report->merge_seconds += split->merge_seconds;
    if (split->takeover)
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

static Partial run_arms(PassContext *pass, const Builder *builder, RowSource pages)
{
    Execution *execution = pass->execution;
    const Program *program = pass->program;
    HostArm *host = host_arm_create(pass);
    HostArm *takeover = host_arm_create(pass);
    DeviceArm *device = device_arm_create(pass);
    MergeRule rule = terminal_rule(program->sink.terminal, NULL);
    RowSource tables = row_batch(program->tables, sizeof *program->tables, program->table_count);
    SplitRequest request = {.query = program,
                            .rows = pages,
                            .share = split_settings.device_share,
                            .merge = &rule,
                            .device =
                                device_is_wanted(execution, builder, pages) ? &device->arm : NULL,
                            .host = &host->arm,
                            .takeover = &takeover->arm,
                            .build_rows = &tables,
                            .environment = {now, wait_for_progress, pass}};
    SplitExecution split;
    SplitError error;

    rule.combine = combine_arms;
    rule.failed = has_failed;
    rule.context = pass;
    if (terminal_has_groups(program->sink.terminal))
        describe_aggregates(execution->query, &request);
    if (!execute_split(&request, &split, &error))
        elog(ERROR, "%s", error.message);
    await_tasks(pass);
    host_arm_end(host);
    host_arm_end(takeover);
    if (execution->prepared)
        report_pass(execution->report, &split, device, host, takeover);
    return *(Partial *)split.result;
}

/* A right join's build rows that matched nothing are known only once every row has been seen. */
static Partial add_unmatched(const PassContext *pass, Partial partial)
{
    const Program *program = pass->program;

    for (int join = 0; join < program->join_count && !partial.failure; join++) {
        if (!hash_join_marks_matches(program->joins[join].kind))
            continue;

        HostJob *job = host_job_create(program, job_resources(pass->execution, pass->workspace));

        if (!job)
            return (Partial){.failure = FAILURE_MEMORY};
        host_job_run_unmatched(job, 0, join, partial.matched[join]);
        partial = combine_two(pass->execution, program, pass->workspace->memory, partial,
                              host_job_finish(job));
    }
    return partial;
}

static void note_backend_columns(Report *report, const Pass *pass)
{
    for (int i = 0; i < pass->program->column_count; i++) {
        Expr *expression = pass->columns[i].expression;

        if (expression && !IsA(expression, Var))
            report->backend_columns = list_append_unique(report->backend_columns, expression);
    }
}

ColumnSet column_set(Execution *execution, const Pass *pass, const Workspace *workspace)
{
    note_backend_columns(execution->report, pass);
    return (ColumnSet){.input = execution->sources->input,
                       .requests = pass->columns,
                       .count = pass->program->column_count,
                       .program = pass->program,
                       .resources = job_resources(execution, workspace),
                       .allowance = memory_available(workspace->memory) / BACKEND_SHARES_OF_BUDGET,
                       .starter = execution->starter,
                       .parameters = execution->parameters};
}

Partial scan_page_range(Execution *execution, const Builder *builder, const Workspace *workspace,
                        SpillPartition pages)
{
    /* Adding this pass's own steps may have overflowed the program, which is a refusal. */
    if (builder->compilation->refusal)
        return (Partial){.failure = FAULT_UNFIT};

    Source *source = &execution->sources->sides[builder->side];
    Pass pass = finish_pass(execution, builder);
    Terminal terminal = pass.program->sink.terminal;
    PassContext *context = palloc(sizeof *context);
    ScanRequest *request = palloc(sizeof *request);

    *context = (PassContext){execution, pass.program, workspace};
    *request = (ScanRequest){.members = source->members,
                             .member_count = source->member_count,
                             .columns = column_set(execution, &pass, workspace),
                             .snapshot = execution->sources->snapshot,
                             .use_cache = split_settings.use_cache,
                             .in_page_order =
                                 terminal == TERMINAL_ORDERED_GROUPS || terminal == TERMINAL_ROWS,
                             .threads = team_size(execution->team)};
    assert(!execution->scan);
    execution->scan = page_scan_begin(request);

    RowSource range = row_range(source->pages * pages.number >> pages.bits,
                                source->pages * (pages.number + 1) >> pages.bits);
    Partial partial = run_arms(context, builder, range);

    if (!partial.failure)
        source_count_rows(source, execution->scan, range);
    page_scan_end(execution->scan);
    execution->scan = NULL;
    partial = add_unmatched(context, partial);
    if (!partial.failure &&
        !records_move_runs(&partial.records, &partial.out_of_order, workspace->memory))
        partial.failure = FAILURE_MEMORY;
    pfree(pass.program);
    return partial;
}

Partial scan_side(Execution *execution, const Builder *builder, const Workspace *workspace)
{
    return scan_page_range(execution, builder, workspace, (SpillPartition){0});
}

typedef struct RecordTasks {
    HostJob *job;
    int width;
    RecordRun runs[FLEXIBLE_ARRAY_MEMBER];
} RecordTasks;

static void run_records(void *context, size_t index, int thread)
{
    const RecordTasks *tasks = context;

    host_job_run_records(tasks->job, thread, tasks->runs[index], tasks->width, (int64)index);
}

Partial scan_records(Execution *execution, const Builder *builder, const Workspace *workspace,
                     const Records *records)
{
    size_t max_tasks = records->run_count + records_count(records) / RECORDS_PER_TASK;
    RecordTasks *tasks = palloc(sizeof *tasks + max_tasks * sizeof(RecordRun));
    Program *program = finish_pass(execution, builder).program;
    size_t count = 0;

    tasks->job = host_job_create(program, job_resources(execution, workspace));
    tasks->width = records->width;
    if (!tasks->job)
        return (Partial){.failure = FAILURE_MEMORY};
    for (const RecordRun *run = records->runs; run < records->runs + records->run_count; run++) {
        for (size_t done = 0; done < run->count; done += RECORDS_PER_TASK)
            tasks->runs[count++] = (RecordRun){run_record(*run, done, records->width),
                                               Min(run->count - done, RECORDS_PER_TASK)};
    }
    team_for_each(execution->team, count, run_records, tasks);

    Partial partial = host_job_finish(tasks->job);

    pfree(program);
    return partial;
}
