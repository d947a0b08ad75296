/* Budgets, their parts, and the pool from which they borrow. */
#include "split_fixture.h"

#define MEGABYTE ((size_t)1 << 20)
#define OWN_BYTES (MEGABYTE / 2)
#define POOL_BYTES (4 * MEGABYTE)

static atomic_size_t lent;
static Memory *budget;

static Memory *create_borrower(void)
{
    return memory_create_budget(OWN_BYTES, (MemoryPool){&lent, POOL_BYTES});
}

static int begin(void **state)
{
    lent = 0;
    budget = create_borrower();
    return 0;
}

/* Whatever a test leaves allocated, the pool gets it back. */
static int end(void **state)
{
    memory_destroy(budget);
    assert_int_equal(lent, 0);
    return 0;
}

static void an_overdrawn_budget_still_allocates(void **state)
{
    Memory *alone = memory_create_budget(1000, (MemoryPool){0});
    void *block = memory_alloc(alone, 5000);

    assert_non_null(block);
    assert_int_equal(memory_used(alone), 5000);
    assert_int_equal(memory_available(alone), 0);
    memory_free(alone, block);
    memory_repay(alone);
    destroy_emptied(alone, 1000);
}

static void only_what_passes_its_own_bytes_is_borrowed(void **state)
{
    assert_non_null(memory_alloc(budget, OWN_BYTES));
    assert_int_equal(lent, 0);
    assert_int_equal(memory_available(budget), POOL_BYTES);
    assert_non_null(memory_alloc(budget, 1));
    assert_in_range(lent, 1, MEGABYTE);
    assert_int_equal(memory_available(budget), POOL_BYTES - 1);
}

static void the_pool_lends_no_more_than_it_has(void **state)
{
    assert_non_null(memory_alloc(budget, 2 * POOL_BYTES));
    assert_int_equal(lent, POOL_BYTES);
    assert_int_equal(memory_available(budget), 0);
}

static void repaying_keeps_what_is_in_use(void **state)
{
    void *kept = memory_alloc(budget, OWN_BYTES + 1000);

    memory_free(budget, memory_alloc(budget, 2 * MEGABYTE));
    assert_true(lent > 2 * MEGABYTE);
    memory_repay(budget);
    assert_int_equal(lent, 1000);
    memory_free(budget, kept);
    memory_repay(budget);
    assert_int_equal(lent, 0);
}

static void one_budgets_loan_is_lacking_for_another(void **state)
{
    Memory *other = create_borrower();

    assert_non_null(memory_alloc(other, OWN_BYTES + 3 * MEGABYTE));
    assert_int_equal(memory_available(budget), OWN_BYTES + MEGABYTE);
    memory_destroy(other);
    assert_int_equal(memory_available(budget), OWN_BYTES + POOL_BYTES);
}

/* A reload may make the pool smaller than what is lent. */
static void a_shrunken_pool_lends_nothing(void **state)
{
    Memory *later = memory_create_budget(OWN_BYTES, (MemoryPool){&lent, MEGABYTE});

    assert_non_null(memory_alloc(budget, OWN_BYTES + 2 * MEGABYTE));
    assert_int_equal(memory_available(later), OWN_BYTES);
    assert_non_null(memory_alloc(later, MEGABYTE));
    assert_int_equal(lent, 2 * MEGABYTE);
    memory_destroy(later);
}

static void parts_count_against_their_budget(void **state)
{
    Memory *first = memory_create_part(budget);
    Memory *second = memory_create_part(budget);

    assert_non_null(memory_grow(first, memory_alloc(first, 10), 100));
    assert_non_null(memory_alloc(second, MEGABYTE));
    assert_int_equal(memory_used(first), 100);
    assert_int_equal(memory_used(budget), MEGABYTE + 100);
    assert_int_equal(memory_available(first), memory_available(budget));
    assert_true(lent >= MEGABYTE + 100 - OWN_BYTES);
    memory_reset(second);
    assert_int_equal(memory_used(budget), 100);
    memory_destroy(first);
    assert_int_equal(memory_used(budget), 0);
    assert_int_equal(memory_take_peak(budget), MEGABYTE + 100);
    assert_int_equal(memory_peak(budget), 0);
    /* This part is left for the budget to destroy. */
    assert_non_null(memory_alloc(second, MEGABYTE));
}

static atomic_bool was_overlent;

static void borrow_through_a_part(void *budgets, size_t index, int thread)
{
    Memory *part = memory_create_part(((Memory **)budgets)[index % 2]);

    memory_alloc(part, 1 + index * 7919 % (3 * MEGABYTE));
    if (lent > POOL_BYTES)
        was_overlent = true;
    memory_destroy(part);
}

static void threads_of_two_budgets_share_the_pool(void **state)
{
    static Memory *budgets[2];
    Team *team = team_create(3, patient_leader());

    budgets[0] = budget;
    budgets[1] = create_borrower();
    team_for_each(team, 1000, borrow_through_a_part, (void *)budgets);
    team_destroy(team);
    assert_false(was_overlent);
    assert_true(lent > 0);
    for (size_t i = 0; i < COUNT_OF(budgets); i++) {
        assert_int_equal(memory_used(budgets[i]), 0);
        memory_repay(budgets[i]);
    }
    assert_int_equal(lent, 0);
    memory_destroy(budgets[1]);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, begin, end)

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(an_overdrawn_budget_still_allocates),
                                       TEST(only_what_passes_its_own_bytes_is_borrowed),
                                       TEST(the_pool_lends_no_more_than_it_has),
                                       TEST(repaying_keeps_what_is_in_use),
                                       TEST(one_budgets_loan_is_lacking_for_another),
                                       TEST(a_shrunken_pool_lends_nothing),
                                       TEST(parts_count_against_their_budget),
                                       TEST(threads_of_two_budgets_share_the_pool)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
