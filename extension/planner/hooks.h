/* Installs the planner hooks. */
#ifndef PLANNER_HOOKS_H
#define PLANNER_HOOKS_H

#include "nodes/extensible.h"

#include "planner/diagnosis.h"

void planner_install(const CustomScanMethods *split_scan, const CustomScanMethods *kept_scan);

/* Plans the query as if splitting were enabled, without values for its parameters. */
PlannedStmt *plan_for_check(Query *query, const char *text, int cursor_options, Findings *findings);

#endif
