/*
 * Whether the node may read a table's heap in place of its scan. Another extension may keep the
 * rows elsewhere, and a setting or a hint may have ruled out a sequential scan.
 */
#include "postgres.h"

#include "optimizer/cost.h"
#include "optimizer/pathnode.h"

#include "compat.h"
#include "planner/candidate.h"

/* add_path may prefer a path that costs 1% more. */
#define COST_FUZZ_FACTOR 1.05

bool all_paths(const List *paths, bool (*test)(const Path *path))
{
    ListCell *cell;

    foreach (cell, paths) {
        if (!test(lfirst(cell)))
            return false;
    }
    return true;
}

static bool is_stock_scan(const Path *path)
{
    switch (nodeTag(path)) {
    case T_Path:
        return path->pathtype == T_SeqScan;
    case T_BitmapHeapPath:
    case T_IndexPath:
    case T_TidPath:
    case T_TidRangePath:
        return true;
    case T_AppendPath:
        return all_paths(((const AppendPath *)path)->subpaths, is_stock_scan);
    case T_MergeAppendPath:
        return all_paths(((const MergeAppendPath *)path)->subpaths, is_stock_scan);
    case T_GatherPath:
        return is_stock_scan(((const GatherPath *)path)->subpath);
    case T_GatherMergePath:
        return is_stock_scan(((const GatherMergePath *)path)->subpath);
    case T_ProjectionPath:
        return is_stock_scan(((const ProjectionPath *)path)->subpath);
    case T_ProjectSetPath:
        return is_stock_scan(((const ProjectSetPath *)path)->subpath);
    case T_IncrementalSortPath:
    case T_SortPath:
        return is_stock_scan(((const SortPath *)path)->subpath);
    default:
        return false;
    }
}

/* A sort's relation, and the final one, take over their input's paths and free those that lose. */
static bool paths_may_be_freed(const Candidate *candidate, const RelOptInfo *rel)
{
    return rel == candidate->input &&
           (candidate->stage == UPPERREL_ORDERED || candidate->stage == UPPERREL_FINAL ||
            candidate->set_clauses);
}

bool has_only_stock_scans(const Candidate *candidate, const RelOptInfo *rel)
{
    return all_paths(paths_may_be_freed(candidate, rel) ? candidate->output->pathlist
                                                        : rel->pathlist,
                     is_stock_scan);
}

/* The scan itself, if the path also expands the sets that the query selects. */
static const Path *below_sets(const Path *path)
{
    const Path *below = IsA(path, ProjectionPath) ? ((const ProjectionPath *)path)->subpath : path;

    return IsA(below, ProjectSetPath) ? ((const ProjectSetPath *)below)->subpath : path;
}

/*
 * Infers that sequential scans were disabled: otherwise the stock planner would have kept one that
 * costs less than its best path.
 */
static bool lacks_plain_seq_scan(const Candidate *candidate, RelOptInfo *leaf)
{
    if (paths_may_be_freed(candidate, leaf))
        return path_is_disabled((Path *)linitial(candidate->output->pathlist));

    const Path *best = below_sets(leaf->cheapest_total_path);

    return path_is_disabled(best) ||
           best->total_cost >
               COST_FUZZ_FACTOR * create_seqscan_path(candidate->root, leaf, NULL, 0)->total_cost;
}

bool seq_scan_is_disabled(const Candidate *candidate, RelOptInfo *rel)
{
    ListCell *cell;

    foreach (cell, heap_leaves(candidate->root, rel)) {
        if (!enable_seqscan || list_member_ptr(candidate->seen->hinted_rels, lfirst(cell)) ||
            lacks_plain_seq_scan(candidate, lfirst(cell)))
            return true;
    }
    return false;
}
