/*
 * Says why a finished plan is not split, for split_exec.check_split, split_exec.on_refusal and the
 * view split_exec.refusals. It starts from the table scans that the plan leaves to stock nodes, so
 * that none goes unexplained, whichever way the planner came to keep it.
 */
#ifndef PLANNER_DIAGNOSIS_H
#define PLANNER_DIAGNOSIS_H

#include "nodes/plannodes.h"

#include "planner/eligibility.h"

/* What became of a query level's first operation, which is the one that reads its tables. */
typedef struct QueryLevel {
    PlannerInfo *root;
    Eligibility *eligibility; /* NULL if no block was begun */
    const char *obstacle;     /* why not; NULL for a subquery that only returns rows */
} QueryLevel;

/* What the hooks gather while one statement is planned. */
typedef struct Findings {
    List *levels;
    List *eligibilities; /* less the refusals of optional operations */
} Findings;

typedef struct Diagnosis {
    bool is_split;
    List *eligibilities; /* all that split_exec.check_split shows */
    List *unsplit;       /* those of them that matter to the query's speed and are not split */
} Diagnosis;

/* Whether another planner hook has put a plan of its own in place of the one that we saw made. */
bool plan_is_replaced(const PlannedStmt *statement, const Findings *findings);

/* If `is_asked`, a plan that is not split gets a reason however small its tables are. */
Diagnosis diagnose_plan(const PlannedStmt *statement, const Findings *findings, bool is_asked);

/* NULL if it is split. Costs vary from plan to plan, so a reason that is counted has none. */
const char *reason_for(const Eligibility *eligibility, bool with_costs);

/* Counts the reasons in the view, and raises them as split_exec.on_refusal says. */
void report_reasons(const PlannedStmt *statement, const Findings *findings, uint64 query_id);

#endif
