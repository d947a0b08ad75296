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
#include "executor/node.h"
#include "executor/threads.h"

#define SCAN_DIRECTION_FLAGS (EXEC_FLAG_BACKWARD | EXEC_FLAG_MARK | EXEC_FLAG_REWIND)

static PlanState *start_child(SplitScan *scan, int child)
{
    EState *estate = scan->base.ss.ps.state;
    MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);
    Plan *plan = list_nth(((CustomScan *)scan->base.ss.ps.plan)->custom_plans, child);
    Identity present = switch_identity(scan->starter);
    PlanState *state = ExecInitNode(plan, estate, scan->flags & ~SCAN_DIRECTION_FLAGS);

    switch_identity(present);
    scan->base.custom_ps = lappend(scan->base.custom_ps, state);
    MemoryContextSwitchTo(caller);
    return state;
}

static void start_rerun(SplitScan *scan)
{
    scan->rerun = start_child(scan, RERUN_CHILD);
    kept_rows_connect(scan->rerun, scan->children);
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

    foreach (cell, scan->sources->relations) {
        if (!RelationIsScannable((Relation)lfirst(cell)))
            return false;
    }
    foreach (cell, scan->plan->keys.clauses) {
        Oid equality = lfirst_node(SortGroupClause, cell)->eqop;

        if (terminal_has_groups(scan->plan->terminal) &&
            !may_execute_function(get_opcode(equality)))
            return false;
    }
    return !calls_forbidden_function((Node *)split_plan_expressions(scan->plan), NULL);
}

static void begin(CustomScanState *node, EState *estate, int flags)
{
    SplitScan *scan = (SplitScan *)node;
    const CustomScan *plan = (CustomScan *)node->ss.ps.plan;
    TupleTableSlot *row = node->ss.ss_ScanTupleSlot;

    scan->plan = split_plan_unpack(plan->custom_private);
    scan->flags = flags;
    scan->starter = current_identity();
    for (int child = RERUN_CHILD + 1; child < list_length(plan->custom_plans); child++)
        scan->children = lappend(scan->children, kept_rows_begin(start_child(scan, child)));
    scan->sources = sources_open(scan->plan, scan->children, estate->es_snapshot);
    scan->outputs = ExecTypeFromExprList(scan->plan->outputs);
    scan->stored_row = ExecInitExtraTupleSlot(estate, scan->outputs, &TTSOpsMinimalTuple);
    scan->scan_context =
        AllocSetContextCreate(CurrentMemoryContext, "split_exec constants", ALLOCSET_SMALL_SIZES);
    scan->attempt_context =
        AllocSetContextCreate(CurrentMemoryContext, "split_exec", ALLOCSET_DEFAULT_SIZES);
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
    bool gives_rows = !terminal_has_groups(scan->plan->terminal);
    TupleTableSlot *row;

    if (scan->rerun)
        ExecReScan(scan->rerun);
    else
        start_rerun(scan);
    if (scan->limit != NO_LIMIT && (gives_rows || scan->plan->rerun_is_ordered))
        scan->rerun_rows_wanted = scan->limit;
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

/* Returns the rerun's first row, if it has one that is not in the store. */
static TupleTableSlot *find_answer(SplitScan *scan)
{
    scan->from_rerun = !answer_in_arms(scan);
    scan->has_run = true;
    scan->rerun_rows_wanted = -1;

    Execution *execution = scan->execution;
    TupleTableSlot *row = scan->from_rerun ? first_rerun_row(scan) : NULL;

    if (!execution->scrolls)
        return row;

    MemoryContext caller = MemoryContextSwitchTo(scan->attempt_context);

    store_cursor(execution);
    MemoryContextSwitchTo(caller);
    /* A bounded sort must not be asked for a row past its bound. */
    for (; !TupIsNull(row); row = --scan->rerun_rows_wanted ? ExecProcNode(scan->rerun) : NULL) {
        slot_getallattrs(row);
        tuplestore_putvalues(execution->store, scan->outputs, row->tts_values, row->tts_isnull);
    }
    return NULL;
}

static bool copy_outputs(const SplitScan *scan, TupleTableSlot *from, TupleTableSlot *into)
{
    if (TupIsNull(from))
        return false;
    slot_getsomeattrs(from, scan->outputs->natts);
    memcpy(into->tts_values, from->tts_values, scan->outputs->natts * sizeof(Datum));
    memcpy(into->tts_isnull, from->tts_isnull, scan->outputs->natts * sizeof(bool));
    return true;
}

static bool next_row(SplitScan *scan, TupleTableSlot *row)
{
    EState *estate = scan->base.ss.ps.state;

    if (!scan->has_run) {
        ScanDirection direction = estate->es_direction;

        estate->es_direction = ForwardScanDirection;

        TupleTableSlot *first = find_answer(scan);

        estate->es_direction = direction;
        if (scan->from_rerun && !scan->execution->store)
            return copy_outputs(scan, first, row);
    }

    Execution *execution = scan->execution;

    if (execution->store)
        return tuplestore_gettupleslot(execution->store,
                                       ScanDirectionIsForward(estate->es_direction), false,
                                       scan->stored_row) &&
               copy_outputs(scan, scan->stored_row, row);
    /* A stock plan would not go on to the later groups, nor raise their errors. */
    if (scan->from_rerun)
        return scan->rerun_rows_wanted != 0 && copy_outputs(scan, ExecProcNode(scan->rerun), row);

    const int64 *record = cursor_next(&execution->cursor);
    MemoryContext caller =
        MemoryContextSwitchTo(scan->base.ss.ps.ps_ExprContext->ecxt_per_tuple_memory);

    if (record)
        read_record(execution, record, row->tts_values, row->tts_isnull);
    MemoryContextSwitchTo(caller);
    return record != NULL;
}

static TupleTableSlot *next(CustomScanState *node)
{
    PlanState *state = &node->ss.ps;
    TupleTableSlot *row = node->ss.ss_ScanTupleSlot;

    for (;;) {
        CHECK_FOR_INTERRUPTS();
        ResetExprContext(state->ps_ExprContext);
        ExecClearTuple(row);
        if (!next_row((SplitScan *)node, row))
            return NULL;
        state->ps_ExprContext->ecxt_scantuple = ExecStoreVirtualTuple(row);
        if (ExecQual(state->qual, state->ps_ExprContext))
            break;
        InstrCountFiltered1(node, 1);
    }
    ((SplitScan *)node)->rerun_rows_wanted--;
    return state->ps_ProjInfo ? ExecProject(state->ps_ProjInfo) : row;
}

static void rescan(CustomScanState *node)
{
    SplitScan *scan = (SplitScan *)node;
    Bitmapset *changed = node->ss.ps.chgParam;
    ListCell *cell;

    ExecClearTuple(scan->stored_row);
    foreach (cell, node->custom_ps)
        UpdateChangedParamSet(lfirst(cell), changed);
    foreach (cell, scan->children)
        kept_rows_rescan(lfirst(cell), scan->rerun);
    if (changed || scan->from_rerun)
        scan->has_run = false;
    if (!scan->has_run)
        return;
    scan->execution->cursor.run = scan->execution->cursor.index = 0;
    if (scan->execution->store)
        tuplestore_rescan(scan->execution->store);
}

static void end(CustomScanState *node)
{
    SplitScan *scan = (SplitScan *)node;
    ListCell *cell;

    ExecClearTuple(scan->stored_row);
    discard_answer(scan);
    sources_close(scan->sources);
    foreach (cell, scan->children)
        kept_rows_end(lfirst(cell));
    foreach (cell, node->custom_ps)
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

const CustomScanMethods *executor_install(void)
{
    stats_install();
    threads_install();
    RegisterCustomScanMethods(&scan_methods);
    return &scan_methods;
}
