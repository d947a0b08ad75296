/*
 * Compiles filters and hash joins. A build side has a program of its own, whose records become the
 * hash table that both arms probe, and the payload columns, which a match indexes by its build row
 * number.
 */
#include "postgres.h"

#include "host/range_build.h"
#include "planner/compile/words.h"
#include "program/range_table.h"

static int add_build_word(Builder *build, StepId word)
{
    const Sink *sink = &build->program.sink;

    bool is_text = step_at(build, word)->operation == OP_INTERN;

    word = emit_with(build, OP_RESCUE, word, is_text ? NOT_FOUND : 0);
    for (int i = 0; i < sink->word_count; i++) {
        if (sink->words[i] == word)
            return i;
    }
    return add_sink_word(build, word, is_text);
}

static int build_column_table(Builder *builder, TableSource wanted)
{
    ListCell *cell;

    foreach (cell, builder->compilation->tables) {
        const TableSource *source = lfirst(cell);

        if (source->kind == wanted.kind && source->side == wanted.side &&
            source->late == wanted.late && source->low_word == wanted.low_word &&
            source->high_word == wanted.high_word && source->state_word == wanted.state_word)
            return foreach_current_index(cell);
    }
    return add_table(builder, wanted);
}

/* A build side's records, or a late build's, and the step that numbers the one to read. */
typedef struct BuildRow {
    int side;
    LateBuild *late;
    StepId number;
} BuildRow;

static Builder *builder_of(const Builder *builder, BuildRow row)
{
    return row.late ? row.late->builder : builder->compilation->builds[row.side];
}

/* Makes a step of the build's program a payload column, and reads it. */
static StepId import_step(Builder *builder, BuildRow row, StepId step)
{
    Builder *build = builder_of(builder, row);
    Shape shape = step_at(build, step)->shape;
    bool is_pair = shape == SHAPE_PAIR;
    TableSource source = {.kind = TABLE_BUILD_COLUMN,
                          .side = row.side,
                          .late = row.late,
                          .high_word = NO_WORD,
                          .state_word = NO_WORD};

    if (shape == SHAPE_TEXT)
        step = emit_unary(build, OP_INTERN, step);
    source.low_word = add_build_word(build, is_pair ? emit_unary(build, OP_LOW, step) : step);
    if (is_pair)
        source.high_word = add_build_word(build, emit_unary(build, OP_HIGH, step));
    if (build->states[step])
        source.state_word = add_build_word(build, emit_unary(build, OP_STATE, step));

    Step load = step_of(OP_BUILD_COLUMN, row.number, NO_STEP, NO_STEP);

    load.table = build_column_table(builder, source);
    load.shape = is_pair ? SHAPE_PAIR : SHAPE_WORD;

    StepId value = emit_step(builder, load);

    builder->states[value] = builder->states[row.number] | build->states[step];
    if (shape != SHAPE_TEXT)
        return value;

    StepId text =
        emit_lookup(builder, OP_TEXT_AT, build_text_table(builder, row.side, row.late), value);

    builder->states[text] = builder->states[value];
    return text;
}

static StepId import_position(Builder *builder, int side)
{
    return import_step(builder, (BuildRow){side, NULL, emit_match(builder, side)},
                       emit_position(builder->compilation->builds[side]));
}

static void compile_filters(Builder *builder, List *filters)
{
    ListCell *cell;

    foreach (cell, filters)
        add_filter(builder, compile_expression(builder, lfirst(cell)).step);
}

static Builder *create_build(Compilation *compilation, int side)
{
    Builder *build = builder_create(compilation, side);

    build->program.sink.terminal = TERMINAL_ROWS;
    compile_filters(build, plan_side(compilation->plan, side)->filters);
    return build;
}

/*
 * A pass that finds the positions of the build rows that are matched and meet `builder`'s filters
 * and guards so far.
 */
static Builder *create_match_collector(const Builder *builder, int side)
{
    Builder *collector = builder_clone(builder);
    Program *program = &collector->program;
    RowGuard guard = emit_guard(collector);

    WordList key = {0};

    if (guard.within_join)
        program->joins[program->join_count - 1].kind = HASH_JOIN_INNER;
    if (guard.has_condition)
        add_filter(collector, guard.condition);
    key.steps[key.count++] =
        emit_with(collector, OP_COALESCE, import_position(collector, side), NOT_FOUND);
    start_sink(collector, TERMINAL_KEYED_GROUPS, &key, key.count);
    return collector;
}

/* The late build keeps the matched rows in order, so a position's place is its record's number. */
static BuildRow create_late_build(Builder *builder, int side)
{
    Compilation *compilation = builder->compilation;
    Builder *collector = create_match_collector(builder, side);
    int matched = add_table(builder, (TableSource){.kind = TABLE_ROW_SET, .collector = collector});
    LateBuild *late = palloc(sizeof *late);
    Builder *build = create_build(compilation, side);
    StepId place = emit_lookup(build, OP_MAP, matched, emit_position(build));

    add_filter(build, emit_binary(build, OP_LESS, emit_word(build, NOT_FOUND), place));
    *late = (LateBuild){build, table_source(compilation, matched)};
    compilation->late_builds = lappend(compilation->late_builds, late);
    place = emit_lookup(builder, OP_MAP, matched, import_position(builder, side));
    return (BuildRow){
        side, late, emit_unless(builder, emit_with(builder, OP_LESS, place, 0), STATE_NULL, place)};
}

/*
 * A built-in expression is computed for all the side's rows, and an error counts only in a row that
 * is matched. A user's code may be given only the rows that stock PostgreSQL would give it.
 */
Operand compile_on_build_side(Builder *builder, Expr *expression, int side)
{
    BuildRow row =
        may_evaluate_needlessly(expression) && !detoasts_for_few_matches(builder, expression, side)
            ? (BuildRow){side, NULL, emit_match(builder, side)}
            : create_late_build(builder, side);
    Operand operand = compile_expression(builder_of(builder, row), expression);

    operand.step = import_step(builder, row, operand.step);
    if (operand.dscale != NO_STEP)
        operand.dscale = import_step(builder, row, operand.dscale);
    /* Later uses get no rows that this one did not, so they need no passes of their own. */
    if (row.late && builder->guards == NIL) {
        KnownOperand *known = palloc(sizeof *known);

        *known = (KnownOperand){expression, operand};
        builder->known = lappend(builder->known, known);
    }
    return operand;
}

StepId compile_presence_on_build_side(Builder *builder, Expr *column, int side)
{
    BuildRow row = {side, NULL, emit_match(builder, side)};

    return import_step(builder, row, compile_presence(builder_of(builder, row), column));
}

typedef struct JoinKeys {
    StepId probe[MAX_JOIN_KEYS];
    StepId build[MAX_JOIN_KEYS];
    int count;
} JoinKeys;

/* False if the equality has to be tested on each pair of rows instead. */
static bool add_join_key(Builder *builder, Builder *build, Expr *equality, JoinKeys *keys)
{
    Call call;

    if (keys->count + MAX_KEY_WORDS > MAX_JOIN_KEYS || !read_call(equality, &call) ||
        strcmp(call.name, "=") != 0)
        return false;

    Operand left = compile_argument(builder, &call, 0);
    Operand right = compile_argument(build, &call, 1);

    if (!comparable(left, right))
        return false;

    Operand probe = comparison_form(builder, left, right);
    Operand built = comparison_form(build, right, left);

    if (encoding_shape(probe.encoding) != SHAPE_TEXT) {
        emit_order_words(builder, probe, &keys->probe[keys->count]);
        keys->count += emit_order_words(build, built, &keys->build[keys->count]);
        return true;
    }
    if (!collation_equates_bytes(call.collation))
        return false;
    keys->probe[keys->count] = emit_lookup(
        builder, OP_TEXT_FIND, build_text_table(builder, build->side, NULL), probe.step);
    keys->build[keys->count++] = emit_unary(build, OP_INTERN, built.step);
    return true;
}

/*
 * The build records start with the key. A row with a NULL in it matches nothing, and is dropped
 * unless the join returns it. Returns the word that marks such a row, or NO_WORD.
 */
static int add_build_key(Builder *build, const JoinKeys *keys, HashJoinKind kind)
{
    StepId has_null = NO_STEP;

    for (int i = 0; i < keys->count; i++) {
        bool is_text = step_at(build, keys->build[i])->operation == OP_INTERN;

        build->join_keys[i] = keys->build[i];

        add_sink_word(build, emit_with(build, OP_COALESCE, keys->build[i], is_text ? NOT_FOUND : 0),
                      is_text);
        if (!may_be_null(build, keys->build[i]))
            continue;

        /* Only a sink has a string pool, so a filter tests the text itself. */
        StepId is_null = emit_unary(build, OP_IS_NULL,
                                    is_text ? step_at(build, keys->build[i])->a : keys->build[i]);

        has_null = has_null == NO_STEP ? is_null : emit_binary(build, OP_OR, has_null, is_null);
    }
    end_sink_key(build);
    if (has_null != NO_STEP && hash_join_marks_matches(kind))
        return add_sink_word(build, has_null, false);
    if (has_null != NO_STEP)
        add_filter(build, emit_not(build, has_null));
    return NO_WORD;
}

/* Unlike an AND, a join's list of conditions stops at a NULL. */
static StepId compile_residual(Builder *builder, int side, const List *conditions)
{
    StepId residual = NO_STEP;
    ListCell *cell;

    push_guard(builder, GUARD_KEYS_MATCH, emit_match(builder, side));
    foreach (cell, conditions) {
        StepId next = compile_expression(builder, lfirst(cell)).step;

        residual =
            residual == NO_STEP
                ? next
                : emit_binary(builder, OP_AND, emit_with(builder, OP_COALESCE, residual, 0), next);
        push_guard(builder, GUARD_TRUE, next);
    }
    pop_guards(builder, 0);
    return residual;
}

/*
 * Without an equality, all build rows get the same key, and so spill as one partition. A range
 * join's table is made of the words that follow that key.
 */
static TableSource add_keyless_build(Builder *builder, Builder *build, const List *conditions,
                                     JoinKeys *keys)
{
    HashJoinKind kind = plan_side(builder->compilation->plan, build->side)->kind;
    JoinKeys words = {.build = {emit_word(build, 0)}, .count = 1};
    TableSource table = {.kind = TABLE_JOIN, .side = build->side};

    *keys = (JoinKeys){{emit_word(builder, 0)}, .count = 1};
    if (compile_range_keys(builder, build, conditions, keys->probe, &words.build[RANGE_WORD])) {
        table.method = JOIN_BY_RANGE;
        keys->count = RANGE_KEYS;
        words.count += RANGE_KEYS;
    }
    table.state_word = add_build_key(build, &words, kind);
    build->program.sink.key_words = 1;
    return table;
}

/* Returns the join's number, and adds the equalities that are not among its keys to `conditions`.
 */
static int add_built_join(Builder *builder, int number, List **conditions)
{
    const Side *side = plan_side(builder->compilation->plan, number);
    Builder *build = create_build(builder->compilation, number);
    JoinKeys keys = {0};
    ListCell *cell;

    builder->compilation->builds[number] = build;
    foreach (cell, side->equalities) {
        if (!add_join_key(builder, build, lfirst(cell), &keys))
            *conditions = lappend(*conditions, lfirst(cell));
    }

    TableSource table = keys.count == 0
                            ? add_keyless_build(builder, build, side->conditions, &keys)
                            : (TableSource){.kind = TABLE_JOIN,
                                            .side = number,
                                            .state_word = add_build_key(build, &keys, side->kind)};

    /* The search for a first match goes in a stock hash join's order, and so ends as soon. */
    table.latest_first = (*conditions || side->conditions) && table.method == JOIN_BY_HASH &&
                         hash_join_tests_existence(side->kind);
    return add_join(builder, side->kind, add_table(builder, table), keys.probe, keys.count);
}

static void compile_join(Builder *builder, int number)
{
    const Side *side = plan_side(builder->compilation->plan, number);
    List *conditions = NIL;
    int join = side->unnested ? add_unnest_join(builder, number)
                              : add_built_join(builder, number, &conditions);

    conditions = list_concat(conditions, side->conditions);
    if (side->kind == HASH_JOIN_INNER)
        compile_filters(builder, conditions);
    else
        builder->program.joins[join].residual = compile_residual(builder, number, conditions);
    if (side->kind != HASH_JOIN_INNER)
        builder->known = NIL; /* their sides may be missing from here on */
    if (hash_join_marks_matches(side->kind))
        builder->nullable_sides |= (1U << number) - 1;
    if (side->kind != HASH_JOIN_INNER && side->kind != HASH_JOIN_RIGHT)
        builder->nullable_sides |= 1U << number;
    compile_filters(builder, side->post_filters);
}

void compile_sides(Builder *builder)
{
    const SplitPlan *plan = builder->compilation->plan;

    compile_filters(builder, plan_side(plan, PROBE_SIDE)->filters);
    for (int side = 1; side < list_length(plan->sides); side++)
        compile_join(builder, side);
}
