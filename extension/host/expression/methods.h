/*
 * Chooses a specialized vector loop (a method) for a step, by family of operations. Each plan_
 * function is given a node whose operands are planned and not all constant, and which is set up for
 * the generic method. It narrows the node's zone map and picks a faster method if it can.
 */
#ifndef HOST_EXPRESSION_METHODS_H
#define HOST_EXPRESSION_METHODS_H

#include "host/expression/executor.h"

void plan_input(ExpressionExecutor *executor, Node *node);
void plan_build_column(ExpressionExecutor *executor, Node *node);
void plan_sum(Node *node);
void plan_product(Node *node);
void plan_quotient(Node *node);
void plan_day_conversion(Node *node);
void plan_local_time(ExpressionExecutor *executor, Node *node);
void plan_bits(Node *node);
void plan_check(Node *node);
void plan_comparison(Node *node);
void plan_connective(Node *node);
void plan_state_test(Node *node);
void plan_choice(Node *node);
void plan_like(ExpressionExecutor *executor, Node *node);
void plan_text_find(ExpressionExecutor *executor, Node *node);
void plan_bit_test(ExpressionExecutor *executor, Node *node);
void plan_bloom_test(Node *node);
void plan_generic(Node *node);

/* Sets each node's `parent` and `fixed`, which do not depend on the segment. */
void find_parents(Node *nodes, int count);
/* The ancestor whose values would index the node's look-up table in this segment, or NULL. */
Node *choose_root(ExpressionExecutor *executor, const Node *node);
/* Replaces the steps between a node and its root by a look-up table, if that pays. */
void tabulate(ExpressionExecutor *executor, Node *node);

/* What the families share. */
void become_constant(Node *node, Value value);
void become_copy(Node *node, Node *source);
void use_method(Node *node, Method *method, unsigned cost);
void set_range(Node *node, int64_t min, int64_t max, uint64_t stride);
/* The greatest common divisor. */
uint64_t common_stride(uint64_t left, uint64_t right);

static inline bool is_word_constant(const Node *node)
{
    return node->zone_map.constant && !node->value.state;
}

static inline const void *node_table(const ExpressionExecutor *executor, const Node *node)
{
    return node->step->table == NO_TABLE ? NULL : executor->program->tables[node->step->table].data;
}

/*
 * Text makes a row's cost unbounded, so steps on it poll for a cancel by the work that they may do.
 * The unit is a byte read or compared, and this many take a few milliseconds.
 */
#define WORK_BETWEEN_POLLS ((size_t)1 << 22)
/* A caller of apply_step must poll after this many calls. */
#define STEPS_BETWEEN_POLLS 1024

/* Evaluates one row of a step that is INTERN or not an input. Polls for a cancel on long text. */
Value apply_step(ExpressionExecutor *executor, const Node *node, Value a, Value b, Value c);
int64_t max_unpolled_length(const Step *step);

/* The column's rows at these indexes. */
Vector gather_column(ExpressionExecutor *executor, const Column *column, PackedVector index);
/* Indexes below `limit`, with `filler` in the rows that have a state. */
PackedVector safe_index(ExpressionExecutor *executor, const Vector *vector, int64_t filler,
                        size_t limit);

#endif
