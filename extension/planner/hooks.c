/*
 * The planner hooks. They note the joins that the stock planner considers, and add a custom path
 * where it plans a grouping, a DISTINCT, windows, a sort or the query's final rows.
 */
#include "postgres.h"

#include "access/amapi.h"
#include "access/parallel.h"
#include "optimizer/cost.h"
#include "optimizer/paths.h"
#include "optimizer/plancat.h"
#include "optimizer/planner.h"
#include "optimizer/tlist.h"
#include "tcop/tcopprot.h"

#include "planner/estimates.h"
#include "planner/hooks.h"
#include "planner/index_search.h"
#include "planner/obstacles.h"
#include "planner/range_parameters.h"
#include "planner/refusals.h"
#include "planner/subqueries/rewrite.h"
#include "planner/tree.h"
#include "settings.h"

/* An index access method's own cost function, which price_index_scan wraps. */
typedef struct IndexEstimator {
    Oid access_method;
    amcostestimate_function estimate;
} IndexEstimator;

/* One call of the planner. Calls nest, since planning may run functions. */
typedef struct Planning {
    MemoryContext context;
    bool is_check;
    bool is_costly;
    int joins_tried;
    Observations seen;
    List *estimators; /* of IndexEstimator */
    Findings findings;
    Rewriting rewriting;
} Planning;

static planner_hook_type next_planner;
static get_relation_info_hook_type next_relation_hook;
static set_rel_pathlist_hook_type next_scan_hook;
static set_join_pathlist_hook_type next_join_hook;
static create_upper_paths_hook_type next_upper_hook;

static Planning *planning; /* NULL outside the planner */
static const Query *query_to_check;
static Findings *checked_findings;

/* Asked afresh each time: a hint may change the setting after our planner hook has been called. */
static bool may_split(void)
{
    return planning && (split_settings.enabled || planning->is_check) && !IsParallelWorker();
}

static IndexEstimator *estimator_of(Oid access_method)
{
    ListCell *cell;

    foreach (cell, planning->estimators) {
        if (((IndexEstimator *)lfirst(cell))->access_method == access_method)
            return lfirst(cell);
    }
    return NULL;
}

/*
 * Detects scan hints. One turns enable_seqscan off only while the hinting extension remakes a
 * table's paths. No hook is called in that time, whatever the order of the libraries, but index
 * scans are priced.
 */
static void price_index_scan(PlannerInfo *root, IndexPath *path, double loops, Cost *startup,
                             Cost *total, Selectivity *selectivity, double *correlation,
                             double *pages)
{
    List **hinted = &planning->seen.hinted_rels;
    RelOptInfo *rel = path->indexinfo->rel;

    if (!enable_seqscan && CurrentMemoryContext == planning->context &&
        (!*hinted || llast(*hinted) != rel))
        *hinted = lappend(*hinted, rel);
    estimator_of(path->indexinfo->relam)
        ->estimate(root, path, loops, startup, total, selectivity, correlation, pages);
}

static void watch_indexes(PlannerInfo *root, Oid table, bool is_parent, RelOptInfo *rel)
{
    ListCell *cell;

    if (next_relation_hook)
        next_relation_hook(root, table, is_parent, rel);
    if (!may_split() || CurrentMemoryContext != planning->context)
        return;
    foreach (cell, rel->indexlist) {
        IndexOptInfo *index = lfirst(cell);
        IndexEstimator *estimator = estimator_of(index->relam);

        if (!estimator) {
            estimator = palloc(sizeof *estimator);
            *estimator = (IndexEstimator){index->relam, index->amcostestimate};
            planning->estimators = lappend(planning->estimators, estimator);
        }
        if (index->amcostestimate == estimator->estimate)
            index->amcostestimate = price_index_scan;
    }
}

/*
 * Short transactions must not pay for plans that they will never use. Once a part of a statement is
 * costly they are ruled out, and another part may look cheap only by a wrong estimate.
 */
static bool worth_considering(const RelOptInfo *output)
{
    planning->is_costly |= ((Path *)linitial(output->pathlist))->total_cost > SPLIT_STARTUP_COST;
    return split_settings.force || planning->is_check || planning->is_costly ||
           split_settings.on_refusal != ON_REFUSAL_FALLBACK;
}

/* The planner goes on to change and free the paths of a query's only relation, so this is a copy.
 */
static Path *copy_absorbed_path(PlannerInfo *root, const Path *path)
{
    if ((path->pathtype != T_SubqueryScan && path->pathtype != T_CteScan) ||
        !path_is_absorbed(root, path))
        return NULL;

    size_t size = IsA(path, SubqueryScanPath) ? sizeof(SubqueryScanPath) : sizeof(Path);
    Path *copy = memcpy(palloc(size), path, size);

    copy->pathtarget = copy_pathtarget(path->pathtarget);
    return copy;
}

static Path *union_all_path(PlannerInfo *root, RelOptInfo *rel)
{
    RefusedUnion *refused = palloc(sizeof *refused);

    *refused = (RefusedUnion){rel, FEW_ROWS_OBSTACLE};

    Path *path = worth_considering(rel)
                     ? create_union_all_path(root, &planning->seen, rel, &refused->obstacle)
                     : NULL;

    if (!path)
        planning->seen.refused_unions = lappend(planning->seen.refused_unions, refused);
    return path;
}

static void note_scan(PlannerInfo *root, RelOptInfo *rel, Index index, RangeTblEntry *entry)
{
    if (next_scan_hook)
        next_scan_hook(root, rel, index, entry);
    if (!may_split() || CurrentMemoryContext != planning->context || rel->pathlist == NIL)
        return;
    note_index_scan(&planning->seen, rel);

    Path *path = entry->inh && entry->rtekind == RTE_SUBQUERY
                     ? union_all_path(root, rel)
                     : copy_absorbed_path(root, linitial(rel->pathlist));

    if (path)
        planning->seen.absorbed_paths = lappend(planning->seen.absorbed_paths, path);
}

static void note_join(PlannerInfo *root, RelOptInfo *joined, RelOptInfo *outer, RelOptInfo *inner,
                      JoinType type, JoinPathExtraData *extra)
{
    if (next_join_hook)
        next_join_hook(root, joined, outer, inner, type, extra);
    if (planning)
        planning->joins_tried++;
    /* The genetic optimizer's joins are made in a context that it throws away. */
    if (!may_split() || CurrentMemoryContext != planning->context ||
        joined->reloptkind != RELOPT_JOINREL)
        return;

    JoinEdge *edge = palloc(sizeof *edge);

    *edge = (JoinEdge){root,
                       joined,
                       outer,
                       inner,
                       type,
                       extra->restrictlist,
                       *extra->sjinfo,
                       joined->reltarget,
                       enable_hashjoin,
                       enable_nestloop};
    if (bms_is_subset(root->all_baserels, joined->relids))
        edge->stock_path = copy_cheapest_join(joined);
    planning->seen.edges = lappend(planning->seen.edges, edge);
}

/* The subquery may prove to be a branch of a UNION ALL. */
static void note_final_input(PlannerInfo *root, RelOptInfo *input, RelOptInfo *output)
{
    FinalInput *final = palloc(sizeof *final);

    *final = (FinalInput){root, input, output};
    planning->seen.final_inputs = lappend(planning->seen.final_inputs, final);
}

/* NULL unless this is the level's first operation. The calls for one level follow each other. */
static QueryLevel *note_level(PlannerInfo *root, const RelOptInfo *input)
{
    List **levels = &planning->findings.levels;

    if (IS_OTHER_REL(input) || CurrentMemoryContext != planning->context ||
        (*levels && ((QueryLevel *)llast(*levels))->root == root))
        return NULL;

    QueryLevel *level = palloc(sizeof *level);

    *level = (QueryLevel){root, .obstacle = FEW_ROWS_OBSTACLE};
    *levels = lappend(*levels, level);
    return level;
}

static void offer_paths(PlannerInfo *root, UpperRelationKind stage, RelOptInfo *input,
                        RelOptInfo *output, void *extra)
{
    if (next_upper_hook)
        next_upper_hook(root, stage, input, output, extra);
    if (may_split() && stage == UPPERREL_FINAL && root->parent_root &&
        root->parent_root->append_rel_list && CurrentMemoryContext == planning->context)
        note_final_input(root, input, output);
    if (may_split() && stage == UPPERREL_FINAL && CurrentMemoryContext == planning->context)
        note_subplan(&planning->rewriting, root);
    if (!may_split() ||
        (stage != UPPERREL_GROUP_AGG && stage != UPPERREL_DISTINCT && stage != UPPERREL_ORDERED &&
         stage != UPPERREL_WINDOW && stage != UPPERREL_FINAL) ||
        output->pathlist == NIL)
        return;

    QueryLevel *level = note_level(root, input);

    if (!worth_considering(output) && !has_guessed_range(root, stage, input))
        return;

    Candidate candidate = {
        .root = root, .seen = &planning->seen, .stage = stage, .input = input, .output = output};

    candidate.set_clauses = stage == UPPERREL_FINAL ? set_operation_clauses(root) : NIL;
    if (candidate.set_clauses)
        candidate.stage = UPPERREL_DISTINCT;
    Candidate only_sort = candidate;

    if (!recognize_shape(&candidate, extra)) {
        if (level)
            level->obstacle = why_no_shape(&candidate);
        return;
    }
    consider_split(&candidate);
    only_sort.only_sorts = true;
    if (candidate.draft->windows && candidate.eligibility->refusal &&
        recognize_shape(&only_sort, extra)) {
        candidate = only_sort;
        consider_split(&candidate);
    }
    if (!split_settings.force && has_guessed_range(root, stage, input))
        consider_range_test(&candidate, extra);
    if (level)
        level->eligibility = candidate.eligibility;
    if (!candidate.is_optional || !candidate.eligibility->refusal)
        planning->findings.eligibilities =
            lappend(planning->findings.eligibilities, candidate.eligibility);
}

static void finish_scans(const List *eligibilities)
{
    ListCell *cell;
    ListCell *scan;

    foreach (cell, eligibilities) {
        foreach (scan, ((Eligibility *)lfirst(cell))->scans)
            name_window_outputs(lfirst(scan));
    }
}

static PlannedStmt *run_planner(Planning *this, Query *query, const char *text, int options,
                                ParamListInfo parameters)
{
    Planning *outer = planning;
    PlannedStmt *statement;

    this->seen.estimates = create_row_estimates();
    planning = this;
    PG_TRY();
    {
        statement =
            (next_planner ? next_planner : standard_planner)(query, text, options, parameters);
    }
    PG_FINALLY();
    {
        planning = outer;
    }
    PG_END_TRY();
    finish_scans(this->findings.eligibilities);
    return statement;
}

/* A rewrite has queries of its own planned, with an empty text, only to learn their sizes. */
static bool is_row_estimate(const char *text)
{
    return text && !*text;
}

static PlannedStmt *plan_query(Query *query, const char *text, int options,
                               ParamListInfo parameters)
{
    Planning this = {.context = CurrentMemoryContext,
                     .is_check = query == query_to_check,
                     .seen.runs_to_end =
                         (options & CURSOR_OPT_PARALLEL_OK) && !(options & CURSOR_OPT_FAST_PLAN)};
    const Planning fresh = this;

    query_to_check = NULL;
    if (split_settings.enabled || this.is_check)
        this.rewriting = prepare_rewriting(query);

    PlannedStmt *statement = run_planner(&this, query, text, options, parameters);

    Query *other = this.rewriting.query &&
                           is_worth_rewriting(statement, options, this.joins_tried) &&
                           !plan_is_replaced(statement, &this.findings)
                       ? rewrite_statement(&this.rewriting, this.seen.runs_to_end)
                       : NULL;

    while (other) {
        Planning again = fresh;
        PlannedStmt *rewritten = run_planner(&again, other, text, options, parameters);

        if (prefers_rewritten(statement, this.findings.eligibilities, rewritten,
                              again.findings.eligibilities)) {
            statement = rewritten;
            this.findings = again.findings;
            break;
        }
        /* With few keys, an index may have left nothing to split. */
        other = this.rewriting.has_restricted
                    ? rewrite_statement(&this.rewriting, this.seen.runs_to_end)
                    : NULL;
    }
    if (this.is_check)
        *checked_findings = this.findings;
    else if (this.findings.levels && !is_row_estimate(text))
        report_reasons(statement, &this.findings, query->queryId);
    return statement;
}

/* The findings stay empty if another hook plans the query without calling ours. */
PlannedStmt *plan_for_check(Query *query, const char *text, int cursor_options, Findings *findings)
{
    Findings *outer = checked_findings;
    PlannedStmt *statement;

    *findings = (Findings){0};
    query_to_check = query;
    checked_findings = findings;
    PG_TRY();
    {
        statement = pg_plan_query(query, text, cursor_options, NULL);
    }
    PG_FINALLY();
    {
        query_to_check = NULL;
        checked_findings = outer;
    }
    PG_END_TRY();
    return statement;
}

void planner_install(const CustomScanMethods *split_scan, const CustomScanMethods *kept_scan)
{
    split_scan_methods = split_scan;
    kept_scan_methods = kept_scan;
    refusals_install();
    next_planner = planner_hook;
    planner_hook = plan_query;
    next_relation_hook = get_relation_info_hook;
    get_relation_info_hook = watch_indexes;
    next_scan_hook = set_rel_pathlist_hook;
    set_rel_pathlist_hook = note_scan;
    next_join_hook = set_join_pathlist_hook;
    set_join_pathlist_hook = note_join;
    next_upper_hook = create_upper_paths_hook;
    create_upper_paths_hook = offer_paths;
}
