/* Chooses between a statement's plan as it was written and its plan once it is rewritten. */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"

#include "compat.h"
#include "planner/candidate.h"
#include "planner/subqueries/rewrite.h"
#include "planner/tree.h"
#include "settings.h"

/*
 * PostgreSQL prices each run of a subplan as if its index and heap pages came from disk. In memory
 * they take about this share of the time that the same cost stands for in a split plan.
 */
#define LOOKUP_COST_SHARE 0.2
/* Planning again must take little time beside running the plan. This is for each join tried. */
#define JOIN_PLANNING_COST 3.0

/* A cursor may want only its first rows, and a subplan gives those at once. */
bool is_worth_rewriting(const PlannedStmt *written, int cursor_options, int joins)
{
    return split_settings.force ||
           (written->planTree->total_cost > SPLIT_STARTUP_COST + joins * JOIN_PLANNING_COST &&
            !(cursor_options & CURSOR_OPT_FAST_PLAN));
}

static int count_refusals(const List *eligibilities)
{
    int refusals = 0;
    ListCell *cell;

    foreach (cell, eligibilities)
        refusals += ((const Eligibility *)lfirst(cell))->refusal != NULL;
    return refusals;
}

static bool is_split(const List *eligibilities)
{
    ListCell *cell;

    foreach (cell, eligibilities) {
        if (((const Eligibility *)lfirst(cell))->scans)
            return true;
    }
    return false;
}

static bool uses_index(const Plan *plan)
{
    ListCell *cell;

    foreach (cell, child_plans(plan)) {
        if (uses_index(lfirst(cell)))
            return true;
    }
    return IsA(plan, IndexScan) || IsA(plan, IndexOnlyScan) || IsA(plan, BitmapHeapScan);
}

/* A lookup is a correlated subplan that uses an index. */
static bool has_lookup(Node *node, List *subplans)
{
    const SubPlan *subplan = (SubPlan *)node;

    if (node && IsA(node, SubPlan) && subplan->parParam &&
        uses_index(list_nth(subplans, subplan->plan_id - 1)))
        return true;
    return expression_tree_walker(node, has_lookup, subplans);
}

static bool runs_lookup(const Plan *plan, List *subplans)
{
    bool is_join = IsA(plan, NestLoop) || IsA(plan, MergeJoin) || IsA(plan, HashJoin);
    List *keys = IsA(plan, HashJoin)    ? ((const HashJoin *)plan)->hashclauses
                 : IsA(plan, IndexScan) ? ((const IndexScan *)plan)->indexqualorig
                                        : NIL;

    return has_lookup((Node *)list_make4(plan->targetlist, plan->qual, keys,
                                         is_join ? ((const Join *)plan)->joinqual : NIL),
                      subplans);
}

/* The cost of the branches and CTEs that run no lookup. It is a lower bound on the whole's. */
static Cost cost_without_lookups(const Plan *plan, List *subplans, bool *has_lookups)
{
    List *children = list_copy(child_plans(plan));
    Cost cost = 0;
    ListCell *cell;

    foreach (cell, plan->initPlan)
        children = lappend(children, list_nth(subplans, lfirst_node(SubPlan, cell)->plan_id - 1));
    *has_lookups = runs_lookup(plan, subplans);
    foreach (cell, children) {
        bool child_has_lookups;

        cost += cost_without_lookups(lfirst(cell), subplans, &child_has_lookups);
        *has_lookups |= child_has_lookups;
    }
    return *has_lookups ? Min(cost, plan->total_cost) : plan->total_cost;
}

static Cost cost_in_memory(const PlannedStmt *statement)
{
    bool has_lookups;
    Cost rest = cost_without_lookups(statement->planTree, statement->subplans, &has_lookups);

    return rest + (statement->planTree->total_cost - rest) * LOOKUP_COST_SHARE;
}

bool prefers_rewritten(const PlannedStmt *written, const List *written_eligibilities,
                       const PlannedStmt *rewritten, const List *rewritten_eligibilities)
{
    if (!is_split(rewritten_eligibilities) ||
        count_refusals(rewritten_eligibilities) > count_refusals(written_eligibilities))
        return false;
    return split_settings.force || (!path_is_disabled(rewritten->planTree) &&
                                    cost_in_memory(rewritten) < cost_in_memory(written));
}
