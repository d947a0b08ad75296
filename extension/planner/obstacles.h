/*
 * Names what stands in the way of splitting a query level, where no block could be begun. Each text
 * is a cause and, after a semicolon, a remedy that leaves the query's answer as it is. Where there
 * is no such remedy, it gives none.
 */
#ifndef PLANNER_OBSTACLES_H
#define PLANNER_OBSTACLES_H

#include "planner/candidate.h"

#define FEW_ROWS_OBSTACLE                                                                          \
    "it reads so few rows that the stock plan is quicker; nothing needs to change"

#define SORT_OBSTACLE "enable_sort is off; turn it on, or set split_exec.force"

/* NULL if there is no such obstacle. */
const char *volatile_obstacle(Node *query_or_expression);
const char *clause_obstacle(const Query *query, bool allows_sets);

/* Once recognize_shape has failed. NULL for a subquery that only returns rows. */
const char *why_no_shape(const Candidate *candidate);

/* For such a subquery. `rel` is its relation in the outer query, or NULL if it has none. */
const char *why_subquery_is_apart(const PlannerInfo *root, const RelOptInfo *rel);

/* Once no order of the joins is left, whatever the enable_ settings say. */
const char *why_no_probe_side(const Candidate *candidate);

#endif
