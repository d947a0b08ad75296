/*
 * The parts of a plan's expressions that are the same for all rows, for one scan of the node.
 *
 * Stock PostgreSQL evaluates such a part only if a row gets to it. So only built-in ones are
 * evaluated beforehand. A subquery, a user's function or a part that fails is deferred: a numbered
 * Param stands for it until a row turns out to need it.
 */
#ifndef EXECUTOR_CONSTANTS_H
#define EXECUTOR_CONSTANTS_H

#include "nodes/execnodes.h"

#include "identity.h"
#include "planner/split_plan.h"

typedef struct Constants Constants;

/* It lasts as long as the current memory context. */
Constants *constants_begin(ExprContext *context, Identity starter);

/* The plan with their values in place. `pending` gets the numbers of those that are deferred. */
SplitPlan *constants_bind(Constants *constants, const SplitPlan *plan, List **pending);

/* For one that a row needs. It may raise an error; it returns false if it is known to raise one. */
bool constants_evaluate(Constants *constants, int number);

/* Lets a backend expression evaluate a deferred one when it gets to its Param. */
ParamListInfo constants_parameters(const Constants *constants);

/* The rows that LIMIT and OFFSET want together, or NO_LIMIT. */
int64 constants_limit(Constants *constants, const SplitPlan *plan);

#endif
