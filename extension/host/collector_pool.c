/* A counting semaphore admits a thread, which is then sure to find a collector that is not lent. */
#include "host/collector_pool.h"

#include <assert.h>

void collector_pool_start(CollectorPool *pool, int threads, atomic_bool *is_lent)
{
    assert(!is_lent || threads > MIN_COLLECTORS);
    *pool = (CollectorPool){threads, is_lent ? MIN_COLLECTORS : threads, is_lent};
    if (is_lent)
        sem_init(&pool->vacancies, 0, MIN_COLLECTORS - 1);
}

void collector_pool_end(CollectorPool *pool)
{
    if (pool->is_lent)
        sem_destroy(&pool->vacancies);
}

void collector_pool_grow(CollectorPool *pool, int size)
{
    while (pool->size < size && pool->size < pool->threads) {
        pool->size++;
        sem_post(&pool->vacancies);
    }
}

int collector_pool_take(CollectorPool *pool, int thread)
{
    if (!pool->is_lent || thread == 0)
        return thread;
    while (sem_wait(&pool->vacancies) != 0)
        ;
    /* A thread tries the same one first each time, whose table may still be in its caches. */
    for (unsigned turn = thread - 1;; turn++) {
        int collector = 1 + (int)(turn % (pool->size - 1));

        if (!atomic_exchange(&pool->is_lent[collector], true))
            return collector;
    }
}

void collector_pool_return(CollectorPool *pool, int collector)
{
    if (!pool->is_lent || collector == 0)
        return;
    pool->is_lent[collector] = false;
    sem_post(&pool->vacancies);
}
