/*
 * The host (CPU) arm's pipeline. A job runs one program over rows on a team's threads, a morsel to
 * a call and with thread-local state, and then merges that state into one partial.
 *
 * An arm is one of the two executors between which a query's rows are split: the CPU or the GPU. A
 * partial is the result over some of the rows, as an array of fixed-size records. The terminal is
 * the pipeline's last operator: totals, grouping, top-k, a sort or plain rows.
 */
#ifndef HOST_JOB_H
#define HOST_JOB_H

#include "host/spill/spill.h"
#include "program/partial.h"
#include "program/segment.h"

typedef struct HostJob HostJob;

typedef struct JobResources {
    Team *team;
    Memory *budget;  /* for what grows with the data, the partial included */
    Memory *scratch; /* for vectors and other state of bounded size */
    StringPool *strings;
    int batch_rows; /* the most rows in a vector; 0 for the default */
    /*
     * Where records go that outgrow the budget; with NULL, the job fails instead. Once the spill is
     * active the job may reset `text_memory`, which holds `strings` and nothing else.
     */
    Spill *spill;
    Memory *text_memory;
    double source_rows; /* an estimate of the rows that the job will be given, or 0 */
} JobResources;

/* Returns NULL for want of memory. */
HostJob *host_job_create(const Program *program, JobResources resources);

/*
 * Runs one morsel, and may be called on any of the team's threads. `order` ranks the morsel
 * among the job's others, for terminals that keep row order. The job keeps nothing that points into
 * the segments.
 */
void host_job_run_spans(HostJob *job, int thread, const Span *spans, int count, int64_t order);

/*
 * Completes right or full join `join`: sends the build rows that are not `matched` through the
 * stages after it, with every column, the position and all earlier matches NULL.
 */
void host_job_run_unmatched(HostJob *job, int thread, int join, const uint8_t *matched);

/* Callable from any thread. Once a job has a failure, its runs return early. */
void host_job_fail(HostJob *job, unsigned failure);
unsigned host_job_failure(const HostJob *job);

/*
 * Merges the threads' results, and frees the job and all else but the partial, which lacks the
 * records that were spilled. Call only on the team's leader, when no run is in progress.
 */
Partial host_job_finish(HostJob *job);

#endif
