/* A range join's table lists every row that contains a point, few others, and none twice. */
#include "host/range_build.h"
#include "program/range_table.h"
#include "split_fixture.h"

#define ROWS 400
#define DOMAIN 1000
#define SKIP_WORD (RANGE_WORD + RANGE_KEYS)
#define WIDTH (SKIP_WORD + 1)

static int64_t rows[ROWS][WIDTH];

static int64_t draw_end(int64_t usual, int64_t extreme, bool has_extremes)
{
    return has_extremes && draw_below(20) == 0 ? extreme : usual;
}

static void assert_search(const JoinTable *table, size_t count, int64_t low, int64_t high)
{
    MatchCursor cursor =
        range_table_open(table, range_table_window(table, low), range_table_window(table, high));
    bool is_found[ROWS] = {0};
    size_t found = 0;
    size_t matches = 0;

    for (; cursor.at != NOT_FOUND; found++) {
        int32_t row = range_table_take(table, &cursor);

        assert_false(is_found[row]);
        is_found[row] = true;
    }
    for (size_t row = 0; row < count; row++) {
        const int64_t *range = rows[row] + RANGE_WORD;

        if (rows[row][SKIP_WORD] || range[RANGE_LOW] > high || range[RANGE_HIGH] < low)
            continue;
        assert_true(is_found[row]);
        matches++;
    }
    assert_in_range(found, matches, 2 * matches);
}

/* With a `max_width` of 1 the rows are points, which whole ranges may search for. */
static void check_table(size_t count, int64_t max_width, bool has_extremes)
{
    Memory *memory = memory_create(AMPLE_MEMORY);

    for (size_t row = 0; row < count; row++) {
        int64_t *range = rows[row] + RANGE_WORD;
        int64_t low = draw_below(DOMAIN);
        int64_t width = draw_below(max_width) - (max_width > 1);

        range[RANGE_LOW] = draw_end(low, INT64_MIN, has_extremes);
        range[RANGE_HIGH] = draw_end(low + width, INT64_MAX, has_extremes);
        rows[row][SKIP_WORD] = draw_below(10) == 0;
    }

    Records records = records_of(rows[0], count, WIDTH, 4, memory);
    const JoinTable *table = build_range_table(&records, SKIP_WORD, memory, &(Workers){0}).data;

    assert_in_range(range_table_starts(table)[table->slot_count], 0, 4 * count);
    for (int64_t word = -2; word < 2 * DOMAIN; word++)
        assert_search(table, count, word, word + (max_width == 1 ? draw_below(50) : 0));
    assert_search(table, count, INT64_MIN, INT64_MIN);
    assert_search(table, count, INT64_MAX, INT64_MAX);
    memory_free(memory, (void *)table);
    records_free(&records, memory);
    destroy_emptied(memory, AMPLE_MEMORY);
}

static void ranges_are_found_however_they_overlap(void **state)
{
    for (int64_t max_width = 2; max_width < DOMAIN; max_width *= 4) {
        check_table(ROWS, max_width, false);
        check_table(ROWS, max_width, true);
        check_table(3, max_width, true);
    }
}

static void points_are_found_by_a_range(void **state)
{
    check_table(ROWS, 1, false);
    check_table(0, 1, false);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(ranges_are_found_however_they_overlap),
                                       cmocka_unit_test(points_are_found_by_a_range)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
