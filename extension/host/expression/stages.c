/*
 * The pipeline's driver, and its filters. A filter first consults its zone map, which may pass the
 * whole batch or prune the segment. Otherwise it only clears flags in the selection mask; the next
 * operator decides whether to compact that into a selection vector.
 *
 * Optional filters are adaptive. Each thread measures what share of the rows they keep, tests the
 * most selective first, and for a while skips one that drops too few.
 */
#include "host/expression/stages.h"

#include <assert.h>
#include <stdatomic.h>

/* Enough rows to spread the cost of a call over, and few enough for a vector to stay in cache. */
#define DEFAULT_BATCH_ROWS 1024
/* Long programs take shorter batches, which bounds an executor's memory. */
#define MAX_STEP_ROWS (128 * DEFAULT_BATCH_ROWS)

/* An optional filter that keeps more than this share is skipped for so many batches. */
#define MAX_KEPT_SHARE 0.7F
#define SKIPPED_BATCHES 16
/* The weight, in rows, of a filter's earlier batches in its measured share. */
#define HISTORY_ROWS 256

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

static bool is_skipped(Stage stage, FilterHistory *history, ZoneMap zone_map)
{
    if (stage.kind == STAGE_RANGE)
        return !halves_zone(stage, zone_map);
    if (history->skips == 0)
        return zone_map.min > 0;
    history->skips--;
    return true;
}

static void note_kept_rows(FilterHistory *history, size_t kept, size_t tested)
{
    history->kept_share =
        (history->kept_share * HISTORY_ROWS + (float)kept) / (float)(HISTORY_ROWS + tested);
    if (history->kept_share > MAX_KEPT_SHARE)
        history->skips = SKIPPED_BATCHES;
}

static bool run_filter(ExpressionExecutor *executor, FilterHistory *history)
{
    Stage stage = executor->program->stages[history->stage];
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
    } else if (stage.is_optional ? is_skipped(stage, history, zone_map)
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
    size_t tested = executor->batch.live;
    bool has_rows = executor_restrict(executor, flags, vector->states);

    note_kept_rows(history, executor->batch.live, tested);
    return has_rows;
}

/* The rows that it drops for each unit of its cost. */
static float filter_yield(const ExpressionExecutor *executor, const FilterHistory *history)
{
    const Node *node = &executor->nodes[executor->program->stages[history->stage].value];

    return (1 - history->kept_share) / (float)(node->cost + 1);
}

/* One step of a bubble sort. Optional filters cannot fault, so they may run in any order. */
static void move_filter_ahead(ExpressionExecutor *executor, int place)
{
    FilterHistory *own = &executor->filters[place];
    FilterHistory moved = *own;

    if (filter_yield(executor, own) > filter_yield(executor, own - 1)) {
        *own = own[-1];
        own[-1] = moved;
    }
}

void run_stages(ExpressionExecutor *executor, int first)
{
    const Program *program = executor->program;

    for (int i = first; i < program->stage_count; i++) {
        const Stage *stage = &program->stages[i];
        bool has_rows = stage->kind == STAGE_JOIN ? run_join(executor, i)
                                                  : run_filter(executor, &executor->filters[i]);

        if (i > first && stage->is_optional && stage[-1].is_optional)
            move_filter_ahead(executor, i);
        if (!has_rows)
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

        executor->rows_given += count;
        executor_set_batch(executor,
                           (Batch){.count = count, .start = start, .store = executor->stores});
        run_stages(executor, 0);
    }
}
