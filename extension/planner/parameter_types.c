/*
 * Finds types for a statement's parameters by hill climbing. PostgreSQL infers a parameter's type
 * as it would a quoted constant's, so inference fails only where the constant was a number or a
 * boolean. One parameter at a time is given such a type, and keeps it if analysis then gets
 * further.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "parser/parse_param.h"
#include "parser/parse_type.h"
#include "tcop/tcopprot.h"

#include "planner/statement_text.h"
#include "planner/trial.h"

#define MAX_ATTEMPTS 1000

/* One parse analysis. */
typedef struct Attempt {
    StatementText *statement;
    const Oid *given; /* InvalidOid for a type that is to be inferred */
    Oid *inferred;
    int count;
    int *met; /* the parameters' places, in the order in which analysis first met them */
    int met_count;
    int references; /* to columns and parameters, that it got to */
    int sqlstate;   /* 0 for success */
    ParseParamRefHook make_parameter;
} Attempt;

/* PostgreSQL's own hooks have the parser's slot for such state. */
static Attempt *running;

static Node *count_column(ParseState *state, ColumnRef *column)
{
    running->references++;
    return NULL;
}

static Node *count_parameter(ParseState *state, ParamRef *parameter)
{
    int place = parameter->number - 1;

    running->references++;
    if (place >= 0 && place < running->statement->parameters && !running->inferred[place])
        running->met[running->met_count++] = place;
    return running->make_parameter(state, parameter);
}

static void set_hooks(ParseState *state, void *argument)
{
    Attempt *attempt = argument;

    setup_parse_variable_parameters(state, &attempt->inferred, &attempt->count);
    attempt->make_parameter = state->p_paramref_hook;
    state->p_paramref_hook = count_parameter;
    state->p_pre_columnref_hook = count_column;
}

static void analyze(void *argument)
{
    Attempt *attempt = argument;

    pg_analyze_and_rewrite_withcb(statement_with_parameters(attempt->statement),
                                  attempt->statement->text, set_hooks, attempt, NULL);
}

static void run_attempt(Attempt *attempt)
{
    Attempt *outer = running;

    CHECK_FOR_INTERRUPTS();
    memcpy(attempt->inferred, attempt->given, attempt->count * sizeof(Oid));
    attempt->met_count = attempt->references = 0;
    running = attempt;

    ErrorData *error = try_and_roll_back(analyze, attempt);

    running = outer;
    attempt->sqlstate = error ? error->sqlerrcode : 0;
    if (error)
        FreeErrorData(error);
}

static bool is_about_keys(int sqlstate)
{
    return sqlstate == ERRCODE_GROUPING_ERROR || sqlstate == ERRCODE_INVALID_COLUMN_REFERENCE;
}

static bool is_about_types(int sqlstate)
{
    return sqlstate == ERRCODE_AMBIGUOUS_FUNCTION || sqlstate == ERRCODE_UNDEFINED_FUNCTION ||
           sqlstate == ERRCODE_DATATYPE_MISMATCH || sqlstate == ERRCODE_CANNOT_COERCE ||
           sqlstate == ERRCODE_AMBIGUOUS_PARAMETER || sqlstate == ERRCODE_INDETERMINATE_DATATYPE;
}

/* The last parameters before the error are the likeliest cause. Returns whether it got further. */
static bool improve(Attempt *attempt, Oid *given, int *attempts_left)
{
    static const Oid guesses[] = {INT4OID, NUMERICOID, BOOLOID};
    int references = attempt->references;
    int suspect_count = attempt->met_count;
    int *suspects =
        memcpy(palloc(suspect_count * sizeof(int)), attempt->met, suspect_count * sizeof(int));

    for (size_t guess = 0; guess < lengthof(guesses); guess++) {
        for (int i = suspect_count - 1; i >= 0 && --*attempts_left >= 0; i--) {
            given[suspects[i]] = guesses[guess];
            run_attempt(attempt);
            if (!attempt->sqlstate || is_about_keys(attempt->sqlstate) ||
                attempt->references > references)
                return true;
            given[suspects[i]] = InvalidOid;
        }
    }
    return false;
}

/* If nothing works, the types are the best so far, with which the caller meets the error. */
static void find_types(StatementText *statement, Oid *types)
{
    int count = statement->parameters;
    Attempt attempt = {statement, types, palloc(count * sizeof(Oid)), count,
                       palloc(count * sizeof(int))};
    int attempts_left = MAX_ATTEMPTS;
    bool has_matched_keys = false;

    run_attempt(&attempt);
    while (attempt.sqlstate) {
        if (is_about_keys(attempt.sqlstate) && !has_matched_keys) {
            match_group_keys(statement);
            has_matched_keys = true;
            run_attempt(&attempt);
        } else if (!is_about_types(attempt.sqlstate) || !improve(&attempt, types, &attempts_left)) {
            return;
        }
    }
    /* Nothing decides the type in count($1), or of a number that the text skips. */
    for (int i = 0; i < count; i++)
        types[i] = attempt.inferred[i] && attempt.inferred[i] != UNKNOWNOID ? attempt.inferred[i]
                                                                            : INT4OID;
}

List *analyze_statement_text(StatementText *statement, Oid **types)
{
    int count = statement->parameters;
    ListCell *cell;

    *types = palloc0(count * sizeof **types);
    foreach (cell, statement->declared_types)
        (*types)[foreach_current_index(cell)] = typenameTypeId(NULL, lfirst(cell));
    if (count)
        find_types(statement, *types);
    return pg_analyze_and_rewrite_varparams(statement_with_parameters(statement), statement->text,
                                            types, &count, NULL);
}
