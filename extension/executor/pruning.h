/* Run-time partition pruning: skips what the filters rule out once parameters have values. */
#ifndef EXECUTOR_PRUNING_H
#define EXECUTOR_PRUNING_H

#include "executor/sides.h"

/* `filters` are those of the member's side, in the bound plan. */
bool member_is_pruned(const Sides *sides, const ScanMember *member, List *filters);

/*
 * The numbers of the deferred constants that are compared with a partition key. A stock plan
 * evaluates those before it reads any row.
 */
List *constants_for_pruning(const Sides *sides, const SplitPlan *bound);

#endif
