/*
 * Low-cardinality aggregation by masked SIMD reduction.
 *
 * With few groups, a scatter keeps storing to the words that it is about to load. So each group
 * instead reduces the whole vector in registers, under a mask of its rows, four groups to a pass.
 * The rows of rare groups, such as those with a NULL key, are added one at a time.
 */
#include <assert.h>
#include <string.h>

#include "host/sink/accumulate.h"
#include "program/accumulator.h"
#include "program/dispatch.h"

#define GROUPS_PER_PASS 4
#define MAX_CANDIDATES 32

/* Folds each row's `term` into its group's result; the compiler drops the groups past `groups`. */
#define REDUCE_PASS(groups, Result, identity, term, fold)                                          \
    do {                                                                                           \
        Result first = identity, second = identity, third = identity, fourth = identity;           \
                                                                                                   \
        EACH_ROW (i, count) {                                                                      \
            Result word = term;                                                                    \
                                                                                                   \
            fold(first, rows[i] == wanted[0], word, identity);                                     \
            fold(second, groups > 1 && rows[i] == wanted[1], word, identity);                      \
            fold(third, groups > 2 && rows[i] == wanted[2], word, identity);                       \
            fold(fourth, groups > 2 && rows[i] == wanted[3], word, identity);                      \
        }                                                                                          \
        into[0] = first, into[1] = second, into[2] = third, into[3] = fourth;                      \
    } while (0)

#define REDUCE(Offset, Result, identity, term, fold)                                               \
    for (size_t done = 0; done < few->count; done += GROUPS_PER_PASS) {                            \
        const uint32_t *offsets = few->offsets + done;                                             \
        const Offset wanted[] = {offsets[0], offsets[1], offsets[2], offsets[3]};                  \
        int64_t *into = results + done;                                                            \
                                                                                                   \
        if (few->count - done == 1)                                                                \
            REDUCE_PASS(1, Result, identity, term, fold);                                          \
        else if (few->count - done == 2)                                                           \
            REDUCE_PASS(2, Result, identity, term, fold);                                          \
        else                                                                                       \
            REDUCE_PASS(4, Result, identity, term, fold);                                          \
    }

#define FOLD_SUM(result, is_member, word, identity) result += (is_member) ? word : identity
/* A select here would become a branch around the minimum, which no compiler vectorizes. */
#define FOLD_MIN(result, is_member, word, identity)                                                \
    do {                                                                                           \
        __typeof__(word) own = word | ((__typeof__(word))(is_member)-1);                           \
        result = own < result ? own : result;                                                      \
    } while (0)

VECTOR_LOOP static void count_rows(int64_t *results, const FewGroups *few, size_t count)
{
    const uint32_t *restrict rows = few->row_offsets;

    REDUCE(uint32_t, uint32_t, 0, 1, FOLD_SUM)
}

/* Packed values of up to two bytes sum in 32 bits, so twice as many fit a register. */
VECTOR_LOOP static void sum_short_distances(int64_t *results, const FewGroups *few,
                                            PackedVector packed, size_t count)
{
    const uint32_t *restrict rows = few->row_offsets;

    if (packed.width == 1) {
        REDUCE(uint32_t, uint32_t, 0, ((const uint8_t *)packed.data)[i], FOLD_SUM)
    } else {
        REDUCE(uint32_t, uint32_t, 0, ((const uint16_t *)packed.data)[i], FOLD_SUM)
    }
}

VECTOR_LOOP static void sum_long_distances(int64_t *results, const FewGroups *few,
                                           PackedVector packed, size_t count)
{
    const int64_t *restrict rows = few->wide_offsets;

    if (packed.width == 4) {
        REDUCE(int64_t, uint64_t, 0, ((const uint32_t *)packed.data)[i], FOLD_SUM)
    } else {
        REDUCE(int64_t, uint64_t, 0, ((const uint64_t *)packed.data)[i], FOLD_SUM)
    }
}

/* These serve for MAX too: with every bit flipped, the greatest value is the least. */
VECTOR_LOOP static void find_least_distances(int64_t *results, const FewGroups *few,
                                             PackedVector packed, uint32_t flip, size_t count)
{
    const uint32_t *restrict rows = few->row_offsets;

    if (packed.width == 1) {
        REDUCE(uint32_t, uint32_t, UINT32_MAX, ((const uint8_t *)packed.data)[i] ^ flip, FOLD_MIN)
    } else if (packed.width == 2) {
        REDUCE(uint32_t, uint32_t, UINT32_MAX, ((const uint16_t *)packed.data)[i] ^ flip, FOLD_MIN)
    } else {
        REDUCE(uint32_t, uint32_t, UINT32_MAX, ((const uint32_t *)packed.data)[i] ^ flip, FOLD_MIN)
    }
}

VECTOR_LOOP static void find_least_words(int64_t *results, const FewGroups *few,
                                         const int64_t *restrict words, int64_t flip, size_t count)
{
    const int64_t *restrict rows = few->wide_offsets;

    REDUCE(int64_t, uint64_t, UINT64_MAX, words[i] ^ flip, FOLD_MIN)
}

typedef struct GroupFrequency {
    uint32_t offset;
    uint32_t rows;
} GroupFrequency;

/* The batch's groups, the commonest first. 0 if there are too many. */
static size_t rank_groups(GroupFrequency *candidates, const Batch *batch, const uint32_t *offsets)
{
    size_t count = 0;

    EACH_ROW (i, batch->count) {
        size_t place = 0;

        if (batch->mask && !batch->mask[i])
            continue;
        while (place < count && candidates[place].offset != offsets[i])
            place++;
        if (place == MAX_CANDIDATES)
            return 0;

        GroupFrequency found = {offsets[i], place < count ? candidates[place].rows + 1 : 1};

        count += place == count;
        for (; place > 0 && candidates[place - 1].rows < found.rows; place--)
            candidates[place] = candidates[place - 1];
        candidates[place] = found;
    }
    return count;
}

/*
 * Takes the commonest groups, a pass's worth at a time, until the remaining rows are at most half
 * of the allowance for rare ones.
 */
static void choose_groups(FewGroups *few, const Batch *batch)
{
    GroupFrequency candidates[MAX_CANDIDATES];
    size_t count = rank_groups(candidates, batch, few->row_offsets);
    size_t left = batch->live;

    for (few->count = 0; few->count < count && few->count < MAX_FEW_GROUPS; few->count++) {
        if (few->count % GROUPS_PER_PASS == 0 && left <= batch->live / ROWS_PER_RARE_ROW / 2)
            break;
        few->offsets[few->count] = candidates[few->count].offset;
        left -= candidates[few->count].rows;
    }
}

VECTOR_LOOP static void flag_other_groups(uint8_t *restrict flags, const FewGroups *few,
                                          size_t count)
{
    const uint32_t *restrict rows = few->row_offsets;
    uint32_t listed[MAX_FEW_GROUPS];

    for (size_t group = 0; group < MAX_FEW_GROUPS; group++)
        listed[group] = few->offsets[group < few->count ? group : 0];
    EACH_ROW (i, count) {
        uint32_t is_other = 1;

#pragma GCC unroll 8
        for (size_t group = 0; group < MAX_FEW_GROUPS; group++)
            is_other &= rows[i] != listed[group];
        flags[i] = (uint8_t)is_other;
    }
}

static void list_rare_rows(FewGroups *few, ExpressionExecutor *executor)
{
    const Batch *batch = &executor->batch;

    assert(few->rare_count <= sizeof few->rare / sizeof *few->rare);
    flag_other_groups(executor->flags, few, batch->count);
    flags_restrict(executor->flags, executor->flags, batch->mask, NULL, batch->count);
    flags_positions(executor->positions, executor->flags, batch->count);
    memcpy(few->rare, executor->positions, few->rare_count * sizeof *few->rare);
}

static size_t count_members(FewGroups *few, const Batch *batch)
{
    int64_t results[MAX_FEW_GROUPS];
    size_t members = 0;

    count_rows(results, few, batch->count);
    for (size_t group = 0; group < few->count; group++)
        members += few->rows[group] = (uint32_t)results[group];
    return members;
}

static bool holds_nearly_all(FewGroups *few, const Batch *batch)
{
    few->rare_count = batch->live - count_members(few, batch);
    return few->rare_count <= batch->live / ROWS_PER_RARE_ROW;
}

/* A group without rows stays in the list only while it costs no further pass. */
static void drop_empty_groups(FewGroups *few)
{
    for (size_t group = few->count; group-- > 0 && few->count > GROUPS_PER_PASS;) {
        if (!few->rows[group]) {
            few->offsets[group] = few->offsets[--few->count];
            few->rows[group] = few->rows[few->count];
        }
    }
}

bool few_groups_count(FewGroups *few, ExpressionExecutor *executor, const uint32_t *offsets)
{
    const Batch *batch = &executor->batch;

    few->row_offsets = offsets;
    few->wide_offsets = NULL;
    if (!holds_nearly_all(few, batch)) {
        choose_groups(few, batch);
        if (!holds_nearly_all(few, batch)) {
            few->count = 0;
            return false;
        }
    }
    drop_empty_groups(few);
    if (few->rare_count)
        list_rare_rows(few, executor);
    return true;
}

static void widen_offsets(ExpressionExecutor *executor, FewGroups *few)
{
    if (!few->wide_offsets) {
        int64_t *wide = executor_alloc(executor, sizeof *wide);

        packed_widen(wide, (PackedVector){few->row_offsets, 0, sizeof(uint32_t)},
                     executor->batch.count);
        few->wide_offsets = wide;
    }
}

static void sum_packed(ExpressionExecutor *executor, int64_t *sums, FewGroups *few,
                       PackedVector packed)
{
    if (packed.width <= 2) {
        sum_short_distances(sums, few, packed, executor->batch.count);
    } else {
        widen_offsets(executor, few);
        sum_long_distances(sums, few, packed, executor->batch.count);
    }
    for (size_t group = 0; group < few->count; group++)
        sums[group] = (int64_t)(sums[group] + (uint64_t)packed.base * few->rows[group]);
}

static void find_extremes(ExpressionExecutor *executor, const Accumulator *accumulator, Node *value,
                          int64_t *results, FewGroups *few)
{
    bool is_max = accumulator->kind == ACCUMULATE_MAX;
    PackedVector packed = nulls_to_identity(executor, accumulator, value);

    if (packed.width < sizeof(int64_t)) {
        uint32_t flip = is_max ? UINT32_MAX : 0;

        find_least_distances(results, few, packed, flip, executor->batch.count);
        for (size_t group = 0; group < few->count; group++)
            results[group] = few->rows[group] ? packed.base + (results[group] ^ flip)
                                              : accumulator_initial_word(accumulator, 0);
        return;
    }

    /* Flipping the sign bit orders signed words as unsigned ones. */
    int64_t flip = is_max ? INT64_MAX : INT64_MIN;

    widen_offsets(executor, few);
    find_least_words(results, few, value->vector.states ? packed.data : node_words(executor, value),
                     flip, executor->batch.count);
    for (size_t group = 0; group < few->count; group++)
        results[group] ^= flip;
}

/* With few NULLs, it is cheaper to sum their arbitrary words too, and take those out again. */
static void sum_values(ExpressionExecutor *executor, const Accumulator *accumulator,
                       const Node *value, int64_t *sums, FewGroups *few)
{
    const Vector *vector = &value->vector;
    size_t nulls = vector->states ? list_nulls(executor, vector->states) : 0;

    if (!vector->low.width || nulls > executor->batch.count / ROWS_PER_RARE_ROW)
        return sum_packed(executor, sums, few, nulls_to_identity(executor, accumulator, value));
    sum_packed(executor, sums, few, vector->low);
    EACH_ROW (i, nulls) {
        uint64_t word = packed_word(vector->low, executor->positions[i]);
        uint32_t offset = few->row_offsets[executor->positions[i]];

        for (size_t group = 0; group < few->count; group++)
            sums[group] = (int64_t)(sums[group] - (few->offsets[group] == offset) * word);
    }
}

LOOP_BODY void fold_word(AccumulatorKind kind, int64_t *into, int64_t word)
{
    if (kind == ACCUMULATE_COUNT)
        *into -= word;
    else if (kind == ACCUMULATE_SUM)
        sum_add(into, word);
    else
        *into = word_fold(kind, *into, word);
}

void accumulate_few(ExpressionExecutor *executor, const Accumulator *accumulator, int64_t *words,
                    FewGroups *few)
{
    AccumulatorKind kind = accumulator->kind;
    int64_t results[MAX_FEW_GROUPS];

    if (kind != ACCUMULATE_COUNT && kind != ACCUMULATE_SUM && kind != ACCUMULATE_MIN &&
        kind != ACCUMULATE_MAX)
        return accumulate_rows(executor, accumulator, words, few->row_offsets);

    Node *value = accumulator_value(executor, accumulator);
    const uint8_t *states = value ? value->vector.states : NULL;

    if (!value || (kind == ACCUMULATE_COUNT && !states))
        return;
    if (kind == ACCUMULATE_COUNT)
        sum_packed(executor, results, few, packed_of_flags(states));
    else if (kind != ACCUMULATE_SUM)
        find_extremes(executor, accumulator, value, results, few);
    else if (sums_fit(executor, value))
        sum_values(executor, accumulator, value, results, few);
    else
        return accumulate_rows(executor, accumulator, words, few->row_offsets);
    for (size_t group = 0; group < few->count; group++)
        fold_word(kind, words + few->offsets[group], results[group]);
    EACH_ROW (i, few->rare_count) {
        size_t row = few->rare[i];

        if (kind == ACCUMULATE_COUNT)
            fold_word(kind, words + few->row_offsets[row], states[row]);
        else if (!states || !states[row])
            fold_word(kind, words + few->row_offsets[row], packed_word(value->vector.low, row));
    }
}
