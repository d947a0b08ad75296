/* Checks the arguments and privileges of prewarm and evict, and finds a table's descendants. */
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

#include "compat.h"
#include "storage/cache.h"
#include "storage/cache_directory.h"
#include "storage/cache_functions.h"
#include "storage/prewarm.h"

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

static ScanMember member_of(Relation parent, Relation relation)
{
    AttrNumber *attributes = palloc0(RelationGetNumberOfAttributes(parent) * sizeof *attributes);

    for (int i = 0; i < RelationGetNumberOfAttributes(parent); i++)
        attributes[i] = get_attnum(RelationGetRelid(relation),
                                   NameStr(TupleDescAttr(RelationGetDescr(parent), i)->attname));
    return (ScanMember){relation, cache_refusal(relation) ? 0 : RelationGetNumberOfBlocks(relation),
                        attributes};
}

/* A descendant that cannot be cached is skipped; for the named table itself, that is an error. */
static int64 prewarm(Relation parent, const List *numbers)
{
    List *tables = find_all_inheritors(RelationGetRelid(parent), AccessShareLock, NULL);
    Prewarming prewarming = {RelationGetDescr(parent),
                             palloc(list_length(tables) * sizeof(ScanMember))};
    List *opened = NIL;
    ListCell *cell;

    if (parent->rd_rel->relkind != RELKIND_PARTITIONED_TABLE && cache_refusal(parent))
        refuse(parent, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, cache_refusal(parent));
    request_columns(&prewarming, parent, numbers);
    foreach (cell, tables) {
        Relation relation = table_open(lfirst_oid(cell), NoLock);

        opened = lappend(opened, relation);
        if (relation->rd_rel->relkind != RELKIND_PARTITIONED_TABLE)
            prewarm_add_member(&prewarming, member_of(parent, relation));
    }

    int64 cached = prewarm_members(&prewarming, RelationGetRelationName(parent));

    foreach (cell, opened)
        table_close(lfirst(cell), NoLock);
    return cached;
}

int64 prewarm_table(Oid table, ArrayType *columns)
{
    require_cache();
    check_may_read_some(table);

    Relation relation = table_open(table, AccessShareLock);
    List *numbers = columns ? named_attributes(relation, columns) : all_attributes(relation);

    check_may_read(relation, numbers);

    int64 cached = prewarm(relation, numbers);

    table_close(relation, NoLock);
    return cached;
}

PG_FUNCTION_INFO_V1(split_exec_prewarm);
Datum split_exec_prewarm(PG_FUNCTION_ARGS)
{
    if (PG_ARGISNULL(0))
        ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
                errmsg("the relation must not be null"));
    PG_RETURN_INT64(
        prewarm_table(PG_GETARG_OID(0), PG_ARGISNULL(1) ? NULL : PG_GETARG_ARRAYTYPE_P(1)));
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
