/* Recognizes the calls of unnest that the arms can run. */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/tlist.h"
#include "parser/parsetree.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "planner/unnest.h"

/* In FROM, an array of rows gives a column for each of their fields. */
static bool is_plain_unnest(const Node *node)
{
    const FuncExpr *call = (const FuncExpr *)node;

    return IsA(node, FuncExpr) && call->funcid == F_UNNEST_ANYARRAY &&
           !type_is_rowtype(call->funcresulttype);
}

Expr *unnested_array(const JoinEdge *edge)
{
    const RelOptInfo *rel = edge->inner;

    if (rel->reloptkind != RELOPT_BASEREL || rel->rtekind != RTE_FUNCTION ||
        bms_is_empty(rel->lateral_relids) || IS_DUMMY_REL(edge->inner) ||
        !bms_is_subset(rel->lateral_relids, edge->outer->relids) ||
        (edge->type != JOIN_INNER && edge->type != JOIN_LEFT))
        return NULL;

    const RangeTblEntry *entry = planner_rt_fetch(rel->relid, edge->root);
    const Node *call = linitial_node(RangeTblFunction, entry->functions)->funcexpr;

    return list_length(entry->functions) == 1 && !entry->funcordinality && is_plain_unnest(call)
               ? linitial(((const FuncExpr *)call)->args)
               : NULL;
}

void make_unnest_side(const JoinEdge *edge, Side *side)
{
    List *first = list_concat(ordered_clauses(edge->inner->baserestrictinfo), side->equalities);

    side->unnested = list_make1(unnested_array(edge));
    side->conditions = list_concat(first, side->conditions);
    side->equalities = NIL;
    side->match_chance *= Max(edge->inner->rows, 1);
}

static bool list_set_calls(Node *node, List **calls)
{
    if (!node)
        return false;
    if ((IsA(node, FuncExpr) && ((FuncExpr *)node)->funcretset) ||
        (IsA(node, OpExpr) && ((OpExpr *)node)->opretset))
        *calls = list_append_unique(*calls, node);
    return expression_tree_walker(node, list_set_calls, calls);
}

FuncExpr *find_selected_unnest(const Candidate *candidate)
{
    const Query *query = candidate->root->parse;
    List *calls = NIL;
    ListCell *cell;

    if (!query->hasTargetSRFs || candidate->draft->terminal != TERMINAL_KEYED_GROUPS ||
        query->groupingSets || query->hasDistinctOn)
        return NULL;
    foreach (cell, candidate->root->processed_tlist) {
        Node *selected = (Node *)lfirst_node(TargetEntry, cell)->expr;

        if (expression_returns_set(selected) &&
            !list_member(candidate->draft->keys.expressions, selected))
            return NULL;
        list_set_calls(selected, &calls);
    }
    return list_length(calls) == 1 && is_plain_unnest(linitial(calls)) ? linitial(calls) : NULL;
}

bool add_selected_unnest(Candidate *candidate)
{
    Side *side = palloc0(sizeof *side);

    if (list_length(candidate->draft->sides) == MAX_SIDES)
        return refuse_candidate(candidate,
                                "it selects unnest after too many joins; call that in FROM");
    side->kind = HASH_JOIN_INNER;
    side->unnested = candidate->selected_unnest->args;
    side->match_chance =
        expression_returns_set_rows(candidate->root, (Node *)candidate->selected_unnest);
    candidate->draft->sides = lappend(candidate->draft->sides, side);
    candidate->side_rels = lappend(candidate->side_rels, NULL);
    candidate->join_cost +=
        unnest_cost(candidate->input->rows, candidate->input->rows * side->match_chance);
    return true;
}

bool is_element_of(const Candidate *candidate, int side, const Node *column)
{
    const RelOptInfo *rel = list_nth(candidate->side_rels, side);
    const Var *var = (const Var *)column;

    if (!rel)
        return equal(column, candidate->selected_unnest);
    return IsA(column, Var) && var->varno == (int)rel->relid && var->varattno == 1;
}

PathTarget *target_below_sets(PlannerInfo *root, PathTarget *target)
{
    List *levels;
    List *have_sets;

    split_pathtarget_at_srfs(root, target, NULL, &levels, &have_sets);
    return linitial(levels);
}

Path *project_sets(PlannerInfo *root, Path *rows, PathTarget *target)
{
    List *levels;
    List *have_sets;

    split_pathtarget_at_srfs(root, target, NULL, &levels, &have_sets);
    for (int i = 1; i < list_length(levels); i++) {
        PathTarget *level = list_nth(levels, i);

        rows = list_nth_int(have_sets, i)
                   ? (Path *)create_set_projection_path(root, rows->parent, rows, level)
                   : (Path *)create_projection_path(root, rows->parent, rows, level);
    }
    return rows;
}
