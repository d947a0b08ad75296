/*
 * The expression executor's memory, which is one block with an arena for vectors, and the
 * operations on a batch's selection mask and selection vector.
 */
#include "host/expression/executor.h"

#include <assert.h>
#include <string.h>

#include "host/expression/methods.h"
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

/* Places an executor's parts from `start` on, and returns their end. */
static uintptr_t lay_out(ExpressionExecutor *executor, uintptr_t start)
{
    const Program *program = executor->program;
    size_t rows = executor->shared->batch_rows + ROW_PADDING;

    carve(&start, sizeof *executor);
    executor->nodes = carve(&start, program->step_count * sizeof(Node));
    executor->region = carve(&start, program->step_count * sizeof(Node *));
    executor->filters = carve(&start, program->stage_count * sizeof(FilterHistory));
    executor->positions = carve(&start, rows * sizeof(uint16_t));
    executor->flags = carve(&start, rows);
    executor->words = carve(&start, rows * sizeof(int64_t));
    for (int level = 0; level <= program->join_count; level++) {
        BatchStore *store = &executor->stores[level];

        store->mask = carve(&start, rows);
        store->rows = carve(&start, rows * sizeof(uint32_t));
        for (int join = 0; join < program->join_count; join++)
            store->matches[join] = carve(&start, rows * sizeof(int32_t));
        if (level > 0) {
            store->origins = carve(&start, rows * sizeof(uint16_t));
            store->heads = carve(&start, rows * sizeof(int32_t));
            store->marks = carve(&start, rows * sizeof(int32_t));
        }
        if (level > 0 && program->steps[program->joins[level - 1].keys[0]].shape == SHAPE_TEXT)
            store->arrays = carve(&start, rows * sizeof(Value));
    }
    executor->arena = carve(&start, arena_bytes(program, executor->shared->batch_rows));
    return start;
}

static Node *operand_node(ExpressionExecutor *executor, StepId step)
{
    return step == NO_STEP ? NULL : &executor->nodes[step];
}

ExpressionExecutor *executor_create(JobState *shared, int thread)
{
    const Program *program = shared->program;
    ExpressionExecutor header = {.shared = shared,
                                 .program = program,
                                 .thread = thread,
                                 .strings = shared->resources.strings};
    ExpressionExecutor *executor = memory_alloc(shared->resources.scratch, lay_out(&header, 0));

    if (!executor)
        return NULL;
    *executor = header;
    lay_out(executor, (uintptr_t)executor);
    for (int i = 0; i < program->step_count; i++) {
        const Step *step = &program->steps[i];

        executor->nodes[i] = (Node){.step = step,
                                    .a = operand_node(executor, step->a),
                                    .b = operand_node(executor, step->b),
                                    .c = operand_node(executor, step->c),
                                    .max_unpolled_length = max_unpolled_length(step)};
    }
    for (int i = 0; i < program->stage_count; i++)
        executor->filters[i] = (FilterHistory){i};
    find_parents(executor->nodes, program->step_count);
    return executor;
}

void executor_destroy(ExpressionExecutor *executor)
{
    Memory *scratch = executor->shared->resources.scratch;

    for (int i = 0; i < executor->program->step_count; i++) {
        memory_free(scratch, executor->nodes[i].table.column);
        memory_free(scratch, executor->nodes[i].like);
    }
    memory_free(scratch, executor);
}

void executor_fail(ExpressionExecutor *executor, unsigned failure)
{
    executor->shared->failure |= failure;
}

bool executor_cancelled(ExpressionExecutor *executor)
{
    return team_stopping(executor->shared->resources.team, executor->thread);
}

bool executor_stopping(ExpressionExecutor *executor)
{
    return executor_cancelled(executor) || executor->shared->failure;
}

void executor_use_pool(ExpressionExecutor *executor, StringPool *strings)
{
    executor->strings = strings;
    executor->segment_number++;
    for (int i = 0; i < executor->program->step_count; i++)
        executor->nodes[i].table.root = NULL;
}

void executor_start_segment(ExpressionExecutor *executor, const Segment *segment)
{
    executor->segment = segment;
    executor->segment_number++;
    executor->stages_have_effects = executor->segment_is_pruned = false;
}

void executor_set_batch(ExpressionExecutor *executor, Batch batch)
{
    assert(batch.count <= executor->shared->batch_rows);
    assert(executor->arena_used <= arena_bytes(executor->program, executor->shared->batch_rows));
    executor->batch = batch;
    executor->batch.live = batch.count;
    executor->batch.mask = NULL;
    executor->batch_number++;
    executor->arena_used = 0;
}

VECTOR_LOOP static void list_rows(uint32_t *restrict rows, const uint16_t *restrict positions,
                                  uint32_t start, size_t count)
{
    EACH_ROW (i, count)
        rows[i] = start + positions[i];
}

/* `into` may be `from`. */
static void keep_positions(uint32_t *into, const uint32_t *from, const uint16_t *positions,
                           size_t count)
{
#pragma GCC unroll 4
    EACH_ROW (i, count)
        into[i] = from[positions[i]];
}

void batch_select(Batch *batch, BatchStore *store, const uint16_t *positions, size_t count)
{
    if (batch->rows)
        keep_positions(store->rows, batch->rows, positions, count);
    else
        list_rows(store->rows, positions, batch->start, count);
    for (int join = batch->first_join; join < batch->join_count; join++) {
        keep_positions((uint32_t *)store->matches[join], (const uint32_t *)batch->matches[join],
                       positions, count);
        batch->matches[join] = store->matches[join];
    }
    batch->rows = store->rows;
    batch->store = store;
    batch->count = count;
}

void executor_compact(ExpressionExecutor *executor)
{
    Batch *batch = &executor->batch;

    if (!batch->mask)
        return;
    batch_select(batch, batch->store, executor->positions,
                 flags_positions(executor->positions, batch->mask, batch->count));
    executor_set_batch(executor, *batch);
}

/*
 * Compacting costs a pass over the mask, and makes each later read of a column a gather. Most of a
 * step's cost is its columns', so cheap work has to be very sparse before that pays.
 */
void executor_compact_for(ExpressionExecutor *executor, unsigned cost)
{
    const Batch *batch = &executor->batch;
    size_t cost_when_listed =
        batch->rows ? cost + COST_GATHER : cost + cost / 4 + 3 * COST_GATHER / 2;

    if (batch->mask && batch->live * cost_when_listed + batch->count < batch->count * cost)
        executor_compact(executor);
}

bool executor_restrict(ExpressionExecutor *executor, const uint8_t *flags, const uint8_t *states)
{
    Batch *batch = &executor->batch;

    batch->live = flags_restrict(batch->store->mask, flags, batch->mask, states, batch->count);
    batch->mask = batch->live < batch->count ? batch->store->mask : NULL;
    return batch->live > 0;
}

bool executor_check(ExpressionExecutor *executor, const uint8_t *states)
{
    const Batch *batch = &executor->batch;
    unsigned faults = states ? states_union(states, batch->mask, batch->count) & ~STATE_NULL : 0;

    if (faults)
        executor_fail(executor, faults);
    return !faults;
}
