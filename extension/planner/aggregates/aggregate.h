/*
 * The interface of aggregate functions. Each is an entry in table.c whose methods say which
 * accumulators (mergeable states of 64-bit words) the arms keep for it, and how the backend
 * finalizes their words into its result.
 */
#ifndef PLANNER_AGGREGATES_AGGREGATE_H
#define PLANNER_AGGREGATES_AGGREGATE_H

#include "fmgr.h"

#include "planner/compile/datum.h"
#include "split/merge_rule.h"

typedef struct Aggregate Aggregate;

typedef struct AggregateMethods {
    unsigned classes; /* a bit for each TypeClass that its arguments may have */
    void (*accumulate)(Builder *builder, Aggregate *aggregate);
    /* The final function. Except for a count, it is not called for a group without input. */
    NullableDatum (*finish)(const Aggregate *aggregate, const int64 *record,
                            const RecordReader *reader);
    /* Optional: `finish` as steps of a program over the records, for HAVING and LIMIT. */
    Operand (*recompute)(Builder *builder, const Aggregate *aggregate);
    /* Optional: false if PostgreSQL's running state might have overflowed for this group. */
    bool (*fits)(const Aggregate *aggregate, const int64 *record);
    bool ignores_repeats; /* so DISTINCT changes nothing */
    bool ignores_order;   /* and so does ORDER BY */
} AggregateMethods;

typedef struct AggregateDefinition {
    const char *name;
    AggregateKind kind;
    const AggregateMethods *methods;
    int variant;
} AggregateDefinition;

#define CLASS_BIT(class) (1U << (class))
#define EVERY_CLASS (~0U)

/* A sum of integers or numerics. */
typedef struct ExactSum {
    Operand operand;
    int word;
    int dscale; /* the word with the largest display scale, or NO_WORD */
} ExactSum;

#define MAX_AGGREGATE_ARGUMENTS 2
#define MAX_AGGREGATE_WORDS 8

struct Aggregate {
    const AggregateDefinition *definition;
    const Aggref *call;
    Operand inputs[MAX_AGGREGATE_ARGUMENTS]; /* NULL on every row that it is to skip */
    int input_count;
    bool wide;               /* as in its Compilation */
    FmgrInfo final_function; /* PostgreSQL's, where that is used */
    int base;                /* the offset of its words once several passes' records are joined */
    int count;               /* the word that counts its rows; NO_WORD if every group has some */
    int words[MAX_AGGREGATE_WORDS];
    union {
        ExactSum sums[2];
        Carried carried;
        const struct Fractions *fractions;
    };
};

/* table.c */
const AggregateDefinition *aggregate_definition(const Aggref *call);
SplitAggregate describe_aggregate(const Aggref *call, const char *output);
MergeRule terminal_rule(Terminal terminal);

/* Compiles the arguments and FILTER, but not a collected aggregate's. */
Aggregate *aggregate_create(Builder *builder, const Aggref *call);
void aggregate_accumulate(Builder *builder, Aggregate *aggregate);
NullableDatum aggregate_finish(const Aggregate *aggregate, const int64 *record,
                               const RecordReader *reader);
Operand aggregate_recompute(Builder *builder, const Aggregate *aggregate);
int add_simple_accumulator(Builder *builder, AccumulatorKind kind, StepId value);

/* For a result that the backend has computed, and keeps as the string that `words[0]` numbers. */
Value serialize_result(const Aggregate *aggregate, NullableDatum result);
NullableDatum finish_serialized(const Aggregate *aggregate, const int64 *record,
                                const RecordReader *reader);

/* exact_sums.c */
extern const AggregateMethods count_methods, exact_sum_methods, exact_variance_methods,
    interval_sum_methods;

/* float_sums.c */
extern const AggregateMethods float_sum_methods, float_moment_methods;

/* extremes.c */
extern const AggregateMethods extreme_methods, bitwise_methods, parity_methods, first_last_methods;

/* percentile.c */
extern const AggregateMethods percentile_methods;

/* Variants of variance and standard deviation: what to subtract from the row count. */
#define OF_POPULATION 0
#define OF_SAMPLE 1

#endif
