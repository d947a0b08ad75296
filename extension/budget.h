/* The threads and memory that a query may take, as the executor and the planner both need them. */
#ifndef SPLIT_EXEC_BUDGET_H
#define SPLIT_EXEC_BUDGET_H

#include "miscadmin.h"

#include "host/cores.h"
#include "settings.h"

/* Its vectors and decoded pages, and the rounding of blocks, come out of the budget first. */
#define UNCOUNTED_BYTES_OF_A_THREAD ((size_t)3 << 20)

static inline int most_threads(void)
{
    return split_settings.threads ? split_settings.threads : usable_cores();
}

static inline size_t memory_budget(int threads)
{
    size_t each = get_hash_memory_limit();

    return (each - Min(each * 3 / 8, UNCOUNTED_BYTES_OF_A_THREAD)) * threads;
}

#endif
