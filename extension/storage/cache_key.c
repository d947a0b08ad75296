/*
 * Cache keys. A key has everything, apart from the tuples, that determines a column's contents. An
 * expression is identified by a SHA-256 digest of its tree, cryptographic because users choose what
 * goes into it.
 *
 * One user's computed column serves every other, so it must be the same for all of them, always:
 * made of the server's own immutable C functions, unaltered, over types whose handling depends on
 * no catalog or setting. The exceptions are the time functions listed here, such as to_char. What
 * they depend on goes into the digest.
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
#include "utils/pg_locale.h"
#include "utils/syscache.h"

#include "compat.h"
#include "storage/cache_key.h"
#include "storage/computed.h"
#include "storage/time_zones.h"

#define LOCATION_FIELD " :location "
#define NO_ZONE (-1)
#define SESSION_ZONE (-2)

/* A function whose result depends only on its arguments, one time zone, and perhaps lc_time. */
typedef struct TimeFunction {
    Oid function;
    int zone; /* the argument that names it, or one of the above */
    bool follows_lc_time;
} TimeFunction;

static const TimeFunction time_functions[] = {{F_TO_CHAR_TIMESTAMPTZ_TEXT, SESSION_ZONE, true},
                                              {F_TO_CHAR_TIMESTAMP_TEXT, NO_ZONE, true},
                                              {F_TO_CHAR_INTERVAL_TEXT, NO_ZONE, true},
                                              {F_TIMEZONE_TEXT_TIMESTAMPTZ, 0},
                                              {F_TIMEZONE_TEXT_TIMESTAMP, 0},
                                              {F_DATE_TRUNC_TEXT_TIMESTAMPTZ_TEXT, 2},
                                              {F_DATE_TRUNC_TEXT_TIMESTAMPTZ, SESSION_ZONE},
                                              {F_DATE_PART_TEXT_TIMESTAMPTZ, SESSION_ZONE},
                                              {F_EXTRACT_TEXT_TIMESTAMPTZ, SESSION_ZONE},
                                              {F_TIMESTAMPTZ_DATE, SESSION_ZONE},
                                              {F_TIMESTAMPTZ_TIMESTAMP, SESSION_ZONE},
                                              {F_DATE_TIMESTAMPTZ, SESSION_ZONE},
                                              {F_TIME_TIMESTAMPTZ, SESSION_ZONE},
                                              {F_TIMESTAMP_TIMESTAMPTZ, SESSION_ZONE},
                                              {F_TIMESTAMPTZ_PL_INTERVAL, SESSION_ZONE},
                                              {F_TIMESTAMPTZ_MI_INTERVAL, SESSION_ZONE},
                                              {F_TIMESTAMPTZ_MI, NO_ZONE},
                                              {F_TO_TIMESTAMP_FLOAT8, NO_ZONE}};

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
 * catalogs, and even some of timestamptz's immutable functions follow settings.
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

static const TimeFunction *time_function(Oid function)
{
    for (size_t i = 0; i < lengthof(time_functions); i++) {
        if (time_functions[i].function == function)
            return &time_functions[i];
    }
    return NULL;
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
                    (definition->provolatile == PROVOLATILE_IMMUTABLE || time_function(function)) &&
                    function != F_QUOTE_IDENT;

    ReleaseSysCache(tuple);
    return !reliable;
}

/* Appends what a call depends on, beside its arguments. False if that varies by row. */
static bool describe_settings(const TimeFunction *call, const List *arguments, StringInfo settings)
{
    if (call->follows_lc_time)
        appendBinaryStringInfo(settings, locale_time, (int)strlen(locale_time) + 1);
    if (call->zone == NO_ZONE)
        return true;

    pg_tz *zone = session_timezone;

    if (call->zone != SESSION_ZONE) {
        const Const *name = list_nth(arguments, call->zone);

        zone = IsA(name, Const) && !name->constisnull ? zone_named(name) : NULL;
    }
    if (!zone)
        return false;

    uint64 fingerprint = zone_fingerprint(zone);

    appendBinaryStringInfo(settings, (const char *)&fingerprint, sizeof fingerprint);
    return true;
}

static bool is_unreliable(Node *node, StringInfo settings);

/* NULL unless the node calls a time function. */
static const TimeFunction *time_call(const Node *node, List **arguments)
{
    if (!IsA(node, FuncExpr) && !IsA(node, OpExpr))
        return NULL;
    *arguments = IsA(node, FuncExpr) ? ((FuncExpr *)node)->args : ((OpExpr *)node)->args;
    return time_function(IsA(node, FuncExpr) ? ((FuncExpr *)node)->funcid
                                             : ((OpExpr *)node)->opfuncid);
}

static bool is_timestamptz(const Node *node)
{
    return getBaseType(exprType(node)) == TIMESTAMPTZOID;
}

static bool is_unreliable_operand(Node *node, StringInfo settings);

static bool is_unreliable_time_call(Node *node, StringInfo settings)
{
    List *arguments = NIL;
    const TimeFunction *call = time_call(node, &arguments);

    return !call || check_functions_in_node(node, is_unreliable_function, NULL) ||
           expression_tree_walker((Node *)arguments, is_unreliable_operand, settings) ||
           !describe_settings(call, arguments, settings);
}

/*
 * For the whole expression, and a time function's arguments: only these may be a timestamptz. A
 * constant one is mostly now(), which would fill the cache with a new column for each query.
 */
static bool is_unreliable_operand(Node *node, StringInfo settings)
{
    if (!is_timestamptz(node))
        return is_unreliable(node, settings);
    if (IsA(node, RelabelType))
        return is_unreliable_operand((Node *)((RelabelType *)node)->arg, settings);
    if (IsA(node, CoalesceExpr))
        return expression_tree_walker((Node *)((CoalesceExpr *)node)->args, is_unreliable_operand,
                                      settings);
    return !IsA(node, Var) && is_unreliable_time_call(node, settings);
}

static bool is_unreliable(Node *node, StringInfo settings)
{
    List *arguments;

    if (!node)
        return false;
    if (time_call(node, &arguments))
        return is_timestamptz(node) || is_unreliable_time_call(node, settings);
    switch (nodeTag(node)) {
    case T_List:
        return expression_tree_walker(node, is_unreliable, settings);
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
           expression_tree_walker(node, is_unreliable, settings);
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

    initStringInfo(&description);
    append_without_locations(&description, nodeToString(expression));
    if (is_unreliable_operand((Node *)expression, &description))
        return false;
    foreach (cell, pull_var_clause((Node *)expression, 0)) {
        ColumnKey input = attribute_key(relation, lfirst_node(Var, cell)->varattno);

        appendBinaryStringInfo(&description, (const char *)&input, sizeof input);
    }
    set_digest(key, description.data, description.len);
    return true;
}

static bool is_time_function(Oid function, void *unused)
{
    return time_function(function);
}

static bool calls_time_function(Node *node, void *unused)
{
    return node && (check_functions_in_node(node, is_time_function, NULL) ||
                    expression_tree_walker(node, calls_time_function, NULL));
}

bool key_may_follow_settings(const ColumnRequest *request)
{
    return calls_time_function((Node *)request->expression, NULL);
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
