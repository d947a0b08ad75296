/* A query's limits on threads and memory, which the planner and the executor share. */
#ifndef SPLIT_EXEC_BUDGET_H
#define SPLIT_EXEC_BUDGET_H

#include "miscadmin.h"

#include "host/cores.h"
#include "settings.h"

/* Set aside from each thread's budget for its vectors, decoded pages and block rounding. */
#define UNCOUNTED_BYTES_PER_THREAD ((size_t)3 << 20)

static inline int max_query_threads(void)
{
    return split_settings.threads ? split_settings.threads : usable_cores();
}

/* Beside the backends' own. */
static inline int max_cluster_threads(void)
{
    return split_settings.max_threads ? split_settings.max_threads : usable_cores();
}

/*
 * Each thread that a query may have, whether or not it gets it, adds work_mem times
 * hash_mem_multiplier, less what is set aside.
 */
static inline size_t memory_budget(void)
{
    size_t each = get_hash_memory_limit();

    return (each - Min(each * 3 / 8, UNCOUNTED_BYTES_PER_THREAD)) * max_query_threads();
}

/* The size of the cluster's pool, from which queries borrow beyond that. */
static inline size_t extra_memory_bytes(void)
{
    return split_settings.extra_memory < 0 ? (size_t)NBuffers * BLCKSZ / 4
                                           : (size_t)split_settings.extra_memory * 1024;
}

#endif
