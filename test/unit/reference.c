/*
 * See reference.h. Each row that reaches the sink becomes a record; groups are sorted and folded.
 */
#include "reference.h"

#include <stdlib.h>

#include "program/scalar.h"

typedef struct Reference {
    const Program *program;
    Memory *memory;
    Outcome outcome;
    size_t capacity;
    const Segment *segment;
    uint32_t row;
    Value matches[MAX_JOINS];
} Reference;

int64_t reference_string_number(Value text)
{
    return (int64_t)(hash_text(text) >> 1);
}

static Value evaluate(const Reference *reference, StepId id)
{
    if (id == NO_STEP)
        return value_word(0);

    const Step *step = &reference->program->steps[id];
    Operands in = {
        step, step->table == NO_TABLE ? NULL : reference->program->tables[step->table].data,
        evaluate(reference, step->a), evaluate(reference, step->b), evaluate(reference, step->c)};

    switch (step->operation) {
    case OP_COLUMN:
        return column_value(reference->segment->columns[step->x], reference->row);
    case OP_POSITION:
        return value_word(column_value(reference->segment->columns[step->x], reference->row).low +
                          reference->segment->position_base);
    case OP_MATCH:
        return reference->matches[step->x];
    case OP_INTERN:
        return in.a.state ? value_absent(in.a.state) : value_word(reference_string_number(in.a));
    default:
        return apply_operation(in);
    }
}

static Value observe(Reference *reference, StepId id)
{
    Value value = evaluate(reference, id);

    reference->outcome.failure |= value.state & FAULT_ANY;
    return value;
}

static bool holds(Reference *reference, StepId condition)
{
    Value value = observe(reference, condition);

    return !value.state && value.low;
}

static int64_t *add_record(Reference *reference)
{
    const Sink *sink = &reference->program->sink;
    RecordRun *run = &reference->outcome.records;

    if (run->count == reference->capacity) {
        reference->capacity = 2 * reference->capacity + 1;
        run->words = memory_grow(reference->memory, run->words,
                                 reference->capacity * sink->record_words * sizeof(int64_t));
    }

    int64_t *record = run_record(*run, run->count++, sink->record_words);

    for (int i = 0; i < sink->accumulator_count; i++) {
        const Accumulator *accumulator = &sink->accumulators[i];

        for (int word = 0; word < accumulator->words; word++)
            record[accumulator->offset + word] = accumulator_initial_word(accumulator, word);
    }
    return record;
}

static void accumulate_first_row(Reference *reference, const Accumulator *accumulator,
                                 int64_t *words)
{
    Value value = observe(reference, accumulator->value);

    if (value.state)
        return;
    if (accumulator->kind == ACCUMULATE_FLOAT_SUM) {
        FloatTerm term = float_term(accumulator, value.low);

        reference->outcome.failure |= term.fault;
        words[0] = term.classes;
        words[term.word] = term.low;
        words[term.word + 1] = term.middle;
        words[term.word + 2] = term.high;
    } else if (accumulator->kind == ACCUMULATE_DECIMAL_SUM) {
        reference->outcome.failure |= decimal_sum_add(words, decimal_from_value(value));
    } else if (accumulator->kind == ACCUMULATE_ARG_MIN) {
        for (int i = 0; i < accumulator->words; i++)
            words[i] =
                observe(reference, reference->program->sink.words[accumulator->first + i]).low;
    } else {
        words[0] = accumulator->kind == ACCUMULATE_COUNT ? 1 : value.low;
    }
}

static void sink_row(Reference *reference)
{
    const Sink *sink = &reference->program->sink;
    int64_t *record = add_record(reference);
    int words = terminal_has_groups(sink->terminal) ? sink->key_words : sink->word_count;

    for (int i = 0; i < words; i++)
        record[i] = observe(reference, sink->words[i]).low;
    for (int i = 0; i < sink->accumulator_count; i++)
        accumulate_first_row(reference, &sink->accumulators[i],
                             record + sink->accumulators[i].offset);
}

static int32_t first_match(Reference *reference, const HashJoinSpec *join, const JoinTable *table)
{
    int64_t keys[MAX_JOIN_KEYS] = {0};
    uint64_t hash = 0;
    unsigned states = 0;

    for (int i = 0; i < join->key_count; i++) {
        Value key = observe(reference, join->keys[i]);

        states |= key.state;
        hash = hash_mix(hash, keys[i] = key.low);
    }

    uint64_t distance = (uint64_t)keys[0] - (uint64_t)table->min;

    if (states || (table->direct && distance >= table->slot_count))
        return NOT_FOUND;
    if (table->direct)
        return join_table_slots(table)[distance];
    for (;; hash++) {
        int32_t row = join_table_slots(table)[hash & (table->slot_count - 1)];

        if (row == NOT_FOUND || !record_compare(keys, join_table_keys(table, row), join->key_count))
            return row;
    }
}

static void run_from(Reference *reference, int stage_number);

static void run_join(Reference *reference, int number, int next_stage)
{
    const HashJoinSpec *join = &reference->program->joins[number];
    const JoinTable *table = reference->program->tables[join->table].data;
    bool found = false;

    for (int32_t row = first_match(reference, join, table); row != NOT_FOUND;
         row = join_table_next(table)[row]) {
        reference->matches[number] = value_word(row);
        if (join->residual != NO_STEP && !holds(reference, join->residual))
            continue;
        found = true;
        if (hash_join_marks_matches(join->kind))
            reference->outcome.matched[number][row] = 1;
        if (join->kind != HASH_JOIN_ANTI)
            run_from(reference, next_stage);
        if (join->kind == HASH_JOIN_SEMI || join->kind == HASH_JOIN_ANTI)
            break;
    }
    reference->matches[number] = value_absent(STATE_NULL);
    if (!found && hash_join_keeps_unmatched(join->kind))
        run_from(reference, next_stage);
}

static void run_from(Reference *reference, int stage_number)
{
    for (int i = stage_number; i < reference->program->stage_count; i++) {
        const Stage *stage = &reference->program->stages[i];

        if (stage->kind == STAGE_JOIN) {
            run_join(reference, stage->join, i + 1);
            return;
        }
        if (stage->kind == STAGE_FILTER && !holds(reference, stage->value))
            return;
        if (stage->kind == STAGE_RANGE) {
            Value value = observe(reference, stage->value);

            if (value.state || value.low < stage->low || value.low > stage->high)
                return;
        }
    }
    sink_row(reference);
}

static int compare_records(const void *left, const void *right, void *key_words)
{
    return record_compare(left, right, *(int *)key_words);
}

void reference_sort(RecordRun run, int width, int key_words)
{
    if (run.count > 1)
        qsort_r(run.words, run.count, width * sizeof(int64_t), compare_records, &key_words);
}

static void fold_groups(const Sink *sink, Outcome *outcome)
{
    RecordRun *run = &outcome->records;
    int width = sink->record_words;
    size_t groups = 0;

    for (size_t i = 0; i < run->count; i++) {
        const int64_t *record = run_record(*run, i, width);
        int64_t *last = groups ? run_record(*run, groups - 1, width) : NULL;

        if (!last || record_compare(last, record, sink->key_words) != 0) {
            memmove(run_record(*run, groups++, width), record, width * sizeof *record);
            continue;
        }
        for (const Accumulator *accumulator = sink->accumulators;
             accumulator < sink->accumulators + sink->accumulator_count; accumulator++)
            outcome->failure |= accumulator_fold(accumulator, last + accumulator->offset,
                                                 record + accumulator->offset);
    }
    run->count = groups;
}

Outcome reference_run(const Program *program, const Span *spans, int span_count, Memory *memory)
{
    const Sink *sink = &program->sink;
    Reference reference = {.program = program, .memory = memory};
    Outcome *outcome = &reference.outcome;

    for (int i = 0; i < program->join_count; i++) {
        const JoinTable *table = program->tables[program->joins[i].table].data;

        if (hash_join_marks_matches(program->joins[i].kind))
            outcome->matched[i] = memory_alloc_zero(memory, table->rows + 1);
    }
    if (sink->terminal == TERMINAL_TOTALS)
        add_record(&reference);
    for (const Span *span = spans; span < spans + span_count; span++) {
        reference.segment = span->segment;
        for (reference.row = span->start; reference.row < span->stop; reference.row++)
            run_from(&reference, 0);
    }
    reference_sort(outcome->records, sink->record_words, sink->key_words);
    if (terminal_has_groups(sink->terminal))
        fold_groups(sink, outcome);
    else if (sink->terminal == TERMINAL_TOP_K && outcome->records.count > (size_t)sink->limit)
        outcome->records.count = sink->limit;
    return *outcome;
}
