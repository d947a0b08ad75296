/*
 * Plans a range join (range_bounds.h).
 *
 * PostgreSQL takes any two inequalities to pass a ninth of all pairs, so no cost can tell a year of
 * days from a few short windows, for which an index is far quicker. Where the rerun would search an
 * index for each build row, the side therefore gets a sample of the column. Once the ranges are
 * read, each execution counts the sample's matches, and takes the rerun if they are few.
 */
#ifndef PLANNER_RANGE_JOIN_H
#define PLANNER_RANGE_JOIN_H

#include "planner/candidate.h"

bool is_range_join(const JoinEdge *edge);

/* Sets each side's `index_test`: the matches that the arms need to win, and then the sample. */
void add_index_tests(const Candidate *candidate);

#endif
