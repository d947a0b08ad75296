/* Runs a side's child plan: as a stock plan, or by running the query block below it directly. */
#include "postgres.h"

#include "executor/executor.h"
#include "executor/instrument.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"

#include "executor/node.h"
#include "planner/tree.h"

static PlanState *node_below(PlanState *node)
{
    if (IsA(node, SubqueryScanState))
        return ((SubqueryScanState *)node)->subplan;
    return IsA(node, CteScanState) ? ((CteScanState *)node)->cteplanstate : outerPlanState(node);
}

SplitScan *child_node(const Child *child)
{
    return child->nodes ? llast(child->nodes) : NULL;
}

static Node *substitute(Node *node, List *columns)
{
    if (node && IsA(node, Var))
        return list_nth(columns, ((Var *)node)->varattno - 1);
    return expression_tree_mutator(node, substitute, columns);
}

/* A block that filters and projects the absorbed block's outputs as the nodes above it would. */
static SplitPlan *plan_projection(const List *nodes, TupleDesc outputs)
{
    SplitPlan *plan = palloc0(sizeof *plan);
    Side *side = palloc0(sizeof *side);
    ListCell *cell;

    for (int i = 0; i < outputs->natts; i++) {
        Form_pg_attribute output = TupleDescAttr(outputs, i);

        plan->inputs =
            lappend(plan->inputs, makeVar(PROBE_SIDE + 1, (AttrNumber)(i + 1), output->atttypid,
                                          output->atttypmod, output->attcollation, 0));
        plan->input_sources = lappend(plan->input_sources, makeInteger(i + 1));
    }
    plan->outputs = plan->inputs;
    for (int level = list_length(nodes) - 1; level >= 0; level--) {
        const Plan *node = ((PlanState *)list_nth(nodes, level))->plan;
        List *below = plan->outputs;

        side->filters = list_concat(side->filters, (List *)substitute((Node *)node->qual, below));
        plan->outputs = NIL;
        foreach (cell, node->targetlist)
            plan->outputs = lappend(
                plan->outputs, substitute((Node *)lfirst_node(TargetEntry, cell)->expr, below));
    }
    side->child = RERUN_CHILD + 1;
    plan->terminal = TERMINAL_ROWS;
    plan->sides = list_make1(side);
    return plan;
}

static List *every_column(int count)
{
    List *columns = NIL;

    for (int column = 0; column < count; column++)
        columns = lappend_int(columns, column);
    return columns;
}

static void absorb(Child *child, PlanState *parent)
{
    QueryBlock *block = &child_node(child)->block;
    SplitPlan *projection = plan_projection(child->nodes, block->outputs);
    bool only_picks_columns = plan_side(projection, PROBE_SIDE)->filters == NIL;
    ListCell *cell;

    block->is_subquery = true;
    foreach (cell, projection->outputs) {
        only_picks_columns &= IsA(lfirst(cell), Var);
        if (only_picks_columns)
            child->columns = lappend_int(child->columns, lfirst_node(Var, cell)->varattno - 1);
    }
    if (only_picks_columns)
        return;

    Child *input = palloc(sizeof *input);

    *input = (Child){.columns = every_column(block->outputs->natts)};
    child->columns = every_column(list_length(projection->outputs));
    child->projection = palloc0(sizeof *child->projection);
    block_begin(child->projection, projection, parent, list_make1(input));
    child->projection->is_subquery = child->projection->is_projection = true;
}

static List *nodes_down_to(PlanState *plan, const CustomScan *block)
{
    List *nodes = list_make1(plan);

    while (plan->plan != &block->scan.plan) {
        plan = node_below(plan);
        nodes = lappend(nodes, plan);
    }
    return nodes;
}

/* A branch's outputs are the union's columns, whatever the nodes above it select. */
static void absorb_branches(Child *child, const List *subplans)
{
    const AppendState *append = (AppendState *)child->plan;

    child->columns = every_column(list_length(child->plan->plan->targetlist));
    for (int i = 0; i < append->as_nplans; i++) {
        PlanState *plan = append->appendplans[i];
        Child *branch = palloc(sizeof *branch);

        *branch = (Child){plan, .nodes = nodes_down_to(plan, absorbed_block(plan->plan, subplans))};
        child_node(branch)->block.is_subquery = true;
        child->branches = lappend(child->branches, branch);
    }
}

List *child_parts(const Child *child)
{
    return child->branches ? child->branches : list_make1((void *)child);
}

Child *child_begin(PlanState *plan, PlanState *parent)
{
    Child *child = palloc(sizeof *child);
    const List *subplans = plan->state->es_plannedstmt->subplans;
    const CustomScan *block = absorbed_block(plan->plan, subplans);

    *child = (Child){plan, kept_rows_begin(plan)};
    if (is_absorbed_union(plan->plan, subplans))
        absorb_branches(child, subplans);
    if (!block)
        return child;
    child->nodes = nodes_down_to(plan, block);
    absorb(child, parent);
    return child;
}

void child_end(Child *child)
{
    if (child->projection)
        block_discard(child->projection);
    kept_rows_end(child->rows);
}

static const Execution *project(Child *child, const Execution *input, size_t bytes_elsewhere)
{
    ((Child *)linitial(child->projection->children))->result = input;
    return block_answer(child->projection, bytes_elsewhere + block_bytes(&child_node(child)->block))
               ? child->projection->execution
               : NULL;
}

/* It does for the nodes what ExecProcNode would: rescans them if need be, and measures them. */
static const Execution *run_absorbed(Child *child, size_t bytes_elsewhere)
{
    ListCell *cell;

    check_stack_depth();
    foreach (cell, child->nodes) {
        PlanState *node = lfirst(cell);

        if (node->chgParam)
            ExecReScan(node);
        if (node->instrument)
            InstrStartNode(node->instrument);
    }

    const Execution *result = split_scan_result(child_node(child), bytes_elsewhere);

    /* The clocks stop first, since an initplan of the projection may read the same CTE. */
    foreach (cell, child->plan->instrument ? child->nodes : NIL)
        InstrStopNode(((PlanState *)lfirst(cell))->instrument, 0);
    if (result && child->projection)
        result = project(child, result, bytes_elsewhere);
    foreach (cell, result && child->plan->instrument ? child->nodes : NIL)
        InstrUpdateTupleCount(((PlanState *)lfirst(cell))->instrument,
                              (double)sink_rows(result->result));
    return result;
}

/* They are, unless a branch's numbers needed another form. */
static bool are_laid_out_alike(const Execution *one, const Execution *other)
{
    for (int i = 0; i < one->outputs->natts; i++) {
        const Carried *ours = &one->query->outputs[i].carried;
        const Carried *theirs = &other->query->outputs[i].carried;

        if (ours->operand.encoding != theirs->operand.encoding ||
            ours->operand.scale != theirs->operand.scale || ours->dscale != theirs->dscale)
            return false;
    }
    return true;
}

/* Returns the first branch's result, or NULL if the Append must give tuples after all. */
static const Execution *run_branches(Child *child, size_t bytes_elsewhere)
{
    const Child *first = linitial(child->branches);
    ListCell *cell;

    if (child->plan->chgParam)
        ExecReScan(child->plan);
    foreach (cell, child->branches) {
        Child *branch = lfirst(cell);

        branch->result = run_absorbed(branch, bytes_elsewhere);
        if (!branch->result || !are_laid_out_alike(first->result, branch->result))
            return NULL;
        bytes_elsewhere += child_bytes(branch);
    }
    return first->result;
}

void child_run(Child *child, size_t bytes_elsewhere)
{
    if (child->has_run || !child->plan)
        return;

    /* Plan nodes allocate what they keep in the current context, and expect it to be this one. */
    MemoryContext caller = MemoryContextSwitchTo(child->plan->state->es_query_cxt);

    child->result = child->branches ? run_branches(child, bytes_elsewhere)
                    : child->nodes  ? run_absorbed(child, bytes_elsewhere)
                                    : NULL;
    if (!child->result) {
        Phase outer = phase_enter(PHASE_CHILD_PLANS);

        kept_rows_fill(child->rows);
        phase_enter(outer);
    }
    child->has_run = true;
    MemoryContextSwitchTo(caller);
}

int64 child_row_count(const Child *child)
{
    int64 rows = 0;
    ListCell *cell;

    if (!child->result)
        return child->has_run ? kept_rows_count(child->rows) : 0;
    foreach (cell, child_parts(child))
        rows += (int64)sink_rows(((Child *)lfirst(cell))->result->result);
    return rows;
}

size_t child_bytes(const Child *child)
{
    size_t bytes = 0;
    ListCell *cell;

    foreach (cell, child->branches)
        bytes += child_bytes(lfirst(cell));
    return bytes + (child->nodes ? block_bytes(&child_node(child)->block) : 0) +
           (child->projection ? block_bytes(child->projection) : 0);
}

const SplitOutput *child_output(const Child *child, int column)
{
    return child->result ? &child->result->query->outputs[list_nth_int(child->columns, column)]
                         : NULL;
}

/* A CTE may have other readers. */
void child_release(Child *child)
{
    bool is_shared = false;
    ListCell *cell;

    if (child->result && child->branches) {
        foreach (cell, child->branches)
            child_release(lfirst(cell));
        child->result = NULL;
    }
    if (!child->result || !child->nodes)
        return;
    foreach (cell, child->nodes)
        is_shared |= IsA(lfirst(cell), CteScanState);
    if (child->projection)
        execution_release(child->projection->execution);
    if (!is_shared) {
        execution_release(child_node(child)->block.execution);
        child_node(child)->has_run = false;
    }
    child->result = NULL;
}
