/* Follows the columns and CTEs of a Query tree, before it is planned, to their definitions. */
#ifndef PLANNER_SUBQUERIES_SCOPE_H
#define PLANNER_SUBQUERIES_SCOPE_H

#include "nodes/parsenodes.h"

/* What all the levels of a statement share. */
typedef struct RewriteState {
    int steps_left;
    bool may_restrict, has_restricted; /* a subquery's keys: see wanted_keys.h */
} RewriteState;

/* A query level, with the levels around it. */
typedef struct Scope {
    Query *query;
    const struct Scope *outer; /* NULL for the statement itself */
    RewriteState *state;
} Scope;

/* An expression that gives a column its values. */
typedef struct Origin {
    Node *expression;
    const Scope *scope;
} Origin;

Scope *enter_query(Query *query, const Scope *outer);
const Scope *scope_above(const Scope *scope, Index levels);

/*
 * False once the statement has had its share of work. A definition is visited once for each
 * reference to it, which without a limit would take exponential time for a chain of CTEs.
 */
bool take_step(const Scope *scope);

bool is_grouped(const Query *query);
RangeTblEntry *entry_of_column(const Var *column, const Scope *scope);
CommonTableExpr *cte_of_entry(const RangeTblEntry *entry, const Scope *scope);

/* The query of a subquery or a CTE in the scope's FROM; NULL for any other entry. */
const Scope *enter_entry(const RangeTblEntry *entry, const Scope *scope);

/* Of Origin. NIL for a column of a table or a function. Not for a recursive CTE's. */
List *column_origins(const Var *column, const Scope *scope);

#endif
