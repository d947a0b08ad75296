/*
 * An executor of its own for a block's stock plan, with the statement's snapshot and parameters.
 * After an error it is simply dropped, and the statement's executor is as it was.
 *
 * Each stream of rows here is a PlanState, to be read with ExecProcNode.
 */
#ifndef EXECUTOR_VERIFY_SANDBOX_H
#define EXECUTOR_VERIFY_SANDBOX_H

#include "executor/block.h"

/* Initialize `block`, and zero the rest. */
typedef struct Sandbox {
    const QueryBlock *block;
    EState *executor;
    List *kept_rows; /* of the plan that is running */
    List *results;   /* of Execution: shallow copies, with cursors of their own */
} Sandbox;

void sandbox_open(Sandbox *sandbox);
void sandbox_close(Sandbox *sandbox);
void sandbox_release_results(Sandbox *sandbox); /* in the end, also after a caught error */

/* A copy of the block's stock plan, or NULL if the block is only a projection. */
Plan *sandbox_copy_rerun(const Sandbox *sandbox);

/* The expressions that the stock plan applies to the block's outputs, if it does: plain rows'. */
List *projection_in_rerun(const QueryBlock *block);

/* One at a time: that copy or a part of it, or for NULL the projection done a row at a time. */
PlanState *sandbox_start_stock(Sandbox *sandbox, Plan *plan);
void sandbox_end_stock(Sandbox *sandbox, PlanState *rows);

/* The arms' answer, in the stock plan's columns. */
PlanState *sandbox_read_answer(Sandbox *sandbox);

/* The expressions' Vars are columns of the context's scan tuple. */
ProjectionInfo *sandbox_projection(Sandbox *sandbox, List *expressions, ExprContext *context);

/* Raises an error that speculate_on_plan catches, once half of statement_timeout has passed. */
void sandbox_check_time(void);
bool sandbox_is_out_of_time(void);

#endif
