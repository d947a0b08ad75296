/* A NULL becomes its accumulator's identity where there is one, so these loops need not branch. */
#include "host/sink/accumulate.h"

#include "program/accumulator.h"

/* MAX_BATCH_ROWS of these sum to less than 2^63. */
#define SMALL_ADDEND ((int64_t)1 << 50)

Node *accumulator_value(Machine *machine, const Accumulator *accumulator)
{
    Node *value = machine_node(machine, accumulator->value);

    return machine_check(machine, node_vector(machine, value)->states) ? value : NULL;
}

bool sums_fit(Machine *machine, const Node *value)
{
    int64_t min = value->facts.min;
    int64_t max = value->facts.max;

    if (min < -SMALL_ADDEND || max > SMALL_ADDEND)
        lanes_measure(value->vector.low, machine->frame.count, &min, &max);
    return min >= -SMALL_ADDEND && max <= SMALL_ADDEND;
}

Lanes present_lanes(Machine *machine, const Accumulator *accumulator, const Node *value)
{
    int64_t *room = machine->words;
    const Vector *vector = &value->vector;
    size_t count = machine->frame.count;

    if (vector->states)
        lanes_widen_present(room, vector->low, vector->states,
                            accumulator_initial_word(accumulator, 0), count);
    else if (!vector->low.width)
        lanes_widen(room, vector->low, count);
    else
        return vector->low;
    return lanes_of_words(room);
}

size_t list_nulls(Machine *machine, const uint8_t *states)
{
    lanes_test_range(machine->flags, lanes_of_flags(states), 1, UINT8_MAX, machine->frame.count);
    return flags_positions(machine->positions, machine->flags, machine->frame.count);
}

void discount_nulls(Machine *machine, const uint8_t *states, int64_t *restrict words,
                    const uint32_t *restrict offsets)
{
    size_t count = list_nulls(machine, states);

    EACH_ROW (i, count)
        words[offsets[machine->positions[i]]]--;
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
    WITH_LANE(Lane, lanes.width, {                                                                 \
        const Lane *restrict data = lanes.data;                                                    \
                                                                                                   \
        _Pragma("GCC unroll 4") EACH_ROW (i, count)                                                \
        {                                                                                          \
            int64_t word = (int64_t)((uint64_t)lanes.base + data[i]);                              \
            int64_t *into = words + offsets[i];                                                    \
                                                                                                   \
            update;                                                                                \
        }                                                                                          \
    })

/* sum_add, by the processor's overflow flag. */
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

static void scatter_words(AccumulatorKind kind, Lanes lanes, int64_t *restrict words,
                          const uint32_t *restrict offsets, size_t count)
{
    switch (kind) {
        WORD_ACCUMULATORS(SCATTER_CASE)
    default:
        SCATTER(add_to_sum(into, word));
    }
}

LOOP_BODY bool is_skipped(const uint8_t *mask, const uint8_t *states, size_t row)
{
    return (mask && !mask[row]) || (states && states[row]);
}

static unsigned scatter_floats(const Frame *frame, Accumulator accumulator, Vector vector,
                               int64_t *restrict words, const uint32_t *restrict offsets)
{
    const int64_t *bits = vector.low.data;
    const uint8_t *mask = frame->mask;
    size_t count = frame->count;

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

static unsigned scatter_decimals(const Frame *frame, Vector vector, int64_t *words,
                                 const uint32_t *offsets)
{
    const int64_t *low = vector.low.data;
    const int64_t *high = vector.high.data;
    unsigned fault = 0;

    EACH_ROW (i, frame->count) {
        if (!is_skipped(frame->mask, vector.states, i))
            fault |= decimal_sum_add(words + offsets[i],
                                     decimal_from_value(value_make(low[i], high[i], 0)));
    }
    return fault;
}

static void scatter_picks(Machine *machine, const Accumulator *accumulator, const uint8_t *states,
                          int64_t *words, const uint32_t *offsets)
{
    const StepId *steps = machine->program->sink.words + accumulator->first;
    size_t count = machine->frame.count;
    const uint8_t *wanted = machine->frame.mask;
    const int64_t *columns[MAX_SINK_WORDS];
    int64_t candidate[MAX_SINK_WORDS];

    if (states) {
        lanes_test_range(machine->flags, lanes_of_flags(states), 0, 0, count);
        flags_restrict(machine->flags, machine->flags, wanted, NULL, count);
        wanted = machine->flags;
    }
    for (int word = 0; word < accumulator->words; word++) {
        Node *node = machine_node(machine, steps[word]);
        const uint8_t *own = node_vector(machine, node)->states;
        unsigned faults = own ? states_union(own, wanted, count) & ~STATE_NULL : 0;

        if (faults)
            return machine_fail(machine, faults);
        columns[word] = node_words(machine, node);
    }
    EACH_ROW (i, count) {
        int64_t *into = words + offsets[i];

        if ((wanted && !wanted[i]) || !accumulator->order_words || columns[0][i] > into[0])
            continue;
        for (int word = 0; word < accumulator->words; word++)
            candidate[word] = columns[word][i];
        pick_fold(accumulator, into, candidate);
    }
}

void accumulate_rows(Machine *machine, const Accumulator *accumulator, int64_t *words,
                     const uint32_t *offsets)
{
    const Frame *frame = &machine->frame;
    unsigned fault = 0;

    if (accumulator->value == NO_STEP && accumulator->kind == ACCUMULATE_PICK)
        return scatter_picks(machine, accumulator, NULL, words, offsets);
    if (accumulator->value == NO_STEP)
        return scatter_count(NULL, words, offsets, frame->count);

    Node *value = accumulator_value(machine, accumulator);

    if (!value)
        return;
    switch (accumulator->kind) {
    case ACCUMULATE_COUNT:
        return scatter_count(value->vector.states, words, offsets, frame->count);
    case ACCUMULATE_PICK:
        return scatter_picks(machine, accumulator, value->vector.states, words, offsets);
    case ACCUMULATE_FLOAT_SUM:
        fault =
            scatter_floats(frame, *accumulator, node_wide_vector(machine, value), words, offsets);
        break;
    case ACCUMULATE_DECIMAL_SUM:
        fault = scatter_decimals(frame, node_wide_vector(machine, value), words, offsets);
        break;
    default:
        scatter_words(accumulator->kind, present_lanes(machine, accumulator, value), words, offsets,
                      frame->count);
    }
    if (fault)
        machine_fail(machine, fault);
}
