/* Merge rules are allow-lists, so a new kind of aggregate is refused until a rule can merge it. */
#include "split/merge_rule.h"

#include <assert.h>
#include <stddef.h>

static const char *const KIND_NAMES[] = {
    [KIND_SUM] = "sum",
    [KIND_COUNT] = "count",
    [KIND_MEAN] = "mean",
    [KIND_MIN] = "min",
    [KIND_MAX] = "max",
    [KIND_FIRST] = "first",
    [KIND_LAST] = "last",
    [KIND_N_UNIQUE] = "n_unique",
    [KIND_MEDIAN] = "median",
    [KIND_STD] = "std",
    [KIND_VAR] = "var",
    [KIND_BITWISE] = "bitwise",
    [KIND_REGRESSION] = "regression",
    [KIND_ORDERED] = "ordered",
    [KIND_OTHER] = "other",
};

static const char *const AGGREGATE_REFUSALS[KIND_OTHER + 1] = {
    [KIND_MEAN] = "the arms' means do not give the whole mean; ask for a sum and a count, and "
                  "divide them afterwards",
    [KIND_N_UNIQUE] = "a value that both arms saw would count twice; group by the value in a "
                      "subquery, and count its rows",
    [KIND_MEDIAN] = "it depends on the order of all the values, which neither arm has; compute it "
                    "in a query of its own",
    [KIND_STD] = "the arms' deviations are from different means; ask for the count, the sum and "
                 "the sum of squares, and take the root of the variance that they give",
    [KIND_VAR] = "the arms' variances are around different means; ask for the count, the sum and "
                 "the sum of squares",
    [KIND_ORDERED] =
        "its ORDER BY decides how it rounds or which of equal values it keeps, and the "
        "arms take rows in no order; leave the ORDER BY out",
};

const char *aggregate_kind_name(AggregateKind kind)
{
    return KIND_NAMES[kind];
}

static bool check_shape(const MergeRule *rule, SplitError *error)
{
    return !rule->refusal || split_fail(error, SPLIT_UNSPLITTABLE, "cannot split %s: %s",
                                        rule->terminal, rule->refusal);
}

bool check_split(const MergeRule *rule, const SplitAggregate *aggregates, int count,
                 SplitError *error)
{
    if (!check_shape(rule, error))
        return false;
    for (int i = 0; i < count; i++) {
        const SplitAggregate *aggregate = &aggregates[i];
        const char *reason = AGGREGATE_REFUSALS[aggregate->kind];

        if (rule->mergeable & KIND_SET(aggregate->kind))
            continue;
        return split_fail(
            error, SPLIT_REFUSED_AGGREGATE, "cannot split output \"%s\" (%s) as %s: %s",
            aggregate->output,
            aggregate->kind_name ? aggregate->kind_name : aggregate_kind_name(aggregate->kind),
            rule->terminal,
            reason ? reason : "no rule merges its partials; compute it in a query of its own");
    }
    return true;
}

bool merge_rule_merge(const MergeRule *rule, void **partials, int count, void **merged,
                      SplitError *error)
{
    assert(count >= 1);
    if (!check_shape(rule, error))
        return false;
    for (int i = 0; i < count; i++) {
        if (count == 1 || (rule->failed && rule->failed(partials[i]))) {
            *merged = partials[i];
            return true;
        }
    }
    if (!rule->combine)
        return split_fail(error, SPLIT_NO_COMBINE,
                          "cannot merge the partials of %s: its rule has no combine step",
                          rule->terminal);
    *merged = rule->combine(rule->context, partials, count);
    return true;
}
