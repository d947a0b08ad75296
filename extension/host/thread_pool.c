/*
 * The process has one thread pool, which serves one team at a time. Its threads start on demand,
 * and exit after IDLE_SECONDS without a team.
 *
 * A worker is tied to a team only while it runs that team's work, so creating and destroying a team
 * waits for no idle thread. Waking a sleeping thread takes far longer than handing work to a
 * spinning one, so both the workers and the leader spin briefly before they block. One mutex guards
 * everything; the atomics let spinning threads read without it.
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include "host/thread_pool.h"

#include <assert.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

#include "split/memory.h"
#include "split/phase_clock.h"

#define MAX_POOL_THREADS 1024
#define THREAD_STACK_BYTES ((size_t)2 << 20)
#define SPIN_NANOSECONDS 100000
#define IDLE_SECONDS 3

typedef struct TaskQueue {
    Task *first;
    Task *last;
    atomic_int length;
} TaskQueue;

typedef struct ParallelLoop {
    void (*item)(void *context, size_t index, int thread);
    void *context;
    size_t count;
    atomic_size_t next;
    int free_slots;     /* how many more workers may join the loop */
    atomic_int workers; /* pool threads at work in it */
} ParallelLoop;

struct Team {
    TeamLeader leader;
    int extra_threads;
    int lent_threads;
    atomic_bool stopping;
    TaskQueue queued;
    TaskQueue finished;
    int running; /* pool threads in a task or in the loop */
    ParallelLoop loop;
    int wakeup_fd; /* an eventfd, by which workers wake the leader */
    bool leader_waits;
    bool is_woken;
};

static struct {
    pthread_mutex_t lock;
    pthread_cond_t work;    /* for sleeping threads */
    pthread_cond_t stopped; /* for team_destroy */
    Team *team;
    atomic_int pending_work; /* the team's queued tasks plus its loop's free slots */
    int spinning;
    int threads;
    atomic_int *total; /* of `threads` over all processes, or NULL */
    bool dismissed;
    bool alive[MAX_POOL_THREADS + 1]; /* by thread number */
} pool = {.lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
          .work = PTHREAD_COND_INITIALIZER,
          .stopped = PTHREAD_COND_INITIALIZER};

static void lock(void)
{
    pthread_mutex_lock(&pool.lock);
}

static void unlock(void)
{
    pthread_mutex_unlock(&pool.lock);
}

static void queue_push(TaskQueue *queue, Task *task)
{
    task->next = NULL;
    *(queue->first ? &queue->last->next : &queue->first) = task;
    queue->last = task;
    queue->length++;
}

static Task *queue_pop(TaskQueue *queue)
{
    Task *task = queue->first;

    if (task) {
        queue->first = task->next;
        queue->length--;
    }
    return task;
}

static int64_t now_nanoseconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

/* Returns whether `ready` came true in time. */
static bool spin_until(bool (*ready)(const Team *team), const Team *team)
{
    int64_t deadline = now_nanoseconds() + SPIN_NANOSECONDS;

    while (!ready(team)) {
        if (now_nanoseconds() > deadline)
            return false;
#ifdef __x86_64__
        __builtin_ia32_pause();
#endif
    }
    return true;
}

static void publish_work(const Team *team)
{
    int work = team->queued.length + team->loop.free_slots;
    int allowed = team->lent_threads ? team_threads_left(team) - 1 - team->running : work;

    if (team == pool.team && !team->stopping)
        pool.pending_work = work < allowed ? work : allowed > 0 ? allowed : 0;
}

/*
 * Publishes `added` units of work, and wakes a sleeper for each that no spinning thread will take.
 */
static void publish_and_unlock(const Team *team, int added)
{
    publish_work(team);
    int untaken = team == pool.team ? pool.pending_work - pool.spinning : 0;
    int sleepers = added < untaken ? added : untaken;

    unlock();
    if (sleepers > 1 && sleepers >= team->extra_threads) {
        pthread_cond_broadcast(&pool.work);
        return;
    }
    for (int i = 0; i < sleepers; i++)
        pthread_cond_signal(&pool.work);
}

static void wake_leader(Team *team)
{
    if (team->leader_waits) {
        team->leader_waits = false;
        team->is_woken = eventfd_write(team->wakeup_fd, 1) == 0;
    }
}

static void run_items(Team *team, int thread)
{
    ParallelLoop *loop = &team->loop;

    for (size_t index; !team_stopping(team, thread) && (index = loop->next++) < loop->count;)
        loop->item(loop->context, index, thread);
}

/* Joins the loop or runs a task. Called and returns with the lock held, but works without it. */
static void take_work(Team *team, int thread)
{
    Task *task = team->loop.free_slots ? NULL : queue_pop(&team->queued);

    if (!task) {
        assert(team->loop.free_slots > 0);
        team->loop.free_slots--;
        team->loop.workers++;
    }
    team->running++;
    publish_work(team);
    unlock();

    double began = parallel_work_begin();

    if (task)
        task->run(task, thread);
    else
        run_items(team, thread);
    parallel_work_end(began);
    lock();
    if (task)
        queue_push(&team->finished, task);
    if (task || --team->loop.workers == 0)
        wake_leader(team);
    if (--team->running == 0 && team->stopping)
        pthread_cond_broadcast(&pool.stopped);
    if (team->lent_threads)
        publish_work(team);
}

/* Takes the lock if there is work. Threads that lose the race spin on, and do not queue for it. */
static bool lock_if_work(const Team *unused)
{
    (void)unused;
    return pool.pending_work > 0 && pthread_mutex_trylock(&pool.lock) == 0;
}

static bool is_spare(int thread)
{
    return pool.team ? thread > pool.team->extra_threads : pool.dismissed;
}

/* Spins, then sleeps, until there is work. Needs the lock. False if the thread should exit. */
static bool await_work(int thread)
{
    while (!is_spare(thread) && !pool.pending_work) {
        pool.spinning++;
        unlock();
        bool has_work = spin_until(lock_if_work, NULL);

        if (!has_work)
            lock();
        pool.spinning--;
        while (!has_work && !is_spare(thread) && !pool.pending_work) {
            struct timespec deadline;

            clock_gettime(CLOCK_MONOTONIC, &deadline);
            deadline.tv_sec += IDLE_SECONDS;
            int status = pthread_cond_clockwait(&pool.work, &pool.lock, CLOCK_MONOTONIC, &deadline);

            if (status == ETIMEDOUT && !pool.team)
                return false;
            has_work = status == 0 && pool.team;
        }
    }
    return !is_spare(thread);
}

static void count_threads(int change)
{
    pool.threads += change;
    assert(pool.threads >= 0 && pool.threads <= MAX_POOL_THREADS);
    if (pool.total)
        *pool.total += change;
    memory_cache_for_threads(pool.threads);
}

static void *pool_thread(void *alive)
{
    int thread = (int)((bool *)alive - pool.alive);

    lock();
    while (await_work(thread))
        take_work(pool.team, thread);
    pool.alive[thread] = false;
    count_threads(-1);
    /*
     * Pending work may have counted on this thread, so wake another. Without a team, that would
     * only restart the other's idle timeout.
     */
    if (pool.team)
        pthread_cond_signal(&pool.work);
    unlock();
    return NULL;
}

/* Starts a worker with signals blocked: PostgreSQL's handlers must run on the backend's thread. */
static bool start_thread(int thread)
{
    static const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS, SIGABRT};
    sigset_t blocked;
    sigset_t before;
    pthread_attr_t attributes;
    pthread_t id;

    sigfillset(&blocked);
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++)
        sigdelset(&blocked, faults[i]);
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    pool.alive[thread] = pthread_create(&id, &attributes, pool_thread, &pool.alive[thread]) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    if (pool.alive[thread])
        count_threads(1);
    return pool.alive[thread];
}

static void attach_workers(Team *team, int wanted)
{
    for (int thread = 1; thread <= wanted && thread <= MAX_POOL_THREADS; thread++) {
        if (!pool.alive[thread] && !start_thread(thread))
            break;
        team->extra_threads = thread;
        pool.team = team;
        pool.dismissed = false;
    }
    if (pool.team && pool.threads > team->extra_threads)
        pthread_cond_broadcast(&pool.work);
}

void thread_pool_set_counter(atomic_int *total)
{
    lock();
    if (pool.total)
        *pool.total -= pool.threads;
    pool.total = total;
    if (pool.total)
        *pool.total += pool.threads;
    unlock();
}

void thread_pool_dismiss(void)
{
    lock();
    pool.dismissed = true;
    unlock();
    pthread_cond_broadcast(&pool.work);
}

Team *team_create(int extra_threads, TeamLeader leader)
{
    Team *team = calloc(1, sizeof *team);

    if (!team)
        return NULL;
    team->leader = leader;
    team->wakeup_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (team->wakeup_fd < 0) {
        free(team);
        return NULL;
    }
    lock();
    if (!pool.team)
        attach_workers(team, extra_threads);
    unlock();
    return team;
}

int team_size(const Team *team)
{
    return team->extra_threads + 1;
}

void team_lend_threads(Team *team, int count)
{
    assert(count >= 0 && count <= team->extra_threads);
    lock();
    int returned = team->lent_threads - count;

    team->lent_threads = count;
    publish_and_unlock(team, returned);
}

int team_threads_left(const Team *team)
{
    return team_size(team) - team->lent_threads;
}

void team_destroy(Team *team)
{
    if (!team)
        return;
    lock();
    team->stopping = true;
    if (team == pool.team) {
        pool.pending_work = 0;
        while (team->running)
            pthread_cond_wait(&pool.stopped, &pool.lock);
        pool.team = NULL;
    }
    unlock();
    close(team->wakeup_fd);
    free(team);
}

bool team_stopping(Team *team, int thread)
{
    if (thread == 0 && team->leader.check_interrupts)
        team->leader.check_interrupts();
    return team->stopping;
}

void team_submit(Team *team, Task *task)
{
    lock();
    queue_push(&team->queued, task);
    publish_and_unlock(team, 1);
}

static Task *leader_pop(Team *team, TaskQueue *queue)
{
    if (!queue->length)
        return NULL;
    lock();
    Task *task = queue_pop(queue);

    publish_work(team);
    unlock();
    return task;
}

bool team_retire(Team *team)
{
    int due = team->finished.length;
    Task *task;

    /* Only those finished by now, or callbacks that submit tasks could keep the leader forever. */
    for (int i = 0; i < due && (task = leader_pop(team, &team->finished)); i++) {
        if (task->retire)
            task->retire(task);
    }
    return due > 0;
}

bool team_run_queued_task(Team *team)
{
    Task *task = leader_pop(team, &team->queued);

    if (!task)
        return false;
    Phase outer = phase_enter(PHASE_PARALLEL);

    task->run(task, 0);
    phase_enter(outer);
    lock();
    queue_push(&team->finished, task);
    unlock();
    return true;
}

/* Returns -1 if `ready` holds or soon does; otherwise a descriptor that a worker will signal. */
static int prepare_wait(Team *team, bool (*ready)(const Team *team))
{
    eventfd_t wakeups;

    Phase outer = phase_enter(PHASE_WAITING);
    bool is_ready = team->extra_threads && spin_until(ready, team);

    phase_enter(outer);
    if (is_ready)
        return -1;
    lock();
    if (team->is_woken)
        eventfd_read(team->wakeup_fd, &wakeups);
    team->is_woken = false;
    team->leader_waits = !ready(team);
    int descriptor = team->leader_waits ? team->wakeup_fd : -1;

    unlock();
    return descriptor;
}

static bool has_finished_task(const Team *team)
{
    return team->finished.length > 0;
}

int team_prepare_wait(Team *team)
{
    return prepare_wait(team, has_finished_task);
}

static bool workers_have_left(const Team *team)
{
    return team->loop.workers == 0;
}

void team_for_each(Team *team, size_t count, void (*item)(void *context, size_t index, int thread),
                   void *context)
{
    ParallelLoop *loop = &team->loop;

    /* A nested loop runs serially, since the outer one has the workers. */
    if (count <= 1 || !team->extra_threads || loop->item) {
        for (size_t index = 0; index < count && !team_stopping(team, 0); index++)
            item(context, index, 0);
        return;
    }
    lock();
    assert(loop->workers == 0 && loop->free_slots == 0);
    loop->item = item;
    loop->context = context;
    loop->count = count;
    loop->next = 0;
    loop->free_slots = count > (size_t)team->extra_threads ? team->extra_threads : (int)count - 1;
    publish_and_unlock(team, loop->free_slots);
    Phase outer = phase_enter(PHASE_PARALLEL);

    run_items(team, 0);
    phase_enter(outer);
    lock();
    loop->free_slots = 0;
    publish_and_unlock(team, 0);
    for (int wakeup_fd; (wakeup_fd = prepare_wait(team, workers_have_left)) >= 0;)
        team->leader.wait_readable(wakeup_fd);
    loop->item = NULL;
}
