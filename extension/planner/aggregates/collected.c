/* Compiles the rows that a collected aggregate reads, and rewrites its call over them. */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_aggregate.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "port/pg_bitutils.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "compat.h"
#include "planner/aggregates/collected.h"
#include "planner/node_kinds.h"

typedef struct Collection {
    Builder *main;
    CollectedSet *set;
    StepId passes; /* the FILTER */
    Operand last_input;
} Collection;

const AggregateMethods collected_methods = {EVERY_CLASS, NULL, finish_serialized};

static bool is_volatile(Oid function)
{
    return OidIsValid(function) && func_volatile(function) == PROVOLATILE_VOLATILE;
}

static bool has_volatile_step(Oid aggregate)
{
    HeapTuple tuple = SearchSysCache1(AGGFNOID, ObjectIdGetDatum(aggregate));

    if (!HeapTupleIsValid(tuple))
        elog(ERROR, "cache lookup failed for aggregate %u", aggregate);

    Form_pg_aggregate definition = (Form_pg_aggregate)GETSTRUCT(tuple);
    bool found = is_volatile(definition->aggtransfn) || is_volatile(definition->aggfinalfn);

    ReleaseSysCache(tuple);
    return found;
}

/* Whether the backend can raise no error for a group. The arms' errors lead to the rerun. */
static bool cannot_fail(const Aggref *call)
{
    Oid function = call->aggfnoid;
    ListCell *cell;

    foreach (cell, call->args) {
        if (list_length(pull_var_clause(lfirst(cell), PVC_INCLUDE_PLACEHOLDERS)) > 1)
            return false;
    }
    return function == F_STRING_AGG_TEXT_TEXT || function == F_ARRAY_AGG_ANYNONARRAY ||
           function == F_MODE;
}

const char *collection_refusal(const Aggref *call, bool stops_early)
{
    if (aggregate_definition(call)->methods != &collected_methods)
        return NULL;
    if (has_volatile_step(call->aggfnoid))
        return "it is made of a volatile function; declare that IMMUTABLE or STABLE, if it is";
    if (stops_early && !cannot_fail(call))
        return "it could fail in a group past the LIMIT; choose the groups in a subquery first";
    return NULL;
}

bool collects_distinct_rows(const Aggref *call)
{
    return call->aggdistinct || call->aggfnoid == F_MODE;
}

static Node *add_input(Collection *collection, Expr *expression, Operand operand)
{
    CollectedSet *set = collection->set;
    Carried carried = carry(collection->main, &set->words, operand);
    Node *node = (Node *)expression;

    collection->last_input = operand;
    set->inputs = lappend(set->inputs, memcpy(palloc(sizeof carried), &carried, sizeof carried));
    return (Node *)makeVar(OUTER_VAR, (AttrNumber)list_length(set->inputs), exprType(node),
                           exprTypmod(node), exprCollation(node), 0);
}

/* The arms compute an argument, but for the calls in it that span tables, which they may lack. */
static Node *carry_operands(Node *node, Collection *collection)
{
    Builder *main = collection->main;
    unsigned sides = expression_sides(node);

    if (!node || IsA(node, List) || IsA(node, TargetEntry) ||
        (pg_popcount32(sides) > 1 && needs_only_operand_values(node)))
        return expression_tree_mutator(node, carry_operands, collection);
    if (!sides)
        return node;

    Operand operand = compile_expression(main, (Expr *)node);

    operand.step = emit_select(main, collection->passes, operand.step,
                               operand_absent(main, operand, STATE_NULL).step);
    return add_input(collection, (Expr *)node, operand);
}

/* The ORDER BY as pairs of key and clause, if the arms can apply it. Text would need ranks. */
static List *order_in_arms(const Aggref *call)
{
    List *order = NIL;
    ListCell *cell;

    if (call->aggkind != AGGKIND_NORMAL || call->aggdistinct)
        return NIL;
    foreach (cell, call->aggorder) {
        SortGroupClause *clause = copyObject(lfirst_node(SortGroupClause, cell));
        Expr *key = get_sortgroupclause_tle(clause, call->args)->expr;

        if (!IsA(key, Var) ||
            encoding_shape(column_request_for(key, false).encoding) == SHAPE_TEXT ||
            clause->sortop >= FirstGenbkiObjectId)
            return NIL;
        clause->tleSortGroupRef = 0;
        order = lappend(order, list_make2(key, clause));
    }
    return order;
}

/* Any order of the groups will do, but strings' numbers do not last through a spill. */
static void add_group_order(Builder *main, WordList *words)
{
    const Sink *groups = &main->program.sink;

    for (int word = 0; word < groups->key_words; word++) {
        StepId step = groups->words[word];

        if (!groups->interned[word])
            add_word(main, words, step);
        else if (interned_text(main, step) != NO_STEP)
            add_word_or(main, words, emit_unary(main, OP_TEXT_HASH, interned_text(main, step)),
                        INT64_MIN);
    }
}

static CollectedSet *create_set(Builder *main, List *order, bool is_distinct)
{
    CollectedSet *set = palloc0(sizeof *set);
    const Sink *groups = &main->program.sink;
    ListCell *cell;

    add_group_order(main, &set->words);
    set->group_words = set->words.count;
    set->order = order;
    foreach (cell, order) {
        Expr *key = linitial((List *)lfirst(cell));

        add_order(main, &set->words, compile_expression(main, key),
                  ordering_of(lsecond((List *)lfirst(cell)), key));
    }
    if (is_distinct) {
        /* The sorter fills in this word. */
        set->words.sealed = set->words.count;
        add_word(main, &set->words, emit_word(main, 0));
        set->words.sealed = set->words.count;
        set->sorter = builder_create(main->compilation, RECORD_SIDE);
    } else {
        add_heap_order(main, &set->words, false);
    }
    set->order_words = set->words.count;
    for (int word = 0; word < groups->key_words; word++) {
        set->key_places[word] = add_word(main, &set->words, groups->words[word]);
        set->words.interned[set->key_places[word]] = groups->interned[word];
    }
    return set;
}

static CollectedSet *set_for(Builder *main, const List *sets, const Aggref *call)
{
    List *order = order_in_arms(call);
    ListCell *cell;

    foreach (cell, collects_distinct_rows(call) ? NIL : sets) {
        CollectedSet *set = lfirst(cell);

        if (!set->sorter && equal(set->order, order))
            return set;
    }
    return create_set(main, order, collects_distinct_rows(call));
}

static Aggref *call_over_inputs(Collection *collection, const Aggref *original)
{
    Builder *main = collection->main;
    Aggref *call = memcpy(palloc(sizeof *call), original, sizeof *call);
    int guard_count = list_length(main->guards);

    if (collection->set->order) {
        call->aggorder = NIL;
        call->args = list_truncate(list_copy(call->args), list_length(call->aggargtypes));
    }
    call->aggdirectargs = (List *)carry_operands((Node *)call->aggdirectargs, collection);
    if (call->aggfilter) {
        Operand filter = compile_expression(main, call->aggfilter);

        call->aggfilter = (Expr *)add_input(collection, call->aggfilter, filter);
        collection->passes = filter.step;
        push_guard(main, GUARD_TRUE, filter.step);
    }
    call->args = (List *)carry_operands((Node *)call->args, collection);
    pop_guards(main, guard_count);
    call->aggno = call->aggtransno = list_length(collection->set->calls);
    forget_presorted_input(call);
    return call;
}

/* Counts are right only if equal values are one row. Otherwise mode must get every row. */
static bool counts_values(const Aggref *call, Operand input)
{
    const TargetEntry *argument = linitial(call->args);

    return IsA(argument->expr, Var) &&
           equal_means_same(input, linitial(call->aggorder), exprCollation((Node *)argument->expr));
}

static void compile_sorter(Builder *main, CollectedSet *set, StepId counted)
{
    Builder *sorter = set->sorter;
    Sink *groups = memcpy(palloc(sizeof *groups), &main->program.sink, sizeof *groups);
    WordList words = set->words;

    start_sink(main, TERMINAL_KEYED_GROUPS, &words, words.count);
    for (int word = 0; word < words.count; word++)
        words.steps[word] = emit_copied_word(sorter, word, words.interned[word]);
    if (counted != NO_STEP)
        words.steps[set->group_words] = emit_reversed(
            sorter,
            emit_record_word(sorter, add_simple_accumulator(main, ACCUMULATE_COUNT, counted)));
    start_sink(sorter, TERMINAL_SORTED_RUNS, &words, set->order_words);
    set->rows = main->program.sink;
    main->program.sink = *groups;
    pfree(groups);
}

List *add_collected_call(Builder *main, List *sets, Aggregate *aggregate)
{
    CollectedSet *set = set_for(main, sets, aggregate->call);
    Collection collection = {main, set, emit_word(main, 1)};
    Aggref *call = call_over_inputs(&collection, aggregate->call);

    if (call->aggfnoid == F_MODE) {
        set->keeps_most_frequent = counts_values(call, collection.last_input);
        if (!set->keeps_most_frequent) {
            collection.set = set = create_set(main, NIL, false);
            collection.passes = emit_word(main, 1);
            call = call_over_inputs(&collection, aggregate->call);
        }
    }
    if (set->sorter)
        compile_sorter(main, set,
                       set->keeps_most_frequent ? emit_presence(main, collection.last_input.step)
                                                : NO_STEP);
    aggregate->count = NO_WORD;
    aggregate->words[0] = main->program.sink.key_words + list_length(set->aggregates);
    set->aggregates = lappend(set->aggregates, aggregate);
    set->calls = lappend(set->calls, call);
    return list_append_unique_ptr(sets, set);
}

void finish_collected_set(Builder *main, CollectedSet *set)
{
    if (set->sorter)
        return;

    Builder *scratch = builder_clone(main);

    start_sink(scratch, TERMINAL_SORTED_RUNS, &set->words, set->order_words);
    set->rows = scratch->program.sink;
    pfree(scratch);
}
