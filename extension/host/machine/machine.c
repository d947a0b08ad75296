/* A machine's memory and its frames. */
#include "host/machine/machine.h"

#include <string.h>

#include "host/machine/methods.h"
#include "program/dispatch.h"

/* Vectors are rounded up to whole cache lines, and some loops write a little past their end. */
#define ROW_PADDING 64

static size_t arena_bytes(const Program *program, size_t rows)
{
    return (rows + ROW_PADDING) * (program->step_count * STEP_BYTES_PER_ROW + SPARE_BYTES_PER_ROW);
}

static void *carve(uintptr_t *next, size_t size)
{
    uintptr_t start = *next;

    *next += (size + MEMORY_ALIGNMENT - 1) & -MEMORY_ALIGNMENT;
    return (void *)start;
}

/* Places a machine's parts from `start` on, and returns their end. */
static uintptr_t lay_out(Machine *machine, uintptr_t start)
{
    const Program *program = machine->program;
    size_t rows = machine->shared->batch_rows + ROW_PADDING;

    carve(&start, sizeof *machine);
    machine->nodes = carve(&start, program->step_count * sizeof(Node));
    machine->region = carve(&start, program->step_count * sizeof(Node *));
    machine->positions = carve(&start, rows * sizeof(uint16_t));
    machine->flags = carve(&start, rows);
    machine->words = carve(&start, rows * sizeof(int64_t));
    for (int level = 0; level <= program->join_count; level++) {
        FrameStore *store = &machine->stores[level];

        store->mask = carve(&start, rows);
        store->rows = carve(&start, rows * sizeof(uint32_t));
        for (int join = 0; join < program->join_count; join++)
            store->matches[join] = carve(&start, rows * sizeof(int32_t));
        if (level > 0) {
            store->origins = carve(&start, rows * sizeof(uint16_t));
            store->heads = carve(&start, rows * sizeof(int32_t));
        }
    }
    machine->arena = carve(&start, arena_bytes(program, machine->shared->batch_rows));
    return start;
}

static Node *operand_node(Machine *machine, StepId step)
{
    return step == NO_STEP ? NULL : &machine->nodes[step];
}

Machine *machine_create(Shared *shared, int thread)
{
    const Program *program = shared->program;
    Machine header = {.shared = shared, .program = program, .thread = thread};
    Machine *machine = memory_alloc(shared->resources.scratch, lay_out(&header, 0));

    if (!machine)
        return NULL;
    *machine = header;
    lay_out(machine, (uintptr_t)machine);
    for (int i = 0; i < program->step_count; i++) {
        const Step *step = &program->steps[i];

        machine->nodes[i] = (Node){.step = step,
                                   .a = operand_node(machine, step->a),
                                   .b = operand_node(machine, step->b),
                                   .c = operand_node(machine, step->c),
                                   .max_unpolled_length = max_unpolled_length(step)};
    }
    find_parents(machine->nodes, program->step_count);
    return machine;
}

void machine_destroy(Machine *machine)
{
    Memory *scratch = machine->shared->resources.scratch;

    for (int i = 0; i < machine->program->step_count; i++) {
        memory_free(scratch, machine->nodes[i].table.column);
        memory_free(scratch, machine->nodes[i].like);
    }
    memory_free(scratch, machine);
}

void machine_fail(Machine *machine, unsigned failure)
{
    machine->shared->failure |= failure;
}

bool machine_cancelled(Machine *machine)
{
    return team_stopping(machine->shared->resources.team, machine->thread);
}

bool machine_stopping(Machine *machine)
{
    return machine_cancelled(machine) || machine->shared->failure;
}

void machine_start_segment(Machine *machine, Origin source)
{
    machine->source = source;
    machine->segment_number++;
    machine->stages_matter = machine->segment_is_dead = false;
}

void machine_set_frame(Machine *machine, Frame frame)
{
    machine->frame = frame;
    machine->frame.live = frame.count;
    machine->frame.mask = NULL;
    machine->frame_number++;
    machine->arena_used = 0;
}

VECTOR_LOOP static void list_rows(uint32_t *restrict rows, const uint16_t *restrict positions,
                                  uint32_t start, size_t count)
{
    EACH_ROW (i, count)
        rows[i] = start + positions[i];
}

/* The lists may be the same one. */
static void keep_positions(uint32_t *into, const uint32_t *from, const uint16_t *positions,
                           size_t count)
{
#pragma GCC unroll 4
    EACH_ROW (i, count)
        into[i] = from[positions[i]];
}

void frame_select(Frame *frame, FrameStore *store, const uint16_t *positions, size_t count)
{
    if (frame->rows)
        keep_positions(store->rows, frame->rows, positions, count);
    else
        list_rows(store->rows, positions, frame->start, count);
    for (int join = frame->first_join; join < frame->join_count; join++) {
        keep_positions((uint32_t *)store->matches[join], (const uint32_t *)frame->matches[join],
                       positions, count);
        frame->matches[join] = store->matches[join];
    }
    frame->rows = store->rows;
    frame->store = store;
    frame->count = count;
}

void machine_compact(Machine *machine)
{
    Frame *frame = &machine->frame;

    if (!frame->mask)
        return;
    frame_select(frame, frame->store, machine->positions,
                 flags_positions(machine->positions, frame->mask, frame->count));
    machine_set_frame(machine, *frame);
}

/*
 * Compacting costs a pass over the mask, and makes each later read of a column a gather. Most of a
 * step's cost is its columns', so cheap work has to be very sparse before that pays.
 */
void machine_compact_for(Machine *machine, unsigned cost)
{
    const Frame *frame = &machine->frame;
    size_t cost_when_listed =
        frame->rows ? cost + COST_GATHER : cost + cost / 4 + 3 * COST_GATHER / 2;

    if (frame->mask && frame->live * cost_when_listed + frame->count < frame->count * cost)
        machine_compact(machine);
}

bool machine_restrict(Machine *machine, const uint8_t *flags, const uint8_t *states)
{
    Frame *frame = &machine->frame;

    frame->live = flags_restrict(frame->store->mask, flags, frame->mask, states, frame->count);
    frame->mask = frame->live < frame->count ? frame->store->mask : NULL;
    return frame->live > 0;
}

bool machine_check(Machine *machine, const uint8_t *states)
{
    const Frame *frame = &machine->frame;
    unsigned faults = states ? states_union(states, frame->mask, frame->count) & ~STATE_NULL : 0;

    if (faults)
        machine_fail(machine, faults);
    return !faults;
}
