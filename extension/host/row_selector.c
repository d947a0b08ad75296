/* A machine over a copy of the program that is cut short, with a sink that only flags rows. */
#include "host/row_selector.h"

#include "host/machine/stages.h"
#include "program/dispatch.h"

struct RowSelector {
    Shared shared;
    const Program *whole;
    Machine *machine;
    RowGuard guard;
    uint8_t *flags;
    Program shortened;
};

static void flag_rows(Machine *machine)
{
    const RowSelector *selector = machine->sink;
    const Frame *frame = &machine->frame;

    if (selector->guard.has_condition) {
        Node *condition = machine_node(machine, selector->guard.condition);

        node_flag_true(machine, condition, machine->flags);
        if (!machine_restrict(machine, machine->flags, condition->vector.states))
            return;
    }
    EACH_ROW (i, frame->count)
        selector->flags[frame->rows ? frame->rows[i] : frame->start + i] |=
            !frame->mask || frame->mask[i];
}

RowSelector *row_selector_create(const Program *program, JobResources resources)
{
    RowSelector *selector = memory_alloc(resources.scratch, sizeof *selector);

    if (!selector)
        return NULL;
    selector->whole = program;
    selector->shortened = *program;
    selector->shared = (Shared){.program = &selector->shortened,
                                .resources = resources,
                                .batch_rows = choose_batch_rows(program, resources.batch_rows),
                                .cutoff = INT64_MAX};
    selector->machine = machine_create(&selector->shared, 0);
    if (!selector->machine) {
        memory_free(resources.scratch, selector);
        return NULL;
    }
    selector->machine->consume = flag_rows;
    selector->machine->sink = selector;
    return selector;
}

void row_selector_destroy(RowSelector *selector)
{
    if (!selector)
        return;
    machine_destroy(selector->machine);
    memory_free(selector->shared.resources.scratch, selector);
}

void row_selector_start(RowSelector *selector, RowGuard guard, const Segment *segment)
{
    Program *program = &selector->shortened;

    /* A right join's unmatched build rows are no rows of the segment. */
    for (int join = 0; join < program->join_count; join++) {
        program->joins[join] = selector->whole->joins[join];
        if (program->joins[join].kind == BROADCAST_RIGHT)
            program->joins[join].kind = BROADCAST_INNER;
    }
    if (guard.within_join) {
        Broadcast *last = &program->joins[program->stages[guard.stages - 1].join];

        last->kind = BROADCAST_INNER;
        last->residual = NO_STEP;
    }
    program->stage_count = guard.stages;
    selector->guard = guard;
    machine_start_segment(selector->machine, (Origin){.segment = segment});
}

unsigned row_selector_run(RowSelector *selector, uint32_t start, uint32_t stop, uint8_t *flags)
{
    selector->flags = flags;
    run_rows(selector->machine, start, stop);
    return selector->shared.failure;
}
