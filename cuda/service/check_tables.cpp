/* Bounds checks of the columns and lookup tables that a backend sends. */
#include <algorithm>

#include "program/join_cursor.h"
#include "service/checks.h"
#include "service/errors.h"

/* A thread loads THREAD_ROWS rows at once, so the padding must be there too. */
static void check_part(const Column *column, uint32_t offset, uint64_t bytes)
{
    uint64_t padded = (bytes + COLUMN_ALIGNMENT - 1) / COLUMN_ALIGNMENT * COLUMN_ALIGNMENT;

    require(offset % COLUMN_ALIGNMENT == 0 && offset + padded <= column->size, "column");
}

static void check_stream(const Column *column, const Stream &stream)
{
    require(stream.width <= sizeof(int64_t) && (stream.width & (stream.width - 1)) == 0, "column");
    check_part(column, stream.offset, (uint64_t)column->rows * stream.width);
}

template <typename Narrow> static uint64_t greatest_distance(const Column *column)
{
    const Narrow *distances =
        reinterpret_cast<const Narrow *>(column_part(column, column->low.offset));
    Narrow greatest = 0;

    for (uint32_t row = 0; row < column->rows; row++)
        greatest = std::max(greatest, distances[row]);
    return greatest;
}

static void check_dictionary(const Column *column)
{
    uint32_t width = column->low.width;
    uint64_t greatest = width == sizeof(uint8_t)    ? greatest_distance<uint8_t>(column)
                        : width == sizeof(uint16_t) ? greatest_distance<uint16_t>(column)
                        : width == sizeof(uint32_t) ? greatest_distance<uint32_t>(column)
                        : width == sizeof(uint64_t) ? greatest_distance<uint64_t>(column)
                                                    : 0;
    uint64_t least = column->low.min;

    require(least < column->entries && greatest < column->entries - least, "dictionary");
    check_part(column, column->entry_starts, ((uint64_t)column->entries + 1) * sizeof(uint32_t));

    auto starts = reinterpret_cast<const uint32_t *>(column_part(column, column->entry_starts));

    require(std::is_sorted(starts, starts + column->entries + 1), "dictionary");
    check_part(column, column->entry_bytes, starts[column->entries]);
}

void check_column(const Column *column, uint64_t size)
{
    require(size >= sizeof(Column) && column->size == size && column->shape >= SHAPE_WORD &&
                column->shape <= SHAPE_TEXT,
            "column");
    check_stream(column, column->low);
    if (column->shape == SHAPE_PAIR)
        check_stream(column, column->high);
    if (column->nulls)
        check_part(column, column->nulls, ((uint64_t)column->rows + 7) / 8);
    if (column->faults)
        check_part(column, column->faults, column->rows);
    if (column->shape == SHAPE_TEXT)
        check_dictionary(column);
}

template <typename Header> static const Header *header_of(ProgramTable table)
{
    require(table.size >= sizeof(Header), "table");
    return static_cast<const Header *>(table.data);
}

void check_word_map(ProgramTable table)
{
    uint64_t count = header_of<WordMap>(table)->count;

    require(count <= (table.size - sizeof(WordMap)) / sizeof(WordMapEntry), "map");
}

static bool all_below(const int32_t *numbers, uint64_t count, uint32_t limit)
{
    return std::all_of(numbers, numbers + count, [=](int32_t number) {
        return number >= NOT_FOUND && number < (int64_t)limit;
    });
}

static bool probing_ends(const int32_t *slots, uint64_t count)
{
    return (count & (count - 1)) == 0 &&
           std::find(slots, slots + count, NOT_FOUND) != slots + count;
}

/* Any tag is harmless: a wrong one only hides its string. */
static bool slots_name_strings(const StringTable *table)
{
    const int32_t *slots = string_table_slots(table);

    return std::all_of(slots, slots + table->slot_mask + 1, [=](int32_t slot) {
        return slot == NOT_FOUND || (slot >= 0 && (slot & table->slot_mask) < table->count);
    });
}

void check_string_table(ProgramTable table)
{
    const StringTable *strings = header_of<StringTable>(table);
    uint64_t slots = (uint64_t)strings->slot_mask + 1;
    uint64_t index_bytes =
        sizeof *strings + ((uint64_t)strings->count + 1 + slots) * sizeof(int32_t);

    require(index_bytes <= table.size, "string table");

    const uint32_t *starts = string_table_starts(strings);

    require(std::is_sorted(starts, starts + strings->count + 1) &&
                starts[strings->count] <= table.size - index_bytes && slots_name_strings(strings) &&
                probing_ends(string_table_slots(strings), slots),
            "string table");
}

/* Bounds that are out of order are harmless: a search still ends at some window. */
static void check_range_table(ProgramTable table, unsigned key_count)
{
    const JoinTable *join = header_of<JoinTable>(table);
    uint64_t windows = join->slot_count;
    uint64_t index_bytes =
        sizeof *join + windows * sizeof(int64_t) + (windows + 1) * sizeof(uint32_t);

    require(key_count == RANGE_KEYS && windows > 0 && index_bytes <= table.size, "range table");

    const uint32_t *starts = range_table_starts(join);
    const int32_t *listed = range_table_listed(join);

    require(std::is_sorted(starts, starts + windows + 1) && starts[windows] <= INT32_MAX &&
                starts[windows] <= (table.size - index_bytes) / sizeof *listed &&
                std::all_of(listed, listed + starts[windows],
                            [=](int32_t row) { return row >= 0 && (uint32_t)row < join->rows; }),
            "range table");
}

static void check_hash_table(ProgramTable table, unsigned key_count)
{
    const JoinTable *join = header_of<JoinTable>(table);
    uint8_t direct = *reinterpret_cast<const uint8_t *>(&join->direct);
    uint8_t unique = *reinterpret_cast<const uint8_t *>(&join->unique);
    uint64_t rows = join->rows;
    uint64_t key_bytes = direct ? 0 : rows * key_count * sizeof(int64_t);

    require(
        direct <= 1 && unique <= 1 && join->key_count == key_count && (!direct || key_count == 1) &&
            sizeof *join + key_bytes + (join->slot_count + rows) * sizeof(int32_t) <= table.size,
        "join table");

    const int32_t *next = join_table_next(join);

    require(all_below(join_table_slots(join), join->slot_count, join->rows) &&
                all_below(next, rows, join->rows) &&
                (direct || probing_ends(join_table_slots(join), join->slot_count)),
            "join table");

    bool ascends = true, descends = true;

    /* Chains that all run one way have no cycle. */
    for (int64_t row = 0; row < join->rows; row++) {
        ascends &= next[row] == NOT_FOUND || next[row] > row;
        descends &= next[row] < row;
    }
    require(ascends || descends, "join table");
}

void check_join_table(ProgramTable table, unsigned key_count)
{
    switch (header_of<JoinTable>(table)->method) {
    case JOIN_BY_HASH:
        return check_hash_table(table, key_count);
    case JOIN_BY_RANGE:
        return check_range_table(table, key_count);
    case JOIN_BY_ARRAY:
        return require(key_count == 1 && table.size >= sizeof(ArrayTable), "array table");
    default:
        require(false, "join table");
    }
}
