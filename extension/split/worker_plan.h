/*
 * How many parallel workers a heap scan should have, and how many threads each. Only a process's
 * main thread may call PostgreSQL, so a scan that waits for the backend gains from more processes.
 * They take the place of the leader's threads.
 */
#ifndef SPLIT_WORKER_PLAN_H
#define SPLIT_WORKER_PLAN_H

/* What the rest of a scan would take on one thread, in seconds. */
typedef struct ScanWork {
    double backend;  /* on a process's main thread */
    double decoding; /* on any thread of the process that read the pages */
    double running;  /* the program, on any thread of the leader */
    double overhead; /* what a worker's main thread would take beyond the leader's */
    double launch;   /* to start the workers, and to wait for their exit */
} ScanWork;

typedef struct WorkerPlan {
    int workers;
    int threads; /* of each, its main thread included */
} WorkerPlan;

/* The quickest plan within `threads` in all. It has no workers unless they clearly gain. */
WorkerPlan plan_workers(ScanWork work, int threads, int max_workers);

#endif
