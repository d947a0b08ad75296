/*
 * Sideways information passing. A summary of one join input's keys (host/key_filter.h) filters the
 * other's scan: usually a build side's filters the probe side's. Where a semi, anti or left join
 * has to build on much the larger input, the probe side's keys filter that first, as a semijoin
 * reduction.
 *
 * A key that is tested reads no computed column and cannot fault, so a filter only spares later
 * stages some rows.
 */
#include "postgres.h"

#include "executor/join_order.h"
#include "host/key_filter.h"
#include "planner/compile/words.h"
#include "storage/computed.h"

/* A join that is expected to keep more of its rows gets no summary, unless that costs little. */
#define MAX_SHARE_FOR_SUMMARY 0.8
#define PROBE_ROWS_FOR_CHEAP_SUMMARY 16
/* A hash table of fewer rows is in cache, and as quick to probe as a Bloom filter. */
#define MIN_ROWS_FOR_BLOOM 32768
#define FILTER_SHARES_OF_BUDGET 8
#define MAX_BLOOM_BYTES ((size_t)64 << 20)
/* A larger bitmap is out of cache, and must be about as dense as a Bloom filter. */
#define MAX_SPARSE_BITMAP_BYTES ((size_t)4 << 20)
#define BITMAP_BYTES_PER_KEY 4
/* A build side of fewer rows is not worth a pass over the probe side. */
#define MIN_ROWS_TO_REDUCE 16384

/* The side's join, if a row that finds no match in it can be dropped before all the joins. */
static const HashJoinSpec *filtering_join(const Builder *builder, const unsigned *reads, int side)
{
    for (int stage = 0; stage < builder->program.stage_count; stage++) {
        const HashJoinSpec *join = stage_join(builder, stage);

        if (join && builder->program.stages[stage].join + 1 == side)
            return hash_join_keeps_unmatched(join->kind) ||
                           join_method(builder, join) != JOIN_BY_HASH ||
                           key_dependencies(builder, reads, join)
                       ? NULL
                       : join;
        if (join && hash_join_marks_matches(join->kind))
            break;
    }
    return NULL;
}

static bool bloom_pays(const Execution *execution, int side, const HashJoinSpec *join)
{
    const Builder *main = execution->query->main;
    const JoinTable *table = table_of(main, join);

    return !table || (!table->direct && table->rows >= MIN_ROWS_FOR_BLOOM) ||
           (side > 1 && !only_drops_rows(main, join));
}

static bool summary_may_pay(const Execution *execution, int side)
{
    const SplitPlan *plan = execution->query->compilation.plan;

    if (fan_out(execution, side) <= MAX_SHARE_FOR_SUMMARY)
        return true;
    return side < list_length(plan->sides) &&
           (plan_side(plan, side)->filters || plan_side(plan, side)->child) &&
           execution->build_rows[side] * PROBE_ROWS_FOR_CHEAP_SUMMARY <
               side_row_count(execution->sides->rows[PROBE_SIDE]);
}

/* Clearing a byte of a bitmap costs far less than testing a row. */
static KeyFilterLimits filter_limits(const Execution *execution, double keys, double tested_rows,
                                     bool wants_bloom)
{
    size_t room = memory_available(execution->budget) / FILTER_SHARES_OF_BUDGET;
    size_t sparse = Min((size_t)tested_rows, MAX_SPARSE_BITMAP_BYTES);
    size_t dense = Min((size_t)keys * BITMAP_BYTES_PER_KEY, MAX_SIDE_BYTES);

    return (KeyFilterLimits){Min(room, Max(sparse, dense)),
                             wants_bloom ? Min(room, MAX_BLOOM_BYTES) : 0};
}

unsigned summarize_build_keys(Execution *execution, int side)
{
    const Builder *main = execution->query->main;
    const HashJoinSpec *join = !execution->has_no_rows && summary_may_pay(execution, side)
                                   ? filtering_join(main, find_dependencies(main), side)
                                   : NULL;

    if (!join)
        return 0;

    KeyFilterLimits limits = filter_limits(execution, execution->build_rows[side],
                                           side_row_count(execution->sides->rows[PROBE_SIDE]),
                                           bloom_pays(execution, side, join));

    execution->key_filters[side] = palloc(sizeof(KeyFilter));
    return key_filter_build(execution->key_filters[side], execution->builds[side], limits)
               ? 0
               : FAILURE_MEMORY;
}

/* Adds a stage before the first join, if there is one. */
static void add_scan_stage(Builder *builder, Stage stage)
{
    int first_join = 0;

    while (first_join < builder->program.stage_count && !stage_join(builder, first_join))
        first_join++;
    add_stage(builder, stage);
    move_stage(&builder->program, builder->program.stage_count - 1, first_join);
}

static StepId emit_key_hash(Builder *builder, const HashJoinSpec *join)
{
    StepId hash = emit_word(builder, 0);

    for (int i = 0; i < join->key_count; i++) {
        Step key = *step_at(builder, join->keys[i]);

        hash = emit_binary(builder, OP_HASH, hash,
                           key.operation == OP_TEXT_FIND ? emit_unary(builder, OP_TEXT_HASH, key.a)
                                                         : join->keys[i]);
    }
    return hash;
}

static bool has_computed_column(const Builder *builder)
{
    ListCell *cell;

    foreach (cell, builder->columns) {
        if (column_is_computed(&((GuardedColumn *)lfirst(cell))->request))
            return true;
    }
    return false;
}

/* A column is computed only for the rows that pass, so then no arm may skip the test. */
static void add_key_test(Builder *builder, Step test, ProgramTable table)
{
    test.b = test.c = NO_STEP;
    test.table = add_table(builder, (TableSource){.kind = TABLE_GIVEN, .table = table});
    add_scan_stage(builder, (Stage){.kind = STAGE_FILTER,
                                    .value = emit_step(builder, test),
                                    .is_optional = !has_computed_column(builder)});
}

static void add_bitmap_test(Builder *builder, const HashJoinSpec *join, const KeyFilter *filter)
{
    int word = filter->bitmap_word;

    add_key_test(builder,
                 (Step){OP_BIT_TEST, .a = join->keys[word],
                        .x = filter->max[word] - filter->min[word] + 1, .y = filter->min[word]},
                 filter->bitmap);
}

static void add_bloom_test(Builder *builder, const HashJoinSpec *join, ProgramTable bloom)
{
    add_key_test(builder,
                 (Step){OP_BLOOM_TEST, .a = emit_key_hash(builder, join),
                        .x = (int64)(bloom.size / sizeof(uint64))},
                 bloom);
}

static void note_filter(PipelineReport *report, const char *name, const void *build)
{
    StepReport *step = palloc(sizeof *step);

    *step = (StepReport){name, build};
    report->runtime_filters = lappend(report->runtime_filters, step);
}

static bool has_room_for_filters(const Builder *builder)
{
    return builder->program.stage_count + MAX_JOIN_KEYS + 2 < MAX_STAGES &&
           builder->program.step_count + 8 * MAX_JOIN_KEYS < MAX_STEPS &&
           list_length(builder->compilation->tables) + 2 < MAX_TABLES;
}

/* Only a column's range can skip whole segments, by their zone maps. */
static bool add_key_ranges(Builder *builder, const HashJoinSpec *join, const KeyFilter *filter)
{
    bool added = false;

    for (int i = 0; i < join->key_count; i++) {
        if (step_at(builder, join->keys[i])->operation != OP_COLUMN)
            continue;
        add_scan_stage(builder, (Stage){.kind = STAGE_RANGE,
                                        .value = join->keys[i],
                                        .is_optional = true,
                                        .low = filter->min[i],
                                        .high = filter->max[i]});
        added = true;
    }
    return added;
}

static void add_key_filter(Builder *builder, const HashJoinSpec *join, const KeyFilter *filter,
                           PipelineReport *report, const void *origin)
{
    if (!has_room_for_filters(builder))
        return;
    if (add_key_ranges(builder, join, filter))
        note_filter(report, "key range", origin);
    if (filter->bitmap.data) {
        add_bitmap_test(builder, join, filter);
        note_filter(report, "bitmap", origin);
    }
    if (filter->bloom.data) {
        add_bloom_test(builder, join, filter->bloom);
        note_filter(report, "Bloom filter", origin);
    }
}

void add_runtime_filters(const Execution *execution, Builder *builder, PipelineReport *report)
{
    const unsigned *reads = find_dependencies(builder);

    for (int side = 1; side < MAX_SIDES; side++) {
        const KeyFilter *filter = execution->key_filters[side];
        const HashJoinSpec *join = filter ? filtering_join(builder, reads, side) : NULL;

        if (join)
            add_key_filter(builder, join, filter, report, execution->build_origins[side]);
    }
}

static double expected_rows(const Execution *execution, int side)
{
    const SideRows *rows = execution->sides->rows[side];
    const Side *planned = plan_side(execution->query->compilation.plan, side);

    return rows->child || !planned->filters ? side_row_count(rows) : planned->filtered_rows;
}

/* Both sides hash a text key, since the build side's numbers for its strings are not yet known. */
static StepId emit_plain_key(Builder *builder, StepId key)
{
    Step step = *step_at(builder, key);

    return step.operation == OP_TEXT_FIND || step.operation == OP_INTERN
               ? emit_unary(builder, OP_TEXT_HASH, step.a)
               : key;
}

static bool is_plain_key(const Builder *builder, StepId key)
{
    return !key_dependencies(builder, find_dependencies(builder),
                             &(HashJoinSpec){.key_count = 1, .keys = {key}});
}

/*
 * Makes `probe` a program that collects those of the join's keys that need no other join. Returns
 * the same keys in the build side's program.
 */
static HashJoinSpec collect_probe_keys(Builder *probe, Builder *build, HashJoinSpec join)
{
    Program *program = &probe->program;
    const unsigned *reads = find_dependencies(probe);
    HashJoinSpec built = {0};
    WordList words = {0};
    int filters = 0;

    while (!stage_join(probe, filters) && !reads[program->stages[filters].value])
        filters++;
    program->stage_count = filters;
    program->join_count = 0;
    for (int i = 0; i < join.key_count; i++) {
        StepId ours = emit_plain_key(probe, join.keys[i]);
        StepId theirs = emit_plain_key(build, build->join_keys[i]);

        if (is_plain_key(probe, ours) && is_plain_key(build, theirs)) {
            words.steps[words.count++] = emit_with(probe, OP_COALESCE, ours, 0);
            built.keys[built.key_count++] = theirs;
        }
    }
    start_sink(probe, TERMINAL_ROWS, &words, words.count);
    return built;
}

/* Whether this join or an earlier one gives rows that have no probe row. */
static bool keeps_build_rows(const Builder *builder, int side)
{
    for (int join = 0; join < side; join++) {
        if (hash_join_marks_matches(builder->program.joins[join].kind))
            return true;
    }
    return false;
}

/* Tables such as ranks are made only after the build sides. */
static bool has_its_tables(const Builder *builder)
{
    Pass pass = builder_finish(builder);

    for (int i = 0; i < pass.program->table_count; i++) {
        if (!pass.tables[i]->table.data && pass.tables[i]->kind != TABLE_TEXT_LIST)
            return false;
    }
    return true;
}

const Builder *reduce_build_side(Execution *execution, int side, const Builder *compiled,
                                 KeyFilter *filter, PipelineReport *report)
{
    const Builder *main = execution->query->main;
    const HashJoinSpec *join = &main->program.joins[side - 1];
    double rows = expected_rows(execution, side);

    if (rows <
            Max(MIN_ROWS_TO_REDUCE, MIN_RATIO_TO_REDUCE * expected_rows(execution, PROBE_SIDE)) ||
        keeps_build_rows(main, side) || join_method(main, join) != JOIN_BY_HASH ||
        !plan_side(main->compilation->plan, side)->equalities || !has_room_for_filters(main) ||
        !has_room_for_filters(compiled))
        return compiled;

    Builder *probe = builder_clone(main);
    Builder *build = builder_clone(compiled);
    HashJoinSpec keys = collect_probe_keys(probe, build, *join);

    if (keys.key_count == 0 || !has_its_tables(probe))
        return compiled;

    SinkState *found = begin_build_sink(execution, &probe->program.sink);

    /* After a fault here, the main pipeline is left to meet it or not. */
    if (!run_pipeline(execution, side_source(execution, PROBE_SIDE), probe, list_make1(found)) &&
        key_filter_build(filter, found,
                         filter_limits(execution, (double)sink_rows(found), rows, true)))
        add_key_filter(build, &keys, filter, report, found->origin);
    sink_free(found);
    return build;
}
