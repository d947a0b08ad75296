/* Reading a thread's CPU clock is a system call, so the clock runs only for EXPLAIN ANALYZE. */
#include "split/phase_clock.h"

#include <stdatomic.h>
#include <stdint.h>
#include <time.h>

#define NANOSECONDS 1e9

static struct {
    atomic_bool is_on;
    Phase phase;
    double entered;
    PhaseTimes times;
    _Atomic int64_t workers_nanoseconds;
} profile;

double thread_cpu_seconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / NANOSECONDS;
}

static void charge_phase(void)
{
    if (!profile.is_on)
        return;

    double now = thread_cpu_seconds();

    profile.times.seconds[profile.phase] += now - profile.entered;
    profile.entered = now;
}

bool phase_clock_switch(bool is_on)
{
    bool was_on = profile.is_on;

    charge_phase();
    if (is_on && !was_on)
        profile.entered = thread_cpu_seconds();
    profile.is_on = is_on;
    return was_on;
}

Phase phase_enter(Phase phase)
{
    Phase former = profile.phase;

    if (phase != former)
        charge_phase();
    profile.phase = phase;
    return former;
}

PhaseTimes phase_times(void)
{
    charge_phase();

    PhaseTimes times = profile.times;

    times.seconds[PHASE_PARALLEL] += (double)profile.workers_nanoseconds / NANOSECONDS;
    return times;
}

PhaseTimes phase_times_since(PhaseTimes earlier)
{
    PhaseTimes times = phase_times();

    for (int phase = 0; phase < PHASE_COUNT; phase++)
        times.seconds[phase] -= earlier.seconds[phase];
    return times;
}

double parallel_work_begin(void)
{
    return profile.is_on ? thread_cpu_seconds() : 0;
}

void parallel_work_end(double began)
{
    if (began > 0)
        parallel_work_add(thread_cpu_seconds() - began);
}

void parallel_work_add(double seconds)
{
    profile.workers_nanoseconds += (int64_t)(seconds * NANOSECONDS);
}
