/*
 * The cost model: what a split plan costs, as fractions of what PostgreSQL charges for the same
 * work.
 *
 * The fractions are those of two cores, so more cores and a GPU only make a chosen plan better than
 * its estimate. A scan is priced as from the heap, less what the column cache holds (warmth.c) and
 * the pages that an index rules out (index_search.h).
 */
#include "postgres.h"

#include <math.h>

#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/tlist.h"
#include "utils/selfuncs.h"

#include "budget.h"
#include "compat.h"
#include "planner/index_search.h"
#include "planner/toast.h"
#include "planner/warmth.h"
#include "planner/window_functions.h"
#include "planner/worker_cost.h"

#define PAGE_COST (0.15 * seq_page_cost)
#define ROW_COST (0.05 * cpu_tuple_cost)
#define DECODING_COST (0.15 * cpu_operator_cost)
#define TEXT_DECODING_COST (4 * DECODING_COST)
#define STEP_COST (0.02 * cpu_operator_cost)
#define PROBE_COST (0.2 * cpu_operator_cost)
#define INSERT_COST (2 * cpu_operator_cost)
#define COMPARISON_COST (0.1 * cpu_operator_cost)
#define SEARCH_STEP_COST (0.05 * cpu_operator_cost)
#define FETCH_COST (5 * cpu_tuple_cost)
/* For each 64-bit word of a row that is stored: to pack it and, if it spills, to write and read it.
 */
#define STORING_COST (0.1 * cpu_operator_cost)
#define SPILL_COST (0.5 * cpu_operator_cost)
#define INTERNING_COST (2 * cpu_operator_cost)
/* For each word of a result that the window operator makes, on its one thread. */
#define WINDOW_COST (0.5 * cpu_operator_cost)
/* For each value in a stock CTE's rows: to store it, and for two readers to fetch it. */
#define CTE_COLUMN_COST (2 * cpu_tuple_cost)
/* A stock plan that only returns rows streams them, and may use an index. It wins a close call. */
#define ROWS_HANDICAP 1.5

/* A record is in a hash table with room to spare, and then copied by the merge. */
#define RECORD_OVERHEAD 3
/* A sort needs a copy of what it sorts. */
#define SORT_OVERHEAD 2
#define BUILD_ROW_BYTES 32
#define RANGE_ROW_BYTES 96
#define BUILD_ROWS_PER_KEY 4
#define PERCENTILE_PASSES 2
#define SUB_JOIN_STARTUP_COST 20.0
/* The backend pins pages as fast as this many threads decode them, and as this many workers do. */
#define THREADS_FED_BY_BACKEND 4
#define WORKERS_PER_BACKEND 3

/* Other queries may have some of the pool. */
static bool fits_in_memory(double bytes)
{
    return bytes <= (double)memory_budget() + (double)extra_memory_bytes() / 2;
}

/* Beside windows, PostgreSQL keeps the limit only as the number of rows that the reader wants. */
double limit_rows(const Candidate *candidate)
{
    const PlannerInfo *root = candidate->root;

    return candidate->draft->windows && candidate->draft->limit && root->tuple_fraction >= 1
               ? root->tuple_fraction
               : root->limit_tuples;
}

static double words_of(const RelOptInfo *rel)
{
    return list_length(rel->reltarget->exprs) + (double)rel->reltarget->width / sizeof(int64) / 2;
}

static double heap_rows(PlannerInfo *root, RelOptInfo *rel)
{
    double rows = 0;
    ListCell *cell;

    foreach (cell, heap_leaves(root, rel))
        rows += lfirst_node(RelOptInfo, cell)->tuples;
    return rows;
}

/* The scan of one heap: of all its pages, or of those that its index picks if that costs less. */
typedef struct HeapScan {
    Cost cost;
    Cost pinning;          /* the part of that which workers can share */
    double rows_to_decode; /* as many as it would take that long to decode */
} HeapScan;

static HeapScan heap_scan(const Candidate *candidate, const RelOptInfo *heap)
{
    double uncached = uncached_share(candidate->root, heap);
    HeapScan whole = {(heap->tuples * ROW_COST + heap->pages * PAGE_COST) * uncached,
                      heap->pages * PAGE_COST * uncached, heap->tuples * uncached};
    IndexReads reads = picked_reads(candidate, heap);
    double share = heap->pages > 0 ? reads.pages / heap->pages : 1;
    HeapScan picked = {reads.search + share * whole.cost, share * whole.pinning,
                       share * whole.rows_to_decode};

    /* A range test weighs the index against a whole scan. */
    return picked.cost < whole.cost && !candidate->has_range_test ? picked : whole;
}

Cost heap_scan_cost(const Candidate *candidate, RelOptInfo *rel)
{
    int spare_threads = max_query_threads() - THREADS_FED_BY_BACKEND;
    Cost cost = 0;
    Cost pinning = 0;
    ListCell *cell;

    foreach (cell, heap_leaves(candidate->root, rel)) {
        HeapScan scan = heap_scan(candidate, lfirst(cell));

        cost += scan.cost;
        pinning += scan.pinning;
    }
    if (spare_threads <= 0 || pinning <= parallel_setup_cost)
        return cost;

    int workers = Min(table_workers(candidate->root, rel), spare_threads);

    return cost - pinning + cost_with_workers(pinning, (double)workers / WORKERS_PER_BACKEND);
}

static double rows_to_decode(const Candidate *candidate, int side)
{
    double rows = 0;
    ListCell *cell;

    if (side_path(candidate, side))
        return side_path(candidate, side)->rows;
    foreach (cell, heap_leaves(candidate->root, list_nth(candidate->side_rels, side)))
        rows += heap_scan(candidate, lfirst(cell)).rows_to_decode;
    return rows;
}

double side_rows(const Candidate *candidate, int side)
{
    const Path *child = side_path(candidate, side);

    return child ? child->rows : heap_rows(candidate->root, list_nth(candidate->side_rels, side));
}

Cost record_scan_cost(double rows)
{
    return rows * ROW_COST;
}

Cost sub_join_cost(const RelOptInfo *rel, double rows)
{
    bool fits = fits_in_memory(rows * rel->reltarget->width);

    return SUB_JOIN_STARTUP_COST + record_scan_cost(rows) +
           rows * words_of(rel) * (fits ? 4 * STORING_COST : SPILL_COST);
}

Cost join_step_cost(const JoinEdge *edge, JoinRows rows, bool has_keys)
{
    double probes = rows.probe * (has_keys ? 1 : rows.build);
    bool fits = fits_in_memory(rows.build * (BUILD_ROW_BYTES + edge->inner->reltarget->width));

    return rows.build * INSERT_COST + (probes + rows.joined) * PROBE_COST +
           (fits ? 0
                 : (rows.build * words_of(edge->inner) + rows.probe * words_of(edge->outer)) *
                       SPILL_COST);
}

Cost reduced_join_cost(const JoinEdge *edge, JoinRows rows, double keys)
{
    Cost filtering = keys * INSERT_COST + rows.build * PROBE_COST;

    rows.build = Min(rows.build, Max(keys * BUILD_ROWS_PER_KEY, rows.joined));
    return filtering + join_step_cost(edge, rows, true);
}

/*
 * The build side is sorted twice on one thread. A probe row's search finds up to twice the rows
 * that are in its range. A build side that is joined in parts needs a pass for each.
 */
Cost range_join_cost(const JoinEdge *edge, JoinRows rows)
{
    double bytes = rows.build * (RANGE_ROW_BYTES + edge->inner->reltarget->width);
    double parts = fits_in_memory(bytes) ? 1 : ceil(2 * bytes / (double)memory_budget());
    double steps = log2(2 * rows.build + 1);
    /* Without further conditions the pairs are the result, or a semi join's first is enough. */
    double pairs = list_length(edge->restrictions) > 2 ? rows.probe * rows.build * RANGE_SELECTIVITY
                                                       : rows.joined;

    return rows.build * (2 * INSERT_COST + 2 * steps * COMPARISON_COST) +
           parts * rows.probe * (PROBE_COST + steps * SEARCH_STEP_COST) + 2 * pairs * PROBE_COST +
           (parts == 1 ? 0
                       : (rows.build * words_of(edge->inner) +
                          parts * rows.probe * words_of(edge->outer)) *
                             SPILL_COST);
}

Cost unnest_cost(double arrays, double elements)
{
    return (arrays + 2 * elements) * PROBE_COST;
}

/* The cost of decoding the columns, and of computing some in the backend and its workers. */
static Cost columns_cost(const Candidate *candidate, const Builder *builder)
{
    Cost decoding = 0;
    Cost evaluating = 0;
    ListCell *cell;

    foreach (cell, builder->columns) {
        const ColumnRequest *column = &((GuardedColumn *)lfirst(cell))->request;
        bool is_text = encoding_shape(column->encoding) == SHAPE_TEXT;
        QualCost computing;

        cost_qual_eval_node(&computing, (Node *)column->expression, NULL);
        decoding += is_text ? TEXT_DECODING_COST : DECODING_COST;
        evaluating += computing.per_tuple;
    }
    evaluating *= side_rows(candidate, builder->side);
    if (evaluating > parallel_setup_cost)
        evaluating = cost_with_workers(evaluating, builder_workers(candidate, builder));
    return decoding * rows_to_decode(candidate, builder->side) + evaluating;
}

static double distinct_values(const Candidate *candidate, List *expressions)
{
    return estimate_num_groups(candidate->root, expressions, candidate->input->rows, NULL, NULL);
}

static bool reads_union_all(const Candidate *candidate)
{
    ListCell *cell;

    foreach (cell, candidate->child_paths) {
        if (IsA(lfirst(cell), AppendPath))
            return true;
    }
    return false;
}

/* A UNION ALL has no statistics, and ranking is the one step that many values make slower than
 * stock. */
static double values_to_rank(const Candidate *candidate, Expr *expression)
{
    EstimationInfo estimate;
    double values = estimate_num_groups(candidate->root, list_make1(expression),
                                        candidate->input->rows, NULL, &estimate);

    return (estimate.flags & SELFLAG_USED_DEFAULT) && reads_union_all(candidate)
               ? candidate->input->rows
               : values;
}

static bool needs_ranks(Expr *expression)
{
    return encoding_shape(column_request_for(expression, false).encoding) == SHAPE_TEXT;
}

static Cost ranking_cost(const Candidate *candidate, Expr *expression)
{
    if (!needs_ranks(expression))
        return 0;

    double values = values_to_rank(candidate, expression);
    int width = target_of(candidate->root, list_make1(expression))->width;
    bool has_contenders = candidate->draft->terminal == TERMINAL_TOP_K;
    Path sort = {0};

    /* The backend sorts the values as a stock plan would the rows, and then they are joined back.
     */
    cost_sort(&sort, candidate->root, NIL, SORT_INPUT_COSTS, values, width, 0, work_mem,
              has_contenders ? limit_rows(candidate) : -1);
    return sort.total_cost +
           values * (INTERNING_COST + (has_contenders ? 0 : INTERNING_COST + INSERT_COST));
}

static Cost rankings_cost(const Candidate *candidate)
{
    Cost cost = 0;
    ListCell *cell;
    ListCell *argument;

    foreach (cell, candidate->draft->keys.expressions) {
        if (candidate->pathkeys || type_class(exprType(lfirst(cell))) == CLASS_OTHER)
            cost += ranking_cost(candidate, lfirst(cell));
    }
    foreach (cell, candidate->draft->row_order.expressions)
        cost += ranking_cost(candidate, lfirst(cell));
    foreach (cell, candidate->draft->outputs) {
        const Aggref *call = lfirst(cell);

        if (!IsA(call, Aggref) || candidate->input_block ||
            aggregate_definition(call)->kind == KIND_COUNT ||
            aggregate_definition(call)->methods == &collected_methods)
            continue;
        foreach (argument, call->args)
            cost += ranking_cost(candidate, lfirst_node(TargetEntry, argument)->expr);
    }
    return cost;
}

/* Once the groups outgrow memory, nearly every row is written. */
static Cost grouping_cost(const Candidate *candidate, double groups, const Sink *sink)
{
    bool fits = fits_in_memory(groups * sink->record_words * sizeof(int64) * RECORD_OVERHEAD);

    return groups * INSERT_COST +
           (fits ? 0 : candidate->input->rows * sink->record_words * SPILL_COST);
}

/* Text that is not a key is fetched from each group's first row, or else copied from every row. */
static Cost first_row_cost(const Candidate *candidate, const SplitQuery *query)
{
    Cost fetching = 0;
    Cost copying = 0;
    ListCell *cell;

    foreach (cell, candidate->draft->outputs) {
        const Carried *carried = &query->outputs[foreach_current_index(cell)].carried;

        if (IsA(lfirst(cell), Aggref) || carried->low < query->joined->key_words)
            continue;
        if (carried->form == CARRIED_FETCHED && !candidate->root->parent_root)
            fetching = candidate->groups * FETCH_COST;
        else if (carried->form == CARRIED_FETCHED || carried->form == CARRIED_INTERNED)
            copying += candidate->input->rows * INTERNING_COST;
    }
    return fetching + copying;
}

/* The backend copies each of the sink's records once for each grouping set, and merges the copies.
 */
static Cost roll_up_cost(const Candidate *candidate, double records, const Sink *sink)
{
    int sets = list_length(candidate->draft->grouping_sets);
    double results = Min(candidate->result_groups / candidate->groups, sets) * records;
    bool fits = fits_in_memory(results * sink->record_words * sizeof(int64) * RECORD_OVERHEAD);
    Cost copy = INSERT_COST + sink->record_words * STORING_COST;

    /* A text key is in about half of the sets. */
    for (int word = 0; word < sink->record_words; word++)
        copy += sink->interned[word] ? INTERNING_COST / 2 : 0;
    return records * sets * copy + (fits ? 0 : results * sink->record_words * SPILL_COST);
}

static const Aggref *draft_call(const Candidate *candidate, const SplitQuery *query,
                                const Aggregate *aggregate)
{
    int output = 0;

    while (query->outputs[output].aggregate != aggregate)
        output++;
    return list_nth(candidate->draft->outputs, output);
}

static double distinct_pairs(const Candidate *candidate, const Aggref *call)
{
    return distinct_values(candidate, list_concat_copy(candidate->draft->keys.expressions,
                                                       get_tlist_exprs(call->args, false)));
}

/* The arms sort the rows, and the backend makes a tuple of each, and copies each result twice. */
static Cost collecting_cost(const Candidate *candidate, const SplitQuery *query,
                            const CollectedSet *set)
{
    double rows =
        set->sorter
            ? distinct_pairs(candidate, draft_call(candidate, query, linitial(set->aggregates)))
            : candidate->input->rows;
    int words = set->words.count;
    bool fits = fits_in_memory(rows * words * sizeof(int64) * SORT_OVERHEAD);
    Cost row = log2(rows + 1) * COMPARISON_COST + (fits ? 0 : words * SPILL_COST) +
               (list_length(set->inputs) + list_length(set->calls)) * cpu_operator_cost;

    for (int word = 0; word < words; word++)
        row += set->words.interned[word] ? INTERNING_COST / 2 : 0;
    return rows * row + (set->sorter ? grouping_cost(candidate, rows, &set->rows) : 0) +
           candidate->groups * list_length(set->calls) * (cpu_tuple_cost + 2 * INTERNING_COST);
}

static Cost groups_cost(const Candidate *candidate, const SplitQuery *query, Cost scan)
{
    Cost cost = scan + grouping_cost(candidate, candidate->groups, query->joined) +
                roll_up_cost(candidate, candidate->groups, query->joined);
    ListCell *cell;

    if (candidate->stage == UPPERREL_DISTINCT)
        cost += first_row_cost(candidate, query);
    foreach (cell, query->distinct_sets) {
        const DistinctSet *set = lfirst(cell);
        double pairs =
            distinct_pairs(candidate, draft_call(candidate, query, linitial(set->aggregates)));

        cost += grouping_cost(candidate, pairs, &set->pairs) +
                roll_up_cost(candidate, pairs, &set->pairs);
    }
    foreach (cell, query->collected_sets)
        cost += collecting_cost(candidate, query, lfirst(cell));
    return cost + list_length(query->percentile_sets) * PERCENTILE_PASSES * scan;
}

static Cost spill_cost(const Candidate *candidate, const SplitQuery *query)
{
    double rows = candidate->input->rows;
    /* Each thread of a top-k gathers twice the limit. One that is not yet known counts as small. */
    double held = query->compilation.plan->limit
                      ? Min(rows, 2 * Max(limit_rows(candidate), 0) * max_query_threads())
                      : rows;

    int words = query->main->program.sink.word_count;

    return fits_in_memory(held * words * sizeof(int64) * SORT_OVERHEAD) ? 0
                                                                        : rows * words * SPILL_COST;
}

static Cost rows_cost(const Candidate *candidate, const SplitQuery *query, Cost scan)
{
    double rows = candidate->input->rows;
    double limit = limit_rows(candidate);
    double kept = limit > 0 ? Min(limit, rows) : rows;
    double comparisons = candidate->pathkeys ? kept * log2(kept + 1) : kept;
    const Sink *sink = &query->main->program.sink;

    for (int word = 0; word < sink->record_words && candidate->is_branch; word++)
        scan += sink->interned[word] ? rows * INTERNING_COST : 0;
    if (query->windows)
        scan +=
            (query->windows->totals ? scan : 0) + kept * query->joined->record_words * WINDOW_COST;
    return scan + comparisons * COMPARISON_COST +
           (query->compilation.plan->fetched ? kept * FETCH_COST : 0) +
           spill_cost(candidate, query);
}

Cost saving_above(const Candidate *candidate)
{
    const Path *stock = linitial(candidate->output->pathlist);

    if (candidate->stage == UPPERREL_FINAL && candidate->root->parent_root)
        return stock->rows * list_length(candidate->target->exprs) * CTE_COLUMN_COST;
    return Max(candidate->input->rows - candidate->groups, 0) *
           list_length(candidate->set_clauses) * cpu_operator_cost;
}

/*
 * DISTINCT ON and a set operation's input gain only by the rows that they drop. The backend still
 * sorts or hashes the others, and sorts any text that needs ranks.
 */
bool drops_too_few_rows(const Candidate *candidate)
{
    const Query *query = candidate->root->parse;
    bool sorts_all = candidate->stage == UPPERREL_DISTINCT && query->hasDistinctOn &&
                     query->sortClause && !candidate->draft->limit;
    double left = candidate->set_clauses || sorts_all ? candidate->groups : 0;
    ListCell *cell;

    foreach (cell, candidate->draft->row_order.expressions)
        left += needs_ranks(lfirst(cell)) ? values_to_rank(candidate, lfirst(cell)) : 0;
    return left > candidate->input->rows / 2;
}

void cost_split_path(const Candidate *candidate, const SplitQuery *query, Path *path)
{
    const Compilation *compilation = &query->compilation;
    bool has_groups = terminal_has_groups(compilation->plan->terminal);
    Cost scan = candidate->probe_cost +
                candidate->input->rows * query->main->program.step_count * STEP_COST;
    /* The blocks of one tree start up together. */
    Cost startup =
        candidate->is_sub_join || candidate->is_branch || side_path(candidate, PROBE_SIDE)
            ? SUB_JOIN_STARTUP_COST
            : SPLIT_STARTUP_COST;
    Cost cost = startup + candidate->join_cost + columns_cost(candidate, query->main);
    QualCost having;
    ListCell *cell;

    foreach (cell, compilation->late_builds)
        cost += scan + candidate->join_cost +
                columns_cost(candidate, ((LateBuild *)lfirst(cell))->builder);
    for (int side = 1; side < list_length(compilation->plan->sides); side++)
        cost += compilation->builds[side] ? columns_cost(candidate, compilation->builds[side]) : 0;
    cost += toast_cost(candidate, query);
    if (compilation->rankings)
        cost += list_length(compilation->rankings) * scan + rankings_cost(candidate);
    cost += has_groups ? groups_cost(candidate, query, scan) : rows_cost(candidate, query, scan);
    if (candidate->stage == UPPERREL_FINAL && !candidate->is_sub_join &&
        !candidate->root->parent_root)
        cost *= ROWS_HANDICAP;
    cost_qual_eval(&having, candidate->having, candidate->root);
    path->startup_cost = cost + having.startup + path->pathtarget->cost.startup;
    path->total_cost = path->startup_cost + having.per_tuple * candidate->result_groups +
                       path->rows * (cpu_tuple_cost + path->pathtarget->cost.per_tuple);
}
