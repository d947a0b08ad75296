/*
 * Each function here returns a query that is written to be a subquery of the level that is being
 * rewritten. One that is put below it has its references to outer levels raised.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteManip.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "planner/subqueries/build.h"
#include "planner/subqueries/set_operations.h"

/* Each operation copies its inputs a few times. */
#define MAX_INPUTS 64

static bool is_union_all(const Node *node)
{
    const SetOperationStmt *operation = (const SetOperationStmt *)node;

    check_stack_depth();
    return IsA(node, RangeTblRef) ||
           (operation->op == SETOP_UNION && operation->all && is_union_all(operation->larg) &&
            is_union_all(operation->rarg));
}

bool has_set_operation(const Query *query)
{
    return query->setOperations && query->targetList && list_length(query->rtable) <= MAX_INPUTS &&
           list_length(query->targetList) + 2 <= MaxTupleAttributeNumber &&
           !is_union_all(query->setOperations);
}

static Expr *integer(int64 value)
{
    return (Expr *)makeConst(INT8OID, -1, InvalidOid, sizeof value, Int64GetDatum(value), false,
                             FLOAT8PASSBYVAL);
}

static Expr *is_less(Expr *left, Expr *right)
{
    return make_opclause(Int8LessOperator, BOOLOID, false, copyObject(left), copyObject(right),
                         InvalidOid, InvalidOid);
}

static void group_by_columns(Query *query, const SetOperationStmt *operation)
{
    ListCell *cell;

    foreach (cell, operation->groupClauses) {
        TargetEntry *column = list_nth(query->targetList, foreach_current_index(cell));
        SortGroupClause *clause = copyObject(lfirst(cell));

        clause->tleSortGroupRef = column->ressortgroupref = column->resno;
        query->groupClause = lappend(query->groupClause, clause);
    }
}

static Query *with_types_of(const SetOperationStmt *operation, const Query *input)
{
    Query *query = select_all_from(input);
    ListCell *cell;

    foreach (cell, query->targetList) {
        TargetEntry *column = lfirst(cell);
        Oid type = list_nth_oid(operation->colTypes, foreach_current_index(cell));
        Oid collation = list_nth_oid(operation->colCollations, foreach_current_index(cell));
        Node *value = coerce_to_common_type(NULL, (Node *)column->expr, type, "UNION");

        if (exprCollation(value) != collation)
            value = applyRelabelType(value, type, exprTypmod(value), collation,
                                     COERCE_IMPLICIT_CAST, -1, false);
        column->expr = (Expr *)value;
    }
    return query;
}

static Query *union_all_of(const SetOperationStmt *like, const List *inputs, int counts)
{
    Query *query = makeNode(Query);
    SetOperationStmt all = {T_SetOperationStmt,
                            SETOP_UNION,
                            true,
                            .colTypes = list_copy(like->colTypes),
                            list_copy(like->colTypmods),
                            list_copy(like->colCollations)};
    ListCell *cell;

    for (int i = 0; i < counts; i++) {
        all.colTypes = lappend_oid(all.colTypes, INT8OID);
        all.colTypmods = lappend_int(all.colTypmods, -1);
        all.colCollations = lappend_oid(all.colCollations, InvalidOid);
    }
    foreach (cell, inputs) {
        IncrementVarSublevelsUp(lfirst(cell), 1, 1);
        add_derived_table(query, lfirst(cell));
        all.larg = query->setOperations;
        all.rarg = table_reference(list_length(query->rtable));
        query->setOperations = all.larg ? memcpy(palloc(sizeof all), &all, sizeof all) : all.rarg;
    }
    for (int i = 0; i < list_length(all.colTypes); i++)
        add_output(query,
                   (Expr *)makeVar(1, (AttrNumber)(i + 1), list_nth_oid(all.colTypes, i),
                                   list_nth_int(all.colTypmods, i),
                                   list_nth_oid(all.colCollations, i), 0),
                   "value");
    query->commandType = CMD_SELECT;
    query->canSetTag = true;
    query->jointree = makeFromExpr(NIL, NULL);
    return query;
}

/* OFFSET 0 keeps an outer query's conditions from the rows that the operation drops. */
static Query *fenced(Query *query)
{
    query->limitOffset = (Node *)integer(0);
    query->limitOption = LIMIT_OPTION_COUNT;
    return query;
}

static Query *query_for(const Query *level, const Node *node);

/* The inputs of nested UNIONs whose own duplicates the outer one would drop or keep anyway. */
static List *list_union_inputs(const Query *level, const SetOperationStmt *top, const Node *node,
                               List *inputs)
{
    const SetOperationStmt *operation = (const SetOperationStmt *)node;

    if (!IsA(node, SetOperationStmt) || operation->op != SETOP_UNION ||
        (top->all && !operation->all) || !equal(operation->colTypes, top->colTypes) ||
        !equal(operation->colCollations, top->colCollations))
        return lappend(inputs, with_types_of(top, query_for(level, node)));
    inputs = list_union_inputs(level, top, operation->larg, inputs);
    return list_union_inputs(level, top, operation->rarg, inputs);
}

static Query *rewrite_union(const Query *level, const SetOperationStmt *operation)
{
    List *inputs = list_union_inputs(level, operation, (const Node *)operation, NIL);
    Query *query = select_all_from(union_all_of(operation, inputs, 0));

    if (!operation->all)
        group_by_columns(query, operation);
    return query;
}

static Query *counted_input(const Query *level, const SetOperationStmt *operation, bool is_left)
{
    Query *query =
        with_types_of(operation, query_for(level, is_left ? operation->larg : operation->rarg));
    Expr *count = (Expr *)aggregate_call(F_COUNT_, INT8OID, NULL);

    group_by_columns(query, operation);
    add_output(query, is_left ? count : integer(0), "left");
    add_output(query, is_left ? integer(0) : count, "right");
    query->hasAggs = true;
    return query;
}

static Expr *take_last_output(Query *query)
{
    Expr *last = llast_node(TargetEntry, query->targetList)->expr;

    query->targetList = list_delete_last(query->targetList);
    return last;
}

/* Gives each row as often as its last column says, without that column. */
static Query *repeated(const Query *counted)
{
    Query *series = select_all_from(counted);
    List *bounds = list_make2(integer(1), take_last_output(series));
    FuncExpr *call = makeFuncExpr(F_GENERATE_SERIES_INT8_INT8, INT8OID, bounds, InvalidOid,
                                  InvalidOid, COERCE_EXPLICIT_CALL);

    call->funcretset = series->hasTargetSRFs = true;
    add_output(series, (Expr *)call, "copy");

    Query *query = select_all_from(series);

    take_last_output(query);
    return query;
}

static Query *rewrite_by_counts(const Query *level, const SetOperationStmt *operation)
{
    List *inputs =
        list_make2(counted_input(level, operation, true), counted_input(level, operation, false));
    Query *query = fenced(select_all_from(union_all_of(operation, inputs, 2)));
    Expr *right = (Expr *)aggregate_call(F_MAX_INT8, INT8OID, take_last_output(query));
    Expr *left = (Expr *)aggregate_call(F_MAX_INT8, INT8OID, take_last_output(query));
    Expr *times =
        (Expr *)makeFuncExpr(operation->op == SETOP_INTERSECT ? F_INT8SMALLER : F_INT8MI, INT8OID,
                             list_make2(left, right), InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL);

    group_by_columns(query, operation);
    query->hasAggs = true;
    if (operation->op == SETOP_INTERSECT)
        query->havingQual = (Node *)make_andclause(
            list_make2(is_less(integer(0), left), is_less(integer(0), right)));
    else
        query->havingQual = (Node *)is_less(right, operation->all ? left : integer(1));
    if (!operation->all)
        return query;
    add_output(query, times, "times");
    return repeated(query);
}

static Query *query_for(const Query *level, const Node *node)
{
    const SetOperationStmt *operation = (const SetOperationStmt *)node;

    if (IsA(node, RangeTblRef))
        return rt_fetch(((const RangeTblRef *)node)->rtindex, level->rtable)->subquery;
    return operation->op == SETOP_UNION ? rewrite_union(level, operation)
                                        : rewrite_by_counts(level, operation);
}

/* A view's other entries stay, since its privileges are checked through them. */
static void rewrite_level(Query *level)
{
    Query *result = query_for(level, level->setOperations);
    ListCell *cell;

    foreach (cell, level->rtable) {
        RangeTblEntry *entry = lfirst(cell);

        if (entry->rtekind == RTE_SUBQUERY)
            *entry = (RangeTblEntry){
                .type = T_RangeTblEntry, .rtekind = RTE_RESULT, .eref = makeAlias("*RESULT*", NIL)};
    }

    List *columns = add_derived_table(level, result);

    foreach (cell, level->targetList)
        lfirst_node(TargetEntry, cell)->expr = list_nth(columns, foreach_current_index(cell));
    level->jointree = makeFromExpr(list_make1(table_reference(list_length(level->rtable))), NULL);
    level->setOperations = NULL;
}

static bool rewrite_levels(Node *node, int *count)
{
    if (!node || !IsA(node, Query))
        return expression_tree_walker(node, rewrite_levels, count);
    query_tree_walker((Query *)node, rewrite_levels, count, QTW_IGNORE_JOINALIASES);
    if (has_set_operation((Query *)node)) {
        rewrite_level((Query *)node);
        ++*count;
    }
    return false;
}

int rewrite_set_operations(Query *statement)
{
    int count = 0;

    rewrite_levels((Node *)statement, &count);
    return count;
}
