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

DEVICE uint64_t hash_keys(const Tile &tile, OperandList keys, int row)
{
    uint64_t hash = 0;

    for (uint32_t i = 0; i < keys.count; i++)
        hash = hash_mix(hash, low_word(tile, keys.operands[i], row));
    return hash;
}

DEVICE bool keys_equal(const Tile &tile, OperandList keys, int row, const int64_t *words)
{
    for (uint32_t i = 0; i < keys.count; i++) {
        if (words[i] != low_word(tile, keys.operands[i], row))
            return false;
    }
    return true;
}

/* Returns the first build row with this row's key, by perfect hash or linear probing. */
DEVICE int32_t first_match(const Tile &tile, const JoinTable *table, OperandList keys, int row)
{
    const int32_t *slots = join_table_slots(table);

    if (table->direct) {
        uint64_t slot = (uint64_t)low_word(tile, keys.operands[0], row) - (uint64_t)table->min;

        return slot < table->slot_count ? slots[slot] : NOT_FOUND;
    }
    for (uint64_t slot = hash_keys(tile, keys, row);; slot++) {
        int32_t match = slots[slot & (table->slot_count - 1)];

        if (match == NOT_FOUND || keys_equal(tile, keys, row, join_table_keys(table, match)))
            return match;
    }
}

/* Puts first matches in the result, and returns the rows that have one. */
DEVICE RowMask find_first_matches(const Scan &scan, Tile &tile, const Instruction &instruction)
{
    OperandList keys = list_of(scan, instruction);
    RowMask found = 0;

    FOR_EACH_ROW(row, present_rows(tile, tile.live, states_of(tile, keys)))
    {
        int32_t match = first_match(tile, (const JoinTable *)instruction.table, keys, row);

        slot_word(tile, instruction.result.low_slot, row) = match;
        found |= (RowMask)(match != NOT_FOUND) << row;
    }
    return found;
}

DEVICE void mark_matched(const Tile &tile, const Instruction &instruction,
                         const SlotOperand &matches, RowMask rows)
{
    if (!hash_join_marks_matches(instruction.join_kind))
        return;
    FOR_EACH_ROW(row, rows)
    __nv_atomic_store_n(instruction.matched + low_word(tile, matches, row), uint8_t{1},
                        __NV_ATOMIC_RELAXED, __NV_THREAD_SCOPE_DEVICE);
}

DEVICE void join_once(const Scan &scan, Tile &tile, const Instruction &instruction)
{
    RowMask found = find_first_matches(scan, tile, instruction);

    set_states(tile, instruction.result, nulls_in(tile.live & ~found));
    if (instruction.join_kind == HASH_JOIN_ANTI)
        tile.live &= ~found;
    else if (!hash_join_keeps_unmatched(instruction.join_kind))
        tile.live &= found;
    mark_matched(tile, instruction, instruction.result, found);
}

/* A loop keeps this in the state word of its cursors' slot. */
struct LoopRows {
    RowMask entered;
    RowMask searching; /* their cursors are on a build row */
    RowMask accepted;
};

DEVICE LoopRows loop_rows(const Tile &tile, const SlotOperand &cursors)
{
    RowMask packed = (RowMask)states_of(tile, cursors);

    return {packed & ALL_ROWS, packed >> THREAD_ROWS & ALL_ROWS, packed >> 2 * THREAD_ROWS};
}

DEVICE void set_loop_rows(const Tile &tile, const SlotOperand &cursors, LoopRows rows)
{
    set_states(tile, cursors,
               rows.entered | rows.searching << THREAD_ROWS | rows.accepted << 2 * THREAD_ROWS);
}

DEVICE MatchCursor load_cursor(const Tile &tile, const SlotOperand &cursors, int row)
{
    int64_t word = slot_word(tile, cursors.low_slot, row);

    return {(int32_t)word, (int32_t)(word >> 32)};
}

DEVICE void save_cursor(const Tile &tile, const SlotOperand &cursors, int row, MatchCursor cursor)
{
    slot_word(tile, cursors.low_slot, row) =
        (int64_t)((uint64_t)cursor.mark << 32 | (uint32_t)cursor.at);
}

DEVICE MatchCursor open_cursor(const Tile &tile, const JoinTable *table, OperandList keys, int row)
{
    if (table->method == JOIN_BY_HASH)
        return {first_match(tile, table, keys, row), 0};
    if (table->method == JOIN_BY_ARRAY)
        return array_open(value_of(tile, keys.operands[0], 0, row));

    int64_t low = low_word(tile, keys.operands[RANGE_LOW], row);
    int64_t high = low_word(tile, keys.operands[RANGE_HIGH], row);
    uint32_t first = range_table_window(table, low);

    return range_table_open(table, first, high == low ? first : range_table_window(table, high));
}

DEVICE void start_loop(const Scan &scan, Tile &tile, const Instruction &instruction)
{
    OperandList keys = list_of(scan, instruction);
    RowMask found = 0;

    FOR_EACH_ROW(row, present_rows(tile, tile.live, states_of(tile, keys)))
    {
        MatchCursor cursor = open_cursor(tile, (const JoinTable *)instruction.table, keys, row);

        save_cursor(tile, instruction.result, row, cursor);
        found |= (RowMask)(cursor.at != NOT_FOUND) << row;
    }
    set_loop_rows(tile, instruction.result, {tile.live, found, 0});
}

/* Returns false once the warp's matches are used up; the rows that leave the loop are then live. */
DEVICE bool take_next_matches(Tile &tile, const Instruction &instruction)
{
    const JoinTable *table = (const JoinTable *)instruction.table;
    const SlotOperand &cursors = instruction.a, &matches = instruction.result;
    unsigned kind = instruction.join_kind;
    LoopRows rows = loop_rows(tile, cursors);
    bool more = warp_any(rows.searching);

    tile.live = rows.searching;
    FOR_EACH_ROW(row, tile.live)
    {
        MatchCursor cursor = load_cursor(tile, cursors, row);

        slot_word(tile, matches.low_slot, row) =
            join_take_match(table, table->method, value_of(tile, instruction.b, 0, row), &cursor);
        save_cursor(tile, cursors, row, cursor);
        rows.searching &= ~((RowMask)(cursor.at == NOT_FOUND) << row);
    }
    if (!more) {
        if (kind == HASH_JOIN_SEMI)
            tile.live = rows.accepted;
        else if (hash_join_keeps_unmatched(kind))
            tile.live = rows.entered & ~rows.accepted;
        rows.entered = 0;
    }
    set_states(tile, matches, more || kind == HASH_JOIN_SEMI ? 0 : nulls_in(ALL_ROWS));
    set_loop_rows(tile, cursors, rows);
    return more;
}

DEVICE void accept_matches(const Tile &tile, const Instruction &instruction)
{
    LoopRows rows = loop_rows(tile, instruction.a);

    rows.accepted |= tile.live;
    if (hash_join_tests_existence(instruction.join_kind))
        rows.searching &= ~tile.live;
    set_loop_rows(tile, instruction.a, rows);
    mark_matched(tile, instruction, instruction.b, tile.live);
}

#endif
