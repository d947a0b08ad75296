/*
 * Admission control for worker threads, by counters in shared memory. It keeps the working threads
 * of all backends within split_exec.max_threads, and the idle ones too: each of those lets its
 * backend keep memory.
 */
#include "postgres.h"

#include "storage/ipc.h"

#include "budget.h"
#include "executor/threads.h"
#include "host/thread_pool.h"
#include "shared_state.h"

/* C11 atomics rather than PostgreSQL's, because exiting threads decrement `alive` themselves. */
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

static void unregister_thread_count(int code, Datum argument)
{
    thread_pool_set_counter(NULL);
}

static void register_thread_count(ThreadCounts *counts)
{
    static bool registered;

    if (registered)
        return;
    on_shmem_exit(unregister_thread_count, 0);
    thread_pool_set_counter(&counts->alive);
    registered = true;
}

int threads_reserve(int wanted)
{
    ThreadCounts *counts = shared.address;
    int max = max_cluster_threads();
    int used = counts->reserved;
    int granted;

    register_thread_count(counts);
    do {
        granted = Min(wanted, max - used);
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

    if (counts->alive > max_cluster_threads())
        thread_pool_dismiss();
}
