/*
 * The probe side of joins, on the JoinTables that the host built (program/tables.h).
 *
 * A hash join that needs at most one match per row is a single lookup. Any other is a loop over
 * the matches: in each round, every row takes its next match through the instructions that
 * follow.
 */
#ifndef KERNELS_JOINS_CUH
#define KERNELS_JOINS_CUH

#include "kernels/tile.cuh"
#include "program/join_cursor.h"

/* In a generated kernel, the kind and the method are constants. */
struct Join {
    const JoinTable *table;
    uint8_t *matched;
    unsigned kind;
    unsigned method;
};

DEVICE Join join_of(const Instruction &instruction, unsigned kind, unsigned method)
{
    return {(const JoinTable *)instruction.table, instruction.matched, kind, method};
}

template <typename List, typename Row>
DEVICE uint64_t hash_keys(const Tile &tile, List keys, Row row)
{
    uint64_t hash = 0;

    keys([&](uint32_t, const auto &key) { hash = hash_mix(hash, low_word(tile, key, row)); });
    return hash;
}

/* It has no branch, so that its loads overlap. */
template <typename List, typename Row>
DEVICE bool keys_equal(const Tile &tile, List keys, Row row, const int64_t *words)
{
    bool equal = true;

    keys([&](uint32_t i, const auto &key) { equal &= words[i] == low_word(tile, key, row); });
    return equal;
}

/* Returns the first build row with this row's key, by perfect hash or linear probing. */
template <typename List>
DEVICE int32_t first_match(const Tile &tile, const JoinTable *table, List keys, int row)
{
    const int32_t *slots = join_table_slots(table);

    if (table->direct) {
        uint64_t slot = (uint64_t)listed_value(tile, keys, 0, row).low - (uint64_t)table->min;

        return slot < table->slot_count ? slots[slot] : NOT_FOUND;
    }
    for (uint64_t slot = hash_keys(tile, keys, row);; slot++) {
        int32_t match = slots[slot & (table->slot_count - 1)];

        if (match == NOT_FOUND || keys_equal(tile, keys, row, join_table_keys(table, match)))
            return match;
    }
}

template <typename Matches>
DEVICE void mark_matched(const Tile &tile, Join join, const Matches &matches, RowMask rows)
{
    if (!hash_join_marks_matches(join.kind))
        return;
    FOR_EACH_ROW(row, rows)
    __nv_atomic_store_n(join.matched + low_word(tile, matches, row), uint8_t{1},
                        __NV_ATOMIC_RELAXED, __NV_THREAD_SCOPE_DEVICE);
}

template <typename Matches, typename List>
DEVICE void join_once(Tile &tile, Join join, Matches &matches, List keys)
{
    RowMask found = 0;

    FOR_EACH_ROW(row, present_rows(tile, tile.live, listed_states(tile, keys)))
    {
        int32_t match = first_match(tile, join.table, keys, row);

        set_low(tile, matches, row, match);
        found |= (RowMask)(match != NOT_FOUND) << row;
    }
    set_states(tile, matches, nulls_in(tile.live & ~found));
    if (join.kind == HASH_JOIN_ANTI)
        tile.live &= ~found;
    else if (!hash_join_keeps_unmatched(join.kind))
        tile.live &= found;
    mark_matched(tile, join, matches, found);
}

/* A loop keeps this in place of its cursors' states. */
struct LoopRows {
    RowMask entered;
    RowMask searching; /* their cursors are on a build row */
    RowMask accepted;
};

template <typename Cursors> DEVICE LoopRows loop_rows(const Tile &tile, const Cursors &cursors)
{
    RowMask packed = (RowMask)states_of(tile, cursors);

    return {packed & ALL_ROWS, packed >> THREAD_ROWS & ALL_ROWS, packed >> 2 * THREAD_ROWS};
}

template <typename Cursors>
DEVICE void set_loop_rows(const Tile &tile, Cursors &cursors, LoopRows rows)
{
    set_states(tile, cursors,
               rows.entered | rows.searching << THREAD_ROWS | rows.accepted << 2 * THREAD_ROWS);
}

template <typename Cursors>
DEVICE MatchCursor load_cursor(const Tile &tile, const Cursors &cursors, int row)
{
    int64_t word = low_word(tile, cursors, row);

    return {(int32_t)word, (int32_t)(word >> 32)};
}

template <typename Cursors>
DEVICE void save_cursor(const Tile &tile, Cursors &cursors, int row, MatchCursor cursor)
{
    set_low(tile, cursors, row, (int64_t)((uint64_t)cursor.mark << 32 | (uint32_t)cursor.at));
}

template <typename List>
DEVICE MatchCursor open_cursor(const Tile &tile, Join join, List keys, int row)
{
    if (join.method == JOIN_BY_HASH)
        return {first_match(tile, join.table, keys, row), 0};
    if (join.method == JOIN_BY_ARRAY)
        return array_open(listed_value(tile, keys, 0, row));

    int64_t low = listed_value(tile, keys, RANGE_LOW, row).low;
    int64_t high = listed_value(tile, keys, RANGE_HIGH, row).low;
    uint32_t first = range_table_window(join.table, low);

    return range_table_open(join.table, first,
                            high == low ? first : range_table_window(join.table, high));
}

template <typename Cursors, typename List>
DEVICE void start_loop(Tile &tile, Join join, Cursors &cursors, List keys)
{
    RowMask found = 0;

    FOR_EACH_ROW(row, present_rows(tile, tile.live, listed_states(tile, keys)))
    {
        MatchCursor cursor = open_cursor(tile, join, keys, row);

        save_cursor(tile, cursors, row, cursor);
        found |= (RowMask)(cursor.at != NOT_FOUND) << row;
    }
    set_loop_rows(tile, cursors, {tile.live, found, 0});
}

/* Returns false once the warp's matches are used up; the rows that leave the loop are then live. */
template <typename Matches, typename Cursors, typename Arrays>
DEVICE bool take_next_matches(Tile &tile, Join join, Matches &matches, Cursors &cursors,
                              const Arrays &arrays)
{
    LoopRows rows = loop_rows(tile, cursors);
    bool more = warp_any(rows.searching);

    tile.live = rows.searching;
    FOR_EACH_ROW(row, tile.live)
    {
        MatchCursor cursor = load_cursor(tile, cursors, row);

        set_low(tile, matches, row,
                join_take_match(join.table, join.method, value_of(tile, arrays, 0, row), &cursor));
        save_cursor(tile, cursors, row, cursor);
        rows.searching &= ~((RowMask)(cursor.at == NOT_FOUND) << row);
    }
    if (!more) {
        if (join.kind == HASH_JOIN_SEMI)
            tile.live = rows.accepted;
        else if (hash_join_keeps_unmatched(join.kind))
            tile.live = rows.entered & ~rows.accepted;
        rows.entered = 0;
    }
    set_states(tile, matches, more || join.kind == HASH_JOIN_SEMI ? 0 : nulls_in(ALL_ROWS));
    set_loop_rows(tile, cursors, rows);
    return more;
}

template <typename Cursors, typename Matches>
DEVICE void accept_matches(const Tile &tile, Join join, Cursors &cursors, const Matches &matches)
{
    LoopRows rows = loop_rows(tile, cursors);

    rows.accepted |= tile.live;
    if (hash_join_tests_existence(join.kind))
        rows.searching &= ~tile.live;
    set_loop_rows(tile, cursors, rows);
    mark_matched(tile, join, matches, tile.live);
}

#endif
