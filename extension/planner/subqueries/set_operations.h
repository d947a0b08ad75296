/*
 * Rewrites UNION, INTERSECT and EXCEPT as groupings of a UNION ALL, which can be split, and which
 * another block can read. For the last two each input first counts its own rows:
 *
 *   SELECT x FROM (SELECT x, count(*) AS l, 0 AS r FROM a GROUP BY x UNION ALL
 *                  SELECT x, 0, count(*) FROM b GROUP BY x) u
 *   GROUP BY x HAVING max(l) > 0 AND max(r) > 0
 *
 * With ALL, generate_series then repeats each row.
 */
#ifndef PLANNER_SUBQUERIES_SET_OPERATIONS_H
#define PLANNER_SUBQUERIES_SET_OPERATIONS_H

#include "nodes/parsenodes.h"

/* Whether this query level has a set operation to rewrite. */
bool has_set_operation(const Query *query);

/* In place, at every level. Returns how many levels it has changed. */
int rewrite_set_operations(Query *statement);

#endif
