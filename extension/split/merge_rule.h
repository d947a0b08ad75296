/*
 * Decomposable aggregates. A merge rule says how the partials (per-arm results) of one terminal
 * (result shape) are combined, and which kinds of aggregate can be combined that way.
 */
#ifndef SPLIT_MERGE_RULE_H
#define SPLIT_MERGE_RULE_H

#include <stdbool.h>
#include <stdint.h>

#include "split/split_error.h"

typedef enum AggregateKind {
    KIND_SUM,
    KIND_COUNT,
    KIND_MEAN,
    KIND_MIN,
    KIND_MAX,
    KIND_FIRST,
    KIND_LAST,
    KIND_N_UNIQUE,
    KIND_MEDIAN, /* any percentile */
    KIND_STD,
    KIND_VAR,
    KIND_BITWISE,
    KIND_REGRESSION,
    KIND_ORDERED, /* its ORDER BY can change its result */
    KIND_OTHER
} AggregateKind;

typedef uint32_t KindSet;
#define KIND_SET(kind) ((KindSet)1 << (kind))
#define ADDITIVE (KIND_SET(KIND_SUM) | KIND_SET(KIND_COUNT))
#define DEFERRED_MEAN KIND_SET(KIND_MEAN)
#define BOUNDARY_STATS                                                                             \
    (KIND_SET(KIND_MIN) | KIND_SET(KIND_MAX) | KIND_SET(KIND_FIRST) | KIND_SET(KIND_LAST))

typedef struct SplitAggregate {
    const char *output;
    AggregateKind kind;
    const char *kind_name; /* for messages; NULL uses the kind's own name */
} SplitAggregate;

typedef struct MergeRule {
    const char *terminal;
    /* Partials come in arm order, leading rows first. */
    void *(*combine)(void *context, void **partials, int count);
    KindSet mergeable;
    bool (*failed)(const void *partial); /* optional */
    const char *refusal;                 /* set if the shape cannot be split at all */
    void *context;
} MergeRule;

const char *aggregate_kind_name(AggregateKind kind);

/* Whether the rule can merge all these aggregates. If not, the reason is in `error`. */
bool check_split(const MergeRule *rule, const SplitAggregate *aggregates, int count,
                 SplitError *error);

/*
 * Combines the partials, or returns false with the reason in `error`. A lone partial is itself the
 * result, and so is the first failed one. `count` is at least 1.
 */
bool merge_rule_merge(const MergeRule *rule, void **partials, int count, void **merged,
                      SplitError *error);

#endif
