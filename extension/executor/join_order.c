/*
 * Adaptive join ordering and sideways information passing. Once the build sides are read, their
 * real sizes replace the estimates: a selective join moves ahead of the others, and its key ranges
 * and Bloom filter go to the probe side's scan.
 *
 * Either only spares later stages some rows. What moves reads no computed column and cannot fault,
 * so it raises no error and calls no function for a row that it would not have seen.
 */
#include "postgres.h"

#include <math.h>

#include "executor/pipeline.h"
#include "host/key_filter.h"
#include "storage/computed.h"

/* A join that keeps more of its rows than these gets no key ranges, or no Bloom filter. */
#define MAX_SHARE_FOR_RANGES 0.8
#define MAX_SHARE_FOR_BLOOM 0.5
/* A hash table of fewer rows is in cache, and as quick to probe as a Bloom filter. */
#define MIN_ROWS_FOR_BLOOM 32768
#define BLOOM_SHARES_OF_BUDGET 4
#define MAX_BLOOM_BYTES ((size_t)64 << 20)
/* The planner's order stands unless a later join keeps clearly fewer rows. */
#define CLEARLY_FEWER 0.8

/* Beside a bit for each join whose match a step reads. */
#define READS_COMPUTED (1U << MAX_JOINS)

static unsigned *find_dependencies(const Builder *builder)
{
    const Program *program = &builder->program;
    unsigned *reads = palloc0(program->step_count * sizeof *reads);

    for (int id = 0; id < program->step_count; id++) {
        const Step *step = &program->steps[id];
        StepId operands[] = {step->a, step->b, step->c};

        for (size_t i = 0; i < lengthof(operands); i++)
            reads[id] |= operands[i] == NO_STEP ? 0 : reads[operands[i]];
        if (step->operation == OP_MATCH)
            reads[id] |= 1U << step->x;
        else if (step->operation == OP_COLUMN &&
                 column_is_computed(
                     &((GuardedColumn *)list_nth(builder->columns, (int)step->x))->request))
            reads[id] |= READS_COMPUTED;
    }
    return reads;
}

/* What the join's keys read; READS_COMPUTED too if one of them may fault. */
static unsigned key_dependencies(const Builder *builder, const unsigned *reads,
                                 const HashJoinSpec *join)
{
    unsigned all = 0;

    for (int key = 0; key < join->key_count; key++)
        all |= reads[join->keys[key]] |
               (builder->states[join->keys[key]] & FAULT_ANY ? READS_COMPUTED : 0);
    return all;
}

/* The rows that a join gives for each that it gets. */
static double fan_out(const Execution *execution, int side)
{
    const SplitPlan *plan = execution->query->compilation.plan;

    if (side >= list_length(plan->sides))
        return 1;

    HashJoinKind kind = plan_side(plan, side)->kind;
    double rows = side_is_unnest(plan, side) ? 1 : execution->build_rows[side];
    double matches = plan_side(plan, side)->match_chance * rows;

    if (hash_join_tests_existence(kind))
        return kind == HASH_JOIN_SEMI ? fmin(matches, 1) : 1 - fmin(matches, 1);
    return hash_join_keeps_unmatched(kind) ? fmax(matches, 1) : matches;
}

/* NULL for a spilled side. */
static const JoinTable *table_of(const Builder *builder, const HashJoinSpec *join)
{
    return table_source(builder->compilation, join->table)->table.data;
}

static bool only_drops_rows(const Builder *builder, const HashJoinSpec *join)
{
    const JoinTable *table = table_of(builder, join);

    return table && join->residual == NO_STEP &&
           (hash_join_tests_existence(join->kind) ||
            (join->kind == HASH_JOIN_INNER && table->unique));
}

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

    if (fan_out(execution, side) > MAX_SHARE_FOR_BLOOM)
        return false;
    return !table || (!table->direct && table->rows >= MIN_ROWS_FOR_BLOOM) ||
           (side > 1 && !only_drops_rows(main, join));
}

unsigned summarize_build_keys(Execution *execution, int side)
{
    const Builder *main = execution->query->main;

    if (execution->has_no_rows || fan_out(execution, side) > MAX_SHARE_FOR_RANGES)
        return 0;

    const HashJoinSpec *join = filtering_join(main, find_dependencies(main), side);
    size_t room =
        Min(memory_available(execution->budget) / BLOOM_SHARES_OF_BUDGET, MAX_BLOOM_BYTES);

    if (!join)
        return 0;
    execution->key_filters[side] = palloc(sizeof(KeyFilter));
    return key_filter_build(execution->key_filters[side], execution->builds[side],
                            bloom_pays(execution, side, join) ? room : 0)
               ? 0
               : FAILURE_MEMORY;
}

static void move_stage(Program *program, int from, int to)
{
    Stage moved = program->stages[from];

    memmove(program->stages + to + 1, program->stages + to, (from - to) * sizeof moved);
    program->stages[to] = moved;
}

/* One step of an insertion sort. A spilled join goes last, as it writes every row that it gets. */
static void move_join_ahead(const Execution *execution, Builder *builder, const unsigned *reads,
                            int stage)
{
    Program *program = &builder->program;
    const HashJoinSpec *join = stage_join(builder, stage);
    unsigned needs = key_dependencies(builder, reads, join);
    double kept = fan_out(execution, program->stages[stage].join + 1);
    int place = stage;

    if (!only_drops_rows(builder, join) || (needs & READS_COMPUTED))
        return;
    for (int earlier = stage - 1; earlier >= 0; earlier--) {
        const HashJoinSpec *other = stage_join(builder, earlier);
        int number = program->stages[earlier].join;

        if (!other)
            continue;

        double other_kept = fan_out(execution, number + 1);

        if (hash_join_marks_matches(other->kind) || (needs >> number & 1) ||
            kept >= CLEARLY_FEWER * (table_of(builder, other) ? other_kept : fmax(other_kept, 1)))
            break;
        place = earlier;
    }
    move_stage(program, stage, place);
}

/* Adds a stage before the first join. */
static void add_scan_stage(Builder *builder, Stage stage)
{
    int first_join = 0;

    while (!stage_join(builder, first_join))
        first_join++;
    add_stage(builder, stage);
    move_stage(&builder->program, builder->program.stage_count - 1, first_join);
}

static StepId emit_entry(Builder *builder, const Column *column, StepId index)
{
    TableSource table = {.kind = TABLE_GIVEN, .table = {column, column->size}};

    return emit_lookup(builder, OP_BUILD_COLUMN, add_table(builder, table),
                       emit_with(builder, OP_BIT_AND, index, column->rows - 1));
}

static StepId emit_bloom_test(Builder *builder, const HashJoinSpec *join, const KeyFilter *filter)
{
    StepId zero = emit_word(builder, 0);
    StepId hash = zero;

    for (int i = 0; i < join->key_count; i++) {
        Step key = *step_at(builder, join->keys[i]);

        hash = emit_binary(builder, OP_HASH, hash,
                           key.operation == OP_TEXT_FIND ? emit_unary(builder, OP_TEXT_HASH, key.a)
                                                         : join->keys[i]);
    }

    StepId pattern = emit_entry(builder, filter->patterns, hash);
    StepId block = emit_entry(
        builder, filter->blocks,
        emit_step(builder, step_of(OP_BUCKET, hash, zero, emit_word(builder, BLOOM_PATTERN_BITS))));

    return emit_binary(builder, OP_EQUAL, emit_binary(builder, OP_BIT_AND, block, pattern),
                       pattern);
}

static void note_filter(PipelineReport *report, const char *name, const void *build)
{
    StepReport *step = palloc(sizeof *step);

    *step = (StepReport){name, build};
    report->runtime_filters = lappend(report->runtime_filters, step);
}

static bool has_room_for_filters(const Builder *builder)
{
    return builder->program.stage_count + MAX_JOIN_KEYS < MAX_STAGES &&
           builder->program.step_count + 4 * MAX_JOIN_KEYS < MAX_STEPS &&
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

Builder *adapt_to_build_sides(Execution *execution, const Builder *compiled, PipelineReport *report)
{
    Builder *builder = builder_clone(compiled);
    const unsigned *reads = find_dependencies(builder);

    builder->more_sinks = compiled->more_sinks;
    for (int stage = 0; stage < builder->program.stage_count; stage++) {
        if (stage_join(builder, stage))
            move_join_ahead(execution, builder, reads, stage);
    }
    for (int side = 1; side < MAX_SIDES; side++) {
        const KeyFilter *filter = execution->key_filters[side];
        const HashJoinSpec *join = filter ? filtering_join(compiled, reads, side) : NULL;

        if (!join || !has_room_for_filters(builder))
            continue;
        if (add_key_ranges(builder, join, filter))
            note_filter(report, "key range", execution->build_origins[side]);
        if (filter->blocks) {
            add_scan_stage(builder, (Stage){.kind = STAGE_FILTER,
                                            .value = emit_bloom_test(builder, join, filter)});
            note_filter(report, "Bloom filter", execution->build_origins[side]);
        }
    }
    return builder;
}
