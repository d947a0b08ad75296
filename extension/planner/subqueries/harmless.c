/* Walks expressions and queries for anything that could raise an error. */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/tlist.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "planner/subqueries/correlation.h"
#include "planner/subqueries/harmless.h"

typedef struct Check {
    const Scope *scope;
    /* The query runs as it does in the stock plan. Only the order of its conditions is in doubt. */
    bool is_in_place;
    const Node *last_condition;
} Check;

static bool may_fail(Node *node, Check *check);
static bool query_may_fail(Check check);

/* PostgreSQL inlines a user's SQL function, whose body then becomes part of the query. */
static bool calls_built_in_functions(const RangeTblEntry *entry)
{
    ListCell *cell;

    foreach (cell, entry->functions) {
        const FuncExpr *call = (FuncExpr *)lfirst_node(RangeTblFunction, cell)->funcexpr;

        if (!IsA(call, FuncExpr) || call->funcid >= FirstGenbkiObjectId || !call->funcretset)
            return false;
    }
    return true;
}

/* A subquery that PostgreSQL flattens leaves its expressions where its columns are named. */
static bool column_may_fail(const Var *column, const Scope *scope)
{
    const RangeTblEntry *entry = entry_of_column(column, scope);
    ListCell *cell;

    if (column->varattno <= 0 || !calls_built_in_functions(entry))
        return true;
    if (entry->rtekind == RTE_RELATION)
        return column_is_virtual(entry->relid, column->varattno);
    foreach (cell, column_origins(column, scope)) {
        const Origin *origin = lfirst(cell);

        if (may_fail(origin->expression, &(Check){origin->scope, true}))
            return true;
    }
    return false;
}

static bool sublink_may_fail(const SubLink *link, Check *check)
{
    Query *query = castNode(Query, link->subselect);
    const Scope *inner = enter_query(query, check->scope);

    switch (link->subLinkType) {
    case EXISTS_SUBLINK:
        return exists_if_rows_do(query) ? !has_harmless_rows(inner)
                                        : query_may_fail((Check){inner});
    case ALL_SUBLINK:
    case ANY_SUBLINK:
        return may_fail(link->testexpr, check) || query_may_fail((Check){inner});
    case EXPR_SUBLINK:
        /* A second row would be an error. */
        return !query->hasAggs || query->groupClause || query->groupingSets ||
               query_may_fail((Check){inner});
    default:
        return true;
    }
}

static bool may_fail(Node *node, Check *check)
{
    if (!node || IsA(node, Const) || node == check->last_condition)
        return false;
    if (!take_step(check->scope))
        return true;
    switch (nodeTag(node)) {
    case T_Var:
        return column_may_fail((Var *)node, check->scope);
    case T_SubLink:
        return sublink_may_fail((SubLink *)node, check);
    case T_Aggref:
        if (check->is_in_place)
            return false;
        if (!is_harmless_aggregate((Aggref *)node, check->scope))
            return true;
        return may_fail((Node *)((Aggref *)node)->args, check) ||
               may_fail((Node *)((Aggref *)node)->aggfilter, check);
    case T_DistinctExpr:
    case T_FuncExpr:
    case T_NullIfExpr:
    case T_OpExpr:
    case T_ScalarArrayOpExpr:
        if (is_harmless_constant(node))
            return false;
        if (!is_harmless_call(node, check->scope))
            return true;
        break;
    case T_ArrayExpr:
        if (((ArrayExpr *)node)->multidims)
            return true;
        break;
    case T_ArrayCoerceExpr:
    case T_BoolExpr:
    case T_BooleanTest:
    case T_CaseExpr:
    case T_CaseTestExpr:
    case T_CoalesceExpr:
    case T_CollateExpr:
    case T_FromExpr:
    case T_JoinExpr:
    case T_List:
    case T_NullTest:
    case T_Param:
    case T_RangeTblRef:
    case T_RelabelType:
    case T_SQLValueFunction:
    case T_TargetEntry:
        break;
    default:
        return true;
    }
    return expression_tree_walker(node, may_fail, check);
}

/* A foreign table, or one that is a partition, may fail in any way. */
static bool is_local_table(const RangeTblEntry *entry)
{
    ListCell *cell;

    foreach (cell, entry->inh ? find_all_inheritors(entry->relid, NoLock, NULL)
                              : list_make1_oid(entry->relid)) {
        if (get_rel_relkind(lfirst_oid(cell)) == RELKIND_FOREIGN_TABLE)
            return false;
    }
    return true;
}

static bool entry_may_fail(const RangeTblEntry *entry, Check check)
{
    switch (entry->rtekind) {
    case RTE_RELATION:
        return entry->tablesample || (!check.is_in_place && !is_local_table(entry));
    case RTE_CTE:
    case RTE_SUBQUERY:
        /* A lateral one runs for the rows that the conditions have let through so far. */
        return query_may_fail(
            (Check){enter_entry(entry, check.scope), check.is_in_place && !entry->lateral});
    case RTE_FUNCTION:
        return !check.is_in_place || entry->lateral || !calls_built_in_functions(entry);
    case RTE_VALUES:
        return may_fail((Node *)entry->values_lists, &check);
    case RTE_JOIN:
        return false;
    default:
        return list_length(group_expressions(entry)) == 0;
    }
}

static bool rows_may_fail(Check check)
{
    ListCell *cell;

    if (!take_step(check.scope))
        return true;
    foreach (cell, check.scope->query->rtable) {
        if (entry_may_fail(lfirst(cell), check))
            return true;
    }
    return may_fail((Node *)check.scope->query->jointree, &check);
}

/* The casts to a set operation's types are not in the tree. */
static bool casts_its_inputs(const Query *query)
{
    ListCell *cell;

    foreach (cell, query->setOperations ? query->rtable : NIL) {
        const Query *input = lfirst_node(RangeTblEntry, cell)->subquery;

        if (input &&
            !tlist_same_datatypes(input->targetList,
                                  ((SetOperationStmt *)query->setOperations)->colTypes, true))
            return true;
    }
    return false;
}

static bool has_harmless_keys(const Query *query)
{
    ListCell *cell;

    foreach (cell, query->targetList) {
        const TargetEntry *output = lfirst(cell);

        if ((output->ressortgroupref || query->setOperations) &&
            !has_harmless_order((Node *)output->expr))
            return false;
    }
    return true;
}

/* LIMIT and DISTINCT ON are ruled out because a second run might keep other rows. */
static bool query_may_fail(Check check)
{
    const Query *query = check.scope->query;

    if (!check.is_in_place && (query->limitCount || query->limitOffset || query->hasDistinctOn ||
                               !has_harmless_keys(query)))
        return true;
    return casts_its_inputs(query) || rows_may_fail(check) ||
           may_fail((Node *)query->targetList, &check) || may_fail(query->havingQual, &check);
}

bool is_harmless(Node *expression, const Scope *scope)
{
    return !may_fail(expression, &(Check){scope});
}

bool has_harmless_rows(const Scope *scope)
{
    return !rows_may_fail((Check){scope});
}

/* Also finds the sublinks in the expressions that may be anything. */
static bool has_failing_sublink(Node *node, Scope *scope)
{
    if (node && IsA(node, Query))
        return query_tree_walker((Query *)node, has_failing_sublink,
                                 enter_query((Query *)node, scope), QTW_IGNORE_JOINALIASES);
    if (node && IsA(node, SubLink) &&
        query_may_fail(
            (Check){enter_query(castNode(Query, ((SubLink *)node)->subselect), scope), true}))
        return true;
    return expression_tree_walker(node, has_failing_sublink, scope);
}

/* HAVING counts, since PostgreSQL moves what it can of it to WHERE. */
bool has_harmless_conditions(Scope *statement, bool computes_all_outputs,
                             const Node *last_condition)
{
    Check check = {statement, true, last_condition};
    Query *query = statement->query;

    if (computes_all_outputs ? rows_may_fail(check) || may_fail(query->havingQual, &check)
                             : query_may_fail(check))
        return false;
    return !query_tree_walker(query, has_failing_sublink, statement, QTW_IGNORE_JOINALIASES);
}
