/*
 * A heap scan that PostgreSQL's parallel workers share with the backend, their leader.
 *
 * Pinning pages, checking visibility, detoasting, computing columns and filling the cache can run
 * only on a process's main thread. When that holds a scan up, workers take the place of some of the
 * leader's threads. Each does all of it for some ranges of pages, and sends back decoded morsels.
 * The leader's threads run the program on those as on its own.
 *
 *   leader.c       decides on workers, and divides the host arm's claims
 *   description.c  tells a worker what to scan
 *   exchange.c     the queue of ranges, and the morsels' way back
 *   worker.c       a worker's loop
 */
#ifndef EXECUTOR_PARALLEL_LEADER_H
#define EXECUTOR_PARALLEL_LEADER_H

#include "executor/arms.h"

/* NULL if the arm's source can have no workers. None is launched yet. */
ScanLeader *leader_begin(HostArm *host);

/* In place of the arm's next claim: what its feed is to read. Empty if there is nothing now. */
RowSource leader_next_range(ScanLeader *leader);

/* As wait_for_arms, while it awaits workers. A worker's morsel ends the wait too. */
void leader_wait(const ScanLeader *leader, int threads);

/* The rest also take NULL. */

/* Gives the feed the workers' morsels, and them more ranges. Returns whether there was a morsel. */
bool leader_exchange(ScanLeader *leader);
bool leader_has_delivery(const ScanLeader *leader);   /* a morsel waits for leader_exchange */
bool leader_awaits_workers(const ScanLeader *leader); /* some morsel has yet to reach the feed */
void leader_cancel(ScanLeader *leader);

/* Once the feed is empty: waits for the workers to exit, and adds up their buffers and CPU time. */
void leader_end(ScanLeader *leader);

#endif
