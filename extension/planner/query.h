/*
 * A SplitQuery is a split plan compiled for one execution: its programs, and where each output lies
 * in their records (fixed-size rows of 64-bit words). The planner compiles one too, to learn
 * whether it can.
 */
#ifndef PLANNER_QUERY_H
#define PLANNER_QUERY_H

#include "planner/aggregates/collected.h"
#include "planner/aggregates/percentile.h"

struct SplitOutput {
    Aggregate *aggregate; /* or NULL */
    Carried carried;
    bool is_grouping; /* it is a call of GROUPING */
    /* With grouping sets: the places of its key or its arguments, and the word that has the set. */
    const List *keys;
    int set_word;
    /* For lag and lead with a default: that value, which counts where the word is not 0. */
    SplitOutput *otherwise;
    int missing_word;
};

/*
 * The aggregates over one DISTINCT argument, computed by two-level aggregation: `pairs` groups by
 * the key and the argument, and `totals` aggregates those records by the key alone.
 */
typedef struct DistinctSet {
    List *aggregates;
    Sink pairs; /* its steps are the main program's */
    Builder *totals;
    Operand input; /* in `totals` */
} DistinctSet;

/*
 * DISTINCT aggregates, percentiles and collected aggregates have sinks of their own. A group's
 * record is then joined from parts with the same key: the main sink's, and each set's.
 */
typedef struct SplitQuery {
    Compilation compilation;
    Builder *main;
    SplitOutput *outputs;
    List *distinct_sets;
    List *percentile_sets;
    List *collected_sets;
    const Sink *joined;            /* the layout of the joined record, or of the result */
    struct WindowProgram *windows; /* or NULL */
    /* With grouping sets: for each key word but the last, a bit for each key that needs it. */
    uint64 *keys_of_word;
    int refused_output; /* the one that a refusal is about, or -1 */
} SplitQuery;

static inline bool has_parts(const SplitQuery *query)
{
    return query->distinct_sets || query->percentile_sets || query->collected_sets;
}

/* On failure, the result's compilation has a refusal. */
SplitQuery *compile_query(Compilation compilation);

/* For blocks that keep rows: adds the plan's output, and finally makes the words the sink. */
Carried carry_output(Builder *builder, WordList *words, int place);
void start_row_sink(SplitQuery *query, const WordList *words, int key_words);

/*
 * Pushes HAVING and LIMIT down: compiles a program over the groups' records that outputs, as its
 * last word, the position of each group that they may keep. NULL if it could drop none.
 */
Builder *compile_prefilter(SplitQuery *query);

/* Reads an output in a program over the records. UNSUPPORTED if only the backend can. */
Operand output_operand(Builder *builder, const SplitOutput *output);

/* Decodes an output in the current memory context. */
NullableDatum output_datum(const SplitOutput *output, const int64 *record,
                           const RecordReader *reader);

/* Replaces each run-time constant, such as a parameter, by what `evaluate` makes of it. */
SplitPlan *bind_constants(const SplitPlan *plan, Expr *(*evaluate)(Expr *expression, void *context),
                          void *context);

#endif
