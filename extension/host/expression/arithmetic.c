/*
 * Integer arithmetic without overflow checks, where interval arithmetic on the operands' zone maps
 * rules overflow out. Division by a constant becomes multiplication by its reciprocal.
 */
#include "host/expression/methods.h"
#include "program/dispatch.h"
#include "program/scalar.h"

/* Below this, (dividend + 0.5) times the divisor's rounded inverse truncates to the quotient. */
#define FLOAT_DIVIDEND_LIMIT ((int64_t)1 << 50)

static bool fits_word(Wide number)
{
    return number == (int64_t)number;
}

/*
 * Sets the result's range. If that fits a word the step cannot overflow; otherwise returns false.
 */
static bool bound_result(Node *node, Wide min, Wide max, uint64_t stride)
{
    if (!fits_word(min) || !fits_word(max))
        return false;
    set_range(node, (int64_t)min, (int64_t)max, stride);
    node->zone_map.states = node->a->zone_map.states | (node->b ? node->b->zone_map.states : 0);
    return true;
}

/* The source times x, plus y. Adding a constant only moves the frame of reference. */
static void compute_linear(ExpressionExecutor *executor, Node *node)
{
    const Vector *source = node_vector(executor, node->source);
    int64_t base;

    node->vector = *source;
    if (node->x == 1 && !__builtin_add_overflow(source->low.base, node->y, &base)) {
        node->vector.low.base = base;
        return;
    }

    int64_t *words = executor_alloc(executor, sizeof *words);

    packed_scale(words, source->low, node->x, node->y, executor->batch.count);
    node->vector.low = packed_of_words(words);
}

static void become_linear(Node *node, Node *source, int64_t factor, int64_t addend)
{
    node->source = source;
    node->x = factor;
    node->y = addend;
    use_method(node, compute_linear, factor == 1 ? 0 : COST_VECTOR);
}

#define COMBINE(expression)                                                                        \
    WITH_WIDTH(Element, right.width, {                                                             \
        const Element *restrict data = right.data;                                                 \
                                                                                                   \
        EACH_ROW (i, count)                                                                        \
            into[i] = (int64_t)((uint64_t)left[i] expression(base + data[i]));                     \
    })

VECTOR_LOOP static void combine_words(int64_t *restrict into, Operation operation,
                                      const int64_t *restrict left, PackedVector right,
                                      size_t count)
{
    uint64_t base = right.base;

    if (operation == OP_ADD)
        COMBINE(+);
    else if (operation == OP_SUBTRACT)
        COMBINE(-);
    else
        COMBINE(*);
}

static void compute_unchecked(ExpressionExecutor *executor, Node *node)
{
    Operation operation = node->step->operation;
    Node *left = node->a;
    Node *right = node->b;

    node_vector(executor, left);
    node_vector(executor, right);
    /* The loop widens its right operand as it goes. */
    if (operation != OP_SUBTRACT && left->vector.low.width < right->vector.low.width) {
        left = node->b;
        right = node->a;
    }

    const int64_t *words = node_words(executor, left);
    PackedVector packed =
        right->vector.low.width ? right->vector.low : packed_of_words(node_words(executor, right));
    int64_t *result = executor_alloc(executor, sizeof *result);

    combine_words(result, operation, words, packed, executor->batch.count);
    node->vector =
        (Vector){.low = packed_of_words(result),
                 .states = merge_states(executor, left->vector.states, right->vector.states)};
}

void plan_sum(Node *node)
{
    ZoneMap a = node->a->zone_map;
    ZoneMap b = node->b->zone_map;
    bool adds = node->step->operation == OP_ADD;

    if (!bound_result(node, adds ? (Wide)a.min + b.min : (Wide)a.min - b.max,
                      adds ? (Wide)a.max + b.max : (Wide)a.max - b.min,
                      common_stride(a.stride, b.stride)))
        return;
    if (is_word_constant(node->b) && b.min != INT64_MIN)
        become_linear(node, node->a, 1, adds ? b.min : -b.min);
    else if (is_word_constant(node->a))
        become_linear(node, node->b, adds ? 1 : -1, a.min);
    else
        use_method(node, compute_unchecked, 2 * COST_VECTOR);
}

static bool bound_product(Node *node, ZoneMap a, ZoneMap b)
{
    Wide corners[] = {(Wide)a.min * b.min, (Wide)a.min * b.max, (Wide)a.max * b.min,
                      (Wide)a.max * b.max};
    Wide min = corners[0];
    Wide max = corners[0];

    for (int i = 1; i < 4; i++) {
        min = corners[i] < min ? corners[i] : min;
        max = corners[i] > max ? corners[i] : max;
    }
    return bound_result(node, min, max,
                        !b.stride   ? a.stride * word_magnitude(b.min)
                        : !a.stride ? b.stride * word_magnitude(a.min)
                                    : 1);
}

void plan_product(Node *node)
{
    if (!bound_product(node, node->a->zone_map, node->b->zone_map))
        return;
    if (is_word_constant(node->b))
        become_linear(node, node->a, node->b->value.low, 0);
    else if (is_word_constant(node->a))
        become_linear(node, node->b, node->a->value.low, 0);
    else
        use_method(node, compute_unchecked, 2 * COST_VECTOR);
}

/* The bit mask changes only the arbitrary words of NULL or faulted rows, keeping them in range. */
VECTOR_LOOP static void divide_words(int64_t *restrict into, const int64_t *restrict words,
                                     uint64_t shift, int64_t divisor, bool remainder, size_t count)
{
    double inverse = 1.0 / (double)divisor;

    EACH_ROW (i, count) {
        int64_t dividend = (int64_t)((words[i] + shift) & (FLOAT_DIVIDEND_LIMIT - 1));
        int64_t quotient = (int64_t)(((double)dividend + 0.5) * inverse);

        into[i] = remainder ? dividend - quotient * divisor : quotient;
    }
}

/* Divides a + y, which is not negative, by x. The quotient's base is the least one, in `value`. */
static void compute_quotient(ExpressionExecutor *executor, Node *node)
{
    bool remainder = node->step->operation == OP_MODULO;
    const int64_t *words = node_words(executor, node->a);
    int64_t *result = executor_alloc(executor, sizeof *result);

    divide_words(result, words, node->y, node->x, remainder, executor->batch.count);
    node->vector = (Vector){.low = {result, remainder ? 0 : node->value.low, sizeof *result},
                            .states = node->a->vector.states};
}

static Wide floor_quotient(Wide dividend, int64_t divisor)
{
    return dividend / divisor - (dividend % divisor < 0);
}

/* Plans floor((a + bias) / divisor), or the remainder. */
static void plan_floor_quotient(Node *node, int64_t divisor, int64_t bias)
{
    ZoneMap a = node->a->zone_map;
    Wide least = floor_quotient((Wide)a.min + bias, divisor);
    Wide shift = bias - least * divisor;

    if (node->step->operation == OP_MODULO)
        bound_result(node, 0, a.max < divisor ? a.max : divisor - 1, 1);
    else
        bound_result(node, least, floor_quotient((Wide)a.max + bias, divisor), 1);
    if (a.max + shift >= FLOAT_DIVIDEND_LIMIT)
        return;
    node->x = divisor;
    node->y = (int64_t)shift;
    node->value.low = (int64_t)least;
    use_method(node, compute_quotient, 3 * COST_VECTOR);
}

void plan_quotient(Node *node)
{
    ZoneMap a = node->a->zone_map;
    int64_t divisor = node->b->value.low;
    bool remainder = node->step->operation == OP_MODULO;
    Rounding mode = remainder ? ROUND_TO_ZERO : node->step->mode;

    if (!is_word_constant(node->b) || divisor <= 0)
        return;
    if (mode == ROUND_DOWN || (mode == ROUND_TO_ZERO && a.min >= 0))
        plan_floor_quotient(node, divisor, 0);
    else if (mode == ROUND_UP || (mode == ROUND_TO_ZERO && a.max <= 0 && !remainder))
        plan_floor_quotient(node, divisor, divisor - 1);
    else if (mode == ROUND_NEAREST && a.min >= 0)
        plan_floor_quotient(node, divisor, divisor / 2);
    else if (remainder)
        bound_result(node, 1 - divisor, divisor - 1, 1);
    else
        bound_result(node, (Wide)(a.min / divisor) - 1, (Wide)(a.max / divisor) + 1, 1);
}

void plan_day_conversion(Node *node)
{
    ZoneMap a = node->a->zone_map;

    if (node->step->operation == OP_TIMESTAMP_TO_DATE) {
        if (!timestamp_is_infinite(a.min) && !timestamp_is_infinite(a.max))
            plan_floor_quotient(node, DAY_MICROSECONDS, 0);
    } else if (a.min >= FIRST_DATE && a.max <= LAST_TIMESTAMP_DATE) {
        bound_product(node, a, (ZoneMap){.min = DAY_MICROSECONDS, .max = DAY_MICROSECONDS});
        become_linear(node, node->a, DAY_MICROSECONDS, 0);
    }
}
