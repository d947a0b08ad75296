/* Row sources, and the claims that arms make on them. */
#include "split_fixture.h"

#include "split/claims.h"

static const int LETTERS[] = {'a', 'b', 'c', 'd', 'e', 'f'};

static void assert_offsets(RowSource source, int64_t start, int64_t stop)
{
    assert_int_equal(source.start, start);
    assert_int_equal(source.stop, stop);
    assert_int_equal(row_source_len(source), stop - start);
}

static const int *values_of(RowSource source)
{
    const void *values = NULL;
    SplitError error;

    assert_true(row_source_values(source, &values, &error));
    return values;
}

static void a_range_is_two_offsets_whatever_its_length(void **state)
{
    assert_offsets(row_range(3, INT64_MAX), 3, INT64_MAX);
    assert_offsets(row_range(5, 2), 5, 5);
}

static void a_batch_wraps_its_values(void **state)
{
    RowSource batch = row_batch(LETTERS, sizeof *LETTERS, 6);

    assert_offsets(batch, 0, 6);
    assert_ptr_equal(values_of(batch), LETTERS);
}

static void slices_take_relative_indices_and_keep_absolute_offsets(void **state)
{
    RowSource range = row_source_slice(row_source_slice(row_range(100, 200), 10, 50), 5, 7);
    RowSource batch =
        row_source_slice(row_source_slice(row_batch(LETTERS, sizeof *LETTERS, 6), 2, 6), 1, 3);

    assert_offsets(range, 115, 117);
    assert_int_equal(range.kind, ROW_RANGE);
    assert_offsets(batch, 3, 5);
    assert_ptr_equal(values_of(batch), &LETTERS[3]);
}

static void slices_stay_within_their_source(void **state)
{
    assert_offsets(row_source_slice(row_range(10, 20), -5, INT64_MAX), 10, 20);
    assert_offsets(row_source_slice(row_range(10, 20), 15, 30), 20, 20);
    assert_offsets(row_source_slice(row_range(10, 20), 7, 3), 17, 17);
}

static void a_range_refuses_to_give_values(void **state)
{
    const void *values = NULL;
    SplitError error;

    assert_false(row_source_values(row_range(4, 9), &values, &error));
    assert_int_equal(error.code, SPLIT_RANGE_HAS_NO_VALUES);
    assert_non_null(strstr(error.message, "from 4 to 9"));
}

static void a_source_passes_through_and_a_sequence_is_wrapped_in_place(void **state)
{
    Memory *none = memory_create(0);
    RowSource range = row_range(7, 9);
    Rows sequence = {.sequence = LETTERS, .count = 6, .value_size = sizeof *LETTERS};
    RowSource source;
    SplitError error;

    assert_true(as_row_source(&(Rows){.source = &range}, none, &source, &error));
    assert_offsets(source, 7, 9);
    assert_int_equal(source.kind, ROW_RANGE);
    assert_true(as_row_source(&sequence, none, &source, &error));
    assert_offsets(source, 0, 6);
    assert_ptr_equal(values_of(source), LETTERS);
    memory_destroy(none);
}

static bool count_down(void *left, void *value)
{
    *(int *)value = *(int *)left;
    return (*(int *)left)-- > 0;
}

static void an_iterator_is_drained(void **state)
{
    Memory *memory = memory_create(AMPLE_MEMORY);

    for (int count = 0; count <= 300; count++) {
        int left = count;
        Rows rows = {.next = count_down, .iterator = &left, .value_size = sizeof(int)};
        RowSource source;
        SplitError error;

        assert_true(as_row_source(&rows, memory, &source, &error));
        assert_offsets(source, 0, count);
        for (int i = 0; i < count; i++)
            assert_int_equal(values_of(source)[i], count - i);
    }
    memory_destroy(memory);
}

static void draining_stays_within_its_memory(void **state)
{
    Memory *memory = memory_create(1000);
    int left = 1000;
    Rows rows = {.next = count_down, .iterator = &left, .value_size = sizeof(int)};
    RowSource source;
    SplitError error;

    assert_false(as_row_source(&rows, memory, &source, &error));
    assert_int_equal(error.code, SPLIT_OUT_OF_MEMORY);
    destroy_emptied(memory, 1000);
}

static void claims_from_both_ends_meet(void **state)
{
    Claims claims = claims_over(row_range(10, 20));

    assert_offsets(claims_take(&claims, CLAIM_FRONT, 3), 10, 13);
    assert_offsets(claims_take(&claims, CLAIM_BACK, 4), 16, 20);
    assert_offsets(claims_take(&claims, CLAIM_BACK, INT64_MAX), 13, 16);
    assert_int_equal(row_source_len(claims_take(&claims, CLAIM_FRONT, 1)), 0);
    assert_int_equal(row_source_len(claims_take(&claims, CLAIM_BACK, 1)), 0);
}

static void a_claim_on_a_batch_carries_its_values(void **state)
{
    Claims claims = claims_over(row_batch(LETTERS, sizeof *LETTERS, 6));

    assert_ptr_equal(values_of(claims_take(&claims, CLAIM_BACK, 2)), &LETTERS[4]);
}

static void advice_follows_an_arms_speed(void **state)
{
    Claims untouched = claims_over(row_range(0, 10000));
    Claims fast_front = {row_range(0, 10000), 1000, 9900};
    Claims slow_front = {row_range(0, 10000), 100, 9000};
    Claims nearly_met = {row_range(0, 10000), 100, 120};
    Claims met = {row_range(0, 10000), 100, 100};

    assert_int_equal(claims_advise(&untouched, CLAIM_FRONT, 0, 10), 10);
    assert_int_equal(claims_advise(&slow_front, CLAIM_FRONT, 0, 10), 0);
    assert_in_range(claims_advise(&fast_front, CLAIM_FRONT, 1000, 10), 2000, 8000);
    assert_in_range(claims_advise(&slow_front, CLAIM_FRONT, 100, 10), 10, 800);
    assert_int_equal(claims_advise(&nearly_met, CLAIM_FRONT, 100, 10), 0);
    assert_int_equal(claims_advise(&nearly_met, CLAIM_BACK, 9880, 10), 10);
    assert_int_equal(claims_advise(&met, CLAIM_FRONT, 100, 10), 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_range_is_two_offsets_whatever_its_length),
        cmocka_unit_test(a_batch_wraps_its_values),
        cmocka_unit_test(slices_take_relative_indices_and_keep_absolute_offsets),
        cmocka_unit_test(slices_stay_within_their_source),
        cmocka_unit_test(a_range_refuses_to_give_values),
        cmocka_unit_test(a_source_passes_through_and_a_sequence_is_wrapped_in_place),
        cmocka_unit_test(an_iterator_is_drained),
        cmocka_unit_test(draining_stays_within_its_memory),
        cmocka_unit_test(claims_from_both_ends_meet),
        cmocka_unit_test(a_claim_on_a_batch_carries_its_values),
        cmocka_unit_test(advice_follows_an_arms_speed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
