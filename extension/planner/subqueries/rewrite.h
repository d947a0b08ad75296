/*
 * Query rewriting, for what PostgreSQL plans in a way that cannot be split: subplans
 * (decorrelate.h), set operations (set_operations.h) and shared CTEs (cte_filters.h). The statement
 * is planned as it was written, and then, if that plan is costly, once more from a rewritten copy.
 */
#ifndef PLANNER_SUBQUERIES_REWRITE_H
#define PLANNER_SUBQUERIES_REWRITE_H

#include "nodes/pathnodes.h"
#include "nodes/plannodes.h"

typedef struct Rewriting {
    Query *query;        /* a copy from before planning; NULL if there is nothing to rewrite */
    int sublinks;        /* they are numbered from 1, in the queryId of their subqueries */
    Bitmapset *subplans; /* the numbers of those that PostgreSQL has planned as subplans */
    bool has_other_parts;
    bool has_restricted; /* the last rewrite used wanted_keys.h, and the next one will not */
} Rewriting;

/* Call it before the statement is planned, and the next for each query level of that plan. */
Rewriting prepare_rewriting(Query *statement);
void note_subplan(Rewriting *rewriting, const PlannerInfo *root);

/* The statement to plan next; NULL if nothing could be rewritten. */
Query *rewrite_statement(Rewriting *rewriting, bool runs_to_end);

/* choice.c. `joins` counts those that the planner has considered. */
bool is_worth_rewriting(const PlannedStmt *written, int cursor_options, int joins);
/* The lists have an Eligibility for each level of a plan. */
bool prefers_rewritten(const PlannedStmt *written, const List *written_eligibilities,
                       const PlannedStmt *rewritten, const List *rewritten_eligibilities);

#endif
