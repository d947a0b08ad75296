/* Steps that read columns, records and matches. Consecutive rows of a column are not copied. */
#include <string.h>

#include "host/machine/methods.h"
#include "program/dispatch.h"
#include "program/tables.h"

static Lanes gather_stream(Machine *machine, const Column *column, const Stream *stream,
                           Lanes index)
{
    if (!stream->width)
        return (Lanes){.base = stream->min};

    void *data = machine_room(machine, stream->width);

    lanes_gather(data, column_part(column, stream->offset), stream->width, column->rows, index,
                 machine->frame.count);
    return (Lanes){data, stream->min, stream->width};
}

Vector gather_column(Machine *machine, const Column *column, Lanes index)
{
    size_t count = machine->frame.count;
    Vector vector = {.low = gather_stream(machine, column, &column->low, index)};

    if (column->shape == SHAPE_PAIR)
        vector.high = gather_stream(machine, column, &column->high, index);
    if (column->shape == SHAPE_TEXT)
        vector.dictionary = column;
    if (column->nulls) {
        uint8_t *nulls = machine_room(machine, 1);

        flags_gather_bits(nulls, column_part(column, column->nulls), column->rows, index, count);
        vector.states = nulls;
    }
    if (column->faults) {
        uint8_t *faults = machine_room(machine, 1);

        lanes_gather(faults, column_part(column, column->faults), 1, column->rows, index, count);
        vector.states = merge_states(machine, vector.states, faults);
    }
    return vector;
}

static Lanes view_stream(const Column *column, const Stream *stream, size_t start)
{
    return (Lanes){column_part(column, stream->offset) + start * stream->width, stream->min,
                   stream->width};
}

static Vector view_column(Machine *machine, const Column *column, size_t start)
{
    Vector vector = {.low = view_stream(column, &column->low, start)};

    if (column->shape == SHAPE_PAIR)
        vector.high = view_stream(column, &column->high, start);
    if (column->shape == SHAPE_TEXT)
        vector.dictionary = column;
    if (column->nulls) {
        uint8_t *nulls = machine_room(machine, 1);

        flags_from_bits(nulls, column_part(column, column->nulls), start, machine->frame.count);
        vector.states = nulls;
    }
    if (column->faults)
        vector.states =
            merge_states(machine, vector.states, column_part(column, column->faults) + start);
    return vector;
}

static void compute_column(Machine *machine, Node *node)
{
    const Frame *frame = &machine->frame;
    const Column *column = machine->source.segment->columns[node->step->x];

    node->vector = frame->rows
                       ? gather_column(machine, column, (Lanes){frame->rows, 0, sizeof(uint32_t)})
                       : view_column(machine, column, frame->start);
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
    node->facts.states = column_states(column);
    use_method(node, compute_column, COST_VECTOR);
    if (column->shape == SHAPE_WORD)
        set_range(node, column->low.min + node->x, column->low.max + node->x, 1);
    else if (!node->facts.states && !column->low.width &&
             (column->shape == SHAPE_TEXT || !column->high.width))
        become_constant(node, column_value(column, 0));
}

static void compute_record_word(Machine *machine, Node *node)
{
    const Frame *frame = &machine->frame;
    size_t width = machine->source.record_words;
    size_t count = frame->count;
    const int64_t *restrict first = machine->source.records + node->step->x;
    int64_t *restrict words = machine_room(machine, sizeof *words);

    if (frame->rows) {
        EACH_ROW (i, count)
            words[i] = first[frame->rows[i] * width];
    } else {
        first += frame->start * width;
        EACH_ROW (i, count)
            words[i] = first[i * width];
    }
    node->vector = (Vector){.low = lanes_of_words(words)};
}

static void compute_record_address(Machine *machine, Node *node)
{
    const Frame *frame = &machine->frame;
    int64_t *words = machine_room(machine, sizeof *words);

    EACH_ROW (i, frame->count) {
        size_t row = frame->rows ? frame->rows[i] : frame->start + i;

        words[i] = (int64_t)(machine->source.records + row * machine->source.record_words);
    }
    node->vector = (Vector){.low = lanes_of_words(words)};
}

VECTOR_LOOP static void flag_unmatched(uint8_t *restrict flags, const int32_t *restrict matches,
                                       size_t count)
{
    EACH_ROW (i, count)
        flags[i] = matches[i] == NOT_FOUND;
}

static void compute_match(Machine *machine, Node *node)
{
    const int32_t *matches = machine->frame.matches[node->step->x];

    node->vector = (Vector){.low = {matches, 0, sizeof *matches}};
    if (node->facts.states) {
        uint8_t *nulls = machine_room(machine, 1);

        flag_unmatched(nulls, matches, machine->frame.count);
        node->vector.states = nulls;
    }
}

static void plan_match(Machine *machine, Node *node)
{
    const Broadcast *join = &machine->program->joins[node->step->x];
    const JoinTable *table = join_table_of(machine->program, (int)node->step->x);

    if (node->step->x < machine->frame.first_join || !table->rows)
        return become_constant(node, value_absent(STATE_NULL));
    if (join->kind == BROADCAST_LEFT || join->kind == BROADCAST_ANTI)
        node->facts.states = STATE_NULL;
    set_range(node, 0, table->rows - 1, 1);
    use_method(node, compute_match, 0);
}

void plan_input(Machine *machine, Node *node)
{
    const Origin *source = &machine->source;
    Operation operation = node->step->operation;

    if (operation == OP_MATCH)
        plan_match(machine, node);
    else if ((operation == OP_COLUMN || operation == OP_POSITION) && source->segment)
        plan_column(source->segment, node);
    else if (operation == OP_RECORD_WORD && source->records)
        use_method(node, compute_record_word, COST_GATHER);
    else if (operation == OP_RECORD_ADDRESS && source->records)
        use_method(node, compute_record_address, COST_GATHER);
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

Lanes safe_index(Machine *machine, const Vector *vector, int64_t filler, size_t limit)
{
    Lanes index = vector->low;
    size_t count = machine->frame.count;

    if (!vector->states)
        return index;
    if (index.width == 1 && limit <= UINT8_MAX) {
        uint8_t *bytes = machine_room(machine, 1);

        fill_absent(bytes, index.data, (uint8_t)index.base, vector->states, (uint8_t)filler, count);
        return lanes_of_flags(bytes);
    }

    int64_t *words = machine_room(machine, sizeof *words);

    lanes_widen_present(words, index, vector->states, filler, count);
    return lanes_of_words(words);
}

VECTOR_LOOP static void prefer_states(uint8_t *restrict into, const uint8_t *first,
                                      const uint8_t *second, size_t count)
{
    EACH_ROW (i, count) {
        uint8_t fallback = second[i];

        into[i] = first[i] ? first[i] : fallback;
    }
}

static void compute_build_column(Machine *machine, Node *node)
{
    const Vector *row = node_vector(machine, node->a);
    const Column *column = node_table(machine, node);

    node->vector = gather_column(machine, column, safe_index(machine, row, 0, column->rows));
    if (row->states && node->vector.states) {
        uint8_t *states = machine_room(machine, 1);

        prefer_states(states, row->states, node->vector.states, machine->frame.count);
        node->vector.states = states;
    } else if (row->states) {
        node->vector.states = row->states;
    }
}

void plan_build_column(Machine *machine, Node *node)
{
    const Column *column = node_table(machine, node);
    Facts row = node->a->facts;

    if (row.min < 0 || row.max >= column->rows)
        return;
    node->facts.states = row.states | column_states(column);
    if (column->shape == SHAPE_WORD)
        set_range(node, column->low.min, column->low.max, 1);
    use_method(node, compute_build_column, COST_GATHER);
}
