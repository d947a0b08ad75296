/* See random_job.h. Most values have their faults rescued, so that most jobs give records. */
#include "random_job.h"

#include <stdio.h>

#include "host/build_side.h"
#include "host/string_pool.h"
#include "host/string_table.h"
#include "program/column_pack.h"
#include "program/scalar.h"

#define LENGTH(array) ((int)(sizeof(array) / sizeof(array)[0]))
#define MAX_SEGMENTS 5
#define MAX_SPANS_IN_A_SEGMENT 4
#define LONGEST_TEXT 48

typedef enum Type {
    NOTHING,
    INTEGER,
    SMALL, /* an integer of few values, to join and group on */
    BOOLEAN,
    FLOAT,
    DECIMAL,
    TEXT,
    ASCENDING,
    POSITION,
    TYPE_COUNT
} Type;

static const Type column_types[] = {INTEGER, INTEGER, SMALL, SMALL,     FLOAT,
                                    DECIMAL, TEXT,    TEXT,  ASCENDING, POSITION};

/* Bit 70, which follows the bitmap, is clear. */
static const uint64_t key_bits[] = {0xF7B7DEADBEEF6D75, 0xFFFFFFFFFFFFFFA5};

typedef struct Recipe {
    Operation operation;
    Type result, a, b, c;
} Recipe;

static const Recipe recipes[] = {
    {OP_ADD, INTEGER, INTEGER, INTEGER, NOTHING},
    {OP_SUBTRACT, INTEGER, INTEGER, SMALL, NOTHING},
    {OP_MULTIPLY, INTEGER, INTEGER, SMALL, NOTHING},
    {OP_DIVIDE, INTEGER, INTEGER, SMALL, NOTHING},
    {OP_MODULO, SMALL, INTEGER, SMALL, NOTHING},
    {OP_CHECK, INTEGER, INTEGER, NOTHING, NOTHING},
    {OP_BIT_XOR, INTEGER, INTEGER, INTEGER, NOTHING},
    {OP_HASH, INTEGER, INTEGER, SMALL, NOTHING},
    {OP_LESS, BOOLEAN, INTEGER, INTEGER, NOTHING},
    {OP_LESS, BOOLEAN, SMALL, SMALL, NOTHING},
    {OP_EQUAL, BOOLEAN, SMALL, SMALL, NOTHING},
    {OP_AND, BOOLEAN, BOOLEAN, BOOLEAN, NOTHING},
    {OP_OR, BOOLEAN, BOOLEAN, BOOLEAN, NOTHING},
    {OP_IS_NULL, BOOLEAN, TEXT, NOTHING, NOTHING},
    {OP_STATE, SMALL, INTEGER, NOTHING, NOTHING},
    {OP_SELECT, INTEGER, BOOLEAN, INTEGER, SMALL},
    {OP_SELECT, TEXT, BOOLEAN, TEXT, TEXT},
    {OP_COALESCE, DECIMAL, DECIMAL, DECIMAL, NOTHING},
    {OP_FLOAT_ADD, FLOAT, FLOAT, FLOAT, NOTHING},
    {OP_FLOAT_MULTIPLY, FLOAT, FLOAT, FLOAT, NOTHING},
    {OP_FLOAT_FROM_INTEGER, FLOAT, INTEGER, NOTHING, NOTHING},
    {OP_FLOAT_KEY, INTEGER, FLOAT, NOTHING, NOTHING},
    {OP_DECIMAL_ADD, DECIMAL, DECIMAL, DECIMAL, NOTHING},
    {OP_DECIMAL_ROOT, DECIMAL, DECIMAL, NOTHING, NOTHING},
    {OP_BIT_TEST, BOOLEAN, SMALL, NOTHING, NOTHING},
    {OP_BLOOM_TEST, BOOLEAN, INTEGER, NOTHING, NOTHING},
    {OP_DECIMAL_COMPARE, SMALL, DECIMAL, DECIMAL, NOTHING},
    {OP_HIGH, INTEGER, DECIMAL, NOTHING, NOTHING},
    {OP_TEXT_TRIM_END, TEXT, TEXT, NOTHING, NOTHING},
    {OP_TEXT_SUBSTRING, TEXT, TEXT, SMALL, SMALL},
    {OP_TEXT_LENGTH, SMALL, TEXT, NOTHING, NOTHING},
    {OP_TEXT_EQUAL, BOOLEAN, TEXT, TEXT, NOTHING},
    {OP_TEXT_LIKE, BOOLEAN, TEXT, NOTHING, NOTHING},
    {OP_TEXT_FIND, SMALL, TEXT, NOTHING, NOTHING},
    {OP_TEXT_AT, TEXT, SMALL, NOTHING, NOTHING},
    {OP_DATE_PART, SMALL, INTEGER, NOTHING, NOTHING},
};

typedef struct Maker {
    uint64_t random;
    Memory *memory;
    Program *program;
    int64_t small_range;
    bool lets_faults_through;
    uint16_t pattern_table, string_table, bit_table;
    int64_t ascending;
    StepId known[TYPE_COUNT][MAX_STEPS];
    int known_count[TYPE_COUNT];
    StepId order[1 + MAX_JOINS]; /* words that tell any two rows apart */
    int order_count;
} Maker;

static int64_t below(Maker *maker, uint64_t limit)
{
    return (int64_t)(hash_mix(maker->random++, 0) % limit);
}

static bool one_in(Maker *maker, int count)
{
    return below(maker, count) == 0;
}

static void *zeroed(Maker *maker, size_t count, size_t size)
{
    return memory_alloc_zero(maker->memory, count * size + 1);
}

static Shape shape_of(Type type)
{
    return type == TEXT ? SHAPE_TEXT : type == DECIMAL ? SHAPE_PAIR : SHAPE_WORD;
}

static uint32_t write_text(uint8_t *into, int64_t number)
{
    return number == 0
               ? 0
               : snprintf((char *)into, LONGEST_TEXT, "%.*s%d%s", (int)(number % 23),
                          "some leading characters", (int)number / 2, number % 2 ? " " : "");
}

static void fill_dictionary(Maker *maker, ColumnVectors *vectors)
{
    static const uint32_t sizes[] = {1, 3, 32, 33, 256, 257, 2000};
    uint32_t entries = sizes[below(maker, LENGTH(sizes))];
    uint32_t *starts = zeroed(maker, entries + 1, sizeof *starts);
    uint8_t *bytes = zeroed(maker, entries, LONGEST_TEXT);

    for (uint32_t i = 0; i < entries; i++)
        starts[i + 1] = starts[i] + write_text(bytes + starts[i], below(maker, 2 * entries));
    vectors->entries = entries;
    vectors->entry_starts = starts;
    vectors->entry_bytes = bytes;
}

static Value random_value(Maker *maker, Type type, int bits, const ColumnVectors *vectors, int row)
{
    int64_t word = bits == 64 ? below(maker, UINT64_MAX) : below(maker, 1ULL << bits) - 100;

    switch (type) {
    case SMALL:
        return value_word(below(maker, maker->small_range));
    case FLOAT:
        return value_word(bits_of((double)word / 7));
    case DECIMAL:
        return decimal_to_value(decimal_make(word, (int)below(maker, 4)));
    case TEXT:
        return value_word(below(maker, vectors->entries));
    case ASCENDING:
        return value_word(maker->ascending += one_in(maker, 3));
    default:
        return value_word(type == POSITION ? row : word);
    }
}

static Column *random_column(Maker *maker, Type type, uint32_t rows)
{
    static const int widths[] = {0, 7, 8, 15, 31, 40, 64};
    int bits = widths[below(maker, LENGTH(widths))];
    bool has_nulls = type < ASCENDING && one_in(maker, 2);
    bool has_faults = type < ASCENDING && type != SMALL && one_in(maker, 8);
    uint8_t *states = zeroed(maker, rows, 1);
    ColumnVectors vectors = {.shape = shape_of(type),
                             .rows = rows,
                             .low = zeroed(maker, rows, sizeof(int64_t)),
                             .high = zeroed(maker, rows, sizeof(int64_t)),
                             .states = states};

    if (type == TEXT)
        fill_dictionary(maker, &vectors);
    for (uint32_t row = 0; row < rows; row++) {
        Value value = random_value(maker, type, bits, &vectors, (int)row);

        vectors.low[row] = value.low;
        vectors.high[row] = value.high;
        states[row] = has_nulls && one_in(maker, 5)      ? STATE_NULL
                      : has_faults && one_in(maker, 200) ? FAULT_UNFIT
                                                         : 0;
    }
    return column_pack(&vectors, maker->memory);
}

static void make_rows(Maker *maker, RandomJob *job)
{
    int max_rows = one_in(maker, 8) ? 6000 : one_in(maker, 4) ? 20 : 700;

    job->segment_count = (int)below(maker, MAX_SEGMENTS + 1);
    job->segments = zeroed(maker, MAX_SEGMENTS, sizeof(Segment));
    job->spans = zeroed(maker, MAX_SEGMENTS * MAX_SPANS_IN_A_SEGMENT, sizeof(Span));
    for (int i = 0; i < job->segment_count; i++) {
        const Column **columns = zeroed(maker, LENGTH(column_types), sizeof *columns);
        uint32_t rows = below(maker, max_rows);
        uint32_t start = 0;

        for (int column = 0; column < LENGTH(column_types); column++)
            columns[column] = random_column(maker, column_types[column], rows);
        job->segments[i] = (Segment){columns, rows, (int64_t)i * max_rows};
        for (int64_t left = below(maker, MAX_SPANS_IN_A_SEGMENT); left >= 0; left--) {
            uint32_t stop = left ? start + below(maker, rows - start + 1) : rows;

            job->spans[job->span_count++] = (Span){&job->segments[i], start, stop};
            start = stop + below(maker, rows - stop + 1) / 8;
        }
    }
}

static uint16_t add_table(Maker *maker, ProgramTable table)
{
    maker->program->tables[maker->program->table_count] = table;
    return maker->program->table_count++;
}

static Step step_of(Operation operation, Type type, StepId a, StepId b)
{
    return (Step){operation, shape_of(type), 0, 0, a, b, NO_STEP, NO_TABLE, 0, 0};
}

static StepId add_step(Maker *maker, Step step)
{
    maker->program->steps[maker->program->step_count] = step;
    return maker->program->step_count++;
}

static StepId remember(Maker *maker, Type type, StepId step)
{
    return maker->known[type][maker->known_count[type]++] = step;
}

static StepId add_input(Maker *maker, Operation operation, Type type, int64_t x)
{
    Step step = step_of(operation, type, NO_STEP, NO_STEP);

    step.x = x;
    return add_step(maker, step);
}

static StepId add_constant(Maker *maker, Type type, unsigned state)
{
    StepId id = add_input(maker, OP_CONSTANT, type, state || type == FLOAT ? 0 : type != BOOLEAN);
    Step *step = &maker->program->steps[id];

    step->fault = state;
    if (type == TEXT && !state) {
        step->operation = OP_TEXT_CONSTANT;
        step->table = maker->pattern_table;
    }
    return id;
}

static StepId any_step(Maker *maker, Type type, int depth);

static StepId follow_recipe(Maker *maker, const Recipe *recipe, int depth)
{
    Step step =
        step_of(recipe->operation, recipe->result, any_step(maker, recipe->a, depth), NO_STEP);

    step.b = any_step(maker, recipe->b, depth);
    step.c = any_step(maker, recipe->c, depth);
    step.fault = FAULT_ERROR;
    if (step.operation == OP_CHECK) {
        step.x = -50;
        step.y = INT32_MAX;
    } else if (step.operation == OP_TEXT_LIKE) {
        step.table = maker->pattern_table;
        step.x = (int64_t)maker->program->tables[step.table].size;
    } else if (step.operation == OP_TEXT_FIND || step.operation == OP_TEXT_AT) {
        step.table = maker->string_table;
    } else if (step.operation == OP_BIT_TEST || step.operation == OP_BLOOM_TEST) {
        step.table = maker->bit_table;
        step.x = step.operation == OP_BIT_TEST ? 70 : 2;
        step.y = -3;
    }
    return remember(maker, recipe->result, add_step(maker, step));
}

static StepId any_step(Maker *maker, Type type, int depth)
{
    if (type == NOTHING)
        return NO_STEP;
    if (one_in(maker, 12))
        return add_constant(maker, type, one_in(maker, 4) ? STATE_NULL : 0);
    if (maker->known_count[type] && (depth <= 0 || one_in(maker, 2)))
        return maker->known[type][below(maker, maker->known_count[type])];
    for (;;) {
        const Recipe *recipe = &recipes[below(maker, LENGTH(recipes))];

        if (recipe->result == type)
            return follow_recipe(maker, recipe, depth - 1);
    }
}

/* It may be NULL. */
static StepId safe_step(Maker *maker, Type type)
{
    StepId step = any_step(maker, type, 3);

    if (maker->lets_faults_through)
        return step;
    return add_step(maker, step_of(OP_RESCUE, type, step, add_constant(maker, type, STATE_NULL)));
}

static StepId never_null(Maker *maker, StepId step, int64_t otherwise)
{
    return add_step(maker, step_of(OP_COALESCE, INTEGER, step,
                                   add_input(maker, OP_CONSTANT, INTEGER, otherwise)));
}

static void add_stage(Maker *maker, Stage stage)
{
    stage.step_end = maker->program->step_count;
    maker->program->stages[maker->program->stage_count++] = stage;
}

static void add_filter(Maker *maker)
{
    int64_t low = below(maker, 400) - 300;
    int64_t high = one_in(maker, 2) ? INT64_MAX : low + below(maker, 1ULL << below(maker, 40));

    if (one_in(maker, 3))
        add_stage(maker, (Stage){.kind = STAGE_FILTER, .value = safe_step(maker, BOOLEAN)});
    else if (one_in(maker, 2))
        add_stage(maker, (Stage){STAGE_RANGE, 0, safe_step(maker, INTEGER), 0, low, high});
    else
        add_stage(maker, (Stage){STAGE_RANGE, 0, maker->known[SMALL][0], 0, low % 3, high});
}

static ProgramTable random_join_table(Maker *maker, int key_count, uint32_t rows)
{
    int width = key_count + 1;
    RecordRun run = {zeroed(maker, rows * width, sizeof(int64_t)), rows, NULL};
    Records records = {width, &run, 1, 1};
    bool unique = one_in(maker, 3);
    bool sparse = one_in(maker, 3);

    for (uint32_t row = 0; row < rows; row++) {
        int64_t *words = run_record(run, row, width);

        for (int key = 0; key < key_count; key++)
            words[key] = unique && key == 0 ? row : below(maker, rows / 2 + 1);
        words[0] = sparse && row == 0 ? INT64_MAX : words[0];
        words[key_count] = one_in(maker, 10);
    }
    return build_join_table(&records, key_count, key_count, maker->memory, NULL);
}

static void add_join(Maker *maker)
{
    Program *program = maker->program;
    int number = program->join_count++;
    HashJoinSpec *join = &program->joins[number];
    uint32_t rows = below(maker, 2 * maker->small_range + 2);
    int known_before[TYPE_COUNT];

    *join = (HashJoinSpec){below(maker, HASH_JOIN_FULL + 1), 1 + one_in(maker, 4), 0, NO_STEP, {0}};
    join->table = add_table(maker, random_join_table(maker, join->key_count, rows));
    for (int i = 0; i < join->key_count; i++)
        join->keys[i] =
            i == 0 && !one_in(maker, 4) ? maker->known[SMALL][1] : safe_step(maker, SMALL);
    add_stage(maker, (Stage){.kind = STAGE_JOIN, .join = number, .value = NO_STEP});
    memcpy(known_before, maker->known_count, sizeof known_before);

    StepId match = remember(maker, SMALL, add_input(maker, OP_MATCH, SMALL, number));

    for (Type type = INTEGER; type <= DECIMAL; type += DECIMAL - INTEGER) {
        const Column *column = random_column(maker, type, rows);
        Step load = step_of(OP_BUILD_COLUMN, type, match, NO_STEP);

        load.table = add_table(maker, (ProgramTable){column, column->size});
        remember(maker, type, add_step(maker, load));
    }
    if (join->kind != HASH_JOIN_INNER && one_in(maker, 2)) {
        Step mixed = step_of(OP_HASH, INTEGER, match, safe_step(maker, INTEGER));
        StepId coin = remember(maker, INTEGER, add_step(maker, mixed));

        join->residual =
            add_step(maker, step_of(OP_LESS, BOOLEAN, coin, add_constant(maker, INTEGER, 0)));
    }
    if (join->kind == HASH_JOIN_SEMI || join->kind == HASH_JOIN_ANTI)
        memcpy(maker->known_count, known_before, sizeof known_before);
    else
        maker->order[maker->order_count++] = never_null(maker, match, -1);
}

static void add_sink_word(Maker *maker, StepId word)
{
    maker->program->sink.words[maker->program->sink.word_count++] = word;
}

/* It will be word `place` of a record. */
static void add_any_sink_word(Maker *maker, int place, bool may_intern)
{
    bool interned = maker->program->sink.interned[place] = may_intern && one_in(maker, 3);
    StepId word = safe_step(maker, interned ? TEXT : one_in(maker, 2) ? SMALL : INTEGER);

    if (interned)
        word = add_step(maker, step_of(OP_INTERN, INTEGER, word, NO_STEP));
    add_sink_word(maker, never_null(maker, word, -1));
}

static void add_accumulator(Maker *maker)
{
    Sink *sink = &maker->program->sink;
    AccumulatorKind kind = below(maker, ACCUMULATE_ARG_MIN + 1);
    Type type = kind == ACCUMULATE_FLOAT_SUM     ? FLOAT
                : kind == ACCUMULATE_DECIMAL_SUM ? DECIMAL
                                                 : INTEGER;
    Accumulator added = {kind, safe_step(maker, type), sink->record_words, 1, 0, 0};

    if (kind == ACCUMULATE_COUNT && one_in(maker, 2)) {
        added.value = NO_STEP;
    } else if (kind == ACCUMULATE_SUM || kind == ACCUMULATE_DECIMAL_SUM) {
        added.words = kind == ACCUMULATE_SUM ? 2 : 3;
    } else if (kind == ACCUMULATE_FLOAT_SUM) {
        added.first = one_in(maker, 4) ? 0 : 34;
        added.words = added.first ? 16 : 1 + FLOAT_DIGIT_COUNT;
    } else if (kind == ACCUMULATE_ARG_MIN) {
        added.first = sink->word_count;
        added.order_words = 1 + maker->order_count;
        added.words = added.order_words + 1;
        add_any_sink_word(maker, added.offset, false);
        for (int i = 0; i < maker->order_count; i++)
            add_sink_word(maker, maker->order[i]);
        add_any_sink_word(maker, added.offset + added.order_words, true);
    }
    sink->accumulators[sink->accumulator_count++] = added;
    sink->record_words += added.words;
}

static void add_group_sink(Maker *maker)
{
    Sink *sink = &maker->program->sink;

    if (sink->terminal == TERMINAL_ORDERED_GROUPS)
        add_sink_word(maker, maker->known[ASCENDING][0]);
    for (int64_t n = 1 + below(maker, 3); sink->terminal == TERMINAL_KEYED_GROUPS && n > 0; n--)
        add_any_sink_word(maker, sink->word_count, true);
    sink->record_words = sink->key_words = sink->word_count;
    for (int64_t n = below(maker, 7) + (sink->key_words == 0); n > 0; n--)
        add_accumulator(maker);
}

static void add_row_sink(Maker *maker)
{
    Sink *sink = &maker->program->sink;

    add_any_sink_word(maker, 0, false);
    if (sink->terminal == TERMINAL_TOP_K) {
        sink->limit = 1 + below(maker, one_in(maker, 2) ? 10 : 3000);
        add_stage(maker, (Stage){.kind = STAGE_BOUNDARY, .value = sink->words[0]});
    }
    for (int i = 0; i < maker->order_count; i++)
        add_sink_word(maker, maker->order[i]);
    sink->key_words = sink->word_count;
    for (int64_t n = below(maker, one_in(maker, 10) ? 12 : 3); n > 0; n--)
        add_any_sink_word(maker, sink->word_count, true);
    sink->record_words = sink->word_count;
}

static void add_inputs(Maker *maker)
{
    static _Alignas(8) const char pattern[MEMORY_ALIGNMENT * 2] = "%e_%1%";
    StringPool *pool = string_pool_create(maker->memory);
    uint8_t text[LONGEST_TEXT];

    for (int i = 0; i < 50; i++)
        string_pool_intern(pool, value_text(text, write_text(text, i)));
    maker->string_table = add_table(maker, build_string_table(pool, maker->memory, NULL));
    maker->bit_table = add_table(maker, (ProgramTable){key_bits, sizeof key_bits});
    maker->pattern_table = add_table(maker, (ProgramTable){pattern, strlen(pattern)});
    maker->program->column_count = LENGTH(column_types);
    for (int i = 0; i < LENGTH(column_types); i++) {
        Type type = column_types[i];

        remember(maker, type,
                 add_input(maker, type == POSITION ? OP_POSITION : OP_COLUMN, type, i));
    }
    maker->order[maker->order_count++] = maker->known[POSITION][0];
}

RandomJob random_job(uint64_t seed, Memory *memory)
{
    Maker *maker = memory_alloc_zero(memory, sizeof *maker);
    RandomJob job = {.program = memory_alloc_zero(memory, sizeof(Program))};
    Sink *sink = &job.program->sink;

    maker->random = hash_mix(seed, 1);
    maker->memory = memory;
    maker->program = job.program;
    maker->small_range = 2 + below(maker, 1ULL << below(maker, 12));
    sink->terminal = below(maker, TERMINAL_SORTED_RUNS + 1);
    /* A top-k may or may not meet the faults of rows that lose. */
    maker->lets_faults_through = sink->terminal != TERMINAL_TOP_K && one_in(maker, 6);
    make_rows(maker, &job);
    add_inputs(maker);
    for (int64_t n = below(maker, 5); n > 0; n--) {
        if (one_in(maker, 2))
            add_filter(maker);
        else
            add_join(maker);
    }
    if (terminal_has_groups(sink->terminal))
        add_group_sink(maker);
    else
        add_row_sink(maker);
    return job;
}
