/*
 * A crew is the threads that work for one query: some from the process's pool, and its owner.
 *
 * The owner is thread 0. Only it calls these functions, crew_stopping aside.
 */
#ifndef HOST_CREW_H
#define HOST_CREW_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct Crew Crew;

typedef struct Task Task;
struct Task {
    void (*run)(Task *task, int thread);
    void (*retire)(Task *task); /* on the owner's thread, afterwards; it may submit or longjmp */
    Task *next;
};

/* How the owner stays responsive while it waits. Both may longjmp. */
typedef struct CrewOwner {
    void (*check_interrupts)(void);
    void (*wait_readable)(int descriptor);
} CrewOwner;

/*
 * The crew gets fewer threads than asked for if the system refuses more or another crew has the
 * pool. Returns NULL for want of memory or descriptors.
 */
Crew *crew_create(int extra_threads, CrewOwner owner);
int crew_size(const Crew *crew); /* the owner included */

/* Drops queued tasks, waits for running ones and retires none. Safe during error cleanup. */
void crew_destroy(Crew *crew);

/* Long tasks poll this, and give up if it is true. On thread 0 it also checks for interrupts. */
bool crew_stopping(Crew *crew, int thread);

void crew_submit(Crew *crew, Task *task);
bool crew_retire(Crew *crew); /* retires the finished tasks; false if there was none */
bool crew_help(Crew *crew);   /* runs one queued task on the owner's thread; false if none */

/*
 * Spins briefly for a task to finish. Returns -1 if one has; otherwise a descriptor that becomes
 * readable when one does.
 */
int crew_prepare_wait(Crew *crew);

/*
 * Runs item(context, index, thread) for each index below count, on all threads, and waits. It
 * retires no task.
 *
 * The owner may longjmp out of this while other threads go on until crew_destroy. So `context`, and
 * all that items reach through it, MUST NOT BE ON THE STACK: allocate it from a Memory.
 */
void crew_for_each(Crew *crew, size_t count, void (*item)(void *context, size_t index, int thread),
                   void *context);

/* Moves the count of the pool's threads to a total that processes may share; NULL for none. */
void crew_pool_count_in(atomic_int *total);

/* Idle threads end now, instead of waiting a while for the next crew. */
void crew_pool_dismiss(void);

#endif
