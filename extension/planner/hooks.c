/* Listens to the stock planner: notes the joins that it considers, and offers it split paths. */
#include "postgres.h"

#include "access/parallel.h"
#include "optimizer/paths.h"
#include "optimizer/planner.h"
#include "tcop/tcopprot.h"

#include "planner/candidate.h"
#include "planner/hooks.h"
#include "planner/refusals.h"
#include "settings.h"

/* One call of the planner. Calls nest, since planning may run functions. */
typedef struct Planning {
    MemoryContext context;
    bool is_check;
    List *edges;
    List *verdicts;
} Planning;

static planner_hook_type next_planner;
static set_join_pathlist_hook_type next_join_hook;
static create_upper_paths_hook_type next_upper_hook;

static Planning *planning; /* NULL while splitting is off */
static const Query *query_to_check;
static List *checked_verdicts;

static void note_join(PlannerInfo *root, RelOptInfo *joined, RelOptInfo *outer, RelOptInfo *inner,
                      JoinType type, JoinPathExtraData *extra)
{
    if (next_join_hook)
        next_join_hook(root, joined, outer, inner, type, extra);
    /* The genetic optimizer's joins are made in a context that it throws away. */
    if (!planning || CurrentMemoryContext != planning->context ||
        joined->reloptkind != RELOPT_JOINREL ||
        bms_num_members(root->all_baserels) > MOST_JOINED_TABLES)
        return;

    JoinEdge *edge = palloc(sizeof *edge);

    *edge = (JoinEdge){root,           joined,           outer, inner, type, extra->restrictlist,
                       *extra->sjinfo, joined->reltarget};
    if (bms_is_subset(root->all_baserels, joined->relids))
        edge->stock_path = copy_cheapest_join(joined);
    planning->edges = lappend(planning->edges, edge);
}

/* Short transactions must not pay for plans that they will never use. */
static bool worth_considering(const RelOptInfo *output)
{
    return split_settings.force || planning->is_check ||
           split_settings.on_refusal != ON_REFUSAL_FALLBACK ||
           ((Path *)linitial(output->pathlist))->total_cost > SPLIT_STARTUP_COST;
}

static void offer_paths(PlannerInfo *root, UpperRelationKind stage, RelOptInfo *input,
                        RelOptInfo *output, void *extra)
{
    if (next_upper_hook)
        next_upper_hook(root, stage, input, output, extra);
    if (!planning ||
        (stage != UPPERREL_GROUP_AGG && stage != UPPERREL_DISTINCT && stage != UPPERREL_ORDERED) ||
        output->pathlist == NIL || !worth_considering(output))
        return;

    Candidate candidate = {.root = root, .stage = stage, .input = input, .output = output};

    if (!recognize_shape(&candidate, extra))
        return;
    consider_split(&candidate, planning->edges);
    planning->verdicts = lappend(planning->verdicts, candidate.verdict);
}

static void report_refusals(const List *verdicts, uint64 query_id)
{
    ListCell *cell;

    foreach (cell, verdicts) {
        const Verdict *verdict = lfirst(cell);

        if (!verdict->refusal)
            continue;
        refusals_record(query_id, verdict->refusal);
        if (split_settings.on_refusal != ON_REFUSAL_FALLBACK)
            ereport(split_settings.on_refusal == ON_REFUSAL_ERROR ? ERROR : NOTICE,
                    (errcode(ERRCODE_FEATURE_NOT_SUPPORTED), errmsg("%s", verdict->refusal)));
    }
}

static PlannedStmt *plan_stock(Query *query, const char *text, int options,
                               ParamListInfo parameters)
{
    return (next_planner ? next_planner : standard_planner)(query, text, options, parameters);
}

static PlannedStmt *plan_query(Query *query, const char *text, int options,
                               ParamListInfo parameters)
{
    Planning this = {.context = CurrentMemoryContext, .is_check = query == query_to_check};
    bool may_split = (split_settings.enabled || this.is_check) && !IsParallelWorker();
    Planning *outer = planning;
    PlannedStmt *statement;

    query_to_check = NULL;
    if (!may_split && !outer)
        return plan_stock(query, text, options, parameters);
    planning = may_split ? &this : NULL;
    PG_TRY();
    {
        statement = plan_stock(query, text, options, parameters);
    }
    PG_FINALLY();
    {
        planning = outer;
    }
    PG_END_TRY();
    if (this.is_check)
        checked_verdicts = this.verdicts;
    else
        report_refusals(this.verdicts, query->queryId);
    return statement;
}

PlannedStmt *plan_with_verdicts(Query *query, const char *text, List **verdicts)
{
    query_to_check = query;

    PlannedStmt *statement = pg_plan_query(query, text, CURSOR_OPT_PARALLEL_OK, NULL);

    *verdicts = checked_verdicts;
    return statement;
}

void planner_install(const CustomScanMethods *split_scan, const CustomScanMethods *kept_scan)
{
    split_scan_methods = split_scan;
    kept_scan_methods = kept_scan;
    refusals_install();
    next_planner = planner_hook;
    planner_hook = plan_query;
    next_join_hook = set_join_pathlist_hook;
    set_join_pathlist_hook = note_join;
    next_upper_hook = create_upper_paths_hook;
    create_upper_paths_hook = offer_paths;
}
