/*
 * Streaming (sort-based) aggregation, for input that is ordered by the grouping key. It needs no
 * hash table: each run of consecutive rows with one key gets a record. combine_key_runs deals with
 * runs that turn out to be out of order.
 */
#include <string.h>

#include "host/sink/accumulate.h"
#include "host/sink/collector.h"
#include "program/accumulator.h"
#include "program/dispatch.h"

/* A batch's runs of equal keys. The first may continue the last open record. */
typedef struct KeyRuns {
    size_t count;
    const uint16_t *starts; /* each run's first row, then the batch's end */
    int64_t *records;
    size_t width;
    const uint8_t *changes;  /* flags the rows that start a run */
    const uint32_t *offsets; /* of each row's record, once that is needed */
} KeyRuns;

VECTOR_LOOP static void flag_changes(uint8_t *restrict flags, PackedVector packed, size_t count)
{
    if (packed.width)
        WITH_WIDTH(Element, packed.width, {
            const Element *restrict data = packed.data;

            for (size_t i = 1; i < count; i++)
                flags[i] |= data[i] != data[i - 1];
        });
}

static void copy_keys(const KeyRuns *key_runs, int word, PackedVector packed)
{
    int64_t *restrict into = key_runs->records + word;
    const uint16_t *restrict starts = key_runs->starts;
    size_t width = key_runs->width;
    size_t count = key_runs->count;

    if (!packed.width) {
        EACH_ROW (i, count)
            into[i * width] = packed.base;
        return;
    }
    WITH_WIDTH(Element, packed.width, {
        const Element *restrict data = packed.data;

        EACH_ROW (i, count)
            into[i * width] = (int64_t)((uint64_t)packed.base + data[starts[i]]);
    });
}

static const uint32_t *row_offsets(ExpressionExecutor *executor, KeyRuns *key_runs)
{
    if (!key_runs->offsets) {
        uint32_t *restrict offsets = executor_alloc(executor, sizeof *offsets);
        const uint8_t *restrict changes = key_runs->changes;
        size_t count = executor->batch.count;
        uint32_t width = key_runs->width;
        uint32_t offset = -width;

        EACH_ROW (i, count)
            offsets[i] = offset += changes[i] * width;
        key_runs->offsets = offsets;
    }
    return key_runs->offsets;
}

/* A run's sum is the difference of two prefix sums, which cost no branch and no reload. */
static void sum_key_runs(ExpressionExecutor *executor, const KeyRuns *key_runs,
                         int64_t *restrict words, PackedVector packed)
{
    const uint16_t *restrict starts = key_runs->starts;
    size_t width = key_runs->width;
    size_t rows = executor->batch.count;
    size_t count = key_runs->count;
    int64_t *totals = executor->words;
    int64_t total = 0;

    WITH_WIDTH(Element, packed.width, {
        const Element *data = packed.data;

        _Pragma("GCC unroll 4") EACH_ROW (i, rows) totals[i] = total +=
            (int64_t)((uint64_t)packed.base + data[i]);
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

static void count_key_runs(const KeyRuns *key_runs, int64_t *restrict words)
{
    const uint16_t *restrict starts = key_runs->starts;
    size_t width = key_runs->width;
    size_t count = key_runs->count;

    words[0] += starts[1];
    for (size_t i = 1; i < count; i++)
        words[i * width] = starts[i + 1] - starts[i];
}

static void accumulate_key_runs(Collector *collector, const Accumulator *accumulator,
                                KeyRuns *key_runs)
{
    ExpressionExecutor *executor = collector->executor;
    int64_t *words = key_runs->records + accumulator->offset;
    Node *value = NULL;

    if (accumulator->value != NO_STEP && !(value = accumulator_value(executor, accumulator)))
        return;
    if (accumulator->kind == ACCUMULATE_COUNT && (!value || !value->vector.states))
        return count_key_runs(key_runs, words);
    if (accumulator->kind == ACCUMULATE_SUM && sums_fit(executor, value))
        return sum_key_runs(executor, key_runs, words,
                            nulls_to_identity(executor, accumulator, value));
    for (int word = 0; word < accumulator->words; word++) {
        int64_t initial = collector->initial[accumulator->offset + word];

        for (size_t i = 1; i < key_runs->count; i++)
            words[i * collector->width + word] = initial;
    }
    accumulate_rows(executor, accumulator, words, row_offsets(executor, key_runs));
}

void collect_key_runs(ExpressionExecutor *executor)
{
    Collector *collector = executor->sink;
    const Sink *sink = collector->sink;
    size_t width = collector->width;

    executor_compact(executor);

    size_t rows = executor->batch.count;
    uint8_t *changes = memset(executor_alloc(executor, 1), 0, rows);
    size_t open = collector->open.count;
    bool goes_on = open > 0;

    for (int word = 0; word < sink->key_words; word++) {
        const Vector *key = node_vector(executor, executor_node(executor, sink->words[word]));

        if (!executor_check(executor, key->states))
            return;
        flag_changes(changes, key->low, rows);
        goes_on =
            goes_on && collector->open.words[(open - 1) * width + word] == packed_word(key->low, 0);
    }
    changes[0] = 1;

    size_t count = flags_positions(executor->positions, changes, rows);
    int64_t *end = collector_reserve(collector, count - goes_on);

    if (!end)
        return;

    KeyRuns key_runs = {count, executor->positions, end - goes_on * width, width, changes, NULL};

    executor->positions[count] = (uint16_t)rows;
    collector->open.count += count - goes_on;
    if (!goes_on)
        memcpy(end, collector->initial, width * sizeof *end);
    for (int word = 0; word < sink->key_words; word++)
        copy_keys(&key_runs, word, executor->nodes[sink->words[word]].vector.low);
    for (int i = 0; i < sink->accumulator_count; i++)
        accumulate_key_runs(collector, &sink->accumulators[i], &key_runs);
}
