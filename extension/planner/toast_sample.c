/*
 * Estimates each column's toasted bytes from a few pages of the heap. PostgreSQL's statistics have
 * only stored widths, but a toasted value's header tells its full size.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/heapam.h"
#include "access/heaptoast.h"
#include "access/table.h"
#include "catalog/pg_type.h"
#include "parser/parsetree.h"
#include "storage/bufmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "planner/toast.h"

#define SAMPLED_PAGES 6
#define SAMPLED_ROWS_PER_PAGE 32
/* Fetching a value from the TOAST table takes as long as copying this many more bytes. */
#define FETCH_BYTES 2000
/* A column with no longer value in the sample is taken to hold labels, and no documents. */
#define MAX_LABEL_BYTES 24
#define MAX_PERCENT 1e9

typedef struct ToastSample {
    TupleDesc columns;
    Datum *values;
    bool *nulls;
    double *bytes; /* for each attribute: of its toasted values, in a mean page */
    int widest;    /* the attribute with the longest stored value */
    size_t widest_bytes;
    bool has_external;
} ToastSample;

/* The arms hold a numeric in words, and a short bounded string is not worth the look. */
static bool may_be_long(Oid type, int32 typmod)
{
    type = getBaseTypeAndTypmod(type, &typmod);

    int32 most = type_maximum_size(type, typmod);

    return type != NUMERICOID && get_typlen(type) == -1 &&
           (most < 0 || most > (int32)TOAST_TUPLE_THRESHOLD);
}

static void add_tuple(ToastSample *sample, HeapTuple tuple, double weight)
{
    heap_deform_tuple(tuple, sample->columns, sample->values, sample->nulls);
    for (int i = 0; i < sample->columns->natts; i++) {
        const char *value = DatumGetPointer(sample->values[i]);
        const FormData_pg_attribute *attribute = TupleDescAttr(sample->columns, i);

        if (sample->nulls[i] || attribute->attlen != -1 || attribute->attisdropped)
            continue;
        if (VARSIZE_ANY(value) > sample->widest_bytes) {
            sample->widest = i;
            sample->widest_bytes = VARSIZE_ANY(value);
        }
        if (VARATT_IS_EXTERNAL(value) || VARATT_IS_COMPRESSED(value))
            sample->bytes[i] += weight * (double)(toast_raw_datum_size(sample->values[i]) +
                                                  (VARATT_IS_EXTERNAL(value) ? FETCH_BYTES : 0));
    }
    sample->has_external |= HeapTupleHasExternal(tuple);
}

/* A row of an aborted transaction may have columns that the table never got, so it is skipped. */
static void add_page(ToastSample *sample, Relation table, BlockNumber block, double weight)
{
    Buffer buffer = ReadBuffer(table, block);

    LockBuffer(buffer, BUFFER_LOCK_SHARE);

    Page page = BufferGetPage(buffer);
    int lines = PageGetMaxOffsetNumber(page);
    int stride = lines / SAMPLED_ROWS_PER_PAGE + 1;

    for (int line = FirstOffsetNumber; line <= lines; line += stride) {
        ItemId item = PageGetItemId(page, line);

        if (!ItemIdIsNormal(item))
            continue;

        HeapTupleData tuple = {.t_len = ItemIdGetLength(item),
                               .t_tableOid = RelationGetRelid(table),
                               .t_data = (HeapTupleHeader)PageGetItem(page, item)};

        ItemPointerSet(&tuple.t_self, block, line);
        if (PageIsAllVisible(page) || HeapTupleSatisfiesVisibility(&tuple, SnapshotSelf, buffer))
            add_tuple(sample, &tuple, weight * stride);
    }
    UnlockReleaseBuffer(buffer);
}

static double toast_table_bytes(Relation table)
{
    Relation toast = table_open(table->rd_rel->reltoastrelid, AccessShareLock);
    double pages = RelationGetNumberOfBlocks(toast);

    table_close(toast, AccessShareLock);
    return pages * BLCKSZ;
}

/* For each attribute, the toasted bytes in a mean page. NULL if the table can have none. */
static const double *sample_table(Oid id)
{
    Relation table = table_open(id, NoLock);
    bool has_toast = OidIsValid(table->rd_rel->reltoastrelid) && !RELATION_IS_OTHER_TEMP(table);
    BlockNumber pages = has_toast ? RelationGetNumberOfBlocks(table) : 0;
    BlockNumber sampled = Min(pages, SAMPLED_PAGES);
    int count = RelationGetNumberOfAttributes(table);
    ToastSample sample = {RelationGetDescr(table), palloc(count * sizeof(Datum)), palloc(count),
                          palloc0(count * sizeof(double))};

    for (BlockNumber i = 0; i < sampled; i++)
        add_page(&sample, table, (BlockNumber)((i + 0.5) / sampled * pages), 1.0 / sampled);
    /* A few huge values escape the sample. They are most likely in the widest column. */
    if (!sample.has_external && sample.widest_bytes > MAX_LABEL_BYTES)
        sample.bytes[sample.widest] += toast_table_bytes(table) / pages;
    table_close(table, NoLock);
    return pages > 0 ? sample.bytes : NULL;
}

List *sample_toast(const Candidate *candidate)
{
    const SplitPlan *plan = candidate->draft;
    Oid tables[MAX_SIDES] = {0};
    const double *samples[MAX_SIDES] = {0};
    List *percents = NIL;
    ListCell *input;
    ListCell *source;

    forboth (input, plan->inputs, source, plan->input_sources) {
        const Var *column = lfirst(input);
        int side = side_of_input(column);
        bool is_of_interest =
            plan_side(plan, side)->relations && may_be_long(column->vartype, column->vartypmod);
        double bytes = 0;

        if (is_of_interest && !tables[side]) {
            const RelOptInfo *heap =
                largest_heap(candidate->root, list_nth(candidate->side_rels, side));

            tables[side] = planner_rt_fetch(heap->relid, candidate->root)->relid;
            samples[side] = sample_table(tables[side]);
        }
        if (is_of_interest && samples[side])
            bytes = samples[side][get_attnum(tables[side], strVal(lfirst(source))) - 1];
        percents = lappend_int(percents, (int)Min(100 * bytes / BLCKSZ, MAX_PERCENT));
    }
    return percents;
}
