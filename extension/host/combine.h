/*
 * The merge phase of parallel aggregation and sorting: combines partial results (partials) into
 * one, in parallel on a team. They come from the threads of a job, or from the CPU and GPU arms.
 */
#ifndef HOST_COMBINE_H
#define HOST_COMBINE_H

#include "host/string_pool.h"
#include "host/thread_pool.h"
#include "program/partial.h"
#include "split/merge.h"

/* Adapts a team to the interface through which the merge helpers use threads. */
Workers team_workers(Team *team);

/*
 * Merges and consumes the partials, which come in row order where that matters. If one has failed,
 * the first such failure is the result. The merge itself can fail too: for want of memory, by a
 * fault in combining two aggregate states, or because too many ordered groups are out of order.
 * Pass the records' `strings` unless equal keys are known to have equal words.
 */
Partial combine_partials(const Sink *sink, Partial *partials, size_t count,
                         const StringPool *strings, Team *team, Memory *memory);

/* The same for the last merge, in which totals of any rows are also finalized. */
Partial combine_and_finalize(const Sink *sink, Partial *partials, size_t count,
                             const StringPool *strings, Finalizer finalize, Team *team,
                             Memory *memory);

/*
 * Makes a partial of ordered groups from `run`, which has a record for each run of consecutive rows
 * with one key, in row order. It uses only the calling thread, which may be any of the team's.
 */
Partial combine_key_runs(const Sink *sink, RecordRun run, Team *team, int thread, Memory *memory);

/*
 * Folds the groups that have equal keys, and leaves the result as one run in a block of its own, on
 * the calling thread. Returns a failure, or 0.
 */
unsigned combine_equal_groups(const Sink *sink, Records *groups, const StringPool *strings,
                              TeamThread thread, Memory *memory);

/*
 * Radix-sorts records on their normalized key, the leading `key_words`, on the calling thread.
 * Equal keys come in any order. Returns false for want of memory or if the team is stopping.
 */
bool sort_records(RecordRun run, int width, int key_words, Team *team, int thread, Memory *memory);

/* Reverses the order of the records in place. Returns false if the team is stopping. */
bool reverse_run(RecordRun run, int width, TeamThread thread);

#endif
