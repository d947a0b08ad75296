/*
 * Takes a candidate through the stages listed in candidate.h to a CustomPath, and turns the path
 * that wins into a CustomScan. Also chooses the columns for late materialization: those that are
 * fetched from the heap by row position once the result's rows are known.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "storage/bufmgr.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/selfuncs.h"

#include "planner/estimates.h"
#include "planner/range_join.h"
#include "planner/tree.h"
#include "settings.h"
#include "storage/computed.h"

/* Up to this LIMIT, fetching the top-k rows again costs less than decoding every row's columns. */
#define SMALL_LIMIT 2000
/* And so it does for a result with no more than this share of the table's rows. */
#define FEW_ROWS_SHARE 0.01
/* Longer values are fetched late too, instead of being copied through a sort. */
#define LONG_VALUE_BYTES 256
#define MUCH_TOAST_SHARE 0.1
/* A top-k ranks all the values of a key that has no more than this. */
#define FEW_TEXT_VALUES 10000

/* add_path takes costs within 1% of each other for equal. */
#define COST_FUZZ 1.02

const CustomScanMethods *split_scan_methods;

typedef struct SplitPath {
    CustomPath path;
    Candidate candidate;
    const SplitPlan *plan;
} SplitPath;

static bool find_parameters(Node *node, List **parameters)
{
    if (node && IsA(node, Param) && ((Param *)node)->paramkind == PARAM_EXEC)
        *parameters = lappend(*parameters, node);
    return expression_tree_walker(node, find_parameters, parameters);
}

/* The inputs follow the outputs in the scan tuple only so that EXPLAIN can name them. */
static Plan *create_split_scan(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *targets,
                               List *clauses, List *children)
{
    const SplitPath *split = (SplitPath *)path;
    const Candidate *candidate = &split->candidate;
    CustomScan *scan = makeNode(CustomScan);
    ListCell *cell;

    foreach (cell, list_concat_copy(candidate->draft->outputs, candidate->inputs))
        scan->custom_scan_tlist =
            lappend(scan->custom_scan_tlist,
                    makeTargetEntry(copyObject(lfirst(cell)),
                                    (AttrNumber)(foreach_current_index(cell) + 1), NULL, false));
    scan->scan.plan.targetlist = targets;
    scan->scan.plan.qual = ordered_clauses(candidate->having);
    scan->flags = path->flags;
    keep_order_within_groups(candidate, linitial(children));
    scan->custom_plans = children;
    scan->custom_private = split_plan_pack(split->plan);
    scan->methods = split_scan_methods;
    find_parameters((Node *)split_plan_expressions(split->plan), &scan->custom_exprs);
    candidate->eligibility->scans = lappend(candidate->eligibility->scans, scan);
    absorb_ctes(root, scan);
    return &scan->scan.plan;
}

static const CustomPathMethods path_methods = {.CustomName = "SplitExec",
                                               .PlanCustomPath = create_split_scan};

const Candidate *candidate_of_path(const Path *path)
{
    const SplitPath *split = (const SplitPath *)path;

    return IsA(path, CustomPath) && split->path.methods == &path_methods ? &split->candidate : NULL;
}

static bool has_many_values(const Candidate *candidate, Expr *expression)
{
    return estimate_num_groups(candidate->root, list_make1(expression), candidate->input->rows,
                               NULL, NULL) > FEW_TEXT_VALUES;
}

static bool sorts_many_texts(const Candidate *candidate)
{
    ListCell *cell;

    foreach (cell, candidate->draft->keys.expressions) {
        if (encoding_shape(column_request_for(lfirst(cell), false).encoding) == SHAPE_TEXT &&
            has_many_values(candidate, lfirst(cell)))
            return true;
    }
    return false;
}

static bool has_much_toast(Oid table)
{
    Relation heap = table_open(table, NoLock);
    Oid toast_id = heap->rd_rel->reltoastrelid;
    Relation toast = OidIsValid(toast_id) ? table_open(toast_id, AccessShareLock) : NULL;
    bool has_much = toast && RelationGetNumberOfBlocks(toast) >
                                 MUCH_TOAST_SHARE * RelationGetNumberOfBlocks(heap);

    if (toast)
        table_close(toast, AccessShareLock);
    table_close(heap, NoLock);
    return has_much;
}

static bool side_has_much_toast(const SplitPlan *plan, int side)
{
    ListCell *cell;

    foreach (cell, plan_side(plan, side)->relations) {
        if (has_much_toast(lfirst_oid(cell)))
            return true;
    }
    return false;
}

/* A column's width is that of its stored form, which for a TOASTed value is only a pointer. */
static bool may_be_long(const Candidate *candidate, Expr *column)
{
    return side_has_much_toast(candidate->draft, PROBE_SIDE) ||
           target_of(candidate->root, list_make1(column))->width > LONG_VALUE_BYTES;
}

static bool is_worth_fetching(const Candidate *candidate, const SplitPlan *plan, Var *column)
{
    double limit = limit_rows(candidate);
    Operand operand = operand_for_column(column_request_for((Expr *)column, false), NO_STEP);
    bool is_text = encoding_shape(operand.encoding) == SHAPE_TEXT;

    if (!is_fetchable(plan, (Expr *)column) ||
        (!is_text && list_member(plan->keys.expressions, column)))
        return false;
    if (plan->limit ? limit <= SMALL_LIMIT
                    : candidate->input->rows < FEW_ROWS_SHARE * side_rows(candidate, PROBE_SIDE))
        return true;
    return is_text && (plan->limit ||
                       may_be_long(candidate, list_nth(candidate->inputs, column->varattno - 1)));
}

static void choose_fetched(const Candidate *candidate, SplitPlan *plan)
{
    ListCell *cell;

    foreach (cell, plan->outputs) {
        Var *column = lfirst(cell);

        if (IsA(column, Var) && is_worth_fetching(candidate, plan, column))
            plan->fetched = lappend_int(plan->fetched, column->varattno);
    }
}

/* Plain rows and windows in a subquery may go to another block, which cannot read their heap. */
static bool may_fetch(const Candidate *candidate)
{
    Terminal terminal = candidate->draft->terminal;

    return !terminal_has_groups(terminal) && !candidate->is_sub_join && !candidate->windows_above &&
           !((terminal == TERMINAL_ROWS || candidate->draft->windows) &&
             candidate->root->parent_root);
}

static bool is_varlena(const Node *output)
{
    return get_typlen(exprType(output)) == -1;
}

/* Only a column that is read from the heap again keeps the form in which it is stored. */
static void keep_stored_forms(Candidate *candidate, SplitPlan *plan)
{
    List *varlenas = NIL;
    ListCell *cell;

    foreach (cell, plan->outputs) {
        if (is_varlena(lfirst(cell)))
            varlenas = lappend(varlenas, lfirst(cell));
    }
    if (!varlenas || !statement_reads_stored_form(candidate))
        return;
    foreach (cell, varlenas) {
        const Var *column = lfirst(cell);

        if (may_fetch(candidate) && is_fetchable(plan, (const Expr *)column))
            plan->fetched = list_append_unique_int(plan->fetched, column->varattno);
        else
            refuse_candidate(candidate, "the statement asks how a value is stored; ask that in an "
                                        "aggregate's argument or a key");
    }
}

static bool may_be_toasted(const SplitPlan *plan, const Var *column)
{
    return column->vartype != NUMERICOID && is_varlena((const Node *)column) &&
           side_has_much_toast(plan, side_of_input(column));
}

/* A stock plan passes on the pointer to a TOASTed value, where a sink would hold its bytes. */
static void avoid_copying_toast(Candidate *candidate, const SplitPlan *plan)
{
    bool keeps_every_row =
        (!candidate->is_sub_join || candidate->is_branch) &&
        (plan->terminal == TERMINAL_ROWS || plan->terminal == TERMINAL_SORTED_RUNS);
    ListCell *cell;

    foreach (cell, keeps_every_row && !split_settings.force ? plan->outputs : NIL) {
        const Var *column = lfirst(cell);

        if (IsA(column, Var) && !list_member_int(plan->fetched, column->varattno) &&
            may_be_toasted(plan, column))
            refuse_candidate(candidate, "it would copy TOASTed values for every row of the result, "
                                        "which is slower; set split_exec.force to compare");
    }
}

/* DISTINCT ON reads its other columns from every row, unless it can fetch them from the heap. */
static void avoid_reading_toast(Candidate *candidate, const SplitPlan *plan)
{
    bool has_columns =
        candidate->stage == UPPERREL_DISTINCT && candidate->root->parse->hasDistinctOn;
    ListCell *cell;

    foreach (cell, has_columns && !split_settings.force ? plan->outputs : NIL) {
        const Var *column = lfirst(cell);

        if (IsA(column, Var) && !list_member(plan->keys.expressions, column) &&
            (candidate->root->parent_root || !is_fetchable(plan, (const Expr *)column)) &&
            may_be_toasted(plan, column))
            refuse_candidate(candidate, "it would copy TOASTed values for every row that it reads, "
                                        "which is slower; set split_exec.force to compare");
    }
}

static Expr *null_constant(Expr *expression, void *context)
{
    Node *node = (Node *)expression;

    return (Expr *)makeNullConst(exprType(node), exprTypmod(node), exprCollation(node));
}

/* A trial compilation, with NULL for each run-time constant. Returns NULL after a refusal. */
static SplitQuery *try_compiling(Candidate *candidate, const SplitPlan *plan)
{
    SplitQuery *query = compile_query(
        (Compilation){.plan = bind_constants(plan, null_constant, NULL), .limit = NO_LIMIT});
    const char *refusal = query->compilation.refusal;

    if (!refusal)
        return query;
    if (query->refused_output >= 0)
        refusal =
            psprintf("output \"%s\": %s", output_name(candidate, query->refused_output), refusal);
    refuse_candidate(candidate, refusal);
    return NULL;
}

static SplitPath *create_split_path(const Candidate *candidate, const SplitPlan *plan)
{
    SplitPath *split = palloc0(sizeof *split);
    Path *path = &split->path.path;

    NodeSetTag(split, T_CustomPath);
    path->pathtype = T_CustomScan;
    path->parent = candidate->output;
    path->pathtarget = candidate->target;
    path->rows = ((Path *)linitial(candidate->output->pathlist))->rows;
    if (terminal_has_groups(plan->terminal))
        path->rows = Min(path->rows, candidate->result_groups);
    path->pathkeys = candidate->pathkeys;
    if (candidate->stage == UPPERREL_ORDERED)
        split->path.flags = CUSTOMPATH_SUPPORT_BACKWARD_SCAN;
    split->path.custom_paths =
        lcons(create_rerun_path(candidate), list_copy(candidate->child_paths));
    split->path.methods = &path_methods;
    split->candidate = *candidate;
    split->plan = plan;
    return split;
}

static bool has_computed_column(const Builder *builder)
{
    ListCell *cell;

    foreach (cell, builder->columns) {
        if (column_is_computed(&((GuardedColumn *)lfirst(cell))->request))
            return true;
    }
    return false;
}

Path *create_priced_path(Candidate *candidate)
{
    add_index_tests(candidate);

    SplitPlan *plan = flatten_plan(candidate);

    if (!plan)
        return NULL;
    if (may_fetch(candidate))
        choose_fetched(candidate, plan);
    plan->is_branch = candidate->is_branch;
    plan->may_use_workers = candidate->root->glob->parallelModeOK;
    plan->sorts_many_texts = candidate->pathkeys && sorts_many_texts(candidate);
    if (plan->grouping_sets && has_repeated_key(plan))
        refuse_candidate(candidate, "its grouping sets have one key under two names; use one name");
    keep_stored_forms(candidate, plan);
    avoid_copying_toast(candidate, plan);
    avoid_reading_toast(candidate, plan);
    candidate->fetches_late = plan->fetched != NIL;

    const SplitQuery *query =
        candidate->eligibility->refusal ? NULL : try_compiling(candidate, plan);

    if (!query)
        return NULL;

    Path *path = &create_split_path(candidate, plan)->path.path;

    cost_split_path(candidate, query, path);
    plan->computes_columns = has_computed_column(query->main);
    const Path *rerun = linitial(((CustomPath *)path)->custom_paths);

    plan->rerun_cost = trusted_rerun_cost(plan, rerun);
    plan->rerun_starts_with_probe =
        first_scanned(rerun) == list_nth(candidate->side_rels, PROBE_SIDE);
    return path;
}

Path *create_sub_join_path(const Candidate *parent, const Chain *chain, const JoinEdge *last)
{
    Candidate candidate = {.root = parent->root,
                           .seen = parent->seen,
                           .stage = UPPERREL_FINAL,
                           .is_sub_join = true,
                           .input = last->joined,
                           .output = last->joined,
                           .stock_join = last->joined->cheapest_total_path};

    recognize_sub_join(&candidate, last->target);
    add_sides(&candidate, chain);
    return create_priced_path(&candidate);
}

static Path *try_block(Candidate *candidate)
{
    return check_shape(candidate) && choose_sides(candidate) && refine_shape(candidate)
               ? create_priced_path(candidate)
               : NULL;
}

/* Windows that need another order get a block of their own, or else stock nodes. */
static Path *add_windows_above(const Candidate *below, Path *block)
{
    Candidate next = {.root = below->root,
                      .seen = below->seen,
                      .stage = UPPERREL_WINDOW,
                      .output = below->output};
    Path *stock = stack_windows(below, below->windows_above, block);
    Path *ours = recognize_next_windows(&next, below, block) ? try_block(&next) : NULL;

    if (ours) {
        /* The finished scans of both blocks are found through the one that is reported. */
        next.eligibility = ((SplitPath *)ours)->candidate.eligibility = below->eligibility;
        ours = add_windows_above(&next, ours);
    }
    return ours && (split_settings.force || ours->total_cost < stock->total_cost) ? ours : stock;
}

void consider_split(Candidate *candidate)
{
    RelOptInfo *output = candidate->output;
    Path *path = try_block(candidate);

    if (!path)
        return;

    const Path *stock = linitial(output->pathlist);

    path = add_windows_above(candidate, path);
    candidate->eligibility->split_cost = path->total_cost;
    candidate->eligibility->stock_cost =
        stock->total_cost + hidden_cost(candidate, stock) + saving_above(candidate);
    if (!split_settings.force &&
        path->total_cost < candidate->eligibility->stock_cost * COST_FUZZ &&
        loses_to_indexes(candidate, stock)) {
        candidate->eligibility->split_cost = candidate->eligibility->stock_cost * COST_FUZZ;
        candidate->eligibility->loses_to_indexes = true;
        return;
    }

    /*
     * For plain rows the rerun is the best stock path, which add_path would free. Below a set
     * operation, add_path would not see the work that is saved.
     */
    bool decides_alone = candidate->stage == UPPERREL_FINAL || candidate->set_clauses;

    if (split_settings.force ||
        (decides_alone && path->total_cost < candidate->eligibility->stock_cost))
        output->pathlist = output->partial_pathlist = NIL;
    if (!decides_alone)
        drop_risky_paths(candidate, path);
    if (output->pathlist == NIL || !decides_alone)
        add_path(output, path);
}
