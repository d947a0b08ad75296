/*
 * The retry loop. The arms run optimistically, and a failed attempt says what the next one needs: a
 * deferred constant's value, 128-bit numerics, or hash aggregation for a heap that proved unsorted.
 * If none of those would help, the node falls back to the stock plan.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "executor/node.h"
#include "executor/picked_pages.h"
#include "executor/pruning.h"
#include "executor/verify/verify.h"
#include "planner/range_parameters.h"
#include "settings.h"
#include "storage/recurrence.h"

/* The planner's choice of sides stands unless the build side has proved this much the larger. */
#define MIN_RATIO_TO_SWAP 4
/* Whatever its filters leave, building on a side this much smaller costs no more than its scan. */
#define MIN_RATIO_WITH_FILTERS 16
#define MIN_ROWS_TO_SWAP 10000

#define SCANS_BEFORE_REUSE_PAYS 2
/* Finding out that an index wins costs several of its quickest scans, so a streak skips that. */
#define DECLINES_PER_SKIP 2
#define MAX_SKIPS 64

#define FAILURE_FEW_ROWS (FAILURE_FEW_MATCHES << 1)

typedef struct Attempt {
    size_t bytes_elsewhere;
    RetryMode retry;
    int awaited; /* the pending constant whose use gives FAULT_PENDING, not FAULT_UNFIT */
    List *pending;
    const char *refusal;
} Attempt;

void block_begin(QueryBlock *block, const SplitPlan *plan, PlanState *owner, List *children)
{
    block->plan = plan;
    block->owner = owner;
    block->starter = current_identity();
    block->statement = statement_of(owner->state);
    block->children = children;
    block->sides = sides_open(plan, children, owner->state->es_snapshot);
    block->outputs = ExecTypeFromExprList(plan->outputs);
    block->scan_context =
        AllocSetContextCreate(CurrentMemoryContext, "split_exec constants", ALLOCSET_SMALL_SIZES);
    block->attempt_context =
        AllocSetContextCreate(CurrentMemoryContext, "split_exec", ALLOCSET_START_SMALL_SIZES);
}

void block_discard(QueryBlock *block)
{
    if (block->execution)
        execution_release(block->execution);
    block->execution = NULL;
    block->report.backend_columns = block->report.pipelines = NIL;
    MemoryContextReset(block->attempt_context);
}

static size_t children_bytes(const QueryBlock *block)
{
    size_t bytes = 0;
    ListCell *child;

    foreach (child, block->children)
        bytes += child_bytes(lfirst(child));
    return bytes;
}

size_t block_bytes(const QueryBlock *block)
{
    const Memory *budget = block->execution ? block->execution->budget : NULL;

    return (budget ? memory_used(budget) : 0) + children_bytes(block);
}

/*
 * A stock join that is rescanned keeps its hash tables, unless their rows have changed, where the
 * arms build theirs again. So it too then takes time in step with the rows that the search finds.
 */
static bool may_leave_to_index(const QueryBlock *block, const SplitPlan *bound)
{
    if (split_settings.force || !plan_side(bound, PROBE_SIDE)->searches)
        return false;
    for (int side = PROBE_SIDE + 1; side < list_length(bound->sides); side++) {
        if (block->scans <= SCANS_BEFORE_REUSE_PAYS || block->children ||
            !bound->rerun_starts_with_probe ||
            !equal(plan_side(bound, side)->filters, plan_side(block->plan, side)->filters))
            return false;
    }
    return true;
}

/* A stock plan that starts with another table might never search, nor raise its constants' errors.
 */
static SplitPlan *bind_for_searches(QueryBlock *block, SplitPlan *bound, List **pending)
{
    List *needed = *pending && (list_length(bound->sides) == 1 || bound->rerun_starts_with_probe)
                       ? constants_for_searches(block->sides, bound)
                       : NIL;
    ListCell *cell;

    foreach (cell, needed)
        constants_evaluate(block->constants, lfirst_int(cell));
    return needed ? constants_bind(block->constants, block->plan, pending) : bound;
}

/*
 * Children run before this block takes any thread. Returns whether the joins can have rows: as in a
 * stock plan, no child runs once an empty side has ruled that out.
 */
static bool run_children(QueryBlock *block, const SplitPlan *bound, size_t bytes_elsewhere)
{
    int count = list_length(bound->sides);
    double started = clock_seconds();
    bool has_rows = true;

    for (int side = 0; side < count; side++) {
        const SideRows *rows = block->sides->rows[side];

        has_rows &= rows->child || rows->pages > skipped_pages(rows) || !needs_rows_of(bound, side);
    }
    for (int side = 0; side < count && has_rows; side++) {
        Child *child = block->sides->rows[side]->child;

        if (!child)
            continue;
        child_run(child, bytes_elsewhere + children_bytes(block));
        has_rows = child_row_count(child) > 0 || !needs_rows_of(bound, side);
    }
    block->report.materialize_seconds += clock_seconds() - started;
    return has_rows;
}

/* A child's size is now exact, and a heap's bounds that of its filtered rows. */
static SplitPlan *choose_probe_side(Execution *execution, SplitPlan *bound)
{
    Sides *sides = execution->sides;

    if (list_length(bound->sides) < 2)
        return bound;

    double ratio = plan_side(bound, 1)->filters ? MIN_RATIO_WITH_FILTERS : MIN_RATIO_TO_SWAP;

    if (side_row_count(sides->rows[1]) <
        Max(ratio * side_row_count(sides->rows[PROBE_SIDE]), MIN_ROWS_TO_SWAP))
        return bound;

    SplitPlan *swapped = split_plan_swap_sides(bound);

    if (!swapped)
        return bound;
    execution->sides = memcpy(palloc(sizeof *sides), sides, sizeof *sides);
    execution->sides->rows[PROBE_SIDE] = sides->rows[1];
    execution->sides->rows[1] = sides->rows[PROBE_SIDE];
    execution->sides->context = CurrentMemoryContext;
    execution->sides->fetched = NULL;
    return swapped;
}

static const SplitOutput **find_stored_inputs(const QueryBlock *block)
{
    const SplitOutput **stored = palloc(list_length(block->plan->inputs) * sizeof(SplitOutput *));
    ListCell *input;
    ListCell *column;

    forboth (input, block->plan->inputs, column, block->plan->input_sources) {
        const Child *child = block->sides->rows[side_of_input(lfirst(input))]->child;

        stored[foreach_current_index(input)] =
            child ? child_output(child, intVal(lfirst(column)) - 1) : NULL;
    }
    return stored;
}

static SplitQuery *compile_attempt(const QueryBlock *block, const Attempt *attempt,
                                   const SplitPlan *plan)
{
    return compile_query((Compilation){
        .plan = plan,
        .limit = block->limit,
        .wide = attempt->retry.wide,
        .not_null = block->sides->not_null,
        .awaited = attempt->pending ? list_nth_int(attempt->pending, attempt->awaited) : 0,
        .stored_inputs = find_stored_inputs(block),
        .is_subquery = block->is_subquery,
        .outlived_by_children = block->is_projection});
}

static unsigned try_arms(QueryBlock *block, Attempt *attempt)
{
    prune_as_stock(block->sides, block->constants);

    SplitPlan *bound = constants_bind(block->constants, block->plan, &attempt->pending);
    Execution *execution = block->execution;

    execution->author = constants_author(block->constants);
    sides_measure(block->sides, bound);
    bound = bind_for_searches(block, bound, &attempt->pending);
    /* A computed column may have evaluated some pending constants since the last attempt. */
    if (attempt->awaited >= list_length(attempt->pending))
        attempt->awaited = 0;
    if (attempt->retry.keyed && bound->terminal == TERMINAL_ORDERED_GROUPS)
        bound->terminal = TERMINAL_KEYED_GROUPS;
    if (!pick_pages(block->sides, bound, may_leave_to_index(block, bound)))
        return FAILURE_FEW_ROWS;
    execution->has_no_rows = !run_children(block, bound, attempt->bytes_elsewhere);
    execution->bytes_elsewhere = attempt->bytes_elsewhere + children_bytes(block);
    execution->query = compile_attempt(block, attempt, choose_probe_side(execution, bound));
    /* The planner has compiled only its own choice of sides. */
    if (execution->query->compilation.refusal && execution->sides != block->sides) {
        execution->sides = block->sides;
        execution->query = compile_attempt(block, attempt, bound);
    }

    unsigned failure =
        execution->query->compilation.refusal ? FAULT_UNFIT : execution_run(execution);

    attempt->refusal = execution->query->compilation.refusal;
    return failure;
}

static void give_up(QueryBlock *block, Attempt *attempt, unsigned failure)
{
    const char *stock = "the stock plan";

    attempt->retry.stock = true;
    if (attempt->refusal)
        report_rerun(&block->report, RERUN_UNFIT, stock, attempt->refusal);
    else if (failure & FAULT_ERROR)
        report_rerun(&block->report, RERUN_ERROR, stock, "a row may raise an error or overflow");
    else
        report_rerun(&block->report, RERUN_UNFIT, stock,
                     "a value needs it, such as a NaN or a numeric of over 35 digits");
}

static void choose_retry(QueryBlock *block, Attempt *attempt, unsigned failure)
{
    RetryMode *retry = &attempt->retry;

    if (failure & FAULT_PENDING) {
        if (!constants_evaluate(block->constants, list_nth_int(attempt->pending, attempt->awaited)))
            give_up(block, attempt, FAULT_ERROR);
        attempt->awaited = 0;
    } else if ((failure & FAULT_UNFIT) && attempt->awaited + 1 < list_length(attempt->pending)) {
        attempt->awaited++;
    } else if ((failure & FAULT_ANY) == FAULT_NARROW && !retry->wide) {
        retry->wide = true;
        attempt->awaited = 0;
    } else if (!(failure & FAULT_ANY) && (failure & FAILURE_UNSORTED) && !retry->keyed) {
        retry->keyed = true;
        report_rerun(&block->report, RERUN_UNSORTED, "as keyed groups",
                     "the heap is not sorted on the key");
    } else {
        give_up(block, attempt, failure);
    }
}

static void start_attempt(QueryBlock *block)
{
    block_discard(block);
    block->execution = MemoryContextAlloc(block->attempt_context, sizeof(Execution));
    *block->execution = (Execution){.sides = block->sides,
                                    .report = &block->report,
                                    .outputs = block->outputs,
                                    .stamp = block->stamp,
                                    .starter = block->starter,
                                    .parameters = constants_parameters(block->constants),
                                    .context = block->attempt_context};
    temp_file_start(&block->execution->temp_file, CurrentResourceOwner);
}

static void start_scan(QueryBlock *block)
{
    const char *device;
    ListCell *cell;

    block_discard(block);
    MemoryContextReset(block->scan_context);

    MemoryContext caller = MemoryContextSwitchTo(block->scan_context);

    block->constants = constants_begin(block->owner->ps_ExprContext, block->starter);
    block->limit = constants_limit(block->constants, block->plan);
    block->stamp = recurrence_new_stamp();
    block->scans++;
    block->report = (Report){.device_granularity = 1};
    block->report.has_device = device_available(split_settings.device_share > 0, &device);
    strlcpy(block->report.device, device, sizeof block->report.device);
    foreach (cell, block->is_projection ? NIL : block->children) {
        Child *child = lfirst(cell);

        child->has_run = false;
        child->result = NULL;
    }
    MemoryContextSwitchTo(caller);
}

static void leave_to_stock_plan(QueryBlock *block, const char *reason)
{
    start_attempt(block);
    snprintf(block->last_rerun, sizeof block->last_rerun, "the stock plan at once, because %s",
             reason);
}

void block_decline(QueryBlock *block)
{
    start_scan(block);
    leave_to_stock_plan(block, "its reader may want only the first rows");
}

static bool selects_few_rows(QueryBlock *block)
{
    MemoryContext caller = MemoryContextSwitchTo(block->attempt_context);
    List *pending;
    bool is_wide = range_is_wide(constants_bind(block->constants, block->plan, &pending));

    MemoryContextSwitchTo(caller);
    return !is_wide;
}

/* The released figures are those of the split table, which may be a subquery's. */
static void report_subquery(Report *report, const Child *child)
{
    bool has_table = report->passes > 0;
    ListCell *cell;

    foreach (cell, child->result && (child->nodes || child->branches) ? child_parts(child) : NIL) {
        const Report *below = &child_node(lfirst(cell))->block.report;

        report->peak_bytes = Max(report->peak_bytes, below->peak_bytes);
        report->threads = Max(report->threads, below->threads);
        if (has_table)
            continue;
        report->passes += below->passes;
        report->device_share = below->device_share;
        report->device_granularity = below->device_granularity;
        report->device_rows += below->device_rows;
        report->host_rows += below->host_rows;
        report->cached_pages += below->cached_pages;
        report->heap_pages += below->heap_pages;
    }
}

/* Without parameters, the block is never run again. */
static void finish_scan(QueryBlock *block, bool is_answered)
{
    ListCell *cell;

    if (!block->is_projection) {
        stats_add(&block->report, block->is_subquery);
        statement_add_report(block->statement, &block->report, block->is_subquery);
    }
    if (block->report.rerun_causes)
        strlcpy(block->last_rerun, block->report.rerun, sizeof block->last_rerun);
    if (!is_answered)
        return;
    sides_report_scans(block->sides);
    foreach (cell, block->children)
        report_subquery(&block->report, lfirst(cell));
    foreach (cell, bms_is_empty(block->owner->plan->allParam) ? block->children : NIL)
        child_release(lfirst(cell));
}

/* Whoever forces a split, or gives the GPU a share, wants the arms however slow they are. */
static bool is_timed(const QueryBlock *block)
{
    return block->plan->rerun_cost > 0 && !block->is_subquery && !block->is_projection &&
           !split_settings.force && split_settings.device_share <= 0 &&
           !block->statement->is_sampled;
}

/* It stands still while a block is verified. */
static double working_clock(const QueryBlock *block)
{
    return clock_seconds() - block->statement->verifying_seconds;
}

void block_end_rerun(QueryBlock *block)
{
    if (block->times_rerun)
        note_stock_time(history_key(block), block->stopwatch);
    block->times_rerun = false;
}

static bool answer_or_decline(QueryBlock *block, size_t bytes_elsewhere)
{
    start_scan(block);
    if (split_settings.suspended) {
        leave_to_stock_plan(block, "split_exec.suspended is on");
        return false;
    }
    if (block->plan->range_test && selects_few_rows(block)) {
        leave_to_stock_plan(block, "the parameters select few rows");
        return false;
    }

    uint64 key = history_key(block);

    block->stopwatch = stopwatch_start();
    block->times_rerun = is_timed(block) && statement_is_slow(key);
    if (block->times_rerun) {
        leave_to_stock_plan(block, "the split plan has proved slower than expected");
        return false;
    }

    MemoryContext caller = MemoryContextSwitchTo(block->attempt_context);
    double started = working_clock(block);
    Attempt attempt = {bytes_elsewhere};
    bool recalled = history_recall(key, &attempt.retry);

    if (attempt.retry.stock || attempt.retry.keyed)
        report_rerun(&block->report, RERUN_REPEATED,
                     attempt.retry.stock ? "the stock plan at once" : "as keyed groups at once",
                     "this statement keeps needing that");
    for (start_attempt(block); !attempt.retry.stock; start_attempt(block)) {
        unsigned failure = try_arms(block, &attempt);

        if (!failure)
            break;
        if (failure == FAILURE_FEW_MATCHES || failure == FAILURE_FEW_ROWS) {
            leave_to_stock_plan(block, failure == FAILURE_FEW_ROWS
                                           ? "an index finds few rows"
                                           : "the join's ranges select few rows");
            if (!block->children && !block->scrolls) {
                block->declines++;
                block->skips = (int)Min(block->declines / DECLINES_PER_SKIP, MAX_SKIPS);
            }
            MemoryContextSwitchTo(caller);
            return false;
        }
        choose_retry(block, &attempt, failure);
    }
    block->declines = 0;
    if (!recalled)
        history_note(key, attempt.retry);
    if (is_timed(block) && !attempt.retry.stock)
        note_arms_time(key, block->stopwatch, block->plan->rerun_cost);
    block->report.wall_seconds = working_clock(block) - started;
    if (block->statement->is_sampled && !attempt.retry.stock &&
        verify_block(block) == VERDICT_MISMATCH) {
        attempt.retry.stock = true;
        start_attempt(block);
        strlcpy(block->last_rerun, "the stock plan, because verification found a mismatch",
                sizeof block->last_rerun);
    }
    finish_scan(block, !attempt.retry.stock);
    MemoryContextSwitchTo(caller);
    return !attempt.retry.stock;
}

bool block_answer(QueryBlock *block, size_t bytes_elsewhere)
{
    /* The block is still as its last decline left it. */
    if (block->skips > 0 && block->execution) {
        block->skips--;
        return false;
    }

    const Instrumentation *instrument = block->owner->instrument;
    bool was_on = phase_clock_switch(instrument && instrument->need_timer);
    Phase outer = phase_enter(PHASE_SETUP);
    PhaseTimes before = phase_times();
    bool is_answered = answer_or_decline(block, bytes_elsewhere);

    block->report.cpu = phase_times_since(before);
    phase_enter(outer);
    phase_clock_switch(was_on);
    return is_answered;
}
