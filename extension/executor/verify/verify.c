/*
 * Verification must have no effect but its time. So it runs only PostgreSQL's own functions, whose
 * errors can be caught (storage/speculate.h), and never a child plan or a subquery.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "executor/verify/comparison.h"
#include "executor/verify/verify.h"
#include "planner/window_functions.h"
#include "storage/speculate.h"

typedef struct Verification {
    Sandbox sandbox;
    const char *difference; /* NULL if there is none */
} Verification;

/* For each key, a call of the operator that compares it. */
static List *comparisons_of(KeyList keys)
{
    List *calls = NIL;
    ListCell *key;
    ListCell *cell;

    forboth (key, keys.expressions, cell, keys.clauses) {
        const SortGroupClause *clause = lfirst(cell);

        calls =
            lappend(calls, make_opclause(clause->sortop ? clause->sortop : clause->eqop, BOOLOID,
                                         false, lfirst(key), lfirst(key), InvalidOid, InvalidOid));
    }
    return calls;
}

/* Plain expressions that run the same kinds of code as the aggregate, for may_speculate. */
static List *work_of_aggregate(const Aggref *call)
{
    List *clauses = list_concat_copy(call->aggorder, call->aggdistinct);
    List *work = comparisons_of((KeyList){get_sortgrouplist_exprs(clauses, call->args), clauses});
    const AggregateMethods *methods = aggregate_definition(call)->methods;
    List *arguments = list_copy(call->aggdirectargs);
    ListCell *cell;

    foreach (cell, call->args)
        arguments = lappend(arguments, lfirst_node(TargetEntry, cell)->expr);
    if (methods == &collected_methods)
        return lappend(work,
                       list_make2(call->aggfilter,
                                  makeFuncExpr(call->aggfnoid, call->aggtype, arguments, InvalidOid,
                                               InvalidOid, COERCE_EXPLICIT_CALL)));
    if (methods == &extreme_methods) {
        MinMaxExpr *greatest = makeNode(MinMaxExpr);

        greatest->minmaxtype = call->aggtype;
        work = lappend(work, greatest);
    }
    return lappend(work, list_make2(call->aggfilter, arguments));
}

static Node *take_out_calls(Node *node, List **work)
{
    if (!node || (!IsA(node, Aggref) && !IsA(node, WindowFunc) && !IsA(node, GroupingFunc)))
        return expression_tree_mutator(node, take_out_calls, work);

    const WindowFunc *window = (WindowFunc *)node;

    if (IsA(node, Aggref))
        *work = lappend(*work, work_of_aggregate((Aggref *)node));
    else if (IsA(node, WindowFunc))
        *work = lappend(*work, window->winagg ? work_of_aggregate(window_call_as_aggregate(window))
                                              : window->args);
    return (Node *)makeNullConst(exprType(node), -1, exprCollation(node));
}

/* All that the stock plan evaluates, with no aggregate or window function in it. */
static List *stock_work(const QueryBlock *block)
{
    const SplitPlan *plan = block->plan;
    List *expressions = list_make5(split_plan_expressions(plan), comparisons_of(plan->keys),
                                   comparisons_of(plan->row_order),
                                   comparisons_of(plan->group_order), projection_in_rerun(block));
    List *work = NIL;
    Node *rest = take_out_calls((Node *)expressions, &work);

    return lappend(work, rest);
}

static bool awaits_subquery(Node *node, EState *executor)
{
    const Param *parameter = (Param *)node;

    if (node && IsA(node, Param))
        return parameter->paramkind == PARAM_EXEC &&
               executor->es_param_exec_vals[parameter->paramid].execPlan;
    return expression_tree_walker(node, awaits_subquery, executor);
}

static bool has_idle_child(const QueryBlock *block)
{
    ListCell *cell;

    foreach (cell, block->children) {
        const Child *child = lfirst(cell);

        if (!child->has_run && !child->result)
            return true;
    }
    return false;
}

/* NULL if the block can be verified. */
static const char *obstacle_to(const QueryBlock *block)
{
    List *work = stock_work(block);

    if (!may_speculate((Expr *)work))
        return "none, because it would repeat a function that may have an effect";
    if (has_idle_child(block) || awaits_subquery((Node *)work, block->owner->state))
        return "none, because it would run a subquery that the answer did not need";
    return NULL;
}

static void compare_in_sandbox(void *argument)
{
    Verification *verification = argument;

    sandbox_open(&verification->sandbox);
    verification->difference =
        find_difference(&verification->sandbox, comparison_rules(&verification->sandbox));
    sandbox_close(&verification->sandbox);
}

static void log_mismatch(const QueryBlock *block, const char *difference)
{
    const List *tables = plan_side(block->plan, PROBE_SIDE)->relations;

    ereport(LOG, errcode(ERRCODE_INTERNAL_ERROR),
            errmsg("split_exec found a mismatch with the stock plan, and used that plan's answer"),
            errdetail("In the %s of %s, %s. The query identifier is %lld.",
                      terminal_name(block->plan->terminal),
                      tables ? psprintf("table \"%s\"", get_rel_name(linitial_oid(tables)))
                             : "a subquery",
                      difference, (long long)block->statement->key.query_id),
            errhint("Turn on \"split_exec.suspended\", and report this statement to the "
                    "extension's developers."));
}

static Verdict judge(QueryBlock *block)
{
    Verification verification = {{block}};

    block->verification = obstacle_to(block);
    if (block->verification)
        return VERDICT_UNKNOWN;

    /* It runs as the present user, like the arms, since current_user may be in a condition. */
    bool has_finished = speculate_on_plan(compare_in_sandbox, &verification);

    sandbox_release_results(&verification.sandbox);
    if (!has_finished) {
        block->verification = sandbox_is_out_of_time()
                                  ? "none, because half of statement_timeout had passed"
                                  : "none, because the stock plan raised an error";
        return VERDICT_UNKNOWN;
    }
    block->verification = verification.difference ? "mismatch" : "match";
    if (verification.difference)
        log_mismatch(block, verification.difference);
    return verification.difference ? VERDICT_MISMATCH : VERDICT_MATCH;
}

Verdict verify_block(QueryBlock *block)
{
    double started = clock_seconds();
    MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "split_exec verification",
                                                  ALLOCSET_DEFAULT_SIZES);
    MemoryContext caller = MemoryContextSwitchTo(context);
    Verdict verdict = judge(block);

    MemoryContextSwitchTo(caller);
    MemoryContextDelete(context);
    statement_add_verdict(block->statement, verdict);
    block->statement->verifying_seconds += clock_seconds() - started;
    return verdict;
}
