/* The views cached_columns and cache, and who may see what in them. */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_class.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/rls.h"
#include "utils/syscache.h"

#include "siblings.h"
#include "storage/cache_directory.h"
#include "storage/cache_inventory.h"

#define COMPUTED_COLUMN_NAME "(computed)"

static bool is_current_file(const TableColumnKey *key)
{
    HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(key->relation));

    if (!HeapTupleIsValid(tuple))
        return false;

    bool is_current = ((Form_pg_class)GETSTRUCT(tuple))->relfilenode == key->file;

    ReleaseSysCache(tuple);
    return is_current;
}

/* As in pg_stats, that excludes a table whose row security applies to the user. */
static bool may_read(Oid table, const List *attributes)
{
    bool has_all = attributes != NIL;
    bool is_missing = false;
    ListCell *cell;

    foreach (cell, attributes)
        has_all &= lfirst_int(cell) > 0 &&
                   pg_attribute_aclcheck_ext(table, (AttrNumber)lfirst_int(cell), GetUserId(),
                                             ACL_SELECT, &is_missing) == ACLCHECK_OK;
    return (has_all ||
            pg_class_aclcheck_ext(table, GetUserId(), ACL_SELECT, &is_missing) == ACLCHECK_OK) &&
           check_enable_rls(table, InvalidOid, true) != RLS_ENABLED;
}

static bool reads_all_statistics(void)
{
    return has_privs_of_role(GetUserId(), ROLE_PG_READ_ALL_STATS);
}

static List *attributes_of(const CachedColumn *column, const Definition *definition)
{
    List *attributes = NIL;
    ListCell *cell;

    if (!definition->expression)
        return list_make1_int(column->key.column.attribute);
    foreach (cell, pull_var_clause((Node *)definition->expression, 0))
        attributes = lappend_int(attributes, lfirst_node(Var, cell)->varattno);
    return attributes;
}

/* The view never waits for a table's lock. */
static const char *expression_text(const Definition *definition, Oid table)
{
    if (!definition->expression || !ConditionalLockRelationOid(table, AccessShareLock))
        return NULL;

    Relation relation = try_relation_open(table, NoLock);
    bool hides_constants = !has_privs_of_role(GetUserId(), definition->author);
    const char *text = relation && definition_fits(definition, relation)
                           ? definition_text(definition, relation, hides_constants)
                           : NULL;

    if (relation)
        relation_close(relation, NoLock);
    UnlockRelationOid(table, AccessShareLock);
    return text;
}

static const char *column_name(const TableColumnKey *key)
{
    if (key->column.attribute == NO_ATTRIBUTE)
        return NULL;
    if (key->column.attribute == COMPUTED_ATTRIBUTE)
        return COMPUTED_COLUMN_NAME;

    HeapTuple tuple = SearchSysCacheCopyAttNum(key->relation, key->column.attribute);

    return tuple ? NameStr(((Form_pg_attribute)GETSTRUCT(tuple))->attname) : NULL;
}

static void put_row(const ReturnSetInfo *result, const CachedColumn *column)
{
    Oid table = column->key.relation;
    Definition definition =
        column->definition ? unpack_definition(column->definition) : (Definition){0};
    bool is_readable = may_read(table, attributes_of(column, &definition));

    if (!is_readable && !reads_all_statistics())
        return;

    const char *name = column_name(&column->key);
    const char *expression = is_readable ? expression_text(&definition, table) : NULL;
    NameData padded;

    namestrcpy(&padded, name ? name : "");

    /* The function that version 0.1.0 declares lacks the last column, which is then ignored. */
    Datum values[] = {ObjectIdGetDatum(table),
                      NameGetDatum(&padded),
                      Int64GetDatum(column->segments),
                      Int64GetDatum(column->pages),
                      Int64GetDatum(column->rows),
                      Int64GetDatum(column->bytes),
                      expression ? CStringGetTextDatum(expression) : 0};
    bool nulls[lengthof(values)] = {false, !name, [lengthof(values) - 1] = !expression};

    tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

PG_FUNCTION_INFO_V1(split_exec_cached_columns);
Datum split_exec_cached_columns(PG_FUNCTION_ARGS)
{
    ListCell *cell;

    require_execute_on_sibling(fcinfo->flinfo->fn_oid, "list_cached_columns", NIL);
    InitMaterializedSRF(fcinfo, 0);
    foreach (cell, cache_memory.base ? cache_inventory(MyDatabaseId) : NIL) {
        const CachedColumn *column = lfirst(cell);

        if (is_current_file(&column->key))
            put_row((ReturnSetInfo *)fcinfo->resultinfo, column);
    }
    PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(split_exec_cache);
Datum split_exec_cache(PG_FUNCTION_ARGS)
{
    const ReturnSetInfo *result = (ReturnSetInfo *)fcinfo->resultinfo;
    CacheUsage usage = cache_usage();
    Datum values[] = {Int64GetDatum(usage.size), Int64GetDatum(usage.used_bytes),
                      Int64GetDatum(usage.evictions), Int64GetDatum(usage.evicted_bytes),
                      BoolGetDatum(cache_memory.base && cache_memory.header->is_refilled)};
    bool nulls[lengthof(values)] = {0};

    InitMaterializedSRF(fcinfo, 0);
    tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
    PG_RETURN_VOID();
}
