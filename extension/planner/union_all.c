/*
 * Plans a UNION ALL as a block's side. Each branch becomes a block of plain rows, and all lay out
 * their records alike, so the block above reads them as one source. The side's path is an Append of
 * those blocks, which gives their tuples if a rerun needs them.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/tlist.h"
#include "utils/guc.h"

#include "planner/obstacles.h"
#include "settings.h"

static List *null_for_each(const List *columns)
{
    List *nulls = NIL;
    ListCell *cell;

    foreach (cell, columns)
        nulls = lappend(nulls, makeNullConst(exprType(lfirst(cell)), exprTypmod(lfirst(cell)),
                                             exprCollation(lfirst(cell))));
    return nulls;
}

static const FinalInput *final_input_of(const Observations *seen, const RelOptInfo *branch)
{
    ListCell *cell;

    foreach (cell, seen->final_inputs) {
        if (((FinalInput *)lfirst(cell))->root == branch->subroot)
            return lfirst(cell);
    }
    return NULL;
}

/* Finds the subquery's expression for each of the branch's columns. False if it has others too. */
static bool find_columns(const RelOptInfo *branch, const List *selected, List **columns)
{
    ListCell *cell;

    foreach (cell, branch->reltarget->exprs) {
        const Var *column = lfirst(cell);

        if (!IsA(column, Var) || column->varattno <= 0)
            return false;
        *columns = lappend(*columns, list_nth(selected, column->varattno - 1));
    }
    foreach (cell, selected) {
        if (!IsA(lfirst(cell), Const) && !list_member(*columns, lfirst(cell)))
            return false;
    }
    return true;
}

/* For a subquery that only scans and joins: a block in its place. NULL if there can be none. */
static Path *create_subquery_branch(const Observations *seen, RelOptInfo *branch, List *types)
{
    const FinalInput *final = final_input_of(seen, branch);
    List *columns = NIL;

    if (!final || branch->baserestrictinfo || !IsA(branch->cheapest_total_path, SubqueryScanPath))
        return NULL;

    Candidate candidate = {.root = final->root,
                           .seen = seen,
                           .stage = UPPERREL_FINAL,
                           .is_branch = true,
                           .input = final->input,
                           .output = final->output};

    if (!recognize_shape(&candidate, NULL) ||
        !find_columns(branch, candidate.target->exprs, &columns))
        return NULL;
    candidate.draft->outputs = columns;
    candidate.draft->union_columns = types;

    Path *block =
        check_shape(&candidate) && choose_sides(&candidate) ? create_priced_path(&candidate) : NULL;

    if (!block ||
        (!split_settings.force && block->startup_cost > branch->cheapest_total_path->total_cost))
        return NULL;

    SubqueryScanPath *scan = makeNode(SubqueryScanPath);

    scan->subpath = block;
    scan->path.pathtype = T_SubqueryScan;
    scan->path.parent = branch;
    scan->path.pathtarget = branch->reltarget;
    scan->path.rows = branch->rows;
    scan->path.startup_cost = block->startup_cost;
    scan->path.total_cost = block->total_cost;
    return &scan->path;
}

/* A block over the branch's heaps, its own block or its stock plan. */
static Path *create_branch(PlannerInfo *root, const Observations *seen, RelOptInfo *branch,
                           List *types, const char **obstacle)
{
    Candidate candidate = {.root = root,
                           .seen = seen,
                           .stage = UPPERREL_FINAL,
                           .is_sub_join = true,
                           .is_branch = true,
                           .input = branch,
                           .output = branch};
    ListCell *cell;

    /* PostgreSQL would put a node of its own above the block, to test such a condition. */
    foreach (cell, branch->baserestrictinfo) {
        if (lfirst_node(RestrictInfo, cell)->pseudoconstant) {
            *obstacle =
                "a condition reads no column; compute that first, and write its value in its place";
            return NULL;
        }
    }
    if ((*obstacle = expression_obstacle((Node *)branch->reltarget->exprs)) ||
        (*obstacle = volatile_obstacle((Node *)ordered_clauses(branch->baserestrictinfo))))
        return NULL;
    recognize_sub_join(&candidate, copy_pathtarget(branch->reltarget));
    candidate.draft->outputs = list_copy(branch->reltarget->exprs);
    candidate.draft->union_columns = types;
    choose_only_side(&candidate);

    Path *block = create_priced_path(&candidate);

    *obstacle = candidate.eligibility->clause_refusal;
    return block;
}

static bool only_copies_stock_rows(const Observations *seen, const Path *branch)
{
    const Candidate *block = candidate_of_path(branch);
    const Path *child = block ? side_path(block, PROBE_SIDE) : NULL;

    return child && child != absorbed_path_of(seen, branch->parent);
}

/* The branches' rows are held, where a stock plan streams them past any limit on temporary files.
 */
Path *create_union_all_path(PlannerInfo *root, const Observations *seen, RelOptInfo *rel,
                            const char **obstacle)
{
    const char *const is_lateral =
        "a branch is run for each row of another table; join by a condition outside the UNION ALL";
    Cost cost = 0;
    List *branches = NIL;
    bool gains = false;
    ListCell *cell;

    *obstacle = rel->lateral_relids ? is_lateral
                : temp_file_limit >= 0 && !split_settings.force
                    ? "all rows would be held, which temp_file_limit might not allow; lift that, "
                      "or set split_exec.force"
                    : NULL;
    if (*obstacle)
        return NULL;

    List *types = null_for_each(rel->reltarget->exprs);

    foreach (cell, root->append_rel_list) {
        const AppendRelInfo *link = lfirst(cell);
        RelOptInfo *branch = root->simple_rel_array[link->child_relid];

        if (link->parent_relid != rel->relid || !branch || IS_DUMMY_REL(branch))
            continue;
        if (branch->cheapest_total_path->param_info) {
            *obstacle = is_lateral;
            return NULL;
        }

        Path *path = create_subquery_branch(seen, branch, types);

        path = path ? path : create_branch(root, seen, branch, types, obstacle);
        if (!path)
            return NULL;
        gains |= !only_copies_stock_rows(seen, path);
        cost += path->startup_cost + sub_join_cost(branch, branch->rows);
        branches = lappend(branches, path);
    }
    if (!gains) {
        *obstacle = "every branch keeps its stock plan; check each as a query of its own";
        return NULL;
    }

    Path *all = (Path *)create_append_path(root, rel, branches, NIL, NIL, NULL, 0, false, -1);

    all->pathtarget = copy_pathtarget(rel->reltarget);
    all->startup_cost = cost;
    all->total_cost = cost + all->rows * cpu_tuple_cost;
    return all;
}
