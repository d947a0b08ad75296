/* Asks the questions that the executor will, of the planner's estimates of the tables' sizes. */
#include "postgres.h"

#include "access/table.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"

#include "budget.h"
#include "planner/worker_cost.h"
#include "storage/worker_limit.h"

int table_workers(PlannerInfo *root, RelOptInfo *table)
{
    if (!root->glob->parallelModeOK)
        return 0;

    List *heaps = heap_leaves(root, table);
    ScanMember *members = palloc(list_length(heaps) * sizeof *members);
    int count = 0;
    ListCell *cell;

    foreach (cell, heaps) {
        const RelOptInfo *heap = lfirst(cell);

        members[count++] = (ScanMember){
            table_open(planner_rt_fetch(heap->relid, root)->relid, NoLock), heap->pages};
    }

    int workers =
        scan_worker_limit(members, count, Min(max_query_threads(), 1 + max_cluster_threads()));

    while (count > 0)
        table_close(members[--count].relation, NoLock);
    pfree(members);
    return workers;
}

int builder_workers(const Candidate *candidate, const Builder *builder)
{
    ListCell *cell;

    if (!plan_side(builder->compilation->plan, builder->side)->relations)
        return 0;
    foreach (cell, builder->columns) {
        if (!expression_is_parallel_safe(((GuardedColumn *)lfirst(cell))->request.expression))
            return 0;
    }
    return table_workers(candidate->root, list_nth(candidate->side_rels, builder->side));
}

Cost cost_with_workers(Cost serial, double workers)
{
    double processes = Max(workers + parallel_leader_participation, 1);

    return Min(serial, serial / processes + parallel_setup_cost);
}
