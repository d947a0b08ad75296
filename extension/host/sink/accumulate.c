/*
 * Aggregate updates by scatter: a typed loop for each kind of accumulator folds each row into its
 * group's state. A NULL becomes the accumulator's identity where there is one, so that the loop
 * need not branch.
 */
#include "host/sink/accumulate.h"

#include "program/accumulator.h"

/* MAX_BATCH_ROWS of these sum to less than 2^63. */
#define SMALL_ADDEND ((int64_t)1 << 50)

Node *accumulator_value(ExpressionExecutor *executor, const Accumulator *accumulator)
{
    Node *value = executor_node(executor, accumulator->value);

    return executor_check(executor, node_vector(executor, value)->states) ? value : NULL;
}

bool sums_fit(ExpressionExecutor *executor, const Node *value)
{
    int64_t min = value->zone_map.min;
    int64_t max = value->zone_map.max;

    if (min < -SMALL_ADDEND || max > SMALL_ADDEND)
        packed_measure(value->vector.low, executor->batch.count, &min, &max);
    return min >= -SMALL_ADDEND && max <= SMALL_ADDEND;
}

PackedVector nulls_to_identity(ExpressionExecutor *executor, const Accumulator *accumulator,
                               const Node *value)
{
    int64_t *room = executor->words;
    const Vector *vector = &value->vector;
    size_t count = executor->batch.count;

    if (vector->states)
        packed_widen_present(room, vector->low, vector->states,
                             accumulator_initial_word(accumulator, 0), count);
    else if (!vector->low.width)
        packed_widen(room, vector->low, count);
    else
        return vector->low;
    return packed_of_words(room);
}

size_t list_nulls(ExpressionExecutor *executor, const uint8_t *states)
{
    packed_test_range(executor->flags, packed_of_flags(states), 1, UINT8_MAX,
                      executor->batch.count);
    return flags_positions(executor->positions, executor->flags, executor->batch.count);
}

void discount_nulls(ExpressionExecutor *executor, const uint8_t *states, int64_t *restrict words,
                    const uint32_t *restrict offsets)
{
    size_t count = list_nulls(executor, states);

    EACH_ROW (i, count)
        words[offsets[executor->positions[i]]]--;
}

static void scatter_count(const uint8_t *restrict states, int64_t *restrict words,
                          const uint32_t *restrict offsets, size_t count)
{
    if (states) {
        EACH_ROW (i, count)
            words[offsets[i]] += !states[i];
    } else {
#pragma GCC unroll 4
        EACH_ROW (i, count)
            words[offsets[i]]++;
    }
}

#define SCATTER(update)                                                                            \
    WITH_WIDTH(Element, packed.width, {                                                            \
        const Element *restrict data = packed.data;                                                \
                                                                                                   \
        _Pragma("GCC unroll 4") EACH_ROW (i, count)                                                \
        {                                                                                          \
            int64_t word = (int64_t)((uint64_t)packed.base + data[i]);                             \
            int64_t *into = words + offsets[i];                                                    \
                                                                                                   \
            update;                                                                                \
        }                                                                                          \
    })

/* As sum_add, but using the processor's overflow flag. */
LOOP_BODY void add_to_sum(int64_t *sum, int64_t addend)
{
    int64_t low;

    if (__builtin_expect(__builtin_add_overflow(*sum, addend, &low), 0))
        sum[1] += addend < 0 ? -1 : 1;
    *sum = low;
}

#define SCATTER_CASE(name, initial, fold)                                                          \
    case ACCUMULATE_##name:                                                                        \
        SCATTER(*into = word_fold(ACCUMULATE_##name, *into, word));                                \
        break;

static void scatter_words(AccumulatorKind kind, PackedVector packed, int64_t *restrict words,
                          const uint32_t *restrict offsets, size_t count)
{
    switch (kind) {
        WORD_ACCUMULATORS(SCATTER_CASE)
    default:
        SCATTER(add_to_sum(into, word));
    }
}

void sum_and_count_rows(ExpressionExecutor *executor, const Accumulator *sum, int64_t *words,
                        int64_t *counts, const uint32_t *restrict offsets)
{
    Node *value = accumulator_value(executor, sum);
    size_t count = executor->batch.count;
    ptrdiff_t to_count = counts - words;

    if (!value)
        return;

    PackedVector packed = nulls_to_identity(executor, sum, value);

    SCATTER((add_to_sum(into, word), into[to_count]++));
}

LOOP_BODY bool is_skipped(const uint8_t *mask, const uint8_t *states, size_t row)
{
    return (mask && !mask[row]) || (states && states[row]);
}

static unsigned scatter_floats(const Batch *batch, Accumulator accumulator, Vector vector,
                               int64_t *restrict words, const uint32_t *restrict offsets)
{
    const int64_t *bits = vector.low.data;
    const uint8_t *mask = batch->mask;
    size_t count = batch->count;

    EACH_ROW (i, count) {
        if (is_skipped(mask, vector.states, i))
            continue;

        FloatTerm term = float_term(&accumulator, bits[i]);
        int64_t *into = words + offsets[i];

        if (term.fault)
            return term.fault;
        into[0] |= term.classes;
        into[term.word] += term.low;
        into[term.word + 1] += term.middle;
        into[term.word + 2] += term.high;
    }
    return 0;
}

static unsigned scatter_decimals(const Batch *batch, Vector vector, int64_t *words,
                                 const uint32_t *offsets)
{
    const int64_t *low = vector.low.data;
    const int64_t *high = vector.high.data;
    unsigned fault = 0;

    EACH_ROW (i, batch->count) {
        if (!is_skipped(batch->mask, vector.states, i))
            fault |= decimal_sum_add(words + offsets[i],
                                     decimal_from_value(value_make(low[i], high[i], 0)));
    }
    return fault;
}

static void scatter_arg_mins(ExpressionExecutor *executor, const Accumulator *accumulator,
                             const uint8_t *states, int64_t *words, const uint32_t *offsets)
{
    const StepId *steps = executor->program->sink.words + accumulator->first;
    size_t count = executor->batch.count;
    const uint8_t *wanted = executor->batch.mask;
    const int64_t *columns[MAX_SINK_WORDS];
    int64_t candidate[MAX_SINK_WORDS];

    if (states) {
        packed_test_range(executor->flags, packed_of_flags(states), 0, 0, count);
        flags_restrict(executor->flags, executor->flags, wanted, NULL, count);
        wanted = executor->flags;
    }
    for (int word = 0; word < accumulator->words; word++) {
        Node *node = executor_node(executor, steps[word]);
        const uint8_t *own = node_vector(executor, node)->states;
        unsigned faults = own ? states_union(own, wanted, count) & ~STATE_NULL : 0;

        if (faults)
            return executor_fail(executor, faults);
        columns[word] = node_words(executor, node);
    }
    EACH_ROW (i, count) {
        int64_t *into = words + offsets[i];

        if ((wanted && !wanted[i]) || !accumulator->order_words || columns[0][i] > into[0])
            continue;
        for (int word = 0; word < accumulator->words; word++)
            candidate[word] = columns[word][i];
        arg_min_fold(accumulator, into, candidate);
    }
}

void accumulate_rows(ExpressionExecutor *executor, const Accumulator *accumulator, int64_t *words,
                     const uint32_t *offsets)
{
    const Batch *batch = &executor->batch;
    unsigned fault = 0;

    if (accumulator->value == NO_STEP && accumulator->kind == ACCUMULATE_ARG_MIN)
        return scatter_arg_mins(executor, accumulator, NULL, words, offsets);
    if (accumulator->value == NO_STEP)
        return scatter_count(NULL, words, offsets, batch->count);

    Node *value = accumulator_value(executor, accumulator);

    if (!value)
        return;
    switch (accumulator->kind) {
    case ACCUMULATE_COUNT:
        return scatter_count(value->vector.states, words, offsets, batch->count);
    case ACCUMULATE_ARG_MIN:
        return scatter_arg_mins(executor, accumulator, value->vector.states, words, offsets);
    case ACCUMULATE_FLOAT_SUM:
        fault =
            scatter_floats(batch, *accumulator, node_wide_vector(executor, value), words, offsets);
        break;
    case ACCUMULATE_DECIMAL_SUM:
        fault = scatter_decimals(batch, node_wide_vector(executor, value), words, offsets);
        break;
    default:
        scatter_words(accumulator->kind, nulls_to_identity(executor, accumulator, value), words,
                      offsets, batch->count);
    }
    if (fault)
        executor_fail(executor, fault);
}
