/*
 * The retry loop. The arms run optimistically, and a failed attempt says what the next one needs: a
 * deferred constant's value, 128-bit numerics, or hash aggregation for a heap that proved unsorted.
 * If none of those would help, the node falls back to the stock plan.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "executor/node.h"
#include "executor/pruning.h"
#include "settings.h"

typedef struct Attempt {
    RetryMode retry;
    int awaited; /* the pending constant whose use gives FAULT_PENDING, not FAULT_UNFIT */
    List *pending;
    const char *refusal;
} Attempt;

void discard_answer(SplitScan *scan)
{
    if (scan->execution && scan->execution->store)
        tuplestore_end(scan->execution->store);
    scan->execution = NULL;
    scan->report.backend_columns = NIL;
    MemoryContextReset(scan->attempt_context);
}

static SplitPlan *bind_plan(SplitScan *scan, List **pending)
{
    SplitPlan *bound = constants_bind(scan->constants, scan->plan, pending);
    List *needed = *pending ? constants_for_pruning(scan->sources, bound) : NIL;
    ListCell *cell;

    foreach (cell, needed)
        constants_evaluate(scan->constants, lfirst_int(cell));
    return needed ? constants_bind(scan->constants, scan->plan, pending) : bound;
}

static unsigned try_arms(SplitScan *scan, Attempt *attempt)
{
    SplitPlan *bound = bind_plan(scan, &attempt->pending);
    Execution *execution = scan->execution;

    /* A computed column may have evaluated some pending constants since the last attempt. */
    if (attempt->awaited >= list_length(attempt->pending))
        attempt->awaited = 0;
    if (attempt->retry.keyed && bound->terminal == TERMINAL_ORDERED_GROUPS)
        bound->terminal = TERMINAL_KEYED_GROUPS;
    execution->query = compile_query(
        (Compilation){.plan = bound,
                      .wide = attempt->retry.wide,
                      .not_null = scan->sources->not_null,
                      .awaited =
                          attempt->pending ? list_nth_int(attempt->pending, attempt->awaited) : 0},
        scan->limit);
    attempt->refusal = execution->query->compilation.refusal;
    if (attempt->refusal)
        return FAULT_UNFIT;
    sources_measure(scan->sources, bound);

    double started = clock_seconds();

    sources_run_children(scan->sources);
    scan->report.materialize_seconds += clock_seconds() - started;
    return execution_run(execution);
}

static void give_up(SplitScan *scan, Attempt *attempt, unsigned failure)
{
    const char *stock = "the stock plan";

    attempt->retry.stock = true;
    if (attempt->refusal)
        report_rerun(&scan->report, RERUN_UNFIT, stock, attempt->refusal);
    else if (failure & FAULT_ERROR)
        report_rerun(&scan->report, RERUN_ERROR, stock, "a row may raise an error or overflow");
    else if (failure & FAULT_ANY)
        report_rerun(&scan->report, RERUN_UNFIT, stock,
                     "a value is beyond the arms, such as a NaN or a numeric of over 35 digits");
    else
        report_rerun(&scan->report, RERUN_MEMORY, stock,
                     "a build side, a ranking or one group did not fit in memory");
}

static void choose_retry(SplitScan *scan, Attempt *attempt, unsigned failure)
{
    RetryMode *retry = &attempt->retry;

    if (failure & FAULT_PENDING) {
        if (!constants_evaluate(scan->constants, list_nth_int(attempt->pending, attempt->awaited)))
            give_up(scan, attempt, FAULT_ERROR);
        attempt->awaited = 0;
    } else if ((failure & FAULT_UNFIT) && attempt->awaited + 1 < list_length(attempt->pending)) {
        attempt->awaited++;
    } else if ((failure & FAULT_ANY) == FAULT_NARROW && !retry->wide) {
        retry->wide = true;
        attempt->awaited = 0;
    } else if (!(failure & FAULT_ANY) && (failure & FAILURE_UNSORTED) && !retry->keyed) {
        retry->keyed = true;
        report_rerun(&scan->report, RERUN_UNSORTED, "as keyed groups",
                     "the heap is not sorted on the key");
    } else {
        give_up(scan, attempt, failure);
    }
}

static void start_attempt(SplitScan *scan)
{
    discard_answer(scan);
    scan->execution = MemoryContextAlloc(scan->attempt_context, sizeof(Execution));
    *scan->execution = (Execution){.sources = scan->sources,
                                   .report = &scan->report,
                                   .outputs = scan->outputs,
                                   .starter = scan->starter,
                                   .parameters = constants_parameters(scan->constants),
                                   .limit = scan->limit,
                                   .scrolls = scan->flags & EXEC_FLAG_BACKWARD};
}

bool answer_in_arms(SplitScan *scan)
{
    discard_answer(scan);
    MemoryContextReset(scan->scan_context);

    MemoryContext caller = MemoryContextSwitchTo(scan->scan_context);

    scan->constants = constants_begin(scan->base.ss.ps.ps_ExprContext, scan->starter);
    scan->limit = constants_limit(scan->constants, scan->plan);
    MemoryContextSwitchTo(scan->attempt_context);

    uint64 key = history_key(&scan->base.ss.ps);
    double started = clock_seconds();
    Attempt attempt = {0};
    bool recalled = history_recall(key, &attempt.retry);
    const char *device;

    scan->report = (Report){.device_granularity = 1};
    scan->report.has_device = device_available(split_settings.device_share > 0, &device);
    strlcpy(scan->report.device, device, sizeof scan->report.device);
    if (attempt.retry.stock || attempt.retry.keyed)
        report_rerun(&scan->report, RERUN_REPEATED,
                     attempt.retry.stock ? "the stock plan at once" : "as keyed groups at once",
                     "this statement keeps needing that");
    for (start_attempt(scan); !attempt.retry.stock; start_attempt(scan)) {
        unsigned failure = try_arms(scan, &attempt);

        if (!failure)
            break;
        choose_retry(scan, &attempt, failure);
    }
    if (!attempt.retry.stock)
        sources_report_scans(scan->sources);
    if (!recalled)
        history_note(key, attempt.retry);
    scan->report.wall_seconds = clock_seconds() - started;
    stats_add(&scan->report);
    if (scan->report.rerun_causes)
        strlcpy(scan->last_rerun, scan->report.rerun, sizeof scan->last_rerun);
    MemoryContextSwitchTo(caller);
    return !attempt.retry.stock;
}
