/*
 * The columns that only the backend can make: expressions that the arms lack, and attributes with
 * toasted values. It makes them for the rows that need them, and only for as many at a time as its
 * share of the memory budget holds. Call all of this only from the backend's thread.
 */
#ifndef STORAGE_BACKEND_COLUMNS_H
#define STORAGE_BACKEND_COLUMNS_H

#include "storage/computed.h"
#include "storage/decode.h"

typedef struct BackendColumns BackendColumns;

/* A program's columns, and what it takes to make them. */
typedef struct ColumnSet {
    TupleDesc input; /* the input columns */
    const ColumnRequest *requests;
    int count;              /* may be 0 */
    const Program *program; /* that the guards refer to; may be NULL if none excludes rows */
    JobResources resources;
    size_t allowance; /* of the budget: so much for text, and as much again for memos */
    Identity starter; /* who started the executor */
    ParamListInfo parameters;
} ColumnSet;

/* What a scan may do to give one column of a table to the cache. */
typedef struct CacheFill {
    bool addable;
    bool is_paid_for; /* it may evaluate an expression for rows that the query does not need */
    uint64 account;   /* see fill_credit.h */
} CacheFill;

/* As a column's `made_until`: it has a value for every row. */
#define WHOLE_COLUMN UINT32_MAX

/* A segment whose columns are being made. The arrays have an element for each request. */
typedef struct SegmentDraft {
    Segment segment;
    const Column **columns; /* the segment's; NULL until made */
    Column **owned;         /* those of them that are not the cache's */
    uint32 *made_until;     /* the first row that each has no value for */
    TupleList tuples;
    const TableLayout *layout;
    size_t stored_bytes; /* of the tuples */
    const Span *spans;   /* the rows that the query reads are those of this segment among these */
    int span_count;
    CacheFill *fills;  /* NULL unless the cache is to get the columns */
    size_t text_bytes; /* in the columns that the backend made */
} SegmentDraft;

/* It lasts as long as the current memory context, and the set must too. */
BackendColumns *backend_columns_begin(const ColumnSet *set);
void backend_columns_end(BackendColumns *backend);

/* NULL for a column that is not computed. */
const ComputedColumn *backend_columns_computed(const BackendColumns *backend, int column);

/*
 * Gives every column values from row `start` on, replacing those that end there. `stop` gets the
 * row up to which they all have one, which is past `start` if any row is. Returns faults and
 * failures, or 0.
 */
unsigned backend_columns_make(BackendColumns *backend, SegmentDraft *draft, uint32 start,
                              uint32 *stop);

/*
 * Of the rows in the range that the query reads, sets to 1 the flags of those that pass the guard.
 * Returns faults and failures, or 0.
 */
unsigned backend_columns_select(BackendColumns *backend, RowGuard guard, const SegmentDraft *draft,
                                uint32 from, uint32 until, uint8 *flags);

/* Counts text that the caller has detoasted for the draft. */
void backend_columns_hold(BackendColumns *backend, SegmentDraft *draft, size_t text_bytes);

/* Frees the columns that the draft owns. */
void backend_columns_release(BackendColumns *backend, SegmentDraft *draft);

/* False while drafts hold so much text that no further one should get any. */
bool backend_columns_have_room(const BackendColumns *backend);

#endif
