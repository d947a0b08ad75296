/*
 * Speculative evaluation: runs built-in expressions that a stock plan might never have evaluated,
 * and catches the errors that their arguments cause.
 */
#ifndef STORAGE_SPECULATE_H
#define STORAGE_SPECULATE_H

#include "nodes/primnodes.h"

/* Whether evaluating it runs only PostgreSQL's own C functions, and has no side effect. */
bool may_speculate(Expr *expression);

/*
 * Runs `work`, which may evaluate only expressions that pass may_speculate. Returns false if a
 * value made it raise an error; the caller must then drop the ExprState. Any other error is
 * rethrown.
 */
bool speculate(void (*work)(void *context), void *context);

#endif
