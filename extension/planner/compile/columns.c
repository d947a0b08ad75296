/*
 * Compiles column reads. An expression that the arms cannot evaluate becomes a computed column,
 * which the backend evaluates with PostgreSQL's own executor.
 */
#include "postgres.h"

#include <assert.h>

#include "access/transam.h"
#include "catalog/pg_proc.h"
#include "nodes/nodeFuncs.h"
#include "port/pg_bitutils.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "planner/compile/operand.h"
#include "planner/node_kinds.h"
#include "storage/speculate.h"

/* Whether a row that reaches the sink may have NULL in place of this side. */
static bool side_may_be_missing(const SplitPlan *plan, int side)
{
    for (int later = side + 1; later < list_length(plan->sides); later++) {
        if (hash_join_marks_matches(plan_side(plan, later)->kind))
            return true;
    }
    return side != PROBE_SIDE && plan_side(plan, side)->kind != HASH_JOIN_INNER &&
           plan_side(plan, side)->kind != HASH_JOIN_RIGHT;
}

unsigned missing_state(const Builder *builder, int side)
{
    return builder->side == PROBE_SIDE && side_may_be_missing(builder->compilation->plan, side)
               ? STATE_NULL
               : 0;
}

StepId emit_position(Builder *builder)
{
    return emit_column(builder, (ColumnRequest){.encoding = ENCODING_POSITION},
                       missing_state(builder, PROBE_SIDE));
}

StepId emit_match(Builder *builder, int side)
{
    StepId match = emit_input(builder, OP_MATCH, side - 1);

    assert(side > PROBE_SIDE && side < MAX_SIDES);
    builder->states[match] = missing_state(builder, side);
    return match;
}

/* A search of an expression for deferred constants (executor/constants.h). */
typedef struct DeferredSearch {
    int awaited;
    bool is_conditional; /* the walk is in a part that some rows may skip, such as a CASE's arm */
    unsigned faults[2];  /* of the unconditional ones, and of the others */
} DeferredSearch;

static bool always_evaluates_operands(const Node *node)
{
    return IsA(node, List) || IsA(node, FuncExpr) || IsA(node, OpExpr) ||
           IsA(node, ScalarArrayOpExpr) || IsA(node, RelabelType) || IsA(node, CoerceViaIO);
}

static bool find_deferred(Node *node, DeferredSearch *search)
{
    bool was_conditional = search->is_conditional;

    if (!node)
        return false;
    if (IsA(node, Param))
        search->faults[was_conditional] |=
            ((Param *)node)->paramid == search->awaited ? FAULT_PENDING : FAULT_UNFIT;
    search->is_conditional |= !always_evaluates_operands(node);
    expression_tree_walker(node, find_deferred, search);
    search->is_conditional = was_conditional;
    return false;
}

bool may_evaluate_needlessly(Expr *expression)
{
    DeferredSearch search = {0};

    find_deferred((Node *)expression, &search);
    return !search.faults[true] && may_speculate(expression);
}

/*
 * The fault that stands for an expression with a deferred constant, or 0. A row that is sure to
 * need the constant faults, and the next attempt has its value, which may let the arms or the cache
 * do the work. Otherwise the backend finds out, as it computes the column, whether the row needs
 * it.
 */
static unsigned deferred_fault(const Builder *builder, Expr *expression, unsigned sides)
{
    DeferredSearch search = {builder->compilation->awaited};
    bool is_computable = builder->side != RECORD_SIDE && sides == 1U << builder->side;

    find_deferred((Node *)expression, &search);

    unsigned faults = search.faults[false] | (is_computable ? 0 : search.faults[true]);

    return faults & FAULT_PENDING ? FAULT_PENDING : faults;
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

    if (builder->side == RECORD_SIDE || pg_popcount32(sides) != 1)
        refuse(builder,
               "%s can be computed for these types only within one table, and it reads more than "
               "one table; unless they are joined on it, join them in a MATERIALIZED CTE, and "
               "apply it to that",
               describe(expression));
    else if (side_is_unnest(builder->compilation->plan, pg_rightmost_one_pos32(sides)))
        refuse(builder,
               "%s can be computed only for a table's columns, and it reads an array's elements; "
               "group by them in a subquery, and apply it to that",
               describe(expression));
    else if ((builder->nullable_sides & sides) && !is_null_for_null_columns(expression))
        refuse(builder,
               "%s can be computed only before a join, and it reads the nullable side of an outer "
               "join; join the tables in a MATERIALIZED CTE, and apply it to that",
               describe(expression));
    else if (find_unsafe_function((Node *)expression, &function))
        refuse(builder, "function \"%s\" is not immutable; mark it IMMUTABLE if it is",
               get_func_name(function));
}

Operand compile_column(Builder *builder, Expr *expression)
{
    const Compilation *compilation = builder->compilation;
    ColumnRequest request = column_request_for(expression, compilation->wide);
    Operand operand = operand_for_column(request, NO_STEP);
    unsigned sides = expression_sides(expression);
    unsigned states = STATE_NULL | FAULT_ANY;

    if (IsA(expression, Var) && builder->side != RECORD_SIDE) {
        Operand stored = compile_stored_input(builder, (Var *)expression);

        if (stored.step != NO_STEP)
            return stored;

        bool not_null =
            compilation->not_null && compilation->not_null[((Var *)expression)->varattno - 1];

        states = (not_null ? missing_state(builder, builder->side) : STATE_NULL) |
                 (operand.class == CLASS_NUMERIC ? FAULT_ANY : 0);
        return operand_with_step(operand, emit_column(builder, request, states));
    }

    unsigned fault = deferred_fault(builder, expression, sides);

    if (fault)
        return operand_absent(builder, operand, fault);
    /* Constants are already bound, so this depends on the subject of an enclosing CASE. */
    if (sides == 0 && builder->side != RECORD_SIDE)
        return operand_absent(builder, operand, FAULT_ERROR);
    check_computable(builder, expression, sides);
    if (compilation->refusal)
        return operand_absent(builder, operand, STATE_NULL);
    return operand_with_step(operand, emit_column(builder, request, states));
}
