/* Follows the columns and CTEs of a Query tree, before it is planned, to their definitions. */
#include "postgres.h"

#include "miscadmin.h"
#include "parser/parsetree.h"

#include "compat.h"
#include "planner/subqueries/scope.h"

Scope *enter_query(Query *query, const Scope *outer)
{
    Scope *scope = palloc(sizeof *scope);

    *scope = (Scope){query, outer, outer->state};
    return scope;
}

const Scope *scope_above(const Scope *scope, Index levels)
{
    for (; levels > 0; levels--)
        scope = scope->outer;
    return scope;
}

bool take_step(const Scope *scope)
{
    check_stack_depth();
    if (scope->state->steps_left == 0)
        return false;
    scope->state->steps_left--;
    return true;
}

bool is_grouped(const Query *query)
{
    return query->hasAggs || query->groupClause || query->groupingSets || query->havingQual;
}

RangeTblEntry *entry_of_column(const Var *column, const Scope *scope)
{
    return rt_fetch(column->varno, scope_above(scope, column->varlevelsup)->query->rtable);
}

CommonTableExpr *cte_of_entry(const RangeTblEntry *entry, const Scope *scope)
{
    ListCell *cell;

    foreach (cell, scope_above(scope, entry->ctelevelsup)->query->cteList) {
        if (strcmp(lfirst_node(CommonTableExpr, cell)->ctename, entry->ctename) == 0)
            return lfirst(cell);
    }
    elog(ERROR, "could not find CTE \"%s\"", entry->ctename);
}

const Scope *enter_entry(const RangeTblEntry *entry, const Scope *scope)
{
    if (entry->rtekind == RTE_CTE)
        return enter_query(castNode(Query, cte_of_entry(entry, scope)->ctequery),
                           scope_above(scope, entry->ctelevelsup));
    return entry->rtekind == RTE_SUBQUERY ? enter_query(entry->subquery, scope) : NULL;
}

static List *add_origin(List *origins, Node *expression, const Scope *scope)
{
    Origin *origin = palloc(sizeof *origin);

    *origin = (Origin){expression, scope};
    return lappend(origins, origin);
}

/* A set operation's own target list names only its first input. */
static List *add_outputs(List *origins, const Scope *scope, AttrNumber number)
{
    ListCell *cell;

    check_stack_depth();
    if (!scope->query->setOperations)
        return add_origin(origins, (Node *)get_tle_by_resno(scope->query->targetList, number)->expr,
                          scope);
    foreach (cell, scope->query->rtable) {
        const Scope *input = enter_entry(lfirst(cell), scope);

        if (input)
            origins = add_outputs(origins, input, number);
    }
    return origins;
}

List *column_origins(const Var *column, const Scope *scope)
{
    const RangeTblEntry *entry = entry_of_column(column, scope);
    const Scope *owner = scope_above(scope, column->varlevelsup);
    const Scope *subquery = enter_entry(entry, owner);
    List *origins = NIL;
    ListCell *cell;

    if (column->varattno <= 0)
        return NIL;
    if (subquery)
        return add_outputs(NIL, subquery, column->varattno);

    List *aliases = entry->rtekind == RTE_JOIN ? entry->joinaliasvars : group_expressions(entry);

    foreach (cell, aliases ? list_make1(aliases) : entry->values_lists)
        origins = add_origin(origins, list_nth(lfirst(cell), column->varattno - 1), owner);
    return origins;
}
