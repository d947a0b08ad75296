/*
 * The pipeline's driver, and its filters. A filter first consults its zone map, which may pass the
 * whole batch or prune the segment. Otherwise it only clears flags in the selection mask; the next
 * operator decides whether to compact that into a selection vector.
 */
#include "host/expression/stages.h"

#include <assert.h>
#include <stdatomic.h>

/* Enough rows to spread the cost of a call over, and few enough for a vector to stay in cache. */
#define DEFAULT_BATCH_ROWS 1024
/* Long programs take shorter batches, which bounds an executor's memory. */
#define MAX_STEP_ROWS (128 * DEFAULT_BATCH_ROWS)

size_t choose_batch_rows(const Program *program, int asked)
{
    size_t rows = asked > 0 ? asked : DEFAULT_BATCH_ROWS;
    size_t most = MAX_STEP_ROWS / (program->step_count + 1);

    most = most < MAX_BATCH_ROWS ? most : MAX_BATCH_ROWS;
    return rows < most ? rows : most;
}

/* Whether the range has less than half of the values that the segment's zone map allows. */
static bool halves_zone(Stage range, ZoneMap zone_map)
{
    int64_t low = range.low > zone_map.min ? range.low : zone_map.min;
    int64_t high = range.high < zone_map.max ? range.high : zone_map.max;

    return (uint64_t)high - (uint64_t)low < zone_map_span(zone_map) / 2;
}

static bool run_filter(ExpressionExecutor *executor, Stage stage)
{
    Node *node = executor_node(executor, stage.value);
    ZoneMap zone_map = node->zone_map;
    bool is_range = stage.kind != STAGE_FILTER || zone_map.min >= 0;

    if (stage.kind == STAGE_FILTER) {
        stage.low = 1;
        stage.high = INT64_MAX;
    } else if (stage.kind == STAGE_BOUNDARY) {
        stage.low = INT64_MIN;
        stage.high = atomic_load_explicit(&executor->shared->boundary, memory_order_relaxed);
    }
    if (zone_map.states & FAULT_ANY) {
        executor->stages_have_effects = true;
    } else if (is_range && (zone_map.max < stage.low || zone_map.min > stage.high)) {
        executor->segment_is_pruned = !executor->stages_have_effects;
        return false;
    } else if (stage.is_optional ? !halves_zone(stage, zone_map)
                                 : is_range && !zone_map.states && stage.low <= zone_map.min &&
                                       zone_map.max <= stage.high) {
        return true;
    }
    executor_compact_for(executor, node->cost);

    const Vector *vector = node_vector(executor, node);
    uint8_t *flags = executor->flags;

    if ((zone_map.states & FAULT_ANY) && !executor_check(executor, vector->states))
        return false;
    if (is_range)
        packed_test_range(flags, vector->low, stage.low, stage.high, executor->batch.count);
    else
        node_flag_true(executor, node, flags);
    return executor_restrict(executor, flags, vector->states);
}

void run_stages(ExpressionExecutor *executor, int first)
{
    const Program *program = executor->program;

    for (int i = first; i < program->stage_count; i++) {
        const Stage *stage = &program->stages[i];

        if (!(stage->kind == STAGE_JOIN ? run_join(executor, i) : run_filter(executor, *stage)))
            return;
    }
    assert(executor->batch.live > 0);
    executor->consume(executor);
}

void run_rows(ExpressionExecutor *executor, size_t start, size_t stop)
{
    size_t batch_rows = executor->shared->batch_rows;

    executor->batches_left = (stop - start + batch_rows - 1) / batch_rows;
    for (; start < stop && !executor->segment_is_pruned && !executor_stopping(executor);
         start += batch_rows, executor->batches_left--) {
        size_t count = stop - start < batch_rows ? stop - start : batch_rows;

        executor_set_batch(executor,
                           (Batch){.count = count, .start = start, .store = executor->stores});
        run_stages(executor, 0);
    }
}
