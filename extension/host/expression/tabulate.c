/*
 * Memoization by look-up table. An expression that depends only on one dictionary-encoded column,
 * or on one integer with a narrow range (its root), is evaluated once for each value of the root,
 * and rows then look their result up. A table on an integer root is reused by later segments.
 */
#include <string.h>

#include "host/expression/methods.h"
#include "program/column_pack.h"
#include "program/scalar.h"

#define MAX_TABLE_ROWS 65536
/* A table this short stays in the fastest cache, so no narrower root would do better. */
#define SHORT_TABLE_ROWS 4096
/* Tables are built a value at a time, which costs about this many rows of a vector. */
#define ROWS_PER_ENTRY 3
/* But a dictionary's entries are interned a batch at a time, as rows are. */
#define INTERNED_AT_ONCE 1024

static Node *common_ancestor(Node *left, Node *right)
{
    while (left && right && left != right) {
        if (left > right)
            left = left->parent;
        else
            right = right->parent;
    }
    return left == right ? left : NULL;
}

void find_parents(Node *nodes, int count)
{
    for (Node *node = nodes; node < nodes + count; node++) {
        Node *operands[] = {node->a, node->b, node->c};

        node->fixed = node->a || !operation_is_input(node->step->operation);
        for (int i = 0; i < 3; i++) {
            if (!operands[i] || operands[i]->fixed)
                continue;
            node->parent = node->fixed ? operands[i] : common_ancestor(node->parent, operands[i]);
            node->fixed = false;
        }
    }
}

static const Column *dictionary_of(const ExpressionExecutor *executor, const Node *node)
{
    const Segment *segment = executor->segment;
    bool is_text_column = node->step->operation == OP_COLUMN && node->step->shape == SHAPE_TEXT;

    return is_text_column && segment ? segment->columns[node->step->x] : NULL;
}

/* How many values the step has, or 0 if it cannot be a root. */
static size_t domain_size(const ExpressionExecutor *executor, const Node *node)
{
    const Column *dictionary = dictionary_of(executor, node);

    if (node->zone_map.constant || (node->zone_map.states & FAULT_ANY))
        return 0;
    if (dictionary)
        return dictionary->entries;
    if (node->step->shape != SHAPE_WORD || zone_map_span(node->zone_map) >= MAX_TABLE_ROWS)
        return 0;
    return zone_map_span(node->zone_map) + 1;
}

Node *choose_root(ExpressionExecutor *executor, const Node *node)
{
    Node *parent = node->parent;

    if (!parent)
        return NULL;

    size_t own = domain_size(executor, parent);
    size_t inherited = parent->root ? domain_size(executor, parent->root) : 0;

    if (own && (!inherited || (inherited > SHORT_TABLE_ROWS && own < inherited / 2)))
        return parent;
    return inherited ? parent->root : NULL;
}

/* Lists in `region`, in evaluation order, the steps between the root and the node. */
static size_t list_region(ExpressionExecutor *executor, Node *node, Node *root)
{
    Node **end = executor->region + executor->program->step_count;
    Node **first = end;
    uint64_t needed[MAX_STEPS / 64] = {0};
    size_t last = node - executor->nodes;

    needed[last / 64] = (uint64_t)1 << last % 64;
    for (size_t id = last + 1; id-- > 0;) {
        Node *step = &executor->nodes[id];
        StepId operands[] = {step->step->a, step->step->b, step->step->c};

        if (!(needed[id / 64] >> id % 64 & 1) || step == root)
            continue;
        if (step->fixed) {
            step->scalar = step->value;
            continue;
        }
        *--first = step;
        for (int i = 0; i < 3; i++) {
            if (operands[i] != NO_STEP)
                needed[operands[i] / 64] |= (uint64_t)1 << operands[i] % 64;
        }
    }
    memmove(executor->region, first, (end - first) * sizeof *first);
    return end - first;
}

static Value scalar_of(const Node *operand)
{
    return operand ? operand->scalar : value_word(0);
}

static bool interns_dictionary(const ExpressionExecutor *executor, const Node *step,
                               const Node *root)
{
    return step->step->operation == OP_INTERN && step->a == root && dictionary_of(executor, root);
}

static bool intern_entries(ExpressionExecutor *executor, const Column *dictionary, int64_t *numbers)
{
    Value texts[INTERNED_AT_ONCE];

    EACH_BLOCK (start, count, dictionary->entries, INTERNED_AT_ONCE, NULL) {
        if (executor_cancelled(executor))
            return false;
        EACH_ROW (i, count)
            texts[i] = column_entry(dictionary, (int64_t)(start + i));
        if (!string_pool_intern_all(executor->strings, texts, count, numbers + start))
            return false;
    }
    return true;
}

/* The steps of a sink's word for text: INTERN, and a COALESCE for NULL if there may be one. */
static const Node *interned_word(const ExpressionExecutor *executor, const Node *node)
{
    bool replaces_null =
        (node->step->operation == OP_COALESCE || node->step->operation == OP_RESCUE) &&
        node->b->fixed && !node->b->value.state;
    const Node *intern = replaces_null ? node->a : node;

    return interns_dictionary(executor, intern, node->root) ? intern : NULL;
}

static bool fill_interned_table(ExpressionExecutor *executor, const Node *node,
                                const LookupTable *table, int64_t *words, uint8_t *states,
                                size_t rows)
{
    bool replaces_null = interned_word(executor, node) != node;

    memset(states, 0, rows);
    if (table->has_null) {
        words[rows - 1] = replaces_null ? node->b->value.low : 0;
        states[rows - 1] = replaces_null ? 0 : STATE_NULL;
    }
    return intern_entries(executor, dictionary_of(executor, node->root), words);
}

/* False if the query is cancelled, or for want of memory. */
static bool fill_table(ExpressionExecutor *executor, Node *node, const LookupTable *table,
                       int64_t *words, uint8_t *states, size_t rows)
{
    Node *root = node->root;
    const Column *dictionary = dictionary_of(executor, root);
    size_t steps = list_region(executor, node, root);
    size_t next_poll = 0;

    if (interned_word(executor, node))
        return fill_interned_table(executor, node, table, words, states, rows);

    for (size_t row = 0; row < rows; row++) {
        if (row == next_poll) {
            if (executor_cancelled(executor))
                return false;
            next_poll += STEPS_BETWEEN_POLLS / (steps + 1) + 1;
        }
        if (table->has_null && row == rows - 1)
            root->scalar = value_absent(STATE_NULL);
        else if (dictionary)
            root->scalar = column_entry(dictionary, (int64_t)row);
        else
            root->scalar = value_word(table->min + (int64_t)row);
        for (size_t i = 0; i < steps; i++) {
            Node *step = executor->region[i];

            step->scalar = apply_step(executor, step, scalar_of(step->a), scalar_of(step->b),
                                      scalar_of(step->c));
        }
        words[row] = node->scalar.low;
        states[row] = node->scalar.state;
    }
    return true;
}

static ZoneMap table_zone_map(const Column *column, const int64_t *words, const uint8_t *states)
{
    ZoneMap zone_map = {.min = column->low.min, .max = column->low.max};

    for (size_t row = 0; row < column->rows; row++) {
        zone_map.states |= states[row];
        if (!states[row] && zone_map.stride != 1)
            zone_map.stride =
                common_stride((uint64_t)words[row] - (uint64_t)zone_map.min, zone_map.stride);
    }
    return zone_map;
}

/* A table only saves time, so a want of memory is no failure. */
static bool build_table(ExpressionExecutor *executor, Node *node, LookupTable table)
{
    Memory *scratch = executor->shared->resources.scratch;
    size_t rows = (size_t)(table.max - table.min) + 1 + table.has_null;
    int64_t *words = memory_alloc(scratch, rows * (sizeof *words + 1));

    if (!words)
        return false;

    uint8_t *states = (uint8_t *)(words + rows);
    ColumnVectors vectors = {.shape = SHAPE_WORD, .rows = rows, .low = words, .states = states};

    table.column = fill_table(executor, node, &table, words, states, rows)
                       ? column_pack(&vectors, scratch)
                       : NULL;
    if (table.column) {
        table.zone_map = table_zone_map(table.column, words, states);
        memory_free(scratch, node->table.column);
        node->table = table;
    }
    memory_free(scratch, words);
    return table.column != NULL;
}

static void compute_from_table(ExpressionExecutor *executor, Node *node)
{
    const Column *column = node->table.column;
    Vector index = *node_vector(executor, node->root);

    index.low.base = (int64_t)((uint64_t)index.low.base - (uint64_t)node->table.min);
    node->vector = gather_column(executor, column,
                                 safe_index(executor, &index, column->rows - 1, column->rows));
}

/* Covers the old table's range too, so that similar segments soon share one table. */
static LookupTable widened(LookupTable wanted, const LookupTable *old)
{
    LookupTable both = wanted;

    both.min = old->min < wanted.min ? old->min : wanted.min;
    both.max = old->max > wanted.max ? old->max : wanted.max;
    both.has_null |= old->has_null;
    if ((uint64_t)both.max - (uint64_t)both.min > 2 * (uint64_t)(wanted.max - wanted.min))
        return wanted;
    return both;
}

/* Reuses the node's table, or builds one once enough rows would use it. False if there is none. */
static bool provide_table(ExpressionExecutor *executor, Node *node)
{
    const Node *root = node->root;
    const Column *dictionary = dictionary_of(executor, root);
    LookupTable *old = &node->table;
    LookupTable wanted = {.root = root,
                          .min = dictionary ? 0 : root->zone_map.min,
                          .max = dictionary ? dictionary->entries - 1 : root->zone_map.max,
                          .has_null = root->zone_map.states != 0};

    if (dictionary) {
        old->missed_rows = 0;
    } else if (old->root == root) {
        if (old->min <= wanted.min && wanted.max <= old->max && wanted.has_null <= old->has_null)
            return true;
        wanted = widened(wanted, old);
    }
    old->missed_rows += executor_rows_ahead(executor);

    size_t entries = wanted.max - wanted.min;

    return old->missed_rows >
               (interned_word(executor, node) ? entries + entries / 4 : entries * ROWS_PER_ENTRY) &&
           build_table(executor, node, wanted);
}

void tabulate(ExpressionExecutor *executor, Node *node)
{
    if (!node->root || node->step->shape != SHAPE_WORD || node->root_cost <= COST_GATHER ||
        !provide_table(executor, node))
        return;

    /* A table may cover more values than this segment has, and a zone map must only narrow. */
    ZoneMap zone_map = node->table.zone_map;

    if (node->zone_map.min <= zone_map.min && zone_map.max <= node->zone_map.max)
        set_range(node, zone_map.min, zone_map.max, zone_map.stride);
    node->zone_map.states &= zone_map.states;
    node->root_cost = COST_GATHER;
    use_method(node, compute_from_table, node->root->cost + COST_GATHER);
    if (!node->zone_map.states && !node->zone_map.stride)
        become_constant(node, value_word(node->zone_map.min));
}
