/*
 * An Execution is one attempt to answer a split plan in the arms (the GPU and the CPU threads),
 * with its threads, memory and result. It builds the lookup tables (tables.c), runs passes over the
 * table (pass.c) to aggregate (groups.c) or to sort (rows.c), and leaves records for result.c to
 * decode.
 */
#ifndef EXECUTOR_EXECUTION_H
#define EXECUTOR_EXECUTION_H

#include "nodes/execnodes.h"
#include "utils/tuplestore.h"

#include "device/job.h"
#include "executor/report.h"
#include "executor/source.h"
#include "host/job.h"
#include "planner/query.h"

/* An arena for records and the string pool that they refer to. Dropping it undoes a failed pass. */
typedef struct Workspace {
    Memory *memory;
    StringPool *strings;
    MemoryContext datums; /* that records point to */
} Workspace;

/* Workspaces form a stack, in this order, and share one memory budget. */
typedef enum WorkspaceUse {
    WORK_TABLES, /* build sides and ranks, and the text that they share */
    WORK_RESULT,
    WORK_PAIRS, /* a DISTINCT aggregate's pairs of group key and value */
    WORKSPACE_COUNT
} WorkspaceUse;

/* An iterator over records. If `indirect`, each one's last word points to the record to return. */
typedef struct RecordCursor {
    Records records;
    bool indirect;
    size_t run, index;
} RecordCursor;

typedef struct Execution {
    SplitQuery *query;
    Sources *sources;
    Report *report;
    Identity starter;
    ParamListInfo parameters; /* for the constants that are evaluated on first use */
    TupleDesc outputs;
    bool scrolls;
    int64 limit;
    MemoryContextCallback on_reset;

    /* Only while it runs. An error's cleanup stops and releases these. */
    struct Execution *outer; /* the one within which this one runs, or NULL */
    Team *team;
    int reserved_threads;
    PageScan *scan;
    DeviceJob *device_job;

    size_t budget;
    Memory *scratch;
    Workspace workspaces[WORKSPACE_COUNT];
    Records builds[MAX_SIDES];
    bool prepared; /* prepare_tables has run */

    /* The answer is in `store` if there is one; otherwise in the result workspace. */
    RecordCursor cursor;
    Tuplestorestate *store;
} Execution;

/* execution.c. An `unsigned` result in this file is a mask of FAULT_ and FAILURE_ bits, or 0. */
unsigned execution_run(Execution *execution);
Workspace *workspace_open(Execution *execution, WorkspaceUse use); /* closes those from `use` on */
void workspaces_close(Execution *execution, WorkspaceUse from);
JobResources job_resources(const Execution *execution, const Workspace *workspace);
double clock_seconds(void);
__attribute__((noreturn)) void raise_out_of_memory(void);

/*
 * Polls the team's and the device's descriptors, either of which may be -1. It may return early,
 * and checks for interrupts.
 */
void wait_for_arms(int threads, int device, double seconds);

/*
 * Re-encodes the records' text from another dictionary, `from`, into the pool `strings`. False if
 * memory runs out.
 */
bool renumber_strings(const Sink *sink, RecordRun run, Value (*string_at)(const void *, int64),
                      const void *from, StringPool *strings);

/* One of 2^bits equal parts of the input: a hash partition of the keys, or a range of pages. */
typedef struct SpillPartition {
    int bits;
    int64 number;
} SpillPartition;

/*
 * Runs `work` on the whole input. If `divisible`, each time that runs out of memory the partitions
 * still to be done are halved.
 */
unsigned run_partitioned(Execution *execution,
                         unsigned (*work)(Execution *, SpillPartition, void *context),
                         void *context, bool divisible);

/* tables.c */
unsigned prepare_tables(Execution *execution);
Pass finish_pass(Execution *execution, const Builder *builder); /* builder_finish, plus tables */

/* pass.c. A Partial is a pass's result: its records, or a failure. */
ColumnSet column_set(Execution *execution, const Pass *pass, const Workspace *workspace);
Partial scan_side(Execution *execution, const Builder *builder, const Workspace *workspace);
Partial scan_page_range(Execution *execution, const Builder *builder, const Workspace *workspace,
                        SpillPartition pages);
Partial scan_records(Execution *execution, const Builder *builder, const Workspace *workspace,
                     const Records *records);
Partial combine_two(Execution *execution, const Program *program, Memory *memory, Partial first,
                    Partial second);

/* groups.c */
unsigned answer_groups(Execution *execution);

/* percentiles.c: computes the set's part of each group's record. */
Partial find_percentiles(Execution *execution, const PercentileSet *set, const Builder *main,
                         const Records *groups);

/* rows.c */
unsigned answer_rows(Execution *execution);

/* result.c */
const int64 *cursor_next(RecordCursor *cursor);
RecordReader record_reader(const Execution *execution);
void read_record(const Execution *execution, const int64 *record, Datum *values, bool *nulls);
Tuplestorestate *result_store(Execution *execution);
/* Decodes each remaining record and calls `put`. The values last only for that call. */
void drain_cursor(Execution *execution,
                  void (*put)(const int64 *record, Datum *values, bool *nulls, void *context),
                  void *context);
void store_cursor(Execution *execution); /* moves what the cursor has to the store */

#endif
