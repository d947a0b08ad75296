/* The settings and the expression's node tree, as three C strings, compressed with pglz. */
#include "postgres.h"

#include "common/pg_lzcompress.h"
#include "lib/stringinfo.h"
#include "nodes/nodeFuncs.h"
#include "pgtime.h"
#include "utils/pg_locale.h"
#include "utils/ruleutils.h"
#include "utils/syscache.h"

#include "storage/cache_key.h"
#include "storage/column_definition.h"
#include "storage/computed.h"

#define MAX_UNPACKED_BYTES (64 * 1024)

static void append_string(StringInfo strings, const char *string)
{
    appendBinaryStringInfo(strings, string, (int)strlen(string) + 1);
}

const PackedDefinition *pack_definition(const ColumnRequest *request, const AttrNumber *attributes,
                                        Oid author)
{
    bool follows_settings = key_may_follow_settings(request);
    StringInfoData strings;

    initStringInfo(&strings);
    append_string(&strings, follows_settings ? pg_get_timezone_name(session_timezone) : "");
    append_string(&strings, follows_settings ? locale_time : "");
    append_string(&strings, nodeToString(expression_over(request->expression, attributes)));
    if (strings.len > MAX_UNPACKED_BYTES)
        return NULL;

    PackedDefinition *packed = palloc(sizeof *packed + PGLZ_MAX_OUTPUT(strings.len));
    int size = pglz_compress(strings.data, strings.len, packed->compressed, PGLZ_strategy_always);

    *packed = (PackedDefinition){sizeof *packed + size, strings.len, author};
    return size < 0 ? NULL : packed;
}

Definition unpack_definition(const PackedDefinition *packed)
{
    int size = (int)Min(packed->unpacked_size, MAX_UNPACKED_BYTES);
    char *strings = palloc(size);
    Definition definition = {packed->author, strings};

    if (pglz_decompress(packed->compressed, (int)(packed->size - sizeof *packed), strings, size,
                        true) < 0)
        ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
                errmsg("the definition of a cached expression is corrupt"));
    definition.lc_time = strings + strlen(strings) + 1;
    definition.expression = stringToNode(definition.lc_time + strlen(definition.lc_time) + 1);
    return definition;
}

static bool is_gone(int catalog, Oid object)
{
    return OidIsValid(object) && !SearchSysCacheExists1(catalog, ObjectIdGetDatum(object));
}

static Oid operator_of(const Node *node)
{
    if (IsA(node, OpExpr) || IsA(node, DistinctExpr) || IsA(node, NullIfExpr))
        return ((const OpExpr *)node)->opno;
    return IsA(node, ScalarArrayOpExpr) ? ((const ScalarArrayOpExpr *)node)->opno : InvalidOid;
}

static bool is_outdated(Node *node, TupleDesc columns)
{
    const Var *column = (Var *)node;

    if (!node || IsA(node, List))
        return expression_tree_walker(node, is_outdated, columns);
    if (IsA(node, Var))
        return column->varattno <= 0 || column->varattno > columns->natts ||
               TupleDescAttr(columns, column->varattno - 1)->atttypid != column->vartype;
    return is_gone(TYPEOID, exprType(node)) || is_gone(COLLOID, exprCollation(node)) ||
           is_gone(COLLOID, exprInputCollation(node)) || is_gone(OPEROID, operator_of(node)) ||
           expression_tree_walker(node, is_outdated, columns);
}

bool definition_fits(const Definition *definition, Relation table)
{
    return !is_outdated((Node *)definition->expression, RelationGetDescr(table));
}

static Node *hide_constants(Node *node, int *count)
{
    if (node && IsA(node, Const)) {
        Param *parameter = makeNode(Param);

        parameter->paramkind = PARAM_EXTERN;
        parameter->paramid = ++*count;
        parameter->paramtype = exprType(node);
        parameter->paramtypmod = exprTypmod(node);
        return (Node *)parameter;
    }
    node = expression_tree_mutator(node, hide_constants, count);
    /* Printing EXTRACT and the like in their own syntax takes a constant. */
    if (node && IsA(node, FuncExpr) && ((FuncExpr *)node)->funcformat == COERCE_SQL_SYNTAX)
        ((FuncExpr *)node)->funcformat = COERCE_EXPLICIT_CALL;
    return node;
}

char *definition_text(const Definition *definition, Relation table, bool hides_constants)
{
    Node *expression = (Node *)definition->expression;

    return deparse_expression(
        hides_constants ? hide_constants(expression, &(int){0}) : expression,
        deparse_context_for(RelationGetRelationName(table), RelationGetRelid(table)), false, false);
}
