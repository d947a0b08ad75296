/*
 * Plans the joins of the rerun, the stock fallback plan.
 *
 * Only heap scans may be planned or run twice. So where a child plan feeds a side, the rerun
 * cannot use PostgreSQL's own join path. The joins are planned anew, in the node's join order, over
 * the rows that the node has materialized from each child (executor/kept_rows.c).
 */
#include "postgres.h"

#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"

#include "planner/candidate.h"

const CustomScanMethods *kept_scan_methods;

/* The planner goes on to change and free the top join's own paths, but not those below them. */
Path *copy_cheapest_join(const RelOptInfo *joined)
{
    ListCell *cell;

    foreach (cell, joined->pathlist) {
        const Path *path = lfirst(cell);
        size_t size = IsA(path, HashPath)    ? sizeof(HashPath)
                      : IsA(path, MergePath) ? sizeof(MergePath)
                      : IsA(path, NestPath)  ? sizeof(NestPath)
                                             : 0;

        if (size && !path->param_info)
            return memcpy(palloc(size), path, size);
    }
    return NULL;
}

static RelOptInfo *copy_without_paths(const RelOptInfo *rel, PathTarget *target)
{
    RelOptInfo *copy = memcpy(palloc(sizeof *copy), rel, sizeof *copy);

    copy->reltarget = target;
    copy->pathlist = copy->partial_pathlist = copy->ppilist = NIL;
    copy->consider_parallel = false;
    copy->fdwroutine = NULL;
    return copy;
}

static Plan *create_kept_scan(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *targets,
                              List *clauses, List *children)
{
    CustomScan *scan = makeNode(CustomScan);

    scan->scan.plan.targetlist = targets;
    scan->custom_scan_tlist = copyObject(targets);
    scan->custom_private = path->custom_private;
    scan->methods = kept_scan_methods;
    return &scan->scan.plan;
}

static const CustomPathMethods kept_path_methods = {.CustomName = "SplitExecKeptRows",
                                                    .PlanCustomPath = create_kept_scan};

/* The side's relation; for a child, a copy whose only path reads the child's kept rows. */
static RelOptInfo *rel_for_rerun(const Candidate *candidate, int side)
{
    RelOptInfo *rel = list_nth(candidate->side_rels, side);
    const Path *original = side_path(candidate, side);

    if (!original)
        return rel;

    RelOptInfo *kept = copy_without_paths(rel, original->pathtarget);
    CustomPath *scan = makeNode(CustomPath);

    kept->baserestrictinfo = NIL; /* the child has applied them */
    scan->path.pathtype = T_CustomScan;
    scan->path.parent = kept;
    scan->path.pathtarget = kept->reltarget;
    scan->path.rows = original->rows;
    scan->path.total_cost = original->rows * cpu_tuple_cost;
    scan->custom_private = list_make1_int(plan_side(candidate->draft, side)->child);
    scan->methods = &kept_path_methods;
    add_path(kept, &scan->path);
    set_cheapest(kept);
    return kept;
}

static RelOptInfo *join_again(JoinEdge *edge, RelOptInfo *outer, RelOptInfo *inner)
{
    RelOptInfo *joined = copy_without_paths(edge->joined, edge->target);
    JoinType commuted = edge->type == JOIN_LEFT    ? JOIN_RIGHT
                        : edge->type == JOIN_RIGHT ? JOIN_LEFT
                                                   : edge->type;

    add_paths_to_joinrel(edge->root, joined, outer, inner, edge->type, &edge->details,
                         edge->restrictions);
    if (commuted != JOIN_SEMI && commuted != JOIN_ANTI)
        add_paths_to_joinrel(edge->root, joined, inner, outer, commuted, &edge->details,
                             edge->restrictions);
    set_cheapest(joined);
    return joined;
}

Path *create_rerun_join(const Candidate *candidate)
{
    ListCell *cell;

    if (candidate->stock_join && candidate->reads_only_heaps)
        return candidate->stock_join;

    RelOptInfo *rel = rel_for_rerun(candidate, PROBE_SIDE);

    foreach (cell, candidate->side_edges)
        rel = join_again(lfirst(cell), rel,
                         rel_for_rerun(candidate, foreach_current_index(cell) + 1));
    return rel->cheapest_total_path;
}
