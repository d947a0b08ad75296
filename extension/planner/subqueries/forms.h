/*
 * The forms of subquery that become joins. Each function adds its joins to the scope's query, and
 * returns the expression that replaces the sublink. Or it returns NULL, and changes nothing.
 */
#ifndef PLANNER_SUBQUERIES_FORMS_H
#define PLANNER_SUBQUERIES_FORMS_H

#include "planner/subqueries/scope.h"

/* What becomes of an IN that is NULL. Telling that from false takes a second copy of its subquery.
 */
typedef enum UnknownResult {
    UNKNOWN_IS_FALSE,
    UNKNOWN_IS_KEPT,
} UnknownResult;

/* scalar_aggregate.c */
Expr *join_scalar_aggregate(const SubLink *link, const Scope *scope);

/* mark_join.c */
Expr *join_exists(const SubLink *link, const Scope *scope);
Expr *join_in(const SubLink *link, const Scope *scope, UnknownResult unknown); /* also <> ALL */

#endif
