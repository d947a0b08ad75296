/*
 * Orders a table's filters. A sequential scan's order goes by cost, which puts an equality after
 * other conditions of one operator, so the backend would evaluate those for every row.
 *
 * A condition is moved ahead only where that loses no error and no effect of the stock plan.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_am.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "planner/candidate.h"
#include "planner/subqueries/harmless.h"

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
        if (list_member(indexed, lfirst(in_heap)))
            first = lappend(first, lfirst(filter));
        else
            rest = lappend(rest, lfirst(filter));
    }
    return list_concat(first, rest);
}

static bool is_plain_operand(const Node *operand)
{
    if (IsA(operand, RelabelType))
        return is_plain_operand((const Node *)((const RelabelType *)operand)->arg);
    return IsA(operand, Var) || IsA(operand, Const) ||
           (IsA(operand, Param) && ((const Param *)operand)->paramkind == PARAM_EXTERN);
}

/* NULL unless it is a built-in binary operator on columns, constants and parameters. */
static OpExpr *as_plain_operation(Node *condition)
{
    OpExpr *operation = (OpExpr *)condition;

    return IsA(condition, OpExpr) && operation->opno < FirstGenbkiObjectId &&
                   list_length(operation->args) == 2 &&
                   is_plain_operand(linitial(operation->args)) &&
                   is_plain_operand(lsecond(operation->args))
               ? operation
               : NULL;
}

/* It raises no error, and being leakproof may run before a row security policy. */
static bool is_cheap_comparison(Node *condition)
{
    return as_plain_operation(condition) && !contain_leaked_vars(condition) &&
           is_harmless_call(condition, NULL);
}

/* Whether it searches a document or a text, and raises no error. */
static bool is_harmless_search(Node *condition)
{
    const OpExpr *operation = as_plain_operation(condition);
    Oid type = operation ? getBaseType(exprType(linitial(operation->args))) : InvalidOid;

    if (!operation || type == NUMERICOID || get_typlen(type) != -1 ||
        !contain_leaked_vars(condition))
        return false;
    switch (get_opcode(operation->opno)) {
    case F_JSONB_CONTAINED:
    case F_JSONB_CONTAINS:
    case F_JSONB_EXISTS_ALL:
    case F_JSONB_EXISTS_ANY:
        return true;
    default:
        return is_harmless_call(condition, NULL);
    }
}

static List *put_comparisons_before_searches(const List *filters)
{
    List *sorted = NIL;
    ListCell *cell;

    foreach (cell, filters) {
        int place = list_length(sorted);

        while (place > 0 && is_harmless_search(list_nth(sorted, place - 1)) &&
               is_cheap_comparison(lfirst(cell)))
            place--;
        sorted = list_insert_nth(sorted, place, lfirst(cell));
    }
    return sorted;
}

List *ordered_filters(PlannerInfo *root, RelOptInfo *rel)
{
    List *filters = ordered_clauses(rel->baserestrictinfo);

    return list_length(filters) < 2
               ? filters
               : put_comparisons_before_searches(put_indexed_first(root, rel, filters));
}
