/* The program of a case. Its constants and join keys come from the data, so that they bite. */
#include <string.h>

#include "host/build_side.h"
#include "host/string_table.h"
#include "host_case.h"
#include "program/scalar.h"
#include "split_fixture.h"

#define PICK(test, choices) (choices)[case_draw(test, COUNT_OF(choices))]
#define CASE_JOINS 3

static bool one_in(HostCase *test, int odds)
{
    return !case_draw(test, odds);
}

static StepId add(HostCase *test, Step step)
{
    Shape shape = operation_signature(step.operation).result;

    step.shape = shape == SHAPE_ANY ? step.shape : shape;
    test->program.steps[test->program.step_count] = step;
    return test->program.step_count++;
}

static Step step_of(Operation operation, StepId a, StepId b)
{
    return (Step){operation, SHAPE_WORD, .a = a, .b = b, .c = NO_STEP, .table = NO_TABLE};
}

static StepId add_plain(HostCase *test, Operation operation, StepId a, StepId b)
{
    return add(test, step_of(operation, a, b));
}

static StepId add_leaf(HostCase *test, Operation operation, Shape shape, int64_t x, unsigned state)
{
    Step step = step_of(operation, NO_STEP, NO_STEP);

    step.shape = shape;
    step.x = x;
    step.fault = state;
    return add(test, step);
}

static StepId add_word(HostCase *test, int64_t word)
{
    return add_leaf(test, OP_CONSTANT, SHAPE_WORD, word, 0);
}

static uint16_t add_table(HostCase *test, ProgramTable table)
{
    test->program.tables[test->program.table_count] = table;
    return test->program.table_count++;
}

/* The steps' values on some row. */
static const Value *sample_row(HostCase *test)
{
    static CaseRow row;

    row.segment = (int)case_draw(test, CASE_SEGMENTS);
    if (test->segments[row.segment].rows)
        row.row = case_draw(test, test->segments[row.segment].rows);
    else
        row.segment = NO_SEGMENT;
    for (int join = 0; join < test->program.join_count; join++)
        row.matches[join] = (int32_t)case_draw(test, records_count(&test->builds[join]) + 1) - 1;
    case_compute(test, &row, test->program.step_count);
    return row.values;
}

static int64_t sample(HostCase *test, StepId step)
{
    return sample_row(test)[step].low;
}

static StepId draw_value(HostCase *test, Shape shape, int depth);
static StepId draw_truth(HostCase *test, int depth);

static StepId draw_build_column(HostCase *test, int join)
{
    const Records *rows = &test->builds[join];
    StepId match = add_leaf(test, OP_MATCH, SHAPE_WORD, join, 0);
    Step step = step_of(OP_BUILD_COLUMN, match, NO_STEP);
    int state_word = one_in(test, 2) ? rows->width - 1 : NO_WORD;

    step.table = add_table(
        test, build_column(rows, rows->width - 2, NO_WORD, state_word, test->memory, NULL));
    return one_in(test, 5) ? match : add(test, step);
}

static StepId add_column(HostCase *test, int column, Shape shape)
{
    return add_leaf(test, OP_COLUMN, shape, column, 0);
}

static StepId draw_text_constant(HostCase *test)
{
    Value text = case_text(test, memory_alloc(test->memory, CASE_TEXT_ROOM), 2);
    Step step = step_of(OP_TEXT_CONSTANT, NO_STEP, NO_STEP);

    step.x = text.high;
    step.table = add_table(test, (ProgramTable){text_bytes(text), text.high});
    return add(test, step);
}

static StepId draw_leaf(HostCase *test, Shape shape)
{
    static const uint8_t states[] = {STATE_NULL, STATE_NULL, STATE_NULL, FAULT_ERROR};
    const Program *program = &test->program;

    if (one_in(test, 25))
        return add_leaf(test, OP_CONSTANT, shape, 0, PICK(test, states));
    if (shape == SHAPE_TEXT && one_in(test, 6))
        return draw_text_constant(test);
    if (shape == SHAPE_TEXT)
        return add_column(test, SHORT_TEXT_COLUMN + (int)case_draw(test, 2), shape);
    if (shape == SHAPE_PAIR)
        return add_column(test, DECIMAL_COLUMN, shape);
    if (program->join_count && one_in(test, 3))
        return draw_build_column(test, (int)case_draw(test, program->join_count));
    if (one_in(test, 20))
        return add_leaf(test, OP_POSITION, shape, ASCENDING_COLUMN, 0);
    return add_column(test, (int)case_draw(test, DECIMAL_COLUMN), shape);
}

static StepId draw_constant(HostCase *test, StepId like)
{
    static const int64_t words[] = {0,  1,   2,   3,    7,         10,        100,
                                    -1, -10, 255, 1000, INT64_MIN, INT64_MAX, DAY_MICROSECONDS};

    return add_word(test, one_in(test, 3) ? sample(test, like) : PICK(test, words));
}

static StepId draw_arithmetic(HostCase *test, int depth)
{
    static const Operation operations[] = {
        OP_ADD,    OP_ADD,    OP_SUBTRACT, OP_SUBTRACT, OP_MULTIPLY, OP_MULTIPLY, OP_DIVIDE,
        OP_DIVIDE, OP_MODULO, OP_MODULO,   OP_BIT_AND,  OP_BIT_OR,   OP_BIT_XOR,  OP_HASH};
    StepId a = draw_value(test, SHAPE_WORD, depth);
    StepId b = one_in(test, 3) ? draw_value(test, SHAPE_WORD, depth) : draw_constant(test, a);
    bool swapped = one_in(test, 5);
    Step step = step_of(PICK(test, operations), swapped ? b : a, swapped ? a : b);

    step.fault = FAULT_NARROW;
    step.mode = case_draw(test, ROUND_NEAREST + 1);
    return add(test, step);
}

static StepId draw_check(HostCase *test, int depth)
{
    Step step = step_of(OP_CHECK, draw_value(test, SHAPE_WORD, depth), NO_STEP);

    step.x = one_in(test, 3) ? sample(test, step.a) : INT32_MIN;
    step.y = one_in(test, 3) ? sample(test, step.a) : INT32_MAX;
    step.fault = FAULT_ERROR;
    return add(test, step);
}

static StepId draw_calendar(HostCase *test, int depth)
{
    static const Operation operations[] = {OP_DATE_TO_TIMESTAMP, OP_TIMESTAMP_TO_DATE,
                                           OP_DATE_TRUNCATE, OP_DATE_PART};
    Step step = step_of(PICK(test, operations), draw_value(test, SHAPE_WORD, depth), NO_STEP);

    step.mode = case_draw(test, 1 + (step.operation == OP_DATE_PART ? UNIT_ISO_YEAR : UNIT_YEAR));
    return add(test, step);
}

static StepId draw_float(HostCase *test, int depth)
{
    static const Operation operations[] = {OP_FLOAT_ADD, OP_FLOAT_MULTIPLY, OP_FLOAT_DIVIDE};
    StepId a = add_plain(test, OP_FLOAT_FROM_INTEGER, draw_value(test, SHAPE_WORD, depth), NO_STEP);
    StepId b = add_plain(test, OP_FLOAT_FROM_INTEGER, draw_leaf(test, SHAPE_WORD), NO_STEP);
    Step step = step_of(PICK(test, operations), a, b);

    step.mode = one_in(test, 4);
    return one_in(test, 3) ? a : add(test, step);
}

static StepId draw_choice(HostCase *test, Shape shape, int depth)
{
    static const Operation operations[] = {OP_SELECT, OP_SELECT, OP_COALESCE, OP_RESCUE};
    Step step = step_of(PICK(test, operations), NO_STEP, NO_STEP);

    step.shape = shape;
    if (step.operation != OP_SELECT)
        step.a = draw_value(test, shape, depth);
    else
        step.a = one_in(test, 8) ? draw_value(test, SHAPE_WORD, depth) : draw_truth(test, depth);
    step.b = shape == SHAPE_WORD && one_in(test, 3) ? add_word(test, case_draw(test, 3))
                                                    : draw_value(test, shape, depth);
    if (step.operation == OP_SELECT)
        step.c = one_in(test, 3) ? add_leaf(test, OP_CONSTANT, shape, 0, STATE_NULL)
                                 : draw_value(test, shape, depth);
    return add(test, step);
}

static StepId draw_like(HostCase *test, int depth)
{
    static const char *const patterns[] = {
        "%a%", "%ab%",     "%bab%",  "%abaabbab%", "%abaabbaba%", "%a_b%",
        "%b",  "a%",       "%\\%%",  "%a%b%",      "%\xC3\xA9 %", "%",
        "",    "%_a\\%b%", "%aabb%", "%baabb%"};
    const char *pattern = PICK(test, patterns);
    Step step = step_of(OP_TEXT_LIKE, draw_value(test, SHAPE_TEXT, depth / 2), NO_STEP);

    step.x = (int64_t)strlen(pattern);
    step.table = add_table(test, (ProgramTable){pattern, step.x});
    step.mode = one_in(test, 2);
    return add(test, step);
}

/* The bits are all clear, all set or mixed, so that a zone map may decide a segment. */
static StepId draw_key_test(HostCase *test, int depth)
{
    Step step = step_of(one_in(test, 4) ? OP_BLOOM_TEST : OP_BIT_TEST,
                        draw_value(test, SHAPE_WORD, depth), NO_STEP);
    size_t words = (size_t)1 << case_draw(test, 6);
    uint64_t *bits = memory_alloc(test->memory, words * sizeof *bits);
    int64_t kind = case_draw(test, 4);

    for (size_t i = 0; i < words; i++)
        bits[i] = kind < 2 ? (uint64_t)-kind : hash_mix(i, case_draw(test, INT32_MAX));
    step.x = step.operation == OP_BLOOM_TEST ? (int64_t)words
                                             : (int64_t)words * 64 - 1 - case_draw(test, 63);
    if (step.operation == OP_BIT_TEST) {
        step.y = sample(test, step.a) / 128 * 128;
        step.y = step.y > INT64_MAX - step.x ? 0 : step.y;
        bits[words - 1] &= ~((uint64_t)1 << step.x % 64);
    }
    step.table = add_table(test, (ProgramTable){bits, words * sizeof *bits});
    return add(test, step);
}

static StepId add_binary(HostCase *test, Operation operation, Shape shape, int depth)
{
    StepId a = draw_value(test, shape, depth);

    return add_plain(test, operation, a, draw_value(test, shape, depth));
}

static StepId draw_truth(HostCase *test, int depth)
{
    Operation comparison = one_in(test, 4) ? OP_EQUAL : OP_LESS;
    StepId a;

    switch (case_draw(test, depth-- > 0 ? 10 : 6)) {
    case 0:
        return add_binary(test, comparison, SHAPE_WORD, depth);
    case 1:
        return add_plain(test, OP_IS_NULL, draw_value(test, 1 + case_draw(test, 3), depth),
                         NO_STEP);
    case 2:
        return one_in(test, 3) ? add_binary(test, OP_TEXT_EQUAL, SHAPE_TEXT, depth)
                               : draw_like(test, depth);
    case 3:
        a = draw_value(test, SHAPE_WORD, depth);
        return add_plain(test, comparison, draw_constant(test, a), a);
    case 4:
        if (one_in(test, 2))
            return draw_key_test(test, depth);
        __attribute__((fallthrough));
    case 5:
        a = draw_value(test, SHAPE_WORD, depth);
        return add_plain(test, comparison, a, add_word(test, sample(test, a)));
    case 6:
        a = draw_truth(test, depth);
        return add_plain(test, OP_BIT_XOR, a, add_word(test, 1));
    default:
        a = draw_truth(test, depth);
        return add_plain(test, one_in(test, 2) ? OP_AND : OP_OR, a, draw_truth(test, depth));
    }
}

static StepId draw_text_find(HostCase *test, int depth)
{
    Step step = step_of(OP_TEXT_FIND, draw_value(test, SHAPE_TEXT, depth), NO_STEP);
    StringPool *pool = string_pool_create(test->memory);

    for (int64_t left = case_draw(test, 30); left > 0; left--) {
        Value text = sample_row(test)[step.a];

        if (!text.state)
            string_pool_intern(pool, text);
    }
    step.table = add_table(test, build_string_table(pool, test->memory, NULL));
    return add(test, step);
}

static StepId draw_word(HostCase *test, int depth)
{
    static const Operation of_text[] = {OP_INTERN, OP_INTERN, OP_TEXT_LENGTH, OP_TEXT_HASH};
    static const Operation of_pair[] = {OP_LOW, OP_HIGH, OP_DECIMAL_TO_INTEGER};
    Operation operation;

    switch (case_draw(test, 16)) {
    case 0:
        return draw_check(test, depth);
    case 1:
    case 2:
        return draw_calendar(test, depth);
    case 3:
        return add_plain(test, OP_FLOAT_KEY, draw_float(test, depth), NO_STEP);
    case 4:
    case 5:
        operation = PICK(test, of_text);
        operation = operation == OP_INTERN && test->may_spill ? OP_TEXT_HASH : operation;
        return add_plain(test, operation, draw_value(test, SHAPE_TEXT, depth), NO_STEP);
    case 6:
        operation = PICK(test, of_pair);
        return add_plain(test, operation, draw_value(test, SHAPE_PAIR, depth), NO_STEP);
    case 7:
        return draw_truth(test, depth);
    case 8:
        return add_plain(test, OP_STATE, draw_value(test, SHAPE_WORD, depth + 1), NO_STEP);
    case 9:
        return draw_text_find(test, depth);
    default:
        return draw_arithmetic(test, depth);
    }
}

/* A spilled string gets other numbers, so nothing may be computed from them. */
static bool is_unstable_number(const HostCase *test, StepId id)
{
    const Step *step = &test->program.steps[id];

    return test->may_spill && (step->operation == OP_INTERN || (step->operation == OP_COALESCE &&
                                                                is_unstable_number(test, step->a)));
}

static StepId draw_value(HostCase *test, Shape shape, int depth)
{
    const Program *program = &test->program;
    StepId earlier = program->step_count ? case_draw(test, program->step_count) : NO_STEP;

    /* A step that is used twice may be tabulated after it has been computed. */
    if (earlier != NO_STEP && program->steps[earlier].shape == shape && one_in(test, 5) &&
        !is_unstable_number(test, earlier) &&
        (program->steps[earlier].operation < OP_FLOAT_ADD ||
         program->steps[earlier].operation > OP_FLOAT_DIVIDE))
        return earlier;
    if (depth-- <= 0 || one_in(test, 5))
        return draw_leaf(test, shape);
    if (one_in(test, 5))
        return draw_choice(test, shape, depth);
    if (shape == SHAPE_TEXT)
        return add_plain(test, OP_TEXT_TRIM_END, draw_value(test, shape, depth), NO_STEP);
    if (shape == SHAPE_PAIR)
        return one_in(test, 2) ? add_binary(test, OP_DECIMAL_ADD, shape, depth)
                               : add_binary(test, OP_DECIMAL_MULTIPLY, shape, 0);
    return draw_word(test, depth);
}

static bool may_fault(HostCase *test, StepId step)
{
    for (int i = 0; i < 20; i++) {
        if (sample_row(test)[step].state & FAULT_ANY)
            return true;
    }
    return false;
}

/* Most programs should get to their end. */
static StepId mostly_sound(HostCase *test, StepId step)
{
    if (!may_fault(test, step) || one_in(test, 20))
        return step;

    Shape shape = test->program.steps[step].shape;
    Step rescue = step_of(OP_RESCUE, step, add_leaf(test, OP_CONSTANT, shape, 0, STATE_NULL));

    rescue.shape = shape;
    return add(test, rescue);
}

static StepId draw_sound_word(HostCase *test)
{
    return mostly_sound(test, draw_value(test, SHAPE_WORD, (int)case_draw(test, 4)));
}

static void add_stage(HostCase *test, Stage stage)
{
    stage.step_end = test->program.step_count;
    test->program.stages[test->program.stage_count++] = stage;
}

static void draw_filter(HostCase *test)
{
    Stage stage = {.kind = one_in(test, 2) ? STAGE_FILTER : STAGE_RANGE};

    if (stage.kind == STAGE_FILTER && !one_in(test, 8)) {
        stage.value = mostly_sound(test, draw_truth(test, (int)case_draw(test, 3)));
    } else {
        stage.value = draw_sound_word(test);
        stage.low = one_in(test, 2) ? INT64_MIN : sample(test, stage.value);
        stage.high = one_in(test, 2) ? INT64_MAX : sample(test, stage.value);
    }
    add_stage(test, stage);
}

static Records draw_build_rows(HostCase *test, const HashJoinSpec *join)
{
    static const size_t counts[] = {0, 1, 3, 8, 40, 200};
    int keys = join->key_count;
    int width = keys + 3;
    size_t count = PICK(test, counts);
    int64_t max_repeats = one_in(test, 2) ? 0 : 3;
    int64_t *words = memory_alloc(test->memory, count * width * sizeof *words);
    Records rows = {.width = width};

    for (size_t row = 0; row < count; row++) {
        const Value *values = sample_row(test);
        int64_t *record = words + row * width;
        int repeats = 0;

        for (int word = 0; word < keys; word++)
            record[word] = values[join->keys[word]].low;
        for (size_t other = 0; other < row; other++)
            repeats += record_compare(record, words + other * width, keys) == 0;
        record[keys] = repeats > max_repeats || one_in(test, 12);
        record[keys + 1] = case_draw(test, 2 + count);
        record[keys + 2] = one_in(test, 6) ? STATE_NULL : 0;
    }
    assert_true(records_append_run(&rows, (RecordRun){words, count, NULL}, test->memory));
    return rows;
}

static void draw_join(HostCase *test)
{
    Program *program = &test->program;
    int number = program->join_count;
    HashJoinSpec *join = &program->joins[number];

    join->kind = case_draw(test, HASH_JOIN_FULL + 1);
    join->key_count = one_in(test, 4) ? 2 : 1;
    for (int word = 0; word < join->key_count; word++)
        join->keys[word] = draw_sound_word(test);
    test->builds[number] = draw_build_rows(test, join);
    join->table = add_table(test, build_join_table(&test->builds[number], join->key_count,
                                                   join->key_count, test->memory, NULL));
    add_stage(test, (Stage){.kind = STAGE_JOIN, .join = number, .value = NO_STEP});
    program->join_count++;
    join->residual = NO_STEP;
    if (one_in(test, 3)) {
        StepId built = draw_build_column(test, number);

        join->residual =
            mostly_sound(test, one_in(test, 2) ? draw_truth(test, 1)
                                               : add_plain(test, OP_LESS, built,
                                                           add_word(test, sample(test, built))));
    }
}

static void add_sink_word(HostCase *test, StepId step)
{
    Sink *sink = &test->program.sink;

    sink->words[sink->word_count++] = add_plain(test, OP_COALESCE, step, add_word(test, 0));
}

static void add_text_word(HostCase *test)
{
    Sink *sink = &test->program.sink;
    StepId text = mostly_sound(test, draw_value(test, SHAPE_TEXT, 1));
    StepId number = add_plain(test, OP_INTERN, text, NO_STEP);

    sink->interned[sink->word_count] = true;
    sink->words[sink->word_count++] =
        add_plain(test, OP_COALESCE, number, add_word(test, NOT_FOUND));
}

static void draw_accumulator(HostCase *test)
{
    Sink *sink = &test->program.sink;
    Accumulator each = {.kind = case_draw(test, ACCUMULATE_ARG_MIN + 1), .words = 1};

    if (one_in(test, 3))
        each.kind = case_draw(test, ACCUMULATE_SUM + 1);
    each.value = draw_sound_word(test);
    if (each.kind == ACCUMULATE_COUNT && one_in(test, 2)) {
        each.value = NO_STEP;
    } else if (each.kind == ACCUMULATE_SUM) {
        each.words = 2;
    } else if (each.kind == ACCUMULATE_FLOAT_SUM) {
        each.value = mostly_sound(test, draw_float(test, 1));
        each.first = 32;
        each.words = one_in(test, 10) ? 8 : 14;
    } else if (each.kind == ACCUMULATE_DECIMAL_SUM) {
        each.value = mostly_sound(test, draw_leaf(test, SHAPE_PAIR));
        each.words = 3;
    } else if (each.kind == ACCUMULATE_ARG_MIN) {
        each.first = sink->word_count;
        each.order_words = each.words = 1 + case_draw(test, 2);
        for (int word = 0; word < each.words; word++)
            add_sink_word(test, draw_sound_word(test));
        /* Rows that tie on the order must not differ in the payload. */
        sink->words[sink->word_count++] = sink->words[each.first];
        each.words++;
    }
    each.offset = sink->record_words;
    sink->record_words += each.words;
    sink->accumulators[sink->accumulator_count++] = each;
}

static void draw_sink(HostCase *test, Terminal terminal)
{
    static const int64_t limits[] = {1, 2, 10, 100, 3000};
    Sink *sink = &test->program.sink;

    sink->terminal = terminal;
    if (terminal == TERMINAL_ORDERED_GROUPS)
        add_sink_word(test, add_column(test, ASCENDING_COLUMN, SHAPE_WORD));
    while (terminal != TERMINAL_TOTALS &&
           (!sink->word_count || (sink->word_count < 4 && one_in(test, 3))))
        add_sink_word(test, terminal == TERMINAL_ORDERED_GROUPS && !one_in(test, 4)
                                ? add_word(test, 5)
                                : draw_sound_word(test));
    if (test->may_spill && terminal == TERMINAL_KEYED_GROUPS && one_in(test, 2))
        add_text_word(test);
    sink->record_words = sink->key_words = sink->word_count;
    for (int64_t left = case_draw(test, 5) + (terminal == TERMINAL_TOTALS); left > 0; left--) {
        if (terminal_has_groups(terminal))
            draw_accumulator(test);
        else if (test->may_spill && one_in(test, 3))
            add_text_word(test);
        else
            add_sink_word(test, draw_sound_word(test));
    }
    if (!terminal_has_groups(terminal))
        sink->record_words = sink->word_count;
    if (terminal != TERMINAL_TOP_K)
        return;
    sink->limit = PICK(test, limits);
    sink->keep_ties = one_in(test, 2);
    if (!one_in(test, 3))
        add_stage(test, (Stage){.kind = STAGE_BOUNDARY, .value = sink->words[0]});
}

void host_case_draw_program(HostCase *test, Terminal terminal)
{
    for (int64_t left = case_draw(test, 4); left > 0; left--) {
        if (test->program.join_count < CASE_JOINS && one_in(test, 2))
            draw_join(test);
        else
            draw_filter(test);
    }
    draw_sink(test, terminal);
}
