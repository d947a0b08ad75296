/*
 * The stock plan that the node runs when the arms cannot give an exact answer. It gives the node's
 * scan tuples, so HAVING and the projection stay the node's.
 */
#include "postgres.h"

#include "optimizer/appendinfo.h"
#include "optimizer/cost.h"
#include "optimizer/pathnode.h"
#include "optimizer/tlist.h"

#include "compat.h"
#include "planner/candidate.h"

static PathTarget *target_of(PlannerInfo *root, List *expressions)
{
    PathTarget *target = create_empty_pathtarget();

    target->exprs = list_copy(expressions);
    return set_pathtarget_cost_width(root, target);
}

static Path *scan_in_heap_order(PlannerInfo *root, RelOptInfo *table, PathTarget *target)
{
    List *scans = NIL;
    ListCell *cell;

    foreach (cell, heap_leaves(root, table)) {
        RelOptInfo *leaf = lfirst(cell);
        Path *scan = create_seqscan_path(root, leaf, NULL, 0);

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

/* A partial path reads every row when no Gather is above it. */
static Path *serial_join(Path *path)
{
    switch (nodeTag(path)) {
    case T_ProjectionPath:
        return serial_join(((ProjectionPath *)path)->subpath);
    case T_GatherPath:
        return serial_join(((GatherPath *)path)->subpath);
    case T_GatherMergePath:
        return serial_join(((GatherMergePath *)path)->subpath);
    case T_SortPath:
    case T_IncrementalSortPath:
        return serial_join(((SortPath *)path)->subpath);
    default:
        return path;
    }
}

static Path *create_input_path(const Candidate *candidate, PathTarget *target)
{
    RelOptInfo *input = candidate->input;

    if (!IS_JOIN_REL(input))
        return scan_in_heap_order(candidate->root, input, target);
    return (Path *)create_projection_path(candidate->root, input,
                                          serial_join(input->cheapest_total_path), target);
}

static Path *sorted(const Candidate *candidate, Path *path, List *keys)
{
    return keys ? (Path *)create_sort_path(candidate->root, candidate->output, path, keys, -1)
                : path;
}

Path *create_rerun_path(const Candidate *candidate)
{
    PlannerInfo *root = candidate->root;
    PathTarget *outputs = target_of(root, candidate->draft->outputs);

    if (candidate->stage == UPPERREL_ORDERED)
        return sorted(candidate, create_input_path(candidate, outputs), root->sort_pathkeys);

    bool is_distinct = candidate->stage == UPPERREL_DISTINCT;
    List *clauses = is_distinct ? needed_distinct_clauses(root) : needed_group_clauses(root);
    Path *rows = create_input_path(candidate, candidate->input->reltarget);
    AggStrategy strategy = candidate->draft->keys.clauses ? AGG_SORTED : AGG_PLAIN;

    if (clauses && grouping_is_hashable(clauses) && root->numOrderedAggs == 0)
        strategy = AGG_HASHED;
    else
        rows =
            sorted(candidate, rows, is_distinct ? root->distinct_pathkeys : root->group_pathkeys);
    return (Path *)create_agg_path(root, candidate->output, rows, outputs, strategy,
                                   AGGSPLIT_SIMPLE, clauses, NIL, &(AggClauseCosts){0},
                                   candidate->groups);
}
