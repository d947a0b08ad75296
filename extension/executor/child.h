/*
 * A child plan that feeds a side. A stock plan gives tuples, which are kept (kept_rows.h). A child
 * that is itself a query block is "absorbed" (planner/tree.h): its pipelines run under this block's
 * budget, and this block reads their sink, with no tuples in between.
 */
#ifndef EXECUTOR_CHILD_H
#define EXECUTOR_CHILD_H

#include "executor/kept_rows.h"
#include "planner/query.h"

typedef struct Execution Execution;
typedef struct QueryBlock QueryBlock;
typedef struct SplitScan SplitScan;

typedef struct Child {
    PlanState *plan;
    KeptRows *rows;

    /* If it is absorbed. */
    List *nodes;            /* from `plan` down to the block's node */
    QueryBlock *projection; /* for their conditions and expressions, if they have any */
    List *columns;          /* for each of the plan's columns, the result's output */

    /* If it is a UNION ALL: a Child for each branch. `result` then stands for all of theirs. */
    List *branches;

    bool has_run;            /* for the present scan of its parent */
    const Execution *result; /* NULL if the tuples must be read after all */
} Child;

Child *child_begin(PlanState *plan, PlanState *parent);
void child_end(Child *child);

SplitScan *child_node(const Child *child); /* NULL unless it is absorbed */

/* The children whose results make up its rows: its branches, or itself. */
List *child_parts(const Child *child);

/* Runs it unless it has run. Other blocks' results have `bytes_elsewhere` of the budget. */
void child_run(Child *child, size_t bytes_elsewhere);
int64 child_row_count(const Child *child);
size_t child_bytes(const Child *child);
const SplitOutput *child_output(const Child *child, int column); /* NULL without a result */

/* Frees a result that nothing will read again. */
void child_release(Child *child);

#endif
