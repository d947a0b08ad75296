/*
 * Every stock plan must test a condition on a row that passes all the others. So this raises no
 * new error, wherever the planner puts it:
 *
 *   WHERE plain AND CASE WHEN plain AND joined THEN COALESCE(risky, false) END
 *
 * `plain` are the harmless conditions on the statement's own tables, and `joined` those that read
 * a decorrelated subquery. Neither CASE nor COALESCE is strict. So the left joins stay left joins,
 * and the condition is not pushed down to groups that match no row.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteManip.h"

#include "planner/subqueries/build.h"
#include "planner/subqueries/harmless.h"
#include "planner/subqueries/last_condition.h"

/* False if something else decides which rows there are: an outer join, or a flattened subquery. */
static bool list_join_conditions(Node *item, const Scope *scope, int own_entries, List **conditions)
{
    const JoinExpr *join = (JoinExpr *)item;
    ListCell *cell;

    if (IsA(item, RangeTblRef)) {
        const RangeTblEntry *entry = rt_fetch(((RangeTblRef *)item)->rtindex, scope->query->rtable);
        const Scope *subquery = enter_entry(entry, scope);

        return !subquery || is_grouped(subquery->query);
    }
    if (IsA(item, FromExpr)) {
        foreach (cell, ((FromExpr *)item)->fromlist) {
            if (!list_join_conditions(lfirst(cell), scope, own_entries, conditions))
                return false;
        }
        return true;
    }
    if (join->rtindex > own_entries)
        return list_join_conditions(join->larg, scope, own_entries, conditions);
    *conditions = list_concat(*conditions, list_conditions(join->quals));
    return join->jointype == JOIN_INNER &&
           list_join_conditions(join->larg, scope, own_entries, conditions) &&
           list_join_conditions(join->rarg, scope, own_entries, conditions);
}

static bool reads_joined_subquery(Node *condition, int own_entries)
{
    ListCell *cell;

    foreach (cell, pull_vars_of_level(condition, 0)) {
        if (lfirst_node(Var, cell)->varno > own_entries)
            return true;
    }
    return false;
}

/* A subquery that is not an initplan might have been a semijoin, which reads other rows. */
static bool has_subplan(Node *node, void *unused)
{
    const SubLink *link = (SubLink *)node;

    if (node && IsA(node, SubLink))
        return link->subLinkType != EXPR_SUBLINK || contain_vars_of_level(link->subselect, 1);
    return expression_tree_walker(node, has_subplan, NULL);
}

/* False if PostgreSQL might find an AND in it, and test the parts in an order of its own. */
static bool is_indivisible(Node *condition, const Scope *scope)
{
    const OpExpr *comparison = (OpExpr *)condition;
    ListCell *cell;

    if (IsA(condition, OpExpr))
        return comparison->opno < FirstGenbkiObjectId &&
               exprType(linitial(comparison->args)) != BOOLOID;
    if (!is_orclause(condition))
        return IsA(condition, ScalarArrayOpExpr);
    foreach (cell, ((BoolExpr *)condition)->args) {
        if (!is_indivisible(lfirst(cell), scope) && !is_harmless(lfirst(cell), scope))
            return false;
    }
    return true;
}

Node *test_risky_condition_last(const Scope *statement, int own_entries)
{
    FromExpr *from = statement->query->jointree;
    List *plain = NIL;
    List *others = NIL;
    List *risky = NIL;
    ListCell *cell;

    foreach (cell, list_conditions(from->quals)) {
        if (!is_harmless(lfirst(cell), statement)) {
            risky = lappend(risky, lfirst(cell));
            continue;
        }
        others = lappend(others, lfirst(cell));
        if (!reads_joined_subquery(lfirst(cell), own_entries))
            plain = lappend(plain, lfirst(cell));
    }
    if (list_length(risky) != 1 || !is_indivisible(linitial(risky), statement) ||
        has_subplan(linitial(risky), NULL) || !reads_joined_subquery(from->quals, own_entries) ||
        !list_join_conditions((Node *)from, statement, own_entries, &others) ||
        checkExprHasSubLink((Node *)others))
        return NULL;

    Expr *last = coalesce(linitial(risky), (Expr *)makeBoolConst(false, false));

    from->quals = (Node *)make_ands_explicit(
        lappend(plain, null_unless(make_ands_explicit(copyObject(others)), last)));
    return (Node *)last;
}
