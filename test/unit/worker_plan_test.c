/* The choice of parallel workers for a scan. */
#include "split_fixture.h"

#include "split/worker_plan.h"

#define LAUNCH 0.004

/* A million pages of narrow rows, and a costly expression over a few thousand. */
static const ScanWork pinning = {0.4, 0.9, 0.1, 0.8, LAUNCH};
static const ScanWork computing = {1, 0.01, 0.001, 0.002, LAUNCH};

static void plans_keep_within_both_limits(void **state)
{
    for (int threads = 1; threads <= 64; threads++) {
        for (int limit = 0; limit <= 10; limit++) {
            WorkerPlan plans[] = {plan_workers(pinning, threads, limit),
                                  plan_workers(computing, threads, limit)};

            for (int i = 0; i < 2; i++) {
                assert_in_range(plans[i].workers, 0, limit);
                assert_in_range(plans[i].workers * plans[i].threads, plans[i].workers, threads - 1);
            }
        }
    }
}

static void a_costly_expression_gets_a_process_for_each_core(void **state)
{
    assert_int_equal(plan_workers(computing, 2, 8).workers, 1);
    assert_int_equal(plan_workers(computing, 8, 8).workers, 7);
    assert_int_equal(plan_workers(computing, 16, 2).workers, 2);
}

static void pinning_gets_workers_only_once_threads_would_idle(void **state)
{
    WorkerPlan many_cores = plan_workers(pinning, 16, 4);

    assert_int_equal(plan_workers(pinning, 2, 4).workers, 0);
    assert_int_equal(plan_workers(pinning, 4, 4).workers, 0);
    assert_int_equal(many_cores.workers, 4);
    assert_true(many_cores.threads > 1);
}

static void short_scans_and_slow_programs_get_none(void **state)
{
    assert_int_equal(plan_workers((ScanWork){LAUNCH, 0, 0, 0, LAUNCH}, 16, 8).workers, 0);
    assert_int_equal(plan_workers((ScanWork){0.4, 0.9, 10, 0.8, LAUNCH}, 16, 8).workers, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(plans_keep_within_both_limits),
        cmocka_unit_test(a_costly_expression_gets_a_process_for_each_core),
        cmocka_unit_test(pinning_gets_workers_only_once_threads_would_idle),
        cmocka_unit_test(short_scans_and_slow_programs_get_none),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
