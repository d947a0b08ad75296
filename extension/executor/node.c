/*
 * The SplitExec custom scan's callbacks. It is a blocking operator: the arms have their whole
 * answer, or have given way to the stock plan (the rerun), before its first tuple. HAVING and the
 * projection are applied here to the rows of either.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "compat.h"
#include "executor/extra_memory.h"
#include "executor/node.h"
#include "executor/threads.h"

#define SCAN_DIRECTION_FLAGS (EXEC_FLAG_BACKWARD | EXEC_FLAG_MARK | EXEC_FLAG_REWIND)

static PlanState *start_child(SplitScan *scan, int child)
{
    EState *estate = scan->base.ss.ps.state;
    MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);
    Plan *plan = list_nth(((CustomScan *)scan->base.ss.ps.plan)->custom_plans, child);
    Identity present = switch_identity(scan->block.starter);
    PlanState *state = ExecInitNode(plan, estate, scan->flags & ~SCAN_DIRECTION_FLAGS);

    switch_identity(present);
    scan->started = lappend(scan->started, state);
    scan->base.custom_ps = scan->started;
    MemoryContextSwitchTo(caller);
    return state;
}

static void start_rerun(SplitScan *scan)
{
    List *kept = NIL;
    ListCell *child;

    scan->rerun = start_child(scan, RERUN_CHILD);
    foreach (child, scan->block.children)
        kept = lappend(kept, ((Child *)lfirst(child))->rows);
    kept_rows_connect(scan->rerun, kept);
    list_free(kept);
}

static bool is_forbidden(Oid function, void *context)
{
    return !may_execute_function(function);
}

static bool calls_forbidden_function(Node *node, void *context)
{
    return node && (check_functions_in_node(node, is_forbidden, context) ||
                    expression_tree_walker(node, calls_forbidden_function, context));
}

/*
 * Makes the checks that stock nodes make as they start. If one fails, the caller starts the rerun,
 * which raises the very same error.
 */
static bool may_start(const SplitScan *scan)
{
    ListCell *cell;

    foreach (cell, scan->block.sides->relations) {
        if (!RelationIsScannable((Relation)lfirst(cell)))
            return false;
    }
    foreach (cell, scan->block.plan->keys.clauses) {
        Oid equality = lfirst_node(SortGroupClause, cell)->eqop;

        if (terminal_has_groups(scan->block.plan->terminal) &&
            !may_execute_function(get_opcode(equality)))
            return false;
    }
    return !calls_forbidden_function((Node *)split_plan_expressions(scan->block.plan), NULL);
}

static void begin(CustomScanState *node, EState *estate, int flags)
{
    SplitScan *scan = (SplitScan *)node;
    const CustomScan *plan = (CustomScan *)node->ss.ps.plan;
    TupleTableSlot *row = node->ss.ss_ScanTupleSlot;
    List *children = NIL;

    scan->flags = flags;
    scan->block.starter = current_identity();
    scan->block.scrolls = flags & EXEC_FLAG_BACKWARD;
    for (int child = RERUN_CHILD + 1; child < list_length(plan->custom_plans); child++)
        children = lappend(children, child_begin(start_child(scan, child), &node->ss.ps));
    block_begin(&scan->block, split_plan_unpack(plan->custom_private), &node->ss.ps, children);
    scan->stored_row = ExecInitExtraTupleSlot(estate, scan->block.outputs, &TTSOpsMinimalTuple);
    memset(row->tts_isnull, true, row->tts_tupleDescriptor->natts);
    /*
     * Starting the rerun may call functions to prune partitions. With a definer's rights that must
     * happen now, while the definer's settings hold.
     */
    if (!may_start(scan) || InLocalUserIdChange())
        start_rerun(scan);
}

/* A synchronized scan starts in mid-table, which would change first, last and ties. */
static TupleTableSlot *first_rerun_row(SplitScan *scan)
{
    bool synchronized = synchronize_seqscans;
    bool gives_rows = !terminal_has_groups(scan->block.plan->terminal);
    TupleTableSlot *row;

    if (scan->rerun)
        ExecReScan(scan->rerun);
    else
        start_rerun(scan);
    if (scan->block.limit != NO_LIMIT && (gives_rows || scan->block.plan->rerun_is_ordered))
        scan->rerun_rows_wanted = scan->block.limit;
    if (gives_rows)
        ExecSetTupleBound(scan->rerun_rows_wanted, scan->rerun);
    synchronize_seqscans = false;
    PG_TRY();
    {
        row = ExecProcNode(scan->rerun);
    }
    PG_FINALLY();
    {
        synchronize_seqscans = synchronized;
    }
    PG_END_TRY();
    return row;
}

static bool gives_plain_rows(const SplitScan *scan)
{
    return scan->block.plan->terminal == TERMINAL_ROWS;
}

static void run_block(SplitScan *scan, size_t bytes_elsewhere)
{
    if (scan->has_run)
        return;
    if (scan->may_stop_early)
        block_decline(&scan->block);
    scan->from_rerun = scan->may_stop_early || !block_answer(&scan->block, bytes_elsewhere);
    scan->has_run = true;
    scan->is_returning = scan->may_stop_early = false;
}

const Execution *split_scan_result(SplitScan *scan, size_t bytes_elsewhere)
{
    run_block(scan, bytes_elsewhere);

    const Execution *execution = scan->block.execution;

    return !scan->from_rerun && execution->query->compilation.is_subquery ? execution : NULL;
}

/* Returns the rerun's first row, if it has one that is not in the store. */
static TupleTableSlot *start_returning(SplitScan *scan)
{
    const PlanState *state = &scan->base.ss.ps;

    /* Nothing tells a CTE how many of its rows the stock nodes above will want. */
    scan->may_stop_early |=
        gives_plain_rows(scan) && state->plan != state->state->es_plannedstmt->planTree;
    run_block(scan, 0);
    scan->is_returning = true;
    scan->rerun_rows_wanted = -1;

    Execution *execution = scan->block.execution;
    TupleTableSlot *row = scan->from_rerun ? first_rerun_row(scan) : NULL;

    if (!scan->block.scrolls)
        return row;

    MemoryContext caller = MemoryContextSwitchTo(scan->block.attempt_context);

    result_store(execution);
    MemoryContextSwitchTo(caller);
    /* A bounded sort must not be asked for a row past its bound. */
    for (; !TupIsNull(row); row = --scan->rerun_rows_wanted ? ExecProcNode(scan->rerun) : NULL) {
        slot_getallattrs(row);
        tuplestore_putvalues(execution->store, scan->block.outputs, row->tts_values,
                             row->tts_isnull);
    }
    return NULL;
}

/* An empty slot stands for a rerun's end, and NULL for no row of a rerun. */
static TupleTableSlot *start_forward(SplitScan *scan)
{
    EState *estate = scan->base.ss.ps.state;
    ScanDirection direction = estate->es_direction;

    estate->es_direction = ForwardScanDirection;

    TupleTableSlot *first = start_returning(scan);

    estate->es_direction = direction;
    if (!scan->from_rerun || scan->block.execution->store)
        return NULL;
    return first ? first : ExecClearTuple(scan->stored_row);
}

static bool copy_columns(TupleTableSlot *from, TupleTableSlot *into, int count)
{
    if (TupIsNull(from))
        return false;
    slot_getsomeattrs(from, count);
    memcpy(into->tts_values, from->tts_values, count * sizeof(Datum));
    memcpy(into->tts_isnull, from->tts_isnull, count * sizeof(bool));
    return true;
}

static bool copy_outputs(const SplitScan *scan, TupleTableSlot *from, TupleTableSlot *into)
{
    return copy_columns(from, into, scan->block.outputs->natts);
}

static bool next_row(SplitScan *scan, TupleTableSlot *row)
{
    EState *estate = scan->base.ss.ps.state;
    Execution *execution = scan->block.execution;

    if (execution->store)
        return tuplestore_gettupleslot(execution->store,
                                       ScanDirectionIsForward(estate->es_direction), false,
                                       scan->stored_row) &&
               copy_outputs(scan, scan->stored_row, row);
    /* A stock plan would not go on to the later groups, nor raise their errors. */
    if (scan->from_rerun)
        return scan->rerun_rows_wanted != 0 && copy_outputs(scan, ExecProcNode(scan->rerun), row);

    MemoryContext caller =
        MemoryContextSwitchTo(scan->base.ss.ps.ps_ExprContext->ecxt_per_tuple_memory);
    bool has_row = result_next(execution, row->tts_values, row->tts_isnull);

    MemoryContextSwitchTo(caller);
    return has_row;
}

/* The stock plan for plain rows has done the projection itself. */
static TupleTableSlot *as_result(SplitScan *scan, TupleTableSlot *row)
{
    TupleTableSlot *result = ExecClearTuple(scan->base.ss.ps.ps_ResultTupleSlot);

    return copy_columns(row, result, result->tts_tupleDescriptor->natts)
               ? ExecStoreVirtualTuple(result)
               : NULL;
}

static TupleTableSlot *next(CustomScanState *node)
{
    SplitScan *scan = (SplitScan *)node;
    PlanState *state = &node->ss.ps;
    TupleTableSlot *row = node->ss.ss_ScanTupleSlot;
    TupleTableSlot *first = scan->has_run && scan->is_returning ? NULL : start_forward(scan);

    if (scan->from_rerun && gives_plain_rows(scan))
        return as_result(scan, first ? first : ExecProcNode(scan->rerun));

    for (;; first = NULL) {
        CHECK_FOR_INTERRUPTS();
        ResetExprContext(state->ps_ExprContext);
        ExecClearTuple(row);
        if (!(first ? copy_outputs(scan, first, row) : next_row(scan, row)))
            return NULL;
        state->ps_ExprContext->ecxt_scantuple = ExecStoreVirtualTuple(row);
        if (ExecQual(state->qual, state->ps_ExprContext))
            break;
        InstrCountFiltered1(node, 1);
    }
    scan->rerun_rows_wanted--;
    return state->ps_ProjInfo ? ExecProject(state->ps_ProjInfo) : row;
}

static void rescan(CustomScanState *node)
{
    SplitScan *scan = (SplitScan *)node;
    Bitmapset *changed = node->ss.ps.chgParam;
    ListCell *cell;

    ExecClearTuple(scan->stored_row);
    block_end_rerun(&scan->block);
    foreach (cell, scan->started)
        UpdateChangedParamSet(lfirst(cell), changed);
    foreach (cell, scan->block.children)
        kept_rows_rescan(((Child *)lfirst(cell))->rows, scan->rerun);
    if (changed || scan->from_rerun)
        scan->has_run = false;
    if (scan->has_run)
        result_rewind(scan->block.execution);
}

static void end(CustomScanState *node)
{
    SplitScan *scan = (SplitScan *)node;
    ListCell *cell;

    ExecClearTuple(scan->stored_row);
    block_end_rerun(&scan->block);
    block_discard(&scan->block);
    sides_close(scan->block.sides);
    foreach (cell, scan->block.children)
        child_end(lfirst(cell));
    foreach (cell, scan->started)
        ExecEndNode(lfirst(cell));
}

static const CustomExecMethods exec_methods = {.CustomName = "SplitExec",
                                               .BeginCustomScan = begin,
                                               .ExecCustomScan = next,
                                               .EndCustomScan = end,
                                               .ReScanCustomScan = rescan,
                                               .ExplainCustomScan = explain_split_scan};

static Node *create_state(CustomScan *plan)
{
    SplitScan *scan = palloc0(sizeof *scan);

    NodeSetTag(scan, T_CustomScanState);
    scan->base.methods = &exec_methods;
    return (Node *)scan;
}

static const CustomScanMethods scan_methods = {"SplitExec", create_state};

SplitScan *as_split_scan(PlanState *node)
{
    return IsA(node, CustomScanState) && ((CustomScanState *)node)->methods == &exec_methods
               ? (SplitScan *)node
               : NULL;
}

static ExecutorRun_hook_type next_run_hook;

/*
 * A stock scan streams, and so is quick for a caller that wants only its first rows, as SELECT INTO
 * in PL/pgSQL does. The planner is not told of that.
 */
static void run_executor(RUN_PARAMETERS)
{
    SplitScan *top = as_split_scan(query->planstate);

    if (count > 0 && top)
        top->may_stop_early = gives_plain_rows(top);
    (next_run_hook ? next_run_hook : standard_ExecutorRun)(RUN_ARGUMENTS);
}

const CustomScanMethods *executor_install(void)
{
    next_run_hook = ExecutorRun_hook;
    ExecutorRun_hook = run_executor;
    extra_memory_install();
    stats_install();
    statements_install();
    threads_install();
    RegisterCustomScanMethods(&scan_methods);
    return &scan_methods;
}
