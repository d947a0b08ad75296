/*
 * Runs an expression executor over a copy of the program that ends at the guard's point, with a
 * sink that only marks the surviving rows in a selection mask.
 */
#include "host/row_selector.h"

#include <assert.h>
#include <string.h>

#include "host/expression/stages.h"
#include "program/dispatch.h"

struct RowSelector {
    JobState shared;
    const Program *whole;
    ExpressionExecutor *executor;
    RowGuard guard;
    uint8_t *flags;
    Program shortened;
};

VECTOR_LOOP static void flag_masked_rows(uint8_t *restrict flags, const uint8_t *restrict mask,
                                         size_t count)
{
    for (size_t row = 0; row < count; row++)
        flags[row] |= mask[row] != 0;
}

static void flag_rows(ExpressionExecutor *executor)
{
    const RowSelector *selector = executor->sink;
    const Batch *batch = &executor->batch;

    if (selector->guard.has_condition) {
        Node *condition = executor_node(executor, selector->guard.condition);

        node_flag_true(executor, condition, executor->flags);
        if (!executor_restrict(executor, executor->flags, condition->vector.states))
            return;
    }
    if (batch->rows) {
        EACH_ROW (i, batch->count)
            selector->flags[batch->rows[i]] |= !batch->mask || batch->mask[i];
    } else if (batch->mask) {
        flag_masked_rows(selector->flags + batch->start, batch->mask, batch->count);
    } else {
        memset(selector->flags + batch->start, 1, batch->count);
    }
}

RowSelector *row_selector_create(const Program *program, JobResources resources)
{
    RowSelector *selector = memory_alloc(resources.scratch, sizeof *selector);

    if (!selector)
        return NULL;
    selector->whole = program;
    selector->shortened = *program;
    selector->shared = (JobState){.program = &selector->shortened,
                                  .resources = resources,
                                  .batch_rows = choose_batch_rows(program, resources.batch_rows),
                                  .boundary = INT64_MAX};
    selector->executor = executor_create(&selector->shared, 0);
    if (!selector->executor) {
        memory_free(resources.scratch, selector);
        return NULL;
    }
    selector->executor->consume = flag_rows;
    selector->executor->sink = selector;
    return selector;
}

void row_selector_destroy(RowSelector *selector)
{
    if (!selector)
        return;
    executor_destroy(selector->executor);
    memory_free(selector->shared.resources.scratch, selector);
}

void row_selector_start(RowSelector *selector, RowGuard guard, const Segment *segment)
{
    Program *program = &selector->shortened;

    assert(guard.stages <= selector->whole->stage_count);
    assert(!guard.within_join ||
           (guard.stages > 0 && program->stages[guard.stages - 1].kind == STAGE_JOIN));
    /* A right or full join's unmatched build rows are no rows of the segment. */
    for (int join = 0; join < program->join_count; join++) {
        program->joins[join] = selector->whole->joins[join];
        if (program->joins[join].kind == HASH_JOIN_RIGHT)
            program->joins[join].kind = HASH_JOIN_INNER;
        else if (program->joins[join].kind == HASH_JOIN_FULL)
            program->joins[join].kind = HASH_JOIN_LEFT;
    }
    if (guard.within_join) {
        HashJoinSpec *last = &program->joins[program->stages[guard.stages - 1].join];

        last->kind = HASH_JOIN_INNER;
        last->residual = NO_STEP;
    }
    program->stage_count = guard.stages;
    selector->guard = guard;
    executor_start_segment(selector->executor, segment);
}

unsigned row_selector_run(RowSelector *selector, uint32_t start, uint32_t stop, uint8_t *flags)
{
    selector->flags = flags;
    run_rows(selector->executor, start, stop);
    return selector->shared.failure;
}
