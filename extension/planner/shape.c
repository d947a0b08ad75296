/*
 * Recognizes the query shapes that can be split (aggregation, DISTINCT, windows, sort, top-k and
 * plain rows), chooses the terminal for each, and finds its keys and the columns that the node must
 * output.
 */
#include "postgres.h"

#include "catalog/pg_statistic.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/paths.h"
#include "optimizer/tlist.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/selfuncs.h"

#include "compat.h"
#include "planner/obstacles.h"
#include "planner/tree.h"
#include "planner/unnest.h"
#include "settings.h"

/* COPY leaves about one row in a thousand out of place, which still correlates far above this. */
#define SORTED_CORRELATION 0.9999
#define MIN_ROWS_PER_TIME_BUCKET 20

bool refuse_candidate(Candidate *candidate, const char *reason)
{
    if (!candidate->eligibility->refusal) {
        candidate->eligibility->refusal = psprintf(
            "cannot split %s: %s", terminal_name(candidate->eligibility->terminal), reason);
        candidate->eligibility->clause_refusal = reason;
    }
    return false;
}

KeyList keys_of(const Candidate *candidate, List *clauses)
{
    return (KeyList){get_sortgrouplist_exprs(clauses, candidate->root->processed_tlist), clauses};
}

List *limit_of(const Query *query)
{
    const Const *count = (Const *)query->limitCount;

    if (!count || (IsA(count, Const) && count->constisnull) ||
        query->limitOption == LIMIT_OPTION_WITH_TIES)
        return NIL;

    List *limit = query->limitOffset ? list_make2(query->limitCount, query->limitOffset)
                                     : list_make1(query->limitCount);

    return arms_may_evaluate((Node *)limit) ? limit : NIL;
}

bool is_column_of_input_block(const Candidate *candidate, const Node *expression)
{
    return candidate->input_block && !IsA(expression, Const) &&
           list_member(candidate->input_block->pathtarget->exprs, expression);
}

/* The node's projection computes the rest from keys, aggregates and columns. */
static bool find_outputs(Node *node, Candidate *candidate)
{
    SplitPlan *draft = candidate->draft;

    if (!node || IsA(node, Const))
        return false;
    if (!IsA(node, Var) && !IsA(node, PlaceHolderVar) && !IsA(node, Aggref) &&
        !IsA(node, GroupingFunc) && !IsA(node, WindowFunc) &&
        !is_column_of_input_block(candidate, node) &&
        !list_member(candidate->window_input ? candidate->window_input->exprs
                                             : draft->keys.expressions,
                     node))
        return expression_tree_walker(node, find_outputs, candidate);
    draft->outputs = list_append_unique(draft->outputs, node);
    return false;
}

const char *output_name(const Candidate *candidate, int output)
{
    ListCell *cell;

    foreach (cell, candidate->root->processed_tlist) {
        const TargetEntry *entry = lfirst(cell);

        if (expression_contains((Node *)entry->expr, list_nth(candidate->draft->outputs, output)))
            return entry->resname ? entry->resname : "ORDER BY";
    }
    return "HAVING";
}

/* HAVING and a LIMIT above the node may let it drop groups before it makes tuples of them. */
static void plan_prefilter(const Candidate *candidate)
{
    const Query *query = candidate->root->parse;
    SplitPlan *draft = candidate->draft;
    KeyList order = keys_of(candidate, query->sortClause);
    ListCell *cell;

    /* A subquery may have side effects, so it must get every group that stock would give it. */
    foreach (cell, ordered_clauses(candidate->having)) {
        if (!arms_may_evaluate(lfirst(cell)))
            break;
        draft->having = lappend(draft->having, lfirst(cell));
    }
    if (query->hasWindowFuncs || (query->distinctClause && candidate->stage != UPPERREL_DISTINCT) ||
        list_length(draft->having) < list_length(candidate->having) || !order.clauses ||
        !arms_may_evaluate((Node *)order.expressions) ||
        contain_subplans((Node *)candidate->target->exprs))
        return;
    draft->limit = limit_of(query);
    if (!draft->limit)
        return;
    draft->group_order = order;

    const PlannerInfo *root = candidate->root;
    List *keys =
        candidate->stage == UPPERREL_DISTINCT ? root->distinct_pathkeys : root->group_pathkeys;

    /* No two groups tie on all the keys, so further sort keys decide nothing. */
    draft->rerun_is_ordered = keys && !query->groupingSets &&
                              compare_pathkeys(root->sort_pathkeys, keys) != PATHKEYS_DIFFERENT;
}

static bool reads_absorbed_block(const Candidate *candidate)
{
    ListCell *cell;

    foreach (cell, candidate->seen->absorbed_paths) {
        const RelOptInfo *rel = ((Path *)lfirst(cell))->parent;

        if (bms_is_member((int)rel->relid, candidate->input->relids) &&
            candidate->root->simple_rel_array[rel->relid] == rel)
            return true;
    }
    return false;
}

static bool is_cte(const PlannerInfo *root)
{
    const PlannerInfo *parent = root->parent_root;

    return parent && list_length(parent->cte_plan_ids) < list_length(parent->parse->cteList);
}

bool is_plain_subquery(const Candidate *candidate)
{
    return candidate->root->parent_root && !is_cte(candidate->root) && !candidate->is_branch;
}

/* What a client's rows must have for a block to be worth its while. */
static const char *result_obstacle(const Candidate *candidate)
{
    RelOptInfo *input = candidate->input;

    if (!IS_JOIN_REL(input) && !reads_user_table(candidate->root, input))
        return "it only passes on the rows of a subquery or a UNION ALL, which are split only "
               "below a join, a grouping or a sort";
    if (contain_subplans((Node *)candidate->root->processed_tlist))
        return expression_obstacle((Node *)candidate->root->processed_tlist);
    if (!IS_JOIN_REL(input) && !input->baserestrictinfo)
        return "it returns every row of its table, which leaves no work to share; nothing needs to "
               "change";
    if (temp_file_limit >= 0 && !split_settings.force)
        return "it would hold all its rows, which temp_file_limit might not allow; lift that, or "
               "set split_exec.force";
    return NULL;
}

/*
 * The node blocks, so plain rows are split only if all are wanted: by the client, and then only if
 * some work goes into them, or by a block that absorbs their CTE. Rows that a stock plan would
 * stream to the client must not fail for the limit on temporary files.
 */
const char *rows_obstacle(const Candidate *candidate)
{
    PlannerInfo *root = candidate->root;
    const Query *query = root->parse;

    if (query->commandType != CMD_SELECT)
        return "it writes rows as it reads them; only a subquery of it that groups or sorts can be "
               "split";
    if (query->limitCount)
        return "it stops at a LIMIT, as only a stock scan can; nothing needs to change";
    if (query->limitOffset || query->sortClause)
        return "it has an OFFSET or an ORDER BY, which needs the stock plan's order of rows; leave "
               "that out if it does nothing";
    if (root->tuple_fraction != 0 || (!candidate->seen->runs_to_end && !candidate->is_branch))
        return "it is read through a cursor, which may want only its first rows; run it as a plain "
               "statement";

    const char *obstacle = root->parent_root ? NULL : result_obstacle(candidate);

    return obstacle ? obstacle
                    : expression_obstacle((Node *)root->upper_targets[UPPERREL_FINAL]->exprs);
}

static void start_draft(Candidate *candidate, Terminal terminal)
{
    candidate->draft->terminal = terminal;
    find_outputs((Node *)list_concat_copy(candidate->target->exprs, candidate->having), candidate);
    candidate->eligibility = palloc0(sizeof *candidate->eligibility);
    candidate->eligibility->root = candidate->root;
    candidate->eligibility->terminal = terminal;
}

void recognize_sub_join(Candidate *candidate, PathTarget *target)
{
    candidate->draft = palloc0(sizeof *candidate->draft);
    candidate->target = target;
    start_draft(candidate, TERMINAL_ROWS);
}

/* From 16 on, a key that WHERE fixes is dropped, and is computed from one row of each group. */
static bool has_dropped_expression(const Candidate *candidate)
{
    ListCell *cell;

    foreach (cell, keys_of(candidate, candidate->root->parse->groupClause).expressions) {
        if (!IsA(lfirst(cell), Var) &&
            !list_member(candidate->draft->keys.expressions, lfirst(cell)))
            return true;
    }
    return false;
}

static Terminal recognize_grouping(Candidate *candidate, const GroupPathExtraData *grouping)
{
    const Query *query = candidate->root->parse;
    bool is_distinct = candidate->stage == UPPERREL_DISTINCT;
    List *needed = needed_group_clauses(candidate->root);

    candidate->target = is_distinct ? candidate->input->reltarget : candidate->output->reltarget;
    candidate->having = is_distinct ? NIL : (List *)grouping->havingQual;
    candidate->draft->keys = keys_of(candidate, is_distinct ? query->distinctClause
                                                : needed    ? needed
                                                            : query->groupClause);
    if (is_distinct && query->hasDistinctOn)
        candidate->draft->row_order =
            keys_of(candidate, list_difference(query->sortClause, query->distinctClause));
    candidate->draft->picks_rows =
        is_distinct ? query->hasDistinctOn : has_dropped_expression(candidate);
    plan_prefilter(candidate);
    return candidate->draft->keys.clauses || query->groupingSets ? TERMINAL_KEYED_GROUPS
                                                                 : TERMINAL_TOTALS;
}

/* An upper relation has no rows or columns of its own, so the input is a copy that has them. */
void read_block(Candidate *candidate, Path *block)
{
    candidate->input_block = block;
    candidate->input = memcpy(palloc(sizeof(RelOptInfo)), block->parent, sizeof(RelOptInfo));

    candidate->input->rows = block->rows;
    candidate->input->reltarget = block->pathtarget;
}

/* Windows may read their query's groups, and DISTINCT or a sort its windows, if those are a block.
 */
static void find_input_block(Candidate *candidate)
{
    Path *cheapest = candidate->input->cheapest_total_path;
    const Candidate *block = candidate_of_path(
        IsA(cheapest, ProjectionPath) ? ((ProjectionPath *)cheapest)->subpath : cheapest);

    if (block && (candidate->stage == UPPERREL_WINDOW || block->stage == UPPERREL_WINDOW) &&
        !block->draft->limit && block->draft->terminal != TERMINAL_TOTALS &&
        !candidate->root->parse->hasTargetSRFs && path_is_absorbed(candidate->root, cheapest))
        read_block(candidate, cheapest);
}

bool has_known_input(const Candidate *candidate)
{
    RelOptInfo *input = candidate->input;

    return (input->reloptkind == RELOPT_BASEREL || input->reloptkind == RELOPT_JOINREL) &&
           !is_dummy_rel(candidate->stage == UPPERREL_FINAL ? candidate->output : input) &&
           (reads_user_table(candidate->root, input) || reads_absorbed_block(candidate));
}

/* Then a stock plan sorts nothing, and under a LIMIT does not compute the later rows. */
static bool reads_sorted_block(const Candidate *candidate)
{
    return !reads_user_table(candidate->root, candidate->input) &&
           pathkeys_contained_in(candidate->root->sort_pathkeys,
                                 candidate->input->cheapest_total_path->pathkeys);
}

bool recognize_shape(Candidate *candidate, const GroupPathExtraData *grouping)
{
    if (candidate->input->reloptkind == RELOPT_UPPER_REL && !candidate->input_block &&
        candidate->stage != UPPERREL_FINAL && !candidate->set_clauses)
        find_input_block(candidate);

    PlannerInfo *root = candidate->root;
    RelOptInfo *input = candidate->input;
    bool gives_rows = candidate->stage == UPPERREL_FINAL;

    if ((!candidate->input_block && !has_known_input(candidate)) ||
        (gives_rows && (is_plain_subquery(candidate) || rows_obstacle(candidate))) ||
        (candidate->stage == UPPERREL_ORDERED &&
         (!root->sort_pathkeys || reads_sorted_block(candidate))))
        return false;

    SplitPlan *draft = candidate->draft = palloc0(sizeof *draft);

    candidate->is_optional = gives_rows || candidate->stage == UPPERREL_WINDOW ||
                             candidate->set_clauses || candidate->input_block ||
                             !reads_user_table(root, input);
    candidate->target = root->upper_targets[UPPERREL_FINAL];
    if (gives_rows) {
        start_draft(candidate, TERMINAL_ROWS);
    } else if (candidate->set_clauses) {
        draft->keys = (KeyList){candidate->target->exprs, candidate->set_clauses};
        start_draft(candidate, TERMINAL_KEYED_GROUPS);
    } else if (candidate->stage == UPPERREL_WINDOW) {
        if (!recognize_windows(candidate))
            return false;
        start_draft(candidate, draft->limit ? TERMINAL_TOP_K : TERMINAL_SORTED_RUNS);
    } else if (candidate->stage == UPPERREL_ORDERED) {
        candidate->pathkeys = root->sort_pathkeys;
        draft->keys = keys_of(candidate, root->parse->sortClause);
        draft->limit = limit_of(root->parse);
        start_draft(candidate, draft->limit ? TERMINAL_TOP_K : TERMINAL_SORTED_RUNS);
    } else {
        start_draft(candidate, recognize_grouping(candidate, grouping));
        if (root->parse->groupingSets)
            recognize_grouping_sets(candidate);
    }
    candidate->selected_unnest = find_selected_unnest(candidate);
    return true;
}

static const char *clause_refusal(const Candidate *candidate)
{
    const char *obstacle =
        clause_obstacle(candidate->root->parse, candidate->selected_unnest != NULL);

    return !obstacle && candidate->draft->grouping_sets ? grouping_sets_refusal(candidate)
                                                        : obstacle;
}

static void check_aggregate(const Candidate *candidate, const Aggref *call, const char *output)
{
    Eligibility *eligibility = candidate->eligibility;
    SplitAggregate aggregate = describe_aggregate(call, output);
    MergeRule rule = terminal_rule(eligibility->terminal);
    AggregateEligibility *found = palloc(sizeof *found);
    const char *refusal = collection_refusal(call, candidate->draft->rerun_is_ordered);
    SplitError error;

    *found = (AggregateEligibility){
        output, aggregate.kind_name ? aggregate.kind_name : aggregate_kind_name(aggregate.kind)};
    if (!check_split(&rule, &aggregate, 1, &error))
        found->refusal = pstrdup(error.message);
    else if (refusal)
        found->refusal = psprintf("cannot split output \"%s\" (%s) as %s: %s", output, found->kind,
                                  rule.terminal, refusal);
    if (!eligibility->refusal)
        eligibility->refusal = found->refusal;
    eligibility->aggregates = lappend(eligibility->aggregates, found);
}

bool check_shape(Candidate *candidate)
{
    const char *refusal = clause_refusal(candidate);
    ListCell *cell;

    if (refusal)
        refuse_candidate(candidate, refusal);
    foreach (cell, candidate->input_block ? NIL : candidate->draft->outputs) {
        if (IsA(lfirst(cell), Aggref))
            check_aggregate(candidate, lfirst(cell),
                            output_name(candidate, foreach_current_index(cell)));
    }
    return !candidate->eligibility->refusal;
}

static bool heap_is_sorted_on(PlannerInfo *root, Var *column)
{
    VariableStatData variable;
    AttStatsSlot slot;
    bool sorted = false;

    examine_variable(root, (Node *)column, 0, &variable);
    if (HeapTupleIsValid(variable.statsTuple) &&
        get_attstatsslot(&slot, variable.statsTuple, STATISTIC_KIND_CORRELATION, InvalidOid,
                         ATTSTATSSLOT_NUMBERS)) {
        sorted = slot.numbers[0] >= SORTED_CORRELATION;
        free_attstatsslot(&slot);
    }
    ReleaseVariableStats(variable);
    return sorted;
}

/* Whether the heap seems sorted on the group key, so that groups need no hash table. */
static bool groups_follow_heap(const Candidate *candidate)
{
    const SplitPlan *draft = candidate->draft;
    Var *key = linitial(draft->keys.expressions);
    MergeRule rule = terminal_rule(TERMINAL_ORDERED_GROUPS);
    SplitError error;
    ListCell *cell;

    if (list_length(draft->keys.expressions) > 1 || !IsA(key, Var) || key->varattno <= 0 ||
        has_right_join(draft) || side_path(candidate, PROBE_SIDE) ||
        key->varno != (int)linitial_node(RelOptInfo, candidate->side_rels)->relid)
        return false;
    foreach (cell, draft->outputs) {
        const Aggref *call = lfirst(cell);
        SplitAggregate aggregate =
            IsA(call, Aggref) ? describe_aggregate(call, "") : (SplitAggregate){0};

        if (!check_split(&rule, &aggregate, IsA(call, Aggref), &error))
            return false;
    }

    Operand operand = operand_for_column(column_request_for((Expr *)key, false), NO_STEP);

    /* Only for these encodings do a group key's words sort as its values do. */
    return operand.class != CLASS_OTHER &&
           (operand.encoding == ENCODING_INTEGER || operand.encoding == ENCODING_FIXED ||
            operand.encoding == ENCODING_UUID) &&
           heap_is_sorted_on(candidate->root, key);
}

static bool is_time_bucket(Node *key)
{
    ListCell *cell;

    if (IsA(key, Var))
        return false;
    foreach (cell, pull_var_clause(key, PVC_RECURSE_PLACEHOLDERS | PVC_RECURSE_AGGREGATES |
                                            PVC_RECURSE_WINDOWFUNCS)) {
        TypeClass class = type_class(getBaseType(exprType(lfirst(cell))));

        if (class == CLASS_TIMESTAMP || class == CLASS_TIMESTAMPTZ)
            return true;
    }
    return false;
}

/*
 * PostgreSQL estimates as many time buckets, such as days, as distinct timestamps. The cost of
 * sorting that many groups above the node would outweigh its gain, so the estimate is capped.
 */
static double estimate_groups(const Candidate *candidate, List *keys)
{
    double rows = candidate->input->rows;
    double groups = estimate_num_groups(candidate->root, keys, rows, NULL, NULL);
    ListCell *cell;

    foreach (cell, keys) {
        if (is_time_bucket(lfirst(cell)))
            return Min(groups, clamp_row_est(rows / MIN_ROWS_PER_TIME_BUCKET));
    }
    return groups;
}

static double estimate_groups_of_sets(const Candidate *candidate)
{
    const SplitPlan *draft = candidate->draft;
    double groups = 0;
    ListCell *set;
    ListCell *place;

    foreach (set, draft->grouping_sets) {
        List *keys = NIL;

        foreach (place, (List *)lfirst(set))
            keys = lappend(keys, list_nth(draft->keys.expressions, lfirst_int(place)));
        groups += estimate_groups(candidate, keys);
    }
    return groups;
}

bool refine_shape(Candidate *candidate)
{
    SplitPlan *draft = candidate->draft;

    candidate->groups = draft->terminal == TERMINAL_KEYED_GROUPS
                            ? estimate_groups(candidate, draft->keys.expressions)
                            : 1;
    candidate->result_groups =
        draft->grouping_sets ? estimate_groups_of_sets(candidate) : candidate->groups;
    if (draft->terminal == TERMINAL_KEYED_GROUPS && !draft->grouping_sets &&
        groups_follow_heap(candidate))
        candidate->eligibility->terminal = draft->terminal = TERMINAL_ORDERED_GROUPS;
    if (split_settings.force)
        return true;
    if (draft->terminal == TERMINAL_KEYED_GROUPS && !enable_hashagg)
        return refuse_candidate(candidate,
                                "enable_hashagg is off; turn it on, or set split_exec.force");
    if (candidate->pathkeys && !enable_sort)
        return refuse_candidate(candidate, SORT_OBSTACLE);
    if (drops_too_few_rows(candidate))
        return refuse_candidate(candidate,
                                "it would drop too few rows to be quicker; set split_exec.force");
    return true;
}
