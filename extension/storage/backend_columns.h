/*
 * Lazy materialization of the columns that only the backend can make: expressions that the arms
 * (the GPU and the CPU threads) cannot compute, and attributes with toasted values.
 *
 * A column is made only for the rows that pass its guard, the filters and joins before its first
 * use, and only for as many rows at a time as its share of the memory budget holds. Call all of
 * this only from the backend's thread.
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
    size_t allowance; /* bytes of the budget for text, and as many again for memoized results */
    Identity starter; /* the user who started the executor */
    Oid author;       /* see column_definition.h */
    ParamListInfo parameters;
    uint32 stamp;           /* see recurrence.h */
    double filling_seconds; /* the CPU time that it may spend on unneeded rows, to fill the cache */
} ColumnSet;

/* Whether and how a scan may add one column of a table to the cache. */
typedef struct CacheFill {
    bool addable;
    bool has_credit; /* it may make the column for rows that the query does not need */
    uint64 account;  /* see fill_credit.h */
    bool is_new;     /* an expression that has not recurred, and so only earns credit */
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
    bool lacks_tuples; /* only the pages with a needed row were read */
    const TableLayout *layout;
    size_t stored_bytes; /* of the tuples */
    const Span *spans;   /* the rows that the query reads are those of this segment among these */
    int span_count;
    CacheFill *fills;  /* NULL unless the cache is to get the columns */
    size_t text_bytes; /* in the columns that the backend made */
    int time_slice;    /* unless it is 0, a computed column ends early after these microseconds */
} SegmentDraft;

/* The result lasts as long as the current memory context, and `set` must too. */
BackendColumns *backend_columns_begin(const ColumnSet *set);
void backend_columns_end(BackendColumns *backend);

/* NULL for a column that is not computed. */
const ComputedColumn *backend_columns_computed(const BackendColumns *backend, int column);

/*
 * Makes every column that has no value at row `start`, from that row on. `stop` gets the row up to
 * which all columns have values, which is past `start` if any rows are left. Returns fault and
 * failure bits, or 0.
 */
unsigned backend_columns_make(BackendColumns *backend, SegmentDraft *draft, uint32 start,
                              uint32 *stop);

/*
 * Builds a selection mask: of the rows from `from` up to `until` that the query reads, sets to 1
 * the flags of those that pass the guard. Returns fault and failure bits, or 0.
 */
unsigned backend_columns_select(BackendColumns *backend, RowGuard guard, const SegmentDraft *draft,
                                uint32 from, uint32 until, uint8 *flags);

/* Counts text that the caller has detoasted for the draft against the memory budget. */
void backend_columns_count_text(BackendColumns *backend, SegmentDraft *draft, size_t text_bytes);

/* Frees the columns that the draft owns. */
void backend_columns_release(BackendColumns *backend, SegmentDraft *draft);

/* Backpressure: false while drafts hold so much text that no further draft should get any. */
bool backend_columns_have_room(const BackendColumns *backend);

/* Whether the time for filling the cache would probably last for another segment. */
bool backend_columns_have_time_to_fill(const BackendColumns *backend);

#endif
