/* The column cache's SQL functions: prewarm and evict. */
#include "postgres.h"

#include "access/table.h"
#include "catalog/objectaddress.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "utils/acl.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "storage/cache.h"
#include "storage/scan_state.h"

#define PROGRESS_INTERVAL_MS 2000

typedef struct Prewarming {
    ScanMember *members;
    int member_count;
    int64 pages;
    ColumnRequest *columns;
    int column_count;
} Prewarming;

static void deny(AclResult result, Oid table)
{
    aclcheck_error(result, get_relkind_objtype(get_rel_relkind(table)), get_rel_name(table));
}

static void refuse(Relation relation, int sqlstate, const char *reason)
{
    ereport(ERROR, errcode(sqlstate),
            errmsg("cannot cache relation \"%s\": %s", RelationGetRelationName(relation), reason));
}

static List *all_attributes(Relation relation)
{
    List *numbers = NIL;

    for (int i = 0; i < RelationGetNumberOfAttributes(relation); i++) {
        Form_pg_attribute attribute = TupleDescAttr(RelationGetDescr(relation), i);

        if (!attribute->attisdropped && !attribute_is_virtual(attribute))
            numbers = lappend_int(numbers, attribute->attnum);
    }
    return numbers;
}

static List *named_attributes(Relation relation, ArrayType *array)
{
    List *stored = all_attributes(relation);
    List *numbers = NIL;
    Datum *names;
    bool *nulls;
    int count;

    deconstruct_array(array, NAMEOID, NAMEDATALEN, false, TYPALIGN_CHAR, &names, &nulls, &count);
    for (int i = 0; i < count; i++) {
        if (nulls[i])
            ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
                    errmsg("column names must not be null"));

        const char *name = NameStr(*DatumGetName(names[i]));
        AttrNumber number = get_attnum(RelationGetRelid(relation), name);

        if (!list_member_int(stored, number))
            ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
                    errmsg("relation \"%s\" has no stored column \"%s\"",
                           RelationGetRelationName(relation), name));
        numbers = list_append_unique_int(numbers, number);
    }
    return numbers;
}

/* Checked before locking, so that nobody can queue for a lock on what they may not read. */
static void check_may_read_some(Oid table)
{
    if (pg_class_aclcheck(table, GetUserId(), ACL_SELECT) != ACLCHECK_OK &&
        pg_attribute_aclcheck_all(table, GetUserId(), ACL_SELECT, ACLMASK_ANY) != ACLCHECK_OK)
        deny(ACLCHECK_NO_PRIV, table);
}

static void check_may_read(Relation relation, const List *numbers)
{
    Oid table = RelationGetRelid(relation);
    ListCell *cell;

    foreach (cell, numbers) {
        if (pg_class_aclcheck(table, GetUserId(), ACL_SELECT) != ACLCHECK_OK &&
            pg_attribute_aclcheck(table, lfirst_int(cell), GetUserId(), ACL_SELECT) != ACLCHECK_OK)
            deny(ACLCHECK_NO_PRIV, table);
    }
    if (check_enable_rls(table, InvalidOid, true) == RLS_ENABLED)
        refuse(relation, ERRCODE_INSUFFICIENT_PRIVILEGE, "row-level security hides some of it");
}

static void request_columns(Prewarming *prewarming, Relation relation, const List *numbers)
{
    ListCell *cell;

    prewarming->columns = palloc(list_length(numbers) * sizeof(ColumnRequest));
    foreach (cell, numbers) {
        Form_pg_attribute attribute =
            TupleDescAttr(RelationGetDescr(relation), lfirst_int(cell) - 1);
        Var *var = makeVar(1, attribute->attnum, attribute->atttypid, attribute->atttypmod,
                           attribute->attcollation, 0);

        prewarming->columns[prewarming->column_count++] = column_request_for((Expr *)var, false);
    }
}

static void add_member(Prewarming *prewarming, Relation parent, Relation relation)
{
    AttrNumber *attributes = palloc0(RelationGetNumberOfAttributes(parent) * sizeof *attributes);
    BlockNumber pages = RelationGetNumberOfBlocks(relation);

    for (int i = 0; i < RelationGetNumberOfAttributes(parent); i++)
        attributes[i] = get_attnum(RelationGetRelid(relation),
                                   NameStr(TupleDescAttr(RelationGetDescr(parent), i)->attname));
    prewarming->members[prewarming->member_count++] = (ScanMember){relation, pages, attributes};
    prewarming->pages += pages;
}

/* A descendant that cannot be cached is skipped; for the named table itself, that is an error. */
static void open_members(Prewarming *prewarming, Relation parent)
{
    List *tables = find_all_inheritors(RelationGetRelid(parent), AccessShareLock, NULL);
    ListCell *cell;

    prewarming->members = palloc(list_length(tables) * sizeof(ScanMember));
    foreach (cell, tables) {
        Relation relation = table_open(lfirst_oid(cell), NoLock);
        const char *refusal = cache_refusal(relation);

        if (!refusal) {
            add_member(prewarming, parent, relation);
            continue;
        }
        if (relation->rd_rel->relkind != RELKIND_PARTITIONED_TABLE) {
            if (relation == parent)
                refuse(relation, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, refusal);
            ereport(NOTICE, errmsg("skipping relation \"%s\": %s",
                                   RelationGetRelationName(relation), refusal));
        }
        table_close(relation, NoLock);
    }
}

/* Returns how many of the segment's pages the cache then serves. */
static int prewarm_segment(PageScan *scan, int64 page)
{
    const SegmentValidity *validity = page_scan_validity(scan, page);

    if (validity && validity->fill != FILL_NOTHING) {
        Morsel *morsel = page_scan_read(scan, page, page_scan_segment_stop(scan, page));

        if (morsel->stop_page == page_scan_segment_stop(scan, page) && !morsel_decode(morsel, 0))
            morsel_decode_rest(morsel);
        if (morsel->failure == FAILURE_MEMORY)
            ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
        morsel_release(morsel);
        validity = page_scan_validity(scan, page);
    }
    if (!validity || validity->base.absent_columns > 0)
        return 0;
    return page_set_count(page_set_union(validity->base.served, validity->patch.served));
}

static int64 prewarm_pages(PageScan *scan, const char *name, int64 pages)
{
    TimestampTz reported = GetCurrentTimestamp();
    int64 cached = 0;

    for (int64 page = 0; page < pages && !scan->cache_is_full;
         page = page_scan_segment_stop(scan, page)) {
        CHECK_FOR_INTERRUPTS();
        if (TimestampDifferenceExceeds(reported, GetCurrentTimestamp(), PROGRESS_INTERVAL_MS)) {
            ereport(NOTICE, errmsg("prewarming \"%s\": %lld of %lld pages read", name,
                                   (long long)page, (long long)pages));
            reported = GetCurrentTimestamp();
        }
        cached += prewarm_segment(scan, page);
    }
    if (cached < pages)
        ereport(
            NOTICE,
            errmsg("cached %lld of the %lld pages of \"%s\"", (long long)cached, (long long)pages,
                   name),
            scan->cache_is_full
                ? errhint("The cache is full. Name fewer columns, or raise "
                          "\"split_exec.cache_size\".")
                : errhint("A page is left out if its values are very large, or if a transaction "
                          "that this one takes to be running has written to it."));
    return cached;
}

static void destroy_memory(void *memory)
{
    memory_destroy(memory);
}

/* It lasts as long as the current memory context. */
static Memory *create_memory(size_t limit)
{
    MemoryContextCallback *callback = palloc(sizeof *callback);
    Memory *memory = memory_create(limit);

    if (!memory)
        ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
    *callback = (MemoryContextCallback){.func = destroy_memory, .arg = memory};
    MemoryContextRegisterResetCallback(CurrentMemoryContext, callback);
    return memory;
}

static int64 prewarm(Relation relation, const List *numbers)
{
    Prewarming prewarming = {0};

    request_columns(&prewarming, relation, numbers);
    open_members(&prewarming, relation);

    size_t budget = (size_t)maintenance_work_mem * 1024;
    ScanRequest request = {.members = prewarming.members,
                           .member_count = prewarming.member_count,
                           .columns = {.input = RelationGetDescr(relation),
                                       .requests = prewarming.columns,
                                       .count = prewarming.column_count,
                                       .resources = {.budget = create_memory(budget),
                                                     .scratch = create_memory(SIZE_MAX / 2)}},
                           .snapshot = GetActiveSnapshot(),
                           .use_cache = true,
                           .prewarming = true,
                           .threads = 1};
    PageScan *scan = page_scan_begin(&request);
    int64 cached = prewarm_pages(scan, RelationGetRelationName(relation), prewarming.pages);

    page_scan_end(scan);
    for (int i = 0; i < prewarming.member_count; i++)
        table_close(prewarming.members[i].relation, NoLock);
    return cached;
}

PG_FUNCTION_INFO_V1(split_exec_prewarm);
Datum split_exec_prewarm(PG_FUNCTION_ARGS)
{
    if (PG_ARGISNULL(0))
        ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
                errmsg("the relation must not be null"));
    if (!cache_base())
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("the server has no column cache"),
                errhint("Put split_exec in \"shared_preload_libraries\", with a "
                        "\"split_exec.cache_size\" other than 0."));
    check_may_read_some(PG_GETARG_OID(0));

    Relation relation = table_open(PG_GETARG_OID(0), AccessShareLock);
    List *numbers = PG_ARGISNULL(1) ? all_attributes(relation)
                                    : named_attributes(relation, PG_GETARG_ARRAYTYPE_P(1));

    check_may_read(relation, numbers);

    int64 cached = prewarm(relation, numbers);

    table_close(relation, NoLock);
    PG_RETURN_INT64(cached);
}

static bool is_any(const SegmentKey *key, const void *unused)
{
    return true;
}

static bool is_of_tables(const SegmentKey *key, const void *tables)
{
    return key->database == MyDatabaseId && list_member_oid(tables, key->relation);
}

PG_FUNCTION_INFO_V1(split_exec_evict);
Datum split_exec_evict(PG_FUNCTION_ARGS)
{
    if (PG_ARGISNULL(0)) {
        if (!superuser())
            ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
                    errmsg("must be superuser to empty the column cache"),
                    errhint("Name a table that you own."));
        PG_RETURN_INT64(cache_base() ? cache_remove(is_any, NULL) : 0);
    }

    Oid table = PG_GETARG_OID(0);

    if (!owns_relation(table, GetUserId()))
        deny(ACLCHECK_NOT_OWNER, table);
    PG_RETURN_INT64(
        cache_base() ? cache_remove(is_of_tables, find_all_inheritors(table, NoLock, NULL)) : 0);
}
