/* The merge phase of an external sort: a k-way merge of a store's sorted runs. */
#ifndef HOST_SPILL_RUN_MERGER_H
#define HOST_SPILL_RUN_MERGER_H

#include "host/spill/spill.h"

typedef struct RunMerger RunMerger;

/*
 * Merges runs into longer ones, in parallel, until memory holds a segment of each. Call only on the
 * team's leader.
 */
unsigned reduce_sorted_runs(Spill *spill, Team *team);

/* Each partition of the range is a run. NULL for want of memory. */
RunMerger *run_merger_create(const SegmentStore *store, SegmentRange runs);
void run_merger_destroy(RunMerger *merger);

/* The next record, which lasts with its text until the next call. NULL at the end, or on failure.
 */
const int64_t *run_merger_next(RunMerger *merger, TextLookup *text);
unsigned run_merger_failure(const RunMerger *merger);

#endif
