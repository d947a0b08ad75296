/*
 * A choice of plan at run time, for a generic plan that scans an index between parameters.
 *
 * PostgreSQL takes such a range for 0.5% of the table, and so keeps the index scan even when it is
 * given the whole year. Instead the node gets that plan as its rerun, with a sample of the column.
 * Each execution counts the sample's values that are in range, and takes the arms if enough are.
 */
#ifndef PLANNER_RANGE_PARAMETERS_H
#define PLANNER_RANGE_PARAMETERS_H

#include "planner/candidate.h"

/* Whether this is a grouping or a DISTINCT whose cost rests on such a guess. */
bool has_guessed_range(PlannerInfo *root, UpperRelationKind stage, const RelOptInfo *input);

/* If the candidate has lost on cost, and a wide range would win: offers a path that chooses. */
void consider_range_test(const Candidate *tried, const GroupPathExtraData *grouping);

/* About a hundred constants that stand for equal shares of the table's rows; NIL if unknown. */
List *sample_column(PlannerInfo *root, RelOptInfo *rel, const Var *column, const char *name);

/* Whether the range test passes, in a plan whose constants are bound. */
bool range_is_wide(const SplitPlan *bound);

#endif
