/* Filters only clear flags in the frame's mask. Whoever comes next decides whether to compact. */
#include "host/machine/stages.h"

#include <stdatomic.h>

/* Enough rows to spread the cost of a call over, and few enough for a vector to stay in cache. */
#define DEFAULT_BATCH_ROWS 1024
/* Long programs take shorter batches, which bounds a machine's memory. */
#define MAX_STEP_ROWS (128 * DEFAULT_BATCH_ROWS)

size_t choose_batch_rows(const Program *program, int asked)
{
    size_t rows = asked > 0 ? asked : DEFAULT_BATCH_ROWS;
    size_t most = MAX_STEP_ROWS / (program->step_count + 1);

    most = most < MAX_BATCH_ROWS ? most : MAX_BATCH_ROWS;
    return rows < most ? rows : most;
}

static bool run_filter(Machine *machine, Stage stage)
{
    Node *node = machine_node(machine, stage.value);
    Facts facts = node->facts;
    bool is_range = stage.kind != STAGE_FILTER || facts.min >= 0;

    if (stage.kind == STAGE_FILTER) {
        stage.low = 1;
        stage.high = INT64_MAX;
    } else if (stage.kind == STAGE_CUTOFF) {
        stage.low = INT64_MIN;
        stage.high = atomic_load_explicit(&machine->shared->cutoff, memory_order_relaxed);
    }
    if (facts.states & FAULT_ANY) {
        machine->stages_matter = true;
    } else if (is_range && (facts.max < stage.low || facts.min > stage.high)) {
        machine->segment_is_dead = !machine->stages_matter;
        return false;
    } else if (is_range && !facts.states && stage.low <= facts.min && facts.max <= stage.high) {
        return true;
    }
    machine_compact_for(machine, node->cost);

    const Vector *vector = node_vector(machine, node);
    uint8_t *flags = machine->flags;

    if ((facts.states & FAULT_ANY) && !machine_check(machine, vector->states))
        return false;
    if (is_range)
        lanes_test_range(flags, vector->low, stage.low, stage.high, machine->frame.count);
    else
        node_flag_true(machine, node, flags);
    return machine_restrict(machine, flags, vector->states);
}

void run_stages(Machine *machine, int first)
{
    const Program *program = machine->program;

    for (int i = first; i < program->stage_count; i++) {
        const Stage *stage = &program->stages[i];

        if (!(stage->kind == STAGE_JOIN ? run_join(machine, i) : run_filter(machine, *stage)))
            return;
    }
    machine->consume(machine);
}

void run_rows(Machine *machine, size_t start, size_t stop)
{
    size_t batch_rows = machine->shared->batch_rows;

    machine->batches_left = (stop - start + batch_rows - 1) / batch_rows;
    for (; start < stop && !machine->segment_is_dead && !machine_stopping(machine);
         start += batch_rows, machine->batches_left--) {
        size_t count = stop - start < batch_rows ? stop - start : batch_rows;

        machine_set_frame(machine,
                          (Frame){.count = count, .start = start, .store = machine->stores});
        run_stages(machine, 0);
    }
}
