/*
 * The cost model: what a split plan costs, as fractions of what PostgreSQL charges for the same
 * work.
 *
 * The fractions are those of a scan from the heap on two cores, so the column cache, more cores and
 * a GPU only make a chosen plan better than its estimate.
 */
#include "postgres.h"

#include <math.h>

#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "utils/selfuncs.h"

#include "budget.h"
#include "planner/candidate.h"

#define PAGE_COST (0.15 * seq_page_cost)
#define ROW_COST (0.05 * cpu_tuple_cost)
#define DECODING_COST (0.15 * cpu_operator_cost)
#define TEXT_DECODING_COST (4 * DECODING_COST)
#define STEP_COST (0.02 * cpu_operator_cost)
#define PROBE_COST (0.2 * cpu_operator_cost)
#define INSERT_COST (2 * cpu_operator_cost)
#define COMPARISON_COST (0.1 * cpu_operator_cost)
#define FETCH_COST (5 * cpu_tuple_cost)
/* The backend alone writes sorted runs and merges them, which takes longer than a stock sort. */
#define SPILL_COST (20 * cpu_tuple_cost)

/* A record is in a hash table with room to spare, and then copied by the merge. */
#define RECORD_OVERHEAD 3
/* A sort needs a copy of what it sorts. */
#define SORT_OVERHEAD 2
#define BUILD_ROW_BYTES 32
#define RANKED_VALUE_BYTES 50
#define PERCENTILE_PASSES 2
#define EXPECTED_THREADS 2

/* The memory that hash tables can expect even in a busy cluster: a leader's and one worker's. */
static double hash_budget(void)
{
    return (double)get_hash_memory_limit() * EXPECTED_THREADS;
}

/* Assumes all threads' memory: a sort that fits gains far more than one that spills loses. */
static bool sort_fits(double bytes)
{
    return bytes * SORT_OVERHEAD <= (double)memory_budget(max_query_threads());
}

static double heap_rows(PlannerInfo *root, RelOptInfo *rel)
{
    double rows = 0;
    ListCell *cell;

    foreach (cell, heap_leaves(root, rel))
        rows += lfirst_node(RelOptInfo, cell)->tuples;
    return rows;
}

Cost heap_scan_cost(PlannerInfo *root, RelOptInfo *rel)
{
    Cost cost = heap_rows(root, rel) * ROW_COST;
    ListCell *cell;

    foreach (cell, heap_leaves(root, rel))
        cost += lfirst_node(RelOptInfo, cell)->pages * PAGE_COST;
    return cost;
}

Cost join_step_cost(const JoinEdge *edge, Cost rows_cost, bool has_keys)
{
    double probes = edge->outer->rows * (has_keys ? 1 : edge->inner->rows);
    double bytes = edge->inner->rows * (BUILD_ROW_BYTES + edge->inner->reltarget->width);

    /* A build side that does not fit would end in the rerun. */
    return rows_cost + edge->inner->rows * INSERT_COST +
           (probes + edge->joined->rows) * PROBE_COST + (bytes > hash_budget() ? disable_cost : 0);
}

/* The cost of decoding the columns, and of computing some on the backend's one thread. */
static Cost columns_cost(const Candidate *candidate, const Builder *builder)
{
    Cost cost = 0;
    ListCell *cell;

    foreach (cell, builder->columns) {
        const ColumnRequest *column = &((GuardedColumn *)lfirst(cell))->request;
        bool is_text = encoding_shape(column->encoding) == SHAPE_TEXT;
        QualCost computing;

        cost_qual_eval_node(&computing, (Node *)column->expression, NULL);
        cost += (is_text ? TEXT_DECODING_COST : DECODING_COST) + computing.per_tuple;
    }
    return cost * heap_rows(candidate->root, list_nth(candidate->side_rels, builder->side));
}

static double distinct_values(const Candidate *candidate, List *expressions)
{
    return estimate_num_groups(candidate->root, expressions, candidate->input->rows, NULL, NULL);
}

static Cost ranking_cost(const Candidate *candidate, Expr *expression)
{
    if (encoding_shape(column_request_for(expression, false).encoding) != SHAPE_TEXT)
        return 0;

    double values = distinct_values(candidate, list_make1(expression));
    int width = target_of(candidate->root, list_make1(expression))->width;

    /* A ranking that does not fit would end in the rerun. */
    return values * (log2(values + 1) * 2 * cpu_operator_cost + INSERT_COST) +
           (sort_fits(values * (RANKED_VALUE_BYTES + width)) ? 0 : disable_cost);
}

static Cost rankings_cost(const Candidate *candidate)
{
    Cost cost = 0;
    ListCell *cell;
    ListCell *argument;

    foreach (cell, candidate->draft->keys.expressions) {
        if (candidate->stage == UPPERREL_ORDERED ||
            type_class(exprType(lfirst(cell))) == CLASS_OTHER)
            cost += ranking_cost(candidate, lfirst(cell));
    }
    foreach (cell, candidate->draft->outputs) {
        const Aggref *call = lfirst(cell);

        if (!IsA(call, Aggref) || aggregate_definition(call)->kind == KIND_COUNT)
            continue;
        foreach (argument, call->args)
            cost += ranking_cost(candidate, lfirst_node(TargetEntry, argument)->expr);
    }
    return cost;
}

/* A pass whose groups outgrow the budget is repeated for each hash partition. */
static Cost grouping_cost(Cost scan, double groups, const Builder *builder)
{
    double bytes = groups * builder->program.sink.record_words * sizeof(int64) * RECORD_OVERHEAD;

    return scan * ceil((bytes + 1) / hash_budget()) + groups * INSERT_COST;
}

static Cost groups_cost(const Candidate *candidate, const SplitQuery *query, Cost scan)
{
    Cost cost = grouping_cost(scan, candidate->groups, query->joined);
    ListCell *cell;

    foreach (cell, candidate->draft->outputs) {
        const Aggref *call = lfirst(cell);

        if (!IsA(call, Aggref) || !call->aggdistinct)
            continue;

        List *pair = lappend(list_copy(candidate->draft->keys.expressions),
                             linitial_node(TargetEntry, call->args)->expr);

        cost += grouping_cost(scan, distinct_values(candidate, pair), query->main);
    }
    return cost + list_length(query->percentile_sets) * PERCENTILE_PASSES * scan;
}

static Cost spill_cost(const Candidate *candidate, const SplitQuery *query)
{
    double rows = candidate->input->rows;
    /* Each thread of a top-k gathers twice the limit. One that is not yet known counts as small. */
    double held = query->compilation.plan->limit
                      ? Min(rows, 2 * Max(candidate->root->limit_tuples, 0) * max_query_threads())
                      : rows;

    return sort_fits(held * query->main->program.sink.word_count * sizeof(int64))
               ? 0
               : rows * SPILL_COST;
}

static Cost rows_cost(const Candidate *candidate, const SplitQuery *query, Cost scan)
{
    double rows = candidate->input->rows;
    double limit = candidate->root->limit_tuples;
    double kept = limit > 0 ? Min(limit, rows) : rows;

    return scan + kept * log2(kept + 1) * COMPARISON_COST +
           (query->compilation.plan->fetched ? kept * FETCH_COST : 0) +
           spill_cost(candidate, query);
}

void cost_split_path(const Candidate *candidate, const SplitQuery *query, Path *path)
{
    const Compilation *compilation = &query->compilation;
    bool has_groups = terminal_has_groups(compilation->plan->terminal);
    Cost scan = heap_scan_cost(candidate->root, linitial(candidate->side_rels)) +
                candidate->input->rows * query->main->program.step_count * STEP_COST;
    Cost cost = SPLIT_STARTUP_COST + candidate->join_cost + columns_cost(candidate, query->main);
    QualCost having;
    ListCell *cell;

    foreach (cell, compilation->late_builds)
        cost += scan + candidate->join_cost +
                columns_cost(candidate, ((LateBuild *)lfirst(cell))->builder);
    for (int side = 1; side < list_length(compilation->plan->sides); side++)
        cost += columns_cost(candidate, compilation->builds[side]);
    if (compilation->rankings)
        cost += list_length(compilation->rankings) * scan + rankings_cost(candidate);
    cost += has_groups ? groups_cost(candidate, query, scan) : rows_cost(candidate, query, scan);
    cost_qual_eval(&having, candidate->having, candidate->root);
    path->startup_cost = cost + having.startup + path->pathtarget->cost.startup;
    path->total_cost = path->startup_cost + having.per_tuple * candidate->groups +
                       path->rows * (cpu_tuple_cost + path->pathtarget->cost.per_tuple);
}
