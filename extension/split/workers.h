/*
 * The parallel-for interface through which merges and sorts use the thread pool. A zeroed Workers
 * means only the calling thread, and no cancellation.
 */
#ifndef SPLIT_WORKERS_H
#define SPLIT_WORKERS_H

#include <stdbool.h>
#include <stddef.h>

typedef void WorkItem(void *state, size_t index, int thread);

/*
 * On the calling thread, number 0, both callbacks may longjmp while other threads still run items.
 * So an item must not refer to anything on the caller's stack.
 */
typedef struct Workers {
    int extra_threads;
    void (*for_each)(void *context, size_t count, WorkItem *item, void *state);
    bool (*stopping)(void *context, int thread);
    void *context;
} Workers;

static inline bool workers_stopping(const Workers *workers, int thread)
{
    return workers->stopping && workers->stopping(workers->context, thread);
}

#endif
