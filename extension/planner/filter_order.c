/*
 * Orders a table's filters. A sequential scan's order goes by cost, which puts an equality after
 * other conditions of one operator, so the backend would evaluate those for every row.
 *
 * A condition is moved ahead only if it can raise no error, or if the stock plan tests it first.
 */
#include "postgres.h"

#include "catalog/pg_am.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "planner/candidate.h"
#include "planner/subqueries/harmless.h"
#include "storage/speculate.h"

/* These indexes compare scalars, as the arms do. A GIN or GiST condition is itself a costly one. */
static bool compares_scalars(const IndexOptInfo *index)
{
    return index->relam == BTREE_AM_OID || index->relam == HASH_AM_OID ||
           index->relam == BRIN_AM_OID;
}

/* The comparisons of plain columns that the path answers by an index. */
static List *indexed_conditions(const Path *path)
{
    List *conditions = NIL;
    ListCell *cell;

    if (IsA(path, ProjectionPath))
        return indexed_conditions(((const ProjectionPath *)path)->subpath);
    if (IsA(path, GatherPath))
        return indexed_conditions(((const GatherPath *)path)->subpath);
    if (IsA(path, BitmapHeapPath))
        return indexed_conditions(((const BitmapHeapPath *)path)->bitmapqual);
    foreach (cell, IsA(path, BitmapAndPath) ? ((const BitmapAndPath *)path)->bitmapquals : NIL)
        conditions = list_concat(conditions, indexed_conditions(lfirst(cell)));
    if (!IsA(path, IndexPath))
        return conditions;

    const IndexOptInfo *index = ((const IndexPath *)path)->indexinfo;

    foreach (cell, compares_scalars(index) ? ((const IndexPath *)path)->indexclauses : NIL) {
        const IndexClause *clause = lfirst(cell);

        if (!clause->lossy && index->indexkeys[clause->indexcol] != 0)
            conditions = lappend(conditions, clause->rinfo->clause);
    }
    return conditions;
}

/* A stock plan tests such a condition once, before it starts the scan. */
static bool gates_the_scan(Node *condition)
{
    return !contain_var_clause(condition) && !contain_volatile_functions(condition);
}

/* A stock index scan gives the other conditions only the rows that these pass. */
static List *put_indexed_first(PlannerInfo *root, RelOptInfo *rel, List *filters)
{
    RelOptInfo *heap = largest_heap(root, rel);
    List *indexed =
        heap && heap->cheapest_total_path ? indexed_conditions(heap->cheapest_total_path) : NIL;
    List *first = NIL;
    List *rest = NIL;
    ListCell *filter;
    ListCell *in_heap;

    if (!indexed)
        return filters;

    List *translated = heap == rel ? filters : translate_to_child(root, filters, heap, rel);

    forboth (filter, filters, in_heap, translated) {
        if (list_member(indexed, lfirst(in_heap)) || gates_the_scan(lfirst(filter)))
            first = lappend(first, lfirst(filter));
        else
            rest = lappend(rest, lfirst(filter));
    }
    return list_concat(first, rest);
}

static bool is_plain_operand(Node *operand)
{
    if (IsA(operand, RelabelType))
        return is_plain_operand((Node *)((RelabelType *)operand)->arg);
    return IsA(operand, Var) || IsA(operand, Const) ||
           (IsA(operand, Param) && ((Param *)operand)->paramkind == PARAM_EXTERN) ||
           is_harmless_constant(operand);
}

static bool reads_long_column(Node *node, void *unused)
{
    if (!node || !IsA(node, Var))
        return expression_tree_walker(node, reads_long_column, NULL);
    return get_typlen(exprType(node)) == -1 && getBaseType(exprType(node)) != NUMERICOID;
}

/* Whether built-in functions do more than compare a document, an array or a text. */
static bool is_search(Node *condition)
{
    return reads_long_column(condition, NULL) && contain_leaked_vars(condition) &&
           may_speculate((Expr *)condition);
}

/* Only a leakproof one may overtake a row security policy or a barrier view's conditions. */
static bool is_cheap_comparison(const PlannerInfo *root, Node *condition)
{
    const List *operands = IsA(condition, OpExpr) ? ((OpExpr *)condition)->args
                           : IsA(condition, ScalarArrayOpExpr)
                               ? ((ScalarArrayOpExpr *)condition)->args
                               : NIL;

    return list_length(operands) == 2 && !is_search(condition) &&
           (root->qual_security_level == 0 || !contain_leaked_vars(condition)) &&
           is_harmless_call(condition, NULL) && is_plain_operand(linitial(operands)) &&
           is_plain_operand(lsecond(operands));
}

static List *put_comparisons_before_searches(const PlannerInfo *root, const List *filters)
{
    List *sorted = NIL;
    ListCell *cell;

    foreach (cell, filters) {
        int place = list_length(sorted);

        while (place > 0 && is_search(list_nth(sorted, place - 1)))
            place--;
        if (place < list_length(sorted) && !is_cheap_comparison(root, lfirst(cell)))
            place = list_length(sorted);
        sorted = list_insert_nth(sorted, place, lfirst(cell));
    }
    return sorted;
}

List *ordered_filters(PlannerInfo *root, RelOptInfo *rel)
{
    List *filters = ordered_clauses(rel->baserestrictinfo);

    return list_length(filters) < 2
               ? filters
               : put_comparisons_before_searches(root, put_indexed_first(root, rel, filters));
}
