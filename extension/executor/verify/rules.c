/* Classifies a block's outputs, and restates HAVING and its order over them. */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "executor/verify/rules.h"
#include "planner/window_functions.h"

#define WHOLE_PARTITION                                                                            \
    (FRAMEOPTION_START_UNBOUNDED_PRECEDING | FRAMEOPTION_END_UNBOUNDED_FOLLOWING)

/* Built-in functions, by how their names begin. */
static const char *const counting[] = {"count",        "regr_count", "rank", "dense_rank",
                                       "percent_rank", "cume_dist",  NULL};
static const char *const commutative[] = {"sum",   "avg",   "var",  "stddev",
                                          "bool_", "every", "bit_", NULL};
static const char *const choosing[] = {"min", "max", "mode", "percentile_", NULL};
static const char *const listing[] = {"string_agg", "array_agg",       "json_agg",
                                      "jsonb_agg",  "json_object_agg", NULL};

typedef struct Classifier {
    Sandbox *sandbox;
    const SplitPlan *plan;
    Rules *rules;
    List *tied, *untied; /* the stock plan's nodes whose input has been searched for ties */
} Classifier;

static bool is_among(Oid function, const char *const *prefixes)
{
    const char *name = get_func_name(function);

    while (*prefixes && strncmp(name, *prefixes, strlen(*prefixes)) != 0)
        prefixes++;
    return *prefixes != NULL;
}

bool type_has_one_form(Oid type)
{
    type = getBaseType(type);
    if (get_typbyval(type))
        return type != FLOAT4OID && type != FLOAT8OID;
    return type == TEXTOID || type == VARCHAROID || type == BYTEAOID || type == UUIDOID;
}

static bool has_one_form(const Node *value)
{
    Oid collation = exprCollation(value);
    int32 typmod = exprTypmod(value);
    Oid type = getBaseTypeAndTypmod(exprType(value), &typmod);

    if (OidIsValid(collation) && !get_collation_isdeterministic(collation))
        return false;
    return type_has_one_form(type) || ((type == NUMERICOID || type == BPCHAROID) && typmod >= 0);
}

static bool has_ambiguous_argument(Node *node, void *unused)
{
    if (!node || !IsA(node, TargetEntry))
        return expression_tree_walker(node, has_ambiguous_argument, NULL);
    return !has_one_form((Node *)((TargetEntry *)node)->expr);
}

/* Whether rows that the call's ORDER BY leaves tied have equal arguments. */
static bool is_ordered_by_arguments(const Aggref *call)
{
    List *keys = get_sortgrouplist_exprs(call->aggorder, call->args);
    ListCell *cell;

    foreach (cell, call->args) {
        Expr *argument = lfirst_node(TargetEntry, cell)->expr;

        if (!IsA(argument, Const) && !list_member(keys, argument))
            return false;
    }
    return true;
}

static Likeness likeness_of_aggregate(const Aggref *call)
{
    Oid function = call->aggfnoid;
    bool is_ambiguous = has_ambiguous_argument((Node *)call->args, NULL) ||
                        (call->inputcollid && !get_collation_isdeterministic(call->inputcollid));

    if (is_among(function, counting))
        return SAME_TEXT;
    /* Interpolating between intervals rounds each of their fields. */
    if (function == F_PERCENTILE_CONT_FLOAT8_INTERVAL ||
        function == F_PERCENTILE_CONT__FLOAT8_INTERVAL)
        return SAME_NULLNESS;
    if (is_among(function, choosing))
        return is_ambiguous ? SAME_VALUE : SAME_TEXT;
    if (call->aggdistinct && is_ambiguous)
        return rounds_by_row_order(call) ? SAME_BUT_ROUNDING : SAME_NULLNESS;
    if (rounds_by_row_order(call))
        return SAME_BUT_ROUNDING;
    if (is_among(function, commutative) || (!is_ambiguous && is_ordered_by_arguments(call)))
        return SAME_TEXT;
    /* string_agg drops its first row's delimiter. */
    if (function == F_STRING_AGG_TEXT_TEXT || function == F_STRING_AGG_BYTEA_BYTEA) {
        if (contain_var_clause(lsecond(call->args)))
            return SAME_NULLNESS;
    }
    return is_among(function, listing) ? SAME_CHARACTERS : SAME_NULLNESS;
}

/* Columns of a node's sorted input, and the operators that test them for equality. */
typedef struct TieKey {
    int count;
    AttrNumber *columns;
    Oid *equalities;
    Oid *collations;
} TieKey;

static TieKey new_tie_key(int capacity)
{
    return (TieKey){0, palloc(capacity * sizeof(AttrNumber)), palloc(capacity * sizeof(Oid)),
                    palloc(capacity * sizeof(Oid))};
}

static void add_tie_column(TieKey *key, AttrNumber column, Oid equality, Oid collation)
{
    key->columns[key->count] = column;
    key->equalities[key->count] = equality;
    key->collations[key->count++] = collation;
}

static TieKey tie_key_of(const Plan *node)
{
    if (IsA(node, WindowAgg)) {
        const WindowAgg *window = (const WindowAgg *)node;
        TieKey key = new_tie_key(window->partNumCols + window->ordNumCols);

        for (int i = 0; i < window->partNumCols; i++)
            add_tie_column(&key, window->partColIdx[i], window->partOperators[i],
                           window->partCollations[i]);
        for (int i = 0; i < window->ordNumCols; i++)
            add_tie_column(&key, window->ordColIdx[i], window->ordOperators[i],
                           window->ordCollations[i]);
        return key;
    }

    const Sort *sort = castNode(Sort, outerPlan(node));
    TieKey key = new_tie_key(sort->numCols);

    for (int i = 0; i < sort->numCols; i++)
        add_tie_column(&key, sort->sortColIdx[i],
                       get_equality_op_for_ordering_op(sort->sortOperators[i], NULL),
                       sort->collations[i]);
    return key;
}

static bool search_for_ties(Sandbox *sandbox, const Plan *node)
{
    TieKey key = tie_key_of(node);
    PlanState *rows = sandbox_start_stock(sandbox, outerPlan(node));
    TupleDesc columns = ExecGetResultType(rows);
    ExprContext *context = CreateExprContext(sandbox->executor);
    TupleTableSlot *previous = context->ecxt_innertuple =
        ExecInitExtraTupleSlot(sandbox->executor, columns, &TTSOpsMinimalTuple);
    ExprState *are_tied = execTuplesMatchPrepare(columns, key.count, key.columns, key.equalities,
                                                 key.collations, NULL);
    bool found = false;

    while (!found && (context->ecxt_outertuple = ExecProcNode(rows)) &&
           !TupIsNull(context->ecxt_outertuple)) {
        found = !TTS_EMPTY(previous) && ExecQualAndReset(are_tied, context);
        ExecCopySlot(previous, context->ecxt_outertuple);
    }
    sandbox_end_stock(sandbox, rows);
    return found;
}

/* For a window's node, or one that reads a sort. */
static bool has_tied_input(Classifier *classifier, Plan *node)
{
    if (!list_member_ptr(classifier->tied, node) && !list_member_ptr(classifier->untied, node)) {
        List **verdict =
            search_for_ties(classifier->sandbox, node) ? &classifier->tied : &classifier->untied;

        *verdict = lappend(*verdict, node);
    }
    return list_member_ptr(classifier->tied, node);
}

static Likeness likeness_of_window(Classifier *classifier, const WindowFunc *call)
{
    Plan *node = classifier->rules->stock;

    while (!IsA(node, WindowAgg) || ((WindowAgg *)node)->winref != call->winref)
        node = outerPlan(node);

    int frame = ((WindowAgg *)node)->frameOptions;
    bool follows_peers =
        call->winagg ? (frame & FRAMEOPTION_ROWS) && (frame & WHOLE_PARTITION) != WHOLE_PARTITION
                     : !is_among(call->winfnoid, counting);

    if (follows_peers && has_tied_input(classifier, node))
        return SAME_IN_NOTHING;
    return call->winagg ? likeness_of_aggregate(window_call_as_aggregate(call)) : SAME_TEXT;
}

static Likeness likeness_of_output(Classifier *classifier, const Node *output)
{
    const SplitPlan *plan = classifier->plan;
    Plan *stock = classifier->rules->stock;

    if (IsA(output, WindowFunc))
        return likeness_of_window(classifier, (const WindowFunc *)output);
    if (IsA(output, Aggref))
        return likeness_of_aggregate((const Aggref *)output);
    if (!terminal_has_groups(plan->terminal))
        return SAME_TEXT;
    if (plan->picks_rows && !list_member(plan->keys.expressions, output) &&
        (!plan->row_order.clauses || !IsA(outerPlan(stock), Sort) ||
         has_tied_input(classifier, stock)))
        return SAME_IN_NOTHING;
    return has_one_form(output) ? SAME_TEXT : SAME_VALUE;
}

static Node *refer_to_outputs(Node *node, List *outputs)
{
    ListCell *cell;

    foreach (cell, outputs) {
        if (equal(node, lfirst(cell)))
            return (Node *)makeVar(INDEX_VAR, (AttrNumber)(foreach_current_index(cell) + 1),
                                   exprType(node), exprTypmod(node), exprCollation(node), 0);
    }
    return expression_tree_mutator(node, refer_to_outputs, outputs);
}

static bool needs_more_than_outputs(Node *node, void *unused)
{
    if (node && IsA(node, Var))
        return ((Var *)node)->varno != INDEX_VAR;
    return node && (IsA(node, Aggref) || IsA(node, WindowFunc) || IsA(node, GroupingFunc) ||
                    expression_tree_walker(node, needs_more_than_outputs, NULL));
}

static Likeness likeness_of_column(const Rules *rules, const Node *column)
{
    return rules->of_column[((const Var *)column)->varattno - 1].likeness;
}

static bool may_differ(Node *node, Rules *rules);

/* For what is only compared, so that its form does not matter. */
static bool may_differ_in_value(Node *node, Rules *rules)
{
    if (node && IsA(node, Var))
        return likeness_of_column(rules, node) > SAME_VALUE;
    return may_differ(node, rules);
}

static bool may_differ(Node *node, Rules *rules)
{
    if (node && IsA(node, Var))
        return likeness_of_column(rules, node) > SAME_TEXT;

    const OpExpr *call = (OpExpr *)node;

    if (node && IsA(node, OpExpr) && get_commutator(call->opno) && get_negator(call->opno))
        return expression_tree_walker((Node *)call->args, may_differ_in_value, rules);
    return expression_tree_walker(node, may_differ, rules);
}

static void restate_having(Rules *rules, const SplitPlan *plan)
{
    List *having = (List *)refer_to_outputs((Node *)plan->having, plan->outputs);

    if (needs_more_than_outputs((Node *)having, NULL))
        ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                errmsg("cannot test HAVING on the outputs alone"));
    rules->having = having;
    rules->having_agrees = !may_differ((Node *)having, rules);
}

/* A window's keys need not be among the outputs. The leading ones that are can still be checked. */
static void restate_order(Rules *rules, const SplitPlan *plan)
{
    KeyList keys = terminal_has_groups(plan->terminal) ? plan->group_order : plan->keys;
    ListCell *key;
    ListCell *clause;

    rules->is_sorted = !terminal_has_groups(plan->terminal);
    forboth (key, keys.expressions, clause, keys.clauses) {
        Node *restated = refer_to_outputs(lfirst(key), plan->outputs);

        if (needs_more_than_outputs(restated, NULL) || may_differ_in_value(restated, rules))
            return;
        rules->order.expressions = lappend(rules->order.expressions, restated);
        rules->order.clauses = lappend(rules->order.clauses, lfirst(clause));
    }
    rules->order_agrees = keys.clauses != NIL;
}

/* The comparison checks the order itself, and needs the rows that lose a tie too. */
static Plan *without_sort_and_filters(Plan *stock, const SplitPlan *plan)
{
    if (!stock || plan->terminal == TERMINAL_ROWS)
        return stock;
    for (Plan *node = plan->windows ? stock : NULL; node; node = outerPlan(node)) {
        if (IsA(node, WindowAgg))
            node->qual = ((WindowAgg *)node)->runCondition = NIL;
    }
    return IsA(stock, Sort) ? outerPlan(stock) : stock;
}

const Rules *comparison_rules(Sandbox *sandbox)
{
    const QueryBlock *block = sandbox->block;
    const SplitPlan *plan = block->plan;
    Rules *rules = palloc0(sizeof *rules);
    Classifier classifier = {sandbox, plan, rules};
    ListCell *cell;

    rules->stock = without_sort_and_filters(sandbox_copy_rerun(sandbox), plan);
    rules->columns = ExecGetResultType(sandbox_read_answer(sandbox));
    rules->of_column = palloc0(rules->columns->natts * sizeof(ColumnRule));
    rules->limit = block->limit;
    foreach (cell, plan->terminal == TERMINAL_ROWS ? NIL : plan->outputs) {
        int column = foreach_current_index(cell);
        ColumnRule *rule = &rules->of_column[column];

        rule->likeness = likeness_of_output(&classifier, lfirst(cell));
        if (rule->likeness == SAME_BUT_ROUNDING)
            rule->error = measure_float_inputs(castNode(Agg, rules->stock), column);
    }
    restate_having(rules, plan);
    restate_order(rules, plan);
    return rules;
}
