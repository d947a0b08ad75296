/* Plans the text of a query as if splitting were enabled, without running it. */
#ifndef PLANNER_CHECK_H
#define PLANNER_CHECK_H

#include "executor/execdesc.h"

#include "planner/diagnosis.h"

/* Starts the executor as EXPLAIN does, so that nobody learns of a table that they may not read. */
QueryDesc *start_for_check(char *text, Findings *findings);
void end_check(QueryDesc *query);

#endif
