/* The string pool, and the tables of a join's build side. */
#include <stdio.h>

#include "host/build_side.h"
#include "host/string_pool.h"
#include "host/string_table.h"
#include "program/segment.h"
#include "program/tables.h"
#include "split_fixture.h"

#define STRINGS 20000
#define THREADS 4
#define BUILD_ROWS 3000
#define BUILD_WIDTH 4

/* Of many lengths, and the first is empty. */
static Value numbered_text(char *room, int number)
{
    return value_text((uint8_t *)room, number ? sprintf(room, "%*d", number % 40, number) : 0);
}

typedef struct Interning {
    StringPool *pool;
    int64_t numbers[THREADS][STRINGS];
} Interning;

static void intern_all(void *context, size_t index, int thread)
{
    Interning *interning = context;
    enum {
        AT_ONCE = 100
    };
    char room[AT_ONCE][64];
    Value texts[AT_ONCE];

    for (int first = 0; first < STRINGS; first += AT_ONCE) {
        for (int i = 0; i < AT_ONCE; i++)
            texts[i] = numbered_text(room[i], first + i);
        string_pool_intern_all(interning->pool, texts, AT_ONCE, &interning->numbers[index][first]);
    }
}

static void threads_agree_on_numbers(void **state)
{
    Memory *memory = memory_create(AMPLE_MEMORY);
    Team *team = team_create(THREADS - 1, patient_leader());
    Interning *interning = memory_alloc(memory, sizeof *interning);
    char room[64];

    interning->pool = string_pool_create(memory);
    team_for_each(team, THREADS, intern_all, interning);
    assert_int_equal(string_pool_count(interning->pool), STRINGS);
    for (int i = 1; i < THREADS; i++)
        assert_memory_equal(interning->numbers[0], interning->numbers[i],
                            sizeof *interning->numbers);

    const StringTable *table = build_string_table(interning->pool, memory, NULL).data;

    for (int i = 0; i < STRINGS; i++) {
        Value text = numbered_text(room, i);

        assert_true(text_equal(string_pool_at(interning->pool, interning->numbers[0][i]), text));
        assert_int_equal(string_table_find(table, text), interning->numbers[0][i]);
    }
    assert_int_equal(string_table_find(table, numbered_text(room, STRINGS)), NOT_FOUND);
    team_destroy(team);
    memory_destroy(memory);
}

static void full_pool_keeps_its_strings(void **state)
{
    Memory *memory = memory_create(100000);
    StringPool *pool = string_pool_create(memory);
    char room[64];
    int count = 0;

    assert_int_equal(
        string_table_find(build_string_table(pool, memory, NULL).data, numbered_text(room, 0)),
        NOT_FOUND);
    while (string_pool_intern(pool, numbered_text(room, count)) == count)
        count++;
    assert_true(count > 100);
    assert_int_equal(string_pool_count(pool), count);
    for (int i = 0; i < count; i++)
        assert_int_equal(string_pool_intern(pool, numbered_text(room, i)), i);
    assert_null(build_string_table(pool, memory, NULL).data);
    memory_destroy(memory);
}

static void pool_deduplicates_only_while_strings_repeat(void **state)
{
    Memory *memory = memory_create(SIZE_MAX / 2);
    StringPool *pool = string_pool_create_for(memory, DEDUPLICATE_WHILE_USEFUL);
    char room[64];

    for (int i = 0; i < 100000; i++)
        assert_int_equal(string_pool_intern(pool, numbered_text(room, i / 2)), i / 2);
    assert_false(string_pool_may_repeat(pool));
    for (int i = 50000; i < 60000; i++)
        assert_int_equal(string_pool_intern(pool, numbered_text(room, i)), i);
    assert_true(string_pool_may_repeat(pool));
    assert_int_equal(string_pool_intern(pool, numbered_text(room, 7)), 60000);
    assert_true(text_equal(string_pool_at(pool, 60000), numbered_text(room, 7)));
    for (int i = 0; i < 100000; i++)
        string_pool_intern(pool, numbered_text(room, 7));
    assert_int_equal(string_pool_intern(pool, numbered_text(room, 7)), 7);
    memory_destroy(memory);
}

static int32_t first_row(const JoinTable *table, const int64_t *key)
{
    uint64_t slot = 0;

    if (table->direct)
        return join_table_slots(table)[key[0] - table->min];
    for (uint32_t word = 0; word < table->key_count; word++)
        slot = hash_mix(slot, key[word]);
    for (;; slot++) {
        int32_t row = join_table_slots(table)[slot & (table->slot_count - 1)];

        if (row == NOT_FOUND || !record_compare(join_table_keys(table, row), key, table->key_count))
            return row;
    }
}

/* Records are two key words, a word to skip on and a state. */
static void check_build_side(int key_count, int64_t spacing, int64_t distinct, bool direct)
{
    static int64_t words[BUILD_ROWS][BUILD_WIDTH];
    Memory *memory = memory_create(AMPLE_MEMORY);

    for (int row = 0; row < BUILD_ROWS; row++) {
        words[row][0] = (row % distinct - 100) * spacing;
        words[row][1] = row % 2;
        words[row][2] = draw_below(10) == 0;
        words[row][3] = draw_below(5) ? 0 : draw_below(2) ? STATE_NULL : FAULT_ERROR;
    }

    Records rows = records_of(words[0], BUILD_ROWS, BUILD_WIDTH, 7, memory);
    const JoinTable *table = build_join_table(&rows, key_count, 2, memory, NULL).data;
    const Column *column = build_column(&rows, 0, 1, 3, memory, NULL).data;

    assert_int_equal(table->direct, direct);
    assert_int_equal(table->unique, distinct == BUILD_ROWS);
    for (int row = 0; row < BUILD_ROWS; row++) {
        Value value = column_value(column, row);

        assert_int_equal(value.state, words[row][3]);
        assert_true(value.state || (value.low == words[row][0] && value.high == words[row][1]));
        if (words[row][2])
            continue;

        int32_t match = first_row(table, words[row]);

        for (int other = 0; other < BUILD_ROWS; other++) {
            if (!words[other][2] && !record_compare(words[row], words[other], key_count)) {
                assert_int_equal(match, other);
                match = join_table_next(table)[match];
            }
        }
        assert_int_equal(match, NOT_FOUND);
    }
    memory_destroy(memory);
}

static void chains_list_each_keys_rows_in_order(void **state)
{
    check_build_side(1, 3, BUILD_ROWS, true);
    check_build_side(1, 1, 71, true);
    check_build_side(1, INT64_MAX / BUILD_ROWS, BUILD_ROWS, false);
    check_build_side(1, 1000003, 71, false);
    check_build_side(2, 1, 71, false);
}

static void build_side_reports_want_of_memory(void **state)
{
    static int64_t words[BUILD_ROWS];
    Memory *memory = memory_create(BUILD_ROWS);
    RecordRun run = {words, BUILD_ROWS, NULL};
    Records rows = {1, &run, 1, 1};

    words[0] = 1; /* equal words would take no room */
    assert_null(build_join_table(&rows, 1, NO_WORD, memory, NULL).data);
    assert_null(build_column(&rows, 0, NO_WORD, NO_WORD, memory, NULL).data);
    destroy_emptied(memory, BUILD_ROWS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_agree_on_numbers), cmocka_unit_test(full_pool_keeps_its_strings),
        cmocka_unit_test(pool_deduplicates_only_while_strings_repeat),
        cmocka_unit_test(chains_list_each_keys_rows_in_order),
        cmocka_unit_test(build_side_reports_want_of_memory)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
