/*
 * Reads a statement as pg_stat_statements shows it, with $1, $2 and so on in place of its
 * constants. Such a text need not be valid SQL: `interval $1` does not parse, the types in
 * `$1 + $2` cannot be inferred, and a constant of GROUP BY is left in while its twin is replaced.
 */
#ifndef PLANNER_STATEMENT_TEXT_H
#define PLANNER_STATEMENT_TEXT_H

#include "nodes/parsenodes.h"

typedef struct StatementText {
    const char *text;
    RawStmt *raw; /* the query, without a PREPARE, DECLARE, EXPLAIN or the like around it */
    int cursor_options;
    int parameters;       /* the highest number */
    List *declared_types; /* of TypeName, from PREPARE */
} StatementText;

/* Raises an error unless the text is, or has within it, a single query. */
StatementText parse_statement_text(const char *text);

/* A copy of `raw` that is ready for parse analysis. */
RawStmt *statement_with_parameters(const StatementText *statement);

/* Makes each expression that differs from a group key only in its constants equal to that key. */
void match_group_keys(StatementText *statement);

/* parameter_types.c. Gives the rewritten queries, and a type for each parameter. */
List *analyze_statement_text(StatementText *statement, Oid **types);

#endif
