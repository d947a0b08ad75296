/*
 * How long a stock plan takes with its pages in memory (scan_times.h).
 *
 * PostgreSQL prices an index scan's pages as reads from disk. From memory they take a tenth of
 * that, so a split plan can cost less and yet take far longer, above all while it fills the cache.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "optimizer/restrictinfo.h"
#include "parser/parsetree.h"

#include "planner/estimates.h"
#include "planner/index_search.h"
#include "planner/warmth.h"
#include "scan_times.h"

#define DESCENT_NANOSECONDS 1500.0
/* A loss of less than this is left to the costs. */
#define TOLERATED_NANOSECONDS 3e6

static Cost excess_cost(const Path *path);

static Cost excess_of_all(const List *paths)
{
    Cost cost = 0;
    ListCell *cell;

    foreach (cell, paths)
        cost += excess_cost(lfirst(cell));
    return cost;
}

static Cost excess_of_scan(const Path *scan)
{
    IndexReads reads = index_reads(scan);
    double time = DESCENT_NANOSECONDS + reads.search * SEARCH_NANOSECONDS_PER_COST +
                  reads.rows * INDEX_ROW_NANOSECONDS + reads.pages * INDEX_PAGE_NANOSECONDS;

    return Max(scan->total_cost - time / NANOSECONDS_PER_COST, 0);
}

/* Nearly all of what a nested loop over an index adds is the repeated inner scan. */
static Cost excess_of_join(const JoinPath *join)
{
    const Path *outer = join->outerjoinpath;
    const Path *inner = join->innerjoinpath;
    Cost inner_excess = excess_cost(inner);

    if (inner_excess > 0 && bms_overlap(PATH_REQ_OUTER(inner), outer->parent->relids))
        inner_excess *= Max(join->path.total_cost - outer->total_cost, 0) / inner->total_cost;
    return excess_cost(outer) + inner_excess;
}

/* The part of a path's cost that is for reading its index scans' pages from disk. */
static Cost excess_cost(const Path *path)
{
    check_stack_depth();
    if (only_input(path))
        return excess_cost(only_input(path));
    switch (nodeTag(path)) {
    case T_IndexPath:
    case T_BitmapHeapPath:
        return excess_of_scan(path);
    case T_AppendPath:
        return excess_of_all(((const AppendPath *)path)->subpaths);
    case T_MergeAppendPath:
        return excess_of_all(((const MergeAppendPath *)path)->subpaths);
    case T_HashPath:
    case T_MergePath:
    case T_NestPath:
        return excess_of_join((const JoinPath *)path);
    default:
        return 0;
    }
}

/* Filling the cache takes about twice this, which a first run may. */
static double heap_time(const Candidate *candidate, const RelOptInfo *heap)
{
    PageShape page = page_shape(planner_rt_fetch(heap->relid, candidate->root)->relid,
                                heap->tuples / Max(heap->pages, 1), columns_of_scan(heap));
    double cold = heap_warmth(candidate->root, heap).cold;
    IndexReads reads = picked_reads(candidate, heap);

    if (candidate->fetches_late)
        page.long_bytes = 0;
    return reads.pages * (cold * heap_page_time(page) + (1 - cold) * cached_page_time(page) +
                          (reads.is_costly ? page.rows * COSTLY_TEST_NANOSECONDS : 0));
}

static double scans_time(const Candidate *candidate)
{
    double time = 0;
    ListCell *cell;

    check_stack_depth();
    for (int side = 0; side < list_length(candidate->side_rels); side++) {
        const Path *child = side_path(candidate, side);

        if (child && candidate_of_path(child))
            time += scans_time(candidate_of_path(child));
        if (!plan_side(candidate->draft, side)->relations)
            continue;
        foreach (cell, heap_leaves(candidate->root, list_nth(candidate->side_rels, side)))
            time += heap_time(candidate, lfirst(cell));
    }
    return time;
}

bool loses_to_indexes(const Candidate *candidate, const Path *stock)
{
    Cost excess = Min(excess_cost(stock), stock->total_cost);
    Cost in_memory = candidate->eligibility->stock_cost - excess;

    return excess > 0 &&
           scans_time(candidate) > in_memory * NANOSECONDS_PER_COST + TOLERATED_NANOSECONDS;
}

/* A nested loop, or a plan that is not known here, may take thousands of times its estimate. */
static bool is_predictable(const Path *path)
{
    const JoinPath *join = (const JoinPath *)path;

    check_stack_depth();
    if (only_input(path))
        return is_predictable(only_input(path));
    if (IsA(path, AppendPath))
        return all_paths(((const AppendPath *)path)->subpaths, is_predictable);
    if (IsA(path, HashPath) || IsA(path, MergePath))
        return is_predictable(join->outerjoinpath) && is_predictable(join->innerjoinpath);
    return path->pathtype == T_SeqScan || IsA(path, IndexPath) || IsA(path, BitmapHeapPath);
}

static bool searches_for_unknown_values(const SplitPlan *plan)
{
    ListCell *side;
    ListCell *value;

    foreach (side, plan->sides) {
        foreach (value, ((const Side *)lfirst(side))->search_values) {
            if (!IsA(lfirst(value), Const))
                return true;
        }
    }
    return false;
}

Cost trusted_rerun_cost(const SplitPlan *plan, const Path *rerun)
{
    if (!is_predictable(rerun) || searches_for_unknown_values(plan))
        return 0;
    return Max(rerun->total_cost - excess_cost(rerun), 0);
}

/* A hash join tries for an outer row before it builds, under the conditions of ExecHashJoinImpl. */
const RelOptInfo *first_scanned(const Path *path)
{
    const JoinPath *join = (const JoinPath *)path;

    check_stack_depth();
    if (only_input(path))
        return first_scanned(only_input(path));
    if (!IsA(path, HashPath) && !IsA(path, MergePath) && !IsA(path, NestPath))
        return path->parent;

    bool keeps_outer = join->jointype == JOIN_LEFT || join->jointype == JOIN_ANTI;
    bool may_try_outer = (join->jointype == JOIN_INNER || join->jointype == JOIN_SEMI) &&
                         join->outerjoinpath->startup_cost < join->innerjoinpath->total_cost;

    if (extract_actual_clauses(join->joinrestrictinfo, true) ||
        (IsA(path, HashPath) && !keeps_outer && !may_try_outer))
        return NULL;
    return first_scanned(join->outerjoinpath);
}
