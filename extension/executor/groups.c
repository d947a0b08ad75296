/*
 * Runs aggregation, with or without GROUP BY.
 *
 * One scan feeds the main sink and a sink for each DISTINCT argument, which a further pipeline then
 * aggregates by the key alone, and the sinks of collected aggregates. Percentiles take passes of
 * their own. These parts are joined on the group key, by merging them in one more sink.
 */
#include "postgres.h"

#include <assert.h>

#include "executor/follow_up.h"
#include "executor/pipeline.h"
#include "host/combine.h"
#include "program/accumulator.h"

/* For fewer groups, making every one a tuple costs less than a program to drop some. */
#define GROUPS_WORTH_FILTERING 256

int64 *add_joined_record(RecordWriter *writer, const int64 *key, TextLookup text)
{
    const Sink *layout = &writer->sink->layout;
    int64 *record = writer_add(writer);

    reset_accumulators(layout, record);
    writer_copy(writer, 0, key, layout->key_words, text);
    return record;
}

static bool has_limited_type(const Aggregate *aggregate)
{
    return aggregate && aggregate->definition->methods->fits;
}

static bool may_overflow(const SplitQuery *query)
{
    for (int i = 0; i < list_length(query->compilation.plan->outputs); i++) {
        if (has_limited_type(query->outputs[i].aggregate))
            return true;
    }
    return false;
}

/* A state is wider than its result's type, so only a group's final state shows an overflow. */
static unsigned check_group(const void *context, int64_t *record)
{
    const SplitQuery *query = context;

    for (int i = 0; i < list_length(query->compilation.plan->outputs); i++) {
        const Aggregate *aggregate = query->outputs[i].aggregate;

        if (has_limited_type(aggregate) &&
            !aggregate->definition->methods->fits(aggregate, record + aggregate->base))
            return FAULT_ERROR;
    }
    return 0;
}

/* A sink for the records that have all of a group's aggregates. */
static SinkState *begin_whole_groups(Execution *execution)
{
    SinkState *sink = begin_sink(execution, &group_sink, execution->query->joined);

    if (sink->layout.terminal == TERMINAL_TOTALS)
        sink->finalizer = (Finalizer){check_group, execution->query};
    return sink;
}

/* Copies a part's records into the joined layout, with the other parts' accumulators empty. */
static unsigned join_part(Execution *execution, SinkState *joined, SinkState *part, int base)
{
    RecordWriter writer = {execution, joined};
    int keys = joined->layout.key_words;
    RecordCursor cursor;

    if (part->failure)
        return part->failure;
    assert(base + part->layout.record_words <= joined->layout.record_words);
    cursor_open(&cursor, execution, part);
    for (const int64 *record; (record = cursor_next(&cursor));) {
        add_joined_record(&writer, record, cursor.text);
        writer_copy(&writer, keys + base, record + keys, part->layout.record_words - keys,
                    cursor.text);
    }
    cursor_close(&cursor);
    writer_flush(&writer);
    joined->origin = part->origin;
    sink_free(part);
    return joined->failure;
}

/* Whether the GPU may apply HAVING and LIMIT to the block's groups, which have this layout. */
static bool may_drop_on_device(const SplitQuery *query, const Sink *layout)
{
    const SplitPlan *plan = query->compilation.plan;

    return (plan->having || plan->limit) && layout->terminal != TERMINAL_TOTALS &&
           !may_overflow(query);
}

static FollowUp *add_follow_up(Execution *execution, FollowUp follow_up)
{
    FollowUp *copy = memcpy(palloc(sizeof *copy), &follow_up, sizeof *copy);

    /* A roll-up comes first, and only the host has one. */
    if ((follow_up.totals || follow_up.may_drop) &&
        !execution->query->compilation.plan->grouping_sets)
        execution->follow_ups = lappend(execution->follow_ups, copy);
    return copy;
}

static unsigned scan_probe_side(Execution *execution, const Builder *builder, List *sinks)
{
    unsigned failure = run_pipeline(execution, side_source(execution, PROBE_SIDE), builder, sinks);

    execution->follow_ups = NIL;
    return failure;
}

static SinkState *total_distinct_values(Execution *execution, const FollowUp *set,
                                        SinkState *finest)
{
    if (set->result) {
        sink_free(finest);
        return set->result;
    }
    SinkState *pairs = roll_up(execution, finest);

    if (pairs->failure)
        return pairs;

    SinkState *totals =
        run_into_sink(execution, sink_source(execution, pairs), set->totals, &group_sink);

    sink_free(pairs);
    return totals;
}

/* A distinct set has every group, so a main sink with no accumulator would add nothing, but for a
 * grouping set's total of no rows. */
static const Builder *with_further_sinks(const SplitQuery *query, List **layouts)
{
    Builder *builder = builder_clone(query->main);
    ListCell *cell;

    if (query->main->program.sink.accumulator_count > 0 || query->compilation.plan->grouping_sets ||
        query->collected_sets)
        *layouts = list_make1(&query->main->program.sink);
    foreach (cell, query->distinct_sets)
        *layouts = lappend(*layouts, &((DistinctSet *)lfirst(cell))->pairs);
    foreach (cell, query->collected_sets)
        *layouts = lappend(*layouts, &((CollectedSet *)lfirst(cell))->rows);
    builder->program.sink = *(Sink *)linitial(*layouts);
    builder->more_sinks = list_copy_tail(*layouts, 1);
    return builder;
}

static unsigned find_groups_in_parts(Execution *execution)
{
    const SplitQuery *query = execution->query;
    List *layouts = NIL;
    const Builder *builder = with_further_sinks(query, &layouts);
    List *sinks = NIL;
    ListCell *cell;

    foreach (cell, layouts) {
        const Sink *layout = lfirst(cell);

        sinks = lappend(sinks,
                        begin_sink(execution,
                                   terminal_has_groups(layout->terminal) ? &group_sink : &sort_sink,
                                   layout));
    }

    int first_collected = list_length(sinks) - list_length(query->collected_sets);
    int first_set = first_collected - list_length(query->distinct_sets);
    bool is_one_set = first_set == 0 && list_length(sinks) == 1;
    List *follow_ups = NIL;

    foreach (cell, query->distinct_sets) {
        const Builder *totals = ((DistinctSet *)lfirst(cell))->totals;
        FollowUp follow_up = {list_nth(sinks, first_set + foreach_current_index(cell)), totals,
                              is_one_set && may_drop_on_device(query, &totals->program.sink)};

        follow_ups = lappend(follow_ups, add_follow_up(execution, follow_up));
    }

    unsigned failure = scan_probe_side(execution, builder, sinks);

    if (!failure && is_one_set) {
        execution->result = total_distinct_values(execution, linitial(follow_ups), linitial(sinks));
        return execution->result->failure;
    }

    SinkState *joined = execution->result = begin_whole_groups(execution);

    foreach (cell, query->distinct_sets) {
        const DistinctSet *set = lfirst(cell);
        SinkState *pairs = list_nth(sinks, first_set + foreach_current_index(cell));

        if (!failure)
            failure =
                join_part(execution, joined,
                          total_distinct_values(
                              execution, list_nth(follow_ups, foreach_current_index(cell)), pairs),
                          ((const Aggregate *)linitial(set->aggregates))->base);
    }
    foreach (cell, query->percentile_sets) {
        if (!failure)
            failure = find_percentiles(execution, lfirst(cell), linitial(sinks), joined);
    }
    foreach (cell, query->collected_sets) {
        if (!failure)
            failure = finish_collected(
                execution, lfirst(cell),
                list_nth(sinks, first_collected + foreach_current_index(cell)), joined);
    }
    if (!failure && first_set > 0)
        failure = join_part(execution, joined, roll_up(execution, linitial(sinks)), 0);
    joined->failure |= failure;
    sink_finalize(joined);
    execution->report->spilled |= sink_is_stored(joined);
    return joined->failure;
}

/* For the results that their last merge has not checked. */
static unsigned check_results(const Execution *execution)
{
    const SinkState *result = execution->result;
    unsigned fault = 0;
    RecordCursor cursor;

    if (!may_overflow(execution->query) || (result->finalizer.run && !sink_is_stored(result)))
        return 0;
    cursor_open(&cursor, execution, result);
    for (const int64 *record; !fault && (record = cursor_next(&cursor));)
        fault = check_group(execution->query, (int64 *)record);
    cursor_close(&cursor);
    return fault;
}

/* In the order of the groups' positions, each of their segments is read only once. */
static bool sort_by_position(Execution *execution, SinkState *wanted)
{
    Workers workers = team_workers(execution->team);
    int width = wanted->layout.record_words;

    if (!records_flatten(&wanted->records, &workers, execution->budget))
        return false;

    RecordRun run = wanted->records.runs[0];

    for (size_t i = 0; i < run.count; i++)
        run_record(run, i, width)[0] = run_record(run, i, width)[width - 1];
    return sort_records(run, width, 1, execution->team, 0, execution->budget);
}

/* NULL if the prefilter cannot tell, and then the nodes above get every group. */
static SinkState *find_wanted_groups(Execution *execution)
{
    const Compilation *compilation = &execution->query->compilation;
    bool may_drop = (compilation->plan->having || compilation->plan->limit) &&
                    !compilation->is_subquery &&
                    sink_rows(execution->result) >= GROUPS_WORTH_FILTERING;
    const Builder *prefilter = may_drop ? compile_prefilter(execution->query) : NULL;

    if (!prefilter)
        return NULL;

    bool ranks = prefilter->program.sink.terminal == TERMINAL_TOP_K;
    SinkState *wanted = run_into_sink(execution, sink_source(execution, execution->result),
                                      prefilter, ranks ? &sort_sink : &row_sink);

    if (!wanted->failure &&
        (!ranks || (!sink_is_stored(wanted) && sort_by_position(execution, wanted))))
        return wanted;
    sink_free(wanted);
    return NULL;
}

unsigned answer_groups(Execution *execution)
{
    const SplitQuery *query = execution->query;
    unsigned failure;

    if (has_parts(query)) {
        failure = find_groups_in_parts(execution);
    } else {
        SinkState *groups = begin_whole_groups(execution);

        add_follow_up(execution,
                      (FollowUp){groups, NULL, may_drop_on_device(query, &groups->layout)});
        groups->failure |= scan_probe_side(execution, query->main, list_make1(groups));
        execution->result = roll_up(execution, groups);
        failure = execution->result->failure;
    }
    if (!failure)
        failure = check_results(execution);
    if (failure)
        return failure;
    execution->wanted = find_wanted_groups(execution);
    return 0;
}
