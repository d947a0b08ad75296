/*
 * A sink is where a pipeline ends. Its state has the records that the arms have delivered so far:
 * in memory while they fit, and from then on in a segment store. Once it is finalized, it is a
 * source for later pipelines (host/sink/record_set.h).
 *
 *   sink_begin     for the pipeline
 *   sink_fork      for each arm. A host job's threads consume batches into it (collector.h).
 *   sink_absorb    takes an arm's records, whole or not at all
 *   sink_finalize  merges them by the terminal's rule, in parallel
 *
 * Call these only on the team's leader. After a failure, which stays in the state, they do nothing.
 */
#ifndef HOST_SINK_SINK_STATE_H
#define HOST_SINK_SINK_STATE_H

#include "host/job.h"
#include "split/merge.h"

/* How one kind of sink goes beyond memory. */
typedef struct SinkOps {
    const char *name; /* NULL if its terminal's says it */
    SpillOrder spill_order;
    Deduplication deduplication;
    bool always_stores;                                  /* its records are read only as segments */
    unsigned (*merge_spilled)(Spill *spill, Team *team); /* optional */
} SinkOps;

extern const SinkOps group_sink; /* hash aggregation, external if need be */
extern const SinkOps count_sink; /* the same, for readers that compare strings by number */
extern const SinkOps sort_sink;  /* sort and top-k, by external merge if need be */
extern const SinkOps row_sink;   /* rows in the source's order, as segments */

extern const SinkOps join_build_sink; /* a build side, partitioned if it outgrows memory */
extern const SinkOps join_probe_sink; /* the probe rows for a partitioned build side */

typedef struct SinkResources {
    Team *team;
    StoreResources store;
    int batch_rows;
} SinkResources;

typedef struct SinkState {
    const SinkOps *ops;
    Sink layout;
    SinkResources resources;
    Finalizer finalizer; /* optional, for totals that stay in memory */
    unsigned failure;

    /* Unless the spill is active. */
    Partial *partials;
    size_t partial_count;
    size_t merged_rows; /* as of the latest merge */
    Records records;    /* once it is finalized */
    Memory *text_memory;
    StringPool *strings;

    Spill spill;
    const void *origin; /* for the caller: the pipeline that filled it */
} SinkState;

/* These two return NULL for want of memory. */
SinkState *sink_begin(const SinkOps *ops, const Sink *layout, SinkResources resources);
SinkState *sink_fork(const SinkState *sink);
void sink_free(SinkState *sink); /* also NULL */

JobResources sink_job_resources(SinkState *sink);

/* Takes a partial whose strings are in the sink's pool. */
void sink_add(SinkState *sink, Partial partial);
void sink_renumber(SinkState *sink, const Records *records, TextLookup from);

/* Frees `fork`, whose rows come after the sink's. */
void sink_absorb(SinkState *sink, SinkState *fork);
void sink_merge(SinkState *sink); /* what it has in memory */
void sink_finalize(SinkState *sink);

/* Moves a finalized sink's records to its store: as its kind of sink spills, or just compressed. */
void sink_spill(SinkState *sink);
void sink_compress(SinkState *sink);

static inline bool sink_is_stored(const SinkState *sink)
{
    return sink->spill.is_active;
}

/* Of a finalized sink. The bytes are those of its records with their strings. */
size_t sink_rows(const SinkState *sink);
size_t sink_bytes(const SinkState *sink);

#endif
