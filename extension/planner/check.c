/*
 * The SQL function split_exec.check_split: plans a query without running it, and reports whether
 * each of its levels can be split.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "funcapi.h"
#include "tcop/tcopprot.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "planner/eligibility.h"
#include "planner/split_plan.h"

static Query *analyze_one_query(const char *source)
{
    List *statements = pg_parse_query(source);
    List *queries =
        list_length(statements) == 1
            ? pg_analyze_and_rewrite_fixedparams(linitial(statements), source, NULL, 0, NULL)
            : NIL;

    if (list_length(queries) != 1 || linitial_node(Query, queries)->commandType == CMD_UTILITY)
        ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                        errmsg("cannot check anything but a single query"),
                        errhint("Pass one SELECT, INSERT, UPDATE, DELETE or MERGE statement.")));
    return linitial(queries);
}

/* As EXPLAIN does, so that nobody learns of a table that they may not read. */
static void check_privileges(PlannedStmt *statement, const char *source)
{
    QueryDesc *query = CreateQueryDesc(statement, source, GetActiveSnapshot(), InvalidSnapshot,
                                       None_Receiver, NULL, NULL, 0);

    ExecutorStart(query, EXEC_FLAG_EXPLAIN_ONLY);
    ExecutorEnd(query);
    FreeQueryDesc(query);
}

/* Why a query that can be split is not. */
static const char *remark_on(const Eligibility *eligibility)
{
    if (eligibility->refusal || eligibility->scans)
        return NULL;
    return psprintf("lost on cost (%.0f against the stock plan's %.0f); set split_exec.force "
                    "to split it anyway",
                    eligibility->split_cost, eligibility->stock_cost);
}

static void put_row(const ReturnSetInfo *result, AggregateEligibility about, const char *terminal,
                    const char *remark)
{
    const char *texts[] = {about.output, about.kind, terminal, NULL,
                           about.refusal ? about.refusal : remark};
    Datum values[lengthof(texts)];
    bool nulls[lengthof(texts)];
    const int splittable = 3;

    for (size_t i = 0; i < lengthof(texts); i++) {
        nulls[i] = !texts[i];
        values[i] = texts[i] ? CStringGetTextDatum(texts[i]) : 0;
    }
    nulls[splittable] = false;
    values[splittable] = BoolGetDatum(!about.refusal);
    tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

static void put_eligibility(const ReturnSetInfo *result, const Eligibility *eligibility)
{
    const char *terminal = terminal_name(eligibility->terminal);
    const char *remark = remark_on(eligibility);
    ListCell *cell;

    if (eligibility->aggregates == NIL)
        put_row(result, (AggregateEligibility){.refusal = eligibility->refusal}, terminal, remark);
    foreach (cell, eligibility->aggregates) {
        AggregateEligibility aggregate = *(AggregateEligibility *)lfirst(cell);

        if (eligibility->refuses_clause && !aggregate.refusal)
            aggregate.refusal = eligibility->refusal;
        put_row(result, aggregate, terminal, remark);
    }
}

PG_FUNCTION_INFO_V1(split_exec_check_split);
Datum split_exec_check_split(PG_FUNCTION_ARGS)
{
    const char *source = text_to_cstring(PG_GETARG_TEXT_PP(0));
    const ReturnSetInfo *result = (ReturnSetInfo *)fcinfo->resultinfo;
    List *eligibilities;
    ListCell *cell;

    check_privileges(plan_with_eligibilities(analyze_one_query(source), source, &eligibilities),
                     source);
    InitMaterializedSRF(fcinfo, 0);
    if (eligibilities == NIL)
        put_row(result,
                (AggregateEligibility){.refusal =
                                           "it has no aggregate, GROUP BY, DISTINCT or ORDER BY "
                                           "directly over a table's rows"},
                NULL, NULL);
    foreach (cell, eligibilities)
        put_eligibility(result, lfirst(cell));
    return (Datum)0;
}
