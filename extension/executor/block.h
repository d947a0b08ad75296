/*
 * The run-time state of a query block (planner/split_plan.h). Answering one schedules its whole
 * tree: its children's blocks first, then its own pipelines (execution.h).
 */
#ifndef EXECUTOR_BLOCK_H
#define EXECUTOR_BLOCK_H

#include "executor/constants.h"
#include "executor/execution.h"
#include "executor/history.h"
#include "executor/statements.h"

struct QueryBlock {
    const SplitPlan *plan;
    PlanState *owner; /* the node in whose context its constants are evaluated */
    Identity starter; /* who started the executor */
    Statement *statement;
    List *children;
    Sides *sides;
    TupleDesc outputs;
    bool scrolls;
    bool is_subquery;   /* another block reads its result */
    bool is_projection; /* it has no node of its own, and so no rerun */

    int64 scans;
    int64 declines; /* the latest rescans in a row that found an index quicker */
    int skips;      /* rescans to leave to it without finding out */

    MemoryContext scan_context; /* for one scan, from its start to the next */
    Constants *constants;
    int64 limit;
    uint32 stamp; /* see storage/recurrence.h */
    MemoryContext attempt_context;
    Execution *execution;
    Report report;
    Stopwatch stopwatch;
    bool times_rerun;                  /* the stock plan runs because the arms were slow */
    char last_rerun[REPORT_TEXT_SIZE]; /* why the latest rerun happened, over all rescans */
    const char *verification;          /* the outcome of the latest, or NULL */
};

void block_begin(QueryBlock *block, const SplitPlan *plan, PlanState *owner, List *children);

/* Computes its whole result. False if the stock plan must do that instead. */
bool block_answer(QueryBlock *block, size_t bytes_elsewhere);
void block_decline(QueryBlock *block);   /* leaves this scan to the stock plan, with no attempt */
void block_end_rerun(QueryBlock *block); /* once its reader wants no more of the stock plan */
void block_discard(QueryBlock *block);
size_t block_bytes(const QueryBlock *block); /* in its result, and in those below it */

#endif
