/*
 * The process has one pool of threads, which serves one crew at a time.
 *
 * A thread is tied to a crew only while it runs that crew's work, so making and ending a crew
 * waits for no idle thread. Waking a sleeper takes far longer than a hand-over, so both the threads
 * and the owner spin briefly first. One lock guards everything; the atomics are for those who spin.
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include "host/crew.h"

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

#define MAX_POOL_THREADS 1024
#define THREAD_STACK_BYTES ((size_t)2 << 20)
#define SPIN_NANOSECONDS 100000
#define IDLE_SECONDS 3

typedef struct TaskQueue {
    Task *first;
    Task *last;
    atomic_int length;
} TaskQueue;

typedef struct Loop {
    void (*item)(void *context, size_t index, int thread);
    void *context;
    size_t count;
    atomic_size_t next;
    int seats;         /* for threads that have yet to join */
    atomic_int guests; /* pool threads at work in it */
} Loop;

struct Crew {
    CrewOwner owner;
    int extra_threads;
    atomic_bool stopping;
    TaskQueue queued;
    TaskQueue finished;
    int running; /* pool threads in a task or in the loop */
    Loop loop;
    int doorbell; /* an eventfd */
    bool owner_waits;
    bool rung;
};

static struct {
    pthread_mutex_t lock;
    pthread_cond_t work;    /* for sleeping threads */
    pthread_cond_t stopped; /* for crew_destroy */
    Crew *crew;
    atomic_int offers; /* the crew's queued tasks and free seats */
    int spinning;
    int threads;
    atomic_int *total; /* counts them too, with those of other processes */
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
static bool spin_until(bool (*ready)(const Crew *crew), const Crew *crew)
{
    int64_t deadline = now_nanoseconds() + SPIN_NANOSECONDS;

    while (!ready(crew)) {
        if (now_nanoseconds() > deadline)
            return false;
#ifdef __x86_64__
        __builtin_ia32_pause();
#endif
    }
    return true;
}

static void publish_offers(const Crew *crew)
{
    if (crew == pool.crew)
        pool.offers = crew->queued.length + crew->loop.seats;
}

/* Publishes `added` new offers, and wakes as many threads as the spinning ones leave work for. */
static void offer_and_unlock(const Crew *crew, int added)
{
    publish_offers(crew);
    int untaken = crew == pool.crew ? pool.offers - pool.spinning : 0;
    int sleepers = added < untaken ? added : untaken;

    unlock();
    if (sleepers > 1 && sleepers >= crew->extra_threads) {
        pthread_cond_broadcast(&pool.work);
        return;
    }
    for (int i = 0; i < sleepers; i++)
        pthread_cond_signal(&pool.work);
}

static void ring_doorbell(Crew *crew)
{
    if (crew->owner_waits) {
        crew->owner_waits = false;
        crew->rung = eventfd_write(crew->doorbell, 1) == 0;
    }
}

static void run_items(Crew *crew, int thread)
{
    Loop *loop = &crew->loop;

    for (size_t index; !crew_stopping(crew, thread) && (index = loop->next++) < loop->count;)
        loop->item(loop->context, index, thread);
}

/* The lock is held around this, but not during the work. */
static void take_offer(Crew *crew, int thread)
{
    Task *task = crew->loop.seats ? NULL : queue_pop(&crew->queued);

    if (!task) {
        crew->loop.seats--;
        crew->loop.guests++;
    }
    crew->running++;
    publish_offers(crew);
    unlock();
    if (task)
        task->run(task, thread);
    else
        run_items(crew, thread);
    lock();
    if (task)
        queue_push(&crew->finished, task);
    if (task || --crew->loop.guests == 0)
        ring_doorbell(crew);
    if (--crew->running == 0 && crew->stopping)
        pthread_cond_broadcast(&pool.stopped);
}

/* Those who lose the race for an offer go on spinning, instead of queueing at the lock. */
static bool locked_with_offer(const Crew *unused)
{
    (void)unused;
    return pool.offers > 0 && pthread_mutex_trylock(&pool.lock) == 0;
}

static bool is_spare(int thread)
{
    return pool.crew ? thread > pool.crew->extra_threads : pool.dismissed;
}

/* The lock is held around this. Returns false if the thread should exit. */
static bool await_offer(int thread)
{
    while (!is_spare(thread) && !pool.offers) {
        pool.spinning++;
        unlock();
        bool offered = spin_until(locked_with_offer, NULL);

        if (!offered)
            lock();
        pool.spinning--;
        while (!offered && !is_spare(thread) && !pool.offers) {
            struct timespec deadline;

            clock_gettime(CLOCK_MONOTONIC, &deadline);
            deadline.tv_sec += IDLE_SECONDS;
            int status = pthread_cond_clockwait(&pool.work, &pool.lock, CLOCK_MONOTONIC, &deadline);

            if (status == ETIMEDOUT && !pool.crew)
                return false;
            offered = status == 0 && pool.crew;
        }
    }
    return !is_spare(thread);
}

static void count_threads(int change)
{
    pool.threads += change;
    if (pool.total)
        *pool.total += change;
    memory_stock_for_threads(pool.threads);
}

static void *pool_thread(void *alive)
{
    int thread = (int)((bool *)alive - pool.alive);

    lock();
    while (await_offer(thread))
        take_offer(pool.crew, thread);
    pool.alive[thread] = false;
    count_threads(-1);
    /* An offer may have counted on this thread. Without a crew, it would only prolong a sleep. */
    if (pool.crew)
        pthread_cond_signal(&pool.work);
    unlock();
    return NULL;
}

/* A thread inherits its signal mask. PostgreSQL's handlers must run on the backend's own. */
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

static void enlist_pool(Crew *crew, int wanted)
{
    for (int thread = 1; thread <= wanted && thread <= MAX_POOL_THREADS; thread++) {
        if (!pool.alive[thread] && !start_thread(thread))
            break;
        crew->extra_threads = thread;
        pool.crew = crew;
        pool.dismissed = false;
    }
    if (pool.crew && pool.threads > crew->extra_threads)
        pthread_cond_broadcast(&pool.work);
}

void crew_pool_count_in(atomic_int *total)
{
    lock();
    if (pool.total)
        *pool.total -= pool.threads;
    pool.total = total;
    if (pool.total)
        *pool.total += pool.threads;
    unlock();
}

void crew_pool_dismiss(void)
{
    lock();
    pool.dismissed = true;
    unlock();
    pthread_cond_broadcast(&pool.work);
}

Crew *crew_create(int extra_threads, CrewOwner owner)
{
    Crew *crew = calloc(1, sizeof *crew);

    if (!crew)
        return NULL;
    crew->owner = owner;
    crew->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (crew->doorbell < 0) {
        free(crew);
        return NULL;
    }
    lock();
    if (!pool.crew)
        enlist_pool(crew, extra_threads);
    unlock();
    return crew;
}

int crew_size(const Crew *crew)
{
    return crew->extra_threads + 1;
}

void crew_destroy(Crew *crew)
{
    if (!crew)
        return;
    lock();
    crew->stopping = true;
    if (crew == pool.crew) {
        pool.offers = 0;
        while (crew->running)
            pthread_cond_wait(&pool.stopped, &pool.lock);
        pool.crew = NULL;
    }
    unlock();
    close(crew->doorbell);
    free(crew);
}

bool crew_stopping(Crew *crew, int thread)
{
    if (thread == 0 && crew->owner.check_interrupts)
        crew->owner.check_interrupts();
    return crew->stopping;
}

void crew_submit(Crew *crew, Task *task)
{
    lock();
    queue_push(&crew->queued, task);
    offer_and_unlock(crew, 1);
}

static Task *owner_pop(Crew *crew, TaskQueue *queue)
{
    if (!queue->length)
        return NULL;
    lock();
    Task *task = queue_pop(queue);

    publish_offers(crew);
    unlock();
    return task;
}

bool crew_retire(Crew *crew)
{
    int due = crew->finished.length;
    Task *task;

    /* No more than were due, or tasks that submit others could keep the owner here for good. */
    for (int i = 0; i < due && (task = owner_pop(crew, &crew->finished)); i++) {
        if (task->retire)
            task->retire(task);
    }
    return due > 0;
}

bool crew_help(Crew *crew)
{
    Task *task = owner_pop(crew, &crew->queued);

    if (!task)
        return false;
    task->run(task, 0);
    lock();
    queue_push(&crew->finished, task);
    unlock();
    return true;
}

/* Returns -1 if `ready` holds or soon does; otherwise the doorbell, which will be rung. */
static int prepare_wait(Crew *crew, bool (*ready)(const Crew *crew))
{
    eventfd_t rings;

    if (crew->extra_threads && spin_until(ready, crew))
        return -1;
    lock();
    if (crew->rung)
        eventfd_read(crew->doorbell, &rings);
    crew->rung = false;
    crew->owner_waits = !ready(crew);
    int descriptor = crew->owner_waits ? crew->doorbell : -1;

    unlock();
    return descriptor;
}

static bool has_finished_task(const Crew *crew)
{
    return crew->finished.length > 0;
}

int crew_prepare_wait(Crew *crew)
{
    return prepare_wait(crew, has_finished_task);
}

static bool guests_have_left(const Crew *crew)
{
    return crew->loop.guests == 0;
}

void crew_for_each(Crew *crew, size_t count, void (*item)(void *context, size_t index, int thread),
                   void *context)
{
    Loop *loop = &crew->loop;

    /* A loop within a loop has no threads left to share with. */
    if (count <= 1 || !crew->extra_threads || loop->item) {
        for (size_t index = 0; index < count && !crew_stopping(crew, 0); index++)
            item(context, index, 0);
        return;
    }
    lock();
    loop->item = item;
    loop->context = context;
    loop->count = count;
    loop->next = 0;
    loop->seats = count > (size_t)crew->extra_threads ? crew->extra_threads : (int)count - 1;
    offer_and_unlock(crew, loop->seats);
    run_items(crew, 0);
    lock();
    loop->seats = 0;
    offer_and_unlock(crew, 0);
    for (int doorbell; (doorbell = prepare_wait(crew, guests_have_left)) >= 0;)
        crew->owner.wait_readable(doorbell);
    loop->item = NULL;
}
