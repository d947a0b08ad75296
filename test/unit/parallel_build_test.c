/* A hash join's table, columns and strings, when several threads build them. */
#include <stdio.h>

#include "host/build_side.h"
#include "host/combine.h"
#include "host/row_blocks.h"
#include "host/string_table.h"
#include "program/segment.h"
#include "program/tables.h"
#include "split_fixture.h"

/* Just below a power of two, so that the slots are as full as they get. */
#define ROWS 131000
#define MAX_THREADS 4

enum {
    KEY,
    SECOND_KEY,
    SKIP,
    STATE,
    WIDTH
};

static int64_t words[ROWS][WIDTH];

typedef struct Input {
    Records rows;
    int key_count;
    StringPool *pool;
} Input;

typedef ProgramTable Build(const Input *input, Memory *memory, const Workers *workers);

static ProgramTable join_table(const Input *input, Memory *memory, const Workers *workers)
{
    return build_join_table(&input->rows, input->key_count, SKIP, memory, workers);
}

static ProgramTable pair_column(const Input *input, Memory *memory, const Workers *workers)
{
    return build_column(&input->rows, KEY, SECOND_KEY, STATE, memory, workers);
}

static ProgramTable string_table(const Input *input, Memory *memory, const Workers *workers)
{
    return build_string_table(input->pool, memory, workers);
}

static bool stop_at_zero(void *polls_left, int thread)
{
    return --*(int *)polls_left < 0;
}

static void run_in_turn(void *polls_left, size_t count, WorkItem *item, void *state)
{
    for (size_t index = 0; index < count && !stop_at_zero(polls_left, 0); index++)
        item(state, index, 0);
}

/* Every thread count gives the same bytes within `limit`, and a stopped build frees everything. */
static const void *build_every_way(Build *build, const Input *input, size_t limit, Memory *memory)
{
    ProgramTable expected = build(input, memory, NULL);
    Memory *own = memory_create(limit);
    ProgramTable table = {0};

    assert_non_null(expected.data);
    for (int threads = 2; threads <= MAX_THREADS; threads *= 2) {
        Team *team = team_create(threads - 1, patient_leader());
        Workers workers = team_workers(team);

        table = build(input, own, &workers);
        team_destroy(team);
        assert_int_equal(table.size, expected.size);
        assert_int_equal(memcmp(table.data, expected.data, table.size), 0);
        memory_free(own, (void *)table.data);
    }
    for (int allowed = 0;; allowed += 1 + allowed / 3) {
        int left = allowed;

        table = build(input, own, &(Workers){MAX_THREADS - 1, run_in_turn, stop_at_zero, &left});
        assert_int_equal(table.data == NULL, left < 0);
        if (table.data)
            break;
    }
    memory_free(own, (void *)table.data);
    destroy_emptied(own, limit);
    return expected.data;
}

static uint64_t hash_key(const int64_t *key, int key_count)
{
    uint64_t hash = 0;

    for (int word = 0; word < key_count; word++)
        hash = hash_mix(hash, key[word]);
    return hash;
}

static int32_t first_row(const JoinTable *table, const int64_t *key)
{
    if (table->direct)
        return join_table_slots(table)[key[0] - table->min];
    for (uint64_t slot = hash_key(key, (int)table->key_count);; slot++) {
        int32_t row = join_table_slots(table)[slot & (table->slot_count - 1)];

        if (row == NOT_FOUND || !record_compare(words[row], key, (int)table->key_count))
            return row;
    }
}

static void check_join_table_within(size_t limit, int key_count, bool direct, bool unique)
{
    Memory *memory = memory_create(AMPLE_MEMORY);
    Input input = {records_of(words[0], ROWS, WIDTH, 20, memory), key_count};
    const JoinTable *table = build_every_way(join_table, &input, limit, memory);
    int32_t *latest = memory_alloc(memory, ROWS * sizeof *latest); /* by a chain's first row */
    const int32_t *next = join_table_next(table);
    size_t links = 0;

    assert_int_equal(table->direct, direct);
    assert_int_equal(table->unique, unique);
    for (int32_t row = 0; row < ROWS; row++) {
        links += next[row] != NOT_FOUND;
        if (words[row][SKIP])
            continue;

        int32_t first = first_row(table, words[row]);

        assert_in_range(first, 0, row);
        assert_false(words[first][SKIP]);
        if (first != row) {
            assert_int_equal(next[latest[first]], row);
            links--;
        }
        latest[first] = row;
    }
    assert_int_equal(links, 0);
    memory_destroy(memory);
}

static void check_join_table(int key_count, bool direct, bool unique)
{
    check_join_table_within(join_table_bytes(ROWS, key_count), key_count, direct, unique);
}

static void draw_rows(int64_t distinct, int64_t spacing)
{
    for (int64_t row = 0; row < ROWS; row++) {
        words[row][KEY] = (row * 7919 % distinct - 100) * spacing;
        words[row][SECOND_KEY] = row % 2;
        words[row][SKIP] = draw_below(10) ? 0 : 256;
        words[row][STATE] = draw_below(5) ? 0 : STATE_NULL;
    }
}

static void perfect_hashes_chain_in_row_order(void **state)
{
    draw_rows(ROWS, 2);
    check_join_table(1, true, true);
    words[0][SKIP] = words[ROWS - 1][SKIP] = 0;
    words[0][KEY] = words[ROWS - 1][KEY];
    check_join_table(1, true, false);
    draw_rows(ROWS / 3, 5);
    check_join_table(1, true, false);
    draw_rows(3, 1);
    check_join_table(1, true, false);
}

static void a_sparse_perfect_hash_needs_memory_to_spare(void **state)
{
    Memory *memory = memory_create(AMPLE_MEMORY);
    Memory *tight = memory_create(join_table_bytes(ROWS, 1));

    draw_rows(ROWS, 16);
    check_join_table_within(AMPLE_MEMORY, 1, true, true);

    Input input = {records_of(words[0], ROWS, WIDTH, 20, memory), 1};
    const JoinTable *table = join_table(&input, tight, NULL).data;

    assert_non_null(table);
    assert_false(table->direct);
    for (int32_t row = 0; row < ROWS; row++)
        assert_int_equal(first_row(table, words[row]), words[row][SKIP] ? NOT_FOUND : row);
    memory_destroy(tight);
    memory_destroy(memory);
}

static void hashed_tables_chain_in_row_order(void **state)
{
    draw_rows(ROWS, 1000003);
    check_join_table(1, false, true);
    draw_rows(ROWS / 3, 1);
    check_join_table(2, false, false);
    check_join_table(0, false, false);
}

/* These keys belong in the last two slots of some partitions, the table's last among them. */
static void probing_crosses_partitions_and_wraps(void **state)
{
    enum {
        CROWD = 100,
        PERIOD = 1 << 16
    };
    int64_t key = 0;

    draw_rows(ROWS, 1000003);
    for (int row = 0; row < CROWD; row++) {
        do
            key++;
        while (hash_key(&key, 1) % PERIOD < PERIOD - 2);
        words[row][KEY] = words[ROWS / 2 + row][KEY] = words[ROWS - 1 - row][KEY] = key;
    }
    check_join_table(1, false, false);
}

static void a_column_needs_no_wide_copy(void **state)
{
    Memory *memory = memory_create(AMPLE_MEMORY);

    draw_rows(60000, 1);
    for (size_t row = 0; row < ROWS_PER_BLOCK + 5; row++)
        words[row][STATE] = STATE_NULL;
    words[ROWS - 1][STATE] = FAULT_ERROR;
    words[ROWS - 1][KEY] = INT64_MAX;

    Input input = {records_of(words[0], ROWS, WIDTH, 20, memory)};
    const Column *column = build_every_way(pair_column, &input, (size_t)5 * ROWS, memory);

    assert_int_equal(column->low.width, 2);
    assert_int_equal(column->high.width, 1);
    for (uint32_t row = 0; row < ROWS; row++) {
        Value value = column_value(column, row);

        assert_int_equal(value.state, words[row][STATE]);
        assert_int_equal(value.low, value.state ? column->low.min : words[row][KEY]);
        assert_int_equal(value.high, value.state ? 0 : words[row][SECOND_KEY]);
    }
    memory_destroy(memory);
}

static Value numbered_text(char *room, int number)
{
    return value_text((uint8_t *)room, number ? sprintf(room, "%*d", number % 80, number) : 0);
}

static void strings_keep_their_numbers(void **state)
{
    Memory *memory = memory_create(AMPLE_MEMORY);
    Input input = {.pool = string_pool_create(memory)};
    char room[96];

    for (int i = 0; i < ROWS; i++)
        assert_int_equal(string_pool_intern(input.pool, numbered_text(room, i)), i);

    const StringTable *table = build_every_way(string_table, &input, AMPLE_MEMORY, memory);

    for (int i = 0; i < 2 * ROWS; i++)
        assert_int_equal(string_table_find(table, numbered_text(room, i)),
                         i < ROWS ? i : NOT_FOUND);
    memory_destroy(memory);
}

static void refuse_to_run(void *context, size_t count, WorkItem *item, void *state)
{
    fail_msg("a small build woke threads");
}

static void small_builds_wake_no_thread(void **state)
{
    Memory *memory = memory_create(AMPLE_MEMORY);
    Workers workers = {MAX_THREADS - 1, refuse_to_run};
    Input input = {{WIDTH, &(RecordRun){words[0], 2 * ROWS_PER_BLOCK}, 1},
                   .pool = string_pool_create(memory)};

    draw_rows(ROWS, 1);
    for (input.key_count = 1; input.key_count <= 2; input.key_count++)
        assert_non_null(join_table(&input, memory, &workers).data);
    assert_non_null(pair_column(&input, memory, &workers).data);
    assert_non_null(string_table(&input, memory, &workers).data);
    memory_destroy(memory);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(perfect_hashes_chain_in_row_order),
        cmocka_unit_test(a_sparse_perfect_hash_needs_memory_to_spare),
        cmocka_unit_test(hashed_tables_chain_in_row_order),
        cmocka_unit_test(probing_crosses_partitions_and_wraps),
        cmocka_unit_test(a_column_needs_no_wide_copy),
        cmocka_unit_test(strings_keep_their_numbers),
        cmocka_unit_test(small_builds_wake_no_thread)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
