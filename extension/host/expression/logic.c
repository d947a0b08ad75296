/*
 * Vectorized predicates and conditionals: comparisons, three-valued AND and OR, NULL tests, and
 * CASE and COALESCE by branch-free blending. A boolean vector has a byte a row. A comparison with a
 * constant is a range test on the packed data, which the zone map may decide outright.
 */
#include <string.h>

#include "host/expression/methods.h"
#include "program/dispatch.h"

static bool is_truth(ZoneMap zone_map)
{
    return zone_map.min >= 0 && zone_map.max <= 1;
}

static const uint8_t *test_range(ExpressionExecutor *executor, const Vector *vector, int64_t low,
                                 int64_t high)
{
    uint8_t *flags = executor_alloc(executor, 1);

    packed_test_range(flags, vector->low, low, high, executor->batch.count);
    return flags;
}

/* For loops that read states whether or not there are any. */
static const uint8_t *states_or_zeros(const Vector *vector)
{
    static const uint8_t zeros[MAX_BATCH_ROWS];

    return vector->states ? vector->states : zeros;
}

static void compute_range_test(ExpressionExecutor *executor, Node *node)
{
    const Vector *source = node_vector(executor, node->source);

    node->vector = (Vector){.low = packed_of_flags(test_range(executor, source, node->x, node->y)),
                            .states = source->states};
}

static void become_range_test(Node *node, Node *source, int64_t low, int64_t high)
{
    ZoneMap zone_map = source->zone_map;

    node->source = source;
    node->x = low;
    node->y = high;
    set_range(node, low <= zone_map.min && zone_map.max <= high,
              low <= zone_map.max && zone_map.min <= high, 1);
    use_method(node, compute_range_test, COST_VECTOR);
}

VECTOR_LOOP static void compare_words(uint8_t *restrict flags, bool equal,
                                      const int64_t *restrict left, const int64_t *restrict right,
                                      size_t count)
{
    if (equal) {
        EACH_ROW (i, count)
            flags[i] = left[i] == right[i];
    } else {
        EACH_ROW (i, count)
            flags[i] = left[i] < right[i];
    }
}

static void compute_comparison(ExpressionExecutor *executor, Node *node)
{
    const int64_t *left = node_words(executor, node->a);
    const int64_t *right = node_words(executor, node->b);
    uint8_t *flags = executor_alloc(executor, 1);

    compare_words(flags, node->step->operation == OP_EQUAL, left, right, executor->batch.count);
    node->vector =
        (Vector){.low = packed_of_flags(flags),
                 .states = merge_states(executor, node->a->vector.states, node->b->vector.states)};
}

void plan_comparison(Node *node)
{
    ZoneMap a = node->a->zone_map;
    ZoneMap b = node->b->zone_map;
    bool equal = node->step->operation == OP_EQUAL;

    if (is_word_constant(node->b) && (equal || b.min > INT64_MIN)) {
        become_range_test(node, node->a, equal ? b.min : INT64_MIN, b.min - !equal);
    } else if (is_word_constant(node->a) && (equal || a.min < INT64_MAX)) {
        become_range_test(node, node->b, a.min + !equal, equal ? a.min : INT64_MAX);
    } else {
        set_range(node, !equal && a.max < b.min,
                  equal ? a.min <= b.max && b.min <= a.max : a.min < b.max, 1);
        use_method(node, compute_comparison, 3 * COST_VECTOR);
    }
}

void plan_bits(Node *node)
{
    ZoneMap a = node->a->zone_map;
    ZoneMap b = node->b->zone_map;

    if (node->step->operation == OP_BIT_XOR) {
        if (is_truth(a) && is_word_constant(node->b) && b.min == 1)
            become_range_test(node, node->a, 0, 0);
        else if (is_word_constant(node->b) && b.min == -1)
            set_range(node, ~a.max, ~a.min, a.stride);
    } else if (a.min >= 0 || b.min >= 0) {
        set_range(node, 0, a.min < 0 || (b.min >= 0 && b.max < a.max) ? b.max : a.max, 1);
    }
}

VECTOR_LOOP static void fault_unless(uint8_t *restrict into, const uint8_t *restrict flags,
                                     const uint8_t *restrict states, uint8_t fault, size_t count)
{
    EACH_ROW (i, count)
        into[i] = states[i] | (states[i] | flags[i] ? 0 : fault);
}

static void compute_check(ExpressionExecutor *executor, Node *node)
{
    const Vector *source = node_vector(executor, node->a);
    size_t count = executor->batch.count;
    const uint8_t *within = test_range(executor, source, node->step->x, node->step->y);
    uint8_t *states = executor_alloc(executor, 1);

    fault_unless(states, within, states_or_zeros(source), node->step->fault, count);
    node->vector =
        (Vector){.low = source->low, .states = states_union(states, NULL, count) ? states : NULL};
}

void plan_check(Node *node)
{
    ZoneMap a = node->a->zone_map;
    int64_t min = a.min > node->step->x ? a.min : node->step->x;
    int64_t max = a.max < node->step->y ? a.max : node->step->y;

    if (min == a.min && max == a.max)
        return become_copy(node, node->a);
    if (!node->step->fault)
        return;
    node->zone_map.states = a.states | node->step->fault;
    set_range(node, min, max < min ? min : max, 1);
    use_method(node, compute_check, COST_VECTOR);
}

typedef struct LogicOperand {
    const uint8_t *decisive; /* flags the rows that decide the result: false in AND, true in OR */
    const uint8_t *states;
} LogicOperand;

VECTOR_LOOP static void connect(uint8_t *restrict flags, uint8_t *restrict states, LogicOperand a,
                                LogicOperand b, uint8_t inverted, size_t count)
{
    if (!states) {
        EACH_ROW (i, count)
            flags[i] = (a.decisive[i] | b.decisive[i]) ^ inverted;
        return;
    }
    EACH_ROW (i, count) {
        uint8_t decided = (a.decisive[i] & !a.states[i]) | (b.decisive[i] & !b.states[i]);
        uint8_t undecided = (a.states[i] | b.states[i]) & (uint8_t)(decided - 1);

        flags[i] = decided ^ inverted;
        states[i] = a.states[i] & FAULT_ANY ? a.states[i] : undecided;
    }
}

static void compute_connective(ExpressionExecutor *executor, Node *node)
{
    int64_t decisive = node->step->operation == OP_OR;
    const Vector *a = node_vector(executor, node->a);
    const Vector *b = node_vector(executor, node->b);
    LogicOperand first = {test_range(executor, a, decisive, decisive), states_or_zeros(a)};
    LogicOperand second = {test_range(executor, b, decisive, decisive), states_or_zeros(b)};
    uint8_t *flags = executor_alloc(executor, 1);
    uint8_t *states = a->states || b->states ? executor_alloc(executor, 1) : NULL;

    connect(flags, states, first, second, !decisive, executor->batch.count);
    node->vector = (Vector){.low = packed_of_flags(flags), .states = states};
}

void plan_connective(Node *node)
{
    int64_t decisive = node->step->operation == OP_OR;
    Node *fixed = is_word_constant(node->a) ? node->a : is_word_constant(node->b) ? node->b : NULL;
    Node *other = fixed == node->a ? node->b : node->a;

    set_range(node, 0, 1, 1);
    use_method(node, compute_connective, COST_VECTOR);
    if (!fixed)
        return;
    if (fixed->value.low == decisive && !(node->a->zone_map.states & FAULT_ANY))
        become_constant(node, fixed->value);
    else if (fixed->value.low != decisive && is_truth(other->zone_map))
        become_copy(node, other);
}

VECTOR_LOOP static void split_states(uint8_t *restrict nulls, uint8_t *restrict faults,
                                     const uint8_t *restrict states, size_t count)
{
    EACH_ROW (i, count) {
        nulls[i] = states[i] == STATE_NULL;
        faults[i] = states[i] & FAULT_ANY;
    }
}

static void compute_state_test(ExpressionExecutor *executor, Node *node)
{
    const uint8_t *states = node_vector(executor, node->a)->states;

    node->vector = (Vector){.low = {states, 0, states != NULL}};
    if (states && node->zone_map.states) {
        uint8_t *nulls = executor_alloc(executor, 1);
        uint8_t *faults = executor_alloc(executor, 1);

        split_states(nulls, faults, states, executor->batch.count);
        node->vector = (Vector){.low = packed_of_flags(nulls), .states = faults};
    }
}

void plan_state_test(Node *node)
{
    unsigned states = node->a->zone_map.states;
    bool whole = node->step->operation == OP_STATE;

    node->zone_map.states = whole ? 0 : states & FAULT_ANY;
    set_range(node, 0, whole ? states : states & STATE_NULL, 1);
    use_method(node, compute_state_test, 0);
}

void node_flag_true(ExpressionExecutor *executor, Node *node, uint8_t *flags)
{
    PackedVector packed = node_vector(executor, node)->low;
    size_t count = executor->batch.count;

    if (node->zone_map.min >= 0)
        return packed_test_range(flags, packed, 1, INT64_MAX, count);
    packed_test_range(flags, packed, 0, 0, count);
    EACH_ROW (i, count)
        flags[i] ^= 1;
}

/* SELECT, COALESCE and RESCUE take `b` in the flagged rows, and this operand in the others. */
static Node *fallback_of(const Node *node)
{
    return node->step->operation == OP_SELECT ? node->c : node->a;
}

/* Flags the rows that take `b`, and returns their count. */
static size_t flag_choices(ExpressionExecutor *executor, const Node *node, uint8_t *flags)
{
    const Vector *a = node_vector(executor, node->a);
    size_t count = executor->batch.count;

    if (node->step->operation != OP_SELECT) {
        if (!a->states)
            return 0;
        packed_test_range(flags, packed_of_flags(a->states), STATE_NULL,
                          node->step->operation == OP_RESCUE ? UINT8_MAX : STATE_NULL, count);
        return flags_restrict(flags, flags, NULL, NULL, count);
    }
    node_flag_true(executor, node->a, flags);
    return flags_restrict(flags, flags, NULL, a->states, count);
}

VECTOR_LOOP static void blend_words(int64_t *restrict into, const uint8_t *restrict flags,
                                    const int64_t *restrict flagged,
                                    const int64_t *restrict otherwise, size_t count)
{
    EACH_ROW (i, count) {
        int64_t first = flagged[i];
        int64_t second = otherwise[i];

        into[i] = flags[i] ? first : second;
    }
}

VECTOR_LOOP static void blend_bytes(uint8_t *restrict into, const uint8_t *restrict flags,
                                    const uint8_t *restrict flagged,
                                    const uint8_t *restrict otherwise, size_t count)
{
    EACH_ROW (i, count)
        into[i] = (flagged[i] & (uint8_t)-flags[i]) | (otherwise[i] & (uint8_t)(flags[i] - 1));
}

static PackedVector blend_packed(ExpressionExecutor *executor, const uint8_t *flags,
                                 PackedVector flagged, PackedVector otherwise)
{
    int64_t *words = executor_alloc(executor, sizeof *words);

    blend_words(words, flags, flagged.data, otherwise.data, executor->batch.count);
    return packed_of_words(words);
}

static bool is_absent(const Node *node)
{
    return node->zone_map.constant && node->value.state;
}

static __attribute__((noinline)) void blend(ExpressionExecutor *executor, Node *node,
                                            const uint8_t *flags)
{
    Node *fallback = fallback_of(node);
    Vector *result = &node->vector;

    /* A choice between a value and a NULL or a fault, as FILTER makes, only changes states. */
    if (is_absent(node->b) || is_absent(fallback)) {
        *result = is_absent(fallback) ? node->b->vector : fallback->vector;
    } else if (node->step->shape == SHAPE_WORD && node->b->zone_map.constant) {
        int64_t *words = executor_alloc(executor, sizeof *words);

        packed_widen_present(words, fallback->vector.low, flags, node->b->value.low,
                             executor->batch.count);
        *result = (Vector){.low = packed_of_words(words)};
    } else {
        Vector flagged = node_wide_vector(executor, node->b);
        Vector otherwise = node_wide_vector(executor, fallback);

        *result = (Vector){.low = blend_packed(executor, flags, flagged.low, otherwise.low)};
        if (node->step->shape != SHAPE_WORD)
            result->high = blend_packed(executor, flags, flagged.high, otherwise.high);
    }
    result->states = NULL;
    if (node->zone_map.states && (node->b->vector.states || fallback->vector.states)) {
        uint8_t *states = executor_alloc(executor, 1);

        blend_bytes(states, flags, states_or_zeros(&node->b->vector),
                    states_or_zeros(&fallback->vector), executor->batch.count);
        result->states = states;
    }
}

VECTOR_LOOP static void prefer_faults(uint8_t *restrict into, const uint8_t *restrict first,
                                      const uint8_t *restrict second, size_t count)
{
    EACH_ROW (i, count) {
        uint8_t fallback = second[i];

        into[i] = first[i] & FAULT_ANY ? first[i] : fallback;
    }
}

static void compute_choice(ExpressionExecutor *executor, Node *node)
{
    Node *fallback = fallback_of(node);
    size_t count = executor->batch.count;
    uint8_t *flags = executor_alloc(executor, 1);

    node_vector(executor, node->a);

    size_t flagged = flag_choices(executor, node, flags);

    if (flagged == 0 || flagged == count) {
        node->vector = *node_vector(executor, flagged ? node->b : fallback);
    } else {
        node_vector(executor, node->b);
        node_vector(executor, fallback);
        blend(executor, node, flags);
    }
    if (node->step->operation == OP_SELECT && node->a->vector.states &&
        (node->a->zone_map.states & FAULT_ANY)) {
        uint8_t *states = executor_alloc(executor, 1);

        prefer_faults(states, node->a->vector.states, states_or_zeros(&node->vector), count);
        node->vector.states = states;
    }
}

void plan_choice(Node *node)
{
    Operation operation = node->step->operation;
    ZoneMap a = node->a->zone_map;
    Node *fallback = fallback_of(node);

    if (operation == OP_SELECT && a.constant && !(a.states & FAULT_ANY))
        return become_copy(node, !a.states && a.min ? node->b : node->c);
    if (operation != OP_SELECT && !a.states)
        return become_copy(node, node->a);

    /* A fault may come with a NULL's bit set. */
    unsigned faults = a.states & FAULT_ANY ? a.states : 0;

    node->zone_map.states = node->b->zone_map.states | (operation == OP_RESCUE ? 0 : faults) |
                            (operation == OP_SELECT ? fallback->zone_map.states : 0);

    ZoneMap hull = zone_map_hull((is_absent(node->b) ? fallback : node->b)->zone_map,
                                 (is_absent(fallback) ? node->b : fallback)->zone_map);

    set_range(node, hull.min, hull.max, hull.stride);
    use_method(node, compute_choice, 2 * COST_VECTOR);
}
