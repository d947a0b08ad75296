/* Evaluates run-time constants with PostgreSQL's executor, and memoizes the deferred ones. */
#include "postgres.h"

#include "executor/executor.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/datum.h"

#include "executor/constants.h"
#include "planner/query.h"
#include "storage/speculate.h"

typedef struct Deferred {
    Expr *expression;
    Const *value; /* NULL until it is needed */
    bool fails;
} Deferred;

struct Constants {
    ExprContext *context;
    Identity starter;
    MemoryContext memory;
    List *deferred; /* numbered from 1 */
    ParamListInfo parameters;
    List *pending;         /* while a plan is bound */
    bool has_hidden_value; /* one that the statement does not show */
};

typedef struct Evaluation {
    ExprContext *context;
    ExprState *state;
    Const *value;
} Evaluation;

static Evaluation prepare_evaluation(const Constants *constants, Expr *expression)
{
    Node *node = (Node *)expression;

    return (Evaluation){constants->context,
                        prepare_expression_as(constants->starter, expression,
                                              constants->context->ecxt_param_list_info),
                        makeNullConst(exprType(node), exprTypmod(node), exprCollation(node))};
}

static void run_evaluation(void *argument)
{
    const Evaluation *evaluation = argument;
    Const *constant = evaluation->value;
    Datum value =
        ExecEvalExprSwitchContext(evaluation->state, evaluation->context, &constant->constisnull);

    if (!constant->constisnull)
        constant->constvalue = constant->constlen == -1
                                   ? PointerGetDatum(PG_DETOAST_DATUM_COPY(value))
                                   : datumCopy(value, constant->constbyval, constant->constlen);
}

/* Unlike bind_constant, this does not catch the expression's errors. */
static Const *evaluate_now(const Constants *constants, Expr *expression)
{
    MemoryContext caller = MemoryContextSwitchTo(constants->memory);
    Evaluation evaluation = prepare_evaluation(constants, expression);

    run_evaluation(&evaluation);
    MemoryContextSwitchTo(caller);
    return evaluation.value;
}

static const Const *deferred_value(const Constants *constants, int number)
{
    Deferred *deferred = list_nth(constants->deferred, number - 1);

    if (!deferred->value)
        deferred->value = evaluate_now(constants, deferred->expression);
    return deferred->value;
}

static ParamExternData *fetch_parameter(ParamListInfo parameters, int number, bool speculative,
                                        ParamExternData *fetched)
{
    const Constants *constants = parameters->paramFetchArg;

    if (speculative && !((Deferred *)list_nth(constants->deferred, number - 1))->value) {
        *fetched = (ParamExternData){.isnull = true, .ptype = InvalidOid};
        return fetched;
    }

    const Const *value = deferred_value(constants, number);

    *fetched = (ParamExternData){value->constvalue, value->constisnull, 0, value->consttype};
    return fetched;
}

Constants *constants_begin(ExprContext *context, Identity starter)
{
    Constants *constants = palloc(sizeof *constants);

    *constants = (Constants){context, starter, CurrentMemoryContext, NIL, makeParamList(0)};
    constants->parameters->paramFetch = fetch_parameter;
    constants->parameters->paramFetchArg = constants;
    return constants;
}

static bool needs_subquery(Node *node, ExprContext *context)
{
    const Param *parameter = (Param *)node;

    if (node && IsA(node, Param))
        return parameter->paramkind == PARAM_EXEC &&
               context->ecxt_param_exec_vals[parameter->paramid].execPlan;
    return expression_tree_walker(node, needs_subquery, context);
}

/* 0 if it has not been deferred. */
static int deferred_number(const Constants *constants, const Expr *expression)
{
    ListCell *cell;

    foreach (cell, constants->deferred) {
        if (equal(((Deferred *)lfirst(cell))->expression, expression))
            return foreach_current_index(cell) + 1;
    }
    return 0;
}

static int defer(Constants *constants, Expr *expression, bool fails)
{
    MemoryContext caller = MemoryContextSwitchTo(constants->memory);
    Deferred *deferred = palloc(sizeof *deferred);

    *deferred = (Deferred){.expression = copyObject(expression), .fails = fails};
    constants->deferred = lappend(constants->deferred, deferred);
    MemoryContextSwitchTo(caller);
    return constants->parameters->numParams = list_length(constants->deferred);
}

static Expr *value_or_parameter(Constants *constants, int number)
{
    const Deferred *deferred = list_nth(constants->deferred, number - 1);
    Node *node = (Node *)deferred->expression;

    if (deferred->value)
        return (Expr *)deferred->value;

    Param *parameter = makeNode(Param);

    parameter->paramkind = PARAM_EXTERN;
    parameter->paramid = number;
    parameter->paramtype = exprType(node);
    parameter->paramtypmod = exprTypmod(node);
    parameter->paramcollid = exprCollation(node);
    parameter->location = -1;
    constants->pending = list_append_unique_int(constants->pending, number);
    return (Expr *)parameter;
}

static Expr *bind_constant(Expr *expression, void *argument)
{
    Constants *constants = argument;
    int number = deferred_number(constants, expression);

    constants->has_hidden_value = constants->has_hidden_value || !is_self_contained(expression);
    if (number)
        return value_or_parameter(constants, number);
    if (needs_subquery((Node *)expression, constants->context) || !may_speculate(expression))
        return value_or_parameter(constants, defer(constants, expression, false));

    Evaluation evaluation = prepare_evaluation(constants, expression);

    if (speculate(run_evaluation, &evaluation))
        return (Expr *)evaluation.value;
    return value_or_parameter(constants, defer(constants, expression, true));
}

SplitPlan *constants_bind(Constants *constants, const SplitPlan *plan, List **pending)
{
    constants->pending = NIL;

    SplitPlan *bound = bind_constants(plan, bind_constant, constants);

    *pending = constants->pending;
    return bound;
}

bool constants_evaluate(Constants *constants, int number)
{
    const Deferred *deferred = list_nth(constants->deferred, number - 1);

    return !deferred->fails && deferred_value(constants, number);
}

Const *constants_value(Constants *constants, Expr *expression)
{
    Expr *bound = IsA(expression, Const) ? expression : bind_constant(expression, constants);

    if (IsA(bound, Param) && constants_evaluate(constants, ((Param *)bound)->paramid))
        bound = bind_constant(expression, constants);
    return IsA(bound, Const) ? (Const *)bound : NULL;
}

ParamListInfo constants_parameters(const Constants *constants)
{
    return constants->parameters;
}

Oid constants_author(const Constants *constants)
{
    return constants->has_hidden_value ? InvalidOid : constants->starter.user;
}

/* The Limit node above has evaluated these already, and refused a negative one. */
int64 constants_limit(Constants *constants, const SplitPlan *plan)
{
    Wide limit = plan->limit ? 0 : NO_LIMIT;
    ListCell *cell;

    foreach (cell, plan->limit) {
        const Const *part =
            IsA(lfirst(cell), Const) ? lfirst(cell) : evaluate_now(constants, lfirst(cell));

        if (part->constisnull && foreach_current_index(cell) == 0)
            return NO_LIMIT;
        limit += part->constisnull ? 0 : DatumGetInt64(part->constvalue);
    }
    return limit > INT32_MAX ? NO_LIMIT : (int64)limit;
}
