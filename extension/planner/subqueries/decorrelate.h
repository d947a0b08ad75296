/*
 * Decorrelation: rewrites the subqueries that PostgreSQL would run as subplans into left joins to
 * grouped subqueries, which can be split. The statement is planned as it was written, and then, if
 * that plan is costly, once more from a rewritten copy. Its set operations are rewritten too
 * (set_operations.h).
 */
#ifndef PLANNER_SUBQUERIES_DECORRELATE_H
#define PLANNER_SUBQUERIES_DECORRELATE_H

#include "nodes/pathnodes.h"
#include "nodes/plannodes.h"

typedef struct Decorrelation {
    Query *query;        /* a copy from before planning; NULL if there is nothing to rewrite */
    int sublinks;        /* they are numbered from 1, in the queryId of their subqueries */
    Bitmapset *subplans; /* the numbers of those that PostgreSQL has planned as subplans */
    bool has_set_operations;
} Decorrelation;

/* Call it before the statement is planned, and the next for each query level of that plan. */
Decorrelation prepare_decorrelation(Query *statement);
void note_subplan(Decorrelation *decorrelation, const PlannerInfo *root);

/* The statement to plan next; NULL if nothing could be rewritten. */
Query *rewrite_subqueries(const Decorrelation *decorrelation, bool runs_to_end);

/* choice.c. The lists have an Eligibility for each level of a plan. */
bool is_worth_decorrelating(const PlannedStmt *written, int cursor_options);
bool prefers_decorrelated(const PlannedStmt *written, const List *written_eligibilities,
                          const PlannedStmt *rewritten, const List *rewritten_eligibilities);

#endif
