/*
 * A priori bounds on the rounding error of PostgreSQL's float aggregates, in any order of the rows.
 * Cancellation makes that error unrelated to the result's size, so the stock plan is given further
 * aggregates, which measure each group's inputs.
 */
#ifndef EXECUTOR_VERIFY_FLOAT_ERROR_H
#define EXECUTOR_VERIFY_FLOAT_ERROR_H

#include "executor/tuptable.h"
#include "nodes/plannodes.h"

typedef struct FloatError FloatError;

bool rounds_by_row_order(const Aggref *call);

/* For the node's column, from 0, which must be such a call. It appends columns to the node. */
FloatError *measure_float_inputs(Agg *node, int column);

/* For a row of that node. Infinite or NaN if any result may be right, even NULL. */
double float_error_bound(const FloatError *error, TupleTableSlot *row);

/* A column of either float type, from 0. NULL counts as 0. */
double float_in_column(TupleTableSlot *row, int column);

#endif
