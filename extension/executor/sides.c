/* Opens and sizes a plan's heaps, counts their scans, and fetches rows by position. */
#include "postgres.h"

#include <assert.h>

#include "access/heapam.h"
#include "access/table.h"
#include "executor/executor.h"
#include "storage/bufmgr.h"
#include "storage/predicate.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "executor/constraints.h"
#include "executor/pruning.h"
#include "executor/sides.h"

/* A partition may number its columns differently, so they go by name. */
static ScanMember open_member(Sides *sides, Oid table, int side)
{
    Relation relation = table_open(table, AccessShareLock);
    AttrNumber *attributes = palloc0(sides->input->natts * sizeof *attributes);
    ListCell *input;
    ListCell *name;

    sides->relations = lappend(sides->relations, relation);
    forboth (input, sides->plan->inputs, name, sides->plan->input_sources) {
        int place = foreach_current_index(input);

        if (side_of_input(lfirst(input)) != side)
            continue;
        attributes[place] = get_attnum(table, strVal(lfirst(name)));
        if (attributes[place] <= 0)
            elog(ERROR, "column \"%s\" of relation %u is gone", strVal(lfirst(name)), table);
        sides->not_null[place] &=
            snapshot_sees_no_null(sides->snapshot, relation, attributes[place]);
    }
    return (ScanMember){relation, 0, attributes};
}

Sides *sides_open(const SplitPlan *plan, List *children, Snapshot snapshot)
{
    Sides *sides = palloc0(sizeof *sides);
    ListCell *cell;

    assert(list_length(plan->sides) <= MAX_SIDES);
    sides->plan = plan;
    sides->snapshot = snapshot;
    sides->context = CurrentMemoryContext;
    sides->input = ExecTypeFromExprList(plan->inputs);
    sides->not_null = palloc(list_length(plan->inputs) * sizeof(bool));
    foreach (cell, plan->inputs)
        sides->not_null[foreach_current_index(cell)] =
            !plan_side(plan, side_of_input(lfirst(cell)))->child;
    for (int number = 0; number < list_length(plan->sides); number++) {
        const Side *side = plan_side(plan, number);
        SideRows *rows = sides->rows[number] = palloc0(sizeof *rows);

        rows->child = side->child ? list_nth(children, side->child - RERUN_CHILD - 1) : NULL;
        rows->members = palloc(list_length(side->relations) * sizeof(ScanMember));
        rows->counts = palloc0(list_length(side->relations) * sizeof(MemberCount));
        foreach (cell, side->relations)
            rows->members[rows->member_count++] = open_member(sides, lfirst_oid(cell), number);
    }
    return sides;
}

void sides_close(Sides *sides)
{
    ListCell *cell;

    foreach (cell, sides->relations)
        table_close(lfirst(cell), NoLock);
}

void sides_measure(Sides *sides, const SplitPlan *bound)
{
    sides->fetched_member = NULL;
    for (int number = 0; number < list_length(bound->sides); number++) {
        List *filters = plan_side(bound, number)->filters;
        bool has_new_values = !equal(filters, plan_side(sides->plan, number)->filters);
        SideRows *rows = sides->rows[number];

        rows->pages = 0;
        rows->is_counted = false;
        for (int i = 0; i < rows->member_count; i++) {
            ScanMember *member = &rows->members[i];
            bool pruned = rows->counts[i].is_pruned ||
                          (has_new_values && member_is_refuted(sides, member, filters));

            /* The lock comes first, or a row added on a new page in between would escape both. */
            if (!pruned)
                PredicateLockRelation(member->relation, sides->snapshot);
            rows->counts[i] = (MemberCount){pruned};
            member->pages = pruned ? 0 : RelationGetNumberOfBlocks(member->relation);
            member->picked = NULL;
            rows->pages += member->pages;
        }
    }
}

double member_rows_per_page(const ScanMember *member)
{
    Form_pg_class table = member->relation->rd_rel;
    bool is_analyzed = table->reltuples >= 0 && table->relpages > 0;

    return is_analyzed ? table->reltuples / (double)table->relpages : MaxHeapTuplesPerPage;
}

double side_row_count(const SideRows *rows)
{
    double count = rows->child ? (double)child_row_count(rows->child) : 0;

    for (int i = 0; i < rows->member_count; i++)
        count += rows->members[i].pages * member_rows_per_page(&rows->members[i]);
    return count;
}

void side_count_rows(SideRows *rows, const PageScan *scan)
{
    for (int i = 0; i < rows->member_count && !rows->is_counted; i++)
        rows->counts[i].rows = page_scan_rows(scan, i);
    rows->is_counted = true;
}

void sides_report_scans(const Sides *sides)
{
    for (int side = 0; side < list_length(sides->plan->sides); side++) {
        const SideRows *rows = sides->rows[side];

        for (int i = 0; i < rows->member_count && rows->is_counted; i++) {
            Relation relation = rows->members[i].relation;

            /* An index has counted its own scan. */
            if (rows->counts[i].is_pruned || rows->members[i].picked ||
                !pgstat_should_count_relation(relation))
                continue;
            pgstat_count_heap_scan(relation);
            relation_rows_returned(relation) += rows->counts[i].rows;
        }
    }
}

/* The snapshot saw the row, so it is still where it was. */
static void fetch_row(Sides *sides, int64 position)
{
    const ScanMember *member = sides->rows[PROBE_SIDE]->members;
    int64 page = position >> POSITION_LINE_BITS;
    HeapTupleData tuple;
    Buffer buffer;

    for (; page >= member->pages; member++)
        page -= member->pages;
    ItemPointerSet(&tuple.t_self, page, position & ((1 << POSITION_LINE_BITS) - 1));
    if (!heap_fetch(member->relation, SnapshotAny, &tuple, &buffer, false))
        elog(ERROR, "a row of relation \"%s\" is gone", RelationGetRelationName(member->relation));
    if (sides->fetched)
        heap_freetuple(sides->fetched);

    MemoryContext caller = MemoryContextSwitchTo(sides->context);

    sides->fetched = heap_copytuple(&tuple);
    sides->fetched_position = position;
    sides->fetched_member = member;
    MemoryContextSwitchTo(caller);
    ReleaseBuffer(buffer);
}

NullableDatum sides_fetch(void *context, int64 position, int input)
{
    Sides *sides = context;
    Form_pg_attribute type = TupleDescAttr(sides->input, input - 1);
    NullableDatum column;

    if (!sides->fetched_member || sides->fetched_position != position)
        fetch_row(sides, position);
    column.value = heap_getattr(sides->fetched, sides->fetched_member->attributes[input - 1],
                                sides->fetched_member->relation->rd_att, &column.isnull);
    if (!column.isnull)
        column.value = datumCopy(column.value, type->attbyval, type->attlen);
    return column;
}
