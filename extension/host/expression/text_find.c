/*
 * OP_TEXT_FIND with group prefetching. A look-up in a StringTable is three dependent reads: the
 * slot, the string's offsets and its bytes. A group of rows takes each of these steps together, and
 * prefetches for the next, so that the cache misses overlap.
 */
#include <string.h>

#include "host/expression/methods.h"
#include "program/dispatch.h"
#include "program/tables.h"

/* What a group prefetches must stay in the fastest cache until it is read. */
#define GROUP_ROWS 128

typedef struct ProbeGroup {
    size_t count;
    uint16_t rows[GROUP_ROWS];
    uint64_t hashes[GROUP_ROWS];
} ProbeGroup;

typedef struct TextFind {
    const StringTable *table;
    const int64_t *addresses;
    const int64_t *lengths;
    const uint8_t *states;
    int32_t *numbers;
} TextFind;

static inline Value text_of_row(const TextFind *find, size_t row)
{
    return value_make(find->addresses[row], find->lengths[row], 0);
}

/* Hashes the next live rows that have a value, fewer if they are long. Returns the row after. */
static size_t hash_group(const TextFind *find, const Batch *batch, size_t row, ProbeGroup *group)
{
    const int32_t *slots = string_table_slots(find->table);
    uint32_t mask = find->table->slot_mask;
    size_t count = 0;

    for (size_t work = 0; row < batch->count && count < GROUP_ROWS && work < WORK_BETWEEN_POLLS;
         row++) {
        if ((find->states && find->states[row]) || (batch->mask && !batch->mask[row]))
            continue;

        uint64_t hash = hash_text(text_of_row(find, row));

        __builtin_prefetch(&slots[hash & mask]);
        group->hashes[count] = hash;
        group->rows[count++] = (uint16_t)row;
        work += find->lengths[row];
    }
    group->count = count;
    return row;
}

static void probe_group(const TextFind *find, ProbeGroup *group)
{
    const StringTable *table = find->table;
    const uint32_t *starts = string_table_starts(table);
    int32_t candidates[GROUP_ROWS];
    size_t count = 0;

    /* Only the rows that have a candidate stay in the group. */
    EACH_ROW (i, group->count) {
        uint64_t slot = group->hashes[i];
        int32_t number = string_table_candidate(table, group->hashes[i], &slot);

        __builtin_prefetch(&starts[number]);
        candidates[count] = number;
        group->rows[count] = group->rows[i];
        count += number != NOT_FOUND;
    }
    EACH_ROW (i, count) {
        Value text = string_table_at(table, candidates[i]);

        __builtin_prefetch(text_bytes(text));
        __builtin_prefetch(text_bytes(text) + text.high - 1);
    }
    EACH_ROW (i, count) {
        Value text = text_of_row(find, group->rows[i]);

        /* Another string with the same tag is rare, so that look-up just starts again. */
        find->numbers[group->rows[i]] = text_equal(string_table_at(table, candidates[i]), text)
                                            ? candidates[i]
                                            : string_table_find(table, text);
    }
}

static __attribute__((noinline)) void find_rows(ExpressionExecutor *executor, Node *node)
{
    Vector texts = node_wide_vector(executor, node->a);
    TextFind find = {node_table(executor, node), texts.low.data, texts.high.data, texts.states,
                     executor_alloc(executor, sizeof(int32_t))};
    const Batch *batch = &executor->batch;
    ProbeGroup group;

    memset(find.numbers, NOT_FOUND, batch->count * sizeof(int32_t));
    for (size_t row = 0; row < batch->count && !executor_cancelled(executor);) {
        row = hash_group(&find, batch, row, &group);
        probe_group(&find, &group);
    }
    /* A packed vector is unsigned. */
    EACH_ROW (i, batch->count)
        find.numbers[i] -= NOT_FOUND;
    node->vector =
        (Vector){.low = {find.numbers, NOT_FOUND, sizeof(int32_t)}, .states = texts.states};
}

/* The operand comes first, so that the recursion does not carry the large stack frame. */
static void compute_text_find(ExpressionExecutor *executor, Node *node)
{
    node_vector(executor, node->a);
    find_rows(executor, node);
}

void plan_text_find(ExpressionExecutor *executor, Node *node)
{
    const StringTable *table = node_table(executor, node);

    set_range(node, NOT_FOUND, (int64_t)table->count - 1, 1);
    use_method(node, compute_text_find, 4 * COST_SCALAR);
}
