/* Serializes and walks a SplitPlan. PostgreSQL copies plans, so it is stored as plain nodes. */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "nodes/value.h"
#include "utils/lsyscache.h"

#include "planner/split_plan.h"

const char *terminal_name(Terminal terminal)
{
    static const char *const names[] = {[TERMINAL_TOTALS] = "totals",
                                        [TERMINAL_KEYED_GROUPS] = "keyed groups",
                                        [TERMINAL_ORDERED_GROUPS] = "ordered groups",
                                        [TERMINAL_TOP_K] = "top-k",
                                        [TERMINAL_SORTED_RUNS] = "sorted runs",
                                        [TERMINAL_ROWS] = "rows"};

    return names[terminal];
}

static bool has_right_join_after(const SplitPlan *plan, int side)
{
    ListCell *cell;

    for_each_from (cell, plan->sides, side + 1) {
        if (hash_join_marks_matches(((Side *)lfirst(cell))->kind))
            return true;
    }
    return false;
}

bool has_right_join(const SplitPlan *plan)
{
    return has_right_join_after(plan, PROBE_SIDE);
}

bool needs_rows_of(const SplitPlan *plan, int side)
{
    return !side_is_unnest(plan, side) && !hash_join_keeps_unmatched(plan_side(plan, side)->kind) &&
           !has_right_join_after(plan, side);
}

bool is_fetchable(const SplitPlan *plan, const Expr *expression)
{
    return IsA(expression, Var) && side_of_input((const Var *)expression) == PROBE_SIDE &&
           !plan_side(plan, PROBE_SIDE)->child;
}

bool expression_contains(Node *whole, Node *part)
{
    return whole &&
           (equal(whole, part) || expression_tree_walker(whole, expression_contains, part));
}

static bool note_sides(Node *node, unsigned *sides)
{
    if (node && IsA(node, Var))
        *sides |= 1U << side_of_input((Var *)node);
    return expression_tree_walker(node, note_sides, sides);
}

unsigned expression_sides(const void *expression)
{
    unsigned sides = 0;

    note_sides((Node *)expression, &sides);
    return sides;
}

static List *pack_side(const Side *side)
{
    List *packed =
        list_concat(list_make5(side->index_test, side->relations, makeInteger(side->child),
                               side->unnested, side->filters),
                    list_make5(makeInteger(side->kind), side->equalities, side->conditions,
                               side->post_filters, makeFloat(psprintf("%e", side->filtered_rows))));

    return list_concat(packed,
                       list_make4(side->searches, side->search_values,
                                  makeFloat(psprintf("%e", side->match_chance)), side->pruning));
}

static Side *unpack_side(const List *packed)
{
    Side *side = palloc(sizeof *side);
    int next = 0;

    side->index_test = list_nth(packed, next++);
    side->relations = list_nth(packed, next++);
    side->child = intVal(list_nth(packed, next++));
    side->unnested = list_nth(packed, next++);
    side->filters = list_nth(packed, next++);
    side->kind = intVal(list_nth(packed, next++));
    side->equalities = list_nth(packed, next++);
    side->conditions = list_nth(packed, next++);
    side->post_filters = list_nth(packed, next++);
    side->filtered_rows = floatVal(list_nth(packed, next++));
    side->searches = list_nth(packed, next++);
    side->search_values = list_nth(packed, next++);
    side->match_chance = floatVal(list_nth(packed, next++));
    side->pruning = list_nth(packed, next);
    return side;
}

List *split_plan_pack(const SplitPlan *plan)
{
    List *sides = NIL;
    ListCell *cell;

    foreach (cell, plan->sides)
        sides = lappend(sides, pack_side(lfirst(cell)));

    List *packed = list_make5(makeInteger(plan->terminal), sides, plan->range_test, plan->inputs,
                              plan->input_sources);

    packed =
        list_concat(packed, list_make5(plan->keys.expressions, plan->keys.clauses, plan->outputs,
                                       plan->fetched, makeBoolean(plan->sorts_many_texts)));
    packed = list_concat(packed, list_make5(plan->union_columns, plan->row_order.expressions,
                                            plan->row_order.clauses, plan->grouping_sets,
                                            plan->output_keys));
    packed =
        list_concat(packed, list_make5(makeBoolean(plan->picks_rows), makeBoolean(plan->is_branch),
                                       plan->windows, makeFloat(psprintf("%e", plan->rerun_cost)),
                                       plan->toast_percents));
    packed = list_concat(packed, list_make2(makeBoolean(plan->computes_columns),
                                            makeBoolean(plan->rerun_starts_with_probe)));
    packed = lappend(packed, makeBoolean(plan->may_use_workers));
    return list_concat(packed, list_make5(plan->having, plan->group_order.expressions,
                                          plan->group_order.clauses, plan->limit,
                                          makeBoolean(plan->rerun_is_ordered)));
}

SplitPlan *split_plan_unpack(const List *packed)
{
    SplitPlan *plan = palloc0(sizeof *plan);
    int next = 0;
    ListCell *cell;

    plan->terminal = intVal(list_nth(packed, next++));

    const List *sides = list_nth(packed, next++);

    foreach (cell, sides)
        plan->sides = lappend(plan->sides, unpack_side(lfirst(cell)));
    plan->range_test = list_nth(packed, next++);
    plan->inputs = list_nth(packed, next++);
    plan->input_sources = list_nth(packed, next++);
    plan->keys.expressions = list_nth(packed, next++);
    plan->keys.clauses = list_nth(packed, next++);
    plan->outputs = list_nth(packed, next++);
    plan->fetched = list_nth(packed, next++);
    plan->sorts_many_texts = boolVal(list_nth(packed, next++));
    plan->union_columns = list_nth(packed, next++);
    plan->row_order.expressions = list_nth(packed, next++);
    plan->row_order.clauses = list_nth(packed, next++);
    plan->grouping_sets = list_nth(packed, next++);
    plan->output_keys = list_nth(packed, next++);
    plan->picks_rows = boolVal(list_nth(packed, next++));
    plan->is_branch = boolVal(list_nth(packed, next++));
    plan->windows = list_nth(packed, next++);
    plan->rerun_cost = floatVal(list_nth(packed, next++));
    plan->toast_percents = list_nth(packed, next++);
    plan->computes_columns = boolVal(list_nth(packed, next++));
    plan->rerun_starts_with_probe = boolVal(list_nth(packed, next++));
    plan->may_use_workers = boolVal(list_nth(packed, next++));
    plan->having = list_nth(packed, next++);
    plan->group_order.expressions = list_nth(packed, next++);
    plan->group_order.clauses = list_nth(packed, next++);
    plan->limit = list_nth(packed, next++);
    plan->rerun_is_ordered = boolVal(list_nth(packed, next));
    return plan;
}

SplitPlan *split_plan_map(const SplitPlan *plan, List *(*change)(List *expressions, void *context),
                          void *context)
{
    SplitPlan *mapped = palloc(sizeof *mapped);
    ListCell *cell;

    *mapped = *plan;
    mapped->sides = NIL;
    foreach (cell, plan->sides) {
        Side *side = palloc(sizeof *side);

        *side = *(Side *)lfirst(cell);
        side->unnested = change(side->unnested, context);
        side->filters = change(side->filters, context);
        side->search_values = change(side->search_values, context);
        side->equalities = change(side->equalities, context);
        side->conditions = change(side->conditions, context);
        side->post_filters = change(side->post_filters, context);
        mapped->sides = lappend(mapped->sides, side);
    }
    mapped->keys.expressions = change(plan->keys.expressions, context);
    mapped->row_order.expressions = change(plan->row_order.expressions, context);
    mapped->outputs = change(plan->outputs, context);
    mapped->having = change(plan->having, context);
    mapped->group_order.expressions = change(plan->group_order.expressions, context);
    mapped->limit = change(plan->limit, context);
    return mapped;
}

OpExpr *commuted(const OpExpr *operation)
{
    OpExpr *reversed = makeNode(OpExpr);

    *reversed = *operation;
    reversed->opno = get_commutator(operation->opno);
    if (!OidIsValid(reversed->opno))
        return NULL;
    reversed->opfuncid = get_opcode(reversed->opno);
    reversed->args = list_make2(lsecond(operation->args), linitial(operation->args));
    return reversed;
}

static Node *swap_inputs(Node *node, void *context)
{
    if (!node || !IsA(node, Var) || side_of_input((Var *)node) > 1)
        return expression_tree_mutator(node, swap_inputs, context);

    Var *input = copyObject((Var *)node);

    input->varno = 2 - side_of_input(input);
    return (Node *)input;
}

static List *swap_inputs_in(List *expressions, void *context)
{
    return (List *)swap_inputs((Node *)expressions, context);
}

SplitPlan *split_plan_swap_sides(const SplitPlan *plan)
{
    SplitPlan *swapped = split_plan_map(plan, swap_inputs_in, NULL);
    Side *probe = plan_side(swapped, PROBE_SIDE);
    Side *build = plan_side(swapped, 1);
    Side old_probe = *probe;
    ListCell *cell;

    if (hash_join_tests_existence(build->kind) || build->unnested || plan->fetched)
        return NULL;
    foreach (cell, build->equalities) {
        lfirst(cell) = IsA(lfirst(cell), OpExpr) ? commuted(lfirst(cell)) : NULL;
        if (!lfirst(cell))
            return NULL;
    }
    *probe = (Side){build->relations, build->child, .filters = build->filters, build->filtered_rows,
                    .pruning = build->pruning};
    build->relations = old_probe.relations;
    build->child = old_probe.child;
    build->filters = old_probe.filters;
    build->filtered_rows = old_probe.filtered_rows;
    build->pruning = old_probe.pruning;
    build->index_test = build->searches = build->search_values = NIL;
    build->kind = build->kind == HASH_JOIN_LEFT    ? HASH_JOIN_RIGHT
                  : build->kind == HASH_JOIN_RIGHT ? HASH_JOIN_LEFT
                                                   : build->kind;
    swapped->inputs = swap_inputs_in(plan->inputs, NULL);
    if (swapped->terminal == TERMINAL_ORDERED_GROUPS)
        swapped->terminal = TERMINAL_KEYED_GROUPS;
    return swapped;
}

static List *collect(List *expressions, void *all)
{
    *(List **)all = list_concat(*(List **)all, expressions);
    return expressions;
}

List *split_plan_expressions(const SplitPlan *plan)
{
    List *all = NIL;

    split_plan_map(plan, collect, &all);
    return all;
}
