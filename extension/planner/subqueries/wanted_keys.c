/* Copies the outer query's conditions on the table that a correlation key comes from. */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_class.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_relation.h"
#include "rewrite/rewriteManip.h"

#include "compat.h"
#include "planner/subqueries/build.h"
#include "planner/subqueries/harmless.h"
#include "planner/subqueries/wanted_keys.h"

/* Of the outer table's rows. With more, the further join costs what it saves. */
#define MAX_WANTED_SHARE 0.05

/* PostgreSQL makes it a semijoin, and a copy means the same at any level. */
static bool is_plain_in(const SubLink *link)
{
    Query *query = castNode(Query, link->subselect);
    ListCell *cell;

    foreach (cell, query->rtable) {
        if (lfirst_node(RangeTblEntry, cell)->rtekind != RTE_RELATION)
            return false;
    }
    return link->subLinkType == ANY_SUBLINK && has_plain_rows(query) && !query->hasSubLinks &&
           !query->cteList && !query->distinctClause && !query->sortClause &&
           !contain_vars_of_level((Node *)query, 1) && !checkExprHasSubLink(link->testexpr);
}

static bool may_be_copied(Node *condition, const Var *key, const Scope *outer)
{
    List *columns = pull_vars_of_level(condition, 0);
    ListCell *cell;

    foreach (cell, columns) {
        if (!IsA(lfirst(cell), Var) || lfirst_node(Var, cell)->varno != key->varno)
            return false;
    }
    return columns && !reads_outer_column(condition, outer, 1) &&
           (IsA(condition, SubLink) ? is_plain_in((SubLink *)condition)
                                    : !checkExprHasSubLink(condition)) &&
           is_harmless(condition, outer);
}

/* NULL unless the value is a table's column, and that table has conditions of its own. */
static Query *select_wanted_keys(Expr *value, const Scope *outer)
{
    const Var *key = (Var *)(IsA(value, RelabelType) ? ((RelabelType *)value)->arg : value);
    List *conditions = NIL;
    ListCell *cell;

    if (!IsA(key, Var) || is_nulled_by_join(key) ||
        entry_of_column(key, outer)->rtekind != RTE_RELATION)
        return NULL;
    foreach (cell, list_conditions(outer->query->jointree->quals)) {
        if (may_be_copied(lfirst(cell), key, outer))
            conditions = lappend(conditions, lfirst(cell));
    }
    if (!conditions)
        return NULL;

    Query *query = makeNode(Query);
    RangeTblEntry *table = copyObject(entry_of_column(key, outer));

    copy_permissions(query, table, outer->query);
    query->commandType = CMD_SELECT;
    query->canSetTag = true;
    query->rtable = list_make1(table);
    query->jointree =
        makeFromExpr(list_make1(table_reference(1)), (Node *)make_ands_explicit(conditions));
    query->hasSubLinks = checkExprHasSubLink(query->jointree->quals);
    add_output(query, copyObject(value), "key");
    ChangeVarNodes((Node *)list_make2(query->targetList, query->jointree->quals), key->varno, 1, 0);
    return query;
}

static bool is_selective(const Query *keys)
{
    Relation table = table_open(linitial_node(RangeTblEntry, keys->rtable)->relid, NoLock);
    double max_rows = MAX_WANTED_SHARE * table->rd_rel->reltuples;

    table_close(table, NoLock);
    return max_rows >= 1 &&
           planner(copyObject((Query *)keys), "", 0, NULL)->planTree->plan_rows <= max_rows;
}

static Node *is_among(const CorrelationKey *key, Query *keys)
{
    SubLink *link = makeNode(SubLink);
    OpExpr *equality = copyObject(key->equality);
    ListCell *outer_operand = list_nth_cell(equality->args, 1 - key->inner_operand);
    Param *output = makeNode(Param);

    output->paramkind = PARAM_SUBLINK;
    output->paramid = 1;
    output->paramtype = exprType(lfirst(outer_operand));
    output->paramtypmod = exprTypmod(lfirst(outer_operand));
    output->paramcollid = exprCollation(lfirst(outer_operand));
    output->location = link->location = -1;
    lfirst(outer_operand) = output;
    lfirst(list_nth_cell(equality->args, key->inner_operand)) = copyObject(key->inner);
    link->subLinkType = ANY_SUBLINK;
    link->testexpr = (Node *)equality;
    link->subselect = (Node *)keys;
    return (Node *)link;
}

void keep_wanted_keys(Correlation *correlation, const Scope *outer)
{
    Query *rows = correlation->rows;
    ListCell *cell;

    foreach (cell, outer->state->may_restrict ? correlation->keys : NIL) {
        const CorrelationKey *key = lfirst(cell);
        Query *keys =
            select_wanted_keys(list_nth(key->equality->args, 1 - key->inner_operand), outer);

        if (!keys || !has_harmless_rows(enter_query(keys, outer)) || !is_selective(keys))
            continue;
        rows->jointree->quals = make_and_qual(rows->jointree->quals, is_among(key, keys));
        rows->hasSubLinks = outer->state->has_restricted = true;
        return;
    }
}
