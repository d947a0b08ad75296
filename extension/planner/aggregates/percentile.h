/*
 * A percentile has no partial of fixed size. Its rows are counted by value instead, and so that
 * those counts stay few, histograms first find the stretches of values where the answers lie.
 */
#ifndef PLANNER_AGGREGATES_PERCENTILE_H
#define PLANNER_AGGREGATES_PERCENTILE_H

#include "planner/aggregates/aggregate.h"

#define PERCENTILE_DISCRETE 0
#define PERCENTILE_CONTINUOUS 1

/* The percentiles of one ordered value. Their records have a word for each: its result's address.
 */
typedef struct PercentileSet {
    List *aggregates;
    Operand input;
    StepId order[MAX_KEY_WORDS];
    int order_count;
    int count, least, most; /* words of the main records; the last two are of order[0] */
} PercentileSet;

/* Adds the aggregate to the set that it belongs in, which may be a new one. */
List *add_percentile(Builder *main, List *sets, Aggregate *aggregate);

/* Calls `wanted` with each rank, from 0, whose value the set needs of a group of `rows`. */
void percentile_ranks(const PercentileSet *set, int64 rows,
                      void (*wanted)(int64 rank, void *context), void *context);

NullableDatum percentile_result(const Aggregate *aggregate, int64 rows,
                                Datum (*value_at)(int64 rank, void *context), void *context);

#endif
