/* What an execution did, for EXPLAIN ANALYZE and the statistics. */
#ifndef EXECUTOR_REPORT_H
#define EXECUTOR_REPORT_H

#include "planner/split_plan.h"
#include "split/phase_clock.h"

typedef enum RerunCause {
    RERUN_ERROR,
    RERUN_UNFIT,
    RERUN_MEMORY, /* never counted, but the view keeps its column */
    RERUN_UNSORTED,
    RERUN_DEVICE_BROKEN,
    RERUN_DEVICE_SLOW,
    RERUN_REPEATED,
    RERUN_CAUSE_COUNT
} RerunCause;

#define REPORT_TEXT_SIZE 768

/* A filter or a join. `build` is the pipeline that a join, or a filter made of one, depends on. */
typedef struct StepReport {
    const char *name;
    const void *build;
} StepReport;

/* What the GPU did for a pipeline, besides scanning. */
typedef struct DeviceReport {
    const char *why_unused;
    bool ran_distinct, ran_having, ran_top_k;
    int64 batches, records_sent, records_received;
    int64 table_bytes_sent, table_bytes_kept;
    double kernel_seconds;
} DeviceReport;

/* Pipelines refer to each other by address. One that is no longer listed may have been freed. */
typedef struct PipelineReport {
    const Side *side;   /* its source, or */
    const void *origin; /* the pipeline whose records it reads */
    List *steps;
    List *runtime_filters;
    List *sinks;
    int64 device_rows, host_rows, result_rows;
    int64 skipped_pages, listed_pages;
    int planned_workers, launched_workers;
    int64 worker_pages;
    int partitions; /* scans, if it begins with a partitioned join */
    double seconds, device_seconds, host_seconds;
    size_t peak_bytes;
    int64 spilled_bytes;
    unsigned kernel_uses; /* a bit for each KernelUse */
    DeviceReport device;
} PipelineReport;

typedef struct Report {
    char device[REPORT_TEXT_SIZE];
    bool has_device;
    int threads;
    /* Of the last pass over the split table. */
    double device_share;
    int64 device_granularity;
    int64 device_rows, host_rows;
    int64 cached_pages, heap_pages;
    /* Of all passes. */
    int passes;
    double device_seconds, host_seconds, wall_seconds, overlap_seconds;
    double materialize_seconds, merge_seconds;
    PhaseTimes cpu; /* only under EXPLAIN ANALYZE */
    size_t peak_bytes;
    bool spilled;
    List *pipelines;       /* in the order in which they ran */
    List *backend_columns; /* expressions that the backend computed for the arms */
    unsigned rerun_causes; /* a bit for each */
    char rerun[REPORT_TEXT_SIZE];
} Report;

/* Notes that `what` was run again because of `why`. Only the first note for each cause is kept. */
void report_rerun(Report *report, RerunCause cause, const char *what, const char *why);

/* stats.c */
void stats_install(void);
void stats_add(const Report *report, bool is_subquery); /* a subquery is not counted as a query */

#endif
