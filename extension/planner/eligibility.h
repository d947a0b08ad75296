/* Eligibility: whether one operation of a query can be split and if not, why. */
#ifndef PLANNER_ELIGIBILITY_H
#define PLANNER_ELIGIBILITY_H

#include "nodes/pathnodes.h"

#include "program/program.h"

typedef struct AggregateEligibility {
    const char *output;
    const char *kind;
    const char *refusal; /* of this aggregate itself */
} AggregateEligibility;

typedef struct Eligibility {
    const PlannerInfo *root; /* NULL if it stands for a query with no operation to split */
    Terminal terminal;
    List *aggregates;
    const char *refusal; /* the first, whether an aggregate's or a clause's */
    /* If the refusal is a clause's, and so applies to every aggregate: its cause and remedy. */
    const char *clause_refusal;
    Cost split_cost, stock_cost;
    bool loses_to_indexes;
    List *scans; /* the custom scans that were made of it, if it was chosen */
} Eligibility;

#endif
