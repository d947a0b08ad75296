/*
 * Rewrites a draft plan's Vars as references to one flat list of inputs, independent of the range
 * table, and refuses the expression nodes that a split plan cannot evaluate.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "utils/lsyscache.h"

#include "planner/node_kinds.h"
#include "planner/obstacles.h"
#include "planner/toast.h"
#include "planner/unnest.h"

static const char *const placeholder_refusal =
    "an outer join must fill one of its expressions "
    "with NULL; make the subquery that has it a MATERIALIZED CTE";

static const char *subplan_refusal(const SubPlan *subplan)
{
    if (subplan->parParam ||
        (subplan->subLinkType != ANY_SUBLINK && subplan->subLinkType != ALL_SUBLINK))
        return "a subquery is run for each of its rows; write it as a join, unless "
               "split_exec.force makes it one";
    return "each of its rows is compared with a subquery's, which did not become a join; for one "
           "column, write IN as = ANY (ARRAY(SELECT ...)) and NOT IN as <> ALL (ARRAY(SELECT ...))";
}

static const char *refusal_of(const Node *node)
{
    /* The first alternative is the EXISTS as it was written. */
    if (IsA(node, AlternativeSubPlan))
        return subplan_refusal(linitial(((AlternativeSubPlan *)node)->subplans));
    if (IsA(node, SubPlan))
        return subplan_refusal((SubPlan *)node);
    if (IsA(node, Var) && ((Var *)node)->varattno <= 0)
        return "it reads a system column or a whole row; name ordinary columns, if they will do";
    if (IsA(node, PlaceHolderVar))
        return placeholder_refusal;
    if (IsA(node, CurrentOfExpr))
        return "it uses CURRENT OF, which reads one row; nothing needs to change";
    if (!is_known_node(node))
        return "it has a kind of expression that only a stock plan can evaluate; store its results "
               "in a temporary table first, and query that";
    if (checks_volatile_domain(node))
        return "a domain's constraint calls a volatile function; declare that IMMUTABLE or STABLE, "
               "if it is";
    return NULL;
}

static bool find_refusal(Node *node, const char **refusal)
{
    return node &&
           ((*refusal = refusal_of(node)) || expression_tree_walker(node, find_refusal, refusal));
}

const char *expression_obstacle(Node *expression)
{
    const char *refusal;

    return find_refusal(expression, &refusal) ? refusal : volatile_obstacle(expression);
}

bool arms_may_evaluate(Node *expression)
{
    return !expression_obstacle(expression);
}

/*
 * Under grouping sets PostgreSQL wraps a flattened subquery's outputs in placeholders, to keep the
 * keys apart. Without an outer join, each is worth just its expression.
 */
static bool is_plain_placeholder(const PlannerInfo *root, const Node *node)
{
    ListCell *cell;

    if (!IsA(node, PlaceHolderVar) || !root->parse->groupingSets || root->hasLateralRTEs)
        return false;
    foreach (cell, root->join_info_list) {
        if (lfirst_node(SpecialJoinInfo, cell)->jointype != JOIN_SEMI)
            return false;
    }
    return true;
}

bool arms_may_evaluate_columns(const Candidate *candidate, const RelOptInfo *rel)
{
    ListCell *cell;

    foreach (cell, rel->reltarget->exprs) {
        Node *column = lfirst(cell);

        while (is_plain_placeholder(candidate->root, column))
            column = (Node *)((PlaceHolderVar *)column)->phexpr;
        if (!arms_may_evaluate(column))
            return false;
    }
    return true;
}

/* From 16 on, copies of one column differ in the outer joins that they have passed. */
static bool same_column(const Node *one, const Node *other)
{
    if (IsA(one, Var) && IsA(other, Var))
        return ((Var *)one)->varno == ((Var *)other)->varno &&
               ((Var *)one)->varattno == ((Var *)other)->varattno;
    if (IsA(one, PlaceHolderVar) && IsA(other, PlaceHolderVar))
        return ((PlaceHolderVar *)one)->phid == ((PlaceHolderVar *)other)->phid;
    return equal(one, other);
}

static int place_of_column(const List *columns, const Node *column)
{
    ListCell *cell;

    foreach (cell, columns) {
        if (same_column(lfirst(cell), column))
            return foreach_current_index(cell) + 1;
    }
    return 0;
}

/* The column's name in a heap or its place in a child's output; NULL if the side lacks it. */
static Node *source_in_side(const Candidate *candidate, int number, Node *column)
{
    const Side *side = plan_side(candidate->draft, number);
    const RelOptInfo *rel = list_nth(candidate->side_rels, number);
    const Var *var = (Var *)column;

    if (side->unnested)
        return is_element_of(candidate, number, column) ? (Node *)makeInteger(1) : NULL;
    if (side->child) {
        int place = place_of_column(side_path(candidate, number)->pathtarget->exprs, column);

        return place ? (Node *)makeInteger(place) : NULL;
    }
    if (!IsA(column, Var) || var->varno != (int)rel->relid || var->varattno <= 0)
        return NULL;
    return (Node *)makeString(
        get_attname(planner_rt_fetch(rel->relid, candidate->root)->relid, var->varattno, false));
}

static Node *input_for(Candidate *candidate, Node *column)
{
    SplitPlan *draft = candidate->draft;
    int place = place_of_column(candidate->inputs, column);

    if (place)
        return list_nth(draft->inputs, place - 1);
    for (int side = 0; side < list_length(draft->sides); side++) {
        Node *source = source_in_side(candidate, side, column);

        if (!source)
            continue;
        candidate->inputs = lappend(candidate->inputs, column);
        draft->input_sources = lappend(draft->input_sources, source);
        draft->inputs = lappend(
            draft->inputs, makeVar(side + 1, (AttrNumber)list_length(candidate->inputs),
                                   exprType(column), exprTypmod(column), exprCollation(column), 0));
        return llast(draft->inputs);
    }
    return NULL;
}

static Node *flatten_node(Node *node, Candidate *candidate)
{
    if (!node)
        return NULL;

    bool is_column = IsA(node, Var) || IsA(node, PlaceHolderVar) ||
                     equal(node, candidate->selected_unnest) ||
                     is_column_of_input_block(candidate, node);
    Node *input = is_column ? input_for(candidate, node) : NULL;

    if (input)
        return input;
    if (is_plain_placeholder(candidate->root, node))
        return flatten_node((Node *)((PlaceHolderVar *)node)->phexpr, candidate);
    if (!refusal_of(node) && !IsA(node, Var))
        return expression_tree_mutator(node, flatten_node, candidate);
    refuse_candidate(candidate, refusal_of(node) ? refusal_of(node) : placeholder_refusal);
    return node;
}

static List *flatten_list(List *expressions, void *candidate)
{
    Node *flat = flatten_node((Node *)expressions, candidate);

    fix_opfuncids(flat);
    return (List *)flat;
}

SplitPlan *flatten_plan(Candidate *candidate)
{
    SplitPlan *plan = split_plan_map(candidate->draft, flatten_list, candidate);

    plan->inputs = candidate->draft->inputs;
    plan->input_sources = candidate->draft->input_sources;
    if (list_length(plan->inputs) + list_length(plan->outputs) > MaxTupleAttributeNumber)
        refuse_candidate(candidate, "it has too many columns; ask for them in several queries");
    if (candidate->eligibility->refusal)
        return NULL;
    plan->toast_percents = sample_toast(candidate);
    return plan;
}
