/* Matches a plan's stock scans with the query levels that they came from, and picks the reasons. */
#include "postgres.h"

#include "access/transam.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"

#include "planner/diagnosis.h"
#include "planner/obstacles.h"
#include "planner/refusals.h"
#include "planner/tree.h"
#include "settings.h"

typedef struct Survey {
    const PlannedStmt *statement;
    bool is_split;
    List *scans; /* of Scan: those of users' tables, less the ones that only a rerun would run */
} Survey;

/* Which levels get a reason. The next is tried only if a plan that is not split has none yet. */
typedef enum Relevance {
    HAS_COSTLY_SCANS,
    HAS_LARGE_TABLES,
    HAS_TABLES,
    HAS_NO_TABLES
} Relevance;

static bool is_table_scan(const Plan *plan)
{
    switch (nodeTag(plan)) {
    case T_BitmapHeapScan:
    case T_CustomScan:
    case T_ForeignScan:
    case T_IndexOnlyScan:
    case T_IndexScan:
    case T_SampleScan:
    case T_SeqScan:
    case T_TidRangeScan:
    case T_TidScan:
        return ((const Scan *)plan)->scanrelid != 0;
    default:
        return false;
    }
}

static void survey_node(Survey *survey, Plan *plan)
{
    bool is_ours = IsA(plan, CustomScan) && ((CustomScan *)plan)->methods == split_scan_methods;
    ListCell *cell;

    survey->is_split |= is_ours;
    if (is_table_scan(plan) &&
        rt_fetch(((Scan *)plan)->scanrelid, survey->statement->rtable)->relid >=
            FirstNormalObjectId)
        survey->scans = lappend(survey->scans, plan);
    for_each_from (cell, child_plans(plan), is_ours ? RERUN_CHILD + 1 : 0)
        survey_node(survey, lfirst(cell));
}

static Survey survey_plan(const PlannedStmt *statement)
{
    Survey survey = {statement};
    ListCell *cell;

    survey_node(&survey, statement->planTree);
    foreach (cell, statement->subplans) {
        if (lfirst(cell))
            survey_node(&survey, lfirst(cell));
    }
    return survey;
}

/* standard_planner gives its result this very list. A hook that only copies the plan does not. */
bool plan_is_replaced(const PlannedStmt *statement, const Findings *findings)
{
    const QueryLevel *first = findings->levels ? linitial(findings->levels) : NULL;

    return (!first || first->root->glob->finalrtable != statement->rtable) &&
           !survey_plan(statement).is_split;
}

/* The plan's range table has shallow copies of the levels' entries, which share their names. */
static const Plan *scan_of(const Survey *survey, const RangeTblEntry *entry)
{
    ListCell *cell;

    foreach (cell, survey->scans) {
        if (rt_fetch(((Scan *)lfirst(cell))->scanrelid, survey->statement->rtable)->eref ==
            entry->eref)
            return lfirst(cell);
    }
    return NULL;
}

/* With no operation above it, a scan stops once a LIMIT or an EXISTS has its rows. */
static Cost cost_of_scan(const QueryLevel *level, const Plan *scan)
{
    double wanted = level->root->tuple_fraction;
    bool stops_early = wanted >= 1 && wanted < scan->plan_rows && !level->eligibility;

    return scan->total_cost * (stops_early ? wanted / scan->plan_rows : 1);
}

/* The index scans for min and max are planned from copies of the level. */
static Relevance relevance_of(const Survey *survey, const QueryLevel *level)
{
    const PlannerInfo *root = level->root;
    Cost scans = 0;
    Cost whole_tables = 0;
    bool has_tables = false;

    for (int index = 1; index < root->simple_rel_array_size; index++) {
        const RelOptInfo *rel = root->simple_rel_array[index];
        const RangeTblEntry *entry = root->simple_rte_array[index];
        const Plan *scan = rel ? scan_of(survey, entry) : NULL;

        if (!scan && !(rel && root->minmax_aggs && entry->relid >= FirstNormalObjectId))
            continue;
        has_tables = true;
        scans += scan ? cost_of_scan(level, scan) : 0;
        whole_tables += rel->pages * seq_page_cost + rel->tuples * cpu_tuple_cost;
    }
    return scans > SPLIT_STARTUP_COST          ? HAS_COSTLY_SCANS
           : whole_tables > SPLIT_STARTUP_COST ? HAS_LARGE_TABLES
           : has_tables                        ? HAS_TABLES
                                               : HAS_NO_TABLES;
}

static Eligibility *nothing_to_split(const char *obstacle)
{
    Eligibility *eligibility = palloc0(sizeof *eligibility);

    eligibility->refusal = psprintf("cannot split the query: %s", obstacle);
    return eligibility;
}

static const RelOptInfo *rel_in_parent(const PlannerInfo *root)
{
    const PlannerInfo *parent = root->parent_root;

    for (int index = 1; index < parent->simple_rel_array_size; index++) {
        if (parent->simple_rel_array[index] && parent->simple_rel_array[index]->subroot == root)
            return parent->simple_rel_array[index];
    }
    return NULL;
}

/* A branch of a UNION ALL is split or not with the level that reads it. */
static Eligibility *explain_level(const Findings *findings, QueryLevel *level)
{
    ListCell *cell;

    if (level->eligibility)
        return level->eligibility;

    const RelOptInfo *rel = level->obstacle ? NULL : rel_in_parent(level->root);

    foreach (cell, rel && IS_OTHER_REL(rel) ? findings->levels : NIL) {
        if (((QueryLevel *)lfirst(cell))->root == level->root->parent_root)
            return explain_level(findings, lfirst(cell));
    }
    level->eligibility = nothing_to_split(
        level->obstacle ? level->obstacle : why_subquery_is_apart(level->root, rel));
    return level->eligibility;
}

static void add_unsplit(Diagnosis *diagnosis, Eligibility *eligibility)
{
    ListCell *cell;

    if (eligibility->scans)
        return;
    foreach (cell, eligibility->root ? NIL : diagnosis->unsplit) {
        if (strcmp(reason_for(lfirst(cell), false), eligibility->refusal) == 0)
            return;
    }
    diagnosis->eligibilities = list_append_unique_ptr(diagnosis->eligibilities, eligibility);
    diagnosis->unsplit = list_append_unique_ptr(diagnosis->unsplit, eligibility);
}

/* Whether its scans take a value from an outer query's row, and not just from an initplan. */
static bool runs_for_each_row(const Survey *survey, const PlannerInfo *root)
{
    Bitmapset *of_rows = bms_copy(root->outer_params);
    ListCell *cell;
    ListCell *parameter;

    for (const PlannerInfo *outer = root->parent_root; outer; outer = outer->parent_root) {
        foreach (cell, outer->init_plans) {
            foreach (parameter, lfirst_node(SubPlan, cell)->setParam)
                of_rows = bms_del_member(of_rows, lfirst_int(parameter));
        }
    }
    for (int index = 1; index < root->simple_rel_array_size; index++) {
        const Plan *scan =
            root->simple_rel_array[index] ? scan_of(survey, root->simple_rte_array[index]) : NULL;

        if (scan && bms_overlap(scan->extParam, of_rows))
            return true;
    }
    return false;
}

/* A subquery that reads few rows can still make a statement costly, by how often it runs. */
static bool adds_up(const Survey *survey, const QueryLevel *level, Relevance relevance)
{
    return relevance == HAS_LARGE_TABLES &&
           survey->statement->planTree->total_cost > SPLIT_STARTUP_COST &&
           runs_for_each_row(survey, level->root);
}

static void explain_levels(Diagnosis *diagnosis, const Survey *survey, const Findings *findings,
                           Relevance wanted)
{
    ListCell *cell;

    foreach (cell, findings->levels) {
        QueryLevel *level = lfirst(cell);

        if (relevance_of(survey, level) != wanted ||
            (wanted == HAS_NO_TABLES && level->root->parent_root))
            continue;
        if (!adds_up(survey, level, wanted)) {
            add_unsplit(diagnosis, explain_level(findings, level));
            continue;
        }
        diagnosis->eligibilities = list_delete_ptr(diagnosis->eligibilities, level->eligibility);
        add_unsplit(diagnosis,
                    nothing_to_split("a subquery looks up a few rows for each row of the outer "
                                     "query; to read its table only once, write it as a join"));
    }
}

Diagnosis diagnose_plan(const PlannedStmt *statement, const Findings *findings, bool is_asked)
{
    Survey survey = survey_plan(statement);
    Diagnosis diagnosis = {survey.is_split};
    Relevance least = is_asked               ? HAS_NO_TABLES
                      : split_settings.force ? HAS_TABLES
                                             : HAS_LARGE_TABLES;
    ListCell *cell;

    if (plan_is_replaced(statement, findings)) {
        if (is_asked)
            add_unsplit(&diagnosis,
                        nothing_to_split("another extension has replaced its plan, as Citus does "
                                         "on a coordinator; check it where its rows are"));
        return diagnosis;
    }
    diagnosis.eligibilities = list_copy(findings->eligibilities);
    foreach (cell, findings->eligibilities) {
        if (((Eligibility *)lfirst(cell))->refusal)
            add_unsplit(&diagnosis, lfirst(cell));
    }
    explain_levels(&diagnosis, &survey, findings, HAS_COSTLY_SCANS);
    for (Relevance next = HAS_LARGE_TABLES;
         next <= least && !diagnosis.is_split && !diagnosis.unsplit; next++)
        explain_levels(&diagnosis, &survey, findings, next);
    return diagnosis;
}

/* Whether the level's final plan has its first rows long before its last. */
static bool stock_stops_early(const Eligibility *eligibility)
{
    const PlannerInfo *root = eligibility->root;
    const RelOptInfo *final = linitial(root->upper_rels[UPPERREL_FINAL]);

    return root->tuple_fraction > 0 &&
           final->cheapest_startup_path->startup_cost <= eligibility->stock_cost / 2;
}

/* A split plan that costs less in all still loses where the steps above it are weighed too. */
static const char *loss_on_cost(const Eligibility *eligibility, bool with_costs)
{
    Cost split = eligibility->split_cost;
    Cost stock = eligibility->stock_cost;
    const char *costs = with_costs && split > stock + 1 && split < disable_cost
                            ? psprintf(" (%.0f against the stock plan's %.0f)", split, stock)
                            : "";

    if (eligibility->loses_to_indexes)
        return "lost on cost: the stock plan's index look-ups take less time than its scans; "
               "cache its tables with split_exec.prewarm, or set split_exec.force";
    if (split >= disable_cost && stock < disable_cost)
        return "lost on cost: a hint or an enable_ setting rules out a sort or a scan that it "
               "needs; remove that, or set split_exec.force";
    if (stock <= SPLIT_STARTUP_COST)
        return psprintf("lost on cost%s: %s", costs, FEW_ROWS_OBSTACLE);
    if (stock_stops_early(eligibility))
        return "lost on cost: only its first rows are wanted, and the stock plan has those before "
               "it has read the rest; nothing needs to change";
    if (split > stock)
        return psprintf("lost on cost%s: the stock plan looks cheaper; run ANALYZE, cache its "
                        "tables with split_exec.prewarm, or set split_exec.force",
                        costs);
    return "lost on cost: the stock plan costs little more, or saves a later step by the order of "
           "its rows or its parallel workers; set split_exec.force to compare";
}

const char *reason_for(const Eligibility *eligibility, bool with_costs)
{
    if (eligibility->refusal || eligibility->scans)
        return eligibility->refusal;
    return loss_on_cost(eligibility, with_costs);
}

/*
 * An operation that is refused is always reported. Any other reason is no error where a user could
 * gain nothing by it: in a statement that is cheap, is split elsewhere, or locks or changes rows in
 * place. A cheap one that writes or locks, such as a foreign key's check, is passed over
 * altogether.
 */
void report_reasons(const PlannedStmt *statement, const Findings *findings, uint64 query_id)
{
    OnRefusal action = split_settings.on_refusal;
    bool is_costly = statement->planTree->total_cost > SPLIT_STARTUP_COST;
    bool only_reads =
        statement->commandType == CMD_SELECT && !statement->rowMarks && !statement->hasModifyingCTE;
    bool is_watched = is_costly || (only_reads && action != ON_REFUSAL_FALLBACK);
    ListCell *cell;

    if (!is_watched && !findings->eligibilities)
        return;

    Diagnosis diagnosis = diagnose_plan(statement, findings, false);
    bool is_slow = is_costly && !diagnosis.is_split && !statement->rowMarks &&
                   (statement->commandType == CMD_SELECT || statement->commandType == CMD_INSERT);

    foreach (cell, diagnosis.unsplit) {
        const Eligibility *eligibility = lfirst(cell);
        const char *reason = reason_for(eligibility, false);
        bool is_refused =
            eligibility->refusal && list_member_ptr(findings->eligibilities, eligibility);

        if (!is_refused && !is_watched)
            continue;
        refusals_record(query_id, reason);
        if (action != ON_REFUSAL_FALLBACK)
            ereport(action == ON_REFUSAL_ERROR && (is_refused || is_slow) ? ERROR : NOTICE,
                    (errcode(ERRCODE_FEATURE_NOT_SUPPORTED), errmsg("%s", reason)));
    }
}
