/* Where each side's rows come from: heaps, or a child plan. */
#ifndef EXECUTOR_SOURCE_H
#define EXECUTOR_SOURCE_H

#include "nodes/execnodes.h"

#include "executor/kept_rows.h"
#include "planner/split_plan.h"
#include "storage/scan.h"

typedef struct Source {
    ScanMember *members;
    int member_count;
    int64 pages;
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

/* Sizes the heaps, and gives no pages to those that the bound plan's filters rule out. */
void sources_measure(Sources *sources, const SplitPlan *bound);

/* Like a stock join, the node reads no build side for a table that has no rows. */
bool sources_need_build_sides(const Sources *sources);

/* Runs the child plans, which may be split plans themselves, before the node takes any thread. */
void sources_run_children(Sources *sources);

/* A RecordReader's fetch; the context is the Sources. */
NullableDatum sources_fetch(void *context, int64 position, int input);

#endif
