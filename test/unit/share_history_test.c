/* The share that a pipeline learns, against arms of set speeds. */
#include "split_fixture.h"

#include <math.h>

#include "split/share_history.h"

#define ROWS 1000000

typedef struct Machine {
    double device_speed; /* the host's is 1 */
    double latency;
    double merge_seconds_per_row;
    int64_t resident_rows;
} Machine;

/* Returns the run's time. The first run of a pipeline splits evenly. */
static double run(uint64_t pipeline, Machine machine)
{
    ShareAdvice advice = share_history_advise(pipeline);
    int64_t rows = (int64_t)fmin((advice.share ? advice.share : 0.5) * ROWS, ROWS - 1);
    SplitOutcome outcome = {.device_rows =
                                rows < machine.resident_rows ? rows : machine.resident_rows,
                            .resident_rows = machine.resident_rows};

    if (advice.skips_device)
        return ROWS;
    outcome.host_rows = ROWS - outcome.device_rows;
    outcome.device_seconds = machine.latency + (double)outcome.device_rows / machine.device_speed;
    outcome.host_seconds = (double)outcome.host_rows;
    outcome.merge_seconds = machine.merge_seconds_per_row * (double)outcome.host_rows;
    outcome.wall_seconds =
        fmax(outcome.device_seconds, outcome.host_seconds) + outcome.merge_seconds;
    outcome.is_taken_over = outcome.wall_seconds > 1.04 * ROWS;
    share_history_note(pipeline, outcome);
    return fmin(outcome.wall_seconds, 1.04 * ROWS);
}

static void a_few_runs_reach_nine_tenths_of_the_summed_speed(void **state)
{
    const double speeds[] = {0.7, 1, 5, 30, 200};

    for (size_t i = 0; i < COUNT_OF(speeds); i++) {
        Machine machine = {speeds[i], 0.1 * ROWS / speeds[i], 0, ROWS};
        double summed_speed = 1 + ROWS / (machine.latency + ROWS / speeds[i]);

        for (int turn = 0; turn < 3; turn++)
            run(1 + i, machine);
        assert_true(ROWS / run(1 + i, machine) >= 0.9 * summed_speed);
        assert_true(share_history_advise(1 + i).is_resident);
    }
}

static void the_device_takes_the_rows_that_would_not_repay_their_merge(void **state)
{
    run(10, (Machine){20, 0, 0.1, ROWS});
    assert_true(share_history_advise(10).share == 1);
}

static void a_share_beyond_the_resident_rows_is_not_taken_on_trust(void **state)
{
    run(11, (Machine){20, 0, 0, ROWS / 3});
    assert_true(share_history_advise(11).share > 0.9);
    assert_false(share_history_advise(11).is_resident);
}

static void a_device_that_keeps_losing_is_seldom_tried_and_comes_back(void **state)
{
    double total = 0;
    int turns = 0;

    for (int turn = 0; turn < 200; turn++)
        total += run(12, (Machine){0.01, 0, 0, ROWS});
    assert_true(total < 1.005 * 200 * ROWS);
    while (run(12, (Machine){20, 0, 0, ROWS}) >= ROWS)
        assert_true(++turns < 64);
    assert_true(share_history_advise(12).share > 0.9);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_few_runs_reach_nine_tenths_of_the_summed_speed),
        cmocka_unit_test(the_device_takes_the_rows_that_would_not_repay_their_merge),
        cmocka_unit_test(a_share_beyond_the_resident_rows_is_not_taken_on_trust),
        cmocka_unit_test(a_device_that_keeps_losing_is_seldom_tried_and_comes_back),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
