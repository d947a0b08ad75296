/*
 * Spares a decorrelated subquery the groups that the outer query cannot want, as magic sets do:
 *
 *   ... FROM o WHERE o.a = 1 AND o.x < (SELECT avg(x) FROM t WHERE t.k = o.k)
 *
 * groups only the rows with t.k IN (SELECT k FROM o WHERE a = 1). An outer row whose group is then
 * missing fails one of the copied conditions anyway.
 */
#ifndef PLANNER_SUBQUERIES_WANTED_KEYS_H
#define PLANNER_SUBQUERIES_WANTED_KEYS_H

#include "planner/subqueries/correlation.h"

/* Adds such a condition to the correlation's rows, if one is harmless and selective. */
void keep_wanted_keys(Correlation *correlation, const Scope *outer);

#endif
