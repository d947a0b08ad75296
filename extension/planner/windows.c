/*
 * Plans window functions. PostgreSQL computes a query's windows in a stack of nodes, with a sort
 * wherever the order changes. A block takes the place of each sort, from the lowest on, and of the
 * nodes above that (window_functions.h). From the first that it cannot compute, they stay as they
 * are.
 *
 * Where every window is the whole input, as in count(*) OVER (), and only the first rows of an
 * ORDER BY are wanted, the block is a top-k with totals beside it.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/tlist.h"

#include "compat.h"
#include "planner/candidate.h"
#include "planner/tree.h"
#include "planner/window_functions.h"

/* Each may need cursors of its own, which take memory. */
#define MAX_WINDOW_FUNCTIONS 16

/* Lowest first. NIL if another extension has planned them. */
static List *stock_windows(const RelOptInfo *output)
{
    List *stack = NIL;

    for (const Path *path = linitial(output->pathlist);;) {
        if (IsA(path, WindowAggPath)) {
            stack = lcons((void *)path, stack);
            path = ((const WindowAggPath *)path)->subpath;
        } else if (IsA(path, SortPath) || IsA(path, IncrementalSortPath)) {
            path = ((const SortPath *)path)->subpath;
        } else {
            return stack;
        }
    }
}

static List *clauses_of(const WindowAggPath *window)
{
    return list_concat_copy(window->winclause->partitionClause, window->winclause->orderClause);
}

static List *pathkeys_of(PlannerInfo *root, const WindowAggPath *window)
{
    return make_pathkeys_for_sortclauses(root, clauses_of(window), root->processed_tlist);
}

static bool begins_with(const List *clauses, const List *first)
{
    ListCell *cell;
    ListCell *other;

    forboth (cell, first, other, clauses) {
        if (!equal(lfirst(cell), lfirst(other)))
            return false;
    }
    return list_length(first) <= list_length(clauses);
}

static List *calls_of(PlannerInfo *root, const WindowAggPath *window)
{
    return find_window_functions((Node *)root->processed_tlist,
                                 list_length(root->parse->windowClause))
        ->windowFuncs[window->winclause->winref];
}

/* How many of the lowest windows the block could compute. */
static int count_known_windows(PlannerInfo *root, const List *stack)
{
    int calls = 0;
    ListCell *cell;
    ListCell *call;

    foreach (cell, stack) {
        const WindowAggPath *window = lfirst(cell);
        bool is_known = begins_with(clauses_of(linitial(stack)), clauses_of(window));

        foreach (call, calls_of(root, window))
            is_known &= window_call_is_known(lfirst(call), window->winclause) &&
                        ++calls <= MAX_WINDOW_FUNCTIONS;
        if (!is_known)
            return foreach_current_index(cell);
    }
    return list_length(stack);
}

/* The lowest window has the most keys, so if it has none, then no window has. */
static bool are_totals_beside_top_k(PlannerInfo *root, const List *stack)
{
    const Query *query = root->parse;
    ListCell *cell;
    ListCell *call;

    if (!root->sort_pathkeys || query->distinctClause || !limit_of(query) ||
        contain_window_function(
            (Node *)get_sortgrouplist_exprs(query->sortClause, root->processed_tlist)))
        return false;
    foreach (cell, stack) {
        const WindowAggPath *window = lfirst(cell);
        int options = window->winclause->frameOptions;

        if (clauses_of(window) || window_run_condition(window) ||
            ((options & FRAMEOPTION_ROWS) && (!(options & FRAMEOPTION_START_UNBOUNDED_PRECEDING) ||
                                              !(options & FRAMEOPTION_END_UNBOUNDED_FOLLOWING))))
            return false;
        foreach (call, calls_of(root, window)) {
            if (!lfirst_node(WindowFunc, call)->winagg)
                return false;
        }
    }
    return true;
}

/* The top window's node applies the conditions that PostgreSQL has pushed down to any of them. */
static void take_windows(Candidate *candidate, const List *stack, int count)
{
    ListCell *cell;

    foreach (cell, stack) {
        const WindowAggPath *window = lfirst(cell);

        if (foreach_current_index(cell) >= count) {
            candidate->windows_above = lappend(candidate->windows_above, (void *)window);
            continue;
        }
        candidate->windows_within = lappend(candidate->windows_within, (void *)window);
        candidate->draft->windows = lappend(candidate->draft->windows, window->winclause);
        candidate->target = window->path.pathtarget;
        if (count == list_length(stack))
            candidate->having = list_concat(candidate->having, window_run_condition(window));
    }
    if (arms_may_evaluate((Node *)candidate->having))
        candidate->draft->having = candidate->having;
}

bool recognize_windows(Candidate *candidate)
{
    PlannerInfo *root = candidate->root;
    List *stack =
        candidate->windows_above ? candidate->windows_above : stock_windows(candidate->output);

    candidate->windows_above = NIL;
    if (!stack)
        return false;

    int count = candidate->only_sorts ? 0 : count_known_windows(root, stack);
    bool has_totals = count == list_length(stack) && are_totals_beside_top_k(root, stack);

    candidate->window_input = linitial_node(WindowAggPath, stack)->subpath->pathtarget;
    candidate->target = candidate->window_input;
    candidate->pathkeys = has_totals ? root->sort_pathkeys : pathkeys_of(root, linitial(stack));
    candidate->draft->keys =
        keys_of(candidate, has_totals ? root->parse->sortClause : clauses_of(linitial(stack)));
    candidate->draft->limit = has_totals ? limit_of(root->parse) : NIL;
    take_windows(candidate, stack, count);
    return candidate->pathkeys != NIL;
}

/* A run condition counts on the top window's stock node to drop the rows that fail it. */
bool recognize_next_windows(Candidate *next, const Candidate *below, Path *block)
{
    ListCell *cell;

    foreach (cell, below->windows_within) {
        if (window_run_condition((WindowAggPath *)lfirst(cell)))
            return false;
    }
    if (!below->windows_within || !below->windows_above || !path_is_absorbed(below->root, block))
        return false;
    read_block(next, block);
    next->windows_above = below->windows_above;
    return recognize_shape(next, NULL) && next->windows_within;
}

/* Copies the stock nodes onto another input, with the sorts that they then need. */
Path *stack_windows(const Candidate *candidate, const List *windows, Path *rows)
{
    ListCell *cell;

    foreach (cell, windows) {
        const WindowAggPath *stock = lfirst(cell);
        WindowAggPath *copy = memcpy(palloc(sizeof *copy), stock, sizeof *copy);
        List *pathkeys = pathkeys_of(candidate->root, stock);

        if (!pathkeys_contained_in(pathkeys, rows->pathkeys))
            rows = (Path *)create_sort_path(candidate->root, candidate->output, rows, pathkeys, -1);
        copy->subpath = rows;
        copy->path.pathkeys = rows->pathkeys;
        copy->path.parallel_safe = false;
        copy->path.parallel_workers = 0;
        copy->path.startup_cost = rows->startup_cost;
        copy->path.total_cost += rows->total_cost - stock->subpath->total_cost;
        rows = &copy->path;
    }
    return rows;
}

static Node *as_aggregate(Node *node, void *unused)
{
    if (node && IsA(node, WindowFunc))
        return (Node *)window_call_as_aggregate((WindowFunc *)node);
    return expression_tree_mutator(node, as_aggregate, NULL);
}

/* From 18 on, EXPLAIN cannot print a window function without a stock window node. */
void name_window_outputs(CustomScan *scan)
{
    scan->custom_scan_tlist = (List *)as_aggregate((Node *)scan->custom_scan_tlist, NULL);
}
