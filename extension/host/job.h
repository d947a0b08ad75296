/*
 * A job runs one program over rows on a team's threads, each with state of its own, and gives one
 * partial.
 */
#ifndef HOST_JOB_H
#define HOST_JOB_H

#include "host/string_pool.h"
#include "host/thread_pool.h"
#include "program/partial.h"
#include "program/segment.h"

typedef struct HostJob HostJob;

typedef struct JobResources {
    Team *team;
    Memory *budget;  /* for what grows with the data, the partial included */
    Memory *scratch; /* for vectors and other state of bounded size */
    StringPool *strings;
    int batch_rows; /* the most rows in a vector; 0 for the default */
} JobResources;

/* Returns NULL for want of memory. */
HostJob *host_job_create(const Program *program, JobResources resources);

/*
 * These run on any of the team's threads. `order` places the call's rows among the job's others.
 * The job keeps nothing that points into the segments.
 */
void host_job_run_spans(HostJob *job, int thread, const Span *spans, int count, int64_t order);
void host_job_run_records(HostJob *job, int thread, RecordRun run, int width, int64_t order);

/*
 * Gives the build rows of right join `join` that are not `matched` to the stages after it, with
 * every column, the position and all earlier matches NULL.
 */
void host_job_run_unmatched(HostJob *job, int thread, int join, const uint8_t *matched);

/* From any thread. Once a job has a failure, its runs return early. */
void host_job_fail(HostJob *job, unsigned failure);
unsigned host_job_failure(const HostJob *job);

/* On the team's leader, when no run is in progress. It frees the job, and all but the partial. */
Partial host_job_finish(HostJob *job);

#endif
