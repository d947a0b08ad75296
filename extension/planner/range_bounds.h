/*
 * Recognizes a range join, or band join: one whose conditions put a value of one input between two
 * values of the other. Either input may be the build side.
 */
#ifndef PLANNER_RANGE_BOUNDS_H
#define PLANNER_RANGE_BOUNDS_H

#include "nodes/primnodes.h"

/* What an expression reads. */
typedef enum JoinInput {
    JOIN_INPUT_OTHER, /* both inputs, or neither */
    JOIN_INPUT_PROBE,
    JOIN_INPUT_BUILD
} JoinInput;

typedef JoinInput JoinInputOf(Expr *expression, const void *context);

typedef struct RangeBound {
    Expr *value;
    bool is_strict;    /* < or >, which leave the value itself out */
    bool null_is_open; /* the condition is "value IS NULL OR ..." */
} RangeBound;

typedef struct JoinRange {
    Expr *point;
    bool point_is_built; /* and the bounds are the probe side's */
    RangeBound low, high;
} JoinRange;

/* `conditions` are bare expressions, all of which a match must meet. */
bool find_join_range(const List *conditions, JoinInputOf *input_of, const void *context,
                     JoinRange *range);

#endif
