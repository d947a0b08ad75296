/*
 * Speculative evaluation: runs built-in expressions that a stock plan might never have evaluated,
 * and catches the errors that their arguments cause.
 */
#ifndef STORAGE_SPECULATE_H
#define STORAGE_SPECULATE_H

#include "nodes/primnodes.h"

/* Whether evaluating it runs only PostgreSQL's own C functions, and has no side effect. */
bool may_speculate(Expr *expression);

/* The same, and it takes no parameter, which may stand for a subquery or a user's function. */
bool is_self_contained(Expr *expression);

/*
 * Runs `work`, which may evaluate only expressions that pass may_speculate. Returns false if a
 * value made it raise an error; the caller must then drop the ExprState. Any other error is
 * rethrown. The caller must hold no lightweight lock.
 */
bool speculate(void (*work)(void *context), void *context);

/*
 * The same for work that runs stock plan nodes over such expressions, in an executor that the
 * caller then drops. Exceeding temp_file_limit is caught too.
 */
bool speculate_on_plan(void (*work)(void *context), void *context);

#endif
