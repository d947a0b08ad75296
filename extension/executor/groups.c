/*
 * Runs aggregation, with or without GROUP BY.
 *
 * Groups that outgrow the memory budget are hash-partitioned: the table is scanned again for each
 * partition, and the results collect in a tuplestore. A DISTINCT aggregate's values are partitioned
 * in the same way. DISTINCT aggregates and percentiles take passes of their own, whose records are
 * joined on the group key by merging them as partials.
 */
#include "postgres.h"

#include <assert.h>

#include "executor/execution.h"
#include "program/accumulator.h"

/* For fewer groups, making every one a tuple costs less than a program to drop some. */
#define GROUPS_WORTH_FILTERING 256

static const Builder *restrict_to_partition(const Builder *builder, int key_words,
                                            SpillPartition partition)
{
    if (partition.bits == 0)
        return builder;

    Builder *restricted = builder_clone(builder);
    uint64 width = (uint64)1 << (64 - partition.bits);
    int64 low = (int64)((uint64)INT64_MIN + width * partition.number);

    add_stage(restricted, (Stage){.kind = STAGE_RANGE,
                                  .value = emit_key_hash(restricted, key_words),
                                  .low = low,
                                  .high = (int64)((uint64)low + width - 1)});
    return restricted;
}

/* Copies a part's records into the joined layout, with the other parts' accumulators empty. */
static RecordRun widen(const Sink *joined, const Records *part, int base, Memory *memory)
{
    size_t count = records_count(part);
    int64 *words = memory_alloc(memory, (count * joined->record_words + 1) * sizeof(int64));
    int64 *empty = palloc(joined->record_words * sizeof(int64));
    RecordCursor cursor = {*part};
    int keys = joined->key_words;

    assert(base + part->width <= joined->record_words);
    reset_accumulators(joined, empty);
    for (size_t i = 0; words && i < count; i++) {
        const int64 *record = cursor_next(&cursor);
        int64 *wide = words + i * joined->record_words;

        memcpy(wide, record, keys * sizeof(int64));
        memcpy(wide + keys, empty + keys, (joined->record_words - keys) * sizeof(int64));
        memcpy(wide + keys + base, record + keys, (part->width - keys) * sizeof(int64));
    }
    pfree(empty);
    return (RecordRun){words, count, words};
}

/* The groups so far, while the parts from several passes are joined. */
typedef struct Joining {
    Program *program;
    Partial groups;
    bool has_groups;
    /* The distinct set at hand. */
    const DistinctSet *set;
    const Builder *pairs;
} Joining;

static unsigned join_run(Execution *execution, Joining *joining, RecordRun run)
{
    Memory *memory = execution->workspaces[WORK_RESULT].memory;
    Partial part = partial_empty(&joining->program->sink, 0);

    if (!run.words || !records_append_run(&part.records, run, memory))
        return FAILURE_MEMORY;
    joining->groups = joining->has_groups
                          ? combine_two(execution, joining->program, memory, joining->groups, part)
                          : part;
    joining->has_groups = true;
    return joining->groups.failure;
}

static int base_of(const List *aggregates)
{
    return ((const Aggregate *)linitial(aggregates))->base;
}

static Value pooled_string(const void *pool, int64 number)
{
    return string_pool_at(pool, number);
}

/* Out of memory for groups, not DISTINCT values: it is the groups' partition that must shrink. */
#define FAILURE_GROUP_MEMORY (FAILURE_UNSORTED << 1)

static unsigned total_distinct_values(Execution *execution, SpillPartition partition, void *context)
{
    Joining *joining = context;
    const Builder *pairs =
        restrict_to_partition(joining->pairs, joining->pairs->program.sink.key_words, partition);
    const Workspace *workspace = workspace_open(execution, WORK_PAIRS);
    const Workspace *result = &execution->workspaces[WORK_RESULT];
    Partial found =
        workspace ? scan_side(execution, pairs, workspace) : (Partial){.failure = FAILURE_MEMORY};

    if (found.failure)
        return found.failure;

    Partial totals = scan_records(execution, joining->set->totals, workspace, &found.records);

    if (totals.failure)
        return totals.failure;
    records_free(&found.records, workspace->memory);

    const Sink *sink = &joining->program->sink;
    RecordRun run = widen(sink, &totals.records, base_of(joining->set->aggregates), result->memory);

    if (!run.words ||
        !renumber_strings(sink, run, pooled_string, workspace->strings, result->strings))
        return FAILURE_GROUP_MEMORY;
    workspaces_close(execution, WORK_PAIRS);

    unsigned failure = join_run(execution, joining, run);

    return failure == FAILURE_MEMORY ? FAILURE_GROUP_MEMORY : failure;
}

static Partial find_groups_in_parts(Execution *execution, const Builder *main,
                                    SpillPartition partition)
{
    const SplitQuery *query = execution->query;
    const Workspace *workspace = &execution->workspaces[WORK_RESULT];
    Joining joining = {builder_finish(query->joined).program};
    const Sink *sink = &joining.program->sink;
    unsigned failure = 0;
    ListCell *cell;

    /* A distinct set has every group, so with nothing else to total the main pass adds nothing. */
    if (main->program.sink.accumulator_count > 0) {
        Partial groups = scan_side(execution, main, workspace);

        failure = groups.failure;
        if (!failure)
            failure =
                join_run(execution, &joining, widen(sink, &groups.records, 0, workspace->memory));
        records_free(&groups.records, workspace->memory);
    }
    foreach (cell, query->percentile_sets) {
        const PercentileSet *set = lfirst(cell);
        Partial part = failure ? (Partial){.failure = failure}
                               : find_percentiles(execution, set, main, &joining.groups.records);

        failure = part.failure;
        if (!failure)
            failure =
                join_run(execution, &joining,
                         widen(sink, &part.records, base_of(set->aggregates), workspace->memory));
        records_free(&part.records, workspace->memory);
    }
    foreach (cell, query->distinct_sets) {
        joining.set = lfirst(cell);
        joining.pairs = restrict_to_partition(joining.set->pairs, sink->key_words, partition);
        if (!failure)
            failure = run_partitioned(execution, total_distinct_values, &joining, true);
    }
    joining.groups.failure = failure == FAILURE_GROUP_MEMORY ? FAILURE_MEMORY : failure;
    return joining.groups;
}

static bool results_fit(const SplitQuery *query, const Records *groups)
{
    for (int i = 0; i < list_length(query->compilation.plan->outputs); i++) {
        const Aggregate *aggregate = query->outputs[i].aggregate;
        RecordCursor cursor = {*groups};

        if (!aggregate || !aggregate->definition->methods->fits)
            continue;
        for (const int64 *record; (record = cursor_next(&cursor));) {
            if (!aggregate->definition->methods->fits(aggregate, record + aggregate->base))
                return false;
        }
    }
    return true;
}

/* If the prefilter fails, the nodes above get every group. */
static RecordCursor wanted_groups(Execution *execution, const Records *groups)
{
    const SplitPlan *plan = execution->query->compilation.plan;
    bool may_drop =
        (plan->having || plan->limit) && records_count(groups) >= GROUPS_WORTH_FILTERING;
    const Builder *prefilter =
        may_drop ? compile_prefilter(execution->query, execution->limit) : NULL;

    if (prefilter) {
        Partial kept =
            scan_records(execution, prefilter, &execution->workspaces[WORK_RESULT], groups);

        if (!kept.failure)
            return (RecordCursor){kept.records, true};
    }
    return (RecordCursor){*groups};
}

static unsigned answer_partition(Execution *execution, SpillPartition partition, void *context)
{
    const SplitQuery *query = execution->query;
    const Builder *main =
        restrict_to_partition(query->main, query->main->program.sink.key_words, partition);
    const Workspace *workspace = workspace_open(execution, WORK_RESULT);

    if (!workspace)
        return FAILURE_MEMORY;

    Partial groups = query->joined == query->main
                         ? scan_side(execution, main, workspace)
                         : find_groups_in_parts(execution, main, partition);

    if (groups.failure)
        return groups.failure;
    if (!results_fit(query, &groups.records))
        return FAULT_ERROR;
    execution->cursor = wanted_groups(execution, &groups.records);
    if (partition.bits > 0)
        store_cursor(execution);
    return 0;
}

unsigned answer_groups(Execution *execution)
{
    return run_partitioned(execution, answer_partition, NULL,
                           execution->query->main->program.sink.key_words > 0);
}
