/* One pair of shared memory hooks for all of the extension's small structures. */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"
#include "utils/memutils.h"

#include "shared_state.h"

static SharedState *states;
static shmem_request_hook_type next_request_hook;
static shmem_startup_hook_type next_startup_hook;

static void request_space(void)
{
    if (next_request_hook)
        next_request_hook();
    for (const SharedState *state = states; state; state = state->next)
        RequestAddinShmemSpace(state->size);
}

static void attach(void)
{
    if (next_startup_hook)
        next_startup_hook();
    LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
    for (SharedState *state = states; state; state = state->next) {
        bool found;

        state->address = ShmemInitStruct(state->name, state->size, &found);
        if (!found)
            state->initialize(memset(state->address, 0, state->size));
    }
    LWLockRelease(AddinShmemInitLock);
}

void shared_state_request(SharedState *state)
{
    if (!process_shared_preload_libraries_in_progress) {
        state->address = MemoryContextAllocZero(TopMemoryContext, state->size);
        state->initialize(state->address);
        return;
    }
    if (!states) {
        next_request_hook = shmem_request_hook;
        shmem_request_hook = request_space;
        next_startup_hook = shmem_startup_hook;
        shmem_startup_hook = attach;
    }
    state->next = states;
    states = state;
}
