/* Finds the range joins among the stock planner's joins, and the indexes that compete with them. */
#include "postgres.h"

#include <math.h>

#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "utils/lsyscache.h"

#include "planner/range_bounds.h"
#include "planner/range_join.h"
#include "planner/range_parameters.h"
#include "settings.h"

static JoinInput input_of(Expr *expression, const void *join)
{
    const JoinEdge *edge = join;
    Relids relids = pull_varnos(edge->root, (Node *)expression);

    return bms_is_empty(relids)                         ? JOIN_INPUT_OTHER
           : bms_is_subset(relids, edge->outer->relids) ? JOIN_INPUT_PROBE
           : bms_is_subset(relids, edge->inner->relids) ? JOIN_INPUT_BUILD
                                                        : JOIN_INPUT_OTHER;
}

bool is_range_join(const JoinEdge *edge)
{
    List *conditions = NIL;
    JoinRange range;
    ListCell *cell;

    foreach (cell, edge->restrictions) {
        if (!is_post_filter(edge, lfirst(cell)))
            conditions = lappend(conditions, lfirst_node(RestrictInfo, cell)->clause);
    }
    return find_join_range(conditions, input_of, edge, &range);
}

/* Whether the index's first column is searched between two of the build side's values. */
static bool index_has_bounds(const IndexPath *path, Relids build)
{
    int bounds = 0;
    ListCell *cell;

    foreach (cell, path->indexclauses) {
        const IndexClause *clause = lfirst(cell);

        bounds += clause->indexcol == 0 && bms_overlap(clause->rinfo->clause_relids, build);
    }
    return bounds >= 2;
}

static bool searches_index(const Path *path, Relids build)
{
    ListCell *cell;

    switch (nodeTag(path)) {
    case T_IndexPath:
        return index_has_bounds((const IndexPath *)path, build);
    case T_BitmapHeapPath:
        return searches_index(((const BitmapHeapPath *)path)->bitmapqual, build);
    case T_MemoizePath:
        return searches_index(((const MemoizePath *)path)->subpath, build);
    case T_AppendPath:
        /* An empty partition is scanned without its index. */
        foreach (cell, ((const AppendPath *)path)->subpaths) {
            const Path *partition = lfirst(cell);

            if (partition->parent->pages > 0 && !searches_index(partition, build))
                return false;
        }
        return true;
    default:
        return false;
    }
}

/* The scan of `table` among these joins, if it is such a search. */
static const Path *find_index_search(const Path *path, const RelOptInfo *table, Relids build)
{
    if (!IsA(path, NestPath) && !IsA(path, HashPath) && !IsA(path, MergePath))
        return path->parent == table && searches_index(path, build) ? path : NULL;

    const JoinPath *join = (const JoinPath *)path;
    const Path *search = find_index_search(join->innerjoinpath, table, build);

    return search ? search : find_index_search(join->outerjoinpath, table, build);
}

static List *make_index_test(const Candidate *candidate, const JoinEdge *edge, const Var *column)
{
    PlannerInfo *root = candidate->root;
    RelOptInfo *table = linitial(candidate->side_rels);
    const Path *search =
        find_index_search(create_rerun_join(candidate), table, edge->inner->relids);

    if (!search)
        return NIL;

    char *name = get_attname(planner_rt_fetch(table->relid, root)->relid, column->varattno, false);
    List *sample = sample_column(root, table, column, name);
    Cost whole_index = (search->total_cost + search->rows * cpu_tuple_cost) / RANGE_SELECTIVITY;
    /* The narrowest ranges may have one of the values. */
    double needed = ceil(candidate->probe_cost / whole_index * list_length(sample)) + 1;

    return sample ? lcons(makeInteger((int)Min(needed, INT_MAX)), sample) : NIL;
}

void add_index_tests(const Candidate *candidate)
{
    const RelOptInfo *table = linitial(candidate->side_rels);
    ListCell *cell;

    if (split_settings.force || side_path(candidate, PROBE_SIDE))
        return;
    foreach (cell, candidate->side_edges) {
        Side *side = plan_side(candidate->draft, foreach_current_index(cell) + 1);
        JoinRange range;

        if (side->equalities || side->unnested ||
            !find_join_range(side->conditions, input_of, lfirst(cell), &range))
            continue;

        const Var *column = (const Var *)range.point;

        if (IsA(column, Var) && column->varno == (int)table->relid && column->varattno > 0)
            side->index_test = make_index_test(candidate, lfirst(cell), column);
    }
}
