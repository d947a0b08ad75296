/* A scan's state for each member table: the tuple layout of its columns, and their cache keys. */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/partition.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "utils/datum.h"
#include "utils/rls.h"

#include "compat.h"
#include "storage/cache.h"
#include "storage/fill_credit.h"
#include "storage/recurrence.h"
#include "storage/scan_state.h"

ScanTable *scan_table_at(const PageScan *scan, int64 page)
{
    int low = 0;
    int high = scan->request.member_count - 1;

    /* Binary search for the last table that starts at or before the page; it skips empty ones. */
    while (low < high) {
        int middle = (low + high + 1) / 2;

        if (scan->tables[middle].first_page <= page)
            low = middle;
        else
            high = middle - 1;
    }
    return &scan->tables[low];
}

static uint8 alignment_in_bytes(char alignment)
{
    switch (alignment) {
    case TYPALIGN_DOUBLE:
        return ALIGNOF_DOUBLE;
    case TYPALIGN_INT:
        return ALIGNOF_INT;
    case TYPALIGN_SHORT:
        return ALIGNOF_SHORT;
    default:
        return 1;
    }
}

static const AttributeLayout *lay_out_attributes(TupleDesc descriptor)
{
    AttributeLayout *layouts = palloc(descriptor->natts * sizeof *layouts);

    for (int i = 0; i < descriptor->natts; i++) {
        Form_pg_attribute attribute = TupleDescAttr(descriptor, i);

        layouts[i] = (AttributeLayout){attribute->attlen, alignment_in_bytes(attribute->attalign)};
    }
    return layouts;
}

static StoredColumn stored_column(const ScanMember *member, const ColumnRequest *request, int place)
{
    TupleDesc descriptor = RelationGetDescr(member->relation);
    AttrNumber number = member->attributes[((const Var *)request->expression)->varattno - 1];

    if (number <= 0 || number > descriptor->natts)
        elog(ERROR, "cannot decode attribute %d of relation \"%s\"", number,
             RelationGetRelationName(member->relation));

    Form_pg_attribute attribute = TupleDescAttr(descriptor, number - 1);
    StoredColumn column = {place, number - 1, request->scale, value_absent(STATE_NULL)};
    bool is_null;
    Datum missing = getmissingattr(descriptor, number, &is_null);

    /* A copy, because threads read it while the relation's descriptor may be rebuilt. */
    if (!is_null)
        column.missing = encode_datum(request->encoding, request->scale,
                                      datumCopy(missing, attribute->attbyval, attribute->attlen),
                                      attribute->attlen, attribute->attbyval);
    return column;
}

static int compare_attributes(const void *a, const void *b)
{
    return ((const StoredColumn *)a)->attribute - ((const StoredColumn *)b)->attribute;
}

static TableLayout lay_out_table(const ColumnSet *set, const ScanMember *member)
{
    StoredColumn *columns = palloc(set->count * sizeof *columns);
    int count = 0;

    for (int i = 0; i < set->count; i++) {
        if (set->requests[i].expression && !column_is_computed(&set->requests[i]))
            columns[count++] = stored_column(member, &set->requests[i], i);
    }
    qsort(columns, count, sizeof *columns, compare_attributes);
    return (TableLayout){lay_out_attributes(RelationGetDescr(member->relation)), columns, count};
}

static bool has_row_security(Oid table)
{
    return check_enable_rls(table, InvalidOid, true) != RLS_NONE;
}

/*
 * Whether a guard may come from a row security policy. Hidden rows must then not be evaluated: even
 * an error that is caught would leak something about them, by keeping the column out of the cache.
 */
bool may_hide_rows(Relation relation)
{
    Oid table = RelationGetRelid(relation);
    ListCell *cell;

    if (!relation->rd_rel->relispartition)
        return has_row_security(table) || has_superclass(table);
    foreach (cell, get_partition_ancestors(table)) {
        if (has_row_security(lfirst_oid(cell)))
            return true;
    }
    return has_row_security(table);
}

/* A user's function, however it is marked, may change a setting after the keys are made. */
static bool runs_user_code(const PageScan *scan)
{
    for (int i = 0; i < scan->request.columns.count; i++) {
        const ComputedColumn *computed = backend_columns_computed(scan->backend, i);

        if (computed && !computed_column_can_speculate(computed))
            return true;
    }
    return false;
}

static CacheFill plan_fill(const PageScan *scan, const ScanTable *table, int column)
{
    const ComputedColumn *computed = backend_columns_computed(scan->backend, column);
    const ColumnRequest *request = &scan->request.columns.requests[column];
    const ScanMember *member = table->member;

    if (!table->keys[column])
        return (CacheFill){.addable = false};

    uint64 account = fill_credit_account(member->relation, table->keys[column]);
    bool has_credit = fill_credit_covers(account, member->pages);

    if (!computed)
        return (CacheFill){true, has_credit, account};
    if (!computed_column_can_speculate(computed) ||
        (guard_excludes_rows(request->guard) && may_hide_rows(member->relation)) ||
        (key_may_follow_settings(request) && runs_user_code(scan)))
        return (CacheFill){.addable = false};

    if (scan->request.prewarming)
        return (CacheFill){true, true, account};

    bool recurs =
        expression_recurs(member->relation, table->keys[column], scan->request.columns.stamp);

    return (CacheFill){true, recurs && has_credit, account, !recurs};
}

/*
 * A parallel worker takes the leader's `fills`, but makes its own keys: it may have loaded other
 * rules for a time zone.
 */
static void prepare_for_cache(const PageScan *scan, ScanTable *table, const CacheFill *fills)
{
    const ColumnSet *set = &scan->request.columns;
    const ScanMember *member = table->member;
    bool is_of_use = set->count == 0;

    table->keys = palloc(set->count * sizeof *table->keys);
    table->fills = palloc(set->count * sizeof *table->fills);
    for (int i = 0; i < set->count; i++) {
        table->keys[i] = column_key(member->relation, member->attributes, &set->requests[i]);
        table->fills[i] = fills && table->keys[i] ? fills[i] : plan_fill(scan, table, i);
        is_of_use |= table->keys[i] != NULL;
        if (table->keys[i])
            table->patch_key += hash_bytes((const uint8 *)table->keys[i], sizeof(ColumnKey));
    }
    table->patch_key |= 1;
    if (is_of_use)
        table->validities =
            palloc0((member->pages / SEGMENT_PAGES + 1) * sizeof *table->validities);
}

void scan_table_open(PageScan *scan, ScanTable *table)
{
    const ScanRequest *request = &scan->request;
    Relation relation = table->member->relation;
    /* Only the leader can tell whether the table is new in the transaction. */
    const CacheFill *fills =
        request->leader_fills ? request->leader_fills[table - scan->tables] : NULL;

    table->opened = true;
    table->layout = lay_out_table(&request->columns, table->member);
    if (fills || (request->use_cache && request->snapshot->snapshot_type == SNAPSHOT_MVCC &&
                  !cache_refusal(relation)))
        prepare_for_cache(scan, table, fills);
}
