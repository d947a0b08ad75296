/*
 * Prices detoasting. PostgreSQL charges nothing for it, so a split plan is charged only for what it
 * does beyond a stock plan: copying whole values, and working alone where only the stock plan's
 * workers would share.
 */
#include "postgres.h"

#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/paths.h"

#include "planner/toast.h"
#include "planner/worker_cost.h"
#include "storage/computed.h"

/* For a page's worth of detoasted bytes. */
#define DETOASTING_COST seq_page_cost
#define COPYING_COST (2 * seq_page_cost)

/* How many pages the heavily toasted values would fill that the column is made from. */
static double detoasted_pages(const Candidate *candidate, const Builder *builder, Expr *expression)
{
    const SplitPlan *plan = builder->compilation->plan;
    RelOptInfo *rel = list_nth(candidate->side_rels, builder->side);
    List *filters = plan_side(plan, builder->side)->filters;
    bool is_tested_first = filters && expression_contains(linitial(filters), (Node *)expression);
    double multiple = 0;
    double pages = 0;
    ListCell *cell;

    foreach (cell, pull_var_clause((Node *)expression, 0)) {
        if (toast_percent(plan, lfirst(cell)) >= HEAVY_TOAST_PERCENT)
            multiple += toast_percent(plan, lfirst(cell)) / 100.0;
    }
    if (multiple == 0)
        return 0;
    foreach (cell, heap_leaves(candidate->root, rel)) {
        const RelOptInfo *heap = lfirst(cell);
        double passing = Min(heap->rows / Max(heap->tuples, 1), 1);

        pages += heap->pages * (is_tested_first ? 1 : passing);
    }
    return pages * multiple;
}

/* The share of a scan that a stock plan's workers would take from the backend. */
static double workers_share(const Candidate *candidate, int side)
{
    RelOptInfo *rel = list_nth(candidate->side_rels, side);
    double pages = 0;
    ListCell *cell;

    foreach (cell, heap_leaves(candidate->root, rel))
        pages += lfirst_node(RelOptInfo, cell)->pages;
    return rel->consider_parallel && max_parallel_workers_per_gather > 0 &&
                   pages >= min_parallel_table_scan_size
               ? 0.5
               : 0;
}

static Cost side_cost(const Candidate *candidate, const Builder *builder)
{
    Cost cost = 0;

    if (!builder || !plan_side(builder->compilation->plan, builder->side)->relations)
        return 0;

    Pass pass = builder_finish(builder);
    double unshared =
        builder_workers(candidate, builder) > 0 ? 0 : workers_share(candidate, builder->side);

    for (int i = 0; i < pass.program->column_count; i++) {
        const ColumnRequest *column = &pass.columns[i];

        if (!column->expression || column->encoding == ENCODING_PRESENCE ||
            reads_part_of_value(column->expression))
            continue;
        cost += detoasted_pages(candidate, builder, column->expression) *
                (unshared * DETOASTING_COST + (column_is_computed(column) ? 0 : COPYING_COST));
    }
    return cost;
}

static bool has_heavy_toast(const SplitPlan *plan)
{
    ListCell *cell;

    foreach (cell, plan->toast_percents) {
        if (lfirst_int(cell) >= HEAVY_TOAST_PERCENT)
            return true;
    }
    return false;
}

Cost toast_cost(const Candidate *candidate, const SplitQuery *query)
{
    const Compilation *compilation = &query->compilation;

    if (!has_heavy_toast(compilation->plan))
        return 0;

    Cost cost = side_cost(candidate, query->main);

    for (int side = 1; side < list_length(compilation->plan->sides); side++)
        cost += side_cost(candidate, compilation->builds[side]);
    return cost;
}
