/* Columns that the arms cannot compute, evaluated by PostgreSQL's executor in the backend. */
#ifndef STORAGE_COMPUTED_H
#define STORAGE_COMPUTED_H

#include "access/tupdesc.h"

#include "storage/column_builder.h"

typedef struct ComputedColumn ComputedColumn;

typedef struct TupleList {
    TupleDesc descriptor;
    const AttrNumber *attributes; /* for each input column; NULL if the tuples are input rows */
    const uint8 *const *tuples;   /* their headers */
    uint32 count;
} TupleList;

bool column_is_computed(const ColumnRequest *request);

/* A copy whose Vars have one varno, and the given attribute numbers unless those are NULL. */
Expr *expression_over(Expr *expression, const AttrNumber *attributes);

/* Checks the right to call its functions. It lasts as long as the current memory context. */
ComputedColumn *computed_column_begin(const ColumnRequest *request, TupleDesc input);

/* The input columns that it reads, from 1. */
const List *computed_column_inputs(const ComputedColumn *column);

/* Fills a started builder. Rows that the guard excludes are NULL; errors become FAULT_ERROR. */
void computed_column_run(ComputedColumn *column, const TupleList *tuples, ColumnBuilder *builder);

/* The same without regard to the guard. It stops at the first error, and returns false. */
bool computed_column_run_all(ComputedColumn *column, const TupleList *tuples,
                             ColumnBuilder *builder);

#endif
