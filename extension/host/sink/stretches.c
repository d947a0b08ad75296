/* Ordered groups need no table: each stretch of rows with one key gets a record. */
#include <string.h>

#include "host/sink/accumulate.h"
#include "host/sink/collector.h"
#include "program/accumulator.h"
#include "program/dispatch.h"

/* A frame's stretches. The first may go on with the last open record. */
typedef struct Stretches {
    size_t count;
    const uint16_t *starts; /* and the frame's end */
    int64_t *records;
    size_t width;
    const uint8_t *changes;  /* flags of the starts */
    const uint32_t *offsets; /* of each row's record, once that is needed */
} Stretches;

VECTOR_LOOP static void flag_changes(uint8_t *restrict flags, Lanes lanes, size_t count)
{
    if (lanes.width)
        WITH_LANE(Lane, lanes.width, {
            const Lane *restrict data = lanes.data;

            for (size_t i = 1; i < count; i++)
                flags[i] |= data[i] != data[i - 1];
        });
}

static void copy_keys(const Stretches *stretches, int word, Lanes lanes)
{
    int64_t *restrict into = stretches->records + word;
    const uint16_t *restrict starts = stretches->starts;
    size_t width = stretches->width;
    size_t count = stretches->count;

    if (!lanes.width) {
        EACH_ROW (i, count)
            into[i * width] = lanes.base;
        return;
    }
    WITH_LANE(Lane, lanes.width, {
        const Lane *restrict data = lanes.data;

        EACH_ROW (i, count)
            into[i * width] = (int64_t)((uint64_t)lanes.base + data[starts[i]]);
    });
}

static const uint32_t *row_offsets(Machine *machine, Stretches *stretches)
{
    if (!stretches->offsets) {
        uint32_t *restrict offsets = machine_room(machine, sizeof *offsets);
        const uint8_t *restrict changes = stretches->changes;
        size_t count = machine->frame.count;
        uint32_t width = stretches->width;
        uint32_t offset = -width;

        EACH_ROW (i, count)
            offsets[i] = offset += changes[i] * width;
        stretches->offsets = offsets;
    }
    return stretches->offsets;
}

/* A stretch's sum is the difference of two running totals, which cost no branch and no reload. */
static void sum_stretches(Machine *machine, const Stretches *stretches, int64_t *restrict words,
                          Lanes lanes)
{
    const uint16_t *restrict starts = stretches->starts;
    size_t width = stretches->width;
    size_t rows = machine->frame.count;
    size_t count = stretches->count;
    int64_t *totals = machine->words;
    int64_t total = 0;

    WITH_LANE(Lane, lanes.width, {
        const Lane *data = lanes.data;

        _Pragma("GCC unroll 4") EACH_ROW (i, rows) totals[i] = total +=
            (int64_t)((uint64_t)lanes.base + data[i]);
    });
    total = totals[starts[1] - 1];
    sum_add(words, total);
    for (size_t i = 1; i < count; i++) {
        int64_t next = totals[starts[i + 1] - 1];

        words[i * width] = next - total;
        words[i * width + 1] = 0;
        total = next;
    }
}

static void count_stretches(const Stretches *stretches, int64_t *restrict words)
{
    const uint16_t *restrict starts = stretches->starts;
    size_t width = stretches->width;
    size_t count = stretches->count;

    words[0] += starts[1];
    for (size_t i = 1; i < count; i++)
        words[i * width] = starts[i + 1] - starts[i];
}

static void accumulate_stretches(Collector *collector, const Accumulator *accumulator,
                                 Stretches *stretches)
{
    Machine *machine = collector->machine;
    int64_t *words = stretches->records + accumulator->offset;
    Node *value = NULL;

    if (accumulator->value != NO_STEP && !(value = accumulator_value(machine, accumulator)))
        return;
    if (accumulator->kind == ACCUMULATE_COUNT && (!value || !value->vector.states))
        return count_stretches(stretches, words);
    if (accumulator->kind == ACCUMULATE_SUM && sums_fit(machine, value))
        return sum_stretches(machine, stretches, words, present_lanes(machine, accumulator, value));
    for (int word = 0; word < accumulator->words; word++) {
        int64_t initial = collector->initial[accumulator->offset + word];

        for (size_t i = 1; i < stretches->count; i++)
            words[i * collector->width + word] = initial;
    }
    accumulate_rows(machine, accumulator, words, row_offsets(machine, stretches));
}

void collect_stretches(Machine *machine)
{
    Collector *collector = machine->sink;
    const Sink *sink = collector->sink;
    size_t width = collector->width;

    machine_compact(machine);

    size_t rows = machine->frame.count;
    uint8_t *changes = memset(machine_room(machine, 1), 0, rows);
    size_t open = collector->open.count;
    bool goes_on = open > 0;

    for (int word = 0; word < sink->key_words; word++) {
        const Vector *key = node_vector(machine, machine_node(machine, sink->words[word]));

        if (!machine_check(machine, key->states))
            return;
        flag_changes(changes, key->low, rows);
        goes_on =
            goes_on && collector->open.words[(open - 1) * width + word] == lanes_word(key->low, 0);
    }
    changes[0] = 1;

    size_t count = flags_positions(machine->positions, changes, rows);
    int64_t *end = collector_reserve(collector, count - goes_on);

    if (!end)
        return;

    Stretches stretches = {count, machine->positions, end - goes_on * width, width, changes, NULL};

    machine->positions[count] = (uint16_t)rows;
    collector->open.count += count - goes_on;
    if (!goes_on)
        memcpy(end, collector->initial, width * sizeof *end);
    for (int word = 0; word < sink->key_words; word++)
        copy_keys(&stretches, word, machine->nodes[sink->words[word]].vector.low);
    for (int i = 0; i < sink->accumulator_count; i++)
        accumulate_stretches(collector, &sink->accumulators[i], &stretches);
}
