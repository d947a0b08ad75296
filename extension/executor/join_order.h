/* What join ordering (join_order.c) and runtime filters (runtime_filters.c) know of a program. */
#ifndef EXECUTOR_JOIN_ORDER_H
#define EXECUTOR_JOIN_ORDER_H

#include "executor/pipeline.h"

/* A step's dependencies have a bit for each join whose match it reads, and this one. */
#define READS_COMPUTED (1U << MAX_JOINS)

unsigned *find_dependencies(const Builder *builder); /* for each step */

/* What the join's keys read; READS_COMPUTED too if one of them may fault. */
unsigned key_dependencies(const Builder *builder, const unsigned *reads, const HashJoinSpec *join);

double fan_out(const Execution *execution, int side); /* the rows that its join gives for each */
const JoinTable *table_of(const Builder *builder, const HashJoinSpec *join); /* NULL if spilled */
bool only_drops_rows(const Builder *builder, const HashJoinSpec *join);
void move_stage(Program *program, int from, int to); /* to an earlier place */

void add_runtime_filters(const Execution *execution, Builder *builder, PipelineReport *report);

#endif
