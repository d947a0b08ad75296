/* EXPLAIN: the plan's tables, conditions and keys; with ANALYZE, what each arm did. */
#include "postgres.h"

#include "commands/explain.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"

#include "compat.h"
#include "executor/node.h"

#define MILLISECONDS 1000
#define LISTED_TABLES 3

typedef struct Explanation {
    ExplainState *state;
    const SplitScan *scan;
    List *context;
    bool line_is_open; /* text packs several figures into a line */
} Explanation;

static Node *refer_to_scan_tuple(Node *node, Explanation *explanation)
{
    if (!node || !IsA(node, Var))
        return expression_tree_mutator(node, refer_to_scan_tuple, explanation);

    Var *input = copyObject((Var *)node);

    input->varnosyn = 0;
    input->varno = INDEX_VAR;
    input->varattno += explanation->scan->outputs->natts;
    return (Node *)input;
}

static char *deparse(Explanation *explanation, void *expression)
{
    bool names_tables =
        explanation->state->verbose || list_length(explanation->scan->plan->sides) > 1;

    return deparse_expression(refer_to_scan_tuple(expression, explanation), explanation->context,
                              names_tables, false);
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

static void show_sort_key(Explanation *explanation, const KeyList *keys)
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
    ExplainPropertyList("Sort Key", texts, explanation->state);
}

static const char *describe_rows(const Side *side)
{
    StringInfoData text;
    ListCell *cell;

    if (side->child)
        return psprintf("child plan %d", side->child);
    initStringInfo(&text);
    foreach (cell, side->relations) {
        int place = foreach_current_index(cell);

        if (place < LISTED_TABLES)
            appendStringInfo(&text, "%s%s", place ? ", " : "",
                             quote_identifier(get_rel_name(lfirst_oid(cell))));
        else if (place == LISTED_TABLES)
            appendStringInfo(&text, " and %d more", list_length(side->relations) - place);
    }
    return text.data;
}

static void show_join(Explanation *explanation, const Side *side)
{
    static const char *const kinds[] = {[HASH_JOIN_INNER] = "Inner",
                                        [HASH_JOIN_LEFT] = "Left",
                                        [HASH_JOIN_RIGHT] = "Right",
                                        [HASH_JOIN_SEMI] = "Semi",
                                        [HASH_JOIN_ANTI] = "Anti"};
    ExplainState *state = explanation->state;
    int indent = state->format == EXPLAIN_FORMAT_TEXT;

    ExplainOpenGroup("Join", NULL, true, state);
    if (indent) {
        ExplainPropertyText(psprintf("%s Join", kinds[side->kind]), describe_rows(side), state);
    } else {
        ExplainPropertyText("Join Type", kinds[side->kind], state);
        ExplainPropertyText("Build Side", describe_rows(side), state);
    }
    state->indent += indent;
    show_condition(explanation, "Build Filter", side->filters);
    show_condition(explanation, "Hash Cond", side->equalities);
    show_condition(explanation, "Join Filter", side->conditions);
    show_condition(explanation, "Filter", side->post_filters);
    state->indent -= indent;
    ExplainCloseGroup("Join", NULL, true, state);
}

static void show_plan(Explanation *explanation, const SplitPlan *plan)
{
    ExplainState *state = explanation->state;
    List *aggregates = NIL;
    ListCell *cell;

    ExplainPropertyText("Terminal", terminal_name(plan->terminal), state);
    ExplainPropertyText("Table", describe_rows(plan_side(plan, PROBE_SIDE)), state);
    show_condition(explanation, "Scan Filter", plan_side(plan, PROBE_SIDE)->filters);
    if (list_length(plan->sides) > 1) {
        ExplainOpenGroup("Joins", "Joins", false, state);
        for_each_from (cell, plan->sides, 1)
            show_join(explanation, lfirst(cell));
        ExplainCloseGroup("Joins", "Joins", false, state);
    }
    if (terminal_has_groups(plan->terminal))
        show_expressions(explanation, "Group Key", plan->keys.expressions);
    else
        show_sort_key(explanation, &plan->keys);
    foreach (cell, plan->outputs) {
        if (IsA(lfirst(cell), Aggref))
            aggregates = lappend(aggregates, lfirst(cell));
    }
    show_expressions(explanation, "Aggregates", aggregates);
}

static void show_figure(Explanation *explanation, const char *label, const char *unit,
                        double figure, int digits)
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

static void show_count(Explanation *explanation, const char *label, int64 count)
{
    show_figure(explanation, label, NULL, (double)count, 0);
}

static void show_time(Explanation *explanation, const char *label, double seconds)
{
    if (explanation->state->timing)
        show_figure(explanation, label, "ms", seconds * MILLISECONDS, 3);
}

static void end_line(Explanation *explanation)
{
    if (explanation->line_is_open)
        appendStringInfoChar(explanation->state->str, '\n');
    explanation->line_is_open = false;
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
    show_figure(explanation, "Peak Memory", "kB", (double)report->peak_bytes / 1024, 0);
    end_line(explanation);
    show_time(explanation, "Wall Time", report->wall_seconds);
    show_time(explanation, "Overlap Time", report->overlap_seconds);
    show_time(explanation, "Materialize Time", report->materialize_seconds);
    show_time(explanation, "Merge Time", report->merge_seconds);
    end_line(explanation);
    if (explanation->scan->last_rerun[0])
        ExplainPropertyText("Rerun", explanation->scan->last_rerun, explanation->state);
}

void explain_split_scan(CustomScanState *node, List *ancestors, ExplainState *explain)
{
    const SplitScan *scan = (SplitScan *)node;
    Explanation explanation = {
        explain, scan, set_deparse_context_plan(explain->deparse_cxt, node->ss.ps.plan, ancestors)};

    show_plan(&explanation, scan->plan);
    if (explain->analyze && scan->execution)
        show_report(&explanation, &scan->report);
}
