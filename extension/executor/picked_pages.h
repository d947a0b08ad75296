/*
 * Runs a side's index searches (planner/index_search.h), and narrows the scan of each heap to the
 * pages that they find.
 *
 * A search is given up once it has found so many rows that reading every page is quicker, so a
 * wrong estimate costs a fraction of that scan. One that ends has the true counts of rows and
 * pages, which tell whether the stock plan would be quicker still.
 */
#ifndef EXECUTOR_PICKED_PAGES_H
#define EXECUTOR_PICKED_PAGES_H

#include "executor/sides.h"

/*
 * For sides that have been measured. The pages last as long as the current memory context. With
 * `may_decline`, returns false if the stock plan's index scan of the probe side is quicker than the
 * arms, which also build the other sides.
 */
bool pick_pages(Sides *sides, const SplitPlan *bound, bool may_decline);
int64 skipped_pages(const SideRows *rows);

/* The numbers of the deferred constants that a stock scan of the probe side would start with. */
List *constants_for_searches(const Sides *sides, const SplitPlan *bound);

#endif
