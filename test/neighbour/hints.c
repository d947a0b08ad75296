/*
 * Stands in for pg_hint_plan, with the same hooks. Hints are in a comment that opens with a plus
 * sign, and each changes settings only while it applies:
 *
 *   Set(NAME VALUE)                                       while the statement is planned
 *   SeqScan(ALIAS), IndexScan(ALIAS), BitmapScan(ALIAS)   while that table's paths are made again
 *   HashJoin(), MergeJoin(), NestLoop()                   while joins are searched
 */
#include "postgres.h"

#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/planner.h"
#include "utils/guc.h"

#include "neighbour.h"

typedef struct Method {
    const char *hint;
    const char *setting;
} Method;

static const Method scan_methods[] = {
    {"SeqScan", "enable_seqscan"},
    {"IndexScan", "enable_indexscan"},
    {"BitmapScan", "enable_bitmapscan"},
    {NULL, NULL},
};
static const Method join_methods[] = {
    {"HashJoin", "enable_hashjoin"},
    {"MergeJoin", "enable_mergejoin"},
    {"NestLoop", "enable_nestloop"},
    {NULL, NULL},
};

static planner_hook_type next_planner;
static set_rel_pathlist_hook_type next_path_hook;
static join_search_hook_type next_join_search;

static const char *hints = ""; /* of the statement that is being planned */

static const char *hints_in(const char *text)
{
    const char *start = text ? strstr(text, "/*+") : NULL;
    const char *end = start ? strstr(start, "*/") : NULL;

    return end ? pnstrdup(start, end - start) : "";
}

/* Lasts until AtEOXact_GUC ends the current nesting level. */
static void set_for_now(const char *name, const char *value)
{
    set_config_option(name, value, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
}

static const Method *hinted_method(const Method *methods, const char *argument)
{
    for (; methods->hint; methods++) {
        if (strstr(hints, psprintf(" %s(%s)", methods->hint, argument)))
            return methods;
    }
    return NULL;
}

/* Returns the nesting level to end. */
static int enable_only(const Method *methods, const Method *chosen)
{
    int level = NewGUCNestLevel();

    for (; methods->hint; methods++)
        set_for_now(methods->setting, methods == chosen ? "on" : "off");
    return level;
}

static void apply_set_hints(void)
{
    char name[64];
    char value[64];

    for (const char *hint = hints; (hint = strstr(hint, " Set(")) != NULL; hint++) {
        if (sscanf(hint, " Set(%63s %63[^)])", name, value) != 2)
            elog(ERROR, "malformed hint:%s", hint);
        set_for_now(name, value);
    }
}

static PlannedStmt *plan_with_hints(Query *query, const char *text, int options,
                                    ParamListInfo parameters)
{
    const char *outer = hints;
    int level = NewGUCNestLevel();
    PlannedStmt *statement;

    hints = hints_in(text);
    PG_TRY();
    {
        apply_set_hints();
        statement =
            (next_planner ? next_planner : standard_planner)(query, text, options, parameters);
    }
    PG_FINALLY();
    {
        hints = outer;
    }
    PG_END_TRY();
    AtEOXact_GUC(true, level);
    return statement;
}

static void remake_paths(PlannerInfo *root, RelOptInfo *rel, Index index, RangeTblEntry *entry)
{
    if (next_path_hook)
        next_path_hook(root, rel, index, entry);
    if (entry->rtekind != RTE_RELATION || entry->inh || IS_DUMMY_REL(rel))
        return;

    const Method *method = hinted_method(scan_methods, entry->eref->aliasname);

    if (!method)
        return;

    int level = enable_only(scan_methods, method);

    /* Freed, as pg_hint_plan frees them: a new path may get the address of an old one. */
    list_free_deep(rel->pathlist);
    list_free_deep(rel->partial_pathlist);
    rel->pathlist = NIL;
    rel->partial_pathlist = NIL;
    add_path(rel, create_seqscan_path(root, rel, rel->lateral_relids, 0));
    create_index_paths(root, rel);
    AtEOXact_GUC(true, level);
}

static RelOptInfo *search_joins(PlannerInfo *root, int levels, List *rels)
{
    const Method *method = hinted_method(join_methods, "");

    if (!method)
        return (next_join_search ? next_join_search : standard_join_search)(root, levels, rels);

    int level = enable_only(join_methods, method);
    RelOptInfo *joined = standard_join_search(root, levels, rels);

    AtEOXact_GUC(true, level);
    return joined;
}

void neighbour_install_hints(void)
{
    next_planner = planner_hook;
    planner_hook = plan_with_hints;
    next_path_hook = set_rel_pathlist_hook;
    set_rel_pathlist_hook = remake_paths;
    next_join_search = join_search_hook;
    join_search_hook = search_joins;
}
