/*
 * Plans unnest as a side that has no rows of its own: each row is joined with the elements of its
 * array (program/scalar_array.h). The call may be in FROM, or a key in the select list.
 */
#ifndef PLANNER_UNNEST_H
#define PLANNER_UNNEST_H

#include "planner/candidate.h"

/* The array, if the edge's inner relation only unnests an array of its outer one. Else NULL. */
Expr *unnested_array(const JoinEdge *edge);

/* For the side of such an edge, once it has the join's conditions. */
void make_unnest_side(const JoinEdge *edge, Side *side);

/* The call, if the query selects no set but that one unnest, and only within the draft's keys. */
FuncExpr *find_selected_unnest(const Candidate *candidate);

/* Adds the side for `selected_unnest` after all the others. False after a refusal. */
bool add_selected_unnest(Candidate *candidate);

/* Whether the column is the element that the side gives. */
bool is_element_of(const Candidate *candidate, int side, const Node *column);

/* For the rerun: the columns from which project_sets makes the target, with its sets. */
PathTarget *target_below_sets(PlannerInfo *root, PathTarget *target);
Path *project_sets(PlannerInfo *root, Path *rows, PathTarget *target);

#endif
