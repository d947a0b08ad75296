/*
 * Detects calls such as pg_column_size, which see how a value is stored (compressed or TOASTed)
 * from anywhere above the node. The arms return only a value's contents.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"

#include "planner/candidate.h"
#include "planner/node_kinds.h"

/* The node's own conditions, keys and aggregates are computed from the stored values. */
static bool find_storage_function(Node *node, Candidate *candidate)
{
    if (!node || (node == (Node *)candidate->root->parse->jointree && !candidate->is_sub_join) ||
        list_member(candidate->draft->outputs, node))
        return false;
    if (IsA(node, FuncExpr) && is_storage_function(((FuncExpr *)node)->funcid))
        return true;
    if (IsA(node, Query))
        return query_tree_walker((Query *)node, find_storage_function, candidate,
                                 QTW_IGNORE_JOINALIASES);
    return expression_tree_walker(node, find_storage_function, candidate);
}

bool statement_reads_stored_form(const Candidate *candidate)
{
    /* Subqueries that have been planned are no longer in their query's tree. */
    List *roots = list_copy(candidate->root->glob->subroots);
    ListCell *cell;

    for (PlannerInfo *root = candidate->root; root; root = root->parent_root)
        roots = lappend(roots, root);
    foreach (cell, roots) {
        if (find_storage_function((Node *)lfirst_node(PlannerInfo, cell)->parse, (void *)candidate))
            return true;
    }
    return false;
}
