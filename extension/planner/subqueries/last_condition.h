/* Lets one condition that can raise an error stay in a decorrelated WHERE, by testing it last. */
#ifndef PLANNER_SUBQUERIES_LAST_CONDITION_H
#define PLANNER_SUBQUERIES_LAST_CONDITION_H

#include "planner/subqueries/scope.h"

/*
 * For a statement that reads all its rows. The range table's entries after `own_entries` are those
 * that decorrelation has joined. Returns the condition as it now stands in WHERE; or NULL, with
 * nothing changed, unless exactly one is not harmless and it can be made to wait.
 */
Node *test_risky_condition_last(const Scope *statement, int own_entries);

#endif
