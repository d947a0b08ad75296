/* The view cached_columns: the cache's items, summed by table and column. */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/sysattr.h"
#include "catalog/pg_class.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/hsearch.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"
#include "utils/syscache.h"

#include "storage/cache_directory.h"

/* The attribute number of the row for segments that have no columns, only row counts. */
#define NO_ATTRIBUTE PG_INT16_MIN
#define COMPUTED_COLUMN_NAME "(computed)"
#define EXPECTED_ROWS 64

typedef struct ViewRowKey {
    Oid relation;
    Oid file;
    ColumnKey column;
} ViewRowKey;

typedef struct ViewRow {
    ViewRowKey key;
    int64 segments;
    int64 pages;
    int64 rows;
    int64 bytes;
} ViewRow;

static void add_to_row(HTAB *view_rows, ViewRow share)
{
    bool found;
    ViewRow *row = hash_search(view_rows, &share.key, HASH_ENTER, &found);

    if (!found) {
        *row = share;
        return;
    }
    row->segments += share.segments;
    row->pages += share.pages;
    row->rows += share.rows;
    row->bytes += share.bytes;
}

/* The first of a segment's columns is charged for its page map too. A patch adds only bytes. */
static void add_segment(HTAB *view_rows, ItemNumber number)
{
    const CacheItem *segment = cache_item(number);
    const PageMap *map = cache_contents(number);
    bool is_patch = segment->segment_key.patch != 0;
    PageSet pages = is_patch ? (PageSet){0} : map->validity.valid;
    ViewRow share = {
        .key = {segment->segment_key.relation, segment->segment_key.file, {NO_ATTRIBUTE}},
        .segments = !is_patch,
        .pages = page_set_count(pages),
        .bytes = (int64)segment->pages * FPM_PAGE_SIZE};

    for_each_page (page, &pages)
        share.rows += map->row_starts[page + 1] - map->row_starts[page];
    if (segment->first_column == NO_ITEM)
        add_to_row(view_rows, share);
    for (number = segment->first_column; number != NO_ITEM; number = cache_item(number)->next) {
        share.key.column = cache_item(number)->column_key;
        share.bytes += (int64)cache_item(number)->pages * FPM_PAGE_SIZE;
        add_to_row(view_rows, share);
        share.bytes = 0;
    }
}

static HTAB *collect_rows(void)
{
    HASHCTL options = {
        .keysize = sizeof(ViewRowKey), .entrysize = sizeof(ViewRow), .hcxt = CurrentMemoryContext};
    HTAB *view_rows = hash_create("split_exec cached columns", EXPECTED_ROWS, &options,
                                  HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);

    LWLockAcquire(cache_memory.lock, LW_SHARED);
    for (ItemNumber number = NO_ITEM + 1; number < cache_memory.header->items_used; number++) {
        const CacheItem *item = cache_item(number);

        if (item->listed && item->kind == ITEM_SEGMENT &&
            item->segment_key.database == MyDatabaseId)
            add_segment(view_rows, number);
    }
    LWLockRelease(cache_memory.lock);
    return view_rows;
}

static bool is_current_file(const ViewRowKey *key)
{
    HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(key->relation));

    if (!HeapTupleIsValid(tuple))
        return false;

    bool is_current = ((Form_pg_class)GETSTRUCT(tuple))->relfilenode == key->file;

    ReleaseSysCache(tuple);
    return is_current;
}

/* As pg_stats does, it shows nothing of a table whose row security applies to the user. */
static bool may_see(const ViewRowKey *key)
{
    bool is_missing = false;

    if (!is_current_file(key) || check_enable_rls(key->relation, InvalidOid, true) == RLS_ENABLED)
        return false;
    return pg_class_aclcheck(key->relation, GetUserId(), ACL_SELECT) == ACLCHECK_OK ||
           (key->column.attribute > 0 &&
            pg_attribute_aclcheck_ext(key->relation, key->column.attribute, GetUserId(), ACL_SELECT,
                                      &is_missing) == ACLCHECK_OK);
}

static const char *column_name(const ViewRowKey *key)
{
    if (key->column.attribute == NO_ATTRIBUTE)
        return NULL;
    if (key->column.attribute == COMPUTED_ATTRIBUTE)
        return COMPUTED_COLUMN_NAME;

    HeapTuple tuple = SearchSysCacheCopyAttNum(key->relation, key->column.attribute);

    return tuple ? NameStr(((Form_pg_attribute)GETSTRUCT(tuple))->attname) : NULL;
}

static void put_row(const ReturnSetInfo *result, const ViewRow *row)
{
    const char *name = column_name(&row->key);
    NameData padded;

    namestrcpy(&padded, name ? name : "");

    Datum values[] = {
        ObjectIdGetDatum(row->key.relation), NameGetDatum(&padded),    Int64GetDatum(row->segments),
        Int64GetDatum(row->pages),           Int64GetDatum(row->rows), Int64GetDatum(row->bytes)};
    bool nulls[lengthof(values)] = {false, !name};

    tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

PG_FUNCTION_INFO_V1(split_exec_cached_columns);
Datum split_exec_cached_columns(PG_FUNCTION_ARGS)
{
    HASH_SEQ_STATUS view_rows;

    InitMaterializedSRF(fcinfo, 0);
    if (!cache_memory.base)
        PG_RETURN_VOID();
    hash_seq_init(&view_rows, collect_rows());
    for (const ViewRow *row; (row = hash_seq_search(&view_rows));) {
        if (may_see(&row->key))
            put_row((ReturnSetInfo *)fcinfo->resultinfo, row);
    }
    PG_RETURN_VOID();
}
