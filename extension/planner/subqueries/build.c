/* Builds expressions and subqueries as the parser would. */
#include "postgres.h"

#include "catalog/pg_aggregate.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "rewrite/rewriteManip.h"

#include "planner/subqueries/build.h"

Expr *null_test(Expr *value, NullTestType type)
{
    NullTest *test = makeNode(NullTest);

    test->arg = copyObject(value);
    test->nulltesttype = type;
    test->location = -1;
    return (Expr *)test;
}

Expr *null_unless(Expr *condition, Expr *value)
{
    CaseExpr *choice = makeNode(CaseExpr);
    CaseWhen *arm = makeNode(CaseWhen);

    arm->expr = condition;
    arm->result = value;
    choice->casetype = exprType((Node *)value);
    choice->casecollid = exprCollation((Node *)value);
    choice->args = list_make1(arm);
    choice->defresult =
        (Expr *)makeNullConst(choice->casetype, exprTypmod((Node *)value), choice->casecollid);
    choice->location = arm->location = -1;
    return (Expr *)choice;
}

Expr *coalesce(Expr *value, Expr *fallback)
{
    CoalesceExpr *choice = makeNode(CoalesceExpr);

    choice->coalescetype = exprType((Node *)value);
    choice->coalescecollid = exprCollation((Node *)value);
    choice->args = list_make2(value, fallback);
    choice->location = -1;
    return (Expr *)choice;
}

Aggref *aggregate_call(Oid function, Oid type, Expr *argument)
{
    Aggref *call = makeNode(Aggref);

    call->aggfnoid = function;
    call->aggtype = type;
    call->aggstar = !argument;
    call->aggargtypes = argument ? list_make1_oid(exprType((Node *)argument)) : NIL;
    call->args = argument ? list_make1(makeTargetEntry(argument, 1, NULL, false)) : NIL;
    call->aggkind = AGGKIND_NORMAL;
    call->aggsplit = AGGSPLIT_SIMPLE;
    call->aggno = call->aggtransno = call->location = -1;
    return call;
}

static List *add_conditions(List *conditions, Node *condition)
{
    ListCell *cell;

    if (!is_andclause(condition))
        return condition ? lappend(conditions, condition) : conditions;
    foreach (cell, ((BoolExpr *)condition)->args)
        conditions = add_conditions(conditions, lfirst(cell));
    return conditions;
}

List *list_conditions(Node *clause)
{
    return add_conditions(NIL, (Node *)canonicalize_qual((Expr *)copyObject(clause), false));
}

TargetEntry *add_output(Query *query, Expr *expression, const char *name)
{
    TargetEntry *output = makeTargetEntry(
        expression, (AttrNumber)(list_length(query->targetList) + 1), pstrdup(name), false);

    query->targetList = lappend(query->targetList, output);
    return output;
}

List *add_derived_table(Query *outer, Query *subquery)
{
    RangeTblEntry *entry = makeNode(RangeTblEntry);
    List *names = NIL;
    List *columns = NIL;
    ListCell *cell;

    outer->rtable = lappend(outer->rtable, entry);
    foreach (cell, subquery->targetList) {
        TargetEntry *output = lfirst(cell);

        if (output->resjunk)
            continue;
        names = lappend(names, makeString(pstrdup(output->resname ? output->resname : "value")));
        columns = lappend(columns, makeVarFromTargetEntry(list_length(outer->rtable), output));
    }
    entry->rtekind = RTE_SUBQUERY;
    entry->subquery = subquery;
    entry->eref = makeAlias("subquery", names);
    entry->inFromCl = true;
    return columns;
}

Node *table_reference(int index)
{
    RangeTblRef *reference = makeNode(RangeTblRef);

    reference->rtindex = index;
    return (Node *)reference;
}

Query *select_all_from(const Query *subquery)
{
    Query *query = makeNode(Query);
    Query *inner = copyObject((Query *)subquery);
    ListCell *cell;

    IncrementVarSublevelsUp((Node *)inner, 1, 1);
    query->commandType = CMD_SELECT;
    query->canSetTag = true;
    foreach (cell, add_derived_table(query, inner))
        add_output(query, lfirst(cell), "value");
    query->jointree = makeFromExpr(list_make1(table_reference(1)), NULL);
    return query;
}

typedef struct Recount {
    const Scope *subquery;
    Index depth; /* below it */
} Recount;

static bool count_references(Node *node, Recount *recount)
{
    if (node && IsA(node, RangeTblEntry)) {
        RangeTblEntry entry = *(RangeTblEntry *)node;

        /* A CTE of the subquery's own is copied with it. */
        if (entry.rtekind == RTE_CTE && entry.ctelevelsup > recount->depth) {
            entry.ctelevelsup -= recount->depth;
            cte_of_entry(&entry, recount->subquery)->cterefcount++;
        }
        return false;
    }
    if (node && IsA(node, Query)) {
        Recount below = {recount->subquery, recount->depth + 1};

        return query_tree_walker((Query *)node, count_references, &below, QTW_EXAMINE_RTES_BEFORE);
    }
    return expression_tree_walker(node, count_references, recount);
}

void count_cte_references_again(const Scope *subquery)
{
    Recount recount = {subquery, 0};

    query_tree_walker(subquery->query, count_references, &recount, QTW_EXAMINE_RTES_BEFORE);
}
