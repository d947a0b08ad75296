/* The state of the SplitExec custom scan node. */
#ifndef EXECUTOR_NODE_H
#define EXECUTOR_NODE_H

#include "nodes/extensible.h"

#include "executor/block.h"

struct SplitScan {
    CustomScanState base;
    QueryBlock block;
    int flags;
    List *started;    /* its child plans and the rerun, whichever of them EXPLAIN shows */
    PlanState *rerun; /* the stock fallback plan, started on first use */
    TupleTableSlot *stored_row;

    bool may_stop_early; /* its next scan may be asked for only some of its rows */
    bool has_run;
    bool from_rerun;
    bool is_returning;       /* a tuple has been asked for */
    int64 rerun_rows_wanted; /* counts down; negative for all */
};

const CustomScanMethods *executor_install(void);
SplitScan *as_split_scan(PlanState *node); /* NULL for any other node */

/* Runs the node's block unless it has run. NULL if its rows are the stock plan's. */
const Execution *split_scan_result(SplitScan *scan, size_t bytes_elsewhere);

/* explain.c */
void explain_split_scan(CustomScanState *node, List *ancestors, ExplainState *explain);

#endif
