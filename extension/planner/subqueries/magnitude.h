/* Range analysis: bounds integers and numerics by their columns' types, to rule out an overflow. */
#ifndef PLANNER_SUBQUERIES_MAGNITUDE_H
#define PLANNER_SUBQUERIES_MAGNITUDE_H

#include "planner/subqueries/scope.h"

/* Whether it is an integer or a numeric so small that its square can be summed as a numeric. */
bool is_bounded_number(Node *expression, const Scope *scope);

/* Whether it is + - * / or % of such numbers, which can neither overflow nor divide by zero. */
bool is_safe_arithmetic(const OpExpr *operation, const Scope *scope);

#endif
