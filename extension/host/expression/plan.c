/*
 * Specializes steps for a segment, on demand and operands first: propagates zone maps, folds
 * constants and picks each step's method. Also has the helpers that the methods share.
 */
#include <assert.h>
#include <string.h>

#include "host/expression/methods.h"
#include "program/dispatch.h"
#include "program/scalar.h"

static void compute_constant(ExpressionExecutor *executor, Node *node)
{
    node->vector = (Vector){.low.base = node->value.low, .high.base = node->value.high};
    if (node->value.state)
        node->vector.states =
            memset(executor_alloc(executor, 1), node->value.state, executor->batch.count);
}

void become_constant(Node *node, Value value)
{
    node->value = value;
    node->zone_map = (ZoneMap){value.low, value.low, 0, value.state, true};
    node->method = compute_constant;
    node->cost = 0;
}

static void compute_copy(ExpressionExecutor *executor, Node *node)
{
    node->vector = *node_vector(executor, node->source);
}

void become_copy(Node *node, Node *source)
{
    node->source = source;
    node->value = source->value;
    node->zone_map = source->zone_map;
    use_method(node, compute_copy, 0);
}

void use_method(Node *node, Method *method, unsigned cost)
{
    node->method = method;
    node->cost = cost;
}

void set_range(Node *node, int64_t min, int64_t max, uint64_t stride)
{
    node->zone_map.min = min;
    node->zone_map.max = max;
    node->zone_map.stride = min == max ? 0 : stride;
}

uint64_t common_stride(uint64_t left, uint64_t right)
{
    while (right && left != 1) {
        uint64_t rest = left % right;

        left = right;
        right = rest;
    }
    return left;
}

ZoneMap zone_map_hull(ZoneMap left, ZoneMap right)
{
    int64_t min = left.min < right.min ? left.min : right.min;
    uint64_t apart = (uint64_t)(left.min < right.min ? right.min : left.min) - (uint64_t)min;

    return (ZoneMap){.min = min,
                     .max = left.max > right.max ? left.max : right.max,
                     .stride = common_stride(common_stride(left.stride, right.stride), apart)};
}

static void choose_method(ExpressionExecutor *executor, Node *node)
{
    switch (node->step->operation) {
    case OP_BUILD_COLUMN:
        return plan_build_column(executor, node);
    case OP_ADD:
    case OP_SUBTRACT:
        return plan_sum(node);
    case OP_MULTIPLY:
        return plan_product(node);
    case OP_DIVIDE:
    case OP_MODULO:
        return plan_quotient(node);
    case OP_DATE_TO_TIMESTAMP:
    case OP_TIMESTAMP_TO_DATE:
        return plan_day_conversion(node);
    case OP_UTC_TO_LOCAL:
        return plan_local_time(executor, node);
    case OP_BIT_AND:
    case OP_BIT_XOR:
        return plan_bits(node);
    case OP_CHECK:
        return plan_check(node);
    case OP_EQUAL:
    case OP_LESS:
        return plan_comparison(node);
    case OP_AND:
    case OP_OR:
        return plan_connective(node);
    case OP_IS_NULL:
    case OP_STATE:
        return plan_state_test(node);
    case OP_SELECT:
    case OP_COALESCE:
    case OP_RESCUE:
        return plan_choice(node);
    case OP_BIT_TEST:
        return plan_bit_test(executor, node);
    case OP_BLOOM_TEST:
        return plan_bloom_test(node);
    case OP_TEXT_LIKE:
        return plan_like(executor, node);
    case OP_TEXT_FIND:
        return plan_text_find(executor, node);
    default:
        return;
    }
}

static Value constant_value(const Node *operand)
{
    return operand ? operand->value : value_word(0);
}

static void tabulate_once(ExpressionExecutor *executor, Node *node)
{
    if (node->tabulated_in != executor->segment_number) {
        node->tabulated_in = executor->segment_number;
        tabulate(executor, node);
    }
}

static unsigned add_costs(unsigned left, unsigned right)
{
    return left + right < MAX_COST ? left + right : MAX_COST;
}

static __attribute__((noinline)) void plan_step(ExpressionExecutor *executor, Node *node)
{
    Node *operands[] = {node->a, node->b, node->c};
    Operation operation = node->step->operation;
    bool all_constant = true;
    unsigned cost = 0;
    unsigned root_cost = 0;

    node->root = choose_root(executor, node);
    node->zone_map = (ZoneMap){INT64_MIN, INT64_MAX, 1, 0, false};
    for (int i = 0; i < 3; i++) {
        if (!operands[i])
            continue;
        /* A chain of steps with one root ends at this operand, so a look-up table belongs there. */
        if (!node->root || operands[i]->root != node->root)
            tabulate_once(executor, operands[i]);
        else
            root_cost += operands[i]->root_cost;
        all_constant &= operands[i]->zone_map.constant;
        node->zone_map.states |= operands[i]->zone_map.states;
        cost += operands[i]->cost;
    }
    if (operation_is_input(operation) && operation != OP_INTERN) {
        plan_input(executor, node);
    } else if (all_constant) {
        become_constant(node, apply_step(executor, node, constant_value(node->a),
                                         constant_value(node->b), constant_value(node->c)));
    } else {
        plan_generic(node);
        choose_method(executor, node);
    }
    if (node->step->shape == SHAPE_WORD && !node->zone_map.states && !node->zone_map.stride)
        become_constant(node, value_word(node->zone_map.min));
    node->root_cost = node->zone_map.constant ? 0 : add_costs(root_cost, node->cost);
    node->cost = node->zone_map.constant ? 0 : add_costs(cost, node->cost);
}

/* The recursion can be as deep as the program is long, so its stack frame is kept small. */
static void plan(ExpressionExecutor *executor, Node *node)
{
    if (!node || node->planned_in == executor->segment_number)
        return;
    node->planned_in = executor->segment_number;
    plan(executor, node->a);
    plan(executor, node->b);
    plan(executor, node->c);
    plan_step(executor, node);
}

Node *executor_node(ExpressionExecutor *executor, StepId step)
{
    Node *node = &executor->nodes[step];

    assert(step < executor->program->step_count);
    if (node->tabulated_in != executor->segment_number) {
        plan(executor, node);
        tabulate_once(executor, node);
    }
    return node;
}

static const int64_t *widen(ExpressionExecutor *executor, PackedVector packed)
{
    if (packed.width == sizeof(int64_t) && !packed.base)
        return packed.data;

    int64_t *words = executor_alloc(executor, sizeof *words);

    packed_widen(words, packed, executor->batch.count);
    return words;
}

/* Decodes dictionary entry numbers into addresses, and leaves the lengths in the vector. */
static const int64_t *look_up_entries(ExpressionExecutor *executor, Vector *vector)
{
    int64_t *addresses = executor_alloc(executor, sizeof *addresses);
    int64_t *lengths = executor_alloc(executor, sizeof *lengths);
    const Column *column = vector->dictionary;
    size_t count = executor->batch.count;

    packed_widen(addresses, vector->low, count);
    EACH_ROW (i, count) {
        Value text = column_entry(column, addresses[i]);

        addresses[i] = text.low;
        lengths[i] = text.high;
    }
    vector->high = packed_of_words(lengths);
    return addresses;
}

const int64_t *node_words(ExpressionExecutor *executor, Node *node)
{
    const Vector *vector = node_vector(executor, node);

    if (!node->words)
        node->words = vector->dictionary ? look_up_entries(executor, &node->vector)
                                         : widen(executor, vector->low);
    return node->words;
}

Vector node_wide_vector(ExpressionExecutor *executor, Node *node)
{
    const int64_t *low = node_words(executor, node);

    if (node->step->shape != SHAPE_WORD)
        node->vector.high = packed_of_words(widen(executor, node->vector.high));
    return (Vector){packed_of_words(low), node->vector.high, node->vector.states, NULL};
}

VECTOR_LOOP static void unite(uint8_t *restrict into, const uint8_t *left, const uint8_t *right,
                              size_t count)
{
    EACH_ROW (i, count)
        into[i] = left[i] | right[i];
}

const uint8_t *merge_states(ExpressionExecutor *executor, const uint8_t *left, const uint8_t *right)
{
    if (!left || !right || left == right)
        return left ? left : right;

    uint8_t *states = executor_alloc(executor, 1);

    unite(states, left, right, executor->batch.count);
    return states;
}
