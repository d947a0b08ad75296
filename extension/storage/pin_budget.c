/* All backends share a part of the pool. Without shared memory, each keeps to its fair share. */
#include "postgres.h"

#include "miscadmin.h"
#include "port/atomics.h"
#include "storage/proc.h"
#include "storage/shmem.h"

#include "storage/pin_budget.h"

#define POOL_FRACTION 4

static pg_atomic_uint32 *shared_pins;
static int own_pins;

Size pin_budget_shared_size(void)
{
    return PG_CACHE_LINE_SIZE;
}

void pin_budget_create(void)
{
    bool found;

    shared_pins = ShmemInitStruct("split_exec pins", sizeof *shared_pins, &found);
    pg_atomic_init_u32(shared_pins, 0);
}

bool pin_budget_take(int pins)
{
    bool fits;

    if (shared_pins) {
        fits = pg_atomic_add_fetch_u32(shared_pins, pins) <= (uint32)NBuffers / POOL_FRACTION;
    } else {
        own_pins += pins;
        fits = own_pins <= NBuffers / (MaxBackends + NUM_AUXILIARY_PROCS);
    }
    if (!fits)
        pin_budget_return(pins);
    return fits;
}

void pin_budget_return(int pins)
{
    if (shared_pins)
        pg_atomic_sub_fetch_u32(shared_pins, pins);
    else
        own_pins -= pins;
}
