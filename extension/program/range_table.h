/*
 * The table of a range join, which both arms search.
 *
 * Each build row has a range of words, and each probe row too; on one of the sides, all the ranges
 * are single points. The words are cut into consecutive windows, and each window lists the build
 * rows whose ranges meet it. A probe row finds its first and last windows by binary search, and
 * takes all their rows, which the join's conditions then test. No row is taken twice, since a point
 * is in only one window.
 *
 * It is a JoinTable with `slot_count` windows, followed by
 *
 *   int64  bounds[slot_count]      each window's least word, ascending from INT64_MIN
 *   uint32 starts[slot_count + 1]  where each window's list begins
 *   int32  listed[]                build row numbers
 */
#ifndef PROGRAM_RANGE_TABLE_H
#define PROGRAM_RANGE_TABLE_H

#include "program/tables.h"

/* A range join's keys. */
enum {
    RANGE_LOW,
    RANGE_HIGH,
    RANGE_KEYS
};

BOTH_ARMS const int64_t *range_table_bounds(const JoinTable *table)
{
    return (const int64_t *)(table + 1);
}

BOTH_ARMS const uint32_t *range_table_starts(const JoinTable *table)
{
    return (const uint32_t *)(range_table_bounds(table) + table->slot_count);
}

BOTH_ARMS const int32_t *range_table_listed(const JoinTable *table)
{
    return (const int32_t *)(range_table_starts(table) + table->slot_count + 1);
}

BOTH_ARMS uint32_t range_table_window(const JoinTable *table, int64_t word)
{
    uint32_t window = 0;

    for (uint32_t count = table->slot_count; count > 1; count -= count / 2)
        window += range_table_bounds(table)[window + count / 2] <= word ? count / 2 : 0;
    return window;
}

/* A cursor over the rows that these windows list. Its mark is where they end. */
BOTH_ARMS MatchCursor range_table_open(const JoinTable *table, uint32_t first, uint32_t last)
{
    uint32_t start = range_table_starts(table)[first];
    uint32_t stop = range_table_starts(table)[last + 1];
    MatchCursor cursor = {start < stop ? (int32_t)start : NOT_FOUND, (int32_t)stop};

    return cursor;
}

/* Returns the cursor's build row, and steps past it. */
BOTH_ARMS int32_t range_table_take(const JoinTable *table, MatchCursor *cursor)
{
    int32_t row = range_table_listed(table)[cursor->at];

    cursor->at = cursor->at + 1 < cursor->mark ? cursor->at + 1 : NOT_FOUND;
    return row;
}

#endif
