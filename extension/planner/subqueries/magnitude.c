/*
 * Range analysis. A magnitude is an upper bound on the decimal logarithm of a number's absolute
 * value, or infinity if none is known. So a numeric without a declared precision has none.
 */
#include "postgres.h"

#include <math.h>

#include "access/transam.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "utils/fmgroids.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"

#include "planner/subqueries/magnitude.h"

/* A numeric overflows at 131,072 digits. */
#define MAX_NUMERIC_MAGNITUDE 10000.0
/* No query lives to aggregate more rows. */
#define ROW_COUNT_MAGNITUDE 15.0
/* Covers the rounding of the logarithms. */
#define MARGIN 0.001

static double magnitude_of(Node *node, const Scope *scope);

static bool is_exact_number(Oid type)
{
    return type == INT2OID || type == INT4OID || type == INT8OID || type == NUMERICOID;
}

/* A numeric's modifier has its precision in the upper half, and a signed scale in 11 lower bits. */
static double magnitude_of_type(Oid type, int32 modifier)
{
    type = getBaseTypeAndTypmod(type, &modifier);
    if (type == NUMERICOID && modifier >= VARHDRSZ) {
        int32 bits = modifier - VARHDRSZ;

        return (bits >> 16) - (((bits & 0x7ff) ^ 0x400) - 0x400);
    }
    return type == INT2OID   ? log10(-(double)PG_INT16_MIN)
           : type == INT4OID ? log10(-(double)PG_INT32_MIN)
           : type == INT8OID ? log10(-(double)PG_INT64_MIN)
                             : INFINITY;
}

static bool is_widening_cast(const Node *node)
{
    Oid function = IsA(node, FuncExpr) ? ((const FuncExpr *)node)->funcid : InvalidOid;

    return function == F_INT4_INT2 || function == F_INT8_INT2 || function == F_INT8_INT4 ||
           function == F_NUMERIC_INT2 || function == F_NUMERIC_INT4 || function == F_NUMERIC_INT8;
}

/* NaN for anything but a constant number. */
static double constant_value(const Node *node)
{
    const Const *constant = (const Const *)node;

    if (is_widening_cast(node))
        return constant_value(linitial(((const FuncExpr *)node)->args));
    if (!IsA(node, Const) || constant->constisnull)
        return NAN;
    switch (constant->consttype) {
    case INT2OID:
        return DatumGetInt16(constant->constvalue);
    case INT4OID:
        return DatumGetInt32(constant->constvalue);
    case INT8OID:
        return (double)DatumGetInt64(constant->constvalue);
    case NUMERICOID:
        return strtod(DatumGetCString(DirectFunctionCall1(numeric_out, constant->constvalue)),
                      NULL);
    default:
        return NAN;
    }
}

static double largest_of(const List *expressions, const Scope *scope)
{
    double largest = 0;
    ListCell *cell;

    foreach (cell, expressions)
        largest = fmax(largest, magnitude_of(lfirst(cell), scope));
    return largest;
}

static double magnitude_of_column(const Var *column, const Scope *scope)
{
    List *origins = column_origins(column, scope);
    double largest = origins ? 0 : INFINITY;
    ListCell *cell;

    foreach (cell, origins) {
        const Origin *origin = lfirst(cell);

        largest = fmax(largest, magnitude_of(origin->expression, origin->scope));
    }
    return largest;
}

static double magnitude_of_aggregate(const Aggref *call, const Scope *scope)
{
    const char *name = call->aggfnoid < FirstGenbkiObjectId ? get_func_name(call->aggfnoid) : "";

    if (strcmp(name, "count") == 0)
        return ROW_COUNT_MAGNITUDE;

    double input = call->args
                       ? magnitude_of((Node *)linitial_node(TargetEntry, call->args)->expr, scope)
                       : INFINITY;

    if (strcmp(name, "sum") == 0)
        return input + ROW_COUNT_MAGNITUDE;
    if (strcmp(name, "avg") == 0 || strcmp(name, "min") == 0 || strcmp(name, "max") == 0)
        return input + MARGIN;
    return strncmp(name, "stddev", strlen("stddev")) == 0 ? input + 1 : INFINITY;
}

/* Infinite also if the operation may divide by zero. */
static double magnitude_of_operation(const OpExpr *operation, const Scope *scope)
{
    Node *left = linitial(operation->args);
    Node *right = llast(operation->args);

    if (operation->opno >= FirstGenbkiObjectId || !is_exact_number(getBaseType(exprType(left))) ||
        !is_exact_number(getBaseType(exprType(right))))
        return INFINITY;

    const char *name = get_opname(operation->opno);
    double divisor = fabs(constant_value(right));

    if (strcmp(name, "+") == 0 || strcmp(name, "-") == 0)
        return largest_of(operation->args, scope) + log10(2);
    if (strcmp(name, "*") == 0)
        return magnitude_of(left, scope) + magnitude_of(right, scope);
    if (strcmp(name, "/") == 0 && isnormal(divisor))
        return fmax(magnitude_of(left, scope) - log10(divisor), 0) + MARGIN;
    return strcmp(name, "%") == 0 && isnormal(divisor) && is_bounded_number(left, scope)
               ? log10(divisor)
               : INFINITY;
}

static double magnitude_of_case(const CaseExpr *choice, const Scope *scope)
{
    List *results = list_make1(choice->defresult);
    ListCell *cell;

    foreach (cell, choice->args)
        results = lappend(results, lfirst_node(CaseWhen, cell)->result);
    return largest_of(results, scope);
}

static double magnitude_of_call(const FuncExpr *call, const Scope *scope)
{
    if (call->funcid == F_ROUND_NUMERIC || call->funcid == F_ROUND_NUMERIC_INT4)
        return magnitude_of(linitial(call->args), scope) + 1;
    return call->funcid == F_ABS_NUMERIC || is_widening_cast((const Node *)call)
               ? magnitude_of(linitial(call->args), scope)
               : INFINITY;
}

static double magnitude_of_subquery(const SubLink *link, const Scope *scope)
{
    const Scope *inner = enter_query(castNode(Query, link->subselect), scope);

    return inner->query->setOperations
               ? INFINITY
               : magnitude_of((Node *)linitial_node(TargetEntry, inner->query->targetList)->expr,
                              inner);
}

static double magnitude_by_form(Node *node, const Scope *scope)
{
    switch (nodeTag(node)) {
    case T_Aggref:
        return magnitude_of_aggregate((Aggref *)node, scope);
    case T_CaseExpr:
        return magnitude_of_case((CaseExpr *)node, scope);
    case T_CoalesceExpr:
        return largest_of(((CoalesceExpr *)node)->args, scope);
    case T_Const:
        return ((Const *)node)->constisnull ? 0 : log10(fabs(constant_value(node)));
    case T_FuncExpr:
        return magnitude_of_call((FuncExpr *)node, scope);
    case T_OpExpr:
        return magnitude_of_operation((OpExpr *)node, scope);
    case T_RelabelType:
        return magnitude_of((Node *)((RelabelType *)node)->arg, scope);
    case T_SubLink:
        return magnitude_of_subquery((SubLink *)node, scope);
    case T_Var:
        return magnitude_of_column((Var *)node, scope);
    default:
        return INFINITY;
    }
}

static double magnitude_of(Node *node, const Scope *scope)
{
    if (!take_step(scope) || !is_exact_number(getBaseType(exprType(node))))
        return INFINITY;

    /* Of a NaN and another argument, fmin returns the other. */
    return fmax(0, fmin(magnitude_of_type(exprType(node), exprTypmod(node)),
                        magnitude_by_form(node, scope)));
}

bool is_bounded_number(Node *expression, const Scope *scope)
{
    return magnitude_of(expression, scope) < MAX_NUMERIC_MAGNITUDE;
}

bool is_safe_arithmetic(const OpExpr *operation, const Scope *scope)
{
    Oid type = operation->opresulttype;
    double limit = fmin(magnitude_of_type(type, -1), MAX_NUMERIC_MAGNITUDE);

    return is_exact_number(type) && magnitude_of_operation(operation, scope) + MARGIN < limit;
}
