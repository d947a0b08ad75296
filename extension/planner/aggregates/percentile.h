/*
 * Exact percentiles by histogram-based selection. A percentile has no mergeable state of fixed
 * size, so its rows are counted by value instead. To keep those counts few, histograms first find
 * the ranges of values in which the wanted ranks lie.
 */
#ifndef PLANNER_AGGREGATES_PERCENTILE_H
#define PLANNER_AGGREGATES_PERCENTILE_H

#include "planner/aggregates/aggregate.h"

#define PERCENTILE_DISCRETE 0
#define PERCENTILE_CONTINUOUS 1

/*
 * The percentiles that share one ORDER BY expression, and so their passes. The set's part of a
 * group's record has a word for each aggregate, which numbers a string: its result, serialized.
 */
typedef struct PercentileSet {
    List *aggregates;
    Operand input;
    StepId order[MAX_KEY_WORDS];
    int order_count;
    int count, min, max; /* words of the main pass's records; the last two bound order[0] */
} PercentileSet;

/* Adds the aggregate to the set that it belongs in, which may be a new one. */
List *add_percentile(Builder *main, List *sets, Aggregate *aggregate);

/* Calls `wanted` with each rank, from 0, whose value the set needs of a group of `rows`. */
void percentile_ranks(const PercentileSet *set, int64 rows,
                      void (*wanted)(int64 rank, void *context), void *context);

/* The result for a group of `rows`. `value_at` is asked only for percentile_ranks' ranks. */
NullableDatum percentile_result(const Aggregate *aggregate, int64 rows,
                                Datum (*value_at)(int64 rank, void *context), void *context);

#endif
