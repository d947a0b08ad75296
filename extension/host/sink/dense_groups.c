/*
 * Perfect-hash aggregation of one batch: computes each row's slot from its keys by arithmetic, and
 * then updates one accumulator at a time.
 */
#include "host/sink/dense_groups.h"

#include <string.h>

#include "program/dispatch.h"

/* After finding too many groups for few_groups.c, this many rows pass before the next try. */
#define ROWS_BETWEEN_TRIES 262144
/* A batch with fewer rows than this is scattered at less cost. */
#define MIN_ROWS_TO_REDUCE 32

/* The inverse of an odd number modulo 2^32. Each round doubles the bits that are right. */
static uint32_t odd_inverse(uint32_t odd)
{
    uint32_t inverse = odd;

    for (int round = 0; round < 4; round++)
        inverse *= 2 - odd * inverse;
    return inverse;
}

#define ADD_TO_OFFSETS(term)                                                                       \
    if (first) {                                                                                   \
        EACH_ROW (i, count)                                                                        \
            offsets[i] = start + (term)*factor;                                                    \
    } else {                                                                                       \
        EACH_ROW (i, count)                                                                        \
            offsets[i] += start + (term)*factor;                                                   \
    }

/*
 * Adds one key word's term to each row's slot offset. A key's distance from the range's minimum is
 * a multiple of the stride, so a shift and a modular inverse replace the division.
 */
VECTOR_LOOP static void add_key_to_offsets(uint32_t *restrict offsets, bool first, PackedVector key,
                                           ZoneMap key_range, uint32_t step, size_t count)
{
    int shift = __builtin_ctzll(key_range.stride);
    uint32_t factor = step * odd_inverse((uint32_t)(key_range.stride >> shift));
    uint64_t base = (uint64_t)key.base - (uint64_t)key_range.min;
    uint32_t start = shift && key.width ? 0 : (uint32_t)(base >> shift) * factor;

    if (!key.width) {
        ADD_TO_OFFSETS(0)
        return;
    }
    WITH_WIDTH(Element, key.width, {
        const Element *restrict data = key.data;

        if (shift) {
            ADD_TO_OFFSETS((uint32_t)((base + data[i]) >> shift))
        } else {
            ADD_TO_OFFSETS((uint32_t)data[i])
        }
    });
}

VECTOR_LOOP static void divert_masked(uint32_t *restrict offsets, const uint8_t *restrict mask,
                                      uint32_t spare, size_t count)
{
    EACH_ROW (i, count)
        offsets[i] = mask[i] ? offsets[i] : spare;
}

/* Each row's slot, as an offset in words, or in bytes if slots are bytes. */
static const uint32_t *find_offsets(ExpressionExecutor *executor, const DenseTable *table,
                                    Node *const *keys)
{
    const Batch *batch = &executor->batch;
    uint32_t *offsets = executor_alloc(executor, sizeof *offsets);
    uint32_t step = (table->groups->slot_bytes + sizeof(int64_t) - 1) / sizeof(int64_t);
    bool first = true;

    for (int word = table->groups->sink->key_words; word-- > 0;) {
        ZoneMap key_range = table->domain.key_ranges[word];

        if (!key_range.stride)
            continue;
        add_key_to_offsets(offsets, first, node_vector(executor, keys[word])->low, key_range, step,
                           batch->count);
        step *= key_range_size(key_range);
        first = false;
    }
    if (first)
        memset(offsets, 0, batch->count * sizeof *offsets);
    if (batch->mask)
        divert_masked(offsets, batch->mask, step, batch->count);
    return offsets;
}

static bool is_row_count(const Accumulator *accumulator)
{
    return accumulator->kind == ACCUMULATE_COUNT && accumulator->value == NO_STEP;
}

static bool groups_are_few(ExpressionExecutor *executor, DenseTable *table, const uint32_t *offsets)
{
    const Batch *batch = &executor->batch;

    if (batch->count < MIN_ROWS_TO_REDUCE || table->rows_seen < table->rows_until_few)
        return false;
    if (few_groups_count(&table->few, executor, offsets))
        return true;
    table->rows_until_few = table->rows_seen + ROWS_BETWEEN_TRIES;
    return false;
}

static const Accumulator *first_sum(const Sink *sink)
{
    for (int i = 0; i < sink->accumulator_count; i++) {
        if (sink->accumulators[i].kind == ACCUMULATE_SUM)
            return &sink->accumulators[i];
    }
    return NULL;
}

static void accumulate_slots(ExpressionExecutor *executor, DenseTable *table,
                             const uint32_t *offsets)
{
    const Accumulator count_all = {.kind = ACCUMULATE_COUNT, .value = NO_STEP};
    const Sink *sink = table->groups->sink;
    int64_t *slots = (int64_t *)table->slots;
    FewGroups *few = groups_are_few(executor, table, offsets) ? &table->few : NULL;

    const Accumulator *counting = few ? NULL : first_sum(sink);

    if (counting)
        sum_and_count_rows(executor, counting, slots + (counting->offset - sink->key_words),
                           slots + table->groups->count_word, offsets);
    else if (!few)
        accumulate_rows(executor, &count_all, slots + table->groups->count_word, offsets);
    for (size_t group = 0; few && group < few->count; group++)
        slots[few->offsets[group] + table->groups->count_word] += few->rows[group];
    for (size_t i = 0; few && i < few->rare_count; i++)
        slots[offsets[few->rare[i]] + table->groups->count_word]++;
    for (int i = 0; i < sink->accumulator_count; i++) {
        const Accumulator *accumulator = &sink->accumulators[i];
        int64_t *words = slots + (accumulator->offset - sink->key_words);
        const Node *value;

        if (is_row_count(accumulator) || accumulator == counting)
            continue;
        if (few)
            accumulate_few(executor, accumulator, words, few);
        else if (accumulator->kind != ACCUMULATE_COUNT)
            accumulate_rows(executor, accumulator, words, offsets);
        else if ((value = accumulator_value(executor, accumulator)) && value->vector.states)
            discount_nulls(executor, value->vector.states, words, offsets);
    }
}

static void mark_slots(uint8_t *restrict slots, const uint32_t *restrict offsets, size_t count)
{
#pragma GCC unroll 4
    EACH_ROW (i, count)
        slots[offsets[i]] = 1;
}

static bool cover_keys(Collector *collector, const ZoneMap *keys)
{
    return domain_covers(&collector->dense->domain, keys, collector->sink->key_words) ||
           dense_table_cover(collector, keys);
}

/* The keys' zone maps may be far wider than this batch needs, so this tries its actual ranges. */
static bool cover_measured_keys(Collector *collector, Node *const *keys, ZoneMap *ranges)
{
    ExpressionExecutor *executor = collector->executor;

    executor_compact(executor);
    for (int word = 0; word < collector->sink->key_words; word++) {
        const Vector *key = node_vector(executor, keys[word]);
        ZoneMap *range = &ranges[word];

        if (!executor_check(executor, key->states))
            return false;
        packed_measure(key->low, executor->batch.count, &range->min, &range->max);
        range->stride = range->min == range->max ? 0 : range->stride;
    }
    return cover_keys(collector, ranges);
}

/* What a row costs in the accumulators, beyond its keys. */
static unsigned accumulating_cost(ExpressionExecutor *executor, const Sink *sink, bool few)
{
    unsigned cost = 0;

    for (int i = 0; i < sink->accumulator_count; i++) {
        const Accumulator *accumulator = &sink->accumulators[i];

        if (accumulator->value != NO_STEP)
            cost += executor_node(executor, accumulator->value)->cost;
        if (!is_row_count(accumulator))
            cost += accumulator->kind >= ACCUMULATE_FLOAT_SUM ? COST_SCALAR : few ? 1 : COST_GATHER;
    }
    return cost + (few ? 0 : COST_GATHER);
}

bool collect_dense(Collector *collector)
{
    ExpressionExecutor *executor = collector->executor;
    DenseTable *table = collector->dense;
    const Sink *sink = collector->sink;
    Node *keys[MAX_KEY_RANGES];
    ZoneMap ranges[MAX_KEY_RANGES];

    if (sink->key_words > MAX_KEY_RANGES)
        return false;

    unsigned cost = accumulating_cost(executor, sink, table->rows_seen >= table->rows_until_few);

    for (int word = 0; word < sink->key_words; word++) {
        keys[word] = executor_node(executor, sink->words[word]);
        ranges[word] = keys[word]->zone_map;
        cost += keys[word]->cost + COST_VECTOR;
    }
    table->rows_seen += executor->batch.live;
    executor_compact_for(executor, cost);
    if (!cover_keys(collector, ranges) && !cover_measured_keys(collector, keys, ranges))
        return false;
    for (int word = 0; word < sink->key_words; word++) {
        if (ranges[word].states &&
            !executor_check(executor, node_vector(executor, keys[word])->states))
            return true;
    }
    if (!sink->accumulator_count)
        mark_slots(table->slots, find_offsets(executor, table, keys), executor->batch.count);
    else if (table->domain.slots == 1 && sink->accumulator_count == 1 &&
             is_row_count(sink->accumulators))
        *(int64_t *)table->slots += (int64_t)executor->batch.live;
    else
        accumulate_slots(executor, table, find_offsets(executor, table, keys));
    return true;
}
