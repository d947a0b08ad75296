/*
 * UNION, INTERSECT and EXCEPT without ALL give the same rows however often an input repeats one. So
 * a block may return an input's distinct rows in its place, and leave PostgreSQL's own node to
 * combine those few.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/tlist.h"
#include "parser/parsetree.h"

#include "planner/candidate.h"

/* Otherwise the input is converted first, and may then have other equal rows. */
static bool has_columns_of(const SetOperationStmt *operation, const List *columns)
{
    ListCell *column;
    ListCell *type;
    ListCell *collation;

    forthree(column, columns, type, operation->colTypes, collation, operation->colCollations)
    {
        if (exprType(lfirst(column)) != lfirst_oid(type) ||
            exprCollation(lfirst(column)) != lfirst_oid(collation))
            return false;
    }
    return list_length(columns) == list_length(operation->colTypes);
}

/*
 * Searches a tree of set operations for the input that `root` plans. `clauses` are those by which
 * the operations above drop duplicates, if they do.
 */
static List *find_clauses(PlannerInfo *root, const Node *node, List *clauses)
{
    check_stack_depth();
    if (IsA(node, RangeTblRef))
        return rt_fetch(((const RangeTblRef *)node)->rtindex, root->parent_root->parse->rtable)
                           ->subquery == root->parse
                   ? clauses
                   : NIL;

    const SetOperationStmt *operation = (const SetOperationStmt *)node;

    if (!operation->all || operation->op != SETOP_UNION)
        clauses = operation->all ? NIL : operation->groupClauses;
    if (!has_columns_of(operation, root->upper_targets[UPPERREL_FINAL]->exprs))
        clauses = NIL;

    List *found = find_clauses(root, operation->larg, clauses);

    return found ? found : find_clauses(root, operation->rarg, clauses);
}

List *set_operation_clauses(PlannerInfo *root)
{
    const PlannerInfo *parent = root->parent_root;
    const Query *query = root->parse;
    ListCell *cell;

    /* A query that is itself a set operation, such as a CTE of the parent, has no final target. */
    if (!parent || !parent->parse->setOperations || parent->hasRecursion || query->setOperations ||
        root->tuple_fraction != 0 || query->sortClause || query->limitCount || query->limitOffset)
        return NIL;

    List *clauses = copyObject(find_clauses(root, parent->parse->setOperations, NIL));

    foreach (cell, clauses)
        lfirst_node(SortGroupClause, cell)->tleSortGroupRef = foreach_current_index(cell) + 1;
    return grouping_is_hashable(clauses) ? clauses : NIL;
}
