/* EXPLAIN: each block's tables, conditions and keys; with ANALYZE, what each arm did. */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"

#include "compat.h"
#include "executor/explanation.h"
#include "planner/index_search.h"
#include "planner/window_functions.h"

#define MILLISECONDS 1000
#define LISTED_TABLES 3

int place_in_list(const List *list, const void *item)
{
    ListCell *cell;

    foreach (cell, list) {
        if (lfirst(cell) == item)
            return foreach_current_index(cell) + 1;
    }
    return 0;
}

static Node *refer_to_scan_tuple(Node *node, Explanation *explanation)
{
    if (!node || !IsA(node, Var))
        return expression_tree_mutator(node, refer_to_scan_tuple, explanation);

    Var *input = copyObject((Var *)node);

    input->varnosyn = 0;
    input->varno = INDEX_VAR;
    input->varattno += explanation->scan->block.outputs->natts;
    return (Node *)input;
}

/* The expression's columns are those of the node's scan tuple. */
static char *deparse_over_scan_tuple(const Explanation *explanation, Node *expression)
{
    const SplitScan *scan = explanation->scan;
    List *context = set_deparse_context_plan(explanation->state->deparse_cxt, scan->base.ss.ps.plan,
                                             explanation->ancestors);

    return deparse_expression(
        expression, context,
        explanation->state->verbose || list_length(scan->block.plan->sides) > 1, false);
}

static char *deparse(Explanation *explanation, void *expression)
{
    return deparse_over_scan_tuple(explanation, refer_to_scan_tuple(expression, explanation));
}

static void show_condition(Explanation *explanation, const char *label, List *conditions)
{
    if (conditions)
        ExplainPropertyText(label, deparse(explanation, make_ands_explicit(conditions)),
                            explanation->state);
}

static void show_expressions(Explanation *explanation, const char *label, const List *expressions)
{
    List *texts = NIL;
    ListCell *cell;

    foreach (cell, expressions)
        texts = lappend(texts, deparse(explanation, lfirst(cell)));
    if (texts)
        ExplainPropertyList(label, texts, explanation->state);
}

static const char *describe_collation(const Node *key)
{
    Oid collation = exprCollation(key);

    if (!OidIsValid(collation) || collation == get_typcollation(exprType(key)))
        return "";
    return psprintf(" COLLATE %s", quote_identifier(get_collation_name(collation)));
}

static void show_sort_key(Explanation *explanation, const char *label, const KeyList *keys)
{
    List *texts = NIL;
    ListCell *key;
    ListCell *cell;

    forboth (key, keys->expressions, cell, keys->clauses) {
        const SortGroupClause *clause = lfirst(cell);
        const char *name = get_opname(clause->sortop);
        bool descends = strcmp(name, ">") == 0;
        const char *order = descends                 ? " DESC"
                            : strcmp(name, "<") == 0 ? ""
                                                     : psprintf(" USING %s", name);
        const char *nulls = clause->nulls_first == descends ? ""
                            : descends                      ? " NULLS LAST"
                                                            : " NULLS FIRST";

        texts = lappend(texts, psprintf("%s%s%s%s", deparse(explanation, lfirst(key)),
                                        describe_collation(lfirst(key)), order, nulls));
    }
    ExplainPropertyList(label, texts, explanation->state);
}

static const char *describe_child(const ShownTree *tree, const Child *child)
{
    int number = place_in_list(tree->children, child->plan);
    const char *text = NULL;
    ListCell *cell;

    if (number)
        return psprintf("child plan %d", number);
    foreach (cell, child_parts(child)) {
        number = place_in_list(tree->subqueries, child_node(lfirst(cell)));
        text = text ? psprintf("%s + subquery %d", text, number) : psprintf("subquery %d", number);
    }
    return text;
}

static const char *describe_relations(const List *relations)
{
    StringInfoData text;
    ListCell *cell;

    initStringInfo(&text);
    foreach (cell, relations) {
        int place = foreach_current_index(cell);

        if (place < LISTED_TABLES)
            appendStringInfo(&text, "%s%s", place ? ", " : "",
                             quote_identifier(get_rel_name(lfirst_oid(cell))));
        else if (place == LISTED_TABLES)
            appendStringInfo(&text, " and %d more", list_length(relations) - place);
    }
    return text.data;
}

const char *describe_side(const ShownTree *tree, const QueryBlock *block, const Side *side)
{
    if (side->child)
        return describe_child(tree, list_nth(block->children, side->child - RERUN_CHILD - 1));
    return describe_relations(side->relations);
}

static const char *describe_rows(Explanation *explanation, const Side *side)
{
    if (side->unnested)
        return psprintf("unnest(%s)", deparse(explanation, linitial(side->unnested)));
    return describe_side(explanation->tree, &explanation->scan->block, side);
}

/* The conditions of the scans that stand between a side and the subquery that it reads. */
static void show_subquery_filter(const Explanation *explanation, const Side *side)
{
    const List *children = explanation->scan->block.children;
    const Child *child = side->child ? list_nth(children, side->child - RERUN_CHILD - 1) : NULL;
    List *texts = NIL;
    ListCell *cell;

    if (!child || list_member_ptr(explanation->tree->children, child->plan))
        return;
    foreach (cell, child->nodes) {
        Plan *plan = ((PlanState *)lfirst(cell))->plan;
        List *ancestors =
            lcons(explanation->scan->base.ss.ps.plan, list_copy(explanation->ancestors));

        if (plan->qual && lfirst(cell) != child_node(child))
            texts = lappend(
                texts, deparse_expression((Node *)make_ands_explicit(plan->qual),
                                          set_deparse_context_plan(explanation->state->deparse_cxt,
                                                                   plan, ancestors),
                                          true, false));
    }
    if (texts)
        ExplainPropertyList("Subquery Filter", texts, explanation->state);
}

static List *add_indexes(List *indexes, const List *search)
{
    ListCell *cell;

    if (search && !search_combines(search))
        return list_append_unique_oid(indexes, search_index(search));
    for_each_from (cell, search, SEARCH_KIND + 1)
        indexes = add_indexes(indexes, lfirst(cell));
    return indexes;
}

static void show_searches(const Explanation *explanation, const Side *side)
{
    List *indexes = NIL;
    ListCell *cell;

    foreach (cell, side->searches)
        indexes = add_indexes(indexes, lfirst(cell));
    if (indexes)
        ExplainPropertyText("Page Index", describe_relations(indexes), explanation->state);
}

static void show_join(Explanation *explanation, const Side *side)
{
    static const char *const kinds[] = {
        [HASH_JOIN_INNER] = "Inner", [HASH_JOIN_LEFT] = "Left", [HASH_JOIN_RIGHT] = "Right",
        [HASH_JOIN_SEMI] = "Semi",   [HASH_JOIN_ANTI] = "Anti", [HASH_JOIN_FULL] = "Full"};
    ExplainState *state = explanation->state;
    int indent = state->format == EXPLAIN_FORMAT_TEXT;

    ExplainOpenGroup("Join", NULL, true, state);
    if (indent) {
        ExplainPropertyText(psprintf("%s Join", kinds[side->kind]),
                            describe_rows(explanation, side), state);
    } else {
        ExplainPropertyText("Join Type", kinds[side->kind], state);
        ExplainPropertyText("Build Side", describe_rows(explanation, side), state);
    }
    state->indent += indent;
    show_subquery_filter(explanation, side);
    show_condition(explanation, "Build Filter", side->filters);
    show_searches(explanation, side);
    show_condition(explanation, "Hash Cond", side->equalities);
    show_condition(explanation, "Join Filter", side->conditions);
    show_condition(explanation, "Filter", side->post_filters);
    state->indent -= indent;
    ExplainCloseGroup("Join", NULL, true, state);
}

static void show_grouping_sets(Explanation *explanation, const SplitPlan *plan)
{
    List *texts = NIL;
    ListCell *set;
    ListCell *place;

    foreach (set, plan->grouping_sets) {
        const char *text = "";

        foreach (place, (List *)lfirst(set))
            text =
                psprintf("%s%s%s", text, *text ? ", " : "",
                         deparse(explanation, list_nth(plan->keys.expressions, lfirst_int(place))));
        texts = lappend(texts, psprintf("(%s)", text));
    }
    if (texts)
        ExplainPropertyList("Grouping Sets", texts, explanation->state);
}

static void show_plan(Explanation *explanation, const SplitPlan *plan)
{
    ExplainState *state = explanation->state;
    List *aggregates = NIL;
    List *window_functions = NIL;
    ListCell *cell;

    ExplainPropertyText("Terminal", terminal_name(plan->terminal), state);
    ExplainPropertyText("Table", describe_rows(explanation, plan_side(plan, PROBE_SIDE)), state);
    show_subquery_filter(explanation, plan_side(plan, PROBE_SIDE));
    show_condition(explanation, "Scan Filter", plan_side(plan, PROBE_SIDE)->filters);
    show_searches(explanation, plan_side(plan, PROBE_SIDE));
    if (list_length(plan->sides) > 1) {
        ExplainOpenGroup("Joins", "Joins", false, state);
        for_each_from (cell, plan->sides, 1)
            show_join(explanation, lfirst(cell));
        ExplainCloseGroup("Joins", "Joins", false, state);
    }
    if (terminal_has_groups(plan->terminal))
        show_expressions(explanation, "Group Key", plan->keys.expressions);
    else if (plan->terminal != TERMINAL_ROWS)
        show_sort_key(explanation, "Sort Key", &plan->keys);
    show_grouping_sets(explanation, plan);
    if (plan->row_order.clauses)
        show_sort_key(explanation, "First Row By", &plan->row_order);
    foreach (cell, plan->outputs) {
        if (IsA(lfirst(cell), Aggref))
            aggregates = lappend(aggregates, lfirst(cell));
        else if (IsA(lfirst(cell), WindowFunc))
            window_functions = lappend(window_functions, window_call_as_aggregate(lfirst(cell)));
    }
    show_expressions(explanation, "Window Functions", window_functions);
    show_expressions(explanation, "Aggregates", aggregates);
}

void show_figure(Explanation *explanation, const char *label, const char *unit, double figure,
                 int digits)
{
    ExplainState *state = explanation->state;

    if (state->format != EXPLAIN_FORMAT_TEXT) {
        ExplainPropertyFloat(label, unit, figure, digits, state);
        return;
    }
    appendStringInfoSpaces(state->str, explanation->line_is_open ? 2 : 2 * state->indent);
    appendStringInfo(state->str, "%s: %.*f%s%s", label, digits, figure, unit ? " " : "",
                     unit ? unit : "");
    explanation->line_is_open = true;
}

void show_count(Explanation *explanation, const char *label, int64 count)
{
    show_figure(explanation, label, NULL, (double)count, 0);
}

void show_kilobytes(Explanation *explanation, const char *label, double bytes)
{
    show_figure(explanation, label, "kB", bytes / 1024, 0);
}

void show_time(Explanation *explanation, const char *label, double seconds)
{
    if (explanation->state->timing)
        show_figure(explanation, label, "ms", seconds * MILLISECONDS, 3);
}

void end_line(Explanation *explanation)
{
    if (explanation->line_is_open)
        appendStringInfoChar(explanation->state->str, '\n');
    explanation->line_is_open = false;
}

void open_item(Explanation *explanation, const char *label, int number)
{
    ExplainState *state = explanation->state;

    ExplainOpenGroup(label, NULL, true, state);
    if (state->format != EXPLAIN_FORMAT_TEXT) {
        ExplainPropertyInteger(label, NULL, number, state);
        return;
    }
    appendStringInfoSpaces(state->str, 2 * state->indent++);
    appendStringInfo(state->str, "%s %d\n", label, number);
}

void close_item(Explanation *explanation, const char *label)
{
    explanation->state->indent -= explanation->state->format == EXPLAIN_FORMAT_TEXT;
    ExplainCloseGroup(label, NULL, true, explanation->state);
}

static void show_cpu_times(Explanation *explanation, PhaseTimes times)
{
    static const char *const labels[] = {
        [PHASE_SETUP] = "Setup CPU",         [PHASE_CHILD_PLANS] = "Child Plans CPU",
        [PHASE_SCANNING] = "Scanning CPU",   [PHASE_EXPRESSIONS] = "Expressions CPU",
        [PHASE_BUILDING] = "Building CPU",   [PHASE_MERGING] = "Merging CPU",
        [PHASE_FINISHING] = "Finishing CPU", [PHASE_PARALLEL] = "Parallel CPU"};

    for (size_t phase = 0; phase < lengthof(labels); phase++) {
        show_time(explanation, labels[phase], times.seconds[phase]);
        if (phase == PHASE_EXPRESSIONS || phase == PHASE_PARALLEL)
            end_line(explanation);
    }
}

static void show_report(Explanation *explanation, const Report *report)
{
    show_expressions(explanation, "Backend Columns", report->backend_columns);
    ExplainPropertyText("Device", report->device, explanation->state);
    show_count(explanation, "Device Rows", report->device_rows);
    show_figure(explanation, "Device Share", NULL, report->device_share, 3);
    show_count(explanation, "Device Granularity", report->device_granularity);
    show_time(explanation, "Device Time", report->device_seconds);
    end_line(explanation);
    show_count(explanation, "Host Rows", report->host_rows);
    show_count(explanation, "Host Threads", report->threads);
    show_time(explanation, "Host Time", report->host_seconds);
    end_line(explanation);
    show_count(explanation, "Cached Pages", report->cached_pages);
    show_count(explanation, "Heap Pages", report->heap_pages);
    show_count(explanation, "Passes", report->passes);
    show_kilobytes(explanation, "Peak Memory", (double)report->peak_bytes);
    end_line(explanation);
    show_time(explanation, "Wall Time", report->wall_seconds);
    show_time(explanation, "Overlap Time", report->overlap_seconds);
    show_time(explanation, "Materialize Time", report->materialize_seconds);
    show_time(explanation, "Merge Time", report->merge_seconds);
    end_line(explanation);
    if (explanation->state->verbose)
        show_cpu_times(explanation, report->cpu);
}

/* PostgreSQL shows an initplan with the node that has it, so that node must be shown too. */
static bool is_shown_within(const Child *child)
{
    ListCell *cell;

    foreach (cell, child->nodes) {
        if (((PlanState *)lfirst(cell))->plan->initPlan)
            return false;
    }
    foreach (cell, child->branches) {
        if (!is_shown_within(lfirst(cell)))
            return false;
    }
    return child->nodes || child->branches;
}

static void list_pipelines(ShownTree *tree, const QueryBlock *block)
{
    ListCell *cell;

    foreach (cell, block->report.pipelines) {
        tree->pipelines = lappend(tree->pipelines, lfirst(cell));
        tree->pipeline_blocks = lappend(tree->pipeline_blocks, (void *)block);
    }
}

static void list_tree(ShownTree *tree, const SplitScan *scan)
{
    ListCell *cell;
    ListCell *part;

    check_stack_depth();
    foreach (cell, scan->block.children) {
        const Child *child = lfirst(cell);

        if (!is_shown_within(child)) {
            tree->children = lappend(tree->children, child->plan);
            continue;
        }
        foreach (part, child_parts(child)) {
            SplitScan *below = child_node(lfirst(part));

            if (list_member_ptr(tree->subqueries, below))
                continue;
            list_tree(tree, below);
            tree->subqueries = lappend(tree->subqueries, below);
        }
        if (child->projection)
            list_pipelines(tree, child->projection);
    }
    list_pipelines(tree, &scan->block);
    if (scan->rerun)
        tree->reruns = lappend(tree->reruns, scan->rerun);
}

static void show_subqueries(Explanation *explanation)
{
    ExplainState *state = explanation->state;
    ListCell *cell;

    ExplainOpenGroup("Subqueries", "Subqueries", false, state);
    foreach (cell, explanation->tree->subqueries) {
        const SplitScan *scan = lfirst(cell);
        Explanation within = {
            state, explanation->tree, scan,
            lcons(explanation->scan->base.ss.ps.plan, list_copy(explanation->ancestors))};
        List *having = scan->base.ss.ps.plan->qual;

        open_item(&within, "Subquery", foreach_current_index(cell) + 1);
        show_plan(&within, scan->block.plan);
        if (having)
            ExplainPropertyText(
                "Filter", deparse_over_scan_tuple(&within, (Node *)make_ands_explicit(having)),
                state);
        if (state->analyze)
            show_expressions(&within, "Backend Columns", scan->block.report.backend_columns);
        if (state->analyze && scan->block.last_rerun[0])
            ExplainPropertyText("Rerun", scan->block.last_rerun, state);
        if (scan->block.verification)
            ExplainPropertyText("Verification", scan->block.verification, state);
        close_item(&within, "Subquery");
    }
    ExplainCloseGroup("Subqueries", "Subqueries", false, state);
}

/* PostgreSQL goes on to show `custom_ps`: here the stock plans below all the tree's blocks. */
void explain_split_scan(CustomScanState *node, List *ancestors, ExplainState *explain)
{
    const SplitScan *scan = (SplitScan *)node;
    ShownTree tree = {0};
    Explanation explanation = {explain, &tree, scan, ancestors};

    list_tree(&tree, scan);
    show_plan(&explanation, scan->block.plan);
    if (tree.subqueries)
        show_subqueries(&explanation);
    if (explain->analyze && scan->block.execution) {
        show_report(&explanation, &scan->block.report);
        if (scan->block.last_rerun[0])
            ExplainPropertyText("Rerun", scan->block.last_rerun, explain);
        if (scan->block.verification)
            ExplainPropertyText("Verification", scan->block.verification, explain);
        show_pipelines(&explanation);
    }

    MemoryContext caller = MemoryContextSwitchTo(node->ss.ps.state->es_query_cxt);

    node->custom_ps = list_concat_copy(tree.children, tree.reruns);
    MemoryContextSwitchTo(caller);
}
