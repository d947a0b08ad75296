/* Adds a program's stages (filters, range predicates and hash join probes) and its sink. */
#include "postgres.h"

#include <assert.h>

#include "planner/compile/builder.h"
#include "program/scalar_time.h"

void add_stage(Builder *builder, Stage stage)
{
    Program *program = &builder->program;

    if (program->stage_count == MAX_STAGES)
        refuse(builder, "it has more than %d conditions; simplify it", MAX_STAGES);
    else
        program->stages[program->stage_count++] = stage;
}

/* Reads a comparison with a constant as a range. */
static bool condition_as_range(const Builder *builder, StepId condition, Stage *range)
{
    const Step *step = step_at(builder, condition);
    int64 word;
    bool negated =
        step->operation == OP_BIT_XOR && constant_word(builder, step->b, &word) && word == 1;

    if (negated)
        step = step_at(builder, step->a);
    if (step->operation != OP_LESS && (step->operation != OP_EQUAL || negated))
        return false;

    bool constant_first = constant_word(builder, step->a, &word);

    if (!constant_first && !constant_word(builder, step->b, &word))
        return false;
    *range = (Stage){.kind = STAGE_RANGE,
                     .value = constant_first ? step->b : step->a,
                     .low = word,
                     .high = word};
    if (step->operation == OP_EQUAL)
        return true;
    if (!negated && word == (constant_first ? INT64_MAX : INT64_MIN))
        return false;
    if (constant_first == negated) {
        range->low = INT64_MIN;
        range->high -= !negated;
    } else {
        range->low += !negated;
        range->high = INT64_MAX;
    }
    return true;
}

static int64 date_bound(int64 timestamp, bool upper)
{
    if (timestamp <= INT64_MIN + 1)
        return INT32_MIN + (timestamp - INT64_MIN);
    if (timestamp >= INT64_MAX - 1)
        return INT32_MAX - (INT64_MAX - timestamp);

    int64 rest = timestamp % DAY_MICROSECONDS;

    return timestamp / DAY_MICROSECONDS + (upper ? -(rest < 0) : rest > 0);
}

/*
 * Adds a range predicate, or intersects it with an earlier one. A range on a column is tested on
 * the packed values, and lets zone maps rule out whole segments.
 */
static void add_range(Builder *builder, Stage range)
{
    Program *program = &builder->program;

    if (step_at(builder, range.value)->operation == OP_DATE_TO_TIMESTAMP) {
        range.value = step_at(builder, range.value)->a;
        range.low = date_bound(range.low, false);
        range.high = date_bound(range.high, true);
    }
    for (int i = program->stage_count - 1; i >= 0; i--) {
        Stage *earlier = &program->stages[i];

        if (earlier->kind == STAGE_RANGE && earlier->value == range.value) {
            earlier->low = Max(earlier->low, range.low);
            earlier->high = Min(earlier->high, range.high);
            return;
        }
        /* Anything else might raise an error on a row that this range would have spared it. */
        if (earlier->kind != STAGE_RANGE ||
            step_at(builder, earlier->value)->operation != OP_COLUMN)
            break;
    }
    add_stage(builder, range);
}

void add_filter(Builder *builder, StepId condition)
{
    Stage range;

    if (condition_as_range(builder, condition, &range))
        add_range(builder, range);
    else
        add_stage(builder, (Stage){.kind = STAGE_FILTER, .value = condition});
}

int add_join(Builder *builder, HashJoinKind kind, int table, const StepId *keys, int key_count)
{
    Program *program = &builder->program;
    HashJoinSpec *join = &program->joins[program->join_count];

    assert(program->join_count < MAX_JOINS && key_count >= 1 && key_count <= MAX_JOIN_KEYS);
    *join =
        (HashJoinSpec){.kind = kind, .key_count = key_count, .table = table, .residual = NO_STEP};
    memcpy(join->keys, keys, key_count * sizeof *keys);
    add_stage(builder, (Stage){.kind = STAGE_JOIN, .join = program->join_count, .value = NO_STEP});
    return program->join_count++;
}

void refuse_wide_result(Builder *builder)
{
    refuse(builder, "it has too many keys, columns or aggregates; ask for fewer at a time");
}

int add_sink_word(Builder *builder, StepId word, bool interned)
{
    Sink *sink = &builder->program.sink;

    if (sink->word_count == MAX_SINK_WORDS) {
        refuse_wide_result(builder);
        return 0;
    }
    sink->interned[sink->word_count] |= interned;
    sink->words[sink->word_count] = word;
    sink->record_words += !terminal_has_groups(sink->terminal);
    return sink->word_count++;
}

void end_sink_key(Builder *builder)
{
    Sink *sink = &builder->program.sink;

    sink->record_words = sink->key_words = sink->word_count;
}

int add_accumulator(Builder *builder, Accumulator accumulator)
{
    Sink *sink = &builder->program.sink;

    for (int i = 0; i < sink->accumulator_count; i++) {
        const Accumulator *other = &sink->accumulators[i];

        if (other->kind == accumulator.kind && other->value == accumulator.value &&
            other->first == accumulator.first && other->words == accumulator.words &&
            other->kind != ACCUMULATE_ARG_MIN)
            return other->offset;
    }
    return append_accumulator(builder, accumulator);
}

int append_accumulator(Builder *builder, Accumulator accumulator)
{
    Sink *sink = &builder->program.sink;

    if (sink->accumulator_count == MAX_ACCUMULATORS ||
        sink->record_words + accumulator.words > MAX_RECORD_WORDS) {
        refuse_wide_result(builder);
        return 0;
    }
    accumulator.offset = sink->record_words;
    sink->record_words += accumulator.words;
    sink->accumulators[sink->accumulator_count++] = accumulator;
    return accumulator.offset;
}
