/*
 * Vectorized aggregate updates. Once a batch's rows are resolved to groups, these update one
 * accumulator (an aggregate's state) for all the rows: by scatter, or by reduction if groups are
 * few.
 */
#ifndef HOST_SINK_ACCUMULATE_H
#define HOST_SINK_ACCUMULATE_H

#include "host/expression/executor.h"

/* The most groups for which reading each vector once for every four beats a scatter. */
#define MAX_FEW_GROUPS 8
/* Up to one row in so many may be in another group, or NULL, and be handled one at a time. */
#define ROWS_PER_RARE_ROW 16

/* Row i's accumulator is at words + offsets[i]. Masked-out rows must point to a dummy group. */
void accumulate_rows(ExpressionExecutor *executor, const Accumulator *accumulator, int64_t *words,
                     const uint32_t *offsets);

/* A SUM and the row count in one pass, so that a large table's slots are fetched once. */
void sum_and_count_rows(ExpressionExecutor *executor, const Accumulator *sum, int64_t *words,
                        int64_t *counts, const uint32_t *offsets);

/* Lists the rows that have a state in the executor's `positions`, and returns their number. */
size_t list_nulls(ExpressionExecutor *executor, const uint8_t *states);

/* Decrements a row's word if its value is NULL: a COUNT kept as a difference from the row count. */
void discount_nulls(ExpressionExecutor *executor, const uint8_t *states, int64_t *words,
                    const uint32_t *offsets);

/* Plans and computes the accumulator's value. NULL if it has a fault, which fails the job. */
Node *accumulator_value(ExpressionExecutor *executor, const Accumulator *accumulator);

/* Whether any sum of a batch's values fits a word. */
bool sums_fit(ExpressionExecutor *executor, const Node *value);

/* The values, with the accumulator's identity for NULLs. It may use the executor's `words`. */
PackedVector nulls_to_identity(ExpressionExecutor *executor, const Accumulator *accumulator,
                               const Node *value);

/* The groups of a batch's live rows, when a few of them have nearly all the rows. */
typedef struct FewGroups {
    size_t count;
    uint32_t offsets[MAX_FEW_GROUPS];
    uint32_t rows[MAX_FEW_GROUPS];
    const uint32_t *row_offsets;
    const int64_t *wide_offsets; /* the same at full width, once that is needed */
    size_t rare_count;
    uint16_t rare[MAX_BATCH_ROWS / ROWS_PER_RARE_ROW]; /* the rows of other groups */
} FewGroups;

/* Counts each group's rows, choosing the groups anew if need be. False if there are too many. */
bool few_groups_count(FewGroups *few, ExpressionExecutor *executor, const uint32_t *offsets);

/* As accumulate_rows, but for COUNT as discount_nulls. */
void accumulate_few(ExpressionExecutor *executor, const Accumulator *accumulator, int64_t *words,
                    FewGroups *few);

#endif
