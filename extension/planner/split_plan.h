/*
 * The plan of one query block: what the planner decides, and the executor compiles for each
 * execution.
 *
 * A block scans its probe side through a chain of hash joins into a "terminal": the final
 * operation, which is totals (aggregates without GROUP BY), keyed groups (hash aggregation),
 * ordered groups (aggregation of sorted input), top-k, sorted runs (a full sort) or plain rows.
 * Each side is a table or a child plan. A child that is itself a block makes the plan a tree
 * (planner/tree.h).
 *
 * Its expressions do not refer to the range table, which gets no fix-ups in a custom scan's private
 * data. A Var's varno is its side plus one, and its varattno its place among the inputs.
 */
#ifndef PLANNER_SPLIT_PLAN_H
#define PLANNER_SPLIT_PLAN_H

#include "nodes/pg_list.h"
#include "nodes/primnodes.h"

#include "program/program.h"

#define MAX_SIDES (MAX_JOINS + 1)
#define PROBE_SIDE 0
#define NO_LIMIT INT64_MAX
/* With grouping sets, a group's key ends in a word with a bit for each key that its set lacks. The
 * bits above those number the set, since a query may list one twice. */
#define MAX_GROUPING_KEYS 48

/* A build side with this many times the probe side's rows is first filtered by that side's keys. */
#define MIN_RATIO_TO_REDUCE 8

/* From the first of these on, detoasting a column is a large part of its scan. From the second on,
 * copying its text for the arms and the cache would double a query's time. */
#define SOME_TOAST_PERCENT 25
#define HEAVY_TOAST_PERCENT 100

/* The custom scan's children: the rerun (the stock fallback plan), then build sides' plans. */
#define RERUN_CHILD 0

/* The probe side (the table that is split), or a build side joined to the sides before it. */
typedef struct Side {
    List *relations;      /* OIDs of the heaps that hold its rows, unless a child plan gives them */
    int child;            /* that plan's number among the scan's children; 0 for none */
    List *unnested;       /* if it has neither: the one array whose elements it gives (unnest.h) */
    List *filters;        /* in the order of their tests: see filter_order.c */
    double filtered_rows; /* an estimate of the heaps' rows that pass those */
    List *searches;       /* NIL, or for each heap its index search, if any: see index_search.h */
    List *search_values;  /* what those compare with */
    HashJoinKind kind;
    List *equalities;   /* with the build side's argument on the right */
    List *conditions;   /* the rest of the join's condition */
    List *post_filters; /* on the joined rows */
    List *index_test;   /* NIL, or when the rerun's index is quicker: see range_join.h */
    /* The estimated chance that a probe row matches one given build row. An unnest counts as one.
     */
    double match_chance;
    List *pruning; /* of its partitions, at run time: see pruning_steps.h */
} Side;

/* Sort keys as expressions, each with its SortGroupClause. */
typedef struct KeyList {
    List *expressions;
    List *clauses;
} KeyList;

typedef struct SplitPlan {
    Terminal terminal;
    List *sides;
    List *range_test;      /* NIL, or when to prefer the arms: see range_parameters.h */
    List *inputs;          /* a Var for each input */
    List *input_sources;   /* for each, its column's name, or its number in the child's output */
    List *toast_percents;  /* for each, its toasted values' full size against its heap's */
    KeyList keys;          /* what groups, or orders, the rows */
    KeyList row_order;     /* DISTINCT ON: the order in which a group's first row is chosen */
    bool picks_rows;       /* an output that is no key may differ among a group's rows */
    List *grouping_sets;   /* for each, a list of its keys' places; NIL for a plain GROUP BY */
    List *output_keys;     /* then for each output, those of the key or of GROUPING's arguments */
    List *windows;         /* of WindowClause: those of the outputs that are window functions */
    List *outputs;         /* the scan tuple's columns */
    List *union_columns;   /* in a branch: for each output, a NULL of the union's type */
    List *fetched;         /* top-k and sorts: inputs that are fetched late, by row position */
    bool is_branch;        /* of a UNION ALL that another block reads (union_all.c) */
    bool sorts_many_texts; /* a sort key that needs ranks is expected to have many values */
    bool may_use_workers;  /* PostgreSQL would allow the statement a parallel plan */
    /* These let the node drop groups, or rows by their rank, early. The nodes above still apply
     * them. */
    List *having;
    KeyList group_order;
    List *limit; /* expressions for LIMIT and OFFSET, to be added; NIL if every row is wanted */
    double rerun_cost;            /* with its pages in memory; 0 if it may be far off */
    bool computes_columns;        /* the backend evaluates some expression for the probe side */
    bool rerun_starts_with_probe; /* it scans the probe side before it reads any other */
    bool rerun_is_ordered;        /* the rerun follows group_order, so it can stop at the limit */
} SplitPlan;

static inline Side *plan_side(const SplitPlan *plan, int side)
{
    return list_nth(plan->sides, side);
}

static inline bool side_is_unnest(const SplitPlan *plan, int side)
{
    return plan_side(plan, side)->unnested != NIL;
}

static inline int side_of_input(const Var *input)
{
    return input->varno - 1;
}

static inline int toast_percent(const SplitPlan *plan, const Var *input)
{
    return plan->toast_percents ? list_nth_int(plan->toast_percents, input->varattno - 1) : 0;
}

const char *terminal_name(Terminal terminal);
bool has_right_join(const SplitPlan *plan); /* or a full one */

/* Whether the joins give no row if this side's table or child has none. */
bool needs_rows_of(const SplitPlan *plan, int side);

/* Whether it is a column of the probe side's heap, which a row's position can fetch. */
bool is_fetchable(const SplitPlan *plan, const Expr *expression);
bool expression_contains(Node *whole, Node *part);

/* A bit for each side whose columns the expression reads. */
unsigned expression_sides(const void *expression);

/* Serializes the plan as plain nodes, and back. The result shares the original's expressions. */
List *split_plan_pack(const SplitPlan *plan);
SplitPlan *split_plan_unpack(const List *packed);

/* The same plan with `change` applied to each list of expressions that it evaluates. */
SplitPlan *split_plan_map(const SplitPlan *plan, List *(*change)(List *expressions, void *context),
                          void *context);

/* The same plan with its first two sides exchanged. NULL if the first join cannot be reversed. */
SplitPlan *split_plan_swap_sides(const SplitPlan *plan);

/* The operator's commutator applied to the operands in reverse; NULL if it has none. */
OpExpr *commuted(const OpExpr *operation);

/* All the expressions that it evaluates. */
List *split_plan_expressions(const SplitPlan *plan);

#endif
