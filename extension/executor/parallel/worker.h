/* What the leader puts in a parallel context for the workers. */
#ifndef EXECUTOR_PARALLEL_WORKER_H
#define EXECUTOR_PARALLEL_WORKER_H

#include "access/parallel.h"
#include "executor/instrument.h"

/* Keys of the context's table of contents. */
typedef enum WorkerKey {
    KEY_SETUP = 1,
    KEY_DESCRIPTION,
    KEY_EXCHANGE,
    KEY_QUERY_TEXT
} WorkerKey;

typedef struct WorkerUsage {
    BufferUsage buffers;
    WalUsage wal;
    double cpu_seconds;
} WorkerUsage;

/* The limits are for each worker. */
typedef struct WorkerSetup {
    int threads;
    size_t budget;
    size_t allowance; /* as in ColumnSet, and as much again for morsels on their way */
    bool expects_late_columns;
    uint64 clock_steps; /* see CacheUser */
    WorkerUsage usages[FLEXIBLE_ARRAY_MEMBER];
} WorkerSetup;

PGDLLEXPORT void split_exec_scan_worker(dsm_segment *segment, shm_toc *contents);

#endif
