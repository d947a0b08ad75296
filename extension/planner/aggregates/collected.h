/*
 * Collected aggregates: those that have no mergeable state, such as string_agg or a user's own. The
 * arms filter, join and sort their input rows by group, and PostgreSQL's own aggregate node
 * finishes each group in the backend (executor/collected.c).
 *
 * For DISTINCT and for mode, the arms first reduce the rows to distinct ones.
 */
#ifndef PLANNER_AGGREGATES_COLLECTED_H
#define PLANNER_AGGREGATES_COLLECTED_H

#include "planner/aggregates/aggregate.h"

/* The aggregates that read the same rows in the same order. */
typedef struct CollectedSet {
    List *aggregates;
    List *calls;  /* for each, its Aggref over the inputs, which are an outer plan's columns */
    List *inputs; /* of Carried */
    Sink rows;    /* its steps are the main program's */
    /* If set, `rows` groups equal rows, and this sorts those. Records keep their words' places. */
    Builder *sorter;
    /* A sorted record's leading words tell its group, but for text keys, of which they have a hash.
     */
    int group_words;
    int key_places[MAX_SINK_WORDS]; /* where it has each word of the group's key */
    bool keeps_most_frequent;       /* the next word is the row's count, reversed */

    /* While it is compiled. */
    WordList words;
    int order_words;
    List *order; /* the ORDER BY that the arms apply */
} CollectedSet;

extern const AggregateMethods collected_methods;

/* Why the call cannot be collected, or NULL. `stops_early`: a stock plan would not finish every
 * group. */
const char *collection_refusal(const Aggref *call, bool stops_early);
bool collects_distinct_rows(const Aggref *call);

/* Adds the aggregate to the set that it belongs in, which may be a new one. */
List *add_collected_call(Builder *main, List *sets, Aggregate *aggregate);
void finish_collected_set(Builder *main, CollectedSet *set);

#endif
