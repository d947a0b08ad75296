/* Compares the arms' rows with the stock plan's, as multisets. */
#ifndef EXECUTOR_VERIFY_COMPARISON_H
#define EXECUTOR_VERIFY_COMPARISON_H

#include "executor/verify/rules.h"

/* The kind of difference, in words that have none of the rows' values. NULL if there is none. */
const char *find_difference(Sandbox *sandbox, const Rules *rules);

#endif
