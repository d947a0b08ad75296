/*
 * Finishes collected aggregates. A stock aggregate node without keys is run once for each group,
 * over a scan that returns the group's sorted records. So the transition and final functions,
 * DISTINCT and any ORDER BY that is left behave exactly as in a stock plan.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "nodes/extensible.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/memutils.h"

#include "executor/pipeline.h"
#include "program/accumulator.h"

typedef struct GroupScan {
    CustomScanState base;
    const Execution *execution;
    const CollectedSet *set;
    RecordCursor cursor;
    const int64 *record; /* the next one, or NULL */
    /* The group's first record, with its text keys. These are in `group_context`. */
    int64 *first;
    Value *texts;
    MemoryContext group_context;
    unsigned failure;
} GroupScan;

static const Sink *layout_of(const GroupScan *scan)
{
    return scan->execution->query->joined;
}

/* A NULL has the length -1. */
static Value key_text(const GroupScan *scan, int word)
{
    int64 number = scan->record[scan->set->key_places[word]];

    return number < 0 ? value_text(NULL, -1) : text_at(scan->cursor.text, number);
}

/* Two keys with one hash would lie mixed, and are left to the rerun. */
static bool is_in_group(GroupScan *scan)
{
    if (!scan->record || record_compare(scan->record, scan->first, scan->set->group_words) != 0)
        return false;
    for (int word = 0; word < layout_of(scan)->key_words; word++) {
        if (!layout_of(scan)->interned[word])
            continue;

        Value text = key_text(scan, word);

        if (text.high != scan->texts[word].high ||
            (text.high > 0 &&
             memcmp(text_bytes(text), text_bytes(scan->texts[word]), text.high) != 0))
            scan->failure = FAULT_UNFIT;
    }
    return !scan->failure;
}

static bool is_less_frequent(const GroupScan *scan)
{
    int count = scan->set->group_words;

    return scan->set->keeps_most_frequent && scan->record[count] != scan->first[count];
}

static TupleTableSlot *next_row(CustomScanState *node)
{
    GroupScan *scan = (GroupScan *)node;
    TupleTableSlot *row = ExecClearTuple(node->ss.ss_ScanTupleSlot);
    ExprContext *context = node->ss.ps.ps_ExprContext;
    ListCell *input;

    while (is_in_group(scan) && is_less_frequent(scan))
        scan->record = cursor_next(&scan->cursor);
    if (!is_in_group(scan))
        return NULL;
    ResetExprContext(context);

    RecordReader reader = {scan->cursor.text};
    MemoryContext caller = MemoryContextSwitchTo(context->ecxt_per_tuple_memory);

    foreach (input, scan->set->inputs) {
        NullableDatum datum = carried_datum(lfirst(input), scan->record, &reader);

        row->tts_values[foreach_current_index(input)] = datum.value;
        row->tts_isnull[foreach_current_index(input)] = datum.isnull;
    }
    MemoryContextSwitchTo(caller);
    scan->record = cursor_next(&scan->cursor);
    return ExecStoreVirtualTuple(row);
}

static void begin_scan(CustomScanState *node, EState *estate, int flags)
{
}

static void leave_as_it_is(CustomScanState *node)
{
}

static const CustomExecMethods exec_methods = {.CustomName = "SplitExecGroup",
                                               .BeginCustomScan = begin_scan,
                                               .ExecCustomScan = next_row,
                                               .EndCustomScan = leave_as_it_is,
                                               .ReScanCustomScan = leave_as_it_is};

static Node *create_state(CustomScan *plan)
{
    GroupScan *scan = palloc0(sizeof *scan);

    NodeSetTag(scan, T_CustomScanState);
    scan->base.methods = &exec_methods;
    return (Node *)scan;
}

static const CustomScanMethods scan_methods = {"SplitExecGroup", create_state};

static List *add_target(List *targets, void *expression)
{
    return lappend(
        targets, makeTargetEntry(expression, (AttrNumber)(list_length(targets) + 1), NULL, false));
}

/* The calls name the inputs in order, and only they know their exact types. */
static bool find_inputs(Node *node, Var **inputs)
{
    if (node && IsA(node, Var))
        inputs[((Var *)node)->varattno - 1] = (Var *)node;
    return expression_tree_walker(node, find_inputs, inputs);
}

static Plan *plan_aggregates(const CollectedSet *set)
{
    Var **inputs = palloc(list_length(set->inputs) * sizeof(Var *));
    CustomScan *scan = makeNode(CustomScan);
    Agg *aggregation = makeNode(Agg);
    ListCell *cell;

    find_inputs((Node *)set->calls, inputs);
    for (int i = 0; i < list_length(set->inputs); i++) {
        Var *column = copyObject(inputs[i]);

        column->varno = INDEX_VAR;
        scan->custom_scan_tlist = add_target(scan->custom_scan_tlist, column);
    }
    scan->scan.plan.targetlist = scan->custom_scan_tlist;
    scan->methods = &scan_methods;
    foreach (cell, set->calls)
        aggregation->plan.targetlist = add_target(aggregation->plan.targetlist, lfirst(cell));
    aggregation->aggstrategy = AGG_PLAIN;
    aggregation->aggsplit = AGGSPLIT_SIMPLE;
    outerPlan(aggregation) = &scan->scan.plan;
    return &aggregation->plan;
}

static void start_group(GroupScan *scan)
{
    int key_words = layout_of(scan)->key_words;
    size_t size = scan->set->words.count * sizeof(int64);

    scan->first = memcpy(palloc(size), scan->record, size);
    scan->texts = palloc(key_words * sizeof *scan->texts);
    for (int word = 0; word < key_words; word++) {
        Value text = layout_of(scan)->interned[word] ? key_text(scan, word) : value_text(NULL, 0);

        scan->texts[word] =
            text.high > 0
                ? value_text(memcpy(palloc(text.high), text_bytes(text), text.high), text.high)
                : text;
    }
}

static void write_group(const GroupScan *scan, TupleTableSlot *results, RecordWriter *writer)
{
    const Sink *layout = layout_of(scan);
    int64 *record = writer_add(writer);
    ListCell *cell;

    reset_accumulators(layout, record);
    for (int word = 0; word < layout->key_words; word++)
        record[word] = layout->interned[word] && scan->texts[word].high >= 0
                           ? writer_intern(writer, scan->texts[word])
                           : scan->first[scan->set->key_places[word]];
    foreach (cell, scan->set->aggregates) {
        const Aggregate *aggregate = lfirst(cell);
        NullableDatum result;

        result.value = slot_getattr(results, foreach_current_index(cell) + 1, &result.isnull);
        record[aggregate->base + aggregate->words[0]] =
            writer_intern(writer, serialize_result(aggregate, result));
    }
}

/* Without keys there is one group, even of no rows. */
static void finish_groups(PlanState *aggregation, GroupScan *scan, RecordWriter *writer)
{
    bool has_keys = layout_of(scan)->key_words > 0;

    scan->record = cursor_next(&scan->cursor);
    for (bool is_first = true;
         !scan->failure && !writer->sink->failure && (scan->record || (is_first && !has_keys));
         is_first = false) {
        MemoryContextReset(scan->group_context);
        MemoryContextSwitchTo(scan->group_context);
        if (scan->record)
            start_group(scan);
        /* Plan nodes expect to run in their query's context. */
        MemoryContextSwitchTo(aggregation->state->es_query_cxt);
        ExecReScan(aggregation);

        TupleTableSlot *results = ExecProcNode(aggregation);

        MemoryContextSwitchTo(scan->group_context);
        write_group(scan, results, writer);
    }
}

unsigned finish_collected(Execution *execution, const CollectedSet *set, SinkState *rows,
                          SinkState *joined)
{
    if (set->sorter) {
        SinkState *distinct = rows;

        rows = run_into_sink(execution, sink_source(execution, distinct), set->sorter, &sort_sink);
        sink_free(distinct);
    }
    if (rows->failure)
        return rows->failure;

    EState *estate = CreateExecutorState();
    MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);
    Identity present = switch_identity(execution->starter);

    estate->es_param_list_info = execution->parameters;

    PlanState *aggregation = ExecInitNode(plan_aggregates(set), estate, 0);
    GroupScan *scan = (GroupScan *)outerPlanState(aggregation);
    RecordWriter writer = {execution, joined};

    switch_identity(present);
    scan->execution = execution;
    scan->set = set;
    scan->group_context =
        AllocSetContextCreate(CurrentMemoryContext, "split_exec group", ALLOCSET_DEFAULT_SIZES);
    cursor_open(&scan->cursor, execution, rows);
    finish_groups(aggregation, scan, &writer);
    MemoryContextSwitchTo(estate->es_query_cxt);
    cursor_close(&scan->cursor);
    writer_flush(&writer);
    sink_free(rows);

    unsigned failure = scan->failure | joined->failure;

    ExecEndNode(aggregation);
    ExecResetTupleTable(estate->es_tupleTable, false);
    MemoryContextSwitchTo(caller);
    FreeExecutorState(estate);
    return failure;
}
