/*
 * Finds the inputs whose values are mostly toasted: compressed, or stored out of line. Only the
 * backend can detoast, so the compiler reads those as little as it can (compile/toasted.c).
 */
#ifndef PLANNER_TOAST_H
#define PLANNER_TOAST_H

#include "planner/candidate.h"

/* The plan's `toast_percents`, for a candidate whose inputs are known. */
List *sample_toast(const Candidate *candidate);

/* What the query's detoasting costs beyond a stock plan's, which PostgreSQL does not price. */
Cost toast_cost(const Candidate *candidate, const SplitQuery *query);

#endif
