/* Columns that the arms cannot compute, evaluated by PostgreSQL's executor in the backend. */
#ifndef STORAGE_COMPUTED_H
#define STORAGE_COMPUTED_H

#include "access/tupdesc.h"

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
    uint32 stop;         /* moves closer once the builder has `text_limit` bytes of text */
    const uint8 *wanted; /* a flag for each row, or NULL for all; the others become NULL */
    size_t text_limit;
} RowWindow;

bool column_is_computed(const ColumnRequest *request);

/* A copy whose Vars have one varno, and the given attribute numbers unless those are NULL. */
Expr *expression_over(Expr *expression, const AttrNumber *attributes);

/*
 * Checks the starter's right to call its functions. It lasts as long as the current memory context.
 * `parameters` evaluates its Params, and `memo_limit` bounds the bytes of remembered results.
 */
ComputedColumn *computed_column_begin(const ColumnRequest *request, TupleDesc input,
                                      Identity starter, ParamListInfo parameters,
                                      size_t memo_limit);

/* The input columns that it reads, from 1. */
const List *computed_column_inputs(const ComputedColumn *column);
size_t computed_column_memo_bytes(const ComputedColumn *column);

/* Whether it can be evaluated for rows that the query does not need. */
bool computed_column_is_harmless(const ComputedColumn *column);

/*
 * Fills a started builder, and returns false if a harmless expression raised an error. That row,
 * and all later ones if `stops_at_error`, get FAULT_ERROR. Other expressions' errors are raised.
 */
bool computed_column_run(ComputedColumn *column, const TupleList *tuples, RowWindow *window,
                         ColumnBuilder *builder, bool stops_at_error);

#endif
