/*
 * Cuts a program in two before a hash join, for a Grace hash join. The first half ends in a sink
 * that partitions the probe rows by the join's key. The second half runs on each partition, and
 * reads from those records what it used to read from the table and from earlier joins.
 *
 * Only inputs cross the cut, with their states, and never what is computed from them. So a later
 * right join can still put NULL in their place, and a fault still counts only if its row is kept.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "optimizer/optimizer.h"

#include "host/range_build.h"
#include "planner/query.h"
#include "program/range_table.h"
#include "storage/computed.h"

typedef struct Cutter {
    const Builder *whole;
    ProgramCut cut;
    WordList words;            /* of the first half's sink */
    SplitOutput **inputs;      /* those that the backend reads in the second half */
    bool is_early[MAX_JOINS];  /* the join is in the first half */
    bool is_needed[MAX_STEPS]; /* by the first half's stages, or for the join's keys */
    StepId copies[MAX_STEPS];  /* in the second half */
} Cutter;

static const GuardedColumn *column_of(const Builder *builder, const Step *step)
{
    return list_nth(builder->columns, (int)step->x);
}

static void mark_needed(Cutter *cutter, StepId id)
{
    if (id == NO_STEP || cutter->is_needed[id])
        return;

    const Step *step = step_at(cutter->whole, id);

    check_stack_depth();
    cutter->is_needed[id] = true;
    mark_needed(cutter, step->a);
    mark_needed(cutter, step->b);
    mark_needed(cutter, step->c);
}

static void mark_first_half(Cutter *cutter, int cut_stage)
{
    for (int stage = 0; stage <= cut_stage; stage++) {
        const HashJoinSpec *join = stage_join(cutter->whole, stage);

        mark_needed(cutter, cutter->whole->program.stages[stage].value);
        for (int key = 0; join && key < join->key_count; key++)
            mark_needed(cutter, join->keys[key]);
        if (join && stage < cut_stage) {
            mark_needed(cutter, join->residual);
            cutter->is_early[cutter->whole->program.stages[stage].join] = true;
        }
    }
}

/* As in the build records: a constant key, then the range. With a NULL, that ends at the least
 * word. */
static int add_range_words(Cutter *cutter, const HashJoinSpec *join)
{
    Builder *before = cutter->cut.before;
    StepId *words = cutter->words.steps;
    StepId least = emit_word(before, INT64_MIN);
    StepId low = join->keys[RANGE_LOW];
    StepId high = emit_binary(before, OP_COALESCE, join->keys[RANGE_HIGH], least);

    words[0] = emit_word(before, 0);
    words[RANGE_WORD + RANGE_LOW] = emit_binary(before, OP_COALESCE, low, least);
    words[RANGE_WORD + RANGE_HIGH] =
        emit_select(before, emit_unary(before, OP_IS_NULL, low), least, high);
    cutter->words.count = RANGE_WORD + RANGE_KEYS;
    return RANGE_WORD;
}

/* The words are those of the build side's records, so that both partition alike. Counts them. */
static int add_partition_key(Cutter *cutter, const HashJoinSpec *join)
{
    Builder *before = cutter->cut.before;

    if (join_method(before, join) == JOIN_BY_RANGE)
        return add_range_words(cutter, join);
    for (int i = 0; i < join->key_count; i++) {
        Step key = *step_at(before, join->keys[i]);
        bool is_text = key.operation == OP_TEXT_FIND;
        StepId word = is_text ? emit_unary(before, OP_INTERN, key.a) : join->keys[i];

        cutter->words.steps[i] = emit_with(before, OP_COALESCE, word, is_text ? NOT_FOUND : 0);
        cutter->words.interned[i] = is_text;
    }
    return cutter->words.count = join->key_count;
}

static int store_word(Cutter *cutter, StepId word, int64 if_absent)
{
    Builder *before = cutter->cut.before;
    bool may_fault = before->states[word] & FAULT_ANY;

    return add_word(before, &cutter->words,
                    emit_with(before, may_fault ? OP_RESCUE : OP_COALESCE, word, if_absent));
}

static StepId pass_word(Cutter *cutter, StepId word)
{
    return emit_record_word(cutter->cut.after, store_word(cutter, word, 0));
}

/* The graver fault wins, as it would decide the retry. */
static StepId restore_state(Builder *after, StepId value, StepId state, unsigned possible)
{
    static const unsigned states[] = {STATE_NULL, FAULT_NARROW, FAULT_UNFIT, FAULT_ERROR,
                                      FAULT_PENDING};

    if (possible == STATE_NULL)
        return emit_unless(after, state, STATE_NULL, value);
    for (size_t i = 0; i < lengthof(states); i++) {
        if (possible & states[i])
            value =
                emit_unless(after,
                            emit_with(after, OP_EQUAL,
                                      emit_with(after, OP_BIT_AND, state, states[i]), states[i]),
                            states[i], value);
    }
    return value;
}

/* Stores a step of the first half, and returns the step that reads it in the second. */
static StepId pass_value(Cutter *cutter, StepId step)
{
    Builder *before = cutter->cut.before;
    Builder *after = cutter->cut.after;
    Shape shape = step_at(before, step)->shape;
    unsigned states = before->states[step];
    StepId value;

    if (shape == SHAPE_TEXT) {
        int word = store_word(cutter, emit_unary(before, OP_INTERN, step), NOT_FOUND);

        cutter->words.interned[word] = true;
        value = emit_record_text(after, word);
        if (!(states & FAULT_ANY))
            return value;
    } else if (shape == SHAPE_PAIR) {
        StepId low = pass_word(cutter, emit_unary(before, OP_LOW, step));

        value =
            emit_binary(after, OP_PAIR, low, pass_word(cutter, emit_unary(before, OP_HIGH, step)));
    } else {
        value = pass_word(cutter, step);
    }
    if (!states)
        return value;
    return restore_state(after, value, pass_word(cutter, emit_unary(before, OP_STATE, step)),
                         states);
}

static StepId emit_added_column(Builder *builder, GuardedColumn column, Shape shape)
{
    Step step = step_of(OP_COLUMN, NO_STEP, NO_STEP, NO_STEP);

    step.x = list_length(builder->columns);
    step.shape = shape;
    if (step.x == MAX_COLUMNS)
        refuse_wide_result(builder);
    builder->columns =
        lappend(builder->columns, memcpy(palloc(sizeof column), &column, sizeof column));

    StepId added = emit_step(builder, step);

    builder->states[added] = STATE_NULL | FAULT_ANY;
    return added;
}

static StepId copy_step(Cutter *cutter, StepId id);

/*
 * A column that the backend computes only after the join. A built-in expression is computed for
 * every row before it, where the cache may have it. For a user's code, the inputs cross the cut.
 */
static StepId pass_late_column(Cutter *cutter, const Step *step)
{
    Builder *before = cutter->cut.before;
    GuardedColumn column = *column_of(cutter->whole, step);
    RowGuard *guard = &column.request.guard;
    ListCell *cell;

    if (may_evaluate_needlessly(column.request.expression)) {
        *guard = (RowGuard){0};
        return pass_value(cutter, emit_added_column(before, column, step->shape));
    }
    foreach (cell, pull_var_clause((Node *)column.request.expression, 0)) {
        SplitOutput *input = palloc0(sizeof *input);

        input->carried = carry(before, &cutter->words, compile_column(before, lfirst(cell)));
        cutter->inputs[lfirst_node(Var, cell)->varattno - 1] = input;
    }
    if (guard->has_condition)
        guard->condition = copy_step(cutter, guard->condition);
    return emit_added_column(cutter->cut.after, column, step->shape);
}

/* An earlier join's tables stay in memory, and its matches suffice, unless it is spilled too. */
static bool is_input(const Cutter *cutter, const Step *step)
{
    const Compilation *compilation = cutter->whole->compilation;

    if (step->operation == OP_MATCH)
        return cutter->is_early[step->x];
    /* Otherwise the whole array would cross the cut with each of its elements. */
    if (step->operation == OP_ARRAY_WORD || step->operation == OP_ARRAY_TEXT)
        return is_input(cutter, step_at(cutter->whole, step->b));
    if (step->operation != OP_BUILD_COLUMN && step->operation != OP_TEXT_AT)
        return step->operation == OP_COLUMN || step->operation == OP_POSITION;

    const TableSource *table = table_source(compilation, step->table);

    return (table->kind == TABLE_BUILD_COLUMN || table->kind == TABLE_BUILD_TEXT) && !table->late &&
           side_is_spilled(compilation, table->side) && cutter->is_early[table->side - 1];
}

static StepId copy_step(Cutter *cutter, StepId id)
{
    if (id == NO_STEP || cutter->copies[id] != NO_STEP)
        return id == NO_STEP ? NO_STEP : cutter->copies[id];

    Builder *after = cutter->cut.after;
    Step step = *step_at(cutter->whole, id);
    StepId copy;

    check_stack_depth();
    if (step.operation == OP_COLUMN && !cutter->is_needed[id] &&
        column_is_computed(&column_of(cutter->whole, &step)->request)) {
        copy = pass_late_column(cutter, &step);
    } else if (is_input(cutter, &step)) {
        copy = pass_value(cutter, id);
    } else {
        step.a = copy_step(cutter, step.a);
        step.b = copy_step(cutter, step.b);
        step.c = copy_step(cutter, step.c);
        /* Not emit_step: what it knows of NULLs here does not hold after a later right join. */
        copy = append_step(after, step);
    }
    after->states[copy] |= cutter->whole->states[id];
    return cutter->copies[id] = copy;
}

/* Joins keep their numbers, which builder_finish closes up. */
static void copy_stage(Cutter *cutter, Stage stage)
{
    Builder *after = cutter->cut.after;

    stage.value = copy_step(cutter, stage.value);
    if (stage.kind == STAGE_JOIN) {
        HashJoinSpec join = cutter->whole->program.joins[stage.join];

        for (int key = 0; key < join.key_count; key++)
            join.keys[key] = copy_step(cutter, join.keys[key]);
        join.residual = copy_step(cutter, join.residual);
        after->program.joins[stage.join] = join;
    }
    add_stage(after, stage);
}

static Sink *copy_sink(Cutter *cutter, Sink *copy, const Sink *sink)
{
    *copy = *sink;
    if (copy->terminal == TERMINAL_ORDERED_GROUPS)
        copy->terminal = TERMINAL_KEYED_GROUPS;
    for (int i = 0; i < sink->word_count; i++)
        copy->words[i] = copy_step(cutter, sink->words[i]);
    for (int i = 0; i < sink->accumulator_count; i++)
        copy->accumulators[i].value = copy_step(cutter, sink->accumulators[i].value);
    return copy;
}

ProgramCut cut_before_join(const Builder *whole, int stage)
{
    Cutter *cutter = palloc0(sizeof *cutter);
    Builder *before = builder_clone(whole);
    Builder *after = builder_create(whole->compilation, whole->side);
    const HashJoinSpec *join = stage_join(whole, stage);
    ListCell *cell;

    cutter->whole = whole;
    cutter->cut = (ProgramCut){before, after};
    cutter->inputs = palloc0(list_length(whole->compilation->plan->inputs) * sizeof(SplitOutput *));
    memset(cutter->copies, 0xFF, sizeof cutter->copies);
    mark_first_half(cutter, stage);
    before->program.stage_count = stage;
    before->guards = NIL;
    after->stored_inputs = (const SplitOutput *const *)cutter->inputs;

    int key_words = add_partition_key(cutter, join);

    for (int later = stage; later < whole->program.stage_count; later++)
        copy_stage(cutter, whole->program.stages[later]);
    copy_sink(cutter, &after->program.sink, &whole->program.sink);
    foreach (cell, whole->more_sinks)
        after->more_sinks =
            lappend(after->more_sinks, copy_sink(cutter, palloc(sizeof(Sink)), lfirst(cell)));
    start_sink(before, TERMINAL_ROWS, &cutter->words, key_words);
    return (ProgramCut){before, after};
}
