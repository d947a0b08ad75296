/* No collector is lent twice, and no more are used than the pool has grown to. */
#include "host/collector_pool.h"

#include <sched.h>

#include "split_fixture.h"

#define THREADS (MIN_COLLECTORS + 8)
#define GROWN (MIN_COLLECTORS + 3)
#define MORSELS 2000

typedef struct Lending {
    CollectorPool pool;
    atomic_bool is_lent[THREADS];
    atomic_int holders[THREADS];
    atomic_int mistakes;
} Lending;

static void run_morsel(void *context, size_t index, int thread)
{
    Lending *lending = context;
    int collector = collector_pool_take(&lending->pool, thread);

    lending->mistakes += lending->holders[collector]++ > 0 || collector >= lending->pool.size ||
                         (collector == 0) != (thread == 0);
    if (index == MORSELS / 2)
        collector_pool_grow(&lending->pool, GROWN);
    sched_yield();
    lending->holders[collector]--;
    collector_pool_return(&lending->pool, collector);
}

static void threads_take_turns(void **state)
{
    static Lending lending;
    Team *team = team_create(THREADS - 1, patient_leader());

    collector_pool_start(&lending.pool, THREADS, lending.is_lent);
    team_for_each(team, MORSELS, run_morsel, &lending);
    assert_int_equal(lending.mistakes, 0);
    assert_int_equal(lending.pool.size, GROWN);
    collector_pool_end(&lending.pool);
    team_destroy(team);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(threads_take_turns)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
