/* Serializes and walks a SplitPlan. PostgreSQL copies plans, so it is stored as plain nodes. */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "nodes/value.h"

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

bool has_right_join(const SplitPlan *plan)
{
    ListCell *cell;

    foreach (cell, plan->sides) {
        if (((Side *)lfirst(cell))->kind == HASH_JOIN_RIGHT)
            return true;
    }
    return false;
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
    return list_concat(list_make3(side->relations, makeInteger(side->child), side->filters),
                       list_make4(makeInteger(side->kind), side->equalities, side->conditions,
                                  side->post_filters));
}

static Side *unpack_side(const List *packed)
{
    Side *side = palloc(sizeof *side);
    int next = 0;

    side->relations = list_nth(packed, next++);
    side->child = intVal(list_nth(packed, next++));
    side->filters = list_nth(packed, next++);
    side->kind = intVal(list_nth(packed, next++));
    side->equalities = list_nth(packed, next++);
    side->conditions = list_nth(packed, next++);
    side->post_filters = list_nth(packed, next);
    return side;
}

List *split_plan_pack(const SplitPlan *plan)
{
    List *sides = NIL;
    ListCell *cell;

    foreach (cell, plan->sides)
        sides = lappend(sides, pack_side(lfirst(cell)));

    List *packed =
        list_make4(makeInteger(plan->terminal), sides, plan->inputs, plan->input_sources);

    packed = list_concat(packed, list_make4(plan->keys.expressions, plan->keys.clauses,
                                            plan->outputs, plan->fetched));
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
    plan->inputs = list_nth(packed, next++);
    plan->input_sources = list_nth(packed, next++);
    plan->keys.expressions = list_nth(packed, next++);
    plan->keys.clauses = list_nth(packed, next++);
    plan->outputs = list_nth(packed, next++);
    plan->fetched = list_nth(packed, next++);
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
        side->filters = change(side->filters, context);
        side->equalities = change(side->equalities, context);
        side->conditions = change(side->conditions, context);
        side->post_filters = change(side->post_filters, context);
        mapped->sides = lappend(mapped->sides, side);
    }
    mapped->keys.expressions = change(plan->keys.expressions, context);
    mapped->outputs = change(plan->outputs, context);
    mapped->having = change(plan->having, context);
    mapped->group_order.expressions = change(plan->group_order.expressions, context);
    mapped->limit = change(plan->limit, context);
    return mapped;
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
