/* Materializes a child plan on demand, as a CTE scan does, with a read pointer for each reader. */
#include "postgres.h"

#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/tuplestore.h"

#include "executor/kept_rows.h"
#include "planner/split_plan.h"

/* The tuplestore's read pointers. */
enum {
    ARMS_POINTER,
    RERUN_POINTER
};

struct KeptRows {
    PlanState *child;
    Tuplestorestate *store;
    TupleTableSlot *slots[RERUN_POINTER + 1];
    bool is_complete;
};

typedef struct KeptScan {
    CustomScanState base;
    KeptRows *rows;
} KeptScan;

KeptRows *kept_rows_begin(PlanState *child)
{
    KeptRows *rows = palloc0(sizeof *rows);

    rows->child = child;
    rows->store = tuplestore_begin_heap(false, false, work_mem);
    tuplestore_alloc_read_pointer(rows->store, EXEC_FLAG_REWIND);
    for (size_t i = 0; i < lengthof(rows->slots); i++)
        rows->slots[i] =
            ExecInitExtraTupleSlot(child->state, ExecGetResultType(child), &TTSOpsMinimalTuple);
    return rows;
}

static void clear_slots(KeptRows *rows)
{
    for (size_t i = 0; i < lengthof(rows->slots); i++)
        ExecClearTuple(rows->slots[i]);
}

void kept_rows_end(KeptRows *rows)
{
    clear_slots(rows);
    tuplestore_end(rows->store);
}

/* The child's next row, which is now kept too; NULL at its end. */
static TupleTableSlot *keep_next_row(KeptRows *rows)
{
    if (rows->is_complete)
        return NULL;

    MemoryContext caller = MemoryContextSwitchTo(rows->child->state->es_query_cxt);
    TupleTableSlot *row = ExecProcNode(rows->child);

    MemoryContextSwitchTo(caller);
    rows->is_complete = TupIsNull(row);
    if (rows->is_complete)
        return NULL;
    tuplestore_puttupleslot(rows->store, row);
    return row;
}

static void rewind_pointer(KeptRows *rows, int pointer)
{
    tuplestore_select_read_pointer(rows->store, pointer);
    tuplestore_rescan(rows->store);
}

/* A selected pointer that stands at the end moves along with new rows, and the others stay. */
static TupleTableSlot *read_row(KeptRows *rows, int pointer)
{
    TupleTableSlot *slot = rows->slots[pointer];
    MemoryContext caller = MemoryContextSwitchTo(rows->child->state->es_query_cxt);

    CHECK_FOR_INTERRUPTS();
    tuplestore_select_read_pointer(rows->store, pointer);

    bool found =
        !tuplestore_ateof(rows->store) && tuplestore_gettupleslot(rows->store, true, false, slot);

    MemoryContextSwitchTo(caller);
    return found ? slot : keep_next_row(rows);
}

void kept_rows_fill(KeptRows *rows)
{
    kept_rows_rewind(rows);
    while (keep_next_row(rows))
        CHECK_FOR_INTERRUPTS();
}

int64 kept_rows_count(const KeptRows *rows)
{
    return tuplestore_tuple_count(rows->store);
}

void kept_rows_rewind(KeptRows *rows)
{
    rewind_pointer(rows, ARMS_POINTER);
}

TupleTableSlot *kept_rows_next(KeptRows *rows)
{
    return read_row(rows, ARMS_POINTER);
}

static void begin_scan(CustomScanState *node, EState *estate, int flags)
{
}

static TupleTableSlot *next_scanned(CustomScanState *node)
{
    PlanState *state = &node->ss.ps;
    TupleTableSlot *kept = read_row(((KeptScan *)node)->rows, RERUN_POINTER);
    TupleTableSlot *row = ExecClearTuple(node->ss.ss_ScanTupleSlot);
    int columns = row->tts_tupleDescriptor->natts;

    if (!kept)
        return NULL;
    slot_getallattrs(kept);
    memcpy(row->tts_values, kept->tts_values, columns * sizeof(Datum));
    memcpy(row->tts_isnull, kept->tts_isnull, columns * sizeof(bool));
    state->ps_ExprContext->ecxt_scantuple = ExecStoreVirtualTuple(row);
    return state->ps_ProjInfo ? ExecProject(state->ps_ProjInfo) : row;
}

static void end_scan(CustomScanState *node)
{
}

static void restart_scan(CustomScanState *node)
{
    rewind_pointer(((KeptScan *)node)->rows, RERUN_POINTER);
}

static const CustomExecMethods exec_methods = {.CustomName = "SplitExecKeptRows",
                                               .BeginCustomScan = begin_scan,
                                               .ExecCustomScan = next_scanned,
                                               .EndCustomScan = end_scan,
                                               .ReScanCustomScan = restart_scan};

static KeptScan *as_kept_scan(PlanState *node)
{
    return IsA(node, CustomScanState) && ((CustomScanState *)node)->methods == &exec_methods
               ? (KeptScan *)node
               : NULL;
}

static bool connect_scans(PlanState *node, List *children)
{
    KeptScan *scan = as_kept_scan(node);

    if (scan)
        scan->rows = list_nth(children, linitial_int(((CustomScan *)node->plan)->custom_private) -
                                            RERUN_CHILD - 1);
    return planstate_tree_walker(node, connect_scans, children);
}

void kept_rows_connect(PlanState *rerun, List *children)
{
    connect_scans(rerun, children);
}

/*
 * A hash table or a sort keeps its contents unless its input has changed parameters. The rerun's
 * plan does not know of the child's, so they are passed to each node above the scan of its rows.
 */
static bool pass_changes(PlanState *node, KeptRows *rows)
{
    const KeptScan *scan = as_kept_scan(node);
    bool reads_rows = scan ? scan->rows == rows : planstate_tree_walker(node, pass_changes, rows);

    if (reads_rows)
        node->chgParam = bms_add_members(node->chgParam, rows->child->chgParam);
    return reads_rows;
}

void kept_rows_rescan(KeptRows *rows, PlanState *rerun)
{
    if (!rows->child->chgParam)
        return;
    clear_slots(rows);
    tuplestore_clear(rows->store);
    rows->is_complete = false;
    if (rerun)
        pass_changes(rerun, rows);
}

static Node *create_state(CustomScan *plan)
{
    KeptScan *scan = palloc0(sizeof *scan);

    NodeSetTag(scan, T_CustomScanState);
    scan->base.methods = &exec_methods;
    return (Node *)scan;
}

static const CustomScanMethods scan_methods = {"SplitExecKeptRows", create_state};

const CustomScanMethods *kept_rows_install(void)
{
    RegisterCustomScanMethods(&scan_methods);
    return &scan_methods;
}
