/*
 * A thread pool with a task queue and a parallel for-loop.
 *
 * A team is the threads that work for one query: workers lent by the process's pool, and the
 * leader, which is the backend's own thread and has number 0. Only the leader calls these
 * functions, except for team_stopping.
 */
#ifndef HOST_THREAD_POOL_H
#define HOST_THREAD_POOL_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct Team Team;

typedef struct Task Task;
struct Task {
    void (*run)(Task *task, int thread);
    void (*retire)(Task *task); /* completion callback, on the leader; may submit or longjmp */
    Task *next;
};

/* One of a team's threads, as the caller of a long operation that must poll team_stopping. */
typedef struct TeamThread {
    Team *team; /* NULL where nothing can stop it */
    int number;
} TeamThread;

/* How the leader stays responsive while it waits. Both may longjmp. */
typedef struct TeamLeader {
    void (*check_interrupts)(void);
    void (*wait_readable)(int descriptor);
} TeamLeader;

/*
 * The team gets fewer workers than asked for if the system refuses more threads or another team has
 * the pool. Returns NULL for want of memory or file descriptors.
 */
Team *team_create(int extra_threads, TeamLeader leader);
int team_size(const Team *team); /* the leader included */

/* From now on, so many of the team's workers stay idle, because other processes have their cores.
 */
void team_lend_threads(Team *team, int count);
int team_threads_left(const Team *team); /* the leader included */

/* Drops queued tasks, waits for running ones and retires none. Safe during error cleanup. */
void team_destroy(Team *team);

/* Long tasks poll this, and give up if it is true. On thread 0 it also checks for interrupts. */
bool team_stopping(Team *team, int thread);

static inline bool thread_stopping(TeamThread thread)
{
    return thread.team && team_stopping(thread.team, thread.number);
}

void team_submit(Team *team, Task *task);
bool team_retire(Team *team); /* retires the finished tasks; false if there was none */
bool team_run_queued_task(
    Team *team); /* runs one queued task on the leader's thread; false if none */

/*
 * Spins briefly for a task to finish. Returns -1 if one has; otherwise a descriptor that becomes
 * readable when one does.
 */
int team_prepare_wait(Team *team);

/*
 * Runs item(context, index, thread) for each index below count, on all threads, and waits. It
 * retires no task.
 *
 * The leader may longjmp out of this while other threads go on until team_destroy. So `context`,
 * and all that items reach through it, MUST NOT BE ON THE STACK: allocate it from a Memory.
 */
void team_for_each(Team *team, size_t count, void (*item)(void *context, size_t index, int thread),
                   void *context);

/*
 * Keeps the pool's threads counted in `total`, which processes may share, and no longer in the
 * previous one. NULL for none.
 */
void thread_pool_set_counter(atomic_int *total);

/* Makes idle threads exit now, instead of waiting a while for the next team. */
void thread_pool_dismiss(void);

#endif
