/*
 * Computed columns: expressions that the arms cannot compute, evaluated a row at a time by
 * PostgreSQL's executor. Call only from the backend's thread.
 */
#ifndef STORAGE_COMPUTED_H
#define STORAGE_COMPUTED_H

#include "access/tupdesc.h"
#include "datatype/timestamp.h"

#include "identity.h"
#include "storage/column_builder.h"

typedef struct ComputedColumn ComputedColumn;

typedef struct TupleList {
    TupleDesc descriptor;
    const AttrNumber *attributes; /* for each input column; NULL if the tuples are input rows */
    const uint8 *const *tuples;   /* their headers */
} TupleList;

/* Which of a builder's rows to fill. */
typedef struct RowWindow {
    uint32 start;
    uint32 stop;         /* lowered once the builder has `text_limit` bytes of text */
    const uint8 *wanted; /* selection mask, or NULL for all rows; the others become NULL */
    size_t text_limit;
    TimestampTz deadline; /* unless it is 0, `stop` is also lowered once this has passed */
} RowWindow;

bool column_is_computed(const ColumnRequest *request);

/* A copy whose Vars have one varno, and the given attribute numbers unless those are NULL. */
Expr *expression_over(Expr *expression, const AttrNumber *attributes);

/*
 * Prepares a column, which lasts as long as the current memory context. The right to call its
 * functions is checked as `starter`. `parameters` evaluates its Params, and `memo_limit` bounds the
 * bytes of memoized results.
 */
ComputedColumn *computed_column_begin(const ColumnRequest *request, TupleDesc input,
                                      Identity starter, ParamListInfo parameters,
                                      size_t memo_limit);

/* The input columns that it reads, from 1. */
const List *computed_column_inputs(const ComputedColumn *column);
size_t computed_column_memo_bytes(const ComputedColumn *column);

/* Whether it can be evaluated speculatively, for rows that the query does not need. */
bool computed_column_can_speculate(const ComputedColumn *column);

/*
 * Fills the window's rows of a started builder. If the column can speculate, an error is caught:
 * that row, and all later ones if `stops_at_error`, get FAULT_ERROR, and the result is false. Other
 * columns' errors are raised.
 */
bool computed_column_run(ComputedColumn *column, const TupleList *tuples, RowWindow *window,
                         ColumnBuilder *builder, bool stops_at_error);

#endif
