/*
 * Evaluates, once for an execution, what is the same for all rows. Stock PostgreSQL might never
 * reach such a part, so one that raises an error is left as it is, and so is a subquery.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"

#include "executor/node.h"
#include "storage/attempt.h"

typedef struct Evaluation {
    ExprContext *context;
    MemoryContext memory;
    Expr *expression;
    List *pending;
    bool is_pending;
} Evaluation;

static bool find_pending(Node *node, Evaluation *evaluation)
{
    const Param *parameter = (Param *)node;

    if (node && IsA(node, Param) && parameter->paramkind == PARAM_EXEC &&
        evaluation->context->ecxt_param_exec_vals[parameter->paramid].execPlan) {
        evaluation->pending = list_append_unique_int(evaluation->pending, parameter->paramid);
        evaluation->is_pending = true;
    }
    return expression_tree_walker(node, find_pending, evaluation);
}

static void replace_by_value(void *argument)
{
    Evaluation *evaluation = argument;
    Node *node = (Node *)evaluation->expression;
    MemoryContext caller = MemoryContextSwitchTo(evaluation->memory);
    Const *constant = makeNullConst(exprType(node), exprTypmod(node), exprCollation(node));
    ExprState *state =
        ExecInitExprWithParams(evaluation->expression, evaluation->context->ecxt_param_list_info);
    Datum value = ExecEvalExprSwitchContext(state, evaluation->context, &constant->constisnull);

    if (!constant->constisnull)
        constant->constvalue = constant->constlen == -1
                                   ? PointerGetDatum(PG_DETOAST_DATUM_COPY(value))
                                   : datumCopy(value, constant->constbyval, constant->constlen);
    evaluation->expression = (Expr *)constant;
    MemoryContextSwitchTo(caller);
}

static Expr *evaluate(Expr *expression, void *argument)
{
    Evaluation *evaluation = argument;

    evaluation->expression = expression;
    evaluation->is_pending = false;
    find_pending((Node *)expression, evaluation);
    if (evaluation->is_pending)
        return expression;
    if (IsA(expression, Param))
        replace_by_value(evaluation);
    else
        attempt(replace_by_value, evaluation);
    return evaluation->expression;
}

/* The Limit node above has evaluated these already, and refused a negative one. */
static int64 add_up_limit(const List *parts)
{
    Wide limit = parts ? 0 : NO_LIMIT;
    ListCell *cell;

    foreach (cell, parts) {
        const Const *part = lfirst(cell);

        if (!IsA(part, Const) || (part->constisnull && foreach_current_index(cell) == 0))
            return NO_LIMIT;
        limit += part->constisnull ? 0 : DatumGetInt64(part->constvalue);
    }
    return limit > INT32_MAX ? NO_LIMIT : (int64)limit;
}

BoundPlan bind_plan(const SplitPlan *plan, ExprContext *context)
{
    Evaluation evaluation = {context, CurrentMemoryContext};
    SplitPlan *bound = bind_constants(plan, evaluate, &evaluation);

    return (BoundPlan){bound, evaluation.pending, add_up_limit(bound->limit)};
}
