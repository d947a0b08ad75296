/* Has PostgreSQL work out the steps by which a stock Append would prune partitions at run time. */
#ifndef PLANNER_PRUNING_STEPS_H
#define PLANNER_PRUNING_STEPS_H

#include "nodes/pathnodes.h"

/* The places in a level's list. Each list of steps is NIL or of PartitionPruneStep. */
typedef enum PruningLevelField {
    LEVEL_TABLE,         /* a list of the partitioned table's OID */
    LEVEL_INITIAL_STEPS, /* those that need no subquery and no outer row */
    LEVEL_SCAN_STEPS
} PruningLevelField;

/*
 * A level for the relation and for each of its partitions that is itself partitioned, the
 * relation's first. NIL if nothing is left to prune at run time.
 */
List *pruning_levels(PlannerInfo *root, RelOptInfo *rel);

#endif
