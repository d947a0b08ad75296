/* What the split nodes of one execution of a statement share, and the view `statements`. */
#ifndef EXECUTOR_STATEMENTS_H
#define EXECUTOR_STATEMENTS_H

#include "lib/ilist.h"
#include "nodes/execnodes.h"

#include "executor/report.h"

typedef struct StatementKey {
    uint64 query_id;
    Oid user, database;
} StatementKey;

typedef struct Statement {
    const EState *executor;
    StatementKey key;
    bool is_sampled; /* for verification */
    double verifying_seconds;
    unsigned counted; /* a bit for each counter that this execution has raised */
    dlist_node link;
    MemoryContextCallback on_reset;
} Statement;

typedef enum Verdict {
    VERDICT_MATCH,
    VERDICT_MISMATCH,
    VERDICT_UNKNOWN
} Verdict;

void statements_install(void);
void statements_reset(void);

/* The first call for an executor draws the sample. The result lasts as long as the executor. */
Statement *statement_of(const EState *executor);

/* Each is for one scan of one query block. A subquery's time is part of its reader's. */
void statement_add_report(Statement *statement, const Report *report, bool is_subquery);
void statement_add_verdict(Statement *statement, Verdict verdict);

#endif
