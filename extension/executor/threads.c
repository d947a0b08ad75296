/*
 * Keeps the working extra threads of all backends within split_exec.max_threads, and the idle ones
 * too: each of those lets its backend keep memory.
 */
#include "postgres.h"

#include "storage/ipc.h"

#include "executor/threads.h"
#include "host/cores.h"
#include "host/thread_pool.h"
#include "settings.h"
#include "shared_state.h"

/* C's atomics, because threads count themselves out. */
typedef struct ThreadCounts {
    atomic_int reserved;
    atomic_int alive;
} ThreadCounts;

static void initialize_counts(void *address)
{
    ThreadCounts *counts = address;

    atomic_init(&counts->reserved, 0);
    atomic_init(&counts->alive, 0);
}

static SharedState shared = {"split_exec threads", sizeof(ThreadCounts), initialize_counts};

void threads_install(void)
{
    shared_state_request(&shared);
}

static int most_threads(void)
{
    return split_settings.max_threads ? split_settings.max_threads : usable_cores();
}

static void leave_count(int code, Datum argument)
{
    thread_pool_count_in(NULL);
}

static void join_count(ThreadCounts *counts)
{
    static bool joined;

    if (joined)
        return;
    on_shmem_exit(leave_count, 0);
    thread_pool_count_in(&counts->alive);
    joined = true;
}

int threads_reserve(int wanted)
{
    ThreadCounts *counts = shared.address;
    int most = most_threads();
    int used = counts->reserved;
    int granted;

    join_count(counts);
    do {
        granted = Min(wanted, most - used);
    } while (granted > 0 &&
             !atomic_compare_exchange_weak(&counts->reserved, &used, used + granted));
    return Max(granted, 0);
}

void threads_release(int count)
{
    ThreadCounts *counts = shared.address;

    counts->reserved -= count;
}

void threads_limit_idle(void)
{
    ThreadCounts *counts = shared.address;

    if (counts->alive > most_threads())
        thread_pool_dismiss();
}
