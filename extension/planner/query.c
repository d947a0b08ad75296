/*
 * Compiles a split plan's keys and outputs into sinks, the last part of a program: normalized keys
 * for sorting and top-k, group keys and accumulators for aggregation, and further programs for
 * DISTINCT aggregates and for pushing HAVING and LIMIT down.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"

#include "planner/window_functions.h"

static int place_in(const List *expressions, const Expr *expression)
{
    ListCell *cell;

    foreach (cell, expressions) {
        if (equal(lfirst(cell), expression))
            return foreach_current_index(cell);
    }
    return -1;
}

static void note_refusal(SplitQuery *query, bool was_refused, int output)
{
    if (query->compilation.refusal && !was_refused)
        query->refused_output = output;
}

/*
 * A full sort follows its first key's direction. That key is then stored as it is, and its word
 * serves as the output too.
 */
static bool sorts_downwards(const Compilation *compilation)
{
    const SplitPlan *plan = compilation->plan;
    ListCell *expression;
    ListCell *clause;

    if (plan->terminal != TERMINAL_SORTED_RUNS || plan->windows || compilation->limit != NO_LIMIT)
        return false;
    forboth (expression, plan->keys.expressions, clause, plan->keys.clauses) {
        Ordering ordering = ordering_of(lfirst(clause), lfirst(expression));

        if ((clause == list_head(plan->keys.clauses) && !ordering_descends(ordering)) ||
            !reverse_ordering(&ordering))
            return false;
    }
    return plan->keys.clauses != NIL;
}

/* Returns the number of words before each key, and after the last. */
static List *add_sort_keys(Builder *builder, WordList *words, const KeyList *keys, bool descends)
{
    List *ends = list_make1_int(0);
    ListCell *expression;
    ListCell *clause;

    forboth (expression, keys->expressions, clause, keys->clauses) {
        Operand key = compile_expression(builder, lfirst(expression));
        Ordering ordering = ordering_of(lfirst(clause), lfirst(expression));

        if (descends)
            reverse_ordering(&ordering);
        if (builder->compilation->limit != NO_LIMIT && needs_rank(builder, key, ordering))
            rank_contenders(builder, key, ordering, words);
        add_order(builder, words, key, ordering);
        ends = lappend_int(ends, words->count);
    }
    return ends;
}

Carried carry_output(Builder *builder, WordList *words, int place)
{
    const SplitPlan *plan = builder->compilation->plan;
    Var *output = list_nth(plan->outputs, place);

    if (IsA(output, Var) && list_member_int(plan->fetched, output->varattno))
        return carry_position(builder, words, output);

    Operand operand = compile_expression(builder, (Expr *)output);

    return plan->union_columns
               ? carry_like(builder, words, operand, list_nth(plan->union_columns, place))
               : carry(builder, words, operand);
}

void start_row_sink(SplitQuery *query, const WordList *words, int key_words)
{
    int64 limit = query->compilation.limit;

    start_sink(query->main,
               query->compilation.plan->terminal == TERMINAL_ROWS ? TERMINAL_ROWS
               : limit == NO_LIMIT                                ? TERMINAL_SORTED_RUNS
                                                                  : TERMINAL_TOP_K,
               words, key_words);
    if (limit != NO_LIMIT)
        limit_sink(query->main, limit);
    query->joined = &query->main->program.sink;
}

static void compile_rows(SplitQuery *query)
{
    const SplitPlan *plan = query->compilation.plan;
    WordList words = {0};
    bool descends = sorts_downwards(&query->compilation);
    List *key_ends = add_sort_keys(query->main, &words, &plan->keys, descends);

    if (plan->terminal != TERMINAL_ROWS)
        add_heap_order(query->main, &words, descends);
    if (plan->windows)
        return compile_windows(query, &words, key_ends);

    int key_words = words.count;

    for (int place = 0; place < list_length(plan->outputs); place++) {
        bool was_refused = query->compilation.refusal;

        query->outputs[place].carried = carry_output(query->main, &words, place);
        note_refusal(query, was_refused, place);
    }
    start_row_sink(query, &words, key_words);
    query->main->program.sink.descends = descends;
}

/* Keys may share words, as x and x::int8 do. */
static void add_key_of_sets(SplitQuery *query, WordList *key, const WordList *own, int place)
{
    for (int i = 0; i < own->count; i++) {
        int word = add_word(query->main, key, own->steps[i]);

        key->interned[word] = own->interned[i];
        query->keys_of_word[word] |= (uint64)1 << place;
    }
}

/* The arms leave this word 0, and the roll-up fills it in. */
static void add_set_word(SplitQuery *query, WordList *key)
{
    ListCell *cell;

    key->sealed = key->count;

    int word = add_word(query->main, key, emit_word(query->main, 0));

    key->sealed = 0;
    foreach (cell, query->compilation.plan->output_keys) {
        query->outputs[foreach_current_index(cell)].keys = lfirst(cell);
        query->outputs[foreach_current_index(cell)].set_word = word;
    }
}

static void add_group_keys(SplitQuery *query, WordList *key)
{
    const SplitPlan *plan = query->compilation.plan;
    Builder *main = query->main;
    ListCell *cell;
    ListCell *clause;

    if (plan->grouping_sets)
        query->keys_of_word = palloc0(MAX_SINK_WORDS * sizeof *query->keys_of_word);
    forboth (cell, plan->keys.expressions, clause, plan->keys.clauses) {
        bool was_refused = query->compilation.refusal;
        WordList own = {0};

        add_group_key(main, plan->grouping_sets ? &own : key,
                      compile_expression(main, lfirst(cell)), lfirst(clause),
                      exprCollation(lfirst(cell)));
        add_key_of_sets(query, key, &own, foreach_current_index(cell));
        note_refusal(query, was_refused, place_in(plan->outputs, lfirst(cell)));
    }
    if (plan->grouping_sets)
        add_set_word(query, key);
}

/*
 * An output that the key's words do not determine, such as 1.0 against 1.00, is taken from the
 * group's first row by an arg-min on heap order. PostgreSQL's hash aggregation shows the same row.
 * DISTINCT ON takes its other columns in the same way, with its own order ahead of the heap's.
 */
static void compile_group_keys(SplitQuery *query)
{
    const SplitPlan *plan = query->compilation.plan;
    Builder *main = query->main;
    WordList key = {0};
    WordList first_row = {0};
    List *from_first_row = NIL;
    ListCell *cell;
    ListCell *clause;

    add_group_keys(query, &key);
    forboth (cell, plan->row_order.expressions, clause, plan->row_order.clauses)
        add_order(main, &first_row, compile_expression(main, lfirst(cell)),
                  ordering_of(lfirst(clause), lfirst(cell)));
    add_heap_order(main, &first_row, false);

    int order_words = first_row.count;
    int key_words = key.count;

    foreach (cell, plan->outputs) {
        Expr *expression = lfirst(cell);
        Carried *carried = &query->outputs[foreach_current_index(cell)].carried;
        int place = place_in(plan->keys.expressions, expression);

        query->outputs[foreach_current_index(cell)].is_grouping = IsA(expression, GroupingFunc);
        if (IsA(expression, Aggref) || IsA(expression, GroupingFunc))
            continue;

        Operand operand = compile_expression(main, expression);

        if (place >= 0 && equal_means_same(operand, list_nth(plan->keys.clauses, place),
                                           exprCollation((Node *)expression))) {
            *carried = carry(main, &key, operand);
        } else {
            *carried = carry_one_row(main, &first_row, expression, operand);
            from_first_row = lappend(from_first_row, carried);
        }
    }
    /* The set's word must be the last. */
    if (plan->grouping_sets && key.count > key_words)
        refuse(main, "a key of its grouping sets cannot be returned as it is stored; write a query "
                     "for each set");
    start_sink(main, plan->terminal, &key, key.count);

    int offset =
        from_first_row ? add_arg_min(main, emit_word(main, 0), &first_row, order_words) : 0;

    foreach (cell, from_first_row)
        *(Carried *)lfirst(cell) = carried_at(*(Carried *)lfirst(cell), offset);
}

/* Starts a program that reads records and groups them by the same key as `main`. */
static Builder *group_records_like(const Builder *main)
{
    Builder *builder = builder_create(main->compilation, RECORD_SIDE);
    WordList key = sink_key(main);

    for (int i = 0; i < key.count; i++)
        key.steps[i] = emit_copied_word(builder, i, key.interned[i]);
    start_sink(builder, key.count ? TERMINAL_KEYED_GROUPS : TERMINAL_TOTALS, &key, key.count);
    return builder;
}

/* The set's sink takes the main one's place while it is compiled. */
static DistinctSet *create_distinct_set(Builder *main, const Aggregate *aggregate)
{
    DistinctSet *set = palloc0(sizeof *set);
    Sink *main_sink = memcpy(palloc(sizeof(Sink)), &main->program.sink, sizeof(Sink));
    Builder *totals = set->totals = group_records_like(main);
    const SortGroupClause *clause = linitial(aggregate->call->aggdistinct);
    Oid collation = aggregate->call->inputcollid;
    Operand input = aggregate->inputs[0];
    WordList words = sink_key(main);
    Carried carried = {.null = NO_WORD};
    bool counts = aggregate->definition->kind == KIND_COUNT;
    bool is_key = equal_means_same(input, clause, collation);

    /* A grouping set may drop a key that is also the argument. */
    words.sealed = main->compilation->plan->grouping_sets ? words.count : 0;
    add_group_key(main, &words, input, clause, collation);
    if (counts)
        carried.null = add_null_word(main, &words, input.step);
    else if (is_key)
        carried = carry(main, &words, input);
    start_sink(main, TERMINAL_KEYED_GROUPS, &words, words.count);
    if (!counts && !is_key) {
        words.count = words.sealed = 0;
        add_heap_order(main, &words, false);

        int order_words = words.count;

        carried = carry(main, &words, input);
        carried = carried_at(carried, add_arg_min(main, emit_word(main, 0), &words, order_words));
    }
    set->pairs = main->program.sink;
    main->program.sink = *main_sink;
    pfree(main_sink);
    set->input =
        counts ? operand_of(INT8OID, emit_word(totals, 0)) : carried_operand(totals, &carried);
    if (counts && carried.null != NO_WORD)
        set->input.step = emit_unless(totals, emit_record_word(totals, carried.null), STATE_NULL,
                                      set->input.step);
    return set;
}

/* A count can use another aggregate's set, but not the reverse: its own keeps no values. */
static void add_distinct(SplitQuery *query, Aggregate *aggregate)
{
    DistinctSet *set = NULL;
    ListCell *cell;

    foreach (cell, query->distinct_sets) {
        const Aggregate *other = linitial(((DistinctSet *)lfirst(cell))->aggregates);

        if (equal(other->call->args, aggregate->call->args) &&
            equal(other->call->aggfilter, aggregate->call->aggfilter) &&
            (aggregate->definition->kind == KIND_COUNT || other->definition->kind != KIND_COUNT))
            set = lfirst(cell);
    }
    if (!set) {
        set = create_distinct_set(query->main, aggregate);
        query->distinct_sets = lappend(query->distinct_sets, set);
    }
    set->aggregates = lappend(set->aggregates, aggregate);
    aggregate->inputs[0] = set->input;
    aggregate_accumulate(set->totals, aggregate);
}

static Aggregate *compile_aggregate(SplitQuery *query, const Aggref *call)
{
    Aggregate *aggregate = aggregate_create(query->main, call);
    const AggregateDefinition *definition = aggregate->definition;

    if (definition->methods == &collected_methods)
        query->collected_sets = add_collected_call(query->main, query->collected_sets, aggregate);
    else if (definition->kind == KIND_MEDIAN)
        query->percentile_sets = add_percentile(query->main, query->percentile_sets, aggregate);
    else if (call->aggdistinct && !definition->methods->ignores_repeats)
        add_distinct(query, aggregate);
    else
        aggregate_accumulate(query->main, aggregate);
    return aggregate;
}

static void begin_part(Builder *joined, List *aggregates)
{
    ListCell *cell;

    foreach (cell, aggregates)
        ((Aggregate *)lfirst(cell))->base =
            joined->program.sink.record_words - joined->program.sink.key_words;
}

/* The other parts leave these words negative, so a merge by maximum keeps the string's number. */
static void add_serialized_part(Builder *joined, List *aggregates)
{
    Accumulator result = {.kind = ACCUMULATE_MAX, .words = 1};

    begin_part(joined, aggregates);
    for (int i = 0; i < list_length(aggregates); i++)
        joined->program.sink.interned[append_accumulator(joined, result)] = true;
}

/* Lays out the joined record, and tells each aggregate where its part begins. */
static void join_parts(SplitQuery *query)
{
    ListCell *cell;

    query->joined = &query->main->program.sink;
    if (!has_parts(query))
        return;

    Builder *joined = builder_clone(query->main);

    query->joined = &joined->program.sink;
    foreach (cell, query->distinct_sets) {
        const DistinctSet *set = lfirst(cell);
        const Sink *part = &set->totals->program.sink;

        begin_part(joined, set->aggregates);
        for (int i = 0; i < part->accumulator_count; i++) {
            Accumulator accumulator = part->accumulators[i];

            accumulator.value = NO_STEP; /* the step is another program's; this one only merges */
            append_accumulator(joined, accumulator);
        }
    }
    foreach (cell, query->percentile_sets)
        add_serialized_part(joined, ((PercentileSet *)lfirst(cell))->aggregates);
    foreach (cell, query->collected_sets) {
        finish_collected_set(query->main, lfirst(cell));
        add_serialized_part(joined, ((CollectedSet *)lfirst(cell))->aggregates);
    }
}

static void compile_groups(SplitQuery *query)
{
    ListCell *cell;

    compile_group_keys(query);
    foreach (cell, query->compilation.plan->outputs) {
        bool was_refused = query->compilation.refusal;

        if (IsA(lfirst(cell), Aggref) && !was_refused)
            query->outputs[foreach_current_index(cell)].aggregate =
                compile_aggregate(query, lfirst(cell));
        note_refusal(query, was_refused, foreach_current_index(cell));
    }
    join_parts(query);
}

SplitQuery *compile_query(Compilation compilation)
{
    SplitQuery *query = palloc(sizeof *query);
    const SplitPlan *plan = compilation.plan;

    *query = (SplitQuery){.compilation = compilation, .refused_output = -1};
    query->main = builder_create(&query->compilation, PROBE_SIDE);
    query->outputs = palloc0(list_length(plan->outputs) * sizeof *query->outputs);
    compile_sides(query->main);
    if (terminal_has_groups(plan->terminal))
        compile_groups(query);
    else
        compile_rows(query);
    return query;
}

static void name_outputs(const SplitQuery *query, Builder *builder)
{
    const SplitPlan *plan = query->compilation.plan;
    List *readers = list_concat_copy(plan->having, plan->group_order.expressions);
    ListCell *cell;

    foreach (cell, plan->outputs) {
        if (!expression_contains((Node *)readers, lfirst(cell)))
            continue;

        const SplitOutput *output = &query->outputs[foreach_current_index(cell)];
        KnownOperand *known = palloc(sizeof *known);

        known->expression = lfirst(cell);
        known->operand = output_operand(builder, output);
        if (known->operand.step != NO_STEP)
            builder->known = lappend(builder->known, known);
    }
}

/* Tests and clears the refusal: the nodes above apply whatever the prefilter cannot compile. */
static bool compiled(Compilation *compilation)
{
    bool succeeded = !compilation->refusal;

    compilation->refusal = NULL;
    return succeeded;
}

/* Under grouping sets a key cannot be computed from another, since either may be NULL alone. */
static bool keys_are_independent(const List *keys)
{
    ListCell *key;
    ListCell *other;

    foreach (key, keys) {
        if (!expression_sides(lfirst(key)))
            return false;
        foreach (other, keys) {
            if (key != other && expression_contains(lfirst(key), lfirst(other)))
                return false;
        }
    }
    return true;
}

Builder *compile_prefilter(SplitQuery *query)
{
    Compilation *compilation = &query->compilation;
    int64 limit = compilation->limit;
    const SplitPlan *plan = compilation->plan;
    Builder *builder = builder_create(compilation, RECORD_SIDE);
    WordList words = {0};
    ListCell *cell;
    ListCell *clause;

    if (plan->grouping_sets && !keys_are_independent(plan->keys.expressions))
        return NULL;
    name_outputs(query, builder);
    foreach (cell, plan->having) {
        StepId condition = compile_expression(builder, lfirst(cell)).step;

        if (compiled(compilation))
            add_filter(builder, condition);
        else
            limit = NO_LIMIT;
    }
    forboth (cell, plan->group_order.expressions, clause, plan->group_order.clauses) {
        int known_words = words.count;

        add_order(builder, &words, compile_expression(builder, lfirst(cell)),
                  ordering_of(lfirst(clause), lfirst(cell)));
        if (compiled(compilation) && limit != NO_LIMIT)
            continue;
        words.count = known_words;
        break;
    }

    int key_words = words.count;

    add_word(builder, &words, emit_position(builder));
    start_sink(builder, key_words ? TERMINAL_TOP_K : TERMINAL_ROWS, &words, key_words);
    if (key_words) {
        builder->program.sink.keep_ties = true;
        limit_sink(builder, limit);
    }
    return compiled(compilation) && builder->program.stage_count ? builder : NULL;
}
