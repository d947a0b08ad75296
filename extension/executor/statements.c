/* Totals by user, database and query identifier, in a table of counters (counter_table.h). */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "common/pg_prng.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/timestamp.h"

#include "counter_table.h"
#include "executor/statements.h"
#include "settings.h"

#define REMEMBERED_STATEMENTS 4096

/* Mismatches rank first, so that no other statement evicts the evidence of one. */
typedef enum StatementCounter {
    MISMATCHES,
    EXECUTIONS,
    RERUNS,
    SPILLS,
    VERIFIED,
    UNVERIFIED,
    /* Those above count executions, however many nodes and scans each has. */
    WALL_MICROSECONDS,
    CACHED_PAGES,
    HEAP_PAGES,
    STATEMENT_COUNTERS
} StatementCounter;

static CounterTable totals = {"split_exec statements", REMEMBERED_STATEMENTS, sizeof(StatementKey),
                              STATEMENT_COUNTERS, EXECUTIONS + 1};
static dlist_head running = DLIST_STATIC_INIT(running);

void statements_install(void)
{
    counter_table_install(&totals);
}

void statements_reset(void)
{
    counter_table_reset(&totals);
}

static void forget(void *statement)
{
    dlist_delete(&((Statement *)statement)->link);
}

Statement *statement_of(const EState *executor)
{
    dlist_iter each;

    dlist_foreach (each, &running) {
        Statement *statement = dlist_container(Statement, link, each.cur);

        if (statement->executor == executor)
            return statement;
    }

    Statement *statement = MemoryContextAlloc(executor->es_query_cxt, sizeof *statement);

    *statement = (Statement){.executor = executor,
                             .key = {executor->es_plannedstmt->queryId, GetUserId(), MyDatabaseId},
                             .is_sampled = pg_prng_double(&pg_global_prng_state) <
                                           split_settings.verify_sample,
                             .on_reset = {forget, statement}};
    MemoryContextRegisterResetCallback(executor->es_query_cxt, &statement->on_reset);
    dlist_push_head(&running, &statement->link);
    return statement;
}

static void add_amounts(Statement *statement, int64 *amounts)
{
    amounts[EXECUTIONS] = 1;
    for (int counter = 0; counter < WALL_MICROSECONDS; counter++) {
        if (statement->counted >> counter & 1)
            amounts[counter] = 0;
        statement->counted |= (unsigned)amounts[counter] << counter;
    }
    counter_table_add(&totals, &statement->key, amounts);
}

void statement_add_report(Statement *statement, const Report *report, bool is_subquery)
{
    int64 amounts[STATEMENT_COUNTERS] = {
        [RERUNS] = report->rerun_causes != 0,
        [SPILLS] = report->spilled,
        [WALL_MICROSECONDS] = is_subquery ? 0 : (int64)(report->wall_seconds * USECS_PER_SEC),
        [CACHED_PAGES] = report->cached_pages,
        [HEAP_PAGES] = report->heap_pages};

    add_amounts(statement, amounts);
}

void statement_add_verdict(Statement *statement, Verdict verdict)
{
    int64 amounts[STATEMENT_COUNTERS] = {[VERIFIED] = verdict != VERDICT_UNKNOWN,
                                         [UNVERIFIED] = verdict == VERDICT_UNKNOWN,
                                         [MISMATCHES] = verdict == VERDICT_MISMATCH};

    add_amounts(statement, amounts);
}

PG_FUNCTION_INFO_V1(split_exec_statements);
Datum split_exec_statements(PG_FUNCTION_ARGS)
{
    const ReturnSetInfo *result = (ReturnSetInfo *)fcinfo->resultinfo;
    bool sees_all = has_privs_of_role(GetUserId(), ROLE_PG_READ_ALL_STATS);
    int64 counters[STATEMENT_COUNTERS];
    StatementKey key;

    InitMaterializedSRF(fcinfo, 0);
    for (int position = 0; counter_table_next(&totals, &position, &key, counters);) {
        Datum values[] = {ObjectIdGetDatum(key.user),
                          ObjectIdGetDatum(key.database),
                          UInt64GetDatum(key.query_id),
                          Int64GetDatum(counters[EXECUTIONS]),
                          Float8GetDatum((double)counters[WALL_MICROSECONDS] / 1000),
                          Int64GetDatum(counters[RERUNS]),
                          Int64GetDatum(counters[SPILLS]),
                          Int64GetDatum(counters[CACHED_PAGES]),
                          Int64GetDatum(counters[HEAP_PAGES]),
                          Int64GetDatum(counters[VERIFIED]),
                          Int64GetDatum(counters[UNVERIFIED]),
                          Int64GetDatum(counters[MISMATCHES])};
        bool nulls[lengthof(values)] = {false, false, key.query_id == 0};

        if (sees_all || key.user == GetUserId())
            tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
    }
    return (Datum)0;
}
