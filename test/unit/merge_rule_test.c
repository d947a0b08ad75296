/* Merge rules and check_split. */
#include "split_fixture.h"

#include "split/merge_rule.h"

static void *join_words(void *joined, void **partials, int count)
{
    char *end = joined;

    for (int i = 0; i < count; i++)
        end = stpcpy(end, partials[i]);
    return joined;
}

static bool starts_with_bang(const void *partial)
{
    return *(const char *)partial == '!';
}

static void assert_mentions(const SplitError *error, const char *text)
{
    if (!strstr(error->message, text))
        fail_msg("\"%s\" lacks \"%s\"", error->message, text);
}

static bool accepts(KindSet mergeable, AggregateKind kind, SplitError *error)
{
    MergeRule rule = {.terminal = "keyed groups", .mergeable = mergeable};

    return check_split(&rule, &(SplitAggregate){"price", kind}, 1, error);
}

static void combine_gets_the_partials_in_arm_order(void **state)
{
    char joined[16];
    MergeRule rule = {"words", join_words, .context = joined};
    void *merged;
    SplitError error;

    assert_true(merge_rule_merge(&rule, (void *[]){"lead", "tail"}, 2, &merged, &error));
    assert_string_equal(merged, "leadtail");
}

static void a_single_partial_is_returned_without_combining(void **state)
{
    void *only = "only";
    void *merged;
    SplitError error;

    assert_true(merge_rule_merge(&(MergeRule){"words", join_words}, &only, 1, &merged, &error));
    assert_ptr_equal(merged, only);
}

static void the_first_failed_partial_is_the_result(void **state)
{
    MergeRule rule = {"words", join_words, .failed = starts_with_bang};
    void *merged;
    SplitError error;

    assert_true(merge_rule_merge(&rule, (void *[]){"fine", "!one", "!two"}, 3, &merged, &error));
    assert_string_equal(merged, "!one");
}

static void a_rule_with_no_combine_step_cannot_merge(void **state)
{
    void *merged;
    SplitError error;

    assert_false(merge_rule_merge(&(MergeRule){"words"}, (void *[]){"a", "b"}, 2, &merged, &error));
    assert_int_equal(error.code, SPLIT_NO_COMBINE);
    assert_mentions(&error, "words");
}

static void a_rule_with_a_refusal_cannot_be_split_at_all(void **state)
{
    MergeRule rule = {"windows", join_words, ADDITIVE, .refusal = "frames cross the boundary"};
    void *merged;
    SplitError error;

    assert_false(check_split(&rule, NULL, 0, &error));
    assert_int_equal(error.code, SPLIT_UNSPLITTABLE);
    assert_mentions(&error, "windows");
    assert_mentions(&error, "frames cross the boundary");
    assert_false(merge_rule_merge(&rule, (void *[]){"a", "b"}, 2, &merged, &error));
    assert_int_equal(error.code, SPLIT_UNSPLITTABLE);
}

static void a_rule_refuses_every_kind_that_it_does_not_list(void **state)
{
    for (AggregateKind kind = 0; kind <= KIND_OTHER; kind++) {
        SplitError error;

        assert_true(accepts(KIND_SET(kind), kind, &error));
        assert_false(accepts(0, kind, &error));
        assert_false(accepts(~KIND_SET(kind), kind, &error));
        assert_int_equal(error.code, SPLIT_REFUSED_AGGREGATE);
        assert_mentions(&error, "\"price\"");
        assert_mentions(&error, aggregate_kind_name(kind));
        assert_mentions(&error, "keyed groups");
    }
}

static void assert_set_holds(KindSet set, const char *names)
{
    char accepted[128] = "";
    char *end = accepted;
    SplitError error;

    for (AggregateKind kind = 0; kind <= KIND_OTHER; kind++) {
        if (accepts(set, kind, &error))
            end = stpcpy(stpcpy(end, " "), aggregate_kind_name(kind));
    }
    assert_string_equal(accepted + 1, names);
}

static void the_three_sets_hold_their_kinds(void **state)
{
    assert_set_holds(ADDITIVE, "sum count");
    assert_set_holds(DEFERRED_MEAN, "mean");
    assert_set_holds(BOUNDARY_STATS, "min max first last");
}

static void five_kinds_have_reasons_of_their_own(void **state)
{
    const AggregateKind kinds[] = {KIND_MEAN, KIND_N_UNIQUE, KIND_MEDIAN,
                                   KIND_STD,  KIND_VAR,      KIND_OTHER};
    SplitError errors[COUNT_OF(kinds)];

    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        assert_false(accepts(ADDITIVE, kinds[i], &errors[i]));
        for (size_t j = 0; j < i; j++)
            assert_string_not_equal(strchr(errors[i].message, ':'), strchr(errors[j].message, ':'));
    }
}

static void the_refusal_names_the_first_refused_output(void **state)
{
    const SplitAggregate aggregates[] = {
        {"fine", KIND_SUM}, {"100%s", KIND_OTHER, "string_agg"}, {"later", KIND_MEDIAN}};
    MergeRule rule = {.terminal = "totals", .mergeable = ADDITIVE};
    SplitError error;

    assert_true(check_split(&rule, aggregates, 1, &error));
    assert_false(check_split(&rule, aggregates, 3, &error));
    assert_mentions(&error, "\"100%s\" (string_agg)");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(combine_gets_the_partials_in_arm_order),
        cmocka_unit_test(a_single_partial_is_returned_without_combining),
        cmocka_unit_test(the_first_failed_partial_is_the_result),
        cmocka_unit_test(a_rule_with_no_combine_step_cannot_merge),
        cmocka_unit_test(a_rule_with_a_refusal_cannot_be_split_at_all),
        cmocka_unit_test(a_rule_refuses_every_kind_that_it_does_not_list),
        cmocka_unit_test(the_three_sets_hold_their_kinds),
        cmocka_unit_test(five_kinds_have_reasons_of_their_own),
        cmocka_unit_test(the_refusal_names_the_first_refused_output),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
