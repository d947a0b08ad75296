/*
 * How long scans take, in nanoseconds, when their pages are in memory. The planner and the executor
 * weigh a split scan against an index by these, since PostgreSQL's costs assume a disk.
 */
#ifndef SPLIT_EXEC_SCAN_TIMES_H
#define SPLIT_EXEC_SCAN_TIMES_H

#include "budget.h"

/* What a stock plan takes for each unit of its cost, page reads aside. */
#define NANOSECONDS_PER_COST 2500.0

/* A stock index scan: for each heap page, and for each row with what the nodes above do with it. */
#define INDEX_PAGE_NANOSECONDS 900.0
#define INDEX_ROW_NANOSECONDS 150.0
#define INDEX_ONLY_ROW_NANOSECONDS 70.0

/* Searching an index, for each unit of the search's cost. */
#define SEARCH_NANOSECONDS_PER_COST 600.0

/* The backend pins pages alone. The threads share the rest. */
#define PIN_NANOSECONDS 500.0
#define VISIBILITY_NANOSECONDS 6.0
#define DECODING_NANOSECONDS 7.0
#define LONG_BYTE_NANOSECONDS 0.6
#define CACHED_VALUE_NANOSECONDS 0.7
/* The backend alone tests what takes GIN, GiST or an expression to index. */
#define COSTLY_TEST_NANOSECONDS 120.0

typedef struct PageShape {
    double rows;
    int columns;    /* that the scan needs */
    int long_bytes; /* in a row's long values of those */
} PageShape;

static inline double heap_page_time(PageShape page)
{
    return PIN_NANOSECONDS + page.rows *
                                 (VISIBILITY_NANOSECONDS + page.columns * DECODING_NANOSECONDS +
                                  page.long_bytes * LONG_BYTE_NANOSECONDS) /
                                 max_query_threads();
}

static inline double cached_page_time(PageShape page)
{
    return page.rows * (page.columns + 1) * CACHED_VALUE_NANOSECONDS / max_query_threads();
}

#endif
