/*
 * The row sources of the probe side and the build sides: heap tables, or a child plan. A source's
 * "members" are its heaps, several if it is partitioned or inherited from.
 */
#ifndef EXECUTOR_SOURCE_H
#define EXECUTOR_SOURCE_H

#include "nodes/execnodes.h"

#include "executor/kept_rows.h"
#include "planner/split_plan.h"
#include "split/row_source.h"
#include "storage/scan.h"

/* What the cumulative statistics (pg_stat_user_tables) are to show of one heap's scan. */
typedef struct MemberCount {
    bool is_pruned;
    int64 rows;
} MemberCount;

typedef struct Source {
    ScanMember *members;
    MemberCount *counts;
    int member_count;
    int64 pages;
    int64 counted_pages; /* the leading ones whose rows are in `counts`; -1 until it is read */
    KeptRows *child;
} Source;

typedef struct Sources {
    const SplitPlan *plan;
    Snapshot snapshot;
    TupleDesc input;
    bool *not_null;
    Source sides[MAX_SIDES];
    List *relations;
    /* The split table's row that was fetched last. */
    MemoryContext context;
    HeapTuple fetched;
    int64 fetched_position;
    const ScanMember *fetched_member;
} Sources;

/* `children` are the KeptRows of the plans that feed sides. */
Sources *sources_open(const SplitPlan *plan, List *children, Snapshot snapshot);
void sources_close(Sources *sources);

/* Sizes and predicate-locks the heaps. Those that `bound`'s filters prune get no pages. */
void sources_measure(Sources *sources, const SplitPlan *bound);

/* Notes the rows that a scan of these pages gave, unless an earlier pass has had them. */
void source_count_rows(Source *source, const PageScan *scan, RowSource pages);

/* Counts one sequential scan of each heap in the statistics, however many passes there were. */
void sources_report_scans(const Sources *sources);

/* False if the probe side is empty and no join is a right join. Stock reads no build side then. */
bool sources_need_build_sides(const Sources *sources);

/* Runs the child plans, which may be split plans themselves, before the node takes any thread. */
void sources_run_children(Sources *sources);

/* Late materialization: fetches a column by row position. The context is the Sources. */
NullableDatum sources_fetch(void *context, int64 position, int input);

#endif
