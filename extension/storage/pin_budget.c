/*
 * The pin budget is an atomic counter, which limits all backends together to a fraction of shared
 * buffers. Without preloading it cannot be shared, and each backend keeps to its proportional
 * share.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "port/atomics.h"
#include "storage/proc.h"

#include "shared_state.h"
#include "storage/pin_budget.h"

#define POOL_FRACTION 4

static void initialize_count(void *count)
{
    pg_atomic_init_u32(count, 0);
}

static SharedState pinned = {"split_exec pins", sizeof(pg_atomic_uint32), initialize_count};
static bool is_shared;

void pin_budget_install(void)
{
    is_shared = process_shared_preload_libraries_in_progress;
    shared_state_request(&pinned);
}

bool pin_budget_take(int pins)
{
    uint32 most = NBuffers / (is_shared ? POOL_FRACTION : MaxBackends + NUM_AUXILIARY_PROCS);
    bool fits = pg_atomic_add_fetch_u32(pinned.address, pins) <= most;

    if (!fits)
        pin_budget_return(pins);
    return fits;
}

void pin_budget_return(int pins)
{
    pg_atomic_sub_fetch_u32(pinned.address, pins);
}
