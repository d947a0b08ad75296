/*
 * A push-based pipeline: takes each batch through a program's stages, which are its filters and
 * hash-join probes, and on to its sink.
 */
#ifndef HOST_EXPRESSION_STAGES_H
#define HOST_EXPRESSION_STAGES_H

#include "host/expression/executor.h"
#include "program/tables.h"

/* The batch size: `asked`, or a default for 0, within the executor's limits. */
size_t choose_batch_rows(const Program *program, int asked);

/* Runs consecutive rows of the executor's segment, a batch at a time. */
void run_rows(ExpressionExecutor *executor, size_t start, size_t stop);

/* Pushes the current batch through the stages from `first` on, and into the sink. */
void run_stages(ExpressionExecutor *executor, int first);

/*
 * Probes a hash join. True if the batch, joined in place, has rows for the next stage. A join that
 * makes batches of its own runs the later stages itself, and returns false.
 */
bool run_join(ExpressionExecutor *executor, int stage);

/* range_probe.c: opens a MatchCursor for each of the batch's rows, whatever its keys' states. */
void probe_ranges(ExpressionExecutor *executor, const JoinTable *table, Node *const *keys,
                  int32_t *heads, int32_t *marks);

#endif
