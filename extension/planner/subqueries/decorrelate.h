/*
 * Decorrelation: rewrites the subqueries that PostgreSQL would run as subplans into left joins to
 * grouped subqueries, which can be split.
 */
#ifndef PLANNER_SUBQUERIES_DECORRELATE_H
#define PLANNER_SUBQUERIES_DECORRELATE_H

#include "planner/subqueries/scope.h"

/* Changes the statement in place. If it returns false, the statement must not be used. */
bool decorrelate(Scope *scope, const Bitmapset *subplans, bool runs_to_end);

#endif
