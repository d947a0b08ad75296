/*
 * An aggregate is an entry in table.c: which accumulators it asks the arms for, and how their words
 * become its result.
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
    /* Called only for groups that gave it a value, unless it counts. */
    NullableDatum (*finish)(const Aggregate *aggregate, const int64 *record,
                            const RecordReader *reader);
    /* Optional: the result as a program over the records computes it, or LACKING. */
    Operand (*recompute)(Builder *builder, const Aggregate *aggregate);
    /* Optional: false if PostgreSQL might have overflowed on the way to this record. */
    bool (*fits)(const Aggregate *aggregate, const int64 *record);
    bool ignores_repeats; /* so DISTINCT changes nothing */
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
    int shown; /* the word with the largest display scale, or NO_WORD */
} ExactSum;

#define MAX_AGGREGATE_ARGUMENTS 2
#define MAX_AGGREGATE_WORDS 8

struct Aggregate {
    const AggregateDefinition *definition;
    const Aggref *call;
    Operand inputs[MAX_AGGREGATE_ARGUMENTS]; /* NULL on every row that it is to skip */
    int input_count;
    bool wide;
    FmgrInfo final_function; /* PostgreSQL's, where that is used */
    int base;  /* added to its words' numbers, once several passes' records are joined */
    int count; /* the word that counts its rows; NO_WORD if every group has some */
    int words[MAX_AGGREGATE_WORDS];
    union {
        ExactSum sums[2];
        Carried carried;
        const struct Fractions *fractions;
    };
};

/* table.c */
const AggregateDefinition *aggregate_definition(const Aggref *call); /* NULL if there is none */
SplitAggregate describe_aggregate(const Aggref *call, const char *output);
MergeRule terminal_rule(Terminal terminal, const Aggref *call);

/* Compiles the arguments and FILTER. */
Aggregate *aggregate_create(Builder *builder, const Aggref *call);
void aggregate_accumulate(Builder *builder, Aggregate *aggregate);
NullableDatum aggregate_finish(const Aggregate *aggregate, const int64 *record,
                               const RecordReader *reader);
Operand aggregate_recompute(Builder *builder, const Aggregate *aggregate);
int add_simple_accumulator(Builder *builder, AccumulatorKind kind, StepId value);

/* exact_sums.c */
extern const AggregateMethods count_methods, exact_sum_methods, exact_spread_methods,
    interval_sum_methods;

/* float_sums.c */
extern const AggregateMethods float_sum_methods, float_moment_methods;

/* extremes.c */
extern const AggregateMethods extreme_methods, bitwise_methods, parity_methods, edge_methods;

/* percentile.c */
extern const AggregateMethods percentile_methods;

/* Variants of the spread of a sample or a population. */
#define OF_POPULATION 0
#define OF_SAMPLE 1

#endif
