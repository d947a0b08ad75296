/*
 * The scan's steps, which read columns, join matches and build-side columns. Columns keep
 * their frame-of-reference or dictionary encoding. Consecutive rows are read in place; rows in a
 * selection vector are gathered.
 */
#include <string.h>

#include "host/expression/methods.h"
#include "program/dispatch.h"
#include "program/tables.h"

#define CACHE_LINE_BYTES 64

static PackedVector gather_stream(ExpressionExecutor *executor, const Column *column,
                                  const Stream *stream, PackedVector index)
{
    if (!stream->width)
        return (PackedVector){.base = stream->min};

    void *data = executor_alloc(executor, stream->width);

    packed_gather(data, column_part(column, stream->offset), stream->width, column->rows, index,
                  executor->batch.count);
    return (PackedVector){data, stream->min, stream->width};
}

Vector gather_column(ExpressionExecutor *executor, const Column *column, PackedVector index)
{
    size_t count = executor->batch.count;
    Vector vector = {.low = gather_stream(executor, column, &column->low, index)};

    if (column->shape == SHAPE_PAIR)
        vector.high = gather_stream(executor, column, &column->high, index);
    if (column->shape == SHAPE_TEXT)
        vector.dictionary = column;
    if (column->nulls) {
        uint8_t *nulls = executor_alloc(executor, 1);

        flags_gather_bits(nulls, column_part(column, column->nulls), column->rows, index, count);
        vector.states = nulls;
    }
    if (column->faults) {
        uint8_t *faults = executor_alloc(executor, 1);

        packed_gather(faults, column_part(column, column->faults), 1, column->rows, index, count);
        vector.states = merge_states(executor, vector.states, faults);
    }
    return vector;
}

static PackedVector view_stream(const Column *column, const Stream *stream, size_t start)
{
    return (PackedVector){column_part(column, stream->offset) + start * stream->width, stream->min,
                          stream->width};
}

static Vector view_column(ExpressionExecutor *executor, const Column *column, size_t start)
{
    Vector vector = {.low = view_stream(column, &column->low, start)};

    if (column->shape == SHAPE_PAIR)
        vector.high = view_stream(column, &column->high, start);
    if (column->shape == SHAPE_TEXT)
        vector.dictionary = column;
    if (column->nulls) {
        uint8_t *nulls = executor_alloc(executor, 1);

        flags_from_bits(nulls, column_part(column, column->nulls), start, executor->batch.count);
        vector.states = nulls;
    }
    if (column->faults)
        vector.states =
            merge_states(executor, vector.states, column_part(column, column->faults) + start);
    return vector;
}

/*
 * A batch's part of a column is about a page of memory, at whose end the processor's own prefetcher
 * stops. A column that is gathered is fetched whole unless most of its lines would not be read.
 */
LOOP_BODY void prefetch_next_batch(const ExpressionExecutor *executor, const Column *column)
{
    const Batch *batch = &executor->batch;
    size_t rows = executor->shared->batch_rows;
    size_t start = batch->start + rows;
    size_t bytes = rows * column->low.width;
    const uint8_t *data = column_part(column, column->low.offset) + start * column->low.width;

    if (start >= column->rows || batch->count * CACHE_LINE_BYTES < bytes / 2)
        return;
    for (size_t at = 0; at < bytes; at += CACHE_LINE_BYTES)
        __builtin_prefetch(data + at);
}

static void compute_column(ExpressionExecutor *executor, Node *node)
{
    const Batch *batch = &executor->batch;
    const Column *column = executor->segment->columns[node->step->x];

    prefetch_next_batch(executor, column);
    node->vector = batch->rows ? gather_column(executor, column,
                                               (PackedVector){batch->rows, 0, sizeof(uint32_t)})
                               : view_column(executor, column, batch->start);
    node->vector.low.base += node->x;
}

static unsigned column_states(const Column *column)
{
    return (column->nulls ? STATE_NULL : 0) | (column->faults ? FAULT_ANY : 0);
}

static void plan_column(const Segment *segment, Node *node)
{
    const Column *column = segment->columns[node->step->x];

    node->x = node->step->operation == OP_POSITION ? segment->position_base : 0;
    node->zone_map.states = column_states(column);
    use_method(node, compute_column, COST_VECTOR);
    if (column->shape == SHAPE_WORD)
        set_range(node, column->low.min + node->x, column->low.max + node->x, 1);
    else if (!node->zone_map.states && !column->low.width &&
             (column->shape == SHAPE_TEXT || !column->high.width))
        become_constant(node, column_value(column, 0));
}

VECTOR_LOOP static void flag_unmatched(uint8_t *restrict flags, const int32_t *restrict matches,
                                       size_t count)
{
    EACH_ROW (i, count)
        flags[i] = matches[i] == NOT_FOUND;
}

static void compute_match(ExpressionExecutor *executor, Node *node)
{
    const int32_t *matches = executor->batch.matches[node->step->x];

    node->vector = (Vector){.low = {matches, 0, sizeof *matches}};
    if (node->zone_map.states) {
        uint8_t *nulls = executor_alloc(executor, 1);

        flag_unmatched(nulls, matches, executor->batch.count);
        node->vector.states = nulls;
    }
}

static void plan_match(ExpressionExecutor *executor, Node *node)
{
    const HashJoinSpec *join = &executor->program->joins[node->step->x];
    const JoinTable *table = join_table_of(executor->program, (int)node->step->x);

    if (node->step->x < executor->batch.first_join || !table->rows)
        return become_constant(node, value_absent(STATE_NULL));
    if (hash_join_keeps_unmatched(join->kind))
        node->zone_map.states = STATE_NULL;
    set_range(node, 0, table->rows - 1, 1);
    use_method(node, compute_match, 0);
}

void plan_input(ExpressionExecutor *executor, Node *node)
{

    Operation operation = node->step->operation;

    if (operation == OP_MATCH)
        plan_match(executor, node);
    else if (executor->segment)
        plan_column(executor->segment, node);
    else
        become_constant(node, value_absent(STATE_NULL));
}

VECTOR_LOOP static void fill_absent(uint8_t *restrict into, const uint8_t *restrict index,
                                    uint8_t base, const uint8_t *restrict states, uint8_t filler,
                                    size_t count)
{
    EACH_ROW (i, count) {
        uint8_t own = index[i] + base;

        into[i] = states[i] ? filler : own;
    }
}

PackedVector safe_index(ExpressionExecutor *executor, const Vector *vector, int64_t filler,
                        size_t limit)
{
    PackedVector index = vector->low;
    size_t count = executor->batch.count;

    if (!vector->states)
        return index;
    if (index.width == 1 && limit <= UINT8_MAX) {
        uint8_t *bytes = executor_alloc(executor, 1);

        fill_absent(bytes, index.data, (uint8_t)index.base, vector->states, (uint8_t)filler, count);
        return packed_of_flags(bytes);
    }

    int64_t *words = executor_alloc(executor, sizeof *words);

    packed_widen_present(words, index, vector->states, filler, count);
    return packed_of_words(words);
}

VECTOR_LOOP static void prefer_states(uint8_t *restrict into, const uint8_t *first,
                                      const uint8_t *second, size_t count)
{
    EACH_ROW (i, count) {
        uint8_t fallback = second[i];

        into[i] = first[i] ? first[i] : fallback;
    }
}

static void compute_build_column(ExpressionExecutor *executor, Node *node)
{
    const Vector *row = node_vector(executor, node->a);
    const Column *column = node_table(executor, node);

    node->vector = gather_column(executor, column, safe_index(executor, row, 0, column->rows));
    if (row->states && node->vector.states) {
        uint8_t *states = executor_alloc(executor, 1);

        prefer_states(states, row->states, node->vector.states, executor->batch.count);
        node->vector.states = states;
    } else if (row->states) {
        node->vector.states = row->states;
    }
}

void plan_build_column(ExpressionExecutor *executor, Node *node)
{
    const Column *column = node_table(executor, node);
    ZoneMap row = node->a->zone_map;

    if (row.min < 0 || row.max >= column->rows)
        return;
    node->zone_map.states = row.states | column_states(column);
    if (column->shape == SHAPE_WORD)
        set_range(node, column->low.min, column->low.max, 1);
    use_method(node, compute_build_column, COST_GATHER);
}
