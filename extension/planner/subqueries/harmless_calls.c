/* The built-in operators, functions and aggregates that raise no error for their arguments. */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "planner/subqueries/harmless.h"
#include "planner/subqueries/magnitude.h"
#include "storage/speculate.h"

/* LIKE recurses at each percent sign. */
#define MAX_PATTERN_BYTES 256

static const char *const comparisons[] = {"=", "<>", "<", "<=", ">", ">=", NULL};
static const char *const never_failing_aggregates[] = {"count",   "bool_and", "bool_or", "every",
                                                       "bit_and", "bit_or",   "bit_xor", NULL};
static const char *const extremes[] = {"min", "max", NULL};
/* Of floats, intervals, money and numerics of any size, these can overflow. */
static const char *const sums[] = {"sum",    "avg",        "var_pop",     "var_samp", "variance",
                                   "stddev", "stddev_pop", "stddev_samp", NULL};

static bool is_one_of(const char *name, const char *const *names)
{
    while (*names && strcmp(name, *names) != 0)
        names++;
    return *names != NULL;
}

/* Comparing arrays, rows or ranges runs whatever code their elements' types have. */
static bool is_scalar_type(Oid type)
{
    type = getBaseType(type);
    return type_is_enum(type) || (type < FirstGenbkiObjectId && get_typtype(type) == TYPTYPE_BASE &&
                                  !type_is_array(type));
}

/* Where two collations conflict there is none, and the error comes only with the first row. */
static bool has_collation_for(Oid type, Oid collation)
{
    return OidIsValid(collation) || !type_is_collatable(type);
}

bool has_harmless_order(Node *key)
{
    return is_scalar_type(exprType(key)) && has_collation_for(exprType(key), exprCollation(key));
}

/* Their comparisons cannot fail, but PostgreSQL does not mark them all as leakproof. */
static bool compares_harmlessly(Oid type)
{
    return type == NUMERICOID || type == ANYENUMOID || type == DATEOID || type == TIMESTAMPOID ||
           type == TIMESTAMPTZOID;
}

static bool is_harmless_comparison(Oid comparison)
{
    Oid left;
    Oid right;

    op_input_types(comparison, &left, &right);
    return comparison < FirstGenbkiObjectId && compares_harmlessly(left) &&
           compares_harmlessly(right) && is_one_of(get_opname(comparison), comparisons);
}

static const Const *as_constant(const Node *node)
{
    return IsA(node, Const) && !((const Const *)node)->constisnull ? (const Const *)node : NULL;
}

/* A pattern must not end in its escape character. */
static bool is_harmless_pattern(const Const *constant, Oid collation)
{
    const char *pattern = constant ? TextDatumGetCString(constant->constvalue) : "\\";
    size_t length = strlen(pattern);

    return length <= MAX_PATTERN_BYTES && (length == 0 || pattern[length - 1] != '\\') &&
           get_collation_isdeterministic(collation);
}

static bool is_harmless_function(Oid function, const List *arguments, Oid collation,
                                 const Scope *scope)
{
    ListCell *cell;

    foreach (cell, arguments) {
        if (!has_collation_for(exprType(lfirst(cell)), collation))
            return false;
    }
    switch (function) {
    case F_ABS_NUMERIC:
    case F_JSONB_EXISTS:
    case F_JSONB_OBJECT_FIELD:
    case F_JSONB_OBJECT_FIELD_TEXT:
    case F_LENGTH_TEXT:
    case F_LOWER_TEXT:
    case F_NUMERIC_INT2:
    case F_NUMERIC_INT4:
    case F_NUMERIC_INT8:
    case F_TEXT_BPCHAR:
    case F_UPPER_TEXT:
        return true;
    case F_BPCHARLIKE:
    case F_BPCHARNLIKE:
    case F_TEXTICLIKE:
    case F_TEXTICNLIKE:
    case F_TEXTLIKE:
    case F_TEXTNLIKE:
        return is_harmless_pattern(as_constant(llast(arguments)), collation);
    case F_ROUND_NUMERIC:
    case F_ROUND_NUMERIC_INT4:
        return is_bounded_number(linitial(arguments), scope);
    case F_SUBSTR_TEXT_INT4_INT4:
    case F_SUBSTRING_TEXT_INT4_INT4:
        return as_constant(llast(arguments)) &&
               DatumGetInt32(as_constant(llast(arguments))->constvalue) >= 0;
    default:
        return function < FirstGenbkiObjectId && get_func_leakproof(function);
    }
}

static bool is_harmless_operator(Oid operator, const List * arguments, Oid collation,
                                 const Scope *scope)
{
    return is_harmless_comparison(operator) ||
           is_harmless_function(get_opcode(operator), arguments, collation, scope);
}

bool is_harmless_call(Node *call, const Scope *scope)
{
    const FuncExpr *function = (FuncExpr *)call;
    const ScalarArrayOpExpr *list = (ScalarArrayOpExpr *)call;
    const OpExpr *operation = (OpExpr *)call;

    if (IsA(call, FuncExpr))
        return is_harmless_function(function->funcid, function->args, function->inputcollid, scope);
    /* The array must not be taken for a pattern. */
    if (IsA(call, ScalarArrayOpExpr))
        return is_one_of(get_opname(list->opno), comparisons) && list->opno < FirstGenbkiObjectId &&
               is_harmless_operator(list->opno, list->args, list->inputcollid, scope);
    return is_harmless_operator(operation->opno, operation->args, operation->inputcollid, scope) ||
           (IsA(call, OpExpr) && is_safe_arithmetic(operation, scope));
}

bool is_harmless_aggregate(const Aggref *call, const Scope *scope)
{
    const char *name = call->aggfnoid < FirstGenbkiObjectId ? get_func_name(call->aggfnoid) : "";
    Node *input = call->args ? (Node *)linitial_node(TargetEntry, call->args)->expr : NULL;

    if (call->agglevelsup > 0 || call->aggorder ||
        (call->aggdistinct && !has_harmless_order(input)))
        return false;
    if (is_one_of(name, extremes))
        return has_harmless_order(input);
    if (is_one_of(name, sums))
        return is_bounded_number(input, scope);
    /* Bit strings fail if their lengths differ. */
    return is_one_of(name, never_failing_aggregates) && call->aggtype != BITOID;
}

/* The stable functions here depend only on the clock and the time zone. */
static bool may_vary(Oid function, void *unused)
{
    switch (function) {
    case F_DATE_TIMESTAMPTZ:
    case F_DATE_TRUNC_TEXT_TIMESTAMPTZ:
    case F_NOW:
    case F_TIMESTAMP_TIMESTAMPTZ:
    case F_TIMESTAMPTZ_DATE:
    case F_TIMESTAMPTZ_MI_INTERVAL:
    case F_TIMESTAMPTZ_PL_INTERVAL:
    case F_TIMESTAMPTZ_TIMESTAMP:
        return false;
    default:
        return func_volatile(function) != PROVOLATILE_IMMUTABLE;
    }
}

static bool is_not_constant(Node *node, void *unused)
{
    switch (nodeTag(node)) {
    case T_Const:
        return false;
    case T_SQLValueFunction:
        return exprType(node) == NAMEOID;
    case T_ArrayExpr:
    case T_FuncExpr:
    case T_List:
    case T_OpExpr:
    case T_RelabelType:
        return expression_returns_set(node) ||
               expression_tree_walker(node, is_not_constant, NULL) ||
               check_functions_in_node(node, may_vary, NULL);
    default:
        return true;
    }
}

static void evaluate(void *expression)
{
    evaluate_expr(expression, exprType(expression), exprTypmod(expression),
                  exprCollation(expression));
}

bool is_harmless_constant(Node *expression)
{
    return !is_not_constant(expression, NULL) && may_speculate((Expr *)expression) &&
           speculate(evaluate, copyObject(expression));
}
