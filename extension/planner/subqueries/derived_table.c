/* Builds subqueries in FROM, as the parser would. */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "rewrite/rewriteManip.h"

#include "planner/subqueries/derived_table.h"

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
