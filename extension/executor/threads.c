/* Keeps the extra threads of all backends within split_exec.max_threads. */
#include "postgres.h"

#include "port/atomics.h"

#include "executor/threads.h"
#include "host/cores.h"
#include "settings.h"
#include "shared_state.h"

static void initialize_count(void *count)
{
    pg_atomic_init_u32(count, 0);
}

static SharedState in_use = {"split_exec threads", sizeof(pg_atomic_uint32), initialize_count};

void threads_install(void)
{
    shared_state_request(&in_use);
}

int threads_reserve(int wanted)
{
    int most = split_settings.max_threads ? split_settings.max_threads : usable_cores();
    uint32 used = pg_atomic_read_u32(in_use.address);
    int granted;

    do {
        granted = Min(wanted, most - (int)used);
    } while (granted > 0 && !pg_atomic_compare_exchange_u32(in_use.address, &used, used + granted));
    return Max(granted, 0);
}

void threads_release(int count)
{
    pg_atomic_fetch_sub_u32(in_use.address, count);
}
