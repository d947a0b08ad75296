/*
 * Run-time constants: the subexpressions that are the same for all rows, for one scan of the node.
 *
 * Stock PostgreSQL evaluates one only if a row reaches it. So only built-in ones are evaluated
 * beforehand. A subquery, a user's function or one that fails is evaluated lazily, or "deferred": a
 * numbered Param stands for it until a row turns out to need it.
 */
#ifndef EXECUTOR_CONSTANTS_H
#define EXECUTOR_CONSTANTS_H

#include "nodes/execnodes.h"

#include "identity.h"
#include "planner/split_plan.h"

typedef struct Constants Constants;

/* It lasts as long as the current memory context. */
Constants *constants_begin(ExprContext *context, Identity starter);

/*
 * Returns the plan with the constants' values in place. `pending` gets the deferred ones' numbers.
 */
SplitPlan *constants_bind(Constants *constants, const SplitPlan *plan, List **pending);

/* Evaluates a deferred constant, which may raise an error. False if it is known to raise one. */
bool constants_evaluate(Constants *constants, int number);

/* Evaluates an expression without columns at once. NULL if a built-in function raises an error. */
Const *constants_value(Constants *constants, Expr *expression);

/* Parameters through which a computed column evaluates a deferred constant on first use. */
ParamListInfo constants_parameters(const Constants *constants);

/*
 * Once the plan is bound: the user who may be shown the constants, or InvalidOid. A parameter's or
 * a subquery's value may come from a table that only a view's owner can read.
 */
Oid constants_author(const Constants *constants);

/* The rows that LIMIT and OFFSET want together, or NO_LIMIT. */
int64 constants_limit(Constants *constants, const SplitPlan *plan);

#endif
