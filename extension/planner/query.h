/*
 * A query is a split plan compiled for one execution: its programs, and where each output lies in
 * their records. The planner compiles one too, to learn whether it can.
 */
#ifndef PLANNER_QUERY_H
#define PLANNER_QUERY_H

#include "planner/aggregates/percentile.h"

typedef struct SplitOutput {
    Aggregate *aggregate; /* or NULL */
    Carried carried;
} SplitOutput;

/* The aggregates over one DISTINCT value: a pass groups by it too, and `totals` reads its records.
 */
typedef struct DistinctSet {
    List *aggregates;
    Builder *pairs;
    Builder *totals;
    Operand input; /* in `totals` */
} DistinctSet;

/*
 * A group's record is joined from parts with the same key: the main pass's, then each distinct
 * set's, then each percentile set's.
 */
typedef struct SplitQuery {
    Compilation compilation;
    Builder *main;
    SplitOutput *outputs;
    List *distinct_sets;
    List *percentile_sets;
    Builder *joined;    /* only its sink counts */
    int refused_output; /* the one that a refusal is about, or -1 */
} SplitQuery;

/* See the compilation's refusal. `limit` is how many rows a top-k is to keep. */
SplitQuery *compile_query(Compilation compilation, int64 limit);

/*
 * A program over the joined records that gives the addresses of those that HAVING and a LIMIT may
 * keep, as its last word. NULL if it could drop none.
 */
Builder *compile_prefilter(SplitQuery *query, int64 limit);

/* Replaces each part that is the same for all rows by what `evaluate` makes of it. */
SplitPlan *bind_constants(const SplitPlan *plan, Expr *(*evaluate)(Expr *expression, void *context),
                          void *context);

#define NO_LIMIT INT64_MAX

#endif
