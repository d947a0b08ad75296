/*
 * Cache keys. A key has everything, apart from the tuples, that determines a column's contents. An
 * expression is identified by a SHA-256 digest of its tree, cryptographic because users choose what
 * goes into it.
 *
 * One user's computed column serves every other, so it must be the same for all of them, always:
 * made of the server's own immutable C functions, unaltered, over types whose handling depends on
 * no catalog or setting.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/sysattr.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "common/cryptohash.h"
#include "common/sha2.h"
#include "lib/stringinfo.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "compat.h"
#include "storage/cache_key.h"
#include "storage/computed.h"

#define LOCATION_FIELD " :location "

SegmentKey segment_key(Relation relation, uint32 segment)
{
    RelationFile file = relation_file(relation);

    return (SegmentKey){file_database(file), file_tablespace(file), file_number(file),
                        RelationGetRelid(relation), segment};
}

static void set_digest(ColumnKey *key, const void *bytes, size_t size)
{
    uint8 digest[PG_SHA256_DIGEST_LENGTH];
    pg_cryptohash_ctx *hash = pg_cryptohash_create(PG_SHA256);

    if (pg_cryptohash_init(hash) < 0 || pg_cryptohash_update(hash, bytes, size) < 0 ||
        pg_cryptohash_final(hash, digest, sizeof digest) < 0)
        elog(ERROR, "could not compute a digest: %s", pg_cryptohash_error(hash));
    pg_cryptohash_free(hash);
    memcpy(key->digest, digest, sizeof key->digest);
}

static ColumnKey attribute_key(Relation relation, AttrNumber number)
{
    Form_pg_attribute attribute = TupleDescAttr(RelationGetDescr(relation), number - 1);
    ColumnKey key = {.attribute = number,
                     .type = attribute->atttypid,
                     .typmod = attribute->atttypmod,
                     .collation = attribute->attcollation};
    bool is_null;
    Datum missing = getmissingattr(RelationGetDescr(relation), number, &is_null);

    if (is_null)
        return key;
    if (attribute->attbyval)
        set_digest(&key, &missing, sizeof missing);
    else
        set_digest(&key, DatumGetPointer(missing), datumGetSize(missing, false, attribute->attlen));
    return key;
}

/* Types whose text form follows no setting. */
static bool prints_one_way(Oid type)
{
    static const Oid types[] = {BOOLOID,    INT2OID,   INT4OID, INT8OID, NUMERICOID, TEXTOID,
                                VARCHAROID, BPCHAROID, NAMEOID, UUIDOID, JSONOID,    JSONBOID};

    for (size_t i = 0; i < lengthof(types); i++) {
        if (types[i] == type)
            return true;
    }
    return false;
}

/*
 * Left out on purpose: enums and composites can be altered, text search and object identifiers read
 * catalogs, and timestamptz's immutable functions follow timezone_abbreviations.
 */
static bool is_self_contained_type(Oid type)
{
    static const Oid others[] = {FLOAT4OID,    FLOAT8OID,   BYTEAOID, CHAROID, DATEOID,    TIMEOID,
                                 TIMESTAMPOID, INTERVALOID, INETOID,  CIDROID, JSONPATHOID};

    type = getBaseType(type);
    if (type_is_array(type))
        type = get_element_type(type);
    for (size_t i = 0; i < lengthof(others); i++) {
        if (others[i] == type)
            return true;
    }
    return prints_one_way(type);
}

static bool is_unreliable_function(Oid function, void *unused)
{
    HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));

    if (!HeapTupleIsValid(tuple))
        elog(ERROR, "cache lookup failed for function %u", function);

    Form_pg_proc definition = (Form_pg_proc)GETSTRUCT(tuple);
    bool as_shipped = HeapTupleHeaderGetRawXmin(tuple->t_data) == BootstrapTransactionId;
    /* quote_ident is marked immutable, yet follows quote_all_identifiers. */
    bool reliable = as_shipped && definition->prolang == INTERNALlanguageId &&
                    definition->provolatile == PROVOLATILE_IMMUTABLE && function != F_QUOTE_IDENT;

    ReleaseSysCache(tuple);
    return !reliable;
}

static bool is_unreliable(Node *node, void *unused)
{
    if (!node)
        return false;
    switch (nodeTag(node)) {
    case T_List:
        return expression_tree_walker(node, is_unreliable, NULL);
    case T_CoerceViaIO:
        if (!prints_one_way(exprType((Node *)((CoerceViaIO *)node)->arg)))
            return true;
        break;
    case T_ArrayExpr:
    case T_BoolExpr:
    case T_BooleanTest:
    case T_CaseExpr:
    case T_CaseTestExpr:
    case T_CoalesceExpr:
    case T_Const:
    case T_DistinctExpr:
    case T_FuncExpr:
    case T_MinMaxExpr:
    case T_NullIfExpr:
    case T_NullTest:
    case T_OpExpr:
    case T_RelabelType:
    case T_ScalarArrayOpExpr:
    case T_SubscriptingRef:
    case T_Var:
        break;
    default:
        return true;
    }
    return !is_self_contained_type(exprType(node)) ||
           check_functions_in_node(node, is_unreliable_function, NULL) ||
           expression_tree_walker(node, is_unreliable, NULL);
}

/*
 * Appends nodeToString's output without its parse locations, which differ between queries.
 * Constants print as numbers, so none of them can be mistaken for a location field.
 */
static void append_without_locations(StringInfo description, const char *text)
{
    for (const char *field; (field = strstr(text, LOCATION_FIELD));) {
        appendBinaryStringInfo(description, text, (int)(field - text));
        text = field + strlen(LOCATION_FIELD);
        text += strspn(text, "-0123456789");
    }
    appendBinaryStringInfo(description, text, (int)strlen(text) + 1);
}

static bool digest_expression(ColumnKey *key, Relation relation, Expr *expression)
{
    StringInfoData description;
    ListCell *cell;

    if (is_unreliable((Node *)expression, NULL))
        return false;
    initStringInfo(&description);
    append_without_locations(&description, nodeToString(expression));
    foreach (cell, pull_var_clause((Node *)expression, 0)) {
        ColumnKey input = attribute_key(relation, lfirst_node(Var, cell)->varattno);

        appendBinaryStringInfo(&description, (const char *)&input, sizeof input);
    }
    set_digest(key, description.data, description.len);
    return true;
}

const ColumnKey *column_key(Relation relation, const AttrNumber *attributes,
                            const ColumnRequest *request)
{
    ColumnKey *key = palloc0(sizeof *key);

    if (request->encoding == ENCODING_POSITION)
        key->attribute = SelfItemPointerAttributeNumber;
    else if (!column_is_computed(request))
        *key = attribute_key(relation, attributes[((Var *)request->expression)->varattno - 1]);
    else if (!digest_expression(key, relation, expression_over(request->expression, attributes)))
        return NULL;
    key->encoding = request->encoding;
    key->scale = request->scale;
    return key;
}
