/*
 * Decides what to keep from the arms where a column is mostly toasted. To give them the column, the
 * backend must detoast and copy every value. PostgreSQL's own functions often need only a value's
 * length or its first bytes, and a computed column is made only for the rows that reach it.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "mb/pg_wchar.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "planner/compile/operand.h"
#include "planner/node_kinds.h"
#include "storage/speculate.h"

/* Where more of a build side's rows are matched, finding out which is not worth a pass. */
#define FEW_MATCHED_SHARE 0.5
#define SHORT_PATTERN_BYTES 32

typedef struct ToastSearch {
    const SplitPlan *plan;
    int percent; /* the greatest so far */
} ToastSearch;

/* Finds the columns whose values the node hands on as they are stored. */
static bool find_passed_columns(Node *node, ToastSearch *search)
{
    if (!node)
        return false;
    if (IsA(node, Var))
        search->percent = Max(search->percent, toast_percent(search->plan, (Var *)node));
    if (IsA(node, CaseWhen))
        return find_passed_columns((Node *)((CaseWhen *)node)->result, search);
    if (IsA(node, CaseExpr))
        return find_passed_columns((Node *)((CaseExpr *)node)->args, search) ||
               find_passed_columns((Node *)((CaseExpr *)node)->defresult, search);
    return (IsA(node, List) || IsA(node, RelabelType) || IsA(node, CoalesceExpr) ||
            IsA(node, NullIfExpr)) &&
           expression_tree_walker(node, find_passed_columns, search);
}

/* The function of a call or an operator; 0 for any other node. */
static Oid function_of(const Expr *expression)
{
    switch (nodeTag(expression)) {
    case T_FuncExpr:
        return ((const FuncExpr *)expression)->funcid;
    case T_DistinctExpr:
    case T_OpExpr:
        return get_opcode(((const OpExpr *)expression)->opno);
    case T_ScalarArrayOpExpr:
        return get_opcode(((const ScalarArrayOpExpr *)expression)->opno);
    default:
        return InvalidOid;
    }
}

bool reads_part_of_value(const Expr *expression)
{
    switch (function_of(expression)) {
    case F_BYTEAEQ:
    case F_BYTEANE:
    case F_LENGTH_BYTEA:
    case F_OCTET_LENGTH_BPCHAR:
    case F_OCTET_LENGTH_BYTEA:
    case F_OCTET_LENGTH_TEXT:
    case F_STARTS_WITH:
    case F_SUBSTR_TEXT_INT4_INT4:
    case F_SUBSTRING_TEXT_INT4_INT4:
    case F_TEXTEQ:
    case F_TEXTNE:
        return true;
    case F_CHAR_LENGTH_TEXT:
    case F_CHARACTER_LENGTH_TEXT:
    case F_LENGTH_TEXT:
        return pg_database_encoding_max_length() == 1;
    default:
        return IsA(expression, NullTest);
    }
}

/* PostgreSQL's LIKE answers no cancel, and may take the text's length times the pattern's. */
static bool is_long_search(const Expr *expression)
{
    Oid function = function_of(expression);

    if (function != F_TEXTLIKE && function != F_TEXTNLIKE && function != F_TEXTICLIKE &&
        function != F_TEXTICNLIKE)
        return false;

    const Const *pattern =
        IsA(expression, OpExpr) ? lsecond(((const OpExpr *)expression)->args) : NULL;

    return !pattern || !IsA(pattern, Const) ||
           (!pattern->constisnull &&
            toast_raw_datum_size(pattern->constvalue) > SHORT_PATTERN_BYTES);
}

static bool backend_may_compute(const Builder *builder, Expr *expression)
{
    unsigned sides = expression_sides(expression);

    return builder->side != RECORD_SIDE && sides == 1U << builder->side &&
           (!(builder->nullable_sides & sides) || is_null_for_null_columns(expression)) &&
           may_speculate(expression);
}

bool spares_detoasting(const Builder *builder, Expr *expression)
{
    ToastSearch search = {builder->compilation->plan};

    /* Whether a column is NULL is decoded without the backend. */
    if (IsA(expression, NullTest)
            ? IsA(((NullTest *)expression)->arg, Var)
            : !IsA(expression, FuncExpr) && !IsA(expression, OpExpr) &&
                  !IsA(expression, DistinctExpr) && !IsA(expression, ScalarArrayOpExpr))
        return false;
    expression_tree_walker((Node *)expression, find_passed_columns, &search);

    /* Short of heavy toasting, the cache keeps the text, and later searches run in the arms. */
    return search.percent >= SOME_TOAST_PERCENT &&
           (search.percent >= HEAVY_TOAST_PERCENT || builder->guards ||
            reads_part_of_value(expression)) &&
           !is_long_search(expression) && backend_may_compute(builder, expression);
}

bool reads_toasted_column(const Builder *builder, Expr *expression)
{
    ListCell *cell;

    foreach (cell, pull_var_clause((Node *)expression, 0)) {
        if (toast_percent(builder->compilation->plan, lfirst(cell)) >= SOME_TOAST_PERCENT)
            return true;
    }
    return false;
}

bool detoasts_for_few_matches(const Builder *builder, Expr *expression, int side)
{
    const SplitPlan *plan = builder->compilation->plan;
    double matched =
        plan_side(plan, side)->match_chance * plan_side(plan, PROBE_SIDE)->filtered_rows;

    return matched < FEW_MATCHED_SHARE && !plan_side(plan, PROBE_SIDE)->child &&
           !hash_join_marks_matches(plan_side(plan, side)->kind) &&
           reads_toasted_column(builder, expression) && !reads_part_of_value(expression);
}
