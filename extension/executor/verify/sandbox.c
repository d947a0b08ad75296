/* Sets up a second EState as EvalPlanQual does, and adapts results and kept rows to plan nodes. */
#include "postgres.h"

#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/timeout.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "executor/verify/sandbox.h"

#define CALLS_PER_CLOCK_READING 256

typedef struct ResultReader {
    PlanState base;
    List *results;       /* those that it has yet to finish */
    const List *columns; /* for each of its columns, the results' output; NIL for the same */
    Datum *values;
    bool *nulls;
} ResultReader;

typedef struct KeptReader {
    PlanState base;
    KeptRows *rows;
} KeptReader;

bool sandbox_is_out_of_time(void)
{
    TimestampTz start = get_timeout_start_time(STATEMENT_TIMEOUT);

    return get_timeout_active(STATEMENT_TIMEOUT) &&
           GetCurrentTimestamp() > start + (get_timeout_finish_time(STATEMENT_TIMEOUT) - start) / 2;
}

void sandbox_check_time(void)
{
    static unsigned calls;

    CHECK_FOR_INTERRUPTS();
    if (++calls % CALLS_PER_CLOCK_READING == 0 && sandbox_is_out_of_time())
        ereport(ERROR, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
                errmsg("verification is out of time"));
}

static TupleTableSlot *next_in_time(PlanState *node)
{
    check_stack_depth();
    sandbox_check_time();
    return node->ExecProcNodeReal(node);
}

static Datum test_in_time(ExprState *wrapper, ExprContext *context, bool *is_null)
{
    sandbox_check_time();
    return ExecEvalExpr(wrapper->evalfunc_private, context, is_null);
}

/* A node may also spend its time on rows that it never returns, so its condition is wrapped too. */
static bool add_time_checks(PlanState *node, void *unused)
{
    node->ExecProcNode = next_in_time;
    if (node->qual) {
        ExprState *wrapper = makeNode(ExprState);

        wrapper->flags = EEO_FLAG_IS_QUAL;
        wrapper->evalfunc = test_in_time;
        wrapper->evalfunc_private = node->qual;
        node->qual = wrapper;
    }
    return planstate_tree_walker(node, add_time_checks, NULL);
}

void sandbox_open(Sandbox *sandbox)
{
    const EState *outer = sandbox->block->owner->state;
    EState *executor = sandbox->executor = CreateExecutorState();
    int parameters = list_length(outer->es_plannedstmt->paramExecTypes);

    executor->es_plannedstmt = outer->es_plannedstmt;
    executor->es_sourceText = outer->es_sourceText;
    executor->es_snapshot = outer->es_snapshot;
    executor->es_param_list_info = outer->es_param_list_info;
    executor->es_param_exec_vals = palloc0(parameters * sizeof(ParamExecData));
    for (int i = 0; i < parameters; i++) {
        const ParamExecData *parameter = &outer->es_param_exec_vals[i];

        executor->es_param_exec_vals[i].value = parameter->value;
        executor->es_param_exec_vals[i].isnull = parameter->isnull || parameter->execPlan;
    }
    start_range_table(executor, outer->es_plannedstmt);
}

void sandbox_close(Sandbox *sandbox)
{
    ExecResetTupleTable(sandbox->executor->es_tupleTable, false);
    ExecCloseRangeTableRelations(sandbox->executor);
    FreeExecutorState(sandbox->executor);
}

void sandbox_release_results(Sandbox *sandbox)
{
    ListCell *cell;

    foreach (cell, sandbox->results)
        result_rewind(lfirst(cell));
}

static PlanState *new_stream(Sandbox *sandbox, size_t size, TupleDesc columns, ExecProcNodeMtd next)
{
    PlanState *stream = palloc0(size);

    stream->state = sandbox->executor;
    stream->ExecProcNode = next_in_time;
    stream->ExecProcNodeReal = next;
    stream->ps_ExprContext = CreateExprContext(sandbox->executor);
    stream->ps_ResultTupleDesc = columns;
    stream->ps_ResultTupleSlot = ExecInitExtraTupleSlot(sandbox->executor, columns, &TTSOpsVirtual);
    return stream;
}

static TupleTableSlot *next_of_results(PlanState *node)
{
    ResultReader *reader = (ResultReader *)node;
    TupleTableSlot *row = ExecClearTuple(node->ps_ResultTupleSlot);

    ResetExprContext(node->ps_ExprContext);
    for (; reader->results; reader->results = list_delete_first(reader->results)) {
        MemoryContext caller = MemoryContextSwitchTo(node->ps_ExprContext->ecxt_per_tuple_memory);
        bool has_row = result_next(linitial(reader->results), reader->values, reader->nulls);

        MemoryContextSwitchTo(caller);
        if (!has_row)
            continue;
        for (int i = 0; i < row->tts_tupleDescriptor->natts; i++) {
            int output = reader->columns ? list_nth_int(reader->columns, i) : i;

            row->tts_values[i] = reader->values[output];
            row->tts_isnull[i] = reader->nulls[output];
        }
        return ExecStoreVirtualTuple(row);
    }
    return NULL;
}

static ResultReader *new_result_reader(Sandbox *sandbox, TupleDesc columns)
{
    ResultReader *reader =
        (ResultReader *)new_stream(sandbox, sizeof *reader, columns, next_of_results);

    reader->values = palloc(MaxTupleAttributeNumber * sizeof(Datum));
    reader->nulls = palloc(MaxTupleAttributeNumber * sizeof(bool));
    return reader;
}

/* The result's own cursors may be in use, by another reader of a CTE. */
static void add_result(Sandbox *sandbox, ResultReader *reader, const Execution *result)
{
    Execution *copy = memcpy(palloc(sizeof *copy), result, sizeof *copy);

    copy->cursor = copy->wanted_cursor = (RecordCursor){0};
    copy->store = NULL;
    sandbox->results = lappend(sandbox->results, copy);
    reader->results = lappend(reader->results, copy);
}

static TupleTableSlot *next_kept(PlanState *node)
{
    return kept_rows_next(((KeptReader *)node)->rows);
}

/* The very rows that the arms have read. */
static PlanState *read_child(Sandbox *sandbox, const Child *child)
{
    TupleDesc columns = child->plan ? ExecGetResultType(child->plan) : child->result->outputs;
    ListCell *cell;

    if (!child->result) {
        KeptReader *kept = (KeptReader *)new_stream(sandbox, sizeof *kept, columns, next_kept);

        kept->rows = child->rows;
        kept_rows_rewind(child->rows);
        return &kept->base;
    }

    ResultReader *reader = new_result_reader(sandbox, columns);

    reader->columns = child->columns;
    foreach (cell, child_parts(child))
        add_result(sandbox, reader, ((Child *)lfirst(cell))->result);
    return &reader->base;
}

ProjectionInfo *sandbox_projection(Sandbox *sandbox, List *expressions, ExprContext *context)
{
    TupleTableSlot *row = ExecInitExtraTupleSlot(sandbox->executor,
                                                 ExecTypeFromExprList(expressions), &TTSOpsVirtual);
    List *targets = NIL;
    ListCell *cell;

    foreach (cell, expressions)
        targets = lappend(targets, makeTargetEntry(lfirst(cell),
                                                   (AttrNumber)(foreach_current_index(cell) + 1),
                                                   NULL, false));
    return ExecBuildProjectionInfo(targets, context, row, NULL, NULL);
}

static TupleTableSlot *next_projected(PlanState *node)
{
    ExprContext *context = node->ps_ExprContext;

    do {
        ResetExprContext(context);
        context->ecxt_scantuple = ExecProcNode(outerPlanState(node));
        if (TupIsNull(context->ecxt_scantuple))
            return NULL;
    } while (!ExecQual(node->qual, context));
    return ExecProject(node->ps_ProjInfo);
}

static PlanState *filter_and_project(Sandbox *sandbox, PlanState *input, List *filters,
                                     List *expressions)
{
    PlanState *stream =
        new_stream(sandbox, sizeof *stream, ExecTypeFromExprList(expressions), next_projected);

    outerPlanState(stream) = input;
    stream->qual = ExecInitQual(filters, NULL);
    stream->ps_ProjInfo = sandbox_projection(sandbox, expressions, stream->ps_ExprContext);
    return stream;
}

static bool rerun_projects(const QueryBlock *block)
{
    return block->plan->terminal == TERMINAL_ROWS && !block->is_projection;
}

List *projection_in_rerun(const QueryBlock *block)
{
    List *expressions = NIL;
    ListCell *cell;

    foreach (cell, rerun_projects(block) ? block->owner->plan->targetlist : NIL)
        expressions = lappend(expressions, lfirst_node(TargetEntry, cell)->expr);
    return expressions;
}

PlanState *sandbox_read_answer(Sandbox *sandbox)
{
    const QueryBlock *block = sandbox->block;
    ResultReader *reader = new_result_reader(sandbox, block->outputs);

    add_result(sandbox, reader, block->execution);
    return rerun_projects(block)
               ? filter_and_project(sandbox, &reader->base, NIL, projection_in_rerun(block))
               : &reader->base;
}

Plan *sandbox_copy_rerun(const Sandbox *sandbox)
{
    const CustomScan *scan = (CustomScan *)sandbox->block->owner->plan;

    return sandbox->block->is_projection
               ? NULL
               : copyObject((Plan *)list_nth(scan->custom_plans, RERUN_CHILD));
}

PlanState *sandbox_start_stock(Sandbox *sandbox, Plan *plan)
{
    const QueryBlock *block = sandbox->block;
    ListCell *cell;

    if (!plan)
        return filter_and_project(sandbox, read_child(sandbox, linitial(block->children)),
                                  plan_side(block->plan, PROBE_SIDE)->filters,
                                  block->plan->outputs);

    PlanState *rows = ExecInitNode(plan, sandbox->executor, 0);

    foreach (cell, block->children)
        sandbox->kept_rows =
            lappend(sandbox->kept_rows, kept_rows_begin(read_child(sandbox, lfirst(cell))));
    kept_rows_connect(rows, sandbox->kept_rows);
    if (get_timeout_active(STATEMENT_TIMEOUT))
        add_time_checks(rows, NULL);
    return rows;
}

void sandbox_end_stock(Sandbox *sandbox, PlanState *rows)
{
    ListCell *cell;

    if (rows->plan)
        ExecEndNode(rows);
    foreach (cell, sandbox->kept_rows)
        kept_rows_end(lfirst(cell));
    sandbox->kept_rows = NIL;
}
