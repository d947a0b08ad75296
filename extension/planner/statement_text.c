/*
 * The grammar takes a string wherever pg_stat_statements has put a parameter. So each is parsed as
 * an empty string at the same place, a placeholder, which later becomes a parameter again.
 */
#include "postgres.h"

#include <ctype.h>

#include "catalog/namespace.h"
#include "common/keywords.h"
#include "nodes/nodeFuncs.h"
#include "parser/scanner.h"
#include "tcop/tcopprot.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "planner/statement_text.h"

/* Far above any list of constants, and small enough for an array with an entry for each. */
#define MAX_PARAMETERS 1000000
#define TYPICAL_LIMIT 10

/* 0 unless a parameter starts there. */
static int parameter_at(const char *text, int location)
{
    if (location < 0 || text[location] != '$' || !isdigit((unsigned char)text[location + 1]))
        return 0;

    long number = strtol(text + location + 1, NULL, 10);

    if (number < 1 || number > MAX_PARAMETERS)
        ereport(ERROR, (errcode(ERRCODE_UNDEFINED_PARAMETER),
                        errmsg("there is no parameter $%ld", number)));
    return (int)number;
}

/* A string cannot be subscripted, so $1[2] and $1.field stay as they are. */
static char *with_placeholders(StatementText *statement)
{
    char *changed = pstrdup(statement->text);
    core_yy_extra_type state;
    core_yyscan_t scanner = scanner_init(statement->text, &state, &ScanKeywords, ScanKeywordTokens);
    core_YYSTYPE value;
    YYLTYPE location;

    state.escape_string_warning = false;
    while (core_yylex(&value, &location, scanner)) {
        int number = parameter_at(statement->text, location);

        if (!number)
            continue;

        char *token = changed + location;
        size_t length = 1 + strspn(token + 1, "0123456789");
        char next = token[length + strspn(token + length, " \t\r\n")];

        statement->parameters = Max(statement->parameters, number);
        if (next != '[' && next != '.') {
            memset(token, ' ', length);
            token[0] = token[1] = '\'';
        }
    }
    scanner_finish(scanner);
    return changed;
}

static bool is_placeholder(const StatementText *statement, const Node *node)
{
    const A_Const *constant = (const A_Const *)node;

    return node && IsA(node, A_Const) && !constant->isnull && IsA(&constant->val, String) &&
           !*constant->val.sval.sval && parameter_at(statement->text, constant->location);
}

static void assume_true(const StatementText *statement, Node *condition)
{
    const A_Expr *test = (A_Expr *)condition;

    if (is_placeholder(statement, condition))
        ((A_Const *)condition)->val.boolval = *makeBoolean(true);
    else if (condition && IsA(condition, A_Expr) && test->kind == AEXPR_OP &&
             strcmp(strVal(llast(test->name)), "=") == 0 &&
             is_placeholder(statement, test->lexpr) && is_placeholder(statement, test->rexpr))
        ((A_Const *)test->lexpr)->val.ival = ((A_Const *)test->rexpr)->val.ival = *makeInteger(1);
}

static void assume_few_rows(const StatementText *statement, Node *count)
{
    if (is_placeholder(statement, count))
        ((A_Const *)count)->val.ival = *makeInteger(TYPICAL_LIMIT);
}

/*
 * Puts a constant where a parameter would mislead. The planner drops ON true and WHERE 1 = 1, but
 * must test their parameters once for the whole join, which is refused. It takes an unknown LIMIT
 * or OFFSET to be a tenth of all rows.
 */
static bool restore_constants(Node *node, StatementText *statement)
{
    const FuncCall *call = (FuncCall *)node;
    ListCell *cell;

    if (!node)
        return false;
    if (IsA(node, JoinExpr))
        assume_true(statement, ((JoinExpr *)node)->quals);
    if (IsA(node, SelectStmt)) {
        assume_true(statement, ((SelectStmt *)node)->whereClause);
        assume_few_rows(statement, ((SelectStmt *)node)->limitCount);
        assume_few_rows(statement, ((SelectStmt *)node)->limitOffset);
    }
    foreach (cell, is_andclause(node) ? ((BoolExpr *)node)->args : NIL)
        assume_true(statement, lfirst(cell));
    if (IsA(node, FuncCall) && call->funcformat == COERCE_SQL_SYNTAX &&
        strcmp(strVal(llast(call->funcname)), "extract") == 0 &&
        is_placeholder(statement, linitial(call->args)))
        linitial_node(A_Const, call->args)->val.sval.sval = "epoch";
    if (is_placeholder(statement, json_table_path(node)))
        ((A_Const *)json_table_path(node))->val.sval.sval = "$";
    return raw_expression_tree_walker(node, restore_constants, statement);
}

static Node *query_within(StatementText *statement, Node *node)
{
    switch (node ? nodeTag(node) : T_Invalid) {
    case T_SelectStmt:
        for (SelectStmt *select = (SelectStmt *)node; select; select = select->larg)
            select->intoClause = NULL;
        return node;
    case T_DeleteStmt:
    case T_InsertStmt:
    case T_MergeStmt:
    case T_UpdateStmt:
        return node;
    case T_CopyStmt:
        return query_within(statement, ((CopyStmt *)node)->query);
    case T_CreateTableAsStmt:
        return query_within(statement, ((CreateTableAsStmt *)node)->query);
    case T_DeclareCursorStmt:
        statement->cursor_options = ((DeclareCursorStmt *)node)->options;
        return query_within(statement, ((DeclareCursorStmt *)node)->query);
    case T_ExplainStmt:
        return query_within(statement, ((ExplainStmt *)node)->query);
    case T_PrepareStmt:
        statement->declared_types = ((PrepareStmt *)node)->argtypes;
        return query_within(statement, ((PrepareStmt *)node)->query);
    default:
        ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                        errmsg("cannot check anything but a single query"),
                        errhint("Pass one SELECT, INSERT, UPDATE, DELETE or MERGE statement.")));
    }
}

static const char *definition_of(const RefreshMatViewStmt *refresh)
{
    Oid view = RangeVarGetRelid(refresh->relation, AccessShareLock, false);

    if (get_rel_relkind(view) != RELKIND_MATVIEW)
        ereport(ERROR, (errcode(ERRCODE_WRONG_OBJECT_TYPE),
                        errmsg("\"%s\" is not a materialized view", get_rel_name(view))));
    return TextDatumGetCString(DirectFunctionCall1(pg_get_viewdef, ObjectIdGetDatum(view)));
}

StatementText parse_statement_text(const char *text)
{
    StatementText statement = {text, .cursor_options = CURSOR_OPT_PARALLEL_OK};
    List *statements = pg_parse_query(with_placeholders(&statement));
    Node *only = list_length(statements) == 1 ? linitial_node(RawStmt, statements)->stmt : NULL;

    if (only && IsA(only, RefreshMatViewStmt))
        return parse_statement_text(definition_of((RefreshMatViewStmt *)only));
    only = query_within(&statement, only);
    restore_constants(only, &statement);
    statement.raw = linitial(statements);
    statement.raw->stmt = only;
    statement.parameters = Max(statement.parameters, list_length(statement.declared_types));
    return statement;
}

/* PostgreSQL has no mutator for raw parse trees, so the node is overwritten. */
static bool restore_parameters(Node *node, const StatementText *statement)
{
    StaticAssertStmt(sizeof(ParamRef) <= sizeof(A_Const), "a parameter fits in a constant");

    if (!is_placeholder(statement, node))
        return raw_expression_tree_walker(node, restore_parameters, (void *)statement);

    int location = ((A_Const *)node)->location;

    *(ParamRef *)node = (ParamRef){T_ParamRef, parameter_at(statement->text, location), location};
    return false;
}

RawStmt *statement_with_parameters(const StatementText *statement)
{
    RawStmt *copy = copyObject(statement->raw);

    restore_parameters(copy->stmt, statement);
    return copy;
}

static bool list_constants(Node *node, List **constants)
{
    if (node && IsA(node, A_Const))
        *constants = lappend(*constants, node);
    return raw_expression_tree_walker(node, list_constants, constants);
}

static List *constants_of(Node *expression)
{
    List *constants = NIL;

    list_constants(expression, &constants);
    return constants;
}

typedef struct KeyMatch {
    const StatementText *statement;
    Node *key;
} KeyMatch;

static Node *take_constants_of_key(Node *expression, const KeyMatch *match)
{
    List *own = constants_of(expression);
    List *keys = constants_of(match->key);
    ListCell *one;
    ListCell *other;

    forboth (one, own, other, keys) {
        if (is_placeholder(match->statement, lfirst(one)) ||
            is_placeholder(match->statement, lfirst(other)))
            *(A_Const *)lfirst(one) = *(A_Const *)lfirst(other);
    }
    return expression;
}

static bool match_key(Node *node, KeyMatch *match)
{
    if (!node || node == match->key)
        return false;
    if (nodeTag(node) != nodeTag(match->key) ||
        !equal(take_constants_of_key(copyObject(node), match), match->key))
        return raw_expression_tree_walker(node, match_key, match);
    take_constants_of_key(node, match);
    return false;
}

/* A key may be given by the number or the name of an output. */
static Node *expression_of_key(const SelectStmt *select, Node *key)
{
    const A_Const *number = (A_Const *)key;
    Node *name = IsA(key, ColumnRef) ? linitial(((ColumnRef *)key)->fields) : NULL;
    ListCell *cell;

    foreach (cell, select->targetList) {
        const ResTarget *output = lfirst(cell);

        if ((IsA(key, A_Const) && !number->isnull && IsA(&number->val, Integer) &&
             intVal(&number->val) == foreach_current_index(cell) + 1) ||
            (name && IsA(name, String) && output->name && strcmp(strVal(name), output->name) == 0))
            return output->val;
    }
    return key;
}

static void match_keys(const StatementText *statement, SelectStmt *select, const List *keys)
{
    ListCell *cell;

    foreach (cell, keys) {
        Node *key = lfirst(cell);

        if (!key)
            continue;
        if (IsA(key, GroupingSet) || IsA(key, RowExpr)) {
            match_keys(statement, select,
                       IsA(key, RowExpr) ? ((RowExpr *)key)->args : ((GroupingSet *)key)->content);
            continue;
        }

        KeyMatch match = {
            statement, expression_of_key(select, IsA(key, SortBy) ? ((SortBy *)key)->node : key)};

        if (!IsA(match.key, A_Const) && constants_of(match.key))
            match_key((Node *)list_make5(select->targetList, select->havingClause,
                                         select->sortClause, select->windowClause,
                                         list_make2(select->distinctClause, select->groupClause)),
                      &match);
    }
}

static bool match_keys_below(Node *node, const StatementText *statement)
{
    SelectStmt *select = (SelectStmt *)node;

    if (node && IsA(node, SelectStmt)) {
        if (select->distinctClause)
            match_keys(statement, select,
                       list_concat_copy(select->distinctClause, select->sortClause));
        match_keys(statement, select, select->groupClause);
    }
    return raw_expression_tree_walker(node, match_keys_below, (void *)statement);
}

void match_group_keys(StatementText *statement)
{
    match_keys_below(statement->raw->stmt, statement);
}
