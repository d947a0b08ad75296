/*
 * Encodes values as a record's words: payloads, group keys and normalized sort keys. A sink's words
 * are never NULL, so a nullable value gets a flag word. A key that runs against the sink's
 * direction has its bits inverted.
 */
#include "postgres.h"

#include <assert.h>

#include "access/transam.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "planner/compile/words.h"

Ordering ordering_of(const SortGroupClause *clause, Expr *expression)
{
    return (Ordering){clause->sortop, exprCollation((Node *)expression), clause->nulls_first};
}

int add_word(Builder *builder, WordList *words, StepId step)
{
    for (int i = words->sealed; i < words->count; i++) {
        if (words->steps[i] == step)
            return i;
    }
    if (words->count == MAX_SINK_WORDS) {
        refuse_wide_result(builder);
        return 0;
    }
    words->steps[words->count] = step;
    words->interned[words->count] = false;
    return words->count++;
}

int add_word_or(Builder *builder, WordList *words, StepId step, int64 if_null)
{
    return add_word(builder, words, emit_with(builder, OP_COALESCE, step, if_null));
}

int add_null_word(Builder *builder, WordList *words, StepId value)
{
    return may_be_null(builder, value)
               ? add_word(builder, words, emit_unary(builder, OP_IS_NULL, value))
               : NO_WORD;
}

void start_sink(Builder *builder, Terminal terminal, const WordList *words, int key_words)
{
    Sink *sink = &builder->program.sink;

    assert(key_words <= words->count);
    *sink = (Sink){.terminal = terminal,
                   .key_words = key_words,
                   .record_words = terminal_has_groups(terminal) ? key_words : 0};
    for (int i = 0; i < words->count; i++)
        add_sink_word(builder, words->steps[i], words->interned[i]);
}

void limit_sink(Builder *builder, int64 limit)
{
    builder->program.sink.limit = Max(limit, 1);
    add_stage(builder, (Stage){.kind = STAGE_BOUNDARY, .value = builder->program.sink.words[0]});
}

WordList sink_key(const Builder *builder)
{
    const Sink *sink = &builder->program.sink;
    WordList key = {.count = sink->key_words};

    memcpy(key.steps, sink->words, key.count * sizeof *key.steps);
    memcpy(key.interned, sink->interned, key.count * sizeof *key.interned);
    return key;
}

StepId emit_copied_word(Builder *builder, int word, bool interned)
{
    if (!interned)
        return emit_record_word(builder, word);
    return emit_with(builder, OP_COALESCE,
                     emit_unary(builder, OP_INTERN, emit_record_text(builder, word)), NOT_FOUND);
}

StepId interned_text(const Builder *builder, StepId number)
{
    const Step *step = step_at(builder, number);

    if (step->operation == OP_COALESCE)
        step = step_at(builder, step->a);
    return step->operation == OP_INTERN ? step->a : NO_STEP;
}

Carried carried_in(CarriedForm form, Operand operand)
{
    Carried carried = {
        .form = form, .operand = operand, .high = NO_WORD, .dscale = NO_WORD, .null = NO_WORD};

    get_typlenbyval(operand.type, &carried.type_length, &carried.by_value);
    return carried;
}

/* The branches of a UNION ALL must store text alike. */
static TableSource *table_for_result(const Builder *builder, StepId text)
{
    const Compilation *compilation = builder->compilation;
    const Step *step = step_at(builder, text);

    if (step->operation != OP_TEXT_AT || compilation->plan->union_columns)
        return NULL;

    TableSource *table = table_source(compilation, step->table);

    if (table->kind == TABLE_CHILD_TEXT)
        return compilation->outlived_by_children ? table : NULL;
    if (compilation->is_subquery &&
        (table->kind != TABLE_BUILD_TEXT || (compilation->large_text_sides >> table->side & 1)))
        return NULL;
    return lasting_text_table(builder, text) ? table : NULL;
}

/* A build side's text is numbered already, by a table that lasts as long as the result. */
static Carried carry_text(Builder *builder, WordList *words, Operand text)
{
    TableSource *table = table_for_result(builder, text.step);
    Carried carried = carried_in(table ? CARRIED_IN_TABLE : CARRIED_INTERNED, text);
    StepId number =
        table ? step_at(builder, text.step)->a : emit_unary(builder, OP_INTERN, text.step);

    if (table)
        table->is_in_result = true;
    carried.table = table;
    carried.low = add_word_or(builder, words, number, NOT_FOUND);
    words->interned[carried.low] = !table;
    return carried;
}

Carried carry(Builder *builder, WordList *words, Operand operand)
{
    Shape shape = encoding_shape(operand.encoding);
    StepId low = operand.step;

    if (shape == SHAPE_TEXT)
        return carry_text(builder, words, operand);

    Carried carried = carried_in(CARRIED_WORDS, operand);

    carried.null = add_null_word(builder, words, operand.step);
    if (shape == SHAPE_PAIR) {
        carried.high = add_word_or(builder, words, emit_unary(builder, OP_HIGH, low), 0);
        low = emit_unary(builder, OP_LOW, low);
    } else if (step_at(builder, low)->operation == OP_DATE_TO_TIMESTAMP) {
        /* Unlike microseconds, days span a range small enough for a perfect-hash table. */
        carried.form = CARRIED_DATE;
        low = emit_date_of(builder, low);
    }
    carried.low = add_word_or(builder, words, low, 0);
    if (operand.dscale != NO_STEP)
        carried.dscale = add_word_or(builder, words, operand.dscale, 0);
    return carried;
}

static Operand convert_like(Builder *builder, Operand operand, Expr *like)
{
    Operand wanted =
        operand_for_column(column_request_for(like, builder->compilation->wide), NO_STEP);
    const Step *step = step_at(builder, operand.step);

    if (step->operation == OP_CONSTANT && step->fault)
        return operand_absent(builder, wanted, step->fault);
    if (wanted.class == CLASS_NUMERIC)
        return wanted.encoding == ENCODING_DECIMAL ? to_decimal(builder, operand) : operand;
    if (operand.encoding == wanted.encoding && operand.scale == wanted.scale)
        return operand_with_step(wanted, operand.step);
    refuse(builder,
           "the branches of its UNION ALL differ in a column's length; cast them to one type");
    return operand;
}

static int add_own_word(Builder *builder, WordList *words, StepId step)
{
    words->sealed = words->count;
    return add_word_or(builder, words, step, 0);
}

Carried carry_like(Builder *builder, WordList *words, Operand operand, Expr *like)
{
    operand = convert_like(builder, operand, like);
    words->sealed = words->count;

    Shape shape = encoding_shape(operand.encoding);
    Carried carried = carried_in(CARRIED_WORDS, operand);
    StepId low = operand.step;

    if (shape == SHAPE_TEXT)
        return carry_text(builder, words, operand);
    carried.null = add_own_word(builder, words, emit_unary(builder, OP_IS_NULL, low));
    if (shape == SHAPE_PAIR) {
        carried.high = add_own_word(builder, words, emit_unary(builder, OP_HIGH, low));
        low = emit_unary(builder, OP_LOW, low);
    }
    carried.low = add_own_word(builder, words, low);
    if (operand.dscale != NO_STEP)
        carried.dscale = add_own_word(builder, words, operand.dscale);
    return carried;
}

Carried carry_position(Builder *builder, WordList *words, const Var *column)
{
    Carried carried = carried_in(
        CARRIED_FETCHED, operand_for_column(column_request_for((Expr *)column, true), NO_STEP));

    carried.input = column->varattno;
    carried.low = add_word_or(builder, words, emit_position(builder), NOT_FOUND);
    return carried;
}

Carried carry_one_row(Builder *builder, WordList *words, Expr *expression, Operand operand)
{
    const Compilation *compilation = builder->compilation;

    if (encoding_shape(operand.encoding) == SHAPE_TEXT && !compilation->is_subquery &&
        is_fetchable(compilation->plan, expression))
        return carry_position(builder, words, (Var *)expression);
    return carry(builder, words, operand);
}

static StepId emit_text_in_table(Builder *builder, const Carried *carried)
{
    StepId number = emit_record_word(builder, carried->low);
    int table = 0;

    while (table < list_length(builder->compilation->tables) &&
           (table_source(builder->compilation, table)->kind != TABLE_CHILD_TEXT ||
            table_source(builder->compilation, table)->table.data != carried->table->table.data))
        table++;
    if (table == list_length(builder->compilation->tables))
        table = add_table(builder, (TableSource){TABLE_CHILD_TEXT, carried->table->table});
    number = emit_unless(builder, emit_with(builder, OP_LESS, number, 0), STATE_NULL, number);

    StepId text = emit_lookup(builder, OP_TEXT_AT, table, number);

    builder->states[text] = STATE_NULL;
    return text;
}

Operand carried_operand(Builder *builder, const Carried *carried)
{
    Operand operand = carried->operand;

    if (carried->form == CARRIED_INTERNED)
        return operand_with_step(operand, emit_record_text(builder, carried->low));
    if (carried->form == CARRIED_IN_TABLE && carried->table->table.data)
        return operand_with_step(operand, emit_text_in_table(builder, carried));
    if (carried->form != CARRIED_WORDS && carried->form != CARRIED_DATE)
        return UNSUPPORTED;
    operand.step = emit_record_word(builder, carried->low);
    if (carried->form == CARRIED_DATE)
        operand.step = emit_unary(builder, OP_DATE_TO_TIMESTAMP, operand.step);
    if (carried->high != NO_WORD)
        operand.step =
            emit_binary(builder, OP_PAIR, operand.step, emit_record_word(builder, carried->high));
    if (carried->dscale != NO_WORD)
        operand.dscale = emit_record_word(builder, carried->dscale);
    if (carried->null != NO_WORD)
        operand.step = emit_unless(builder, emit_record_word(builder, carried->null), STATE_NULL,
                                   operand.step);
    return operand;
}

static bool is_built_in(Oid operator_id, const char *name)
{
    return OidIsValid(operator_id) && operator_id < FirstGenbkiObjectId &&
           strcmp(get_opname(operator_id), name) == 0;
}

static bool equality_is_known(Operand operand, const SortGroupClause *clause, Oid collation)
{
    if (!is_built_in(clause->eqop, "="))
        return false;
    if (operand.class == CLASS_OTHER)
        return type_equates_bytes(operand.type);
    return encoding_shape(operand.encoding) != SHAPE_TEXT || collation_equates_bytes(collation);
}

bool equal_means_same(Operand operand, const SortGroupClause *clause, Oid collation)
{
    return equality_is_known(operand, clause, collation) && operand.dscale == NO_STEP &&
           operand.encoding != ENCODING_FLOAT && operand.encoding != ENCODING_DECIMAL &&
           operand.encoding != ENCODING_INTERVAL &&
           (operand.class != CLASS_BPCHAR || operand.encoding == ENCODING_TRIMMED);
}

void add_group_key(Builder *builder, WordList *words, Operand operand,
                   const SortGroupClause *clause, Oid collation)
{
    StepId steps[MAX_KEY_WORDS];
    bool known = equality_is_known(operand, clause, collation);

    if (equal_means_same(operand, clause, collation) ||
        (known && encoding_shape(operand.encoding) == SHAPE_TEXT)) {
        carry(builder, words,
              operand.class == CLASS_BPCHAR ? comparison_form(builder, operand, operand) : operand);
        return;
    }

    int count = known
                    ? emit_order_words(builder, operand, steps)
                    : emit_ordered(builder, operand, (Ordering){clause->sortop, collation}, steps);

    add_null_word(builder, words, operand.step);
    for (int i = 0; i < count; i++)
        add_word_or(builder, words, steps[i], 0);
}

StepId emit_reversed(Builder *builder, StepId word)
{
    return emit_with(builder, OP_BIT_XOR, word, -1);
}

bool needs_rank(Builder *builder, Operand operand, Ordering ordering)
{
    return encoding_shape(operand.encoding) == SHAPE_TEXT && OidIsValid(ordering.sort_operator) &&
           builder->side == PROBE_SIDE &&
           (OidIsValid(ordering.collation) || !type_is_collatable(operand.type));
}

bool ordering_descends(Ordering ordering)
{
    return is_built_in(ordering.sort_operator, ">");
}

bool reverse_ordering(Ordering *ordering)
{
    if (!ordering_descends(*ordering) && !is_built_in(ordering->sort_operator, "<"))
        return false;
    ordering->sort_operator = get_commutator(ordering->sort_operator);
    ordering->nulls_first = !ordering->nulls_first;
    return OidIsValid(ordering->sort_operator);
}

int emit_ordered(Builder *builder, Operand operand, Ordering ordering, StepId *steps)
{
    bool descending = ordering_descends(ordering);
    int count = descending || is_built_in(ordering.sort_operator, "<")
                    ? emit_order_words(builder, operand, steps)
                    : 0;

    for (int i = 0; i < count && descending; i++)
        steps[i] = emit_reversed(builder, steps[i]);
    if (count)
        return count;
    if (needs_rank(builder, operand, ordering)) {
        steps[0] = emit_rank(builder, operand, ordering);
    } else {
        refuse(builder, "only a stock plan can compare values of type %s in this way",
               format_type_be(operand.type));
        steps[0] = emit_word(builder, 0);
    }
    return 1;
}

/* The leading word orders NULL too, so that the top-k boundary can test that word alone. */
void add_order(Builder *builder, WordList *words, Operand operand, Ordering ordering)
{
    StepId steps[MAX_KEY_WORDS];
    int count = emit_ordered(builder, operand, ordering, steps);
    int next = 0;

    if (words->count == 0)
        add_word_or(builder, words, steps[next++], ordering.nulls_first ? INT64_MIN : INT64_MAX);
    if (may_be_null(builder, operand.step)) {
        StepId is_null = emit_unary(builder, OP_IS_NULL, operand.step);

        add_word(builder, words, ordering.nulls_first ? emit_not(builder, is_null) : is_null);
    }
    for (; next < count; next++)
        add_word_or(builder, words, steps[next], 0);
}

void add_heap_order(Builder *builder, WordList *words, bool backward)
{
    const SplitPlan *plan = builder->compilation->plan;

    for (int side = 0; side < list_length(plan->sides); side++) {
        if (hash_join_tests_existence(plan_side(plan, side)->kind))
            continue;

        StepId place = side == PROBE_SIDE ? emit_position(builder) : emit_match(builder, side);

        place = emit_with(builder, OP_COALESCE, place, NOT_FOUND);
        add_word(builder, words, backward ? emit_reversed(builder, place) : place);
    }
}

int add_arg_min(Builder *builder, StepId present, const WordList *words, int order_words)
{
    Sink *sink = &builder->program.sink;
    Accumulator arg_min = {.kind = ACCUMULATE_ARG_MIN,
                           .value = present,
                           .words = words->count,
                           .first = sink->word_count,
                           .order_words = order_words};
    int offset = add_accumulator(builder, arg_min);

    for (int i = 0; i < words->count; i++) {
        add_sink_word(builder, words->steps[i], false);
        sink->interned[offset + i] = words->interned[i];
    }
    return offset;
}

Carried carried_at(Carried carried, int offset)
{
    int *places[] = {&carried.low, &carried.high, &carried.dscale, &carried.null};

    for (size_t i = 0; i < lengthof(places); i++)
        *places[i] += *places[i] == NO_WORD ? 0 : offset;
    return carried;
}
