/*
 * Decorrelates a scalar subquery that aggregates:
 *
 *   (SELECT 0.2 * avg(x) FROM t WHERE t.k = o.k)
 *
 * becomes 0.2 * g.avg, with LEFT JOIN (SELECT k, avg(x) FROM t GROUP BY k) g ON g.k = o.k. Only the
 * aggregates move. What is computed from them stays where the subquery was.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/fmgroids.h"

#include "compat.h"
#include "planner/subqueries/build.h"
#include "planner/subqueries/correlation.h"
#include "planner/subqueries/forms.h"
#include "planner/subqueries/harmless.h"
#include "planner/subqueries/wanted_keys.h"

typedef struct Aggregates {
    List *calls;
    List *columns; /* for each call, the joined groups' */
} Aggregates;

/* True if something outside the aggregates has no meaning in the outer query. */
static bool collect_aggregates(Node *node, List **calls)
{
    if (!node)
        return false;
    if (IsA(node, Aggref)) {
        *calls = list_append_unique(*calls, node);
        return false;
    }
    if (IsA(node, Var))
        return ((Var *)node)->varlevelsup != 1;
    return IsA(node, SubLink) || IsA(node, GroupingFunc) ||
           expression_tree_walker(node, collect_aggregates, calls);
}

/* Over no rows, count is 0. Every other harmless aggregate is NULL, as the missing group is. */
static Node *aggregate_value(const Aggref *call, Var *column)
{
    if (call->aggfnoid != F_COUNT_ && call->aggfnoid != F_COUNT_ANY)
        return (Node *)column;
    return (Node *)coalesce((Expr *)column,
                            (Expr *)makeConst(INT8OID, -1, InvalidOid, sizeof(int64),
                                              Int64GetDatum(0), false, FLOAT8PASSBYVAL));
}

static Node *move_to_outer_query(Node *node, Aggregates *aggregates)
{
    ListCell *call;
    ListCell *column;

    if (node && IsA(node, Var)) {
        Var *outer = copyObject((Var *)node);

        outer->varlevelsup = 0;
        return (Node *)outer;
    }
    forboth (call, aggregates->calls, column, aggregates->columns) {
        if (equal(node, lfirst(call)))
            return aggregate_value(lfirst(call), copyObject(lfirst(column)));
    }
    return expression_tree_mutator(node, move_to_outer_query, aggregates);
}

static bool is_fixed_by_key(Node *expression, const SortGroupClause *clause, const List *keys)
{
    ListCell *cell;

    foreach (cell, keys) {
        const CorrelationKey *key = lfirst(cell);
        Node *inner = (Node *)key->inner;

        if (clause->eqop == key->clause.eqop && exprCollation(expression) == exprCollation(inner) &&
            (equal(expression, inner) ||
             (IsA(inner, RelabelType) && equal(expression, ((RelabelType *)inner)->arg))))
            return true;
    }
    return false;
}

/* ORMs group by the correlated column. That leaves one group or none, with no need of an order. */
static bool has_one_group(Query *query, const List *keys)
{
    ListCell *cell;

    foreach (cell, query->targetList) {
        const TargetEntry *entry = lfirst(cell);
        const SortGroupClause *clause =
            get_sortgroupref_clause_noerr(entry->ressortgroupref, query->groupClause);

        if (clause ? !is_fixed_by_key(without_group_entry(query, (Node *)entry->expr), clause, keys)
                   : entry->resjunk)
            return false;
    }
    return true;
}

Expr *join_scalar_aggregate(const SubLink *link, const Scope *scope)
{
    Query *query = castNode(Query, link->subselect);
    const Scope *subquery = enter_query(query, scope);
    Node *output = (Node *)linitial_node(TargetEntry, query->targetList)->expr;
    Aggregates aggregates = {0};
    Correlation correlation;

    if (!query->hasAggs || query->groupingSets || query->hasWindowFuncs || query->hasTargetSRFs ||
        query->distinctClause || !has_no_limit_on_first_row(query) ||
        collect_aggregates((Node *)list_make2(output, query->havingQual), &aggregates.calls) ||
        reads_outer_column((Node *)aggregates.calls, subquery, 1) ||
        !is_harmless((Node *)aggregates.calls, subquery) || !has_harmless_rows(subquery) ||
        !separate_correlation(subquery, &correlation) || !correlation.keys ||
        !has_one_group(query, correlation.keys))
        return NULL;
    keep_wanted_keys(&correlation, scope);

    List *columns = join_groups(scope->query, &correlation, aggregates.calls);

    aggregates.columns = list_copy_tail(columns, list_length(correlation.keys));

    Expr *value = (Expr *)move_to_outer_query(output, &aggregates);

    if (query->havingQual)
        value = null_unless((Expr *)move_to_outer_query(query->havingQual, &aggregates), value);
    return query->groupClause ? null_unless(null_test(linitial(columns), IS_NOT_NULL), value)
                              : value;
}
