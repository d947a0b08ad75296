/*
 * Eligibility: whether one query level can be split and if not, why. It is what
 * split_exec.check_split, split_exec.on_refusal and the view split_exec.refusals report.
 */
#ifndef PLANNER_ELIGIBILITY_H
#define PLANNER_ELIGIBILITY_H

#include "nodes/params.h"
#include "nodes/plannodes.h"

#include "program/program.h"

typedef struct AggregateEligibility {
    const char *output;
    const char *kind;
    const char *refusal; /* of this aggregate itself */
} AggregateEligibility;

typedef struct Eligibility {
    Terminal terminal;
    List *aggregates;
    const char *refusal; /* the first, whether an aggregate's or a clause's */
    bool refuses_clause; /* the refusal is of the whole query, so it applies to every aggregate */
    Cost split_cost, stock_cost;
    List *scans; /* the custom scans that were made of it, if it was chosen */
} Eligibility;

/* Plans the query as if splitting were enabled, and gives an Eligibility for each level. */
PlannedStmt *plan_with_eligibilities(Query *query, const char *text, List **eligibilities);

#endif
