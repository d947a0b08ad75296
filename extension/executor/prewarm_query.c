/*
 * prewarm(query): plans the query as a forced split, compiles each block as its execution would,
 * and caches the columns that those programs read. The query is never run.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/varlena.h"

#include "executor/node.h"
#include "planner/check.h"
#include "planner/window_functions.h"
#include "siblings.h"
#include "storage/cache_functions.h"
#include "storage/prewarm.h"
#include "storage/speculate.h"

static bool find_blocks(PlanState *node, List **blocks)
{
    SplitScan *scan = as_split_scan(node);

    if (scan)
        *blocks = list_append_unique_ptr(*blocks, &scan->block);
    return planstate_tree_walker(node, find_blocks, blocks);
}

/* A CTE that a block absorbs is not below any node. */
static List *blocks_of(const QueryDesc *query)
{
    List *blocks = NIL;
    ListCell *cell;

    foreach (cell, lcons(query->planstate, list_copy(query->estate->es_subplanstates))) {
        if (lfirst(cell))
            find_blocks(lfirst(cell), &blocks);
    }
    return blocks;
}

/* What takes a parameter, a subquery or a user's function stays unknown, as a deferred constant. */
static Expr *bind_if_known(Expr *expression, void *constants)
{
    Node *node = (Node *)expression;
    Const *value = is_self_contained(expression) ? constants_value(constants, expression) : NULL;

    if (value)
        return (Expr *)value;

    Param *unknown = makeNode(Param);

    unknown->paramkind = PARAM_EXTERN;
    unknown->paramid = 1;
    unknown->paramtype = exprType(node);
    unknown->paramtypmod = exprTypmod(node);
    unknown->paramcollid = exprCollation(node);
    return (Expr *)unknown;
}

static List *programs_of_side(const SplitQuery *query, int side)
{
    if (side != PROBE_SIDE)
        return list_make1(query->compilation.builds[side]);

    Builder *main = builder_clone(query->main);
    ListCell *cell;

    foreach (cell, query->distinct_sets)
        main->more_sinks = lappend(main->more_sinks, &((DistinctSet *)lfirst(cell))->pairs);
    foreach (cell, query->collected_sets)
        main->more_sinks = lappend(main->more_sinks, &((CollectedSet *)lfirst(cell))->rows);
    return query->windows && query->windows->totals ? list_make2(main, query->windows->totals)
                                                    : list_make1(main);
}

static void add_column(Prewarming *prewarming, ColumnRequest request)
{
    for (int i = 0; i < prewarming->member_count; i++) {
        if (!may_prewarm(&prewarming->members[i], &request))
            return;
    }
    for (int i = 0; i < prewarming->column_count; i++) {
        const ColumnRequest *other = &prewarming->columns[i];

        if (other->encoding == request.encoding && other->scale == request.scale &&
            equal(other->expression, request.expression))
            return;
    }
    request.guard = (RowGuard){0};
    prewarming->columns[prewarming->column_count++] = request;
}

static bool is_unknown(Node *node, void *unused)
{
    return node && (IsA(node, Param) ||
                    (IsA(node, List) && expression_tree_walker(node, is_unknown, NULL)));
}

static bool add_if_column(Node *node, List **columns)
{
    if (node && (IsA(node, List) || IsA(node, RelabelType)))
        return expression_tree_walker(node, add_if_column, columns);
    if (node && IsA(node, Var) && type_class(getBaseType(exprType(node))) != CLASS_OTHER)
        *columns = lappend(*columns, node);
    return false;
}

/* A call such as `store = ANY ($1)` compiles only with its constant, and then reads the column. */
static bool find_columns_beside_unknowns(Node *node, List **columns)
{
    if (node && !IsA(node, List) && expression_tree_walker(node, is_unknown, NULL))
        expression_tree_walker(node, add_if_column, columns);
    return expression_tree_walker(node, find_columns_beside_unknowns, columns);
}

static int64 prewarm_side(const Sides *sides, const SplitQuery *query, int side)
{
    const SideRows *rows = sides->rows[side];
    List *programs = programs_of_side(query, side);
    List *columns = NIL;

    find_columns_beside_unknowns((Node *)split_plan_expressions(query->compilation.plan), &columns);

    Prewarming prewarming = {sides->input, palloc(rows->member_count * sizeof(ScanMember)), 0,
                             palloc(sizeof(ColumnRequest) *
                                    (MAX_COLUMNS * list_length(programs) + list_length(columns)))};
    bool reads_columns = false;
    ListCell *cell;

    for (int i = 0; i < rows->member_count; i++)
        prewarm_add_member(&prewarming, rows->members[i]);
    foreach (cell, programs) {
        Pass pass = builder_finish(lfirst(cell));

        for (int i = 0; i < pass.program->column_count; i++)
            add_column(&prewarming, pass.columns[i]);
        reads_columns |= pass.program->column_count > 0;
    }
    foreach (cell, columns) {
        if (side_of_input(lfirst(cell)) == side)
            add_column(&prewarming, column_request_for(lfirst(cell), false));
    }
    if (prewarming.member_count == 0 || (reads_columns && prewarming.column_count == 0))
        return 0;
    return prewarm_members(&prewarming, RelationGetRelationName(prewarming.members->relation));
}

static int64 prewarm_block(const QueryBlock *block)
{
    SplitPlan *bound = bind_constants(
        block->plan, bind_if_known, constants_begin(block->owner->ps_ExprContext, block->starter));
    const SplitQuery *query = compile_query((Compilation){.plan = bound,
                                                          .limit = NO_LIMIT,
                                                          .not_null = block->sides->not_null,
                                                          .is_subquery = block->is_subquery});
    int64 pages = 0;

    sides_measure(block->sides, bound);
    for (int side = 0; side < list_length(bound->sides) && !query->compilation.refusal; side++)
        pages += block->sides->rows[side]->member_count > 0
                     ? prewarm_side(block->sides, query, side)
                     : 0;
    return pages;
}

/* The split plan may win only once its columns are cached. */
static QueryDesc *start_forced(char *source)
{
    int level = NewGUCNestLevel();

    set_config_option("split_exec.force", "on", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true,
                      0, false);

    QueryDesc *query = start_for_check(source, &(Findings){0});

    AtEOXact_GUC(true, level);
    return query;
}

static int64 prewarm_query(char *source)
{
    require_cache();

    QueryDesc *query = start_forced(source);
    List *blocks = blocks_of(query);
    int64 pages = 0;
    ListCell *cell;

    if (!blocks)
        ereport(NOTICE, errmsg("the query cannot be split, so nothing was cached"),
                errhint("split_exec.check_split gives the reason."));
    foreach (cell, blocks)
        pages += prewarm_block(lfirst(cell));
    end_check(query);
    return pages;
}

/* Text casts to regclass as a name, even if it is all digits. A literal may also be an OID. */
static Oid table_named(text *name)
{
    Oid table =
        RangeVarGetRelid(makeRangeVarFromNameList(textToQualifiedNameList(name)), NoLock, true);

    return OidIsValid(table) ? table
                             : DatumGetObjectId(DirectFunctionCall1(
                                   regclassin, CStringGetDatum(text_to_cstring(name))));
}

/* PostgreSQL takes an untyped literal for text, so prewarm('sales') comes here too. */
PG_FUNCTION_INFO_V1(split_exec_prewarm_query);
Datum split_exec_prewarm_query(PG_FUNCTION_ARGS)
{
    require_execute_on_sibling(fcinfo->flinfo->fn_oid, "prewarm",
                               list_make2_oid(REGCLASSOID, NAMEARRAYOID));
    if (PG_ARGISNULL(0))
        ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
                errmsg("the relation or query must not be null"));

    char *source = text_to_cstring(PG_GETARG_TEXT_PP(0));
    List *names;

    if (!SplitIdentifierString(pstrdup(source), '.', &names))
        PG_RETURN_INT64(prewarm_query(source));
    PG_RETURN_INT64(prewarm_table(table_named(PG_GETARG_TEXT_PP(0)), NULL));
}
