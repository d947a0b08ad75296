/*
 * Finds the sublinks to rewrite, innermost first, and decides whether the result is safe.
 *
 * A rewritten subquery is computed for all its keys, so it must be harmless (harmless.h). A
 * condition that held one now waits for a join, so other conditions may get rows that it used to
 * reject: they must be harmless too, but for one that can be tested last (last_condition.h).
 *
 * Only a sublink that PostgreSQL has planned as a subplan is rewritten. It has made the others into
 * semijoins, or dropped them as unreachable, without checking their privileges or their constants.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteManip.h"

#include "planner/subqueries/decorrelate.h"
#include "planner/subqueries/forms.h"
#include "planner/subqueries/harmless.h"
#include "planner/subqueries/last_condition.h"
#include "planner/subqueries/set_operations.h"

#define MAX_STEPS 50000
/* Each adds a join or two to the planner's search. */
#define MAX_REPLACED 32
/* Of subqueries that are read twice. Nested in one another, each doubles the statement. */
#define MAX_COPIES 4

typedef struct Rewrite {
    const Bitmapset *subplans;
    int replaced;
    int copies;
} Rewrite;

/* A sublink that is written twice, as ORMs do to filter on an output, is joined once. */
typedef struct Replacement {
    SubLink *link;
    UnknownResult unknown;
    Expr *value;
} Replacement;

typedef struct Level {
    Rewrite *rewrite;
    const Scope *scope;
    List *replacements;
} Level;

static bool has_parts_to_rewrite(const Query *query)
{
    ListCell *cell;

    if (query->hasSubLinks || has_set_operation(query))
        return true;
    foreach (cell, query->rtable) {
        const RangeTblEntry *entry = lfirst(cell);

        if (entry->rtekind == RTE_SUBQUERY && has_parts_to_rewrite(entry->subquery))
            return true;
    }
    foreach (cell, query->cteList) {
        if (has_parts_to_rewrite(castNode(Query, lfirst_node(CommonTableExpr, cell)->ctequery)))
            return true;
    }
    return false;
}

static bool may_become_join(const SubLink *link)
{
    Query *query = castNode(Query, link->subselect);

    if (link->subLinkType == ANY_SUBLINK || link->subLinkType == ALL_SUBLINK)
        return true;
    return (link->subLinkType == EXISTS_SUBLINK ||
            (link->subLinkType == EXPR_SUBLINK && query->hasAggs)) &&
           contain_vars_of_level(query->jointree->quals, 1);
}

/* The planner's copies of a subquery keep its queryId, which only a statement uses. */
static bool number_sublinks(Node *node, Decorrelation *found)
{
    if (node && IsA(node, Query)) {
        found->has_set_operations |= has_set_operation((Query *)node);
        return query_tree_walker((Query *)node, number_sublinks, found, QTW_IGNORE_JOINALIASES);
    }
    if (node && IsA(node, SubLink) && may_become_join((SubLink *)node))
        castNode(Query, ((SubLink *)node)->subselect)->queryId = ++found->sublinks;
    return expression_tree_walker(node, number_sublinks, found);
}

Decorrelation prepare_decorrelation(Query *statement)
{
    Decorrelation found = {0};

    if (statement->commandType == CMD_SELECT && has_parts_to_rewrite(statement))
        number_sublinks((Node *)statement, &found);
    found.query = found.sublinks || found.has_set_operations ? copyObject(statement) : NULL;
    return found;
}

/*
 * A subplan is made before its parent has any relation, and a semijoin's subquery afterwards. One
 * whose value is constant is left alone, since the outer query's expression would be folded too,
 * and might fail.
 */
void note_subplan(Decorrelation *decorrelation, const PlannerInfo *root)
{
    const Query *query = root->parse;
    uint64 number = query->queryId;

    if (number == 0 || number > (uint64)decorrelation->sublinks || !root->parent_root ||
        root->parent_root->simple_rel_array)
        return;
    if (!query->targetList || !IsA(linitial_node(TargetEntry, query->targetList)->expr, Const))
        decorrelation->subplans = bms_add_member(decorrelation->subplans, (int)number);
}

/* Whether the statement locks or writes rows, hides some from its own conditions, or recurses. */
static bool has_barrier(Node *node, void *unused)
{
    const Query *query = (Query *)node;
    const RangeTblEntry *entry = (RangeTblEntry *)node;

    if (node && IsA(node, RangeTblEntry))
        return entry->securityQuals || entry->security_barrier;
    if (node && IsA(node, Query))
        return query->rowMarks || query->hasModifyingCTE || query->hasRecursive ||
               query_tree_walker((Query *)node, has_barrier, NULL, QTW_EXAMINE_RTES_BEFORE);
    return expression_tree_walker(node, has_barrier, NULL);
}

static Expr *join_sublink(const SubLink *link, Level *level, UnknownResult unknown)
{
    if (link->subLinkType == EXPR_SUBLINK)
        return join_scalar_aggregate(link, level->scope);
    if (link->subLinkType == EXISTS_SUBLINK)
        return join_exists(link, level->scope);
    if (unknown == UNKNOWN_IS_KEPT && level->rewrite->copies == MAX_COPIES)
        return NULL;

    Expr *value = join_in(link, level->scope, unknown);

    level->rewrite->copies += value && unknown == UNKNOWN_IS_KEPT;
    return value;
}

static Node *replace_sublink(SubLink *link, Level *level, UnknownResult unknown)
{
    Rewrite *rewrite = level->rewrite;
    uint64 number = castNode(Query, link->subselect)->queryId;
    ListCell *cell;

    if (number > PG_INT32_MAX || !bms_is_member((int)number, rewrite->subplans))
        return (Node *)link;
    /* It is true where IN is false, and not where IN is NULL. */
    if (link->subLinkType == ALL_SUBLINK)
        unknown = UNKNOWN_IS_KEPT;
    foreach (cell, level->replacements) {
        const Replacement *known = lfirst(cell);

        if (equal(known->link, link) &&
            (known->unknown == unknown || known->unknown == UNKNOWN_IS_KEPT)) {
            rewrite->replaced++;
            return (Node *)copyObject(known->value);
        }
    }

    Expr *value = rewrite->replaced < MAX_REPLACED ? join_sublink(link, level, unknown) : NULL;

    if (!value)
        return (Node *)link;

    Replacement *replacement = palloc(sizeof *replacement);

    *replacement = (Replacement){link, unknown, value};
    level->replacements = lappend(level->replacements, replacement);
    rewrite->replaced++;
    return (Node *)value;
}

static Node *replace_in_value(Node *node, Level *level);

/* For an expression of which it matters only whether it is true. */
static Node *replace_in_condition(Node *node, Level *level)
{
    ListCell *cell;

    check_stack_depth();
    if (node && IsA(node, SubLink))
        return replace_sublink((SubLink *)node, level, UNKNOWN_IS_FALSE);
    if (!is_andclause(node) && !is_orclause(node))
        return replace_in_value(node, level);
    foreach (cell, ((BoolExpr *)node)->args)
        lfirst(cell) = replace_in_condition(lfirst(cell), level);
    return node;
}

static Node *replace_in_value(Node *node, Level *level)
{
    /* An aggregate here is an outer query's, and reads that query's rows. */
    if (!node || IsA(node, Aggref) || IsA(node, GroupingFunc))
        return node;
    if (IsA(node, SubLink))
        return replace_sublink((SubLink *)node, level, UNKNOWN_IS_KEPT);
    if (IsA(node, CaseWhen)) {
        CaseWhen *arm = (CaseWhen *)node;

        arm->expr = (Expr *)replace_in_condition((Node *)arm->expr, level);
        arm->result = (Expr *)replace_in_value((Node *)arm->result, level);
        return node;
    }
    return expression_tree_mutator(node, replace_in_value, level);
}

/* Outside its aggregates, a grouped query's outputs cannot read a joined column. */
static bool replace_in_aggregates(Node *node, Level *level)
{
    Aggref *call = (Aggref *)node;

    if (!node || !IsA(node, Aggref))
        return expression_tree_walker(node, replace_in_aggregates, level);
    if (call->agglevelsup == 0) {
        call->args = (List *)replace_in_value((Node *)call->args, level);
        call->aggfilter = (Expr *)replace_in_condition((Node *)call->aggfilter, level);
    }
    return false;
}

/* Returns how many sublinks it replaced in the query's own outputs. */
static int rewrite_level(Rewrite *rewrite, const Scope *scope);

static bool rewrite_levels_below(Node *node, Level *level)
{
    if (!node || !IsA(node, Query))
        return expression_tree_walker(node, rewrite_levels_below, level);
    rewrite_level(level->rewrite, enter_query((Query *)node, level->scope));
    return false;
}

static int rewrite_level(Rewrite *rewrite, const Scope *scope)
{
    Query *query = scope->query;
    Level level = {rewrite, scope};

    query_tree_walker(query, rewrite_levels_below, &level, QTW_IGNORE_JOINALIASES);
    if (!query->hasSubLinks)
        return 0;
    query->jointree->quals = replace_in_condition(query->jointree->quals, &level);

    int before_outputs = rewrite->replaced;

    if (is_grouped(query))
        replace_in_aggregates((Node *)list_make2(query->targetList, query->havingQual), &level);
    else
        query->targetList = (List *)replace_in_value((Node *)query->targetList, &level);
    return rewrite->replaced - before_outputs;
}

static bool filters_one_table(const Query *query)
{
    const List *from = query->jointree->fromlist;
    const RangeTblRef *item = list_length(from) == 1 ? linitial(from) : NULL;

    return item && IsA(item, RangeTblRef) &&
           rt_fetch(item->rtindex, query->rtable)->rtekind == RTE_RELATION &&
           !checkExprHasSubLink(query->jointree->quals);
}

/* If it returns false, the query must not be used. */
static bool decorrelate(Query *query, const Bitmapset *subplans, bool runs_to_end)
{
    Rewrite rewrite = {subplans};
    int steps_left = MAX_STEPS;
    Scope scope = {query, NULL, &steps_left};

    /* Otherwise PostgreSQL computes a costly output only for the rows that are fetched. */
    bool computes_all_outputs =
        is_grouped(query) || (runs_to_end && !query->limitCount && !query->limitOffset);
    bool has_one_table = filters_one_table(query);
    int own_entries = list_length(query->rtable);
    int in_outputs = rewrite_level(&rewrite, &scope);

    if (rewrite.replaced == 0)
        return false;
    /* Joins that serve only those outputs come after the table's conditions. */
    if (computes_all_outputs && has_one_table && in_outputs == rewrite.replaced)
        return true;

    Node *last = computes_all_outputs ? test_risky_condition_last(&scope, own_entries) : NULL;

    return has_harmless_conditions(&scope, computes_all_outputs, last);
}

Query *rewrite_subqueries(const Decorrelation *decorrelation, bool runs_to_end)
{
    Query *written = decorrelation->query;

    if ((!decorrelation->subplans && !decorrelation->has_set_operations) ||
        has_barrier((Node *)written, NULL) || contain_volatile_functions((Node *)written))
        return NULL;

    Query *query = copyObject(written);

    if (!decorrelation->subplans || !decorrelate(query, decorrelation->subplans, runs_to_end))
        return rewrite_set_operations(written) ? written : NULL;
    rewrite_set_operations(query);
    return query;
}
