/* Allow-lists of expression nodes. A node that is in none of them keeps the stock plan. */
#ifndef PLANNER_NODE_KINDS_H
#define PLANNER_NODE_KINDS_H

#include "nodes/primnodes.h"

/* Whether each child of the node is an expression that means the same when evaluated alone. */
bool has_separable_operands(const Node *node);

/* Whether the backend can evaluate the node as a computed column, if it can its children. */
bool is_known_node(const Node *node);

/* Whether the expression gives NULL, and raises no error, when all its columns are NULL. */
bool is_null_for_null_columns(Expr *expression);

/*
 * Whether the node casts to a domain with a volatile constraint, which PostgreSQL's own test for
 * volatile functions misses.
 */
bool checks_volatile_domain(const Node *node);

/* Whether it sees how a value is stored, as pg_column_size does. */
bool is_storage_function(Oid function);

/* Whether it evaluates all its operands, and gives the same for any copy of their values. */
bool needs_only_operand_values(const Node *node);

#endif
