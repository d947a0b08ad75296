/*
 * Prices what a stock plan stakes on its row estimates. Most nodes, like a split plan, take time in
 * proportion to their inputs' sum. A nested loop that expects a few outer rows and gets thousands
 * takes thousands of times its estimate.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "optimizer/optimizer.h"

#include "planner/estimates.h"

/* Further index lookups find their pages in memory, where PostgreSQL has priced a read. */
#define REPEATED_LOOKUP_SHARE 0.25
/* Of making a tuple of a block's record, for a stock node to read. */
#define TUPLE_COST (3 * cpu_tuple_cost)

/* These kinds of path all have their only input in the same place. */
const Path *only_input(const Path *path)
{
    switch (nodeTag(path)) {
    case T_AggPath:
    case T_GatherMergePath:
    case T_GatherPath:
    case T_GroupPath:
    case T_GroupingSetsPath:
    case T_IncrementalSortPath:
    case T_MaterialPath:
    case T_MemoizePath:
    case T_ProjectionPath:
    case T_SortPath:
    case T_UniquePath:
    case T_UpperUniquePath:
    case T_WindowAggPath:
        return ((const MaterialPath *)path)->subpath;
    default:
        return NULL;
    }
}

static double growth_of(const Candidate *candidate, const RelOptInfo *rel)
{
    return Max(likely_rows(candidate->seen, candidate->root, rel) / Max(rel->rows, 1), 1);
}

static Cost further_loops_cost(const Candidate *candidate, const JoinPath *join)
{
    const Path *outer = join->outerjoinpath;
    const Path *inner = join->innerjoinpath;
    double growth = growth_of(candidate, outer->parent);
    Cost loops = Max(join->path.total_cost - outer->total_cost, 0);

    if (bms_overlap(PATH_REQ_OUTER(inner), outer->parent->relids))
        return loops * (growth - 1) * REPEATED_LOOKUP_SHARE;

    double pairs = outer->rows * inner->rows;

    return pairs * (growth * growth_of(candidate, inner->parent) - 1) * cpu_tuple_cost;
}

static Cost hidden_cost_of_all(const Candidate *candidate, const List *paths)
{
    Cost cost = 0;
    ListCell *cell;

    foreach (cell, paths)
        cost += hidden_cost(candidate, lfirst(cell));
    return cost;
}

Cost hidden_cost(const Candidate *candidate, const Path *path)
{
    const JoinPath *join = (const JoinPath *)path;

    check_stack_depth();
    if (only_input(path))
        return hidden_cost(candidate, only_input(path));
    if (IsA(path, AppendPath))
        return hidden_cost_of_all(candidate, ((const AppendPath *)path)->subpaths);
    if (IsA(path, MergeAppendPath))
        return hidden_cost_of_all(candidate, ((const MergeAppendPath *)path)->subpaths);
    if (IsA(path, NestPath) || IsA(path, HashPath) || IsA(path, MergePath))
        return hidden_cost(candidate, join->outerjoinpath) +
               hidden_cost(candidate, join->innerjoinpath) +
               (IsA(path, NestPath) ? further_loops_cost(candidate, join) : 0);
    if ((path->pathtype != T_CteScan && path->pathtype != T_SubqueryScan) ||
        !absorbed_path_of(candidate->seen, path->parent))
        return 0;
    return likely_unfiltered_rows(candidate->seen, candidate->root, path->parent) * TUPLE_COST;
}

/* Under a LIMIT, more rows also end a path that streams sooner. */
static Cost likely_cost(const Candidate *candidate, const Path *path, Cost hidden)
{
    double wanted = candidate->root->tuple_fraction;
    double share = wanted >= 1
                       ? Min(wanted / (path->rows * growth_of(candidate, candidate->input)), 1)
                   : wanted > 0 ? wanted
                                : 1;

    return (path->startup_cost + share * (path->total_cost - path->startup_cost)) *
           (1 + hidden / path->total_cost);
}

void drop_risky_paths(const Candidate *candidate, const Path *split)
{
    RelOptInfo *output = candidate->output;
    ListCell *cell;

    foreach (cell, output->pathlist) {
        Cost hidden = hidden_cost(candidate, lfirst(cell));

        if (hidden > 0 && likely_cost(candidate, lfirst(cell), hidden) > split->total_cost) {
            output->pathlist = foreach_delete_current(output->pathlist, cell);
            output->partial_pathlist = NIL;
        }
    }
}
