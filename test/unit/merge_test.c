/* The five merge helpers: what each promises, and that merged equals unsplit at any boundary. */
#include "split_fixture.h"

#include <stdlib.h>

#include "split/merge.h"

/* A record is a key, a sum, and the first and last of its rows. */
#define WIDTH 4
#define MAX_PARTIALS 24
#define ROUNDS 300

typedef int64_t Record[WIDTH];

static Memory *memory;
static Records partials[MAX_PARTIALS];
static Merge merge;
static Records merged;
static SplitError error;

static unsigned fold_in_order(const void *context, int64_t *into, const int64_t *from)
{
    into[1] += from[1];
    into[3] = from[3];
    return 0;
}

static int begin(void **state)
{
    memory = memory_create(AMPLE_MEMORY);
    merge = (Merge){partials, 0, WIDTH, 1, fold_in_order, NULL, memory};
    return 0;
}

static int end(void **state)
{
    destroy_emptied(memory, AMPLE_MEMORY);
    return 0;
}

static void add_partial(const int64_t *words, size_t count)
{
    partials[merge.count++] = records_of(words, count, merge.width, 3, memory);
}

static void expect(const int64_t *words, size_t count)
{
    assert_records_equal(&merged, words, count);
    records_free(&merged, memory);
    merge.count = 0;
}

#define WORDS(...)                                                                                 \
    (const int64_t[]){__VA_ARGS__}, COUNT_OF(((const int64_t[]){__VA_ARGS__})) / merge.width

static unsigned divide(const void *context, int64_t *totals)
{
    if (totals[1] == 0)
        return *(const unsigned *)context;
    totals[0] /= totals[1];
    return 0;
}

static void totals_add_and_are_then_finalized(void **state)
{
    merge = (Merge){.partials = partials, .width = 2, .memory = memory};
    add_partial(WORDS(10, 1));
    add_partial(WORDS(2, 3));
    assert_true(merge_totals(&merge, (Finalizer){0}, &merged, &error));
    expect(WORDS(12, 4));
    add_partial(WORDS(10, 1));
    add_partial(WORDS(2, 3));
    assert_true(merge_totals(&merge, (Finalizer){divide}, &merged, &error));
    expect(WORDS(3, 4));
    add_partial(WORDS(10, 1));
    add_partial(WORDS(2, -1));
    assert_false(merge_totals(&merge, (Finalizer){divide, &(unsigned){4}}, &merged, &error));
    assert_int_equal(error.fault, 4);
}

static void ordered_groups_fold_the_boundary_group(void **state)
{
    add_partial(WORDS(1, 10, 0, 0, 2, 20, 1, 2));
    add_partial(WORDS(2, 5, 3, 3));
    add_partial(NULL, 0);
    add_partial(WORDS(2, 1, 4, 5, 3, 30, 6, 6));
    assert_true(merge_ordered_groups(&merge, NULL, &merged, &error));
    expect(WORDS(1, 10, 0, 0, 2, 26, 1, 5, 3, 30, 6, 6));
}

static void ordered_groups_refuse_unsorted_input(void **state)
{
    merge.width = 1;
    add_partial(WORDS(1, 3));
    add_partial(WORDS(2, 4));
    assert_false(merge_ordered_groups(&merge, NULL, &merged, &error));
    assert_int_equal(error.code, SPLIT_UNSORTED);
    merge.count = 0;
    add_partial(WORDS(1, 3, 2, 4));
    add_partial(WORDS(5));
    assert_false(merge_ordered_groups(&merge, NULL, &merged, &error));
    assert_int_equal(error.code, SPLIT_UNSORTED);
}

static void ordered_groups_set_aside_whichever_are_fewer(void **state)
{
    OutOfOrderGroups out_of_order = {.allowance = 4};

    merge.width = 2;
    merge.fold = NULL;
    add_partial(WORDS(1, 1, 2, 1, 7, 1, 50, 1, 3, 1, 4, 1, 5, 1, 6, 1));
    add_partial(WORDS(7, 1, 0, 1, 2, 1, 8, 1));
    assert_true(merge_ordered_groups(&merge, &out_of_order, &merged, &error));
    expect(WORDS(1, 1, 2, 2, 3, 1, 4, 1, 5, 1, 6, 1, 7, 2, 8, 1));
    merged = out_of_order.groups;
    expect(WORDS(0, 1, 50, 1));
}

static void keyed_groups_fold_in_arm_order_and_ascend(void **state)
{
    add_partial(WORDS(9, 1, 0, 0, -4, 2, 1, 1));
    add_partial(WORDS(5, 4, 2, 2, 9, 8, 3, 3));
    assert_true(merge_keyed_groups(&merge, KEYS_ASCENDING, &merged, &error));
    expect(WORDS(-4, 2, 1, 1, 5, 4, 2, 2, 9, 9, 0, 3));
}

/* The second word that gives a key the hash of (0, 0). */
static int64_t colliding_word(int64_t first)
{
    uint64_t hash = (uint64_t)first * UINT64_C(0x9E3779B97F4A7C15);

    return (int64_t)(hash ^ hash >> 32);
}

static void keyed_groups_with_one_hash_stay_apart(void **state)
{
    int64_t one = colliding_word(1);
    int64_t two = colliding_word(2);

    assert_int_equal(record_hash((int64_t[]){1, one}, 2), record_hash((int64_t[]){2, two}, 2));
    merge = (Merge){.partials = partials, .width = 3, .key_words = 2, .memory = memory};
    add_partial(WORDS(2, two, 1, 0, 0, 10));
    add_partial(WORDS(1, one, 100, 0, 0, 20, 2, two, 2));
    add_partial(WORDS(1, one, 200));
    assert_true(merge_keyed_groups(&merge, KEYS_ASCENDING, &merged, &error));
    expect(WORDS(0, 0, 30, 1, one, 300, 2, two, 3));
}

static void top_k_ranks_again_with_ties_to_the_earlier_arm(void **state)
{
    merge.width = 2;
    add_partial(WORDS(9, 0, 5, 1, 5, 2));
    add_partial(WORDS(7, 3, 5, 4, 1, 5));
    assert_true(merge_top_k(&merge, 3, false, DIRECTION_DESCENDING, &merged, &error));
    expect(WORDS(9, 0, 7, 3, 5, 1));
    add_partial(WORDS(9, 0, 5, 1, 5, 2));
    add_partial(WORDS(7, 3, 5, 4, 1, 5));
    assert_true(merge_top_k(&merge, 3, true, DIRECTION_DESCENDING, &merged, &error));
    expect(WORDS(9, 0, 7, 3, 5, 1, 5, 2, 5, 4));
    add_partial(WORDS(9, 0));
    assert_true(merge_top_k(&merge, 0, true, DIRECTION_DESCENDING, &merged, &error));
    expect(NULL, 0);
}

static void sorted_runs_put_the_earlier_range_first_on_ties(void **state)
{
    merge.width = 2;
    add_partial(WORDS(INT64_MIN, 0, 4, 1, INT64_MAX, 2));
    add_partial(WORDS(4, 3, INT64_MAX, 4, INT64_MAX, 5));
    assert_true(merge_sorted_runs(&merge, DIRECTION_ASCENDING, &merged, &error));
    expect(WORDS(INT64_MIN, 0, 4, 1, 4, 3, INT64_MAX, 2, INT64_MAX, 4, INT64_MAX, 5));
    add_partial(WORDS(4, 0, INT64_MIN, 1));
    add_partial(WORDS(INT64_MAX, 2, 4, 3, INT64_MIN, 4));
    assert_true(merge_sorted_runs(&merge, DIRECTION_DESCENDING, &merged, &error));
    expect(WORDS(INT64_MAX, 2, 4, 0, 4, 3, INT64_MIN, 1, INT64_MIN, 4));
}

static unsigned refuse_to_fold(const void *context, int64_t *into, const int64_t *from)
{
    return 42;
}

static void a_fault_in_a_fold_is_reported(void **state)
{
    merge.fold = refuse_to_fold;
    add_partial(WORDS(1, 1, 0, 0));
    add_partial(WORDS(1, 1, 1, 1));
    assert_false(merge_keyed_groups(&merge, KEYS_ASCENDING, &merged, &error));
    assert_int_equal(error.code, SPLIT_FOLD_FAILED);
    assert_int_equal(error.fault, 42);
}

static bool always_stopping(void *context, int thread)
{
    return true;
}

static void a_stopped_merge_gives_no_result(void **state)
{
    merge.workers.stopping = always_stopping;
    add_partial(WORDS(1, 1, 0, 0));
    add_partial(WORDS(2, 1, 1, 1));
    assert_false(merge_sorted_runs(&merge, DIRECTION_ASCENDING, &merged, &error));
    assert_int_equal(error.code, SPLIT_STOPPED);
}

typedef enum Helper {
    TOTALS,
    ORDERED,
    KEYED,
    KEYED_SORTED,
    TOP_K,
    SORTED
} Helper;

typedef struct Query {
    Helper helper;
    size_t limit;
    bool keep_ties;
    Direction direction;
} Query;

static void flip_keys(Record *rows, size_t count)
{
    for (size_t i = 0; i < count; i++)
        rows[i][0] = ~rows[i][0];
}

/* What one arm makes of its rows, in place. Returns the number of records. */
static size_t run_arm(Query query, Record *rows, size_t count)
{
    size_t kept = 0;

    if (query.direction == DIRECTION_DESCENDING)
        flip_keys(rows, count);
    plain_sort(*rows, count, WIDTH, merge.key_words);
    if (query.direction == DIRECTION_DESCENDING)
        flip_keys(rows, count);
    for (size_t i = 0; i < count; i++) {
        bool tied = kept && record_compare(rows[kept - 1], rows[i], merge.key_words) == 0;

        if (query.helper < TOP_K && tied)
            fold_in_order(NULL, rows[kept - 1], rows[i]);
        else if (query.helper != TOP_K || kept < query.limit || (tied && query.keep_ties))
            memmove(rows[kept++], rows[i], sizeof(Record));
    }
    return kept;
}

static bool merge_for(Query query)
{
    switch (query.helper) {
    case TOTALS:
        return merge_totals(&merge, (Finalizer){0}, &merged, &error);
    case ORDERED:
        return merge_ordered_groups(&merge, NULL, &merged, &error);
    case TOP_K:
        return merge_top_k(&merge, query.limit, query.keep_ties, query.direction, &merged, &error);
    case SORTED:
        return merge_sorted_runs(&merge, query.direction, &merged, &error);
    default:
        return merge_keyed_groups(&merge, KEYS_ASCENDING, &merged, &error);
    }
}

/* Takes the parallel paths, with the items in the least natural order. */
static void run_backwards(void *context, size_t count, WorkItem *item, void *state)
{
    while (count > 0)
        item(state, --count, 0);
}

static void check_any_boundaries(Helper helper, size_t count)
{
    Query query = {helper, 1 + draw_below((int64_t)count + 2), draw_below(2),
                   helper >= TOP_K ? draw_below(2) : DIRECTION_ASCENDING};
    Record *rows = calloc(count + 1, sizeof *rows);
    Record *unsplit = calloc(count + 1, sizeof *rows);
    int64_t keys = 1 + draw_below((int64_t)count + 1);

    merge.key_words = helper != TOTALS;
    merge.workers = (Workers){(int)draw_below(4), run_backwards};
    for (size_t i = 0; i < count; i++) {
        int64_t key = helper == ORDERED ? (int64_t)i * keys / (int64_t)count : draw_below(keys);

        memcpy(rows[i], (Record){key - keys / 2, draw_below(1000), (int64_t)i, (int64_t)i},
               sizeof(Record));
    }
    memcpy(unsplit, rows, count * sizeof *rows);
    for (size_t first = 0, arms = 2 + draw_below(draw_below(2) ? 1 : MAX_PARTIALS - 1); arms;
         arms--) {
        size_t taken = arms == 1 ? count - first : (size_t)draw_below((int64_t)(count - first) + 1);
        size_t records = run_arm(query, rows + first, taken);

        for (size_t i = 0; helper == KEYED && i < records / 2; i++) {
            Record swapped;

            memcpy(swapped, rows[first + i], sizeof swapped);
            memcpy(rows[first + i], rows[first + records - 1 - i], sizeof swapped);
            memcpy(rows[first + records - 1 - i], swapped, sizeof swapped);
        }
        add_partial(rows[first], records);
        first += taken;
    }
    assert_true(merge_for(query));
    expect(*unsplit, run_arm(query, unsplit, count));
    free(rows);
    free(unsplit);
}

static void merged_equals_unsplit_at_any_boundaries(void **state)
{
    for (Helper helper = TOTALS; helper <= SORTED; helper++) {
        for (int round = 0; round < ROUNDS; round++)
            check_any_boundaries(helper, draw_below(round % 60 ? 100 : 60000));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(totals_add_and_are_then_finalized, begin, end),
        cmocka_unit_test_setup_teardown(ordered_groups_fold_the_boundary_group, begin, end),
        cmocka_unit_test_setup_teardown(ordered_groups_refuse_unsorted_input, begin, end),
        cmocka_unit_test_setup_teardown(ordered_groups_set_aside_whichever_are_fewer, begin, end),
        cmocka_unit_test_setup_teardown(keyed_groups_fold_in_arm_order_and_ascend, begin, end),
        cmocka_unit_test_setup_teardown(keyed_groups_with_one_hash_stay_apart, begin, end),
        cmocka_unit_test_setup_teardown(top_k_ranks_again_with_ties_to_the_earlier_arm, begin, end),
        cmocka_unit_test_setup_teardown(sorted_runs_put_the_earlier_range_first_on_ties, begin,
                                        end),
        cmocka_unit_test_setup_teardown(a_fault_in_a_fold_is_reported, begin, end),
        cmocka_unit_test_setup_teardown(a_stopped_merge_gives_no_result, begin, end),
        cmocka_unit_test_setup_teardown(merged_equals_unsplit_at_any_boundaries, begin, end),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
