/* Takes a subquery's correlation out of its WHERE, and makes it the condition of a join. */
#ifndef PLANNER_SUBQUERIES_CORRELATION_H
#define PLANNER_SUBQUERIES_CORRELATION_H

#include "planner/subqueries/scope.h"

/* An equality between an expression of the subquery and one of the outer query. */
typedef struct CorrelationKey {
    OpExpr *equality;       /* its outer operand is as the outer query would write it */
    int inner_operand;      /* 0 or 1 */
    Expr *inner;            /* in the collation of the equality */
    SortGroupClause clause; /* groups the inner values that the equality cannot tell apart */
} CorrelationKey;

typedef struct Correlation {
    Query *rows;      /* the subquery, with the rest of its WHERE and nothing after that */
    List *keys;       /* of CorrelationKey */
    List *conditions; /* those that read only the outer query */
} Correlation;

/* Whether the query gives a row for each of its FROM and WHERE, but for its LIMIT. */
bool has_plain_rows(const Query *query);
bool has_no_limit_on_first_row(const Query *query);

/* Whether it returns a row exactly if its FROM and WHERE give one. */
bool exists_if_rows_do(const Query *query);

/* Whether a query or an expression of the scope reads a column at least this many levels up. */
bool reads_outer_column(Node *node, const Scope *scope, int levels);

/* False if the subquery depends on an outer query in any other way. It is left as it is. */
bool separate_correlation(const Scope *subquery, Correlation *correlation);

/* Adds a key, if the condition is a hashable equality of the subquery with its outer query. */
bool add_correlation_key(Correlation *correlation, Node *condition, const Scope *subquery);

/*
 * Groups the rows by their keys, and left joins them to the outer query's FROM, none of whose rows
 * can match twice. Returns a Var for each key and then for each aggregate.
 */
List *join_groups(Query *outer, const Correlation *correlation, List *aggregates);

#endif
