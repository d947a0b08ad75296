/*
 * The SQL functions split_exec.check_split and split_exec.would_split. Both plan a query without
 * running it. The first reports on each of its operations. The second sums that up, and reports an
 * error as its result, so that it can be called for a whole list of statements.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "funcapi.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "identity.h"
#include "planner/check.h"
#include "planner/hooks.h"
#include "planner/split_plan.h"
#include "planner/statement_text.h"
#include "planner/trial.h"
#include "siblings.h"

/* Starting the executor may evaluate parameters, to prune partitions. */
static ParamListInfo null_parameters(const Oid *types, int count)
{
    ParamListInfo parameters = makeParamList(count);

    for (int i = 0; i < count; i++)
        parameters->params[i] = (ParamExternData){.isnull = true, .ptype = types[i]};
    return parameters;
}

/* An error's position is in the argument, not in the statement that called us. */
static void point_into_text(void *text)
{
    int position = geterrposition();

    if (position > 0) {
        errposition(0);
        internalerrposition(position);
        internalerrquery(text);
    }
}

QueryDesc *start_for_check(char *text, Findings *findings)
{
    ErrorContextCallback callback = {error_context_stack, point_into_text, text};
    Oid *types;

    error_context_stack = &callback;

    StatementText statement = parse_statement_text(text);
    List *queries = analyze_statement_text(&statement, &types);

    if (list_length(queries) != 1 || linitial_node(Query, queries)->commandType == CMD_UTILITY)
        ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                        errmsg("cannot check a statement that a rule turns into several or none")));

    /* Otherwise pg_stat_statements could count the check as a call. */
    linitial_node(Query, queries)->queryId = 0;

    PlannedStmt *plan =
        plan_for_check(linitial(queries), statement.text, statement.cursor_options, findings);
    QueryDesc *query =
        CreateQueryDesc(plan, statement.text, GetActiveSnapshot(), InvalidSnapshot, None_Receiver,
                        null_parameters(types, statement.parameters), NULL, 0);

    ExecutorStart(query, EXEC_FLAG_EXPLAIN_ONLY);
    error_context_stack = callback.previous;
    return query;
}

void end_check(QueryDesc *query)
{
    ExecutorEnd(query);
    FreeQueryDesc(query);
}

static Diagnosis diagnose_text(char *text)
{
    Findings findings;
    QueryDesc *query = start_for_check(text, &findings);
    PlannedStmt *plan = query->plannedstmt;

    end_check(query);
    return diagnose_plan(plan, &findings, true);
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
    const char *terminal = eligibility->root ? terminal_name(eligibility->terminal) : NULL;
    const char *remark = eligibility->refusal ? NULL : reason_for(eligibility, true);
    ListCell *cell;

    if (eligibility->aggregates == NIL)
        put_row(result, (AggregateEligibility){.refusal = eligibility->refusal}, terminal, remark);
    foreach (cell, eligibility->aggregates) {
        AggregateEligibility aggregate = *(AggregateEligibility *)lfirst(cell);

        if (eligibility->clause_refusal && !aggregate.refusal)
            aggregate.refusal = eligibility->refusal;
        put_row(result, aggregate, terminal, remark);
    }
}

PG_FUNCTION_INFO_V1(split_exec_check_split);
Datum split_exec_check_split(PG_FUNCTION_ARGS)
{
    Diagnosis diagnosis = diagnose_text(text_to_cstring(PG_GETARG_TEXT_PP(0)));
    ListCell *cell;

    InitMaterializedSRF(fcinfo, 0);
    foreach (cell, diagnosis.eligibilities)
        put_eligibility((ReturnSetInfo *)fcinfo->resultinfo, lfirst(cell));
    return (Datum)0;
}

typedef struct Summary {
    char *text;
    Oid role; /* or InvalidOid for the current one */
    bool is_split;
    StringInfoData reasons;
} Summary;

/*
 * Planning may run functions that the statement's author wrote, so it gets the author's rights and
 * no way back to the caller's. The rollback restores the role and the settings.
 */
static void summarize(void *argument)
{
    Summary *summary = argument;
    ListCell *cell;

    if (OidIsValid(summary->role)) {
        check_can_set_role(GetUserId(), summary->role);
        switch_identity((Identity){summary->role, current_identity().security_context |
                                                      SECURITY_RESTRICTED_OPERATION});
    }

    Diagnosis diagnosis = diagnose_text(summary->text);

    summary->is_split = diagnosis.is_split;
    foreach (cell, diagnosis.unsplit) {
        const char *reason = reason_for(lfirst(cell), true);

        if (!strstr(summary->reasons.data, reason))
            appendStringInfo(&summary->reasons, "%s%s", summary->reasons.len ? "\n" : "", reason);
    }
}

PG_FUNCTION_INFO_V1(split_exec_would_split);
Datum split_exec_would_split(PG_FUNCTION_ARGS)
{
    TupleDesc columns;

    require_execute_on_sibling(fcinfo->flinfo->fn_oid, "check_split", list_make1_oid(TEXTOID));
    if (PG_ARGISNULL(0))
        PG_RETURN_NULL();
    get_call_result_type(fcinfo, NULL, &columns);

    Summary summary = {text_to_cstring(PG_GETARG_TEXT_PP(0)),
                       PG_ARGISNULL(1) ? InvalidOid : PG_GETARG_OID(1)};

    initStringInfo(&summary.reasons);

    const ErrorData *error = try_and_roll_back(summarize, &summary);
    const char *reason = error ? psprintf("not checked: %s", error->message) : summary.reasons.data;
    Datum values[] = {BoolGetDatum(summary.is_split), CStringGetTextDatum(reason)};
    bool nulls[] = {error != NULL, !*reason};

    return HeapTupleGetDatum(heap_form_tuple(BlessTupleDesc(columns), values, nulls));
}
