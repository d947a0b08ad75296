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

bool decorrelate(Scope *scope, const Bitmapset *subplans, bool runs_to_end)
{
    Query *query = scope->query;
    Rewrite rewrite = {subplans};

    /* Otherwise PostgreSQL computes a costly output only for the rows that are fetched. */
    bool computes_all_outputs =
        is_grouped(query) || (runs_to_end && !query->limitCount && !query->limitOffset);
    bool has_one_table = filters_one_table(query);
    int own_entries = list_length(query->rtable);
    int in_outputs = rewrite_level(&rewrite, scope);

    if (rewrite.replaced == 0)
        return false;
    /* Joins that serve only those outputs come after the table's conditions. */
    if (computes_all_outputs && has_one_table && in_outputs == rewrite.replaced)
        return true;

    Node *last = computes_all_outputs ? test_risky_condition_last(scope, own_entries) : NULL;

    return has_harmless_conditions(scope, computes_all_outputs, last);
}
