/* Takes an executor's batch through a program's filters and joins, and on to its sink. */
#ifndef HOST_EXPRESSION_STAGES_H
#define HOST_EXPRESSION_STAGES_H

#include "host/expression/executor.h"

/* The rows in a batch: as many as were asked for, or a default for 0, within the executor's limits.
 */
size_t choose_batch_rows(const Program *program, int asked);

/* Runs consecutive rows of the executor's segment, a batch at a time. */
void run_rows(ExpressionExecutor *executor, size_t start, size_t stop);

void run_stages(ExpressionExecutor *executor, int first);

/*
 * True if the batch, joined in place, has rows for the next stage. A join that makes batchs of its
 * own runs the later stages itself.
 */
bool run_join(ExpressionExecutor *executor, int stage);

#endif
