/*
 * Plans the rerun: the stock fallback plan that the node runs when the arms cannot give an exact
 * answer. It returns the same columns as they do, before HAVING and the projection, which the node
 * applies to either. For plain rows it is the whole stock plan, with the projection.
 */
#include "postgres.h"

#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "optimizer/appendinfo.h"
#include "optimizer/cost.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/planmain.h"
#include "optimizer/tlist.h"

#include "compat.h"
#include "planner/aggregates/aggregate.h"
#include "planner/index_search.h"
#include "planner/unnest.h"
#include "siblings.h"

PathTarget *target_of(PlannerInfo *root, List *expressions)
{
    PathTarget *target = create_empty_pathtarget();

    target->exprs = list_copy(expressions);
    return set_pathtarget_cost_width(root, target);
}

static const Aggref *find_first_or_last(const List *outputs)
{
    ListCell *cell;

    foreach (cell, outputs) {
        const Aggref *call = lfirst(cell);

        if (IsA(call, Aggref) && aggregate_definition(call)->methods == &first_last_methods)
            return call;
    }
    return NULL;
}

/* The scans are serial, and those for first and last are in heap order. */
static Path *scan_heaps(const Candidate *candidate, RelOptInfo *table, PathTarget *target)
{
    PlannerInfo *root = candidate->root;
    bool in_heap_order = find_first_or_last(candidate->draft->outputs) != NULL;
    List *scans = NIL;
    ListCell *cell;

    foreach (cell, heap_leaves(root, table)) {
        RelOptInfo *leaf = lfirst(cell);
        Path *scan = copy_index_scan(candidate, leaf, in_heap_order);

        if (!scan)
            scan = create_seqscan_path(root, leaf, NULL, 0);
        scan->pathtarget = copy_pathtarget(target);
        if (leaf == table)
            return scan;
        scan->pathtarget->exprs = translate_to_child(root, target->exprs, leaf, table);
        scans = lappend(scans, scan);
    }

    Path *all = (Path *)create_append_path(root, table, scans, NIL, NIL, NULL, 0, false, -1);

    all->pathtarget = target;
    return all;
}

static Path *create_rows_path(const Candidate *candidate, PathTarget *target)
{
    RelOptInfo *input = candidate->input;

    if (!IS_JOIN_REL(input) && !side_path(candidate, PROBE_SIDE) && !candidate->has_range_test)
        return scan_heaps(candidate, input, target);
    return (Path *)create_projection_path(candidate->root, input, create_rerun_join(candidate),
                                          target);
}

static Path *create_input_path(const Candidate *candidate, PathTarget *target)
{
    PlannerInfo *root = candidate->root;

    if (!candidate->selected_unnest)
        return create_rows_path(candidate, target);
    return project_sets(root, create_rows_path(candidate, target_below_sets(root, target)), target);
}

static Path *sorted(const Candidate *candidate, Path *path, List *keys)
{
    return keys ? (Path *)create_sort_path(candidate->root, candidate->output, path, keys, -1)
                : path;
}

static Path *create_set_input_rerun(const Candidate *candidate, PathTarget *outputs)
{
    PathTarget *keys = create_empty_pathtarget();
    ListCell *cell;

    foreach (cell, candidate->draft->keys.expressions)
        add_column_to_pathtarget(keys, lfirst(cell), foreach_current_index(cell) + 1);
    return (Path *)create_agg_path(
        candidate->root, candidate->output,
        create_input_path(candidate, set_pathtarget_cost_width(candidate->root, keys)), outputs,
        AGG_HASHED, AGGSPLIT_SIMPLE, candidate->set_clauses, NIL, &(AggClauseCosts){0},
        candidate->groups);
}

static Path *create_window_rerun(const Candidate *candidate, PathTarget *outputs)
{
    Path *rows = stack_windows(candidate, candidate->windows_within,
                               create_input_path(candidate, candidate->window_input));

    rows = (Path *)create_projection_path(candidate->root, candidate->output, rows, outputs);
    return pathkeys_contained_in(candidate->pathkeys, rows->pathkeys)
               ? rows
               : sorted(candidate, rows, candidate->pathkeys);
}

Path *create_rerun_path(const Candidate *candidate)
{
    PlannerInfo *root = candidate->root;
    PathTarget *outputs = target_of(root, candidate->draft->outputs);

    if (candidate->stage == UPPERREL_FINAL)
        return !candidate->is_sub_join && candidate->reads_only_heaps
                   ? linitial(candidate->output->pathlist)
                   : create_input_path(candidate, candidate->target);
    if (candidate->set_clauses)
        return create_set_input_rerun(candidate, outputs);
    if (candidate->stage == UPPERREL_WINDOW)
        return create_window_rerun(candidate, outputs);
    if (candidate->stage == UPPERREL_ORDERED)
        return sorted(candidate, create_input_path(candidate, outputs), root->sort_pathkeys);

    bool is_distinct = candidate->stage == UPPERREL_DISTINCT;
    List *clauses = is_distinct ? needed_distinct_clauses(root) : needed_group_clauses(root);
    PathTarget *inputs = copy_pathtarget(candidate->input->reltarget);

    /* DISTINCT ON may select expressions of columns that are not among its keys. */
    if (is_distinct)
        add_new_columns_to_pathtarget(inputs, candidate->draft->outputs);

    Path *rows = create_input_path(candidate, inputs);

    if (candidate->draft->grouping_sets)
        return create_grouping_sets_rerun(candidate, rows, outputs);

    AggStrategy strategy = candidate->draft->keys.clauses ? AGG_SORTED : AGG_PLAIN;

    /* A sorted aggregation shows each group's first row, as DISTINCT ON does. */
    if (candidate->draft->row_order.clauses)
        rows = sorted(candidate, rows,
                      list_length(root->sort_pathkeys) > list_length(root->distinct_pathkeys)
                          ? root->sort_pathkeys
                          : root->distinct_pathkeys);
    else if (clauses && grouping_is_hashable(clauses) && root->numOrderedAggs == 0 &&
             !(candidate->draft->rerun_is_ordered && grouping_is_sortable(clauses)))
        strategy = AGG_HASHED;
    else
        rows =
            sorted(candidate, rows, is_distinct ? root->distinct_pathkeys : root->group_pathkeys);
    return (Path *)create_agg_path(root, candidate->output, rows, outputs, strategy,
                                   AGGSPLIT_SIMPLE, clauses, NIL, &(AggClauseCosts){0},
                                   candidate->groups);
}

PG_FUNCTION_INFO_V1(split_exec_arrival);
Datum split_exec_arrival(PG_FUNCTION_ARGS)
{
    static int64 arrivals;

    PG_RETURN_INT64(arrivals++);
}

static void append_sort_key(Sort *sort, Expr *integer)
{
    Plan *input = outerPlan(sort);
    AttrNumber column = (AttrNumber)(list_length(input->targetlist) + 1);
    List *targets =
        lappend(list_copy(input->targetlist), makeTargetEntry(integer, column, NULL, true));
    int key = sort->numCols++;

    outerPlan(sort) = change_plan_targetlist(input, targets, false);
    sort->plan.targetlist = targets;
    sort->sortColIdx = repalloc(sort->sortColIdx, sort->numCols * sizeof(AttrNumber));
    sort->sortOperators = repalloc(sort->sortOperators, sort->numCols * sizeof(Oid));
    sort->collations = repalloc(sort->collations, sort->numCols * sizeof(Oid));
    sort->nullsFirst = repalloc(sort->nullsFirst, sort->numCols * sizeof(bool));
    sort->sortColIdx[key] = column;
    sort->sortOperators[key] = Int8LessOperator;
    sort->collations[key] = InvalidOid;
    sort->nullsFirst[key] = false;
}

/* Makes the rerun's sort stable, as first and last need, by adding a row counter as a last key. */
void keep_order_within_groups(const Candidate *candidate, Plan *rerun)
{
    const Aggref *call = find_first_or_last(candidate->draft->outputs);

    if (!call || !IsA(rerun, Agg) || !IsA(outerPlan(rerun), Sort))
        return;

    Oid arrival = sibling_function(call->aggfnoid, "arrival", NIL);

    append_sort_key(
        (Sort *)outerPlan(rerun),
        (Expr *)makeFuncExpr(arrival, INT8OID, NIL, InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL));
}
