/*
 * Stands in for TimescaleDB's compressed chunks: a table whose heap lacks some of its rows. If
 * beside table T there is a table T_archive with the same columns, every path of T is replaced by
 * a custom scan that returns the rows of both.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "executor/executor.h"
#include "nodes/extensible.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/plancat.h"
#include "optimizer/restrictinfo.h"
#include "utils/lsyscache.h"

#include "neighbour.h"

enum {
    OWN_HEAP,
    ARCHIVE,
    PARTS
};

typedef struct ArchiveScan {
    CustomScanState base;
    Relation archive;
    TableScanDesc scans[PARTS];
    TupleTableSlot *row;
    int part;
} ArchiveScan;

static set_rel_pathlist_hook_type next_path_hook;

static void begin_scan(CustomScanState *node, EState *estate, int flags)
{
    ArchiveScan *scan = (ArchiveScan *)node;
    const CustomScan *plan = (CustomScan *)node->ss.ps.plan;

    scan->archive = table_open(linitial_oid(plan->custom_private), AccessShareLock);
    scan->row = table_slot_create(scan->archive, &estate->es_tupleTable);
    scan->scans[OWN_HEAP] =
        table_beginscan(node->ss.ss_currentRelation, estate->es_snapshot, 0, NULL);
    scan->scans[ARCHIVE] = table_beginscan(scan->archive, estate->es_snapshot, 0, NULL);
}

static TupleTableSlot *next_row(ScanState *node)
{
    ArchiveScan *scan = (ArchiveScan *)node;

    for (; scan->part < PARTS; scan->part++) {
        if (table_scan_getnextslot(scan->scans[scan->part], ForwardScanDirection, scan->row))
            return ExecCopySlot(node->ss_ScanTupleSlot, scan->row);
    }
    return ExecClearTuple(node->ss_ScanTupleSlot);
}

static bool recheck_row(ScanState *node, TupleTableSlot *row)
{
    return true;
}

static TupleTableSlot *run_scan(CustomScanState *node)
{
    return ExecScan(&node->ss, next_row, recheck_row);
}

static void restart_scan(CustomScanState *node)
{
    ArchiveScan *scan = (ArchiveScan *)node;

    for (int part = 0; part < PARTS; part++)
        table_rescan(scan->scans[part], NULL);
    scan->part = OWN_HEAP;
    ExecScanReScan(&node->ss);
}

static void end_scan(CustomScanState *node)
{
    ArchiveScan *scan = (ArchiveScan *)node;

    for (int part = 0; part < PARTS; part++)
        table_endscan(scan->scans[part]);
    table_close(scan->archive, NoLock);
}

static const CustomExecMethods exec_methods = {
    .CustomName = "Archive",
    .BeginCustomScan = begin_scan,
    .ExecCustomScan = run_scan,
    .ReScanCustomScan = restart_scan,
    .EndCustomScan = end_scan,
};

static Node *create_state(CustomScan *plan)
{
    ArchiveScan *scan = palloc0(sizeof *scan);

    NodeSetTag(scan, T_CustomScanState);
    scan->base.methods = &exec_methods;
    return (Node *)scan;
}

static const CustomScanMethods scan_methods = {"Archive", create_state};

static Plan *create_scan(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *outputs,
                         List *conditions, List *children)
{
    CustomScan *plan = makeNode(CustomScan);

    plan->scan.plan.targetlist = outputs;
    plan->scan.plan.qual = extract_actual_clauses(conditions, false);
    plan->scan.scanrelid = rel->relid;
    plan->custom_private = path->custom_private;
    plan->methods = &scan_methods;
    return &plan->scan.plan;
}

static const CustomPathMethods path_methods = {.CustomName = "Archive",
                                               .PlanCustomPath = create_scan};

static double estimated_rows(Oid table)
{
    Relation relation = table_open(table, AccessShareLock);
    BlockNumber pages;
    double rows;
    double all_visible;

    estimate_rel_size(relation, NULL, &pages, &rows, &all_visible);
    table_close(relation, NoLock);
    return rows;
}

static void replace_paths(PlannerInfo *root, RelOptInfo *rel, Index index, RangeTblEntry *entry)
{
    if (next_path_hook)
        next_path_hook(root, rel, index, entry);
    if (entry->rtekind != RTE_RELATION || entry->inh || IS_DUMMY_REL(rel))
        return;

    Oid archive = get_relname_relid(psprintf("%s_archive", get_rel_name(entry->relid)),
                                    get_rel_namespace(entry->relid));

    if (!OidIsValid(archive))
        return;

    CustomPath *path = makeNode(CustomPath);
    double archived = estimated_rows(archive);

    rel->rows += archived;
    path->path = *create_seqscan_path(root, rel, rel->lateral_relids, 0);
    NodeSetTag(path, T_CustomPath);
    path->path.pathtype = T_CustomScan;
    path->path.parallel_safe = false;
    path->path.total_cost += archived * cpu_tuple_cost;
    path->custom_private = list_make1_oid(archive);
    path->methods = &path_methods;
    rel->pathlist = NIL;
    rel->partial_pathlist = NIL;
    add_path(rel, &path->path);
}

void neighbour_install_archives(void)
{
    RegisterCustomScanMethods(&scan_methods);
    next_path_hook = set_rel_pathlist_hook;
    set_rel_pathlist_hook = replace_paths;
}
