/*
 * The driver of split execution: an event loop that polls the arms, with a CPU takeover for a
 * device that fails or lags. The takeover arm redoes the device's rows, and whichever of the two
 * finishes first supplies the partial.
 *
 * The device's partial is used whole or not at all. The takeover starts only once the host has
 * finished its own rows, when the device's range can no longer grow. So the partials that are
 * merged always cover each row exactly once.
 */
#include "split/execute.h"

#include <assert.h>
#include <math.h>

/*
 * The grace period before a takeover: how long the host, having run out of rows, waits for the
 * device, as a fraction of the time that it would have needed for all rows alone. With a stalled
 * device, this is all that the query loses.
 */
#define GRACE_PART 0.04
/* A host that has had few rows has spent most of its time starting, so that time is stretched no
 * more. */
#define MAX_EXTRAPOLATION 8

typedef enum ArmState {
    IDLE,
    RUNNING,
    FINISHED,
    DROPPED /* broken or abandoned */
} ArmState;

typedef struct ArmRun {
    SplitArm *arm;
    ArmState state;
    Claims claims; /* unless it shares the host's */
    ArmInput input;
    double started;
    double ended;
} ArmRun;

typedef struct Driver {
    const SplitRequest *request;
    ArmRun device;
    ArmRun host;
    ArmRun takeover;
    Takeover cause;
    ArmRun *failed; /* the arm with a failed partial */
} Driver;

static double now(const Driver *driver)
{
    const SplitEnvironment *environment = &driver->request->environment;

    return environment->now(environment->context);
}

static int64_t claimed(const ArmRun *run)
{
    const Claims *claims = run->input.claims;

    if (run->state == IDLE)
        return 0;
    if (!run->input.shared)
        return row_source_len(claims->rows);
    return run->input.end == CLAIM_FRONT ? claims->front - claims->rows.start
                                         : claims->rows.stop - claims->back;
}

static void launch(Driver *driver, ArmRun *run, Claims *claims, ClaimEnd end, bool shared)
{
    assert(run->state == IDLE);
    run->input =
        (ArmInput){driver->request->query, claims, end, shared, driver->request->build_rows};
    run->state = RUNNING;
    run->started = now(driver);
    run->arm->launch(run->arm, &run->input);
}

static void launch_alone(Driver *driver, ArmRun *run, int64_t start, int64_t stop)
{
    run->claims = claims_over(row_source_slice(driver->request->rows, start, stop));
    launch(driver, run, &run->claims, CLAIM_FRONT, false);
}

static void abandon(Driver *driver, ArmRun *run)
{
    if (run->state != RUNNING)
        return;
    run->state = DROPPED;
    run->ended = now(driver);
    run->arm->abandon(run->arm);
}

/* Rounds the device's rows to the nearest multiple of `granularity` (ties to even) that fits. */
static int64_t pinned_boundary(int64_t rows, double share, int64_t granularity)
{
    double multiples = nearbyint(share * (double)rows / (double)granularity);
    int64_t whole = rows / granularity;

    return (multiples < (double)whole ? (int64_t)multiples : whole) * granularity;
}

/* Returns the granularity that the boundary was snapped to. */
static int64_t launch_arms(Driver *driver)
{
    const SplitRequest *request = driver->request;
    int64_t rows = row_source_len(request->rows);
    bool pinned = request->device && request->share >= 0;

    if (request->device && !pinned && rows > 0) {
        driver->host.claims = claims_over(request->rows);
        launch(driver, &driver->device, &driver->host.claims, CLAIM_FRONT, true);
        launch(driver, &driver->host, &driver->host.claims, CLAIM_BACK, true);
        return 1;
    }
    int64_t granularity =
        pinned && request->device->row_granularity > 1 ? request->device->row_granularity : 1;
    int64_t boundary = pinned ? pinned_boundary(rows, request->share, granularity) : 0;

    if (boundary > 0)
        launch_alone(driver, &driver->device, 0, boundary);
    if (boundary < rows || rows == 0)
        launch_alone(driver, &driver->host, boundary, rows);
    return granularity;
}

/* Polls one arm, and returns whether it made progress. */
static bool advance(Driver *driver, ArmRun *run)
{
    const MergeRule *rule = driver->request->merge;

    if (run->state != RUNNING || driver->failed)
        return false;
    ArmProgress progress = run->arm->advance(run->arm);

    if (progress == ARM_BROKEN)
        abandon(driver, run);
    if (progress == ARM_DONE) {
        run->state = FINISHED;
        run->ended = now(driver);
        /* A device that took no rows need not have a partial. */
        if ((run != &driver->device || claimed(run) > 0) && rule->failed &&
            rule->failed(run->arm->partial))
            driver->failed = run;
    }
    return progress != ARM_WAITING;
}

/* Waiting longer than it would take to redo the device's rows is never worth it. */
static double grace_seconds(const Driver *driver)
{
    double host_rows = fmax((double)claimed(&driver->host), 1);
    double row_seconds = (driver->host.ended - driver->host.started) / host_rows;
    double all_rows =
        fmin((double)row_source_len(driver->request->rows), MAX_EXTRAPOLATION * host_rows);

    return row_seconds * fmin(GRACE_PART * all_rows, (double)claimed(&driver->device));
}

/* Launches the takeover arm if it is due. Returns how long the driver may wait for the arms. */
static double consider_takeover(Driver *driver)
{
    bool broken = driver->device.state == DROPPED;

    if (driver->host.state == RUNNING || driver->takeover.state != IDLE || !driver->takeover.arm)
        return INFINITY;
    if (!broken) {
        if (!driver->device.input.shared)
            return INFINITY;
        double remaining = driver->host.ended + grace_seconds(driver) - now(driver);

        if (remaining > 0)
            return remaining;
    }
    driver->cause = broken ? TAKEOVER_DEVICE_BROKEN : TAKEOVER_DEVICE_SLOW;
    launch_alone(driver, &driver->takeover, 0, claimed(&driver->device));
    return 0;
}

static bool leading_rows_done(const Driver *driver)
{
    return claimed(&driver->device) == 0 || driver->device.state == FINISHED ||
           driver->takeover.state == FINISHED;
}

static bool rows_lost(const Driver *driver)
{
    bool no_takeover = !driver->takeover.arm || driver->takeover.state == DROPPED;

    return driver->host.state == DROPPED ||
           (driver->device.state == DROPPED && no_takeover && !leading_rows_done(driver));
}

/* The event loop. Returns false if some rows have no arm left to process them. */
static bool drive(Driver *driver)
{
    const SplitEnvironment *environment = &driver->request->environment;

    for (;;) {
        bool busy = advance(driver, &driver->device);

        busy |= advance(driver, &driver->host);
        if (driver->device.state != FINISHED)
            busy |= advance(driver, &driver->takeover);
        if (driver->failed)
            return true;
        if (rows_lost(driver))
            return false;
        if (driver->host.state != RUNNING && leading_rows_done(driver))
            return true;
        double patience = consider_takeover(driver);

        if (!busy && patience > 0)
            environment->wait(environment->context, patience);
    }
}

static void report_arms(const Driver *driver, SplitExecution *execution)
{
    const ArmRun *device = &driver->device;
    const ArmRun *host = &driver->host;
    const ArmRun *takeover = &driver->takeover;
    bool taken_over = takeover->state == FINISHED;
    double host_started = host->state == IDLE ? takeover->started : host->started;
    double host_ended = taken_over ? takeover->ended : host->ended;

    execution->takeover = taken_over ? driver->cause : TAKEOVER_NONE;
    execution->device_rows = taken_over ? 0 : claimed(device);
    execution->host_rows = claimed(host) + (taken_over ? claimed(takeover) : 0);
    if (host->state != IDLE || taken_over)
        execution->host_seconds = host_ended - host_started;
    if (claimed(device) == 0)
        return;
    execution->device_seconds = device->ended - device->started;
    if (execution->host_seconds > 0)
        execution->overlap_seconds =
            fmax(0, fmin(device->ended, host_ended) - fmax(device->started, host_started));
}

static bool merge_arms(const Driver *driver, SplitExecution *execution, SplitError *error)
{
    const ArmRun *leading =
        driver->takeover.state == FINISHED ? &driver->takeover : &driver->device;
    void *partials[2];
    int count = 0;

    if (driver->failed) {
        execution->result = driver->failed->arm->partial;
        return true;
    }
    assert(claimed(leading) == 0 || leading->state == FINISHED);
    if (claimed(leading) > 0)
        partials[count++] = leading->arm->partial;
    if (claimed(&driver->host) > 0 || count == 0)
        partials[count++] = driver->host.arm->partial;
    double started = now(driver);
    bool merged =
        merge_rule_merge(driver->request->merge, partials, count, &execution->result, error);

    execution->merge_seconds = now(driver) - started;
    return merged;
}

static bool run_arms(Driver *driver, SplitExecution *execution, SplitError *error)
{
    execution->device_granularity = launch_arms(driver);
    bool complete = drive(driver);

    abandon(driver, &driver->device);
    abandon(driver, &driver->host);
    abandon(driver, &driver->takeover);
    report_arms(driver, execution);
    if (!complete)
        return split_fail(error, SPLIT_ARM_BROKEN,
                          "an arm broke, and no other could redo its rows");
    return merge_arms(driver, execution, error);
}

bool execute_split(const SplitRequest *request, SplitExecution *execution, SplitError *error)
{
    Driver driver = {.request = request,
                     .device.arm = request->device,
                     .host.arm = request->host,
                     .takeover.arm = request->takeover};
    double started = now(&driver);

    *execution = (SplitExecution){.device_granularity = 1};
    if (!check_split(request->merge, request->aggregates, request->aggregate_count, error))
        return false;
    if (request->materialize)
        execution->result = request->materialize(request->environment.context);
    execution->materialize_seconds = now(&driver) - started;
    bool answered = execution->result || run_arms(&driver, execution, error);

    execution->wall_seconds = now(&driver) - started;
    return answered;
}
