/* Finds the query blocks below a block's child paths and plans. */
#include "postgres.h"

#include "miscadmin.h"
#include "parser/parsetree.h"

#include "planner/candidate.h"
#include "planner/tree.h"

/* A sort that is not for windows is for a reader that wants its order. */
static bool is_absorbed(const SplitPlan *plan)
{
    return terminal_has_groups(plan->terminal) || plan->terminal == TERMINAL_ROWS ||
           (plan->terminal == TERMINAL_SORTED_RUNS && plan->windows);
}

List *child_plans(const Plan *plan)
{
    check_stack_depth();
    if (IsA(plan, Append))
        return ((const Append *)plan)->appendplans;
    if (IsA(plan, MergeAppend))
        return ((const MergeAppend *)plan)->mergeplans;
    if (IsA(plan, CustomScan))
        return ((const CustomScan *)plan)->custom_plans;
    if (IsA(plan, SubqueryScan))
        return list_make1(((const SubqueryScan *)plan)->subplan);
    return plan->righttree  ? list_make2(plan->lefttree, plan->righttree)
           : plan->lefttree ? list_make1(plan->lefttree)
                            : NIL;
}

/* NULL unless the node only filters and projects another's rows. */
static const Plan *plan_below(const Plan *plan, const List *subplans)
{
    if (IsA(plan, SubqueryScan))
        return ((const SubqueryScan *)plan)->subplan;
    if (IsA(plan, CteScan))
        return list_nth(subplans, ((const CteScan *)plan)->ctePlanId - 1);
    return IsA(plan, Result) && !((const Result *)plan)->resconstantqual ? outerPlan(plan) : NULL;
}

const CustomScan *absorbed_block(const Plan *plan, const List *subplans)
{
    for (; plan; plan = plan_below(plan, subplans)) {
        const CustomScan *scan = (const CustomScan *)plan;

        if (!arms_may_evaluate((Node *)plan->targetlist) || !arms_may_evaluate((Node *)plan->qual))
            return NULL;
        if (IsA(plan, CustomScan) && scan->methods == split_scan_methods)
            return is_absorbed(split_plan_unpack(scan->custom_private)) ? scan : NULL;
    }
    return NULL;
}

bool is_absorbed_union(const Plan *plan, const List *subplans)
{
    ListCell *cell;

    if (!IsA(plan, Append))
        return false;
    foreach (cell, ((const Append *)plan)->appendplans) {
        const CustomScan *block = absorbed_block(lfirst(cell), subplans);

        if (!block || !split_plan_unpack(block->custom_private)->is_branch)
            return false;
    }
    return true;
}

/* Its place among the statement's subplans, and among their query levels. */
static int place_of_cte(PlannerInfo *root, const RangeTblEntry *entry)
{
    ListCell *cte;
    ListCell *number;

    for (Index level = 0; level < entry->ctelevelsup; level++)
        root = root->parent_root;
    forboth (cte, root->parse->cteList, number, root->cte_plan_ids) {
        if (strcmp(lfirst_node(CommonTableExpr, cte)->ctename, entry->ctename) == 0)
            return lfirst_int(number) - 1;
    }
    elog(ERROR, "could not find the plan of CTE \"%s\"", entry->ctename);
}

PlannerInfo *root_of_cte(PlannerInfo *root, const RangeTblEntry *entry)
{
    return list_nth(root->glob->subroots, place_of_cte(root, entry));
}

bool path_is_absorbed(PlannerInfo *root, const Path *path)
{
    const RelOptInfo *rel = path->parent;

    check_stack_depth();
    if (path->param_info || !arms_may_evaluate((Node *)path->pathtarget->exprs) ||
        !arms_may_evaluate((Node *)ordered_clauses(rel->baserestrictinfo)))
        return false;
    if (IsA(path, SubqueryScanPath))
        return rel->subroot && path_is_absorbed(rel->subroot, ((SubqueryScanPath *)path)->subpath);
    if (IsA(path, ProjectionPath))
        return path_is_absorbed(root, ((const ProjectionPath *)path)->subpath);
    if (path->pathtype == T_CteScan)
        return absorbed_block(list_nth(root->glob->subplans,
                                       place_of_cte(root, planner_rt_fetch(rel->relid, root))),
                              root->glob->subplans) != NULL;

    const Candidate *block = candidate_of_path(path);

    return block && is_absorbed(block->draft) && !block->fetches_late &&
           arms_may_evaluate((Node *)ordered_clauses(block->having));
}

/* The plan number of each scan of a CTE that the tree absorbs and shows within itself. */
static List *list_cte_scans(const CustomScan *scan, const List *subplans, List *found)
{
    ListCell *cell;

    check_stack_depth();
    for_each_from (cell, scan->custom_plans, RERUN_CHILD + 1) {
        const CustomScan *block = absorbed_block(lfirst(cell), subplans);
        const Plan *plan = lfirst(cell);
        List *scans = NIL;

        for (; block && !plan->initPlan && plan != &block->scan.plan;
             plan = plan_below(plan, subplans)) {
            if (IsA(plan, CteScan))
                scans = lappend_int(scans, ((const CteScan *)plan)->ctePlanId);
        }
        if (!block || plan->initPlan)
            continue;

        bool is_new = !scans || !list_member_int(found, llast_int(scans));

        found = list_concat(found, scans);
        if (is_new)
            found = list_cte_scans(block, subplans, found);
    }
    return found;
}

/* Only a CTE of the top level is sure to have no parameter that its initplan would pass on. */
void absorb_ctes(PlannerInfo *root, const CustomScan *scan)
{
    List *scans = root->parent_root ? NIL : list_cte_scans(scan, root->glob->subplans, NIL);
    ListCell *cte;
    ListCell *number;
    ListCell *cell;

    forboth (cte, root->parse->cteList, number, root->cte_plan_ids) {
        int readers = 0;

        foreach (cell, scans)
            readers += lfirst_int(cell) == lfirst_int(number);
        if (readers == 0 || readers != lfirst_node(CommonTableExpr, cte)->cterefcount)
            continue;
        foreach (cell, root->init_plans) {
            if (lfirst_node(SubPlan, cell)->plan_id == lfirst_int(number))
                root->init_plans = foreach_delete_current(root->init_plans, cell);
        }
    }
}
