/*
 * What a query block's sides read: heap tables, or a child plan. A side's "members" are its heaps,
 * several if it is partitioned or inherited from.
 */
#ifndef EXECUTOR_SIDES_H
#define EXECUTOR_SIDES_H

#include "nodes/execnodes.h"

#include "executor/child.h"
#include "storage/scan.h"

/* What the cumulative statistics (pg_stat_user_tables) are to show of one heap's scan. */
typedef struct MemberCount {
    bool is_pruned;
    int64 rows;
} MemberCount;

typedef struct SideRows {
    ScanMember *members;
    MemberCount *counts;
    int member_count;
    int64 pages;
    bool is_counted; /* `counts` has the rows of a whole scan */
    Child *child;
} SideRows;

typedef struct Sides {
    const SplitPlan *plan;
    Snapshot snapshot;
    TupleDesc input;
    bool *not_null;
    SideRows *rows[MAX_SIDES];
    List *relations;

    /* The split table's row that was fetched last. */
    MemoryContext context;
    HeapTuple fetched;
    int64 fetched_position;
    const ScanMember *fetched_member;
} Sides;

Sides *sides_open(const SplitPlan *plan, List *children, Snapshot snapshot);
void sides_close(Sides *sides);

/* After prune_as_stock: sizes and predicate-locks the heaps. Pruned ones get no pages. */
void sides_measure(Sides *sides, const SplitPlan *bound);

double member_rows_per_page(const ScanMember *member); /* an estimate */

/* Exact for a child that has run. For heaps, an estimate that ignores their filters. */
double side_row_count(const SideRows *rows);

/* Notes the rows that a whole scan gave, unless an earlier one has. */
void side_count_rows(SideRows *rows, const PageScan *scan);

/* Counts one sequential scan of each heap in the statistics, however many passes there were. */
void sides_report_scans(const Sides *sides);

/* Late materialization: fetches a column by row position. The context is the Sides. */
NullableDatum sides_fetch(void *context, int64 position, int input);

#endif
