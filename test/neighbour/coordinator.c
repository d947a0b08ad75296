/*
 * Stands in for a Citus coordinator. A query that reads the table "distributed" is planned over
 * that empty table, and the plan is discarded for one that calls the function from_workers(). For
 * the table "routed", as on Citus's fast path, the query itself is never planned.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "optimizer/planner.h"
#include "tcop/tcopprot.h"
#include "utils/lsyscache.h"

#include "neighbour.h"

static planner_hook_type next_planner;

static bool reads_table(Node *node, char *name)
{
    const RangeTblEntry *entry = (RangeTblEntry *)node;

    if (node && IsA(node, RangeTblEntry))
        return entry->rtekind == RTE_RELATION && strcmp(get_rel_name(entry->relid), name) == 0;
    if (node && IsA(node, Query))
        return query_tree_walker((Query *)node, reads_table, name, QTW_EXAMINE_RTES_BEFORE);
    return expression_tree_walker(node, reads_table, name);
}

static PlannedStmt *plan_on_workers(int options, bool is_routed)
{
    const char *text = "SELECT * FROM from_workers()";
    List *queries =
        pg_analyze_and_rewrite_fixedparams(linitial(pg_parse_query(text)), text, NULL, 0, NULL);
    create_upper_paths_hook_type hook = create_upper_paths_hook;

    /* On its fast path Citus builds the plan by hand, unseen by other hooks. */
    create_upper_paths_hook = is_routed ? NULL : hook;

    PlannedStmt *statement = standard_planner(linitial(queries), text, options, NULL);

    create_upper_paths_hook = hook;
    return statement;
}

static PlannedStmt *plan_as_coordinator(Query *query, const char *text, int options,
                                        ParamListInfo parameters)
{
    if (reads_table((Node *)query, "routed"))
        return plan_on_workers(options, true);

    bool is_distributed = reads_table((Node *)query, "distributed");
    PlannedStmt *local =
        (next_planner ? next_planner : standard_planner)(query, text, options, parameters);

    return is_distributed ? plan_on_workers(options, false) : local;
}

void neighbour_install_coordinator(void)
{
    next_planner = planner_hook;
    planner_hook = plan_as_coordinator;
}
