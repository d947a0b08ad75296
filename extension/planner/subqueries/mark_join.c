/*
 * Decorrelates EXISTS and IN where a semijoin will not do: under OR or NOT, or as a value. Each
 * becomes a mark join: a left join to the subquery's distinct keys, which marks the rows that
 * match.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteManip.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "planner/subqueries/build.h"
#include "planner/subqueries/correlation.h"
#include "planner/subqueries/forms.h"
#include "planner/subqueries/harmless.h"

/* The equalities are strict, so a key that has matched is not NULL. */
static Expr *join_for_match(Query *outer, const Correlation *correlation)
{
    return null_test(linitial(join_groups(outer, correlation, NIL)), IS_NOT_NULL);
}

Expr *join_exists(const SubLink *link, const Scope *scope)
{
    const Scope *subquery = enter_query(castNode(Query, link->subselect), scope);
    Correlation correlation;

    if (!exists_if_rows_do(subquery->query) || !has_harmless_rows(subquery) ||
        !separate_correlation(subquery, &correlation) || !correlation.keys)
        return NULL;
    return join_for_match(scope->query, &correlation);
}

static Node *fill_in_outputs(Node *node, List *outputs)
{
    const Param *parameter = (Param *)node;

    if (node && IsA(node, Param) && parameter->paramkind == PARAM_SUBLINK)
        return (Node *)copyObject(get_tle_by_resno(outputs, (AttrNumber)parameter->paramid)->expr);
    return expression_tree_mutator(node, fill_in_outputs, outputs);
}

/* IN's equalities, as the subquery's WHERE would have them; NIL if there are none. */
static List *equalities_of(const SubLink *link, const Query *subquery)
{
    Node *test = copyObject(link->testexpr);

    if (checkExprHasSubLink(test))
        return NIL;
    IncrementVarSublevelsUp(test, 1, 0);
    test = fill_in_outputs(test, subquery->targetList);
    if (link->subLinkType == ANY_SUBLINK)
        return make_ands_implicit((Expr *)test);

    OpExpr *comparison = (OpExpr *)test;

    if (!IsA(test, OpExpr) || !OidIsValid(get_negator(comparison->opno)))
        return NIL;
    comparison->opno = get_negator(comparison->opno);
    comparison->opfuncid = get_opcode(comparison->opno);
    return list_make1(comparison);
}

/*
 * Without a match, x IN (SELECT y ...) is NULL if there are rows, and x or some y is NULL. A second
 * join, on the keys but for x = y, gives bool_or(y IS NULL), which is NULL if there are none.
 */
static Expr *join_for_unknown(Query *outer, Correlation correlation)
{
    const CorrelationKey *test = llast(correlation.keys);
    Expr *tested = list_nth(test->equality->args, 1 - test->inner_operand);

    correlation.keys = list_delete_last(list_copy(correlation.keys));

    Expr *has_null = llast(join_groups(
        outer, &correlation,
        list_make1(aggregate_call(F_BOOL_OR, BOOLOID, null_test(test->inner, IS_NULL)))));

    return make_andclause(
        list_make3(null_test(has_null, IS_NOT_NULL),
                   make_orclause(list_make2(has_null, null_test(tested, IS_NULL))),
                   makeBoolConst(false, true)));
}

Expr *join_in(const SubLink *link, const Scope *scope, UnknownResult unknown)
{
    Query *query = castNode(Query, link->subselect);
    bool is_plain = has_plain_rows(query) && !query->distinctClause && !query->sortClause &&
                    !query->limitCount && !query->limitOffset;
    const Scope *subquery = enter_query(is_plain ? query : select_all_from(query), scope);
    List *equalities = equalities_of(link, subquery->query);
    Correlation correlation;
    ListCell *cell;

    if (!equalities || (unknown == UNKNOWN_IS_KEPT && list_length(equalities) > 1) ||
        !is_harmless((Node *)equalities, subquery) || !has_harmless_rows(subquery) ||
        !separate_correlation(subquery, &correlation))
        return NULL;
    foreach (cell, equalities) {
        if (!add_correlation_key(&correlation, lfirst(cell), subquery))
            return NULL;
    }

    Expr *is_in = join_for_match(scope->query, &correlation);

    if (unknown == UNKNOWN_IS_KEPT) {
        count_cte_references_again(subquery);
        is_in = make_orclause(list_make2(is_in, join_for_unknown(scope->query, correlation)));
    }
    return link->subLinkType == ALL_SUBLINK ? make_notclause(is_in) : is_in;
}
