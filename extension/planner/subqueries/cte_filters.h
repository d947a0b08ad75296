/*
 * Predicate pushdown into a CTE that is read several times. PostgreSQL computes all of such a CTE.
 * If every reader restricts a column, as in this.year = 2024 AND last.year = 2023, the CTE needs
 * only the rows that pass one of those conditions.
 */
#ifndef PLANNER_SUBQUERIES_CTE_FILTERS_H
#define PLANNER_SUBQUERIES_CTE_FILTERS_H

#include "planner/subqueries/scope.h"

bool is_shared_cte(const CommonTableExpr *cte);

/* For the CTEs of the scope's own level. Returns how many it has changed. */
int filter_shared_ctes(const Scope *scope);

#endif
