/*
 * Builds a hash join's table, whose layout is JoinTable in program/tables.h. A single key with a
 * small range indexes the slots directly (a perfect hash); other keys use open addressing with
 * linear probing. Rows with equal keys are chained, and are inserted from the last to the first so
 * that each chain ascends.
 */
#include "host/build_side.h"

#include <assert.h>
#include <string.h>

#include "program/column_pack.h"
#include "program/tables.h"

/*
 * Direct indexing may waste many slots: hashing takes up to 24 bytes a row, and probes far slower.
 */
#define DIRECT_SLOTS_PER_ROW 16
#define ALWAYS_DIRECT_SLOTS 65536
#define PREFETCH_ROWS 16

/* Copies `words` words of each record, from word `first` on. */
static void copy_words(int64_t *restrict into, const Records *rows, int first, int words,
                       InterruptCheck *check)
{
    size_t width = rows->width;

    for (size_t i = 0; i < rows->run_count; i++) {
        RecordRun run = rows->runs[i];

        EACH_BLOCK (start, count, run.count, WORDS_BETWEEN_POLLS, check) {
            for (int word = 0; word < words; word++) {
                for (size_t row = start; row < start + count; row++)
                    into[row * words + word] = run.words[row * width + first + word];
            }
        }
        into += run.count * words;
    }
}

/* Sizes the slot array, and chooses direct indexing if the keys' range is small enough. */
static void choose_slots(JoinTable *table, const Records *rows, int skip_word,
                         InterruptCheck *check)
{
    size_t width = rows->width;
    int64_t min = INT64_MAX;
    int64_t max = INT64_MIN;

    for (size_t i = 0; table->key_count == 1 && i < rows->run_count; i++) {
        EACH_BLOCK (start, count, rows->runs[i].count, WORDS_BETWEEN_POLLS, check) {
            for (size_t row = start; row < start + count; row++) {
                const int64_t *record = rows->runs[i].words + row * width;

                if (skip_word == NO_WORD || !record[skip_word]) {
                    min = record[0] < min ? record[0] : min;
                    max = record[0] > max ? record[0] : max;
                }
            }
        }
    }
    if (min > max)
        min = max = 0;

    uint64_t span = (uint64_t)max - (uint64_t)min;

    table->direct = table->key_count == 1 && span < INT32_MAX &&
                    span < ALWAYS_DIRECT_SLOTS + (uint64_t)table->rows * DIRECT_SLOTS_PER_ROW;
    if (table->direct) {
        table->min = min;
        table->slot_count = (uint32_t)span + 1;
        return;
    }
    table->slot_count = 1;
    while (table->slot_count <= 2 * (uint64_t)table->rows && table->slot_count <= INT32_MAX)
        table->slot_count *= 2;
}

static uint32_t home_slot(const JoinTable *table, uint32_t row)
{
    const int64_t *key = join_table_keys(table, row);
    uint64_t hash = 0;

    for (uint32_t word = 0; word < table->key_count; word++)
        hash = hash_mix(hash, key[word]);
    return hash & (table->slot_count - 1);
}

/* The slot that has this row's key, or the empty one where it belongs. */
static uint32_t hashed_slot(const JoinTable *table, uint32_t row)
{
    const int32_t *slots = join_table_slots(table);
    uint32_t slot = home_slot(table, row);

    if (row >= PREFETCH_ROWS)
        __builtin_prefetch(&slots[home_slot(table, row - PREFETCH_ROWS)]);
    while (slots[slot] != NOT_FOUND &&
           record_compare(join_table_keys(table, slots[slot]), join_table_keys(table, row),
                          (int)table->key_count) != 0)
        slot = (slot + 1) & (table->slot_count - 1);
    return slot;
}

static void link_rows(JoinTable *table, const Records *rows, int skip_word, InterruptCheck *check)
{
    const JoinTable header = *table;
    int32_t *slots = (int32_t *)join_table_slots(table);
    int32_t *next = (int32_t *)join_table_next(table);
    size_t width = rows->width;
    uint32_t row = table->rows;
    bool unique = true;

    EACH_BLOCK (start, count, header.slot_count, WORDS_BETWEEN_POLLS, check)
        memset(slots + start, NOT_FOUND, count * sizeof *slots);
    for (size_t i = rows->run_count; i-- > 0;) {
        RecordRun run = rows->runs[i];

        EACH_BLOCK (linked, count, run.count, WORDS_BETWEEN_POLLS, check) {
            const int64_t *first = run.words + (run.count - linked - count) * width;

            for (size_t at = count; at-- > 0;) {
                const int64_t *record = first + at * width;

                next[--row] = NOT_FOUND;
                if (skip_word != NO_WORD && record[skip_word])
                    continue;

                uint32_t slot = header.direct ? record[0] - header.min : hashed_slot(table, row);

                unique &= slots[slot] == NOT_FOUND;
                next[row] = slots[slot];
                slots[slot] = (int32_t)row;
            }
        }
    }
    assert(row == 0);
    table->unique = unique;
}

ProgramTable build_join_table(const Records *rows, int key_count, int skip_word, Memory *memory,
                              InterruptCheck *check)
{
    size_t count = records_count(rows);
    JoinTable header = {.rows = (uint32_t)count, .key_count = key_count};

    if (count > INT32_MAX)
        return (ProgramTable){0};
    choose_slots(&header, rows, skip_word, check);

    size_t key_bytes = header.direct ? 0 : count * key_count * sizeof(int64_t);
    size_t size = sizeof header + key_bytes + (header.slot_count + count) * sizeof(int32_t);
    JoinTable *table = memory_alloc(memory, size);

    if (!table)
        return (ProgramTable){0};
    *table = header;
    if (!header.direct)
        copy_words((int64_t *)join_table_keys(table, 0), rows, 0, key_count, check);
    link_rows(table, rows, skip_word, check);
    return (ProgramTable){table, size};
}

ProgramTable build_column(const Records *rows, int low_word, int high_word, int state_word,
                          Memory *memory, InterruptCheck *check)
{
    size_t count = records_count(rows);
    size_t word_count = high_word == NO_WORD ? count : 2 * count;
    int64_t *words =
        count <= INT32_MAX ? memory_alloc(memory, word_count * sizeof *words + count) : NULL;

    if (!words)
        return (ProgramTable){0};

    ColumnVectors vectors = {
        .shape = SHAPE_WORD, .rows = (uint32_t)count, .low = words, .check = check};

    if (state_word != NO_WORD) {
        uint8_t *states = (uint8_t *)(words + word_count);

        copy_words(words, rows, state_word, 1, check);
        EACH_BLOCK (start, block, count, WORDS_BETWEEN_POLLS, check) {
            for (size_t row = start; row < start + block; row++)
                states[row] = (uint8_t)words[row];
        }
        vectors.states = states;
    }
    copy_words(vectors.low, rows, low_word, 1, check);
    if (high_word != NO_WORD) {
        vectors.shape = SHAPE_PAIR;
        vectors.high = words + count;
        copy_words(vectors.high, rows, high_word, 1, check);
    }

    Column *column = column_pack(&vectors, memory);

    memory_free(memory, words);
    return (ProgramTable){column, column ? column->size : 0};
}
