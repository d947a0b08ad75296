/* Prices the work that only a backend can do, with the parallel workers that would share it. */
#ifndef PLANNER_WORKER_COST_H
#define PLANNER_WORKER_COST_H

#include "planner/candidate.h"

/* The most workers that the executor may launch for a scan of the table, or its partitions. */
int table_workers(PlannerInfo *root, RelOptInfo *table);

/* The same for the builder's scan, whose computed columns must be parallel safe. */
int builder_workers(const Candidate *candidate, const Builder *builder);

/* What `serial` comes to beside workers that are as quick as so many backends, if they pay. */
Cost cost_with_workers(Cost serial, double workers);

#endif
