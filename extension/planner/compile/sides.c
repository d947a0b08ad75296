/*
 * Where values come from: the split table's columns, columns that the backend computes, and build
 * sides. Each build side has a program of its own, whose records become a join's tables.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "planner/compile/operand.h"

/* Whether a row that reaches the sink may have NULL in place of this side. */
static bool side_may_be_missing(const SplitPlan *plan, int side)
{
    for (int later = side + 1; later < list_length(plan->sides); later++) {
        if (plan_side(plan, later)->kind == BROADCAST_RIGHT)
            return true;
    }
    return side != SPLIT_SIDE && plan_side(plan, side)->kind != BROADCAST_INNER &&
           plan_side(plan, side)->kind != BROADCAST_RIGHT;
}

static unsigned missing_state(const Builder *builder, int side)
{
    return builder->side == SPLIT_SIDE && side_may_be_missing(builder->compilation->plan, side)
               ? STATE_NULL
               : 0;
}

StepId emit_position(Builder *builder)
{
    return emit_column(builder, (ColumnRequest){.encoding = ENCODING_POSITION},
                       missing_state(builder, SPLIT_SIDE));
}

StepId emit_match(Builder *builder, int side)
{
    StepId match = emit_input(builder, OP_MATCH, side - 1);

    builder->states[match] = missing_state(builder, side);
    return match;
}

static bool has_parameter(Node *node, const int *id)
{
    const Param *parameter = (Param *)node;

    if (node && IsA(node, Param))
        return !id || (parameter->paramkind == PARAM_EXEC && parameter->paramid == *id);
    return expression_tree_walker(node, has_parameter, (void *)id);
}

/* The fault of an expression with a parameter that has no value, or 0. */
static unsigned parameter_fault(const Compilation *compilation, Expr *expression)
{
    if (!has_parameter((Node *)expression, NULL))
        return 0;
    return has_parameter((Node *)expression, &compilation->awaited) ? FAULT_PENDING : FAULT_UNFIT;
}

static bool is_unsafe_function(Oid function, void *found)
{
    *(Oid *)found = function;
    return function >= FirstNormalObjectId && func_volatile(function) != PROVOLATILE_IMMUTABLE;
}

static bool find_unsafe_function(Node *node, void *found)
{
    return node && (check_functions_in_node(node, is_unsafe_function, found) ||
                    expression_tree_walker(node, find_unsafe_function, found));
}

static const char *describe(Expr *expression)
{
    if (IsA(expression, FuncExpr))
        return psprintf("function \"%s\"", get_func_name(((FuncExpr *)expression)->funcid));
    if (IsA(expression, OpExpr))
        return psprintf("operator %s", get_opname(((OpExpr *)expression)->opno));
    return "an expression";
}

static void check_computable(Builder *builder, Expr *expression, unsigned sides)
{
    Oid function;

    if (builder->side == RECORD_SIDE || sides != 1U << builder->side)
        refuse(builder,
               "the arms lack %s for these types, and it reads more than one table; "
               "apply it to one table's columns",
               describe(expression));
    else if ((builder->nullable_sides & sides) && contain_nonstrict_functions((Node *)expression))
        refuse(builder,
               "the arms lack %s, and it reads the nullable side of an outer join; "
               "move it into a subquery",
               describe(expression));
    else if (find_unsafe_function((Node *)expression, &function))
        refuse(builder, "function \"%s\" is not immutable; mark it IMMUTABLE if it is",
               get_func_name(function));
}

/* Those of the conditions in force that the backend can test on this side's rows. */
static Expr *column_guard(const Builder *builder)
{
    List *guards = NIL;
    ListCell *cell;

    foreach (cell, builder->guards) {
        if ((expression_sides(lfirst(cell)) & ~(1U << builder->side)) == 0)
            guards = lappend(guards, lfirst(cell));
    }
    return guards ? make_andclause(guards) : NULL;
}

Operand compile_column(Builder *builder, Expr *expression)
{
    const Compilation *compilation = builder->compilation;
    ColumnRequest request = column_request_for(expression, compilation->wide);
    Operand operand = operand_for_column(request, NO_STEP);
    unsigned sides = expression_sides(expression);
    unsigned states = STATE_NULL | FAULT_ANY;

    if (IsA(expression, Var) && builder->side != RECORD_SIDE) {
        bool not_null =
            compilation->not_null && compilation->not_null[((Var *)expression)->varattno - 1];

        states = (not_null ? missing_state(builder, builder->side) : STATE_NULL) |
                 (operand.class == CLASS_NUMERIC ? FAULT_ANY : 0);
        return operand_with_step(operand, emit_column(builder, request, states));
    }

    /* What is left without columns, or with parameters, could not be evaluated beforehand. */
    if (parameter_fault(compilation, expression))
        return operand_absent(builder, operand, parameter_fault(compilation, expression));
    if (sides == 0 && builder->side != RECORD_SIDE)
        return operand_absent(builder, operand, FAULT_ERROR);
    check_computable(builder, expression, sides);
    if (compilation->refusal)
        return operand_absent(builder, operand, STATE_NULL);
    request.guard = column_guard(builder);
    if (parameter_fault(compilation, request.guard))
        return operand_absent(builder, operand, parameter_fault(compilation, request.guard));
    return operand_with_step(operand, emit_column(builder, request, states));
}

static int add_build_word(Builder *build, StepId word)
{
    const Sink *sink = &build->program.sink;

    word = emit_with(build, OP_RESCUE, word, 0);
    for (int i = 0; i < sink->word_count; i++) {
        if (sink->words[i] == word)
            return i;
    }
    return add_sink_word(build, word, false);
}

static int build_column_table(Builder *builder, TableSource wanted)
{
    ListCell *cell;

    foreach (cell, builder->compilation->tables) {
        const TableSource *source = lfirst(cell);

        if (source->kind == wanted.kind && source->side == wanted.side &&
            source->low_word == wanted.low_word && source->high_word == wanted.high_word &&
            source->state_word == wanted.state_word)
            return foreach_current_index(cell);
    }
    return add_table(builder, wanted);
}

/* Makes a step of the build side's program a column that the matches index. */
static StepId import_step(Builder *builder, int side, StepId step)
{
    Builder *build = builder->compilation->builds[side];
    Shape shape = step_at(build, step)->shape;
    bool is_pair = shape == SHAPE_PAIR;
    TableSource source = {
        .kind = TABLE_BUILD_COLUMN, .side = side, .high_word = NO_WORD, .state_word = NO_WORD};

    if (shape == SHAPE_TEXT)
        step = emit_unary(build, OP_INTERN, step);
    source.low_word = add_build_word(build, is_pair ? emit_unary(build, OP_LOW, step) : step);
    if (is_pair)
        source.high_word = add_build_word(build, emit_unary(build, OP_HIGH, step));
    if (build->states[step])
        source.state_word = add_build_word(build, emit_unary(build, OP_STATE, step));

    StepId match = emit_match(builder, side);
    Step load = step_of(OP_BUILD_COLUMN, match, NO_STEP, NO_STEP);

    load.table = build_column_table(builder, source);
    load.shape = is_pair ? SHAPE_PAIR : SHAPE_WORD;

    StepId value = emit_step(builder, load);

    builder->states[value] = builder->states[match] | build->states[step];
    return shape == SHAPE_TEXT ? emit_lookup(builder, OP_TEXT_AT, shared_text_table(builder), value)
                               : value;
}

Operand compile_on_build_side(Builder *builder, Expr *expression, int side)
{
    Operand operand = compile_expression(builder->compilation->builds[side], expression);

    operand.step = import_step(builder, side, operand.step);
    if (operand.shown != NO_STEP)
        operand.shown = import_step(builder, side, operand.shown);
    return operand;
}

static void compile_filters(Builder *builder, List *filters, bool on_scan)
{
    ListCell *cell;

    foreach (cell, filters) {
        add_filter(builder, compile_expression(builder, lfirst(cell)).step);
        if (on_scan)
            push_guard(builder, lfirst(cell));
    }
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
    keys->probe[keys->count] =
        emit_lookup(builder, OP_TEXT_FIND, shared_text_table(builder), probe.step);
    keys->build[keys->count++] = emit_unary(build, OP_INTERN, built.step);
    return true;
}

/* The build records start with the key. Returns the word that marks a NULL in it, or NO_WORD. */
static int add_build_key(Builder *build, const JoinKeys *keys)
{
    StepId has_null = NO_STEP;

    for (int i = 0; i < keys->count; i++) {
        add_sink_word(build, emit_with(build, OP_COALESCE, keys->build[i], 0), false);
        if (!may_be_null(build, keys->build[i]))
            continue;

        StepId is_null = emit_unary(build, OP_IS_NULL, keys->build[i]);

        has_null = has_null == NO_STEP ? is_null : emit_binary(build, OP_OR, has_null, is_null);
    }
    end_sink_key(build);
    return has_null == NO_STEP ? NO_WORD : add_sink_word(build, has_null, false);
}

static void compile_join(Builder *builder, int number)
{
    const Side *side = plan_side(builder->compilation->plan, number);
    Builder *build = builder_create(builder->compilation, number);
    List *conditions = NIL;
    JoinKeys keys = {0};
    ListCell *cell;

    builder->compilation->builds[number] = build;
    build->program.sink.terminal = TERMINAL_ROWS;
    compile_filters(build, side->filters, true);
    foreach (cell, side->equalities) {
        if (!add_join_key(builder, build, lfirst(cell), &keys))
            conditions = lappend(conditions, lfirst(cell));
    }
    conditions = list_concat(conditions, side->conditions);
    if (keys.count == 0)
        keys = (JoinKeys){{emit_word(builder, 0)}, {emit_word(build, 0)}, 1};

    TableSource table = {
        .kind = TABLE_JOIN, .side = number, .state_word = add_build_key(build, &keys)};
    int join = add_join(builder, side->kind, add_table(builder, table), keys.probe, keys.count);

    if (side->kind == BROADCAST_INNER)
        compile_filters(builder, conditions, false);
    else if (conditions != NIL)
        builder->program.joins[join].residual =
            compile_expression(builder, make_ands_explicit(conditions)).step;
    if (side->kind == BROADCAST_RIGHT)
        builder->nullable_sides |= (1U << number) - 1;
    else if (side->kind != BROADCAST_INNER)
        builder->nullable_sides |= 1U << number;
    compile_filters(builder, side->post_filters, false);
}

void compile_sides(Builder *builder)
{
    const SplitPlan *plan = builder->compilation->plan;

    compile_filters(builder, plan_side(plan, SPLIT_SIDE)->filters, true);
    for (int side = 1; side < list_length(plan->sides); side++)
        compile_join(builder, side);
}
