/* The custom scan node. */
#ifndef EXECUTOR_NODE_H
#define EXECUTOR_NODE_H

#include "nodes/extensible.h"

#include "executor/constants.h"
#include "executor/execution.h"

typedef struct SplitScan {
    CustomScanState base;
    const SplitPlan *plan;
    int flags;
    Identity starter; /* who started the executor */
    List *children;   /* the KeptRows of the plans that feed sides */
    PlanState *rerun; /* made on first use */
    Sources *sources;
    TupleDesc outputs;
    TupleTableSlot *stored_row;

    MemoryContext scan_context; /* for one scan, from its start to the next */
    Constants *constants;
    int64 limit;
    MemoryContext attempt_context;
    bool has_run;
    bool from_rerun;
    int64 rerun_rows_wanted; /* counts down; negative for all */
    Execution *execution;
    Report report;
    char last_rerun[REPORT_TEXT_SIZE]; /* of any loop */
} SplitScan;

const CustomScanMethods *executor_install(void);

/* attempts.c: false if the stock plan must answer. */
bool answer_in_arms(SplitScan *scan);
void discard_answer(SplitScan *scan);

/* history.c: what a statement that keeps needing them starts with. */
typedef struct RetryMode {
    bool wide;
    bool keyed;
    bool stock;
} RetryMode;

uint64 history_key(const PlanState *node);
bool history_recall(uint64 key, RetryMode *retry);
void history_note(uint64 key, RetryMode needed);

/* explain.c */
void explain_split_scan(CustomScanState *node, List *ancestors, ExplainState *explain);

#endif
