/* Runs a program a row at a time, with nested loops for joins and a sort for groups. */
#include <stdlib.h>
#include <string.h>

#include "host_case.h"
#include "program/scalar.h"
#include "split_fixture.h"

static Value input_value(const HostCase *test, const CaseRow *row, const Step *step, Value text)
{
    if (step->operation == OP_INTERN)
        return text.state ? value_absent(text.state)
                          : value_word(string_pool_intern(test->strings, text));
    if (step->operation == OP_MATCH)
        return row->matches[step->x] < 0 ? value_absent(STATE_NULL)
                                         : value_word(row->matches[step->x]);
    if (row->segment == NO_SEGMENT)
        return value_absent(STATE_NULL);

    const Segment *segment = &test->segments[row->segment];
    Value value = column_value(segment->columns[step->x], row->row);

    if (step->operation == OP_POSITION)
        value.low += segment->position_base;
    return value;
}

static Value operand(const CaseRow *row, StepId step)
{
    return step == NO_STEP ? value_word(0) : row->values[step];
}

void case_compute(const HostCase *test, CaseRow *row, int end)
{
    const Program *program = &test->program;

    for (int i = 0; i < end; i++) {
        const Step *step = &program->steps[i];
        Operands in = {step, step->table == NO_TABLE ? NULL : program->tables[step->table].data,
                       operand(row, step->a), operand(row, step->b), operand(row, step->c)};

        row->values[i] = operation_is_input(step->operation) ? input_value(test, row, step, in.a)
                                                             : apply_operation(in);
    }
}

typedef struct ReferenceRun {
    const HostCase *test;
    CaseRow row;
    Partial partial;
    int64_t *words;
    size_t count;
} ReferenceRun;

/* False if the value has a state. */
static bool use(ReferenceRun *run, StepId step, Value *value)
{
    *value = operand(&run->row, step);
    run->partial.failure |= value->state & FAULT_ANY;
    return !value->state;
}

static int64_t use_word(ReferenceRun *run, StepId step)
{
    Value value;

    return use(run, step, &value) ? value.low : 0;
}

static void start_accumulator(ReferenceRun *run, const Accumulator *each, int64_t *words)
{
    Value value;

    for (int word = 0; word < each->words; word++)
        words[word] = accumulator_initial_word(each, word);
    if (!use(run, each->value, &value))
        return;
    if (each->kind == ACCUMULATE_FLOAT_SUM) {
        FloatTerm term = float_term(each, value.low);

        run->partial.failure |= term.fault;
        words[0] = term.classes;
        words[term.word] = term.low;
        words[term.word + 1] = term.middle;
        words[term.word + 2] = term.high;
    } else if (each->kind == ACCUMULATE_DECIMAL_SUM) {
        run->partial.failure |= decimal_sum_add(words, decimal_from_value(value));
    } else if (each->kind == ACCUMULATE_ARG_MIN) {
        int64_t candidate[MAX_SINK_WORDS] = {0};

        for (int word = 0; word < each->words; word++)
            candidate[word] = use_word(run, run->test->program.sink.words[each->first + word]);
        arg_min_fold(each, words, candidate);
    } else {
        words[0] = each->kind == ACCUMULATE_COUNT ? 1 : value.low;
    }
}

static int64_t *add_record(ReferenceRun *run)
{
    size_t width = run->partial.records.width;

    if ((run->count & (run->count - 1)) == 0)
        run->words = memory_grow(run->test->memory, run->words, (2 * run->count + 1) * width * 8);
    return run->words + run->count++ * width;
}

/* Each row makes a group of its own, to be folded later. */
static void reach_sink(ReferenceRun *run)
{
    const Sink *sink = &run->test->program.sink;
    int64_t *record = add_record(run);
    int words = terminal_has_groups(sink->terminal) ? sink->key_words : sink->word_count;

    for (int word = 0; word < words; word++)
        record[word] = use_word(run, sink->words[word]);
    for (int i = 0; i < sink->accumulator_count; i++)
        start_accumulator(run, &sink->accumulators[i], record + sink->accumulators[i].offset);
}

static void run_from(ReferenceRun *run, int stage);

static void set_match(ReferenceRun *run, int join, int32_t match)
{
    run->row.matches[join] = match;
    case_compute(run->test, &run->row, run->test->program.step_count);
}

static void run_join(ReferenceRun *run, int stage)
{
    int number = run->test->program.stages[stage].join;
    const HashJoinSpec *join = &run->test->program.joins[number];
    RecordRun build = run->test->builds[number].runs[0];
    int64_t key[MAX_JOIN_KEYS] = {0};
    bool has_key = true;
    bool has_match = false;

    for (int word = 0; word < join->key_count; word++) {
        Value value;

        has_key &= use(run, join->keys[word], &value);
        key[word] = value.low;
    }
    for (size_t row = 0; has_key && row < build.count; row++) {
        const int64_t *record = build.words + row * run->test->builds[number].width;

        if (record[join->key_count] || record_compare(record, key, join->key_count) != 0)
            continue;
        set_match(run, number, (int32_t)row);
        if (join->residual != NO_STEP && !use_word(run, join->residual))
            continue;
        has_match = true;
        if (hash_join_marks_matches(join->kind))
            run->partial.matched[number][row] = 1;
        if (join->kind != HASH_JOIN_ANTI)
            run_from(run, stage + 1);
        if (join->kind == HASH_JOIN_SEMI || join->kind == HASH_JOIN_ANTI)
            break;
    }
    if (!has_match && hash_join_keeps_unmatched(join->kind)) {
        set_match(run, number, NOT_FOUND);
        run_from(run, stage + 1);
    }
}

static void run_from(ReferenceRun *run, int stage)
{
    const Program *program = &run->test->program;

    for (; stage < program->stage_count; stage++) {
        const Stage *each = &program->stages[stage];
        Value value;

        if (each->kind == STAGE_JOIN)
            return run_join(run, stage);
        if (!use(run, each->value, &value) || (each->kind == STAGE_FILTER && !value.low) ||
            (each->kind == STAGE_RANGE && (value.low < each->low || value.low > each->high)))
            return;
    }
    reach_sink(run);
}

static int compare_records(const void *left, const void *right, void *width)
{
    return record_compare(left, right, *(int *)width);
}

void case_sort(int64_t *words, size_t count, int width)
{
    if (count)
        qsort_r(words, count, width * sizeof *words, compare_records, &width);
}

static void fold_groups(ReferenceRun *run)
{
    const Sink *sink = &run->test->program.sink;
    size_t width = sink->record_words;
    size_t groups = 0;

    for (size_t row = 0; row < run->count; row++) {
        const int64_t *record = run->words + row * width;

        if (!groups ||
            record_compare(record - width * (row - groups + 1), record, sink->key_words)) {
            memmove(run->words + groups++ * width, record, width * sizeof *record);
            continue;
        }
        for (int i = 0; i < sink->accumulator_count; i++) {
            const Accumulator *each = &sink->accumulators[i];

            run->partial.failure |= accumulator_fold(
                each, run->words + (groups - 1) * width + each->offset, record + each->offset);
        }
    }
    run->count = groups;
}

static void add_empty_totals(ReferenceRun *run)
{
    const Sink *sink = &run->test->program.sink;
    int64_t *record = add_record(run);

    for (int i = 0; i < sink->accumulator_count; i++) {
        for (int word = 0; word < sink->accumulators[i].words; word++)
            *record++ = accumulator_initial_word(&sink->accumulators[i], word);
    }
}

static void run_unmatched(ReferenceRun *run, int join, const uint8_t *matched)
{
    const Stage *stages = run->test->program.stages;
    int stage = 0;

    while (stages[stage].kind != STAGE_JOIN || stages[stage].join != join)
        stage++;
    run->row.segment = NO_SEGMENT;
    for (size_t row = 0; row < records_count(&run->test->builds[join]); row++) {
        set_match(run, join, (int32_t)row);
        if (!matched[row])
            run_from(run, stage + 1);
    }
}

Partial case_expect(const HostCase *test, int join, const uint8_t *matched)
{
    const Program *program = &test->program;
    ReferenceRun *run = memory_alloc_zero(test->memory, sizeof *run);

    run->test = test;
    run->partial.records.width = program->sink.record_words;
    for (int i = 0; i < program->join_count; i++) {
        run->row.matches[i] = NOT_FOUND;
        if (hash_join_marks_matches(program->joins[i].kind))
            run->partial.matched[i] =
                memory_alloc_zero(test->memory, records_count(&test->builds[i]));
    }
    if (matched)
        run_unmatched(run, join, matched);
    for (CaseRow *row = &run->row; !matched && row->segment < CASE_SEGMENTS; row->segment++) {
        for (row->row = 0; row->row < test->segments[row->segment].rows; row->row++) {
            case_compute(test, row, program->step_count);
            run_from(run, 0);
        }
    }
    if (program->sink.terminal == TERMINAL_TOTALS)
        add_empty_totals(run);
    if (program->sink.terminal != TERMINAL_ROWS)
        case_sort(run->words, run->count, program->sink.record_words);
    if (terminal_has_groups(program->sink.terminal))
        fold_groups(run);
    assert_true(records_append_run(&run->partial.records, (RecordRun){run->words, run->count, NULL},
                                   test->memory));
    return run->partial;
}
