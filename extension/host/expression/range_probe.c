/*
 * The binary searches of a range join, for a batch of probe rows. They go in step, so that they
 * need no branches and their cache misses overlap, and only among the windows that the segment's
 * zone map allows.
 */
#include "host/expression/stages.h"
#include "program/dispatch.h"
#include "program/range_table.h"

VECTOR_LOOP static void halve(int32_t *restrict windows, const int64_t *restrict bounds,
                              const int64_t *restrict words, int32_t half, size_t count)
{
    EACH_ROW (i, count)
        windows[i] += -(int32_t)(bounds[windows[i] + half] <= words[i]) & half;
}

static void find_windows(ExpressionExecutor *executor, const JoinTable *table, Node *key,
                         int32_t *windows)
{
    const int64_t *words = node_words(executor, key);
    int32_t first = (int32_t)range_table_window(table, key->zone_map.min);
    int32_t last = (int32_t)range_table_window(table, key->zone_map.max);
    size_t count = executor->batch.count;

    EACH_ROW (i, count)
        windows[i] = first;
    for (int32_t left = last - first + 1; left > 1; left -= left / 2)
        halve(windows, range_table_bounds(table), words, left / 2, count);
}

void probe_ranges(ExpressionExecutor *executor, const JoinTable *table, Node *const *keys,
                  int32_t *heads, int32_t *marks)
{
    bool has_points = keys[RANGE_LOW] == keys[RANGE_HIGH];

    find_windows(executor, table, keys[RANGE_LOW], heads);
    if (!has_points)
        find_windows(executor, table, keys[RANGE_HIGH], marks);
    EACH_ROW (i, executor->batch.count) {
        MatchCursor cursor = range_table_open(table, heads[i], has_points ? heads[i] : marks[i]);

        heads[i] = cursor.at;
        marks[i] = cursor.mark;
    }
}
