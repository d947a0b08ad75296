/*
 * Adaptive join ordering. Once the build sides are read, their real sizes replace the estimates,
 * and a selective join moves ahead of the others.
 *
 * That only spares later stages some rows. What moves reads no computed column and cannot fault, so
 * it raises no error and calls no function for a row that it would not have seen.
 */
#include "postgres.h"

#include <math.h>

#include "executor/join_order.h"
#include "storage/computed.h"

/* The planner's order stands unless a later join keeps clearly fewer rows. */
#define CLEARLY_FEWER 0.8

unsigned *find_dependencies(const Builder *builder)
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

/* A stored column's only fault is a number that the arms cannot hold, which just costs a retry. */
static bool may_fail(const Builder *builder, StepId key)
{
    return (builder->states[key] & FAULT_ANY) && step_at(builder, key)->operation != OP_COLUMN;
}

unsigned key_dependencies(const Builder *builder, const unsigned *reads, const HashJoinSpec *join)
{
    unsigned all = 0;

    for (int key = 0; key < join->key_count; key++)
        all |= reads[join->keys[key]] | (may_fail(builder, join->keys[key]) ? READS_COMPUTED : 0);
    return all;
}

double fan_out(const Execution *execution, int side)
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

const JoinTable *table_of(const Builder *builder, const HashJoinSpec *join)
{
    return table_source(builder->compilation, join->table)->table.data;
}

bool only_drops_rows(const Builder *builder, const HashJoinSpec *join)
{
    const JoinTable *table = table_of(builder, join);

    return table && join->residual == NO_STEP &&
           (hash_join_tests_existence(join->kind) ||
            (join->kind == HASH_JOIN_INNER && table->unique));
}

void move_stage(Program *program, int from, int to)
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

Builder *adapt_to_build_sides(Execution *execution, const Builder *compiled, PipelineReport *report)
{
    Builder *builder = builder_clone(compiled);
    const unsigned *reads = find_dependencies(builder);

    builder->more_sinks = compiled->more_sinks;
    for (int stage = 0; stage < builder->program.stage_count; stage++) {
        if (stage_join(builder, stage))
            move_join_ahead(execution, builder, reads, stage);
    }
    add_runtime_filters(execution, builder, report);
    return builder;
}
