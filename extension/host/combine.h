/*
 * Combines partials, of threads or of arms, through the merge helpers and on all of a team.
 */
#ifndef HOST_COMBINE_H
#define HOST_COMBINE_H

#include "host/thread_pool.h"
#include "program/partial.h"

Workers team_workers(Team *team);

/*
 * The partials come in row order where that matters, and are used up. The first failed one is the
 * result. A merge can fail too: for want of memory, by a fault in a fold, or by heavy disorder.
 */
Partial combine_partials(const Program *program, Partial *partials, size_t count, Team *team,
                         Memory *memory);

/*
 * Makes a partial of ordered groups from `run`, which has a record for each stretch of rows with
 * one key, in row order. It runs on the calling thread alone, which may be any of the team's.
 */
Partial combine_key_runs(const Sink *sink, RecordRun run, Team *team, int thread, Memory *memory);

/*
 * Sorts records on their leading words, on the calling thread. Equal keys come in any order.
 * Returns false for want of memory or if the team is stopping.
 */
bool sort_records(RecordRun run, int width, int key_words, Team *team, int thread, Memory *memory);

#endif
