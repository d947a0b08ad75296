/* Turns one compiled program into the pipelines that its spilled joins call for, and reports each.
 */
#include "postgres.h"

#include "executor/picked_pages.h"
#include "executor/pipeline.h"

static RecordSet records_of(const Execution *execution, const SinkState *sink)
{
    RecordSet records;

    if (!record_set_of_sink(&records, sink))
        raise_lack_of_memory(execution);
    return records;
}

Source *sink_source(Execution *execution, const SinkState *sink)
{
    Source *source = record_source(records_of(execution, sink), sink->origin);

    source->rows = (double)sink_rows(sink);
    return source;
}

static Source *child_source(Execution *execution, const Child *child)
{
    ListCell *cell;

    if (execution->has_no_rows)
        return record_source((RecordSet){0}, NULL);
    if (!child->result)
        return tuple_source(child->rows, execution->sides->plan);

    Source *source = sink_source(execution, child->result->result);

    for_each_from (cell, child->branches, 1) {
        record_source_append(source,
                             records_of(execution, ((Child *)lfirst(cell))->result->result));
        source->origin = NULL;
    }
    return source;
}

Source *side_source(Execution *execution, int side)
{
    SideRows *rows = execution->sides->rows[side];
    Source *source = rows->child ? child_source(execution, rows->child)
                                 : heap_source(rows, execution->sides->snapshot);

    source->side = plan_side(execution->query->compilation.plan, side);
    source->skipped = skipped_pages(rows);
    if (execution->has_no_rows && source->skipped < source->length)
        source->length = source->skipped = 0;
    source->rows =
        side_row_count(rows) * (1 - (double)source->skipped / (double)Max(source->length, 1));
    return source;
}

static const char *describe_join(const Builder *builder, const HashJoinSpec *join)
{
    static const char *const kinds[] = {
        [HASH_JOIN_INNER] = "inner", [HASH_JOIN_LEFT] = "left", [HASH_JOIN_RIGHT] = "right",
        [HASH_JOIN_SEMI] = "semi",   [HASH_JOIN_ANTI] = "anti", [HASH_JOIN_FULL] = "full"};
    static const char *const methods[] = {
        [JOIN_BY_HASH] = "join", [JOIN_BY_RANGE] = "range join", [JOIN_BY_ARRAY] = "unnest"};

    return psprintf("%s %s", kinds[join->kind], methods[join_method(builder, join)]);
}

static List *describe_steps(const Execution *execution, const Builder *builder)
{
    List *steps = NIL;

    for (int i = 0; i < builder->program.stage_count; i++) {
        const Stage *stage = &builder->program.stages[i];
        const HashJoinSpec *join = stage_join(builder, i);
        StepReport *step = palloc(sizeof *step);

        if (stage->kind == STAGE_BOUNDARY || (!join && i > 0 && !stage_join(builder, i - 1)))
            continue;
        *step = join ? (StepReport){describe_join(builder, join),
                                    execution->build_origins[stage->join + 1]}
                     : (StepReport){"filter"};
        steps = lappend(steps, step);
    }
    return steps;
}

static int first_spilled_join(const Builder *builder, int from)
{
    for (int stage = from; stage < builder->program.stage_count; stage++) {
        if (stage_join(builder, stage) &&
            side_is_spilled(builder->compilation, builder->program.stages[stage].join + 1))
            return stage;
    }
    return -1;
}

/* A pipeline's rows: a source, or those that were partitioned for the join that it begins with. */
typedef struct PipelineInput {
    Source *source;
    SinkState *probe_rows;
} PipelineInput;

static unsigned finalize_sinks(const Pipeline *pipeline)
{
    Report *report = pipeline->execution->report;
    Phase outer = phase_enter(PHASE_MERGING);
    unsigned failure = 0;
    ListCell *cell;

    foreach (cell, pipeline->sinks) {
        SinkState *sink = lfirst(cell);

        if (!failure)
            sink_finalize(sink);
        failure |= sink->failure;
        pipeline->report->result_rows += failure ? 0 : (int64)sink_rows(sink);
        report->spilled |= sink_is_stored(sink) && !sink->ops->always_stores;
    }
    phase_enter(outer);
    return failure;
}

static unsigned run_uncut(Pipeline pipeline, PipelineInput input)
{
    Execution *execution = pipeline.execution;
    PipelineReport *report = pipeline.report;
    int64 spilled_before = execution->temp_file.shared.size;
    double started = clock_seconds();
    ListCell *cell;

    report->side = input.source ? input.source->side : NULL;
    report->origin = input.source ? input.source->origin : input.probe_rows->origin;
    report->skipped_pages = input.source ? input.source->skipped : 0;
    report->steps = describe_steps(execution, pipeline.builder);
    foreach (cell, pipeline.sinks) {
        SinkState *sink = lfirst(cell);
        const char *name = sink->ops->name ? sink->ops->name : terminal_name(sink->layout.terminal);

        sink->origin = report;
        report->sinks = lappend(report->sinks, (void *)name);
    }
    execution->report->pipelines = lappend(execution->report->pipelines, report);
    note_peak_memory(execution, NULL);

    unsigned failure =
        input.source ? run_pass(&pipeline, input.source, NULL, true)
                     : run_partitioned_join(&pipeline, pipeline.builder->program.stages[0].join + 1,
                                            input.probe_rows);

    sink_free(input.probe_rows);
    for (int join = 0; join < MAX_JOINS; join++)
        memory_free(execution->budget, pipeline.matched[join]);
    if (!failure)
        failure = finalize_sinks(&pipeline);
    note_peak_memory(execution, report);
    report->spilled_bytes = execution->temp_file.shared.size - spilled_before;
    report->seconds = clock_seconds() - started;
    return failure;
}

unsigned run_reported_pipeline(Execution *execution, Source *source, const Builder *builder,
                               List *sinks, PipelineReport *report)
{
    PipelineInput input = {source};
    Sink *layout = &((SinkState *)linitial(sinks))->layout;

    if (builder->program.join_count > 0)
        builder = adapt_to_build_sides(execution, builder, report);
    for (int stage; (stage = first_spilled_join(builder, input.source ? 0 : 1)) >= 0;) {
        const SinkState *build = execution->builds[builder->program.stages[stage].join + 1];
        ProgramCut cut = cut_before_join(builder, stage);
        SinkState *probe_rows = begin_sink(execution, &join_probe_sink, &cut.before->program.sink);

        probe_rows->spill.partitioning = build->spill.partitioning;

        unsigned failure =
            run_uncut((Pipeline){execution, cut.before, list_make1(probe_rows), report}, input);

        if (failure)
            return failure;
        builder = cut.after;
        layout->terminal = builder->program.sink.terminal;
        input = (PipelineInput){.probe_rows = probe_rows};
        report = palloc0(sizeof *report);
    }
    return run_uncut((Pipeline){execution, builder, sinks, report}, input);
}

unsigned run_pipeline(Execution *execution, Source *source, const Builder *builder, List *sinks)
{
    return run_reported_pipeline(execution, source, builder, sinks,
                                 palloc0(sizeof(PipelineReport)));
}

SinkState *run_into_sink(Execution *execution, Source *source, const Builder *builder,
                         const SinkOps *ops)
{
    SinkState *sink = begin_sink(execution, ops, &builder->program.sink);

    sink->failure |= run_pipeline(execution, source, builder, list_make1(sink));
    return sink;
}
