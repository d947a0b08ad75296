/* The bounds of a stock parallel scan, without its rule that workers grow with the log of size. */
#include "postgres.h"

#include "miscadmin.h"
#include "optimizer/clauses.h"
#include "optimizer/cost.h"
#include "optimizer/paths.h"

#include "compat.h"
#include "storage/worker_limit.h"

#define NOT_SET (-1)

int scan_worker_limit(const ScanMember *members, int member_count, int threads)
{
    int limit = Min(Min(max_parallel_workers_per_gather, max_parallel_workers), threads - 1);
    bool has_setting = false;
    int64 pages = 0;

    for (int i = 0; i < member_count && limit > 0; i++) {
        Relation table = members[i].relation;
        int setting = RelationGetParallelWorkers(table, NOT_SET);

        if (members[i].pages == 0)
            continue;
        if (RelationUsesLocalBuffers(table))
            return 0;
        if (setting != NOT_SET)
            limit = Min(limit, setting);
        has_setting |= setting != NOT_SET;
        pages += members[i].pages;
    }
    return has_setting || pages >= Max(min_parallel_table_scan_size, 1) ? limit : 0;
}

/* PostgreSQL judges only whole queries without a planner's state. */
bool expression_is_parallel_safe(Expr *expression)
{
    return max_parallel_hazard(&(Query){.type = T_Query, .havingQual = (Node *)expression}) ==
           PROPARALLEL_SAFE;
}
