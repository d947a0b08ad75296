/*
 * A profiler of the backend's thread. It charges that thread's CPU time to the phase at hand, and
 * adds up what all threads spend on work that they share. The phases' part of the sum is the serial
 * fraction of Amdahl's law, which CPU time shows even on a machine with fewer cores than threads.
 *
 * Only the backend's thread calls these, unless they say otherwise. While the clock is off, they
 * only note the phase.
 */
#ifndef SPLIT_PHASE_CLOCK_H
#define SPLIT_PHASE_CLOCK_H

#include <stdbool.h>

typedef enum Phase {
    PHASE_SETUP,       /* pruning, searching indexes, compiling */
    PHASE_CHILD_PLANS, /* stock plans below the node */
    PHASE_SCANNING,    /* validating the cache, pinning pages, handing out morsels */
    PHASE_EXPRESSIONS, /* computing and detoasting columns */
    PHASE_BUILDING,    /* join tables, runtime filters and ranks */
    PHASE_MERGING,
    PHASE_FINISHING, /* grouping sets, percentiles, collected aggregates, windows */
    PHASE_PARALLEL,  /* tasks and parallel loops, on any thread */
    PHASE_WAITING,   /* spinning until other threads finish */
    PHASE_COUNT
} Phase;

typedef struct PhaseTimes {
    double seconds[PHASE_COUNT];
} PhaseTimes;

/* The calling thread's CPU time. Any thread may call it. */
double thread_cpu_seconds(void);

/* These return the former state, for the caller to restore. */
bool phase_clock_switch(bool is_on);
Phase phase_enter(Phase phase);

/* The times only grow, so a caller takes the difference of two readings. */
PhaseTimes phase_times(void);
PhaseTimes phase_times_since(PhaseTimes earlier);

/* For the other threads, around a piece of work. */
double parallel_work_begin(void);
void parallel_work_end(double began);
void parallel_work_add(double seconds); /* that another process has spent */

#endif
