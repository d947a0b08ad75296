/* Finds what a statement has to rewrite, and applies the rewrites to a copy of it. */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/acl.h"
#include "utils/fmgroids.h"

#include "compat.h"
#include "planner/subqueries/cte_filters.h"
#include "planner/subqueries/decorrelate.h"
#include "planner/subqueries/rewrite.h"
#include "planner/subqueries/set_operations.h"

#define MAX_STEPS 50000

static bool has_other_parts(const Query *query)
{
    ListCell *cell;

    foreach (cell, query->cteList) {
        if (is_shared_cte(lfirst(cell)))
            return true;
    }
    return has_set_operation(query);
}

static bool has_parts_to_rewrite(const Query *query)
{
    ListCell *cell;

    if (query->hasSubLinks || has_other_parts(query))
        return true;
    foreach (cell, query->rtable) {
        const RangeTblEntry *entry = lfirst(cell);

        if (entry->rtekind == RTE_SUBQUERY && has_parts_to_rewrite(entry->subquery))
            return true;
    }
    foreach (cell, query->cteList) {
        if (has_parts_to_rewrite(castNode(Query, lfirst_node(CommonTableExpr, cell)->ctequery)))
            return true;
    }
    return false;
}

static bool may_become_join(const SubLink *link)
{
    Query *query = castNode(Query, link->subselect);

    if (link->subLinkType == ANY_SUBLINK || link->subLinkType == ALL_SUBLINK)
        return true;
    return (link->subLinkType == EXISTS_SUBLINK ||
            (link->subLinkType == EXPR_SUBLINK && query->hasAggs)) &&
           contain_vars_of_level(query->jointree->quals, 1);
}

/* The planner's copies of a subquery keep its queryId, which only a statement uses. */
static bool number_sublinks(Node *node, Rewriting *found)
{
    if (node && IsA(node, Query)) {
        found->has_other_parts |= has_other_parts((Query *)node);
        return query_tree_walker((Query *)node, number_sublinks, found, QTW_IGNORE_JOINALIASES);
    }
    if (node && IsA(node, SubLink) && may_become_join((SubLink *)node))
        castNode(Query, ((SubLink *)node)->subselect)->queryId = ++found->sublinks;
    return expression_tree_walker(node, number_sublinks, found);
}

Rewriting prepare_rewriting(Query *statement)
{
    Rewriting found = {0};

    if (statement->commandType == CMD_SELECT && has_parts_to_rewrite(statement))
        number_sublinks((Node *)statement, &found);
    found.query = found.sublinks || found.has_other_parts ? copyObject(statement) : NULL;
    return found;
}

/*
 * A subplan is made before its parent has any relation, and a semijoin's subquery afterwards. One
 * whose value is constant is left alone, since the outer query's expression would be folded too,
 * and might fail.
 */
void note_subplan(Rewriting *rewriting, const PlannerInfo *root)
{
    const Query *query = root->parse;
    uint64 number = query->queryId;

    if (number == 0 || number > (uint64)rewriting->sublinks || !root->parent_root ||
        root->parent_root->simple_rel_array)
        return;
    if (!query->targetList || !IsA(linitial_node(TargetEntry, query->targetList)->expr, Const))
        rewriting->subplans = bms_add_member(rewriting->subplans, (int)number);
}

/* Whether the statement locks or writes rows, hides some from its own conditions, or recurses. */
static bool has_barrier(Node *node, void *unused)
{
    const Query *query = (Query *)node;
    const RangeTblEntry *entry = (RangeTblEntry *)node;

    if (node && IsA(node, RangeTblEntry))
        return entry->securityQuals || entry->security_barrier;
    if (node && IsA(node, Query))
        return query->rowMarks || query->hasModifyingCTE || query->hasRecursive ||
               query_tree_walker((Query *)node, has_barrier, NULL, QTW_EXAMINE_RTES_BEFORE);
    return expression_tree_walker(node, has_barrier, NULL);
}

typedef struct CteWalk {
    const Scope *scope;
    int *changed;
} CteWalk;

static bool filter_ctes_below(Node *node, CteWalk *walk)
{
    if (!node || !IsA(node, Query))
        return expression_tree_walker(node, filter_ctes_below, walk);

    CteWalk below = {enter_query((Query *)node, walk->scope), walk->changed};

    query_tree_walker((Query *)node, filter_ctes_below, &below, QTW_IGNORE_JOINALIASES);
    *walk->changed += filter_shared_ctes(below.scope);
    return false;
}

/* The rewrites add calls of these, which a role may have been denied. */
static bool may_call_added_functions(void)
{
    static const Oid functions[] = {F_BOOL_OR, F_COUNT_, F_GENERATE_SERIES_INT8_INT8,
                                    F_INT8LT,  F_INT8MI, F_INT8SMALLER,
                                    F_MAX_INT8};

    for (size_t i = 0; i < lengthof(functions); i++) {
        if (!may_execute_function(functions[i]))
            return false;
    }
    return true;
}

Query *rewrite_statement(Rewriting *rewriting, bool runs_to_end)
{
    Query *written = rewriting->query;

    if ((!rewriting->subplans && !rewriting->has_other_parts) ||
        has_barrier((Node *)written, NULL) || contain_volatile_functions((Node *)written) ||
        !may_call_added_functions())
        return NULL;

    RewriteState state = {MAX_STEPS, .may_restrict = !rewriting->has_restricted};
    Scope scope = {copyObject(written), NULL, &state};
    int changed = rewriting->subplans && decorrelate(&scope, rewriting->subplans, runs_to_end);

    rewriting->has_restricted = changed && state.has_restricted;
    scope.query = changed ? scope.query : written;
    query_tree_walker(scope.query, filter_ctes_below, &((CteWalk){&scope, &changed}),
                      QTW_IGNORE_JOINALIASES);
    changed += filter_shared_ctes(&scope);
    changed += rewrite_set_operations(scope.query);
    return changed ? scope.query : NULL;
}
