/* Builds expressions and subqueries as the parser would. */
#ifndef PLANNER_SUBQUERIES_BUILD_H
#define PLANNER_SUBQUERIES_BUILD_H

#include "planner/subqueries/scope.h"

Expr *null_test(Expr *value, NullTestType type);
Expr *null_unless(Expr *condition, Expr *value);
Aggref *aggregate_call(Oid function, Oid type, Expr *argument); /* NULL for (*) */
Expr *coalesce(Expr *value, Expr *fallback);

/* Copies of the conditions that WHERE or ON joins by AND, with those that an OR has in each arm. */
List *list_conditions(Node *clause);

TargetEntry *add_output(Query *query, Expr *expression, const char *name);

/* Makes it the last entry of the outer query's range table. Returns a Var for each output. */
List *add_derived_table(Query *outer, Query *subquery);
Node *table_reference(int index);

/* SELECT * FROM (a copy of the subquery), to stand in its place. */
Query *select_all_from(const Query *subquery);

/* Call it for a subquery that will be read a second time. PostgreSQL counts a CTE's readers. */
void count_cte_references_again(const Scope *subquery);

#endif
