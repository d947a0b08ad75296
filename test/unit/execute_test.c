/* execute_split, with arms of set speeds on a simulated clock. */
#include "split_fixture.h"

#include <math.h>

#include "split/execute.h"

#define MAX_CLAIMS 4096
#define STALLED 0.0
#define TOLERANCE 1e-6

/* Sums over the offsets of the rows: a row that is missed or counted twice changes them. */
typedef struct Totals {
    int64_t rows;
    int64_t sum;
    int64_t first;
    bool failed;
} Totals;

typedef struct Claim {
    RowSource rows;
    double done_at;
} Claim;

typedef struct TimedArm {
    SplitArm arm;
    double speed;   /* rows a second */
    double latency; /* from a claim until work on it can start */
    int64_t morsel;
    bool advised;
    bool cold; /* claims nothing, and never says so */
    int64_t max_rows;
    double stalls_at;
    double breaks_at;
    double fails_at;

    ArmInput input;
    int launches;
    int abandons;
    bool running;
    bool exhausted;
    Claim claims[MAX_CLAIMS];
    int claim_count;
    int done_count;
    int64_t claimed;
    Totals totals;
} TimedArm;

static double clock_seconds;
static TimedArm device;
static TimedArm host;
static TimedArm takeover;
static Totals combined;
static int combines;
static double combine_cost;
static MergeRule rule;
static SplitRequest request;

static void launch(SplitArm *arm, const ArmInput *input)
{
    TimedArm *timed = (TimedArm *)arm;

    timed->input = *input;
    timed->launches++;
    timed->running = true;
    timed->totals.first = INT64_MAX;
}

static int64_t rows_wanted(const TimedArm *arm)
{
    if (arm->advised && arm->input.shared)
        return claims_advise(arm->input.claims, arm->input.end, arm->totals.rows, arm->morsel);
    return arm->advised ? INT64_MAX : arm->done_count == arm->claim_count ? arm->morsel : 0;
}

/* Like the real arms, it works through a large claim a morsel at a time. */
static void claim(TimedArm *arm, int64_t wanted)
{
    wanted = wanted < arm->max_rows - arm->claimed ? wanted : arm->max_rows - arm->claimed;
    RowSource rows = claims_take(arm->input.claims, arm->input.end, wanted);

    arm->exhausted = row_source_len(rows) == 0;
    arm->claimed += row_source_len(rows);
    for (int64_t start = 0; start < row_source_len(rows); start += arm->morsel) {
        RowSource morsel = row_source_slice(rows, start, start + arm->morsel);
        double free_at = arm->claim_count ? arm->claims[arm->claim_count - 1].done_at : 0;
        double done_at = fmax(free_at, clock_seconds + arm->latency) +
                         (double)row_source_len(morsel) / arm->speed;

        assert_true(arm->claim_count < MAX_CLAIMS);
        arm->claims[arm->claim_count++] =
            (Claim){morsel, done_at > arm->stalls_at ? INFINITY : done_at};
    }
}

static ArmProgress advance(SplitArm *base)
{
    TimedArm *arm = (TimedArm *)base;

    assert_true(arm->running);
    if (clock_seconds >= arm->breaks_at)
        return ARM_BROKEN;
    for (; arm->done_count < arm->claim_count &&
           arm->claims[arm->done_count].done_at <= clock_seconds;
         arm->done_count++) {
        RowSource rows = arm->claims[arm->done_count].rows;

        arm->totals.rows += row_source_len(rows);
        arm->totals.sum += (rows.start + rows.stop - 1) * row_source_len(rows) / 2;
        arm->totals.first = rows.start < arm->totals.first ? rows.start : arm->totals.first;
    }
    arm->totals.failed = clock_seconds >= arm->fails_at;
    if (arm->totals.failed || (arm->exhausted && arm->done_count == arm->claim_count)) {
        arm->running = false;
        base->partial = &arm->totals;
        return ARM_DONE;
    }
    int64_t wanted = arm->cold || arm->exhausted ? 0 : rows_wanted(arm);

    if (wanted == 0)
        return ARM_WAITING;
    claim(arm, wanted);
    return ARM_BUSY;
}

static void abandon(SplitArm *base)
{
    TimedArm *arm = (TimedArm *)base;

    assert_true(arm->running);
    arm->running = false;
    arm->abandons++;
}

static double next_event(const TimedArm *arm)
{
    double done_at =
        arm->done_count < arm->claim_count ? arm->claims[arm->done_count].done_at : INFINITY;

    return arm->running ? fmin(done_at, fmin(arm->breaks_at, arm->fails_at)) : INFINITY;
}

static double read_clock(void *context)
{
    return clock_seconds;
}

static void pass_time(void *context, double seconds)
{
    double event = fmin(next_event(&device), fmin(next_event(&host), next_event(&takeover)));

    assert_true(seconds > 0);
    clock_seconds = fmin(event, nextafter(clock_seconds + seconds, INFINITY));
    assert_true(clock_seconds < 1e100); /* or it would wait for good */
}

static void *add_totals(void *context, void **partials, int count)
{
    const Totals *leading = partials[0];
    const Totals *tail = partials[1];

    assert_int_equal(count, 2);
    assert_int_equal(leading->first + leading->rows, tail->first);
    combines++;
    clock_seconds += combine_cost;
    combined = (Totals){leading->rows + tail->rows, leading->sum + tail->sum, leading->first};
    return &combined;
}

static bool totals_failed(const void *partial)
{
    return ((const Totals *)partial)->failed;
}

static void set_arm(TimedArm *arm, double speed, bool advised)
{
    *arm = (TimedArm){.arm = {.launch = launch, .advance = advance, .abandon = abandon},
                      .speed = speed,
                      .morsel = 10,
                      .advised = advised,
                      .max_rows = INT64_MAX,
                      .stalls_at = INFINITY,
                      .breaks_at = INFINITY,
                      .fails_at = INFINITY};
}

static void prepare(int64_t rows, double share, double device_speed, double host_speed)
{
    set_arm(&device, device_speed, true);
    set_arm(&host, host_speed, false);
    set_arm(&takeover, host_speed, false);
    clock_seconds = 0;
    combines = 0;
    combine_cost = 0;
    rule = (MergeRule){"totals", add_totals, ADDITIVE, totals_failed};
    request = (SplitRequest){.rows = row_range(1000, 1000 + rows),
                             .share = share,
                             .merge = &rule,
                             .device = &device.arm,
                             .host = &host.arm,
                             .takeover = &takeover.arm,
                             .environment = {read_clock, pass_time}};
}

static SplitExecution execute(void)
{
    SplitExecution execution;
    SplitError error;

    assert_true(execute_split(&request, &execution, &error));
    assert_false(device.running || host.running || takeover.running);
    return execution;
}

/* Also checks that the result is that of an unsplit run. */
static SplitExecution answer(void)
{
    SplitExecution execution = execute();
    const Totals *totals = execution.result;
    int64_t rows = row_source_len(request.rows);

    assert_false(totals->failed);
    assert_int_equal(totals->rows, rows);
    assert_int_equal(totals->sum, (request.rows.start + request.rows.stop - 1) * rows / 2);
    assert_int_equal(execution.device_rows + execution.host_rows, rows);
    return execution;
}

static SplitErrorCode refusal(void)
{
    SplitExecution execution;
    SplitError error;

    assert_false(execute_split(&request, &execution, &error));
    assert_false(device.running || host.running || takeover.running);
    return error.code;
}

static void assert_seconds(double actual, double expected)
{
    if (fabs(actual - expected) > TOLERANCE)
        fail_msg("%g seconds, not %g", actual, expected);
}

static void the_device_gets_the_leading_rows_and_the_host_the_tail(void **state)
{
    prepare(100, 0.3, 1, 1);
    SplitExecution execution = answer();

    assert_int_equal(execution.device_rows, 30);
    assert_int_equal(device.totals.first, 1000);
    assert_int_equal(host.totals.first, 1030);
    assert_int_equal(execution.device_granularity, 1);
    assert_int_equal(execution.takeover, TAKEOVER_NONE);
    assert_int_equal(combines, 1);
}

static void *take_three_seconds(void *context)
{
    assert_int_equal(device.launches + host.launches, 0);
    clock_seconds += 3;
    return NULL;
}

static void the_times_show_the_arms_in_flight_together(void **state)
{
    prepare(100, 0.4, 4, 2);
    request.materialize = take_three_seconds;
    combine_cost = 5;
    SplitExecution execution = answer();

    assert_seconds(execution.materialize_seconds, 3);
    assert_seconds(execution.device_seconds, 10);
    assert_seconds(execution.host_seconds, 30);
    assert_seconds(execution.overlap_seconds, 10);
    assert_seconds(execution.merge_seconds, 5);
    assert_seconds(execution.wall_seconds, 38);
}

static void an_arm_with_no_rows_is_not_launched(void **state)
{
    prepare(100, 0, 1, 1);
    SplitExecution execution = answer();

    assert_ptr_equal(execution.result, &host.totals);
    assert_int_equal(device.launches, 0);
    assert_seconds(execution.device_seconds + execution.overlap_seconds, 0);

    prepare(100, 1, 1, 1);
    execution = answer();
    assert_ptr_equal(execution.result, &device.totals);
    assert_int_equal(host.launches + takeover.launches, 0);
    assert_seconds(execution.host_seconds + execution.overlap_seconds, 0);
}

static void an_empty_table_answers_from_the_host(void **state)
{
    const double shares[] = {0, 0.5, 1, SHARE_UNPINNED};

    for (size_t i = 0; i < COUNT_OF(shares); i++) {
        prepare(0, shares[i], 1, 1);
        assert_ptr_equal(answer().result, &host.totals);
        assert_int_equal(device.launches, 0);
    }
}

static void without_a_device_the_host_takes_every_row(void **state)
{
    prepare(100, 0.7, 1, 1);
    request.device = NULL;
    assert_int_equal(answer().host_rows, 100);
}

static void a_pinned_share_snaps_to_the_devices_granularity(void **state)
{
    const struct {
        int64_t rows;
        double share;
        int64_t granularity;
        int64_t device_rows;
    } cases[] = {{100, 0.33, 8, 32}, {100, 0.37, 8, 40}, {80, 0.25, 8, 16}, {112, 0.25, 8, 32},
                 {100, 1, 8, 96},    {103, 1, 8, 96},    {7, 1, 8, 0},      {100, 0.03, 8, 0},
                 {96, 1, 8, 96},     {5, 0.5, 1, 2},     {7, 0.5, 0, 4},    {10, 7, 1, 10}};

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        prepare(cases[i].rows, cases[i].share, 1, 1);
        device.arm.row_granularity = cases[i].granularity;
        SplitExecution execution = answer();

        assert_int_equal(execution.device_rows, cases[i].device_rows);
        assert_int_equal(device.totals.rows, cases[i].device_rows);
        assert_int_equal(execution.device_granularity, cases[i].granularity > 1 ? 8 : 1);
    }
}

static void every_arm_gets_the_query_and_all_the_build_rows(void **state)
{
    RowSource build_rows = row_range(0, 7);
    const TimedArm *arms[] = {&device, &host, &takeover};

    prepare(100, 0.5, 1, 1);
    request.query = "query";
    request.build_rows = &build_rows;
    device.breaks_at = 1;
    answer();
    for (size_t i = 0; i < COUNT_OF(arms); i++) {
        assert_ptr_equal(arms[i]->input.query, request.query);
        assert_ptr_equal(arms[i]->input.build_rows, &build_rows);
    }
}

static void refusals_come_before_anything_runs(void **state)
{
    prepare(100, 0.5, 1, 1);
    request.materialize = take_three_seconds;
    request.aggregates = &(SplitAggregate){"middle", KIND_MEDIAN};
    request.aggregate_count = 1;
    assert_int_equal(refusal(), SPLIT_REFUSED_AGGREGATE);
    request.aggregate_count = 0;
    rule.refusal = "it is a window";
    assert_int_equal(refusal(), SPLIT_UNSPLITTABLE);
    assert_int_equal(device.launches + host.launches, 0);
    assert_seconds(clock_seconds, 0);
}

static void two_arms_need_a_combine_step(void **state)
{
    prepare(100, 0.5, 1, 1);
    rule.combine = NULL;
    assert_int_equal(refusal(), SPLIT_NO_COMBINE);
}

static void a_failed_partial_is_the_result_and_stops_the_other_arm(void **state)
{
    for (int pinned = 0; pinned < 2; pinned++) {
        for (int on_device = 0; on_device < 2; on_device++) {
            TimedArm *failing = on_device ? &device : &host;

            prepare(100, pinned ? 0.5 : SHARE_UNPINNED, 1, 1);
            failing->fails_at = 15;
            SplitExecution execution = execute();

            assert_ptr_equal(execution.result, &failing->totals);
            assert_seconds(execution.wall_seconds, 15);
            assert_int_equal((on_device ? host : device).abandons, 1);
        }
    }
}

static void *fail_to_materialize(void *context)
{
    return &combined;
}

static void a_failure_to_materialize_launches_no_arm(void **state)
{
    prepare(100, 0.5, 1, 1);
    request.materialize = fail_to_materialize;
    assert_ptr_equal(execute().result, &combined);
    assert_int_equal(device.launches + host.launches, 0);
}

static void the_takeover_arm_redoes_a_broken_devices_range(void **state)
{
    const double shares[] = {0.5, 1, SHARE_UNPINNED};

    for (size_t i = 0; i < COUNT_OF(shares); i++) {
        prepare(100, shares[i], 1, 1);
        device.breaks_at = 25;
        SplitExecution execution = answer();

        assert_int_equal(execution.takeover, TAKEOVER_DEVICE_BROKEN);
        assert_int_equal(execution.host_rows, 100);
        assert_int_equal(takeover.totals.rows, device.claimed);
        assert_int_equal(device.abandons, 1);
        assert_seconds(execution.host_seconds, 100);
    }
}

static void a_broken_arm_without_takeover_is_an_error(void **state)
{
    prepare(100, 0.5, 1, 1);
    device.breaks_at = 25;
    request.takeover = NULL;
    assert_int_equal(refusal(), SPLIT_ARM_BROKEN);
}

static void a_pinned_share_waits_for_a_slow_device(void **state)
{
    prepare(100, 0.5, 1, 1000);
    assert_int_equal(answer().device_rows, 50);
    assert_int_equal(takeover.launches, 0);
}

static void unpinned_arms_reach_nine_tenths_of_their_summed_speed(void **state)
{
    const double device_speeds[] = {0.1, 0.3, 1, 3, 10, 30};

    for (size_t i = 0; i < COUNT_OF(device_speeds); i++) {
        for (int64_t rows = 4000; rows <= 32000; rows += 997) {
            for (int latency = 0; latency <= 5; latency += 5) {
                prepare(rows, SHARE_UNPINNED, device_speeds[i], 1);
                device.latency = latency / fmax(1, device_speeds[i] / 10);
                SplitExecution execution = answer();
                double speed = (double)rows / execution.wall_seconds;

                if (speed < 0.9 * (device_speeds[i] + 1) || speed < fmax(device_speeds[i], 1) / 1.1)
                    fail_msg("%g rows a second with a device of %g, %d rows", speed,
                             device_speeds[i], (int)rows);
                assert_int_equal(device.totals.first, 1000);
            }
        }
    }
}

static void a_device_that_stalls_costs_under_a_tenth(void **state)
{
    const double device_speeds[] = {STALLED, 0.1, 1, 10};

    for (size_t i = 0; i < COUNT_OF(device_speeds); i++) {
        for (int stalls_at = 0; stalls_at <= 300; stalls_at += 50) {
            prepare(4000, SHARE_UNPINNED, device_speeds[i], 1);
            device.stalls_at = stalls_at;
            SplitExecution execution = answer();

            assert_true(execution.wall_seconds <= 1.1 * 4000);
            assert_int_equal(execution.takeover, TAKEOVER_DEVICE_SLOW);
            assert_int_equal(execution.device_rows, 0);
            assert_int_equal(device.abandons, 1);
        }
    }
}

static void a_slow_device_that_finishes_first_wins_the_race(void **state)
{
    prepare(100, SHARE_UNPINNED, 1, 1);
    device.latency = 88;
    SplitExecution execution = answer();

    assert_int_equal(takeover.launches, 1);
    assert_int_equal(takeover.abandons, 1);
    assert_int_equal(execution.takeover, TAKEOVER_NONE);
    assert_int_equal(execution.device_rows, 10);
    assert_seconds(execution.wall_seconds, 98);
}

static void a_device_that_claims_nothing_costs_nothing(void **state)
{
    for (int manner = 0; manner < 3; manner++) {
        prepare(100, SHARE_UNPINNED, 1, 1);
        device.cold = manner == 0;
        device.max_rows = 0;
        device.breaks_at = manner == 2 ? 0 : INFINITY;
        SplitExecution execution = answer();

        assert_ptr_equal(execution.result, &host.totals);
        assert_seconds(execution.wall_seconds, 100);
        assert_seconds(execution.device_seconds, 0);
        assert_int_equal(takeover.launches, 0);
        assert_int_equal(execution.takeover, TAKEOVER_NONE);
    }
}

static void a_device_may_stop_claiming_early(void **state)
{
    prepare(1000, SHARE_UNPINNED, 10, 1);
    device.max_rows = 250;
    assert_int_equal(answer().device_rows, 250);
}

static void every_row_counts_once_whatever_befalls_the_device(void **state)
{
    for (int round = 0; round < 2000; round++) {
        double share = draw_below(2) ? SHARE_UNPINNED : (double)draw_below(101) / 100;

        prepare(draw_below(300), share, (double)(1 + draw_below(100)) / 10, 1);
        device.morsel = 1 + draw_below(40);
        device.latency = (double)draw_below(30);
        device.arm.row_granularity = draw_below(9);
        if (draw_below(3) == 0)
            device.breaks_at = (double)draw_below(200);
        if (share < 0 && draw_below(3) == 0)
            device.stalls_at = (double)draw_below(200);
        answer();
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_device_gets_the_leading_rows_and_the_host_the_tail),
        cmocka_unit_test(the_times_show_the_arms_in_flight_together),
        cmocka_unit_test(an_arm_with_no_rows_is_not_launched),
        cmocka_unit_test(an_empty_table_answers_from_the_host),
        cmocka_unit_test(without_a_device_the_host_takes_every_row),
        cmocka_unit_test(a_pinned_share_snaps_to_the_devices_granularity),
        cmocka_unit_test(every_arm_gets_the_query_and_all_the_build_rows),
        cmocka_unit_test(refusals_come_before_anything_runs),
        cmocka_unit_test(two_arms_need_a_combine_step),
        cmocka_unit_test(a_failed_partial_is_the_result_and_stops_the_other_arm),
        cmocka_unit_test(a_failure_to_materialize_launches_no_arm),
        cmocka_unit_test(the_takeover_arm_redoes_a_broken_devices_range),
        cmocka_unit_test(a_broken_arm_without_takeover_is_an_error),
        cmocka_unit_test(a_pinned_share_waits_for_a_slow_device),
        cmocka_unit_test(unpinned_arms_reach_nine_tenths_of_their_summed_speed),
        cmocka_unit_test(a_device_that_stalls_costs_under_a_tenth),
        cmocka_unit_test(a_slow_device_that_finishes_first_wins_the_race),
        cmocka_unit_test(a_device_that_claims_nothing_costs_nothing),
        cmocka_unit_test(a_device_may_stop_claiming_early),
        cmocka_unit_test(every_row_counts_once_whatever_befalls_the_device),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
