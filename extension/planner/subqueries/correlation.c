/* Takes a subquery's correlation out of its WHERE, and makes it the condition of a join. */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/paths.h"
#include "rewrite/rewriteManip.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "compat.h"
#include "planner/subqueries/build.h"
#include "planner/subqueries/correlation.h"

bool has_plain_rows(const Query *query)
{
    return !query->setOperations && !is_grouped(query) && !query->hasWindowFuncs &&
           !query->hasTargetSRFs;
}

/* The parser casts a small number to bigint. */
bool has_no_limit_on_first_row(const Query *query)
{
    const Const *count = (Const *)strip_implicit_coercions(query->limitCount);

    return !query->limitOffset &&
           (!count || (IsA(count, Const) && count->consttype == INT4OID && !count->constisnull &&
                       DatumGetInt32(count->constvalue) > 0));
}

bool exists_if_rows_do(const Query *query)
{
    return has_plain_rows(query) && has_no_limit_on_first_row(query);
}

bool reads_outer_column(Node *node, const Scope *scope, int levels)
{
    for (scope = scope_above(scope, levels); scope; scope = scope->outer, levels++) {
        if (contain_vars_of_level(node, levels))
            return true;
    }
    return false;
}

static bool is_inner_value(Node *node, const Scope *subquery)
{
    return contain_vars_of_level(node, 0) && !reads_outer_column(node, subquery, 1);
}

static bool is_outer_value(Node *node, const Scope *subquery)
{
    return contain_vars_of_level(node, 1) && !contain_vars_of_level(node, 0) &&
           !reads_outer_column(node, subquery, 2) && !checkExprHasSubLink(node);
}

static Node *in_outer_query(Node *node)
{
    Node *copy = copyObject(node);

    IncrementVarSublevelsUp(copy, -1, 1);
    return copy;
}

/*
 * The inner type's own equality must be of the operator's family. Then an outer value, even of
 * another type, equals all of one group's values and none of another's.
 */
bool add_correlation_key(Correlation *correlation, Node *condition, const Scope *subquery)
{
    OpExpr *equality = (OpExpr *)condition;

    if (!IsA(condition, OpExpr) || list_length(equality->args) != 2)
        return false;

    int place = is_inner_value(linitial(equality->args), subquery) ? 0 : 1;
    Node *inner = list_nth(equality->args, place);
    const TypeCacheEntry *type =
        lookup_type_cache(exprType(inner), TYPECACHE_EQ_OPR | TYPECACHE_LT_OPR);

    if (!is_inner_value(inner, subquery) ||
        !is_outer_value(list_nth(equality->args, 1 - place), subquery) ||
        !op_hashjoinable(equality->opno, exprType(inner)) || !op_strict(equality->opno) ||
        !OidIsValid(type->lt_opr) || !equality_ops_are_compatible(equality->opno, type->eq_opr))
        return false;

    CorrelationKey *key = palloc(sizeof *key);

    *key = (CorrelationKey){(OpExpr *)in_outer_query(condition),
                            place,
                            canonicalize_ec_expression(copyObject((Expr *)inner), exprType(inner),
                                                       equality->inputcollid),
                            {.type = T_SortGroupClause,
                             .eqop = type->eq_opr,
                             .sortop = type->lt_opr,
                             .hashable = true}};
    correlation->keys = lappend(correlation->keys, key);
    return true;
}

bool separate_correlation(const Scope *subquery, Correlation *correlation)
{
    Query *rows = copyObject(subquery->query);
    List *own = NIL;
    ListCell *cell;

    *correlation = (Correlation){rows};
    foreach (cell, list_conditions(rows->jointree->quals)) {
        if (is_outer_value(lfirst(cell), subquery))
            correlation->conditions =
                lappend(correlation->conditions, in_outer_query(lfirst(cell)));
        else if (!add_correlation_key(correlation, lfirst(cell), subquery))
            own = lappend(own, lfirst(cell));
    }
    rows->jointree->quals = own ? (Node *)make_ands_explicit(own) : NULL;
    rows->targetList = rows->groupClause = rows->distinctClause = rows->sortClause = NIL;
    rows->havingQual = rows->limitCount = NULL;
    rows->hasDistinctOn = false;
    return !reads_outer_column((Node *)rows, subquery, 1);
}

static Query *grouped_query(const Correlation *correlation, List *aggregates)
{
    Query *query = copyObject(correlation->rows);
    ListCell *cell;

    foreach (cell, correlation->keys) {
        CorrelationKey *key = lfirst(cell);
        TargetEntry *output = add_output(query, copyObject(key->inner), "key");
        SortGroupClause *clause = copyObject(&key->clause);

        clause->tleSortGroupRef = output->ressortgroupref = output->resno;
        query->groupClause = lappend(query->groupClause, clause);
    }
    foreach (cell, aggregates)
        add_output(query, copyObject(lfirst(cell)),
                   get_func_name(lfirst_node(Aggref, cell)->aggfnoid));
    query->hasAggs = aggregates != NIL;
    return query;
}

static void left_join(Query *outer, int table, List *conditions)
{
    List *from = outer->jointree->fromlist;
    RangeTblEntry *entry = makeNode(RangeTblEntry);
    JoinExpr *join = makeNode(JoinExpr);

    entry->rtekind = RTE_JOIN;
    entry->jointype = join->jointype = JOIN_LEFT;
    entry->eref = makeAlias("unnamed_join", NIL);
    entry->inFromCl = true;
    outer->rtable = lappend(outer->rtable, entry);
    join->rtindex = list_length(outer->rtable);
    join->larg = list_length(from) == 1 ? linitial(from) : (Node *)makeFromExpr(from, NULL);
    join->rarg = table_reference(table);
    join->quals = (Node *)make_ands_explicit(conditions);
    outer->jointree->fromlist = list_make1(join);
}

List *join_groups(Query *outer, const Correlation *correlation, List *aggregates)
{
    List *columns = add_derived_table(outer, grouped_query(correlation, aggregates));
    List *conditions = copyObject(correlation->conditions);
    ListCell *cell;
    ListCell *column;

    forboth (cell, correlation->keys, column, columns) {
        const CorrelationKey *key = lfirst(cell);
        OpExpr *equality = copyObject(key->equality);

        lfirst(list_nth_cell(equality->args, key->inner_operand)) = copyObject(lfirst(column));
        conditions = lappend(conditions, equality);
    }
    left_join(outer, list_length(outer->rtable), conditions);
    foreach (column, columns)
        mark_nulled_by_join(lfirst_node(Var, column), list_length(outer->rtable));
    return columns;
}
