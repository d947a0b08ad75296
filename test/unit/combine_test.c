/* Partials of every terminal, combined on real threads, against one arm's answer. */
#include "split_fixture.h"

#include <stdlib.h>

#include "host/combine.h"

/* A group is two key words, a count and a maximum. A row has the same words. */
#define KEY_WORDS 2
#define WIDTH 4
#define MAX_PARTIALS 40

typedef int64_t Record[WIDTH];

static Sink sink;
static Memory *memory;
static Team *team;

static int begin(void **state)
{
    sink = (Sink){.key_words = KEY_WORDS,
                  .record_words = WIDTH,
                  .accumulator_count = 2,
                  .accumulators = {{ACCUMULATE_COUNT, .offset = 2, .words = 1},
                                   {ACCUMULATE_MAX, .offset = 3, .words = 1}}};
    memory = memory_create(AMPLE_MEMORY);
    team = team_create(3, patient_leader());
    return 0;
}

static int end(void **state)
{
    team_destroy(team);
    destroy_emptied(memory, AMPLE_MEMORY);
    return 0;
}

static void release(Partial *partial)
{
    records_free(&partial->records, memory);
    records_free(&partial->out_of_order, memory);
}

static size_t fold_neighbours(Record *rows, size_t count)
{
    size_t kept = 0;

    for (size_t i = 0; i < count; i++) {
        if (!kept || record_compare(rows[kept - 1], rows[i], sink.key_words) != 0) {
            memmove(rows[kept++], rows[i], sizeof(Record));
            continue;
        }
        rows[kept - 1][2] += rows[i][2];
        if (rows[i][3] > rows[kept - 1][3])
            rows[kept - 1][3] = rows[i][3];
    }
    return kept;
}

/* What a single arm makes of the rows, in place. */
static size_t answer(Record *rows, size_t count)
{
    if (sink.terminal != TERMINAL_ROWS)
        plain_sort(*rows, count, WIDTH, sink.key_words);
    if (terminal_has_groups(sink.terminal))
        return fold_neighbours(rows, count);
    size_t kept = sink.terminal == TERMINAL_TOP_K ? (size_t)sink.limit : count;

    while (sink.keep_ties && kept < count &&
           record_compare(rows[kept - 1], rows[kept], sink.key_words) == 0)
        kept++;
    return kept < count ? kept : count;
}

static void shuffle(Record *rows, size_t count)
{
    for (size_t i = 1; i < count; i++) {
        int64_t *other = rows[draw_below((int64_t)i)];
        Record swapped;

        memcpy(swapped, other, sizeof swapped);
        memcpy(other, rows[i], sizeof swapped);
        memcpy(rows[i], swapped, sizeof swapped);
    }
}

static Partial partial_of(Record *rows, size_t count, bool shuffled)
{
    if (sink.terminal == TERMINAL_ORDERED_GROUPS) {
        count = fold_neighbours(rows, count);
        int64_t *block = memory_alloc(memory, count * sizeof *rows);

        memcpy(block, rows, count * sizeof *rows);
        return combine_key_runs(&sink, (RecordRun){block, count, block}, team, 0, memory);
    }
    count = answer(rows, count);
    if (shuffled)
        shuffle(rows, count);
    return (Partial){.records = records_of(*rows, count, WIDTH, 3, memory)};
}

/* Ascending keys, of which one in `misplaced` is drawn at random instead. */
static Record *make_rows(size_t count, int64_t misplaced)
{
    Record *rows = calloc(count + 1, sizeof *rows);
    int64_t keys = 1 + (int64_t)count / (1 + draw_below(4));

    for (size_t i = 0; i < count; i++) {
        int64_t key = draw_below(misplaced) ? (int64_t)i * keys / (int64_t)count : draw_below(keys);

        memcpy(rows[i], (Record){key / 3 - 9, key % 3, 1, draw_below(1000)}, sizeof(Record));
    }
    return rows;
}

static void make_partials(Record *rows, size_t count, Partial *partials, size_t partial_count)
{
    bool shuffled = sink.terminal == TERMINAL_KEYED_GROUPS && draw_below(2);
    Record *copy = memcpy(malloc(count * sizeof *rows + 1), rows, count * sizeof *rows);

    for (size_t i = 0, first = 0; i < partial_count; i++) {
        size_t left = count - first;
        size_t taken = (size_t)draw_below((int64_t)(2 * left / (partial_count - i)) + 1);

        taken = i + 1 == partial_count || taken > left ? left : taken;
        partials[i] = partial_of(copy + first, taken, shuffled);
        first += taken;
    }
    free(copy);
}

static void assert_ascends(const Records *records)
{
    int64_t *words = words_of(records);

    for (size_t i = 1; i < records_count(records); i++)
        assert_true(record_compare(words + (i - 1) * WIDTH, words + i * WIDTH, KEY_WORDS) < 0);
    free(words);
}

static void assert_answer(Partial result, Record *expected, size_t count)
{
    assert_int_equal(result.failure, 0);
    if (sink.terminal == TERMINAL_ORDERED_GROUPS) {
        assert_ascends(&result.records);
        assert_ascends(&result.out_of_order);
    }
    assert_true(records_move_runs(&result.records, &result.out_of_order, memory));
    assert_true(records_flatten(&result.records, &(Workers){0}, memory));
    if (terminal_has_groups(sink.terminal))
        plain_sort(result.records.runs[0].words, result.records.runs[0].count, WIDTH, KEY_WORDS);
    assert_records_equal(&result.records, *expected, count);
    release(&result);
}

/* As in a query, each arm combines its threads' partials before the two are combined. */
static void check_terminal(Terminal terminal, int64_t misplaced)
{
    sink.terminal = terminal;
    for (int round = 0; round < 120; round++) {
        size_t count = 1 + draw_below(round % 20 ? 300 : 70000);
        size_t partial_count = 1 + draw_below(draw_below(2) ? 4 : MAX_PARTIALS);
        size_t leading = draw_below((int64_t)partial_count + 1);
        Record *rows = make_rows(count, misplaced);
        Partial partials[MAX_PARTIALS];

        sink.limit = 1 + draw_below((int64_t)count + 5);
        sink.keep_ties = terminal == TERMINAL_TOP_K && draw_below(2);
        make_partials(rows, count, partials, partial_count);
        Partial arms[] = {combine_partials(&sink, partials, leading, NULL, team, memory),
                          combine_partials(&sink, partials + leading, partial_count - leading, NULL,
                                           team, memory)};

        assert_answer(combine_partials(&sink, arms, 2, NULL, team, memory), rows,
                      answer(rows, count));
        free(rows);
    }
}

static void keyed_groups_equal_unsplit(void **state)
{
    check_terminal(TERMINAL_KEYED_GROUPS, 1);
}

static void ordered_groups_equal_unsplit(void **state)
{
    check_terminal(TERMINAL_ORDERED_GROUPS, INT64_MAX);
}

static void out_of_order_groups_equal_unsplit(void **state)
{
    check_terminal(TERMINAL_ORDERED_GROUPS, 1500);
    check_terminal(TERMINAL_ORDERED_GROUPS, 50);
}

static void top_k_equals_unsplit(void **state)
{
    check_terminal(TERMINAL_TOP_K, 1);
}

static void sorted_runs_equal_unsplit(void **state)
{
    check_terminal(TERMINAL_SORTED_RUNS, 1);
}

static void rows_keep_their_order(void **state)
{
    check_terminal(TERMINAL_ROWS, 1);
}

static void totals_fold_and_exist_without_rows(void **state)
{
    sink.key_words = 0;
    Partial partials[] = {{.records = records_of((Record){0, 0, 2, -5}, 1, WIDTH, 3, memory)},
                          combine_partials(&sink, NULL, 0, NULL, team, memory),
                          {.records = records_of((Record){0, 0, 3, -7}, 1, WIDTH, 3, memory)}};

    assert_records_equal(&partials[1].records, (Record){0, 0, 0, INT64_MIN}, 1);
    Partial result = combine_partials(&sink, partials, 3, NULL, team, memory);

    assert_int_equal(result.records.runs[0].count, 1);
    assert_records_equal(&result.records, (Record){0, 0, 5, -5}, 1);
    release(&result);
}

static void groups_may_have_no_accumulator(void **state)
{
    const int64_t words[] = {5, 1, 1, 2, 5};

    sink = (Sink){TERMINAL_KEYED_GROUPS, .key_words = 1, .record_words = 1};
    Partial partials[] = {{.records = records_of(words, 2, 1, 1, memory)},
                          {.records = records_of(words + 2, 3, 1, 1, memory)}};
    Partial result = combine_partials(&sink, partials, 2, NULL, team, memory);

    assert_true(records_flatten(&result.records, &(Workers){0}, memory));
    assert_true(sort_records(result.records.runs[0], 1, 1, team, 0, memory));
    assert_records_equal(&result.records, words + 2, 3);
    release(&result);
}

static void heavy_disorder_fails_as_unsorted(void **state)
{
    Record *rows = make_rows(4000, 1);

    sink.terminal = TERMINAL_ORDERED_GROUPS;

    Partial shuffled = partial_of(rows, 4000, false);

    assert_int_equal(combine_partials(&sink, &shuffled, 1, NULL, team, memory).failure,
                     FAILURE_UNSORTED);
    free(rows);

    rows = make_rows(4000, INT64_MAX);
    Partial swapped[] = {partial_of(rows + 2000, 2000, false), partial_of(rows, 2000, false)};

    assert_int_equal(combine_partials(&sink, swapped, 2, NULL, team, memory).failure,
                     FAILURE_UNSORTED);
    free(rows);
}

static void the_first_failure_is_the_result(void **state)
{
    Partial partials[] = {
        {.records = records_of((Record){0}, 1, WIDTH, 1, memory)}, {FAULT_NARROW}, {FAULT_ERROR}};

    assert_int_equal(combine_partials(&sink, partials, 3, NULL, team, memory).failure,
                     FAULT_NARROW);
}

static void a_sum_that_overflows_in_a_fold_fails(void **state)
{
    const Record huge = {1, 0, INT64_C(1) << 61, 0};

    for (Terminal terminal = TERMINAL_TOTALS; terminal_has_groups(terminal); terminal++) {
        Partial partials[] = {{.records = records_of(huge, 1, WIDTH, 1, memory)},
                              {.records = records_of(huge, 1, WIDTH, 1, memory)}};

        sink = (Sink){terminal, .key_words = 1, .record_words = WIDTH, .accumulator_count = 1,
                      .accumulators = {{ACCUMULATE_DECIMAL_SUM, .offset = 1, .words = 3}}};
        assert_int_equal(combine_partials(&sink, partials, 2, NULL, team, memory).failure,
                         FAULT_UNFIT);
    }
}

/* Returns whether there was room. Either way nothing leaks, as `end` checks. */
static bool combines_within(size_t room, Record *rows, Record *expected, size_t count,
                            size_t expected_count)
{
    Partial partials[3];

    make_partials(rows, count, partials, COUNT_OF(partials));
    size_t spare = memory_available(memory) - room;
    void *ballast = memory_alloc(memory, spare);
    Partial result = combine_partials(&sink, partials, COUNT_OF(partials), NULL, team, memory);

    assert_non_null(ballast);
    memory_free(memory, ballast);
    if (result.failure)
        assert_int_equal(result.failure, FAILURE_MEMORY);
    else
        assert_answer(result, expected, expected_count);
    return !result.failure;
}

static void too_little_memory_fails_cleanly(void **state)
{
    const size_t count = 400;
    const size_t limit = (size_t)1 << 18;
    Memory *ample = memory;

    memory = memory_create(limit);
    sink.limit = 100;
    for (Terminal terminal = TERMINAL_KEYED_GROUPS; terminal <= TERMINAL_ROWS; terminal++) {
        Record *rows = make_rows(count, terminal == TERMINAL_ORDERED_GROUPS ? 50 : 1);
        Record *expected = memcpy(malloc(count * sizeof *rows), rows, count * sizeof *rows);
        int successes = 0;

        sink.terminal = terminal;
        size_t expected_count = answer(expected, count);

        assert_false(combines_within(0, rows, expected, count, expected_count));
        for (size_t room = 8; room < limit / 4; room += 8 + room / 16)
            successes += combines_within(room, rows, expected, count, expected_count);
        assert_true(successes > 0);
        free(rows);
        free(expected);
    }
    destroy_emptied(memory, limit);
    memory = ample;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(keyed_groups_equal_unsplit, begin, end),
        cmocka_unit_test_setup_teardown(ordered_groups_equal_unsplit, begin, end),
        cmocka_unit_test_setup_teardown(out_of_order_groups_equal_unsplit, begin, end),
        cmocka_unit_test_setup_teardown(top_k_equals_unsplit, begin, end),
        cmocka_unit_test_setup_teardown(sorted_runs_equal_unsplit, begin, end),
        cmocka_unit_test_setup_teardown(rows_keep_their_order, begin, end),
        cmocka_unit_test_setup_teardown(totals_fold_and_exist_without_rows, begin, end),
        cmocka_unit_test_setup_teardown(groups_may_have_no_accumulator, begin, end),
        cmocka_unit_test_setup_teardown(heavy_disorder_fails_as_unsorted, begin, end),
        cmocka_unit_test_setup_teardown(the_first_failure_is_the_result, begin, end),
        cmocka_unit_test_setup_teardown(a_sum_that_overflows_in_a_fold_fails, begin, end),
        cmocka_unit_test_setup_teardown(too_little_memory_fails_cleanly, begin, end),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
