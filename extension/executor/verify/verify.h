/*
 * Differential testing in production: checks a query block's answer against its stock plan, which
 * reads the same snapshot and the same rows of the block's children. Each block of a tree is
 * checked by itself, so what may differ in one, such as a float sum, does not spread to the next.
 *
 *   verify.c       decides whether that is safe, and reports the verdict
 *   sandbox.c      runs the stock plan in an executor of its own, and reads the arms' results
 *   rules.c        works out how far each column may differ (docs/guarantees.md)
 *   float_error.c  bounds the rounding error of stock's float aggregates
 *   comparison.c   compares the two multisets of rows
 */
#ifndef EXECUTOR_VERIFY_VERIFY_H
#define EXECUTOR_VERIFY_VERIFY_H

#include "executor/block.h"

/* Call once the arms have answered, and before the children's results are released. */
Verdict verify_block(QueryBlock *block);

#endif
