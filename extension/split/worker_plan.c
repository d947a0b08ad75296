/* A bottleneck analysis of each way to divide the threads between the leader and its workers. */
#include "split/worker_plan.h"

#include <math.h>

/* The times are extrapolated from a sample, and workers are scarce. */
#define MIN_SPEEDUP 1.15
/* The postmaster forks workers one after another: each adds this share of the launch. */
#define LAUNCH_SHARE_PER_WORKER 0.1

/* Rates are in whole scans per second. The workers' rows come first on the leader's threads. */
static double seconds_with(ScanWork work, int threads, WorkerPlan plan)
{
    double leader_threads = threads - plan.workers * plan.threads;
    double in_worker = work.backend + work.overhead;
    double by_workers =
        fmin(plan.workers / fmax(in_worker, (in_worker + work.decoding) / plan.threads),
             leader_threads / work.running);
    double by_leader = fmin(1 / work.backend, (leader_threads - by_workers * work.running) /
                                                  (work.backend + work.decoding + work.running));

    return 1 / (by_workers + by_leader) +
           (plan.workers ? work.launch * (1 + LAUNCH_SHARE_PER_WORKER * (plan.workers - 1)) : 0);
}

WorkerPlan plan_workers(ScanWork work, int threads, int max_workers)
{
    WorkerPlan best = {0, 1};
    double seconds = seconds_with(work, threads, best) / MIN_SPEEDUP;

    for (WorkerPlan plan = {1}; plan.workers <= max_workers; plan.workers++) {
        for (plan.threads = 1; plan.workers * plan.threads < threads; plan.threads++) {
            double with_plan = seconds_with(work, threads, plan);

            if (with_plan < seconds) {
                best = plan;
                seconds = with_plan;
            }
        }
    }
    return best;
}
