/* The threads that a merge or a sort may use. A zeroed one is the calling thread, never stopped. */
#ifndef SPLIT_WORKERS_H
#define SPLIT_WORKERS_H

#include <stdbool.h>
#include <stddef.h>

typedef void WorkItem(void *state, size_t index, int thread);

/* On the caller's thread, number 0, both may longjmp. So items reach nothing on its stack. */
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
