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
#include "executor/source.h"

/* A partition may number its columns differently, so they go by name. */
static ScanMember open_member(Sources *sources, Oid table, int side)
{
    Relation relation = table_open(table, AccessShareLock);
    AttrNumber *attributes = palloc0(sources->input->natts * sizeof *attributes);
    ListCell *input;
    ListCell *name;

    sources->relations = lappend(sources->relations, relation);
    forboth (input, sources->plan->inputs, name, sources->plan->input_sources) {
        int place = foreach_current_index(input);

        if (side_of_input(lfirst(input)) != side)
            continue;
        attributes[place] = get_attnum(table, strVal(lfirst(name)));
        if (attributes[place] <= 0)
            elog(ERROR, "column \"%s\" of relation %u is gone", strVal(lfirst(name)), table);
        sources->not_null[place] &=
            snapshot_sees_no_null(sources->snapshot, relation, attributes[place]);
    }
    return (ScanMember){relation, 0, attributes};
}

Sources *sources_open(const SplitPlan *plan, List *children, Snapshot snapshot)
{
    Sources *sources = palloc0(sizeof *sources);
    ListCell *cell;

    assert(list_length(plan->sides) <= MAX_SIDES);
    sources->plan = plan;
    sources->snapshot = snapshot;
    sources->context = CurrentMemoryContext;
    sources->input = ExecTypeFromExprList(plan->inputs);
    sources->not_null = palloc(list_length(plan->inputs) * sizeof(bool));
    foreach (cell, plan->inputs)
        sources->not_null[foreach_current_index(cell)] =
            !plan_side(plan, side_of_input(lfirst(cell)))->child;
    for (int number = 0; number < list_length(plan->sides); number++) {
        const Side *side = plan_side(plan, number);
        Source *source = &sources->sides[number];

        source->child = side->child ? list_nth(children, side->child - RERUN_CHILD - 1) : NULL;
        source->members = palloc(list_length(side->relations) * sizeof(ScanMember));
        source->counts = palloc(list_length(side->relations) * sizeof(MemberCount));
        foreach (cell, side->relations)
            source->members[source->member_count++] =
                open_member(sources, lfirst_oid(cell), number);
    }
    return sources;
}

void sources_close(Sources *sources)
{
    ListCell *cell;

    foreach (cell, sources->relations)
        table_close(lfirst(cell), NoLock);
}

void sources_measure(Sources *sources, const SplitPlan *bound)
{
    sources->fetched_member = NULL;
    for (int number = 0; number < list_length(bound->sides); number++) {
        List *filters = plan_side(bound, number)->filters;
        bool has_new_values = !equal(filters, plan_side(sources->plan, number)->filters);
        Source *source = &sources->sides[number];

        source->pages = 0;
        source->counted_pages = -1;
        for (int i = 0; i < source->member_count; i++) {
            ScanMember *member = &source->members[i];
            bool pruned = has_new_values && member_is_pruned(sources, member, filters);

            /* The lock comes first, or a row added on a new page in between would escape both. */
            if (!pruned)
                PredicateLockRelation(member->relation, sources->snapshot);
            source->counts[i] = (MemberCount){pruned};
            member->pages = pruned ? 0 : RelationGetNumberOfBlocks(member->relation);
            source->pages += member->pages;
        }
    }
}

void source_count_rows(Source *source, const PageScan *scan, RowSource pages)
{
    if (pages.start != Max(source->counted_pages, 0))
        return;
    source->counted_pages = pages.stop;
    for (int i = 0; i < source->member_count; i++)
        source->counts[i].rows += page_scan_rows(scan, i);
}

void sources_report_scans(const Sources *sources)
{
    for (int side = 0; side < list_length(sources->plan->sides); side++) {
        const Source *source = &sources->sides[side];

        for (int i = 0; i < source->member_count && source->counted_pages >= 0; i++) {
            Relation relation = source->members[i].relation;

            if (source->counts[i].is_pruned || !pgstat_should_count_relation(relation))
                continue;
            pgstat_count_heap_scan(relation);
            relation_rows_returned(relation) += source->counts[i].rows;
        }
    }
}

bool sources_need_build_sides(const Sources *sources)
{
    return sources->sides[PROBE_SIDE].pages > 0 || has_right_join(sources->plan);
}

void sources_run_children(Sources *sources)
{
    for (int side = 1; side < list_length(sources->plan->sides); side++) {
        if (sources->sides[side].child && sources_need_build_sides(sources))
            kept_rows_fill(sources->sides[side].child);
    }
}

/* The snapshot saw the row, so it is still where it was. */
static void fetch_row(Sources *sources, int64 position)
{
    const ScanMember *member = sources->sides[PROBE_SIDE].members;
    int64 page = position >> POSITION_LINE_BITS;
    HeapTupleData tuple;
    Buffer buffer;

    for (; page >= member->pages; member++)
        page -= member->pages;
    ItemPointerSet(&tuple.t_self, page, position & ((1 << POSITION_LINE_BITS) - 1));
    if (!heap_fetch(member->relation, SnapshotAny, &tuple, &buffer, false))
        elog(ERROR, "a row of relation \"%s\" is gone", RelationGetRelationName(member->relation));
    if (sources->fetched)
        heap_freetuple(sources->fetched);

    MemoryContext caller = MemoryContextSwitchTo(sources->context);

    sources->fetched = heap_copytuple(&tuple);
    sources->fetched_position = position;
    sources->fetched_member = member;
    MemoryContextSwitchTo(caller);
    ReleaseBuffer(buffer);
}

NullableDatum sources_fetch(void *context, int64 position, int input)
{
    Sources *sources = context;
    Form_pg_attribute type = TupleDescAttr(sources->input, input - 1);
    NullableDatum column;

    if (!sources->fetched_member || sources->fetched_position != position)
        fetch_row(sources, position);
    column.value = heap_getattr(sources->fetched, sources->fetched_member->attributes[input - 1],
                                sources->fetched_member->relation->rd_att, &column.isnull);
    if (!column.isnull)
        column.value = datumCopy(column.value, type->attbyval, type->attlen);
    return column;
}
