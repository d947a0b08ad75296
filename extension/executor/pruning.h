/* Run-time partition pruning: skips what the filters rule out once parameters have values. */
#ifndef EXECUTOR_PRUNING_H
#define EXECUTOR_PRUNING_H

#include "executor/constants.h"
#include "executor/sides.h"

/*
 * Marks in each side's `counts` the members that a stock plan prunes. Like that plan, it first
 * evaluates the constants that are compared with a partition key.
 */
void prune_as_stock(Sides *sides, Constants *constants);

/*
 * Whether the filters refute a member that is left, as `= ANY ($1)` may. `filters` are those of the
 * member's side, in the bound plan.
 */
bool member_is_refuted(const Sides *sides, const ScanMember *member, List *filters);

#endif
