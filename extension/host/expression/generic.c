/*
 * The fallback method for any strict step (NULL in, NULL out): a loop over its scalar definition,
 * instantiated by macro for each operation. A "careful" loop skips NULL and faulted rows. An
 * "eager" loop is branch-free, so that the compiler can vectorize it.
 */
#include <string.h>

#include "host/expression/methods.h"
#include "program/dispatch.h"
#include "program/scalar.h"

/* These are short and harmless on arbitrary words, so they run on every row, without branches. */
#define EAGER_OPERATIONS(X)                                                                        \
    X(ADD)                                                                                         \
    X(SUBTRACT)                                                                                    \
    X(BIT_AND)                                                                                     \
    X(BIT_OR)                                                                                      \
    X(BIT_XOR)                                                                                     \
    X(BUCKET)                                                                                      \
    X(HASH)                                                                                        \
    X(FLOAT_ADD)                                                                                   \
    X(FLOAT_MULTIPLY)                                                                              \
    X(FLOAT_KEY)                                                                                   \
    X(FLOAT_FROM_INTEGER)

typedef struct ScalarLoop {
    Step step;
    const void *table;
    const int64_t *low[3];
    const int64_t *high[3];
    int64_t *result_low;
    int64_t *result_high;
    uint8_t *states; /* the operands' on entry */
    size_t start;    /* a careful loop may be given only some of the rows */
    size_t stop;
} ScalarLoop;

LOOP_BODY Value read_operand(const ScalarLoop *loop, int operand, Shape shape, size_t row)
{
    if (shape == SHAPE_NONE)
        return value_word(0);
    return value_make(loop->low[operand][row], shape == SHAPE_WORD ? 0 : loop->high[operand][row],
                      0);
}

LOOP_BODY Operands read_operands(const ScalarLoop *loop, Signature signature, size_t row)
{
    return (Operands){&loop->step, loop->table, read_operand(loop, 0, signature.a, row),
                      read_operand(loop, 1, signature.b, row),
                      read_operand(loop, 2, signature.c, row)};
}

/* The loop is a copy, so that the compiler knows that the stores leave it alone. */
#define CAREFUL_LOOP(name, result, a, b, c)                                                        \
    static void loop_##name(const ScalarLoop *shared)                                              \
    {                                                                                              \
        const ScalarLoop loop = *shared;                                                           \
                                                                                                   \
        for (size_t i = loop.start; i < loop.stop; i++) {                                          \
            Value value = value_absent(loop.states[i]);                                            \
                                                                                                   \
            if (!value.state)                                                                      \
                value = op_##name(read_operands(&loop, operation_signature(OP_##name), i));        \
            loop.result_low[i] = value.low;                                                        \
            if (SHAPE_##result != SHAPE_WORD)                                                      \
                loop.result_high[i] = value.high;                                                  \
            loop.states[i] = value.state;                                                          \
        }                                                                                          \
    }
STRICT_OPERATIONS(CAREFUL_LOOP)

#define EAGER_LOOP(name)                                                                           \
    VECTOR_LOOP static void eager_loop_##name(const ScalarLoop *shared)                            \
    {                                                                                              \
        const ScalarLoop loop = *shared;                                                           \
                                                                                                   \
        _Pragma("GCC ivdep") EACH_ROW (i, loop.stop)                                               \
        {                                                                                          \
            Value value = op_##name(read_operands(&loop, operation_signature(OP_##name), i));      \
                                                                                                   \
            loop.result_low[i] = value.low;                                                        \
            loop.states[i] = loop.states[i] ? loop.states[i] : value.state;                        \
        }                                                                                          \
    }
EAGER_OPERATIONS(EAGER_LOOP)

#define CAREFUL_ENTRY(name, result, a, b, c) [OP_##name] = loop_##name,
#define EAGER_ENTRY(name) [OP_##name] = eager_loop_##name,
static void (*const careful_loops[OPERATION_COUNT])(const ScalarLoop *) = {
    STRICT_OPERATIONS(CAREFUL_ENTRY)};
static void (*const eager_loops[OPERATION_COUNT])(const ScalarLoop *) = {
    EAGER_OPERATIONS(EAGER_ENTRY)};

static Value intern(ExpressionExecutor *executor, Value text)
{
    int64_t number = string_pool_intern(executor->strings, text);

    if (number >= 0)
        return value_word(number);
    executor_fail(executor, FAILURE_MEMORY);
    return value_word(0);
}

static bool reads_text(const Step *step)
{
    return operation_signature(step->operation).a == SHAPE_TEXT;
}

/*
 * The most work for each byte of operand `a`, and once more. LIKE may try its whole pattern there.
 */
static size_t work_per_byte(const Step *step)
{
    return step->operation == OP_TEXT_LIKE ? step->x + 1 : 1;
}

int64_t max_unpolled_length(const Step *step)
{
    if (!reads_text(step))
        return INT64_MAX;
    return (int64_t)(WORK_BETWEEN_POLLS / STEPS_BETWEEN_POLLS / work_per_byte(step)) - 1;
}

static __attribute__((noinline)) Value like_with_polls(ExpressionExecutor *executor,
                                                       const Node *node, Value text)
{
    Operands in = {node->step, node_table(executor, node), text};
    int64_t bytes_between_polls = (int64_t)(WORK_BETWEEN_POLLS / work_per_byte(node->step));
    LikeCursor cursor = {0};
    LikeOutcome outcome;

    do
        outcome = like_match(in, &cursor, cursor.text_at + bytes_between_polls);
    while (outcome == LIKE_PAUSED && !executor_cancelled(executor));
    return value_word(outcome == LIKE_MATCH);
}

Value apply_step(ExpressionExecutor *executor, const Node *node, Value a, Value b, Value c)
{
    if (__builtin_expect(a.high > node->max_unpolled_length, 0) && !a.state) {
        if (executor_cancelled(executor))
            return value_word(0);
        if (node->step->operation == OP_TEXT_LIKE)
            return like_with_polls(executor, node, a);
    }
    if (node->step->operation == OP_INTERN)
        return a.state ? value_absent(a.state) : intern(executor, a);
    return apply_operation((Operands){node->step, node_table(executor, node), a, b, c});
}

#define INTERNED_AT_ONCE 1024

/* Masked-out rows are skipped, since the pool never frees a string. */
static __attribute__((noinline)) void loop_intern(ExpressionExecutor *executor,
                                                  const ScalarLoop *loop)
{
    const uint8_t *mask = executor->batch.mask;
    Value texts[INTERNED_AT_ONCE];
    int64_t numbers[INTERNED_AT_ONCE];
    uint16_t rows[INTERNED_AT_ONCE];

    memset(loop->result_low + loop->start, 0, (loop->stop - loop->start) * sizeof(int64_t));
    for (size_t row = loop->start; row < loop->stop;) {
        size_t count = 0;

        for (; row < loop->stop && count < INTERNED_AT_ONCE; row++) {
            texts[count] = read_operand(loop, 0, SHAPE_TEXT, row);
            rows[count] = (uint16_t)row;
            count += !loop->states[row] && (!mask || mask[row]);
        }
        if (!string_pool_intern_all(executor->strings, texts, count, numbers))
            return executor_fail(executor, FAILURE_MEMORY);
        EACH_ROW (i, count)
            loop->result_low[rows[i]] = numbers[i];
    }
}

/* At least the longest length, and less than twice that. It is quicker to find than a maximum. */
VECTOR_LOOP static uint32_t length_bound(const int64_t *lengths, size_t count)
{
    int64_t bits = 0;

#pragma GCC unroll 4
    EACH_ROW (i, count)
        bits |= lengths[i];
    return (uint32_t)bits;
}

static void clear_rows(const ScalarLoop *loop, size_t start, size_t stop)
{
    memset(loop->result_low + start, 0, (stop - start) * sizeof(int64_t));
    if (loop->result_high)
        memset(loop->result_high + start, 0, (stop - start) * sizeof(int64_t));
}

/* Takes as many rows between polls as the longest text allows: all of them, if it is short. */
static void run_text_loop(ExpressionExecutor *executor, const Node *node, ScalarLoop *loop)
{
    Operation operation = node->step->operation;
    size_t count = executor->batch.count;
    size_t row_work = ((size_t)length_bound(loop->high[0], count) + 1) * work_per_byte(node->step);
    size_t rows = row_work < WORK_BETWEEN_POLLS ? WORK_BETWEEN_POLLS / row_work : 1;

    for (size_t start = 0; start < count; start += rows) {
        if (executor_cancelled(executor))
            return clear_rows(loop, start, count);
        loop->start = start;
        loop->stop = count - start < rows ? count : start + rows;
        if (operation == OP_INTERN)
            loop_intern(executor, loop);
        else if (operation == OP_TEXT_LIKE && row_work > WORK_BETWEEN_POLLS && !loop->states[start])
            loop->result_low[start] =
                like_with_polls(executor, node, read_operand(loop, 0, SHAPE_TEXT, start)).low;
        else
            careful_loops[operation](loop);
    }
}

static __attribute__((noinline)) void run_loop(ExpressionExecutor *executor, Node *node)
{
    Node *operands[] = {node->a, node->b, node->c};
    Operation operation = node->step->operation;
    size_t count = executor->batch.count;
    ScalarLoop loop = {.step = *node->step, .table = node_table(executor, node), .stop = count};
    const uint8_t *states = NULL;

    for (int i = 0; i < 3 && operands[i]; i++) {
        Vector vector = node_wide_vector(executor, operands[i]);

        loop.low[i] = vector.low.data;
        loop.high[i] = vector.high.data;
        states = merge_states(executor, states, vector.states);
    }
    loop.result_low = executor_alloc(executor, sizeof(int64_t));
    node->vector = (Vector){.low = packed_of_words(loop.result_low)};
    if (node->step->shape != SHAPE_WORD || operation == OP_BUILD_COLUMN) {
        loop.result_high = executor_alloc(executor, sizeof(int64_t));
        node->vector.high = packed_of_words(loop.result_high);
    }
    loop.states = executor_alloc(executor, 1);
    if (states)
        memcpy(loop.states, states, count);
    else
        memset(loop.states, 0, count);
    if (reads_text(node->step))
        run_text_loop(executor, node, &loop);
    else
        (eager_loops[operation] ? eager_loops : careful_loops)[operation](&loop);
    if (node->zone_map.states && states_union(loop.states, NULL, count))
        node->vector.states = loop.states;
}

/* The operands come first, so that the recursion does not carry run_loop's large stack frame. */
static void compute_generic(ExpressionExecutor *executor, Node *node)
{
    node_vector(executor, node->a);
    if (node->b)
        node_vector(executor, node->b);
    if (node->c)
        node_vector(executor, node->c);
    run_loop(executor, node);
}

static void compute_half(ExpressionExecutor *executor, Node *node)
{
    const Vector *pair = node_vector(executor, node->a);

    node->vector = (Vector){.low = node->step->operation == OP_LOW ? pair->low : pair->high,
                            .states = pair->states};
}

static void compute_pair(ExpressionExecutor *executor, Node *node)
{
    const Vector *low = node_vector(executor, node->a);
    const Vector *high = node_vector(executor, node->b);

    node->vector =
        (Vector){low->low, high->low, merge_states(executor, low->states, high->states), NULL};
}

static void plan_date_part(Node *node)
{
    static const int64_t most[] = {[UNIT_DAY] = 31,
                                   [UNIT_WEEK] = 53,
                                   [UNIT_MONTH] = 12,
                                   [UNIT_QUARTER] = 4,
                                   [UNIT_YEAR] = LAST_YEAR,
                                   [UNIT_DAY_OF_WEEK] = 6,
                                   [UNIT_ISO_DAY_OF_WEEK] = 7,
                                   [UNIT_DAY_OF_YEAR] = 366,
                                   [UNIT_ISO_YEAR] = LAST_YEAR + 1};

    set_range(node, 0, most[node->step->mode], 1);
    if (!date_in_calendar(node->a->zone_map.min) || !date_in_calendar(node->a->zone_map.max))
        node->zone_map.states |= FAULT_UNFIT;
}

/* Also sets the ranges that hold for any operands. An operation that is not listed may fault. */
void plan_generic(Node *node)
{
    Operation operation = node->step->operation;

    use_method(node, compute_generic, eager_loops[operation] ? 3 * COST_VECTOR : COST_SCALAR);
    switch (operation) {
    case OP_LOW:
    case OP_HIGH:
        return use_method(node, compute_half, 0);
    case OP_PAIR:
        return use_method(node, compute_pair, 0);
    case OP_DATE_PART:
        return plan_date_part(node);
    case OP_TEXT_EQUAL:
    case OP_TEXT_LIKE:
    case OP_BIT_TEST:
    case OP_BLOOM_TEST:
    case OP_EQUAL:
    case OP_LESS:
        return set_range(node, 0, 1, 1);
    case OP_TEXT_COMPARE:
    case OP_DECIMAL_COMPARE:
        return set_range(node, -1, 1, 1);
    case OP_INTERN:
        node->cost = 4 * COST_SCALAR;
        return;
    case OP_AND:
    case OP_OR:
    case OP_BIT_AND:
    case OP_BIT_OR:
    case OP_BIT_XOR:
    case OP_BUCKET:
    case OP_HASH:
    case OP_MAP:
    case OP_FLOAT_KEY:
    case OP_FLOAT_ROUND:
    case OP_FLOAT_FROM_INTEGER:
    case OP_TEXT_FIND:
    case OP_TEXT_HASH:
    case OP_TEXT_LENGTH:
        return;
    default:
        node->zone_map.states |= FAULT_ANY;
    }
}
