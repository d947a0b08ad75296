/* Plans steps on demand, operands first, and holds what the families of methods share. */
#include <string.h>

#include "host/machine/methods.h"
#include "program/dispatch.h"
#include "program/scalar.h"

static void compute_constant(Machine *machine, Node *node)
{
    node->vector = (Vector){.low.base = node->value.low, .high.base = node->value.high};
    if (node->value.state)
        node->vector.states =
            memset(machine_room(machine, 1), node->value.state, machine->frame.count);
}

void become_constant(Node *node, Value value)
{
    node->value = value;
    node->facts = (Facts){value.low, value.low, 0, value.state, true};
    node->method = compute_constant;
    node->cost = 0;
}

static void compute_copy(Machine *machine, Node *node)
{
    node->vector = *node_vector(machine, node->source);
}

void become_copy(Node *node, Node *source)
{
    node->source = source;
    node->value = source->value;
    node->facts = source->facts;
    use_method(node, compute_copy, 0);
}

void use_method(Node *node, Method *method, unsigned cost)
{
    node->method = method;
    node->cost = cost;
}

void set_range(Node *node, int64_t min, int64_t max, uint64_t stride)
{
    node->facts.min = min;
    node->facts.max = max;
    node->facts.stride = min == max ? 0 : stride;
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

Facts facts_hull(Facts left, Facts right)
{
    int64_t min = left.min < right.min ? left.min : right.min;
    uint64_t apart = (uint64_t)(left.min < right.min ? right.min : left.min) - (uint64_t)min;

    return (Facts){.min = min,
                   .max = left.max > right.max ? left.max : right.max,
                   .stride = common_stride(common_stride(left.stride, right.stride), apart)};
}

static void choose_method(Machine *machine, Node *node)
{
    switch (node->step->operation) {
    case OP_BUILD_COLUMN:
        return plan_build_column(machine, node);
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
    case OP_TEXT_LIKE:
        return plan_like(machine, node);
    default:
        return;
    }
}

static Value constant_value(const Node *operand)
{
    return operand ? operand->value : value_word(0);
}

static void settle(Machine *machine, Node *node)
{
    if (node->settled_in != machine->segment_number) {
        node->settled_in = machine->segment_number;
        tabulate(machine, node);
    }
}

static unsigned add_costs(unsigned left, unsigned right)
{
    return left + right < COST_MOST ? left + right : COST_MOST;
}

static __attribute__((noinline)) void plan_step(Machine *machine, Node *node)
{
    Node *operands[] = {node->a, node->b, node->c};
    Operation operation = node->step->operation;
    bool all_constant = true;
    unsigned cost = 0;
    unsigned root_cost = 0;

    node->root = choose_root(machine, node);
    node->facts = (Facts){INT64_MIN, INT64_MAX, 1, 0, false};
    for (int i = 0; i < 3; i++) {
        if (!operands[i])
            continue;
        /* A chain of steps on one root ends here, so this is where a table of it would serve. */
        if (!node->root || operands[i]->root != node->root)
            settle(machine, operands[i]);
        else
            root_cost += operands[i]->root_cost;
        all_constant &= operands[i]->facts.constant;
        node->facts.states |= operands[i]->facts.states;
        cost += operands[i]->cost;
    }
    if (operation_is_input(operation) && operation != OP_INTERN) {
        plan_input(machine, node);
    } else if (all_constant) {
        become_constant(node, apply_step(machine, node, constant_value(node->a),
                                         constant_value(node->b), constant_value(node->c)));
    } else {
        plan_generic(node);
        choose_method(machine, node);
    }
    if (node->step->shape == SHAPE_WORD && !node->facts.states && !node->facts.stride)
        become_constant(node, value_word(node->facts.min));
    node->root_cost = node->facts.constant ? 0 : add_costs(root_cost, node->cost);
    node->cost = node->facts.constant ? 0 : add_costs(cost, node->cost);
}

/* The recursion can be as deep as the program is long, so its frame is kept small. */
static void plan(Machine *machine, Node *node)
{
    if (!node || node->planned_in == machine->segment_number)
        return;
    node->planned_in = machine->segment_number;
    plan(machine, node->a);
    plan(machine, node->b);
    plan(machine, node->c);
    plan_step(machine, node);
}

Node *machine_node(Machine *machine, StepId step)
{
    Node *node = &machine->nodes[step];

    if (node->settled_in != machine->segment_number) {
        plan(machine, node);
        settle(machine, node);
    }
    return node;
}

static const int64_t *widen(Machine *machine, Lanes lanes)
{
    if (lanes.width == sizeof(int64_t) && !lanes.base)
        return lanes.data;

    int64_t *words = machine_room(machine, sizeof *words);

    lanes_widen(words, lanes, machine->frame.count);
    return words;
}

/* Turns entry numbers into addresses, and leaves the lengths in the vector. */
static const int64_t *look_up_entries(Machine *machine, Vector *vector)
{
    int64_t *addresses = machine_room(machine, sizeof *addresses);
    int64_t *lengths = machine_room(machine, sizeof *lengths);
    const Column *column = vector->dictionary;
    size_t count = machine->frame.count;

    lanes_widen(addresses, vector->low, count);
    EACH_ROW (i, count) {
        Value text = column_entry(column, addresses[i]);

        addresses[i] = text.low;
        lengths[i] = text.high;
    }
    vector->high = lanes_of_words(lengths);
    return addresses;
}

const int64_t *node_words(Machine *machine, Node *node)
{
    const Vector *vector = node_vector(machine, node);

    if (!node->words)
        node->words = vector->dictionary ? look_up_entries(machine, &node->vector)
                                         : widen(machine, vector->low);
    return node->words;
}

Vector node_wide_vector(Machine *machine, Node *node)
{
    const int64_t *low = node_words(machine, node);

    if (node->step->shape != SHAPE_WORD)
        node->vector.high = lanes_of_words(widen(machine, node->vector.high));
    return (Vector){lanes_of_words(low), node->vector.high, node->vector.states, NULL};
}

VECTOR_LOOP static void unite(uint8_t *restrict into, const uint8_t *left, const uint8_t *right,
                              size_t count)
{
    EACH_ROW (i, count)
        into[i] = left[i] | right[i];
}

const uint8_t *merge_states(Machine *machine, const uint8_t *left, const uint8_t *right)
{
    if (!left || !right || left == right)
        return left ? left : right;

    uint8_t *states = machine_room(machine, 1);

    unite(states, left, right, machine->frame.count);
    return states;
}
