/*
 * Lends a job's collectors to its threads, a morsel at a time, so that there may be fewer
 * collectors than threads. Every collector of many groups has a table of them all, which must be
 * cleared and merged, so beyond some number more of them only add work.
 *
 * The leader has collector 0 to itself and never waits, since the other threads may need it.
 */
#ifndef HOST_COLLECTOR_POOL_H
#define HOST_COLLECTOR_POOL_H

#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>

/* So many threads always work at once. */
#define MIN_COLLECTORS 16

typedef struct CollectorPool {
    int threads;
    /* It only grows. Each thread has its own collector if it starts at `threads`. */
    atomic_int size;
    atomic_bool *is_lent; /* for each collector; NULL in that case */
    sem_t vacancies;
} CollectorPool;

/* `is_lent` has a zeroed element for each thread. With NULL, no thread ever waits. */
void collector_pool_start(CollectorPool *pool, int threads, atomic_bool *is_lent);
void collector_pool_end(CollectorPool *pool);
void collector_pool_grow(CollectorPool *pool, int size); /* one thread at a time */

/* Returns a collector's number, and may wait for one. */
int collector_pool_take(CollectorPool *pool, int thread);
void collector_pool_return(CollectorPool *pool, int collector);

#endif
