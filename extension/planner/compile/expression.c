/*
 * The expression compiler: turns PostgreSQL's expression trees into steps. CASE, COALESCE and the
 * like become branch-free selects. A node that the arms do not support becomes a column that the
 * backend computes. By now parameters and stable expressions are constants.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "port/pg_bitutils.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "planner/compile/operand.h"
#include "planner/node_kinds.h"

/* Compiling takes more stack than PostgreSQL's own evaluation, and must not fail before it. */
#define MAX_NESTING 500

static Operand boolean(StepId step)
{
    return step == NO_STEP ? UNSUPPORTED : operand_of(BOOLOID, step);
}

/* Built-in objects have fixed OIDs below this bound, so their names can be trusted. */
bool read_call(Expr *expression, Call *call)
{
    if (IsA(expression, FuncExpr)) {
        const FuncExpr *function = (FuncExpr *)expression;

        *call = (Call){get_func_name(function->funcid), function->args, function->funcresulttype,
                       function->inputcollid};
        return function->funcid < FirstGenbkiObjectId && function->args != NIL;
    }

    const OpExpr *operation = (OpExpr *)expression;

    *call = (Call){get_opname(operation->opno), operation->args, operation->opresulttype,
                   operation->inputcollid};
    return operation->opno < FirstGenbkiObjectId;
}

/* With a constant that the arms cannot hold, such as a NaN numeric, the backend does better. */
static bool has_unfit_constant(Builder *builder, const Call *call)
{
    for (int i = 0; i < list_length(call->arguments); i++) {
        if (constant_argument(call, i) && argument_class(call, i) == CLASS_NUMERIC &&
            step_at(builder, compile_argument(builder, call, i).step)->fault)
            return true;
    }
    return false;
}

static Operand compile_call(Builder *builder, Expr *expression)
{
    static Operand (*const families[])(Builder *, const Call *) = {
        compile_comparison, compile_number_call, compile_text_call, compile_time_call};
    Operand result = UNSUPPORTED;
    Call call;

    if (!read_call(expression, &call) || has_unfit_constant(builder, &call))
        return UNSUPPORTED;
    for (size_t i = 0; i < lengthof(families) && result.step == NO_STEP; i++)
        result = families[i](builder, &call);
    return result;
}

static Operand compile_logic(Builder *builder, const BoolExpr *logic)
{
    bool is_and = logic->boolop == AND_EXPR;
    StepId result = NO_STEP;
    ListCell *cell;

    foreach (cell, logic->args) {
        StepId next = compile_expression(builder, lfirst(cell)).step;

        result =
            result == NO_STEP ? next : emit_binary(builder, is_and ? OP_AND : OP_OR, result, next);
        push_guard(builder, is_and ? GUARD_NOT_FALSE : GUARD_NOT_TRUE, next);
    }
    return boolean(logic->boolop == NOT_EXPR ? emit_not(builder, result) : result);
}

StepId emit_presence(Builder *builder, StepId step)
{
    if (!builder->states[step])
        return emit_word(builder, 0);
    switch (step_at(builder, step)->shape) {
    case SHAPE_PAIR:
        return emit_unary(builder, OP_LOW, step);
    case SHAPE_TEXT:
        return emit_unary(builder, OP_TEXT_LENGTH, step);
    default:
        return step;
    }
}

/* NO_STEP unless the expression's value is a toasted one, and can be left unread. */
static StepId compile_toasted_presence(Builder *builder, Expr *expression)
{
    if (builder->side == RECORD_SIDE || !reads_toasted_column(builder, expression))
        return NO_STEP;
    if (IsA(expression, Var) && side_of_input((Var *)expression) != builder->side)
        return compile_presence_on_build_side(builder, expression,
                                              side_of_input((Var *)expression));

    NullTest *test = makeNode(NullTest);

    test->arg = expression;
    test->nulltesttype = IS_NULL;
    test->location = -1;
    if (!spares_detoasting(builder, (Expr *)test))
        return NO_STEP;
    return emit_unless(builder, compile_column(builder, (Expr *)test).step, STATE_NULL,
                       emit_word(builder, 0));
}

/* Only a column's NULL flag is read for this: its value may be wide, or a NaN. */
StepId compile_presence(Builder *builder, Expr *expression)
{
    StepId toasted = compile_toasted_presence(builder, expression);

    if (toasted != NO_STEP)
        return toasted;

    Operand operand = compile_expression(builder, expression);
    ColumnRequest presence = {.encoding = ENCODING_PRESENCE, .expression = expression};

    if (!IsA(expression, Var) || side_of_input((Var *)expression) != builder->side ||
        (builder->stored_inputs && builder->stored_inputs[((Var *)expression)->varattno - 1]) ||
        operand.encoding == ENCODING_INTEGER)
        return emit_presence(builder, operand.step);
    return may_be_null(builder, operand.step) ? emit_column(builder, presence, STATE_NULL)
                                              : emit_word(builder, 0);
}

static Operand compile_null_test(Builder *builder, const NullTest *test)
{
    if (test->argisrow)
        return UNSUPPORTED;

    StepId is_null = emit_unary(builder, OP_IS_NULL, compile_presence(builder, test->arg));

    return boolean(test->nulltesttype == IS_NULL ? is_null : emit_not(builder, is_null));
}

static Operand compile_boolean_test(Builder *builder, const BooleanTest *test)
{
    BoolTestType type = test->booltesttype;
    StepId value = compile_expression(builder, test->arg).step;

    if (type == IS_UNKNOWN || type == IS_NOT_UNKNOWN)
        value = emit_unary(builder, OP_IS_NULL, value);
    else if (type == IS_FALSE || type == IS_NOT_FALSE)
        value = emit_not(builder, value);
    value = emit_with(builder, OP_COALESCE, value, 0);
    return boolean(type == IS_TRUE || type == IS_FALSE || type == IS_UNKNOWN
                       ? value
                       : emit_not(builder, value));
}

typedef struct CaseSubject {
    Expr *subject;
    bool failed;
} CaseSubject;

/* Other nodes may use the same placeholder for a value of their own. */
static Node *put_case_subject(Node *node, CaseSubject *context)
{
    if (node && IsA(node, CaseTestExpr))
        return (Node *)context->subject;
    if (node && !IsA(node, List) && !IsA(node, OpExpr) && !IsA(node, FuncExpr) &&
        !IsA(node, RelabelType) && !IsA(node, BoolExpr) && !IsA(node, Const) && !IsA(node, Var))
        context->failed = true;
    return expression_tree_mutator(node, put_case_subject, context);
}

static Operand select_first(Builder *builder, const StepId *conditions, Operand *results, int count)
{
    if (!unify_operands(builder, results, count))
        return UNSUPPORTED;

    Operand result = results[count - 1];

    for (int i = count - 2; i >= 0; i--)
        result = select_operand(builder, conditions[i], results[i], result);
    return result;
}

static Operand compile_case(Builder *builder, const CaseExpr *choice)
{
    int count = list_length(choice->args);
    StepId *conditions = palloc(count * sizeof *conditions);
    Operand *results = palloc((count + 1) * sizeof *results);

    for (int i = 0; i < count; i++) {
        const CaseWhen *arm = list_nth(choice->args, i);
        CaseSubject subject = {choice->arg, false};
        Expr *condition =
            choice->arg ? (Expr *)put_case_subject((Node *)arm->expr, &subject) : arm->expr;

        if (subject.failed)
            return UNSUPPORTED;
        conditions[i] = compile_expression(builder, condition).step;
        push_guard(builder, GUARD_TRUE, conditions[i]);
        results[i] = compile_expression(builder, arm->result);
        pop_guards(builder, list_length(builder->guards) - 1);
        push_guard(builder, GUARD_NOT_TRUE, conditions[i]);
    }
    results[count] = compile_expression(builder, choice->defresult);
    return select_first(builder, conditions, results, count + 1);
}

static Operand compile_coalesce(Builder *builder, const CoalesceExpr *coalesce)
{
    int count = list_length(coalesce->args);
    StepId *present = palloc(count * sizeof *present);
    Operand *results = palloc(count * sizeof *results);

    for (int i = 0; i < count; i++) {
        results[i] = compile_expression(builder, list_nth(coalesce->args, i));
        present[i] = emit_not(builder, emit_unary(builder, OP_IS_NULL, results[i].step));
        push_guard(builder, GUARD_NULL, results[i].step);
    }

    Operand result = select_first(builder, present, results, count);

    for (int i = 0; i < count && result.step != NO_STEP; i++) {
        if (!may_be_null(builder, results[i].step))
            builder->states[result.step] &= ~STATE_NULL;
    }
    return result;
}

/* Of equal values the first is kept, and NULLs are skipped. */
static Operand compile_extreme(Builder *builder, const MinMaxExpr *extreme)
{
    Operand pair[2] = {compile_expression(builder, linitial(extreme->args))};
    ListCell *cell;

    for_each_from (cell, extreme->args, 1) {
        pair[1] = compile_expression(builder, lfirst(cell));

        bool least = extreme->op == IS_LEAST;
        StepId better = emit_less(builder, pair[least], pair[!least], extreme->inputcollid);

        if (better == NO_STEP || !unify_operands(builder, pair, 2))
            return UNSUPPORTED;
        better = emit_binary(builder, OP_OR, emit_unary(builder, OP_IS_NULL, pair[0].step), better);
        pair[0] = select_operand(builder, better, pair[1], pair[0]);
    }
    return pair[0];
}

/* NULLIF and IS DISTINCT FROM, which both wrap an equality operator. */
static Operand compile_equality_form(Builder *builder, Expr *expression)
{
    Call call;

    if (!read_call(expression, &call) || strcmp(call.name, "=") != 0)
        return UNSUPPORTED;

    Operand left = compile_argument(builder, &call, 0);
    Operand right = compile_argument(builder, &call, 1);
    StepId equal = emit_equal(builder, left, right, call.collation);

    if (equal == NO_STEP)
        return UNSUPPORTED;
    if (IsA(expression, NullIfExpr))
        return operand_with_step(
            left,
            emit_select(builder, equal, operand_absent(builder, left, STATE_NULL).step, left.step));

    StepId one_is_null =
        emit_binary(builder, OP_BIT_XOR, emit_unary(builder, OP_IS_NULL, left.step),
                    emit_unary(builder, OP_IS_NULL, right.step));

    return boolean(emit_binary(builder, OP_COALESCE, emit_not(builder, equal), one_is_null));
}

/* The same bytes under another type. */
static Operand compile_relabel(Builder *builder, const RelabelType *relabel)
{
    Operand operand = compile_expression(builder, relabel->arg);
    Oid type = getBaseType(relabel->resulttype);
    TypeClass class = type_class(type);

    if (type != operand.type &&
        (operand.class != CLASS_TEXT || (class != CLASS_TEXT && class != CLASS_BPCHAR)))
        return UNSUPPORTED;
    operand.type = type;
    operand.class = class;
    return operand;
}

static Operand compile_in_arms(Builder *builder, Expr *expression)
{
    switch (nodeTag(expression)) {
    case T_FuncExpr:
    case T_OpExpr:
        return compile_call(builder, expression);
    case T_BoolExpr:
        return compile_logic(builder, (BoolExpr *)expression);
    case T_NullTest:
        return compile_null_test(builder, (NullTest *)expression);
    case T_BooleanTest:
        return compile_boolean_test(builder, (BooleanTest *)expression);
    case T_CaseExpr:
        return compile_case(builder, (CaseExpr *)expression);
    case T_CoalesceExpr:
        return compile_coalesce(builder, (CoalesceExpr *)expression);
    case T_MinMaxExpr:
        return compile_extreme(builder, (MinMaxExpr *)expression);
    case T_NullIfExpr:
    case T_DistinctExpr:
        return compile_equality_form(builder, expression);
    case T_ScalarArrayOpExpr:
        return compile_array_comparison(builder, (ScalarArrayOpExpr *)expression);
    case T_RelabelType:
        return compile_relabel(builder, (RelabelType *)expression);
    case T_CoerceViaIO:
        return compile_enum_text(builder, (CoerceViaIO *)expression);
    default:
        return UNSUPPORTED;
    }
}

static bool is_one_unnest(const Builder *builder, unsigned sides)
{
    return builder->side == PROBE_SIDE && pg_popcount32(sides) == 1 &&
           side_is_unnest(builder->compilation->plan, pg_rightmost_one_pos32(sides));
}

/* What reads one build side alone is computed once for each of its rows, not for each match. */
static bool belongs_to_build_side(const Builder *builder, Expr *expression, unsigned sides)
{
    return builder->side == PROBE_SIDE && sides > 1 && pg_popcount32(sides) == 1 &&
           !is_one_unnest(builder, sides) &&
           (!(builder->nullable_sides & sides) || is_null_for_null_columns(expression));
}

static Operand compile_afresh(Builder *builder, Expr *expression)
{
    ListCell *cell;

    foreach (cell, builder->known) {
        const KnownOperand *known = lfirst(cell);

        if (equal(known->expression, expression))
            return known->operand;
    }
    if (builder->compilation->refusal)
        return compile_constant(builder, makeNullConst(exprType((Node *)expression), -1, 0));
    if (IsA(expression, Const))
        return compile_constant(builder, (Const *)expression);

    unsigned sides = expression_sides(expression);

    if (IsA(expression, Var) && is_one_unnest(builder, sides))
        return compile_element(builder, (Var *)expression);
    if (belongs_to_build_side(builder, expression, sides))
        return compile_on_build_side(builder, expression, pg_rightmost_one_pos32(sides));

    if (spares_detoasting(builder, expression))
        return compile_column(builder, expression);

    int guard_count = list_length(builder->guards);
    Operand result = compile_in_arms(builder, expression);

    pop_guards(builder, guard_count);
    return result.step != NO_STEP ? result : compile_column(builder, expression);
}

typedef struct CompiledPart {
    Expr *expression;
    List *guards;
    Operand operand;
} CompiledPart;

/* More guards only select fewer rows, so what was compiled under a prefix of them serves too. */
static bool part_serves(const CompiledPart *part, const Builder *builder, const Expr *expression)
{
    return part->expression == expression && guards_begin_with(builder->guards, part->guards);
}

/*
 * A subexpression may be asked for several times, as a CASE's subject is by each WHEN. Compiling it
 * again would take time exponential in the depth, so each is memoized until the whole is done.
 */
Operand compile_expression(Builder *builder, Expr *expression)
{
    ListCell *cell;

    check_stack_depth();
    CHECK_FOR_INTERRUPTS();
    foreach (cell, builder->parts) {
        if (part_serves(lfirst(cell), builder, expression))
            return ((CompiledPart *)lfirst(cell))->operand;
    }
    if (++builder->depth > MAX_NESTING)
        refuse(builder, "an expression is nested more than %d deep; simplify it", MAX_NESTING);

    Operand operand = compile_afresh(builder, expression);

    if (--builder->depth == 0) {
        builder->parts = NIL;
    } else if (!builder->compilation->refusal && !IsA(expression, Const) && !IsA(expression, Var)) {
        CompiledPart *part = palloc(sizeof *part);

        *part = (CompiledPart){expression, list_copy(builder->guards), operand};
        builder->parts = lappend(builder->parts, part);
    }
    return operand;
}
