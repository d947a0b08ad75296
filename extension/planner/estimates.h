/*
 * A second opinion on PostgreSQL's row estimates, which errs high where those are known to err low:
 *
 *   - a dimension, such as a calendar, of which the facts refer to only a part
 *   - a join on several columns that depend on each other
 *   - a condition on a subquery or a CTE, which has no statistics
 *
 * These "likely" rows order the joins, and show what a stock plan's nested loops may really cost.
 * They are not given to PostgreSQL, so a query that is not split keeps its stock plan.
 */
#ifndef PLANNER_ESTIMATES_H
#define PLANNER_ESTIMATES_H

#include "planner/candidate.h"

RowEstimates *create_row_estimates(void);

/* For a scan or a join of the query level. Any other relation has PostgreSQL's estimate. */
double likely_rows(const Observations *seen, PlannerInfo *root, const RelOptInfo *rel);
double likely_unfiltered_rows(const Observations *seen, PlannerInfo *root, const RelOptInfo *rel);

/* stock_risk.c: how much more the path costs, if the likely rows are right. */
Cost hidden_cost(const Candidate *candidate, const Path *path);
const Path *only_input(const Path *path); /* NULL for other kinds of path */

/* Removes the stock paths that, with their hidden costs, are dearer than the split one. */
void drop_risky_paths(const Candidate *candidate, const Path *split);

#endif
