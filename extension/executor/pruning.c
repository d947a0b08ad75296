/* A partition is pruned if the filters refute its bounds, as in constraint exclusion. */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/partcache.h"

#include "executor/constraints.h"
#include "executor/pruning.h"

typedef struct MemberColumns {
    const SplitPlan *plan;
    const ScanMember *member;
} MemberColumns;

static Node *name_inputs(Node *node, MemberColumns *columns)
{
    if (!node || !IsA(node, Var))
        return expression_tree_mutator(node, name_inputs, columns);
    for (int i = 0; i < list_length(columns->plan->inputs); i++) {
        if (columns->member->attributes[i] == ((Var *)node)->varattno)
            return list_nth(columns->plan->inputs, i);
    }

    Var *unread = copyObject((Var *)node);

    unread->varno = MAX_SIDES + 1;
    return (Node *)unread;
}

/* In terms of the plan's inputs; NIL unless the member is a partition. */
static List *bounds_of(const Sides *sides, const ScanMember *member)
{
    Node *bounds = eval_const_expressions(NULL, (Node *)RelationGetPartitionQual(member->relation));

    return (List *)name_inputs(bounds, &(MemberColumns){sides->plan, member});
}

static bool is_never_true(const List *filters)
{
    ListCell *cell;

    foreach (cell, filters) {
        const Const *filter = lfirst(cell);

        if (IsA(filter, Const) && (filter->constisnull || !DatumGetBool(filter->constvalue)))
            return true;
    }
    return false;
}

bool member_is_pruned(const Sides *sides, const ScanMember *member, List *filters)
{
    return is_never_true(filters) ||
           (predicate_refuted_by(bounds_of(sides, member), filters, false) &&
            snapshot_sees_bounds(sides->snapshot, member->relation));
}

typedef struct KeySearch {
    List *key_columns;
    List *constants;
} KeySearch;

static void note_comparison(const Node *constant, Node *other, KeySearch *search)
{
    List *columns = pull_var_clause(other, 0);

    if (IsA(constant, Param) && columns && !list_difference(columns, search->key_columns))
        search->constants = list_append_unique_int(search->constants, ((Param *)constant)->paramid);
}

static bool find_key_comparisons(Node *node, KeySearch *search)
{
    if (!node || IsA(node, List) || IsA(node, BoolExpr))
        return expression_tree_walker(node, find_key_comparisons, search);

    const List *operands = IsA(node, OpExpr)              ? ((OpExpr *)node)->args
                           : IsA(node, ScalarArrayOpExpr) ? ((ScalarArrayOpExpr *)node)->args
                                                          : NIL;

    if (list_length(operands) == 2) {
        note_comparison(linitial(operands), lsecond(operands), search);
        note_comparison(lsecond(operands), linitial(operands), search);
    }
    return false;
}

List *constants_for_pruning(const Sides *sides, const SplitPlan *bound)
{
    KeySearch search = {0};

    for (int side = 0; side < list_length(bound->sides); side++) {
        const SideRows *rows = sides->rows[side];

        for (int i = 0; i < rows->member_count && rows->member_count > 1; i++)
            search.key_columns =
                list_concat_unique(search.key_columns,
                                   pull_var_clause((Node *)bounds_of(sides, &rows->members[i]), 0));
        find_key_comparisons((Node *)plan_side(bound, side)->filters, &search);
    }
    return search.constants;
}
