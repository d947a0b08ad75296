/* Compiles window functions: what the sort must carry for each, and where its result will lie. */
#include "postgres.h"

#include "catalog/pg_aggregate.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/fmgroids.h"

#include "planner/window_functions.h"
#include "program/accumulator.h"
#include "storage/speculate.h"

#define FRAME_OFFSETS (FRAMEOPTION_START_OFFSET | FRAMEOPTION_END_OFFSET)

static const struct {
    Oid function;
    WindowFunctionKind kind;
} known_functions[] = {{F_ROW_NUMBER, WINDOW_ROW_NUMBER},
                       {F_RANK_, WINDOW_RANK},
                       {F_DENSE_RANK_, WINDOW_DENSE_RANK},
                       {F_PERCENT_RANK_, WINDOW_PERCENT_RANK},
                       {F_CUME_DIST_, WINDOW_CUME_DIST},
                       {F_NTILE, WINDOW_NTILE},
                       {F_LAG_ANYELEMENT, WINDOW_LAG},
                       {F_LAG_ANYELEMENT_INT4, WINDOW_LAG},
                       {F_LAG_ANYCOMPATIBLE_INT4_ANYCOMPATIBLE, WINDOW_LAG},
                       {F_LEAD_ANYELEMENT, WINDOW_LEAD},
                       {F_LEAD_ANYELEMENT_INT4, WINDOW_LEAD},
                       {F_LEAD_ANYCOMPATIBLE_INT4_ANYCOMPATIBLE, WINDOW_LEAD},
                       {F_FIRST_VALUE, WINDOW_FIRST_VALUE},
                       {F_LAST_VALUE, WINDOW_LAST_VALUE},
                       {F_NTH_VALUE, WINDOW_NTH_VALUE}};

static WindowFunctionKind kind_of(const WindowFunc *call)
{
    for (size_t i = 0; i < lengthof(known_functions); i++) {
        if (known_functions[i].function == call->winfnoid)
            return known_functions[i].kind;
    }
    return WINDOW_AGGREGATE;
}

Aggref *window_call_as_aggregate(const WindowFunc *call)
{
    Aggref *aggregate = makeNode(Aggref);
    ListCell *cell;

    aggregate->aggfnoid = call->winfnoid;
    aggregate->aggtype = call->wintype;
    aggregate->aggcollid = call->wincollid;
    aggregate->inputcollid = call->inputcollid;
    aggregate->aggfilter = call->aggfilter;
    aggregate->aggstar = call->winstar;
    aggregate->aggkind = AGGKIND_NORMAL;
    foreach (cell, call->args) {
        AttrNumber number = (AttrNumber)(foreach_current_index(cell) + 1);

        aggregate->args =
            lappend(aggregate->args, makeTargetEntry(lfirst(cell), number, NULL, false));
        aggregate->aggargtypes = lappend_oid(aggregate->aggargtypes, exprType(lfirst(cell)));
    }
    return aggregate;
}

static bool read_integer(const Node *node, int64 *number)
{
    const Const *constant = (const Const *)node;

    if (!IsA(node, Const) || constant->constisnull)
        return false;
    *number = constant->consttype == INT8OID   ? DatumGetInt64(constant->constvalue)
              : constant->consttype == INT4OID ? DatumGetInt32(constant->constvalue)
                                               : DatumGetInt16(constant->constvalue);
    return true;
}

/* False unless it is a constant that the function accepts. */
static bool read_argument(const WindowFunc *call, int64 *argument)
{
    WindowFunctionKind kind = kind_of(call);
    int place = kind == WINDOW_NTILE ? 0 : 1;

    *argument = 1;
    if (kind == WINDOW_AGGREGATE || list_length(call->args) <= place)
        return true;
    return read_integer(list_nth(call->args, place), argument) &&
           (*argument > 0 ||
            (*argument > INT32_MIN && (kind == WINDOW_LAG || kind == WINDOW_LEAD)));
}

static bool is_row_count(const Node *offset)
{
    int64 rows = 0;

    return !offset || (read_integer(offset, &rows) && rows >= 0 && rows <= INT32_MAX);
}

static bool frame_is_known(const WindowClause *window)
{
    int options = window->frameOptions;

    return !(options & FRAMEOPTION_EXCLUSION) &&
           (!(options & FRAME_OFFSETS) || (options & FRAMEOPTION_ROWS)) &&
           is_row_count(window->startOffset) && is_row_count(window->endOffset);
}

/* The groups have been computed, whichever node reads them. */
static Node *without_aggregates(Node *node, void *unused)
{
    if (node && (IsA(node, Aggref) || IsA(node, GroupingFunc)))
        return (Node *)makeNullConst(exprType(node), -1, exprCollation(node));
    return expression_tree_mutator(node, without_aggregates, NULL);
}

/* PostgreSQL evaluates an argument only for the rows that it needs, and the arms for every row. */
bool window_call_is_known(const WindowFunc *call, const WindowClause *window)
{
    int64 argument;

    if (!frame_is_known(window) || !read_argument(call, &argument) ||
        !may_speculate(
            (Expr *)without_aggregates((Node *)list_make2(call->args, call->aggfilter), NULL)))
        return false;
    if (kind_of(call) != WINDOW_AGGREGATE)
        return true;

    const AggregateMethods *methods = aggregate_definition(window_call_as_aggregate(call))->methods;

    return call->winagg && (methods->ignores_order || methods == &extreme_methods);
}

static FrameBound bound_of(int options, int unbounded, int preceding, const Node *offset)
{
    int64 rows = 0;

    if (options & unbounded)
        return (FrameBound){BOUND_PARTITION};
    if (offset)
        read_integer(offset, &rows);
    return (FrameBound){options & FRAMEOPTION_ROWS ? BOUND_ROW : BOUND_PEERS,
                        options & preceding ? -rows : rows};
}

static Window *create_window(const WindowClause *clause, const List *key_ends)
{
    Window *window = palloc0(sizeof *window);
    int partition_keys = list_length(clause->partitionClause);

    window->partition_words = list_nth_int(key_ends, partition_keys);
    window->peer_words = list_nth_int(key_ends, partition_keys + list_length(clause->orderClause));
    window->start = bound_of(clause->frameOptions, FRAMEOPTION_START_UNBOUNDED_PRECEDING,
                             FRAMEOPTION_START_OFFSET_PRECEDING, clause->startOffset);
    window->end = bound_of(clause->frameOptions, FRAMEOPTION_END_UNBOUNDED_FOLLOWING,
                           FRAMEOPTION_END_OFFSET_PRECEDING, clause->endOffset);
    window->states.terminal = TERMINAL_TOTALS;
    return window;
}

/* Beside a top-k, all the windows are the whole input, and so count as one. */
static int window_of(const SplitQuery *query, const WindowFunc *call)
{
    ListCell *cell;

    foreach (cell, query->windows->totals ? NIL : query->compilation.plan->windows) {
        if (lfirst_node(WindowClause, cell)->winref == call->winref)
            return foreach_current_index(cell);
    }
    return 0;
}

static int add_result_words(SplitQuery *query, int count)
{
    Sink *layout = &query->windows->layout;

    if (layout->record_words + count > MAX_SINK_WORDS) {
        refuse_wide_result(query->main);
        return 0;
    }
    layout->record_words += count;
    return layout->record_words - count;
}

static WindowFunction *add_function(SplitQuery *query, WindowFunction function)
{
    List **functions = &query->windows->functions;

    *functions = lappend(*functions, memcpy(palloc(sizeof function), &function, sizeof function));
    return llast(*functions);
}

static int add_move(SplitQuery *query, WindowFunction *function, int from, int64 if_missing)
{
    int to = add_result_words(query, 1);

    function->moves[function->move_count++] = (WordMove){from, to, if_missing};
    return to;
}

/* Moves a value from the sorted records to the result. It is NULL if its row is missing. */
static Carried move_value(SplitQuery *query, WindowFunction *function, Carried carried)
{
    bool is_number = carried.form != CARRIED_WORDS && carried.form != CARRIED_DATE;

    carried.low = add_move(query, function, carried.low, is_number ? NOT_FOUND : 0);
    query->windows->layout.interned[carried.low] = carried.form == CARRIED_INTERNED;
    if (carried.high != NO_WORD)
        carried.high = add_move(query, function, carried.high, 0);
    if (carried.dscale != NO_WORD)
        carried.dscale = add_move(query, function, carried.dscale, 0);
    if (carried.null != NO_WORD || (!is_number && function->kind != WINDOW_CURRENT_VALUE))
        carried.null = add_move(query, function, carried.null, 1);
    return carried;
}

static Carried keep_value(SplitQuery *query, Carried carried)
{
    return move_value(query, add_function(query, (WindowFunction){WINDOW_CURRENT_VALUE}), carried);
}

static Carried carry_argument(SplitQuery *query, WordList *words, const WindowFunc *call, int place)
{
    return carry(query->main, words, compile_expression(query->main, list_nth(call->args, place)));
}

static void compile_function(SplitQuery *query, WordList *words, const WindowFunc *call,
                             SplitOutput *output)
{
    WindowFunction wanted = {kind_of(call), window_of(query, call)};

    read_argument(call, &wanted.argument);

    WindowFunction *function = add_function(query, wanted);

    if (wanted.kind < WINDOW_LAG) {
        output->carried = carried_in(CARRIED_WORDS, operand_of(call->wintype, NO_STEP));
        output->carried.low = add_move(query, function, NO_WORD, 0);
        return;
    }
    output->carried = move_value(query, function, carry_argument(query, words, call, 0));
    if (list_length(call->args) < 3)
        return;
    output->otherwise = palloc0(sizeof *output->otherwise);
    output->otherwise->carried = keep_value(query, carry_argument(query, words, call, 2));
    output->missing_word = add_move(query, add_function(query, wanted), NO_WORD, 1);
}

/* Only these can be folded in any order, and only some of them taken out again as a frame moves. */
static bool may_accumulate(const Window *window, const Accumulator *accumulator)
{
    if (accumulator->kind == ACCUMULATE_COUNT || accumulator->kind == ACCUMULATE_SUM)
        return true;
    return window->start.kind == BOUND_PARTITION;
}

/* A NULL input becomes the word that changes nothing. */
static void carry_inputs(Builder *main, WordList *words, const Accumulator *accumulator,
                         int *inputs)
{
    StepId value = accumulator->value;

    if (accumulator->kind == ACCUMULATE_COUNT) {
        inputs[0] =
            value == NO_STEP
                ? NO_WORD
                : add_word(main, words, emit_not(main, emit_unary(main, OP_IS_NULL, value)));
    } else if (accumulator->kind == ACCUMULATE_DECIMAL_SUM) {
        inputs[0] = add_word_or(main, words, emit_unary(main, OP_LOW, value), 0);
        inputs[1] = add_word_or(main, words, emit_unary(main, OP_HIGH, value), 0);
    } else if (accumulator->kind == ACCUMULATE_ARG_MIN) {
        inputs[1] = add_word(main, words, emit_unary(main, OP_IS_NULL, value));
        inputs[0] = words->count;
        for (int i = 0; i < accumulator->words; i++) {
            words->sealed = words->count;
            add_word(main, words, main->program.sink.words[accumulator->first + i]);
        }
    } else {
        inputs[0] = add_word_or(main, words, value, accumulator_initial_word(accumulator, 0));
    }
}

/* The window's states take the place of the builder's sink while they are compiled. */
static void compile_aggregates(SplitQuery *query, WordList *words, Window *window, int place)
{
    Builder *builder = query->windows->totals ? query->windows->totals : query->main;
    List *aggregates = NIL;
    ListCell *cell;

    builder->program.sink = window->states;
    builder->folds_in_order = builder == query->main;
    foreach (cell, query->compilation.plan->outputs) {
        const WindowFunc *call = lfirst(cell);
        SplitOutput *output = &query->outputs[foreach_current_index(cell)];

        if (!IsA(call, WindowFunc) || !call->winagg || window_of(query, call) != place)
            continue;
        output->aggregate = aggregate_create(builder, window_call_as_aggregate(call));
        if (output->aggregate->definition->methods == &extreme_methods &&
            encoding_shape(output->aggregate->inputs[0].encoding) == SHAPE_TEXT)
            refuse(builder, "a split plan cannot compare text within a window");
        aggregate_accumulate(builder, output->aggregate);
        aggregates = lappend(aggregates, output->aggregate);
    }
    window->states = builder->program.sink;
    window->state_base = add_result_words(query, window->states.record_words);
    foreach (cell, aggregates)
        ((Aggregate *)lfirst(cell))->base = window->state_base;
    for (int i = 0; i < window->states.accumulator_count; i++) {
        const Accumulator *accumulator = &window->states.accumulators[i];

        if (!may_accumulate(window, accumulator))
            refuse(builder, "a split plan cannot move the frame of one of its window aggregates");
        else if (builder == query->main)
            carry_inputs(builder, words, accumulator, window->inputs[i]);
    }
}

/* The greatest value of a ranking function that the condition lets through, or 0 if it is unknown.
 */
static int64 rank_limit_of(const OpExpr *condition, const WindowFunc **call)
{
    if (!is_opclause(condition) || list_length(condition->args) != 2)
        return 0;
    if (!IsA(linitial(condition->args), WindowFunc))
        condition = commuted(condition);

    Oid function = condition ? condition->opfuncid : InvalidOid;
    bool is_strict = function == F_INT8LT || function == F_INT84LT || function == F_INT82LT;
    bool is_inclusive = function == F_INT8LE || function == F_INT84LE || function == F_INT82LE;
    int64 bound;

    if (!(is_strict || is_inclusive) || !IsA(linitial(condition->args), WindowFunc) ||
        !read_integer(lsecond(condition->args), &bound))
        return 0;
    *call = linitial(condition->args);
    return Max(Max(bound, 1) - is_strict, 1);
}

/* A rank depends only on the rows before it, so the sort may drop those that rank too low. */
static void limit_partitions(SplitQuery *query)
{
    const WindowProgram *program = query->windows;
    const Window *window = linitial(program->windows);
    Sink *sink = &query->main->program.sink;
    ListCell *cell;

    if (list_length(program->windows) > 1 || window->states.accumulator_count > 0)
        return;
    foreach (cell, program->functions) {
        if (((WindowFunction *)lfirst(cell))->kind > WINDOW_CURRENT_VALUE)
            return;
    }
    foreach (cell, query->compilation.plan->having) {
        const WindowFunc *call;
        int64 limit = rank_limit_of(lfirst(cell), &call);

        if (limit == 0 || (sink->limit > 0 && sink->limit <= limit))
            continue;
        sink->limit = limit;
        sink->partition_words = window->partition_words;
        sink->peer_words =
            kind_of(call) == WINDOW_ROW_NUMBER ? sink->key_words : window->peer_words;
        sink->ranks_densely = kind_of(call) == WINDOW_DENSE_RANK;
    }
}

void compile_windows(SplitQuery *query, WordList *words, const List *key_ends)
{
    const SplitPlan *plan = query->compilation.plan;
    WindowProgram *program = query->windows = palloc0(sizeof *program);
    int key_words = words->count;
    ListCell *cell;

    program->layout.terminal = TERMINAL_ROWS;
    program->totals = plan->terminal == TERMINAL_TOP_K ? builder_clone(query->main) : NULL;
    foreach (cell, program->totals ? list_make1(linitial(plan->windows)) : plan->windows)
        program->windows = lappend(program->windows, create_window(lfirst(cell), key_ends));
    foreach (cell, program->windows)
        compile_aggregates(query, words, lfirst(cell), foreach_current_index(cell));
    foreach (cell, plan->outputs) {
        int place = foreach_current_index(cell);

        if (!IsA(lfirst(cell), WindowFunc))
            query->outputs[place].carried =
                keep_value(query, carry_output(query->main, words, place));
        else if (!query->outputs[place].aggregate)
            compile_function(query, words, lfirst(cell), &query->outputs[place]);
    }
    start_row_sink(query, words, key_words);
    if (!program->totals)
        limit_partitions(query);
    query->joined = &program->layout;
}
