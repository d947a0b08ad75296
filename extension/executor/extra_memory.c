/* The pool is only a counter in shared memory. What a query borrows is its own private memory. */
#include "postgres.h"

#include "budget.h"
#include "executor/extra_memory.h"
#include "shared_state.h"

/* A C11 atomic rather than PostgreSQL's, because threads borrow. */
static void initialize_counter(void *address)
{
    atomic_init((atomic_size_t *)address, 0);
}

static SharedState lent = {"split_exec extra memory", sizeof(atomic_size_t), initialize_counter};

/* Without preloading, each backend would have a pool of its own, and the total no bound. */
static bool is_shared;

void extra_memory_install(void)
{
    is_shared = process_shared_preload_libraries_in_progress;
    shared_state_request(&lent);
}

MemoryPool extra_memory_pool(void)
{
    return (MemoryPool){lent.address, is_shared ? extra_memory_bytes() : 0};
}
