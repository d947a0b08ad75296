/* Gathers the readers' conditions by column, and wraps the CTE's query in their disjunctions. */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "rewrite/rewriteManip.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "planner/subqueries/build.h"
#include "planner/subqueries/cte_filters.h"
#include "planner/subqueries/harmless.h"

/* One reference to the CTE. */
typedef struct Reader {
    const Scope *scope;
    int index; /* in that level's range table */
} Reader;

typedef struct ReaderSearch {
    const CommonTableExpr *cte;
    const Scope *scope;
    List **readers;
} ReaderSearch;

bool is_shared_cte(const CommonTableExpr *cte)
{
    return cte->cterefcount > 1 && cte->ctematerialized == CTEMaterializeDefault;
}

static bool find_readers(Node *node, ReaderSearch *search);

static void find_readers_in(ReaderSearch search)
{
    ListCell *cell;

    foreach (cell, search.scope->query->rtable) {
        const RangeTblEntry *entry = lfirst(cell);
        Reader reader = {search.scope, foreach_current_index(cell) + 1};

        if (entry->rtekind == RTE_CTE && cte_of_entry(entry, search.scope) == search.cte)
            *search.readers =
                lappend(*search.readers, memcpy(palloc(sizeof reader), &reader, sizeof reader));
    }
    query_tree_walker(search.scope->query, find_readers, &search, QTW_IGNORE_JOINALIASES);
}

static bool find_readers(Node *node, ReaderSearch *search)
{
    if (!node || !IsA(node, Query))
        return expression_tree_walker(node, find_readers, search);
    find_readers_in(
        (ReaderSearch){search->cte, enter_query((Query *)node, search->scope), search->readers});
    return false;
}

/* The condition may go below a grouping, so it must hold for all of a group's values or none. */
static bool respects_equality(const Node *condition, const Var *column)
{
    const OpExpr *single = (const OpExpr *)condition;
    const ScalarArrayOpExpr *list = (const ScalarArrayOpExpr *)condition;
    Oid comparison = IsA(condition, OpExpr) ? single->opno : list->opno;
    Oid collation = IsA(condition, OpExpr) ? single->inputcollid : list->inputcollid;
    Oid family = lookup_type_cache(column->vartype, TYPECACHE_BTREE_OPFAMILY)->btree_opf;

    return collation == column->varcollid && op_strict(comparison) &&
           (op_in_opfamily(comparison, family) || op_in_opfamily(get_negator(comparison), family));
}

/* It must fail for a NULL, which is what an outer join puts in place of a row that is left out. */
static bool compares_with_constant(Node *condition, const Reader *reader, int column)
{
    List *operands = IsA(condition, OpExpr) ? ((OpExpr *)condition)->args
                     : IsA(condition, ScalarArrayOpExpr) && ((ScalarArrayOpExpr *)condition)->useOr
                         ? ((ScalarArrayOpExpr *)condition)->args
                         : NIL;
    const Var *tested = operands ? linitial(operands) : NULL;

    if (tested && IsA(tested, RelabelType))
        tested = (const Var *)((const RelabelType *)tested)->arg;
    if (list_length(operands) != 2 || !IsA(tested, Var) || tested->varlevelsup > 0 ||
        tested->varno != reader->index || tested->varattno != column ||
        checkExprHasSubLink(condition))
        return false;
    for (int levels = 0; scope_above(reader->scope, levels); levels++) {
        if (contain_vars_of_level(lsecond(operands), levels))
            return false;
    }
    return respects_equality(condition, tested) && is_harmless(condition, reader->scope);
}

static Node *read_column(Node *node, Var *column)
{
    return node && IsA(node, Var) ? (Node *)copyObject(column)
                                  : expression_tree_mutator(node, read_column, column);
}

/* NULL if some reader wants all the column's values. */
static Expr *wanted_values(const List *readers, Var *column)
{
    List *alternatives = NIL;
    ListCell *each;
    ListCell *cell;

    foreach (each, readers) {
        const Reader *reader = lfirst(each);
        List *conditions = NIL;

        foreach (cell, list_conditions(reader->scope->query->jointree->quals)) {
            if (compares_with_constant(lfirst(cell), reader, column->varattno))
                conditions = lappend(conditions, read_column(lfirst(cell), column));
        }
        if (!conditions)
            return NULL;
        alternatives = list_append_unique(alternatives, make_ands_explicit(conditions));
    }
    return list_length(alternatives) == 1 ? linitial(alternatives) : make_orclause(alternatives);
}

static bool filter_cte(CommonTableExpr *cte, const Scope *scope)
{
    Query *query = select_all_from(castNode(Query, cte->ctequery));
    List *readers = NIL;
    List *conditions = NIL;
    ListCell *cell;

    find_readers_in((ReaderSearch){cte, scope, &readers});
    foreach (cell, readers ? query->targetList : NIL) {
        Expr *wanted = wanted_values(readers, (Var *)lfirst_node(TargetEntry, cell)->expr);

        conditions = wanted ? lappend(conditions, wanted) : conditions;
    }
    if (!conditions)
        return false;
    query->jointree->quals = (Node *)make_ands_explicit(conditions);
    cte->ctequery = (Node *)query;
    return true;
}

int filter_shared_ctes(const Scope *scope)
{
    int count = 0;
    ListCell *cell;

    foreach (cell, scope->query->cteList)
        count += is_shared_cte(lfirst(cell)) && filter_cte(lfirst(cell), scope);
    return count;
}
