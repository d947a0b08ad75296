/* Evaluates built-in expressions that stock PostgreSQL might not have, without raising their
 * errors. */
#ifndef STORAGE_ATTEMPT_H
#define STORAGE_ATTEMPT_H

#include "nodes/primnodes.h"

/* Whether evaluating it runs only PostgreSQL's own C functions, and has no side effect. */
bool may_attempt(Expr *expression);

/*
 * Runs work that evaluates only such expressions. Returns false if a value made it raise an error;
 * the caller must then drop the ExprState. Any other error is raised on.
 */
bool attempt(void (*work)(void *context), void *context);

#endif
