/* The state of the SplitExec custom scan node. */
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
    PlanState *rerun; /* the stock fallback plan, started on first use */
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
    char last_rerun[REPORT_TEXT_SIZE]; /* why the latest rerun happened, over all rescans */
} SplitScan;

const CustomScanMethods *executor_install(void);

/* attempts.c: computes the node's whole result. False if the stock plan must do that instead. */
bool answer_in_arms(SplitScan *scan);
void discard_answer(SplitScan *scan);

/* history.c: how an attempt differs from the plain first one. */
typedef struct RetryMode {
    bool wide;  /* 128-bit numerics, and float sums over every exponent */
    bool keyed; /* hash aggregation, although the heap was expected to be sorted */
    bool stock; /* skip the arms and run the stock plan */
} RetryMode;

uint64 history_key(const PlanState *node);
/*
 * True, with the mode to start in, if the statement is to skip its plain first attempt this time.
 */
bool history_recall(uint64 key, RetryMode *retry);
void history_note(uint64 key, RetryMode needed);

/* explain.c */
void explain_split_scan(CustomScanState *node, List *ancestors, ExplainState *explain);

#endif
