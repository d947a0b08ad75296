/* The test is a list: the column's input, how many values must be in range, and the sample. */
#include "postgres.h"

#include <math.h>

#include "access/htup_details.h"
#include "access/transam.h"
#include "catalog/pg_statistic.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "parser/parsetree.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/selfuncs.h"

#include "planner/aggregates/aggregate.h"
#include "planner/range_parameters.h"

#define SAMPLE_SIZE 100
#define FIRST_SAMPLE_PLACE 2
/* The cost of a scan for fewer rows says little about that of a wider range. */
#define MIN_GUESSED_ROWS 100
/* The rerun stands in for the best stock plan, so it may cost little more. */
#define MAX_RERUN_COST_RATIO 1.2

/* A built-in <, <=, > or >= between a column and a value that is the same for all rows. */
typedef struct RangeClause {
    const OpExpr *comparison;
    Var *column;
    Node *bound;
    bool column_is_first;
} RangeClause;

/* A systematic sample: one value for each `stride` rows. */
typedef struct Sample {
    const Var *column;
    double stride;
    double rows; /* since the last value was taken */
    List *values;
} Sample;

static bool read_range_clause(Node *clause, RangeClause *range)
{
    const OpExpr *comparison = (OpExpr *)clause;

    if (!is_opclause(clause) || comparison->opno >= FirstGenbkiObjectId ||
        list_length(comparison->args) != 2)
        return false;

    Oid estimator = get_oprrest(comparison->opno);
    Node *operands[] = {linitial(comparison->args), lsecond(comparison->args)};
    bool is_first = contain_var_clause(operands[0]);
    Node *column = operands[!is_first];

    while (IsA(column, RelabelType))
        column = (Node *)((RelabelType *)column)->arg;
    *range = (RangeClause){comparison, (Var *)column, operands[is_first], is_first};
    return IsA(column, Var) && !contain_var_clause(range->bound) &&
           (estimator == F_SCALARLTSEL || estimator == F_SCALARLESEL ||
            estimator == F_SCALARGTSEL || estimator == F_SCALARGESEL);
}

static bool has_parameter(Node *node, void *unused)
{
    return node && (IsA(node, Param) ? ((Param *)node)->paramkind == PARAM_EXTERN
                                     : expression_tree_walker(node, has_parameter, NULL));
}

static char *column_of_index_range(PlannerInfo *root, const IndexPath *path)
{
    RangeClause range;
    ListCell *cell;

    foreach (cell, path->indexclauses) {
        if (read_range_clause((Node *)lfirst_node(IndexClause, cell)->rinfo->clause, &range) &&
            has_parameter(range.bound, NULL))
            return get_attname(planner_rt_fetch(range.column->varno, root)->relid,
                               range.column->varattno, false);
    }
    return NULL;
}

/* The name of the column that the scan searches between parameters, or NULL. */
static char *column_of_range(PlannerInfo *root, const Path *path)
{
    char *name = NULL;
    ListCell *cell;

    switch (nodeTag(path)) {
    case T_IndexPath:
        return column_of_index_range(root, (const IndexPath *)path);
    case T_BitmapHeapPath:
        return column_of_range(root, ((const BitmapHeapPath *)path)->bitmapqual);
    case T_ProjectionPath:
        return column_of_range(root, ((const ProjectionPath *)path)->subpath);
    case T_AppendPath:
        foreach (cell, ((const AppendPath *)path)->subpaths)
            name = name ? name : column_of_range(root, lfirst(cell));
        return name;
    default:
        return NULL;
    }
}

static char *guessed_column(PlannerInfo *root, const RelOptInfo *rel)
{
    return rel && rel->reloptkind == RELOPT_BASEREL && rel->rows >= MIN_GUESSED_ROWS
               ? column_of_range(root, rel->cheapest_total_path)
               : NULL;
}

bool has_guessed_range(PlannerInfo *root, UpperRelationKind stage, const RelOptInfo *input)
{
    if (stage != UPPERREL_GROUP_AGG && stage != UPPERREL_DISTINCT)
        return false;
    for (int index = -1; (index = bms_next_member(input->relids, index)) >= 0;) {
        if (guessed_column(root, root->simple_rel_array[index]))
            return true;
    }
    return false;
}

static void add_rows(Sample *sample, Datum value, double rows)
{
    for (sample->rows += rows; sample->rows >= sample->stride; sample->rows -= sample->stride) {
        Const *copy = makeNullConst(sample->column->vartype, sample->column->vartypmod, InvalidOid);

        copy->constisnull = false;
        copy->constvalue = datumCopy(value, copy->constbyval, copy->constlen);
        sample->values = lappend(sample->values, copy);
    }
}

/* The common values have their own frequencies, and the histogram's bounds share the rest. */
static void add_statistics(Sample *sample, HeapTuple statistics, double rows)
{
    double rest = 1 - ((Form_pg_statistic)GETSTRUCT(statistics))->stanullfrac;
    AttStatsSlot slot;

    if (get_attstatsslot(&slot, statistics, STATISTIC_KIND_MCV, InvalidOid,
                         ATTSTATSSLOT_VALUES | ATTSTATSSLOT_NUMBERS)) {
        for (int i = 0; i < slot.nvalues; i++) {
            add_rows(sample, slot.values[i], rows * slot.numbers[i]);
            rest -= slot.numbers[i];
        }
        free_attstatsslot(&slot);
    }
    if (get_attstatsslot(&slot, statistics, STATISTIC_KIND_HISTOGRAM, InvalidOid,
                         ATTSTATSSLOT_VALUES)) {
        for (int i = 0; i < slot.nvalues; i++)
            add_rows(sample, slot.values[i], rows * rest / slot.nvalues);
        free_attstatsslot(&slot);
    }
}

/* A user can print a plan, so it holds only statistics that the user may see. */
List *sample_column(PlannerInfo *root, RelOptInfo *rel, const Var *column, const char *name)
{
    List *leaves = heap_leaves(root, rel);
    Sample sample = {column};
    ListCell *cell;

    foreach (cell, leaves)
        sample.stride += Max(lfirst_node(RelOptInfo, cell)->tuples, 1) / SAMPLE_SIZE;
    foreach (cell, leaves) {
        const RelOptInfo *leaf = lfirst(cell);
        AttrNumber number = get_attnum(planner_rt_fetch(leaf->relid, root)->relid, name);
        VariableStatData variable;

        examine_variable(root,
                         (Node *)makeVar((int)leaf->relid, number, column->vartype,
                                         column->vartypmod, column->varcollid, 0),
                         0, &variable);
        if (HeapTupleIsValid(variable.statsTuple) && variable.acl_ok)
            add_statistics(&sample, variable.statsTuple, leaf->tuples);
        ReleaseVariableStats(variable);
    }
    return sample.values;
}

static Selectivity guessed_share(PlannerInfo *root, const RelOptInfo *rel, const Var *column)
{
    List *clauses = NIL;
    RangeClause range;
    ListCell *cell;

    foreach (cell, rel->baserestrictinfo) {
        if (read_range_clause((Node *)lfirst_node(RestrictInfo, cell)->clause, &range) &&
            range.column->varattno == column->varattno)
            clauses = lappend(clauses, lfirst(cell));
    }
    return clauselist_selectivity(root, clauses, 0, JOIN_INNER, NULL);
}

/* The cost of a scan, and of grouping a single table, is taken to grow in step with the range. */
static List *test_of_input(const Candidate *candidate, const Var *input, const char *name,
                           Cost split, Cost stock)
{
    RelOptInfo *rel = list_nth(candidate->side_rels, side_of_input(input));
    const Var *column = list_nth(candidate->inputs, input->varattno - 1);
    Cost growing = rel == candidate->input ? stock : rel->cheapest_total_path->total_cost;
    Selectivity break_even =
        guessed_share(candidate->root, rel, column) * (1 + (split - stock) / growing);
    /* The narrowest range may have one of the values. */
    double needed = ceil(break_even * SAMPLE_SIZE) + 1;
    List *sample = sample_column(candidate->root, rel, column, name);

    /* A join that costs less than the scan does not use it. */
    if (growing > stock || needed > list_length(sample))
        return NIL;
    return list_concat(list_make2((Var *)input, makeInteger((int)needed)), sample);
}

/* first and last need a rerun in heap order, and under a LIMIT a sorted plan may stop early. */
static bool needs_special_plan(const Candidate *candidate)
{
    const PlannerInfo *root = candidate->root;
    ListCell *cell;

    foreach (cell, candidate->draft->outputs) {
        if (IsA(lfirst(cell), Aggref) &&
            aggregate_definition(lfirst(cell))->methods == &first_last_methods)
            return true;
    }
    foreach (cell, root->tuple_fraction > 0 ? candidate->output->pathlist : NIL) {
        if (pathkeys_contained_in(root->sort_pathkeys, ((Path *)lfirst(cell))->pathkeys) &&
            ((Path *)lfirst(cell))->startup_cost < ((Path *)lfirst(cell))->total_cost / 2)
            return true;
    }
    return false;
}

/* A lone table's paths are already projected, so they lack a column that DISTINCT ON only computes
 * with. */
static bool scan_lacks_outputs(const Candidate *candidate)
{
    return candidate->stage == UPPERREL_DISTINCT && !IS_JOIN_REL(candidate->input) &&
           list_difference(candidate->draft->outputs, candidate->input->reltarget->exprs) != NIL;
}

static List *make_range_test(const Candidate *candidate, Cost split, Cost stock)
{
    const SplitPlan *plan = candidate->draft;
    ListCell *input;
    ListCell *source;

    forboth (input, plan->inputs, source, plan->input_sources) {
        const char *name = guessed_column(
            candidate->root, list_nth(candidate->side_rels, side_of_input(lfirst(input))));

        if (name && strcmp(name, strVal(lfirst(source))) == 0)
            return test_of_input(candidate, lfirst(input), name, split, stock);
    }
    return NIL;
}

void consider_range_test(const Candidate *tried, const GroupPathExtraData *grouping)
{
    Cost stock = tried->eligibility->stock_cost;
    Candidate candidate = {.root = tried->root,
                           .seen = tried->seen,
                           .stage = tried->stage,
                           .input = tried->input,
                           .output = tried->output,
                           .has_range_test = true};

    if (tried->eligibility->refusal || tried->eligibility->split_cost < stock ||
        !recognize_shape(&candidate, grouping) || !choose_sides(&candidate) ||
        candidate.child_paths || !refine_shape(&candidate) || needs_special_plan(&candidate) ||
        scan_lacks_outputs(&candidate))
        return;

    Path *path = create_priced_path(&candidate);
    const Path *rerun = path ? linitial(((CustomPath *)path)->custom_paths) : NULL;

    if (!path || rerun->total_cost > MAX_RERUN_COST_RATIO * stock)
        return;
    candidate.draft->range_test = make_range_test(&candidate, path->total_cost, stock);
    if (!candidate.draft->range_test)
        return;

    /* The path is made again, to have the test. For the guessed range it costs what stock does. */
    candidate.eligibility = tried->eligibility;
    path = create_priced_path(&candidate);
    path->startup_cost = path->total_cost = stock;
    candidate.output->pathlist = candidate.output->partial_pathlist = NIL;
    add_path(candidate.output, path);
}

static bool is_in_range(const RangeClause *range, FmgrInfo *comparison, const Const *value)
{
    const Const *bound = (Const *)range->bound;
    Datum operands[] = {value->constvalue, bound->constvalue};

    return !bound->constisnull &&
           DatumGetBool(FunctionCall2Coll(comparison, range->comparison->inputcollid,
                                          operands[!range->column_is_first],
                                          operands[range->column_is_first]));
}

bool range_is_wide(const SplitPlan *bound)
{
    const Var *input = linitial(bound->range_test);
    List *values = list_copy_tail(bound->range_test, FIRST_SAMPLE_PLACE);
    RangeClause range;
    ListCell *filter;
    ListCell *value;

    foreach (filter, plan_side(bound, side_of_input(input))->filters) {
        List *kept = NIL;
        FmgrInfo comparison;

        if (!read_range_clause(lfirst(filter), &range) || range.column->varattno != input->varattno)
            continue;
        /* A deferred constant is evaluated only once a row needs it. */
        if (!IsA(range.bound, Const))
            return false;
        fmgr_info(range.comparison->opfuncid, &comparison);
        foreach (value, values) {
            if (is_in_range(&range, &comparison, lfirst(value)))
                kept = lappend(kept, lfirst(value));
        }
        values = kept;
    }
    return list_length(values) >= intVal(lsecond(bound->range_test));
}
