/*
 * Expands a relation into the heap tables that the node can scan directly, and orders conditions by
 * security level and cost, as PostgreSQL's order_qual_clauses does.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "access/transam.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "parser/parsetree.h"

#include "planner/candidate.h"

/* As in PostgreSQL: a leakproof condition below this many operators may run before row security. */
#define CHEAP_CONDITION_OPERATORS 10

static bool is_user_table(const RangeTblEntry *entry)
{
    return entry->rtekind == RTE_RELATION && entry->relid >= FirstNormalObjectId &&
           (entry->relkind == RELKIND_RELATION || entry->relkind == RELKIND_MATVIEW ||
            entry->relkind == RELKIND_PARTITIONED_TABLE);
}

bool reads_user_table(PlannerInfo *root, const RelOptInfo *rel)
{
    for (int index = -1; (index = bms_next_member(rel->relids, index)) >= 0;) {
        if (is_user_table(planner_rt_fetch(index, root)))
            return true;
    }
    return false;
}

static bool is_heap(const RangeTblEntry *entry)
{
    Relation relation = table_open(entry->relid, NoLock);
    bool heap = relation->rd_tableam == GetHeapamTableAmRoutine();

    table_close(relation, NoLock);
    return heap;
}

static bool add_leaves(PlannerInfo *root, RelOptInfo *rel, List **leaves)
{
    const RangeTblEntry *entry = planner_rt_fetch(rel->relid, root);
    ListCell *cell;

    if (!is_user_table(entry) || entry->tablesample || rel->lateral_relids)
        return false;
    if (!entry->inh) {
        *leaves = lappend(*leaves, rel);
        return is_heap(entry);
    }
    foreach (cell, root->append_rel_list) {
        const AppendRelInfo *link = lfirst(cell);
        RelOptInfo *child = root->simple_rel_array[link->child_relid];

        if (link->parent_relid == rel->relid && child && !IS_DUMMY_REL(child) &&
            !add_leaves(root, child, leaves))
            return false;
    }
    return true;
}

static bool is_union_branch(PlannerInfo *root, const RelOptInfo *rel)
{
    return rel->reloptkind == RELOPT_OTHER_MEMBER_REL &&
           planner_rt_fetch(root->append_rel_array[rel->relid]->parent_relid, root)->rtekind ==
               RTE_SUBQUERY;
}

List *heap_leaves(PlannerInfo *root, RelOptInfo *rel)
{
    List *leaves = NIL;

    return (rel->reloptkind == RELOPT_BASEREL || is_union_branch(root, rel)) &&
                   !IS_DUMMY_REL(rel) && add_leaves(root, rel, &leaves)
               ? leaves
               : NIL;
}

RelOptInfo *largest_heap(PlannerInfo *root, RelOptInfo *rel)
{
    RelOptInfo *largest = NULL;
    ListCell *cell;

    foreach (cell, heap_leaves(root, rel)) {
        if (!largest || lfirst_node(RelOptInfo, cell)->pages > largest->pages)
            largest = lfirst(cell);
    }
    return largest;
}

static Cost cost_per_row(Node *condition)
{
    QualCost cost;

    cost_qual_eval_node(&cost, condition, NULL);
    return cost.per_tuple;
}

static Index security_level(Node *condition)
{
    const RestrictInfo *restriction = (RestrictInfo *)condition;

    if (!IsA(condition, RestrictInfo) ||
        (restriction->leakproof &&
         cost_per_row(condition) < CHEAP_CONDITION_OPERATORS * cpu_operator_cost))
        return 0;
    return restriction->security_level;
}

static bool runs_later(Node *one, Node *other)
{
    if (security_level(one) != security_level(other))
        return security_level(one) > security_level(other);
    return cost_per_row(one) > cost_per_row(other);
}

List *ordered_clauses(List *conditions)
{
    List *sorted = NIL;
    ListCell *cell;

    foreach (cell, conditions) {
        int place = list_length(sorted);

        while (place > 0 && runs_later(list_nth(sorted, place - 1), lfirst(cell)))
            place--;
        sorted = list_insert_nth(sorted, place, lfirst(cell));
    }
    foreach (cell, sorted) {
        if (IsA(lfirst(cell), RestrictInfo))
            lfirst(cell) = lfirst_node(RestrictInfo, cell)->clause;
    }
    return sorted;
}
