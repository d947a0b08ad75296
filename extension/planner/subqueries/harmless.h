/*
 * An allow-list of the expressions and queries that are "harmless": they raise no error whatever
 * the data, and have no effect. Only those may be evaluated for rows that a stock plan never
 * reaches.
 */
#ifndef PLANNER_SUBQUERIES_HARMLESS_H
#define PLANNER_SUBQUERIES_HARMLESS_H

#include "planner/subqueries/scope.h"

/* harmless_calls.c. Each judges one node, and leaves its operands to the caller. */
bool is_harmless_call(Node *call, const Scope *scope);
bool is_harmless_aggregate(const Aggref *call, const Scope *scope);
bool has_harmless_order(Node *key); /* so that it can be sorted and grouped on */

/* harmless_calls.c. Whether it computes a constant or reads the clock, and a trial succeeds. */
bool is_harmless_constant(Node *expression);

/* harmless.c */
bool is_harmless(Node *expression, const Scope *scope);
bool has_harmless_rows(const Scope *scope); /* its FROM and WHERE */

/*
 * Whether the conditions at every level may be tested in any order. Aggregates get the same rows in
 * every order, and so do the outputs of a statement that computes them all: those may be anything.
 * So may the one that test_risky_condition_last returned, if any.
 */
bool has_harmless_conditions(Scope *statement, bool computes_all_outputs,
                             const Node *last_condition);

#endif
