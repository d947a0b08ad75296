/* Keeps the steps from a PartitionPruneInfo, without its references to the range table. */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "optimizer/restrictinfo.h"
#include "parser/parsetree.h"

#include "compat.h"
#include "planner/candidate.h"
#include "planner/pruning_steps.h"

/* PostgreSQL reads only the relation of each. */
static List *paths_for(const List *leaves)
{
    List *paths = NIL;
    ListCell *cell;

    foreach (cell, leaves) {
        Path *path = makeNode(Path);

        path->parent = lfirst(cell);
        paths = lappend(paths, path);
    }
    return paths;
}

static List *executable_copy(List *steps)
{
    List *copy = copyObject(steps);

    fix_opfuncids((Node *)copy);
    return copy;
}

List *pruning_levels(PlannerInfo *root, RelOptInfo *rel)
{
    List *clauses = extract_actual_clauses(rel->baserestrictinfo, false);
    List *leaves = enable_partition_pruning && clauses ? heap_leaves(root, rel) : NIL;
    List *levels = NIL;
    ListCell *cell;

    /* Over one partition a stock plan has no Append, and prunes nothing. */
    if (list_length(leaves) < 2 || !IS_PARTITIONED_REL(rel))
        return NIL;

    const PartitionPruneInfo *info = make_pruning_info(root, rel, paths_for(leaves), clauses);

    foreach (cell, info ? (List *)linitial(info->prune_infos) : NIL) {
        const PartitionedRelPruneInfo *level = lfirst(cell);

        levels = lappend(levels,
                         list_make3(list_make1_oid(planner_rt_fetch(level->rtindex, root)->relid),
                                    executable_copy(level->initial_pruning_steps),
                                    executable_copy(level->exec_pruning_steps)));
    }
    return levels;
}
