/* One attempt to answer a split plan in the arms, and all that it holds. */
#ifndef EXECUTOR_EXECUTION_H
#define EXECUTOR_EXECUTION_H

#include "nodes/execnodes.h"
#include "utils/tuplestore.h"

#include "device/job.h"
#include "executor/report.h"
#include "executor/source.h"
#include "host/job.h"
#include "planner/query.h"

/* Memory for records, with the strings that they name. Dropping it whole undoes a failed pass. */
typedef struct Workspace {
    Memory *memory;
    StringPool *strings;
    MemoryContext datums; /* that records point to */
} Workspace;

typedef enum WorkspaceUse {
    WORK_TABLES, /* build sides and ranks, and the text that they share */
    WORK_RESULT,
    WORK_PAIRS, /* a DISTINCT aggregate's */
    WORKSPACE_COUNT
} WorkspaceUse;

/* Records, or the addresses of records in their last word, and a place among them. */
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
    bool prepared; /* the tables that programs carry are made */

    /* The answer is in `store` if there is one; otherwise in the result workspace. */
    RecordCursor cursor;
    Tuplestorestate *store;
} Execution;

/* execution.c. Like most functions here, this returns faults and failures, or 0. */
unsigned execution_run(Execution *execution);
Workspace *workspace_open(Execution *execution, WorkspaceUse use); /* closes those from `use` on */
void workspaces_close(Execution *execution, WorkspaceUse from);
JobResources job_resources(const Execution *execution, const Workspace *workspace);
double clock_seconds(void);
__attribute__((noreturn)) void raise_out_of_memory(void);

/* Either descriptor may be -1. It may return early, and checks for interrupts. */
void wait_for_arms(int threads, int device, double seconds);

/* Replaces the numbers of interned text by those that `strings` gives it. False for want of memory.
 */
bool renumber_strings(const Sink *sink, RecordRun run, Value (*string_at)(const void *, int64),
                      const void *from, StringPool *strings);

/* One of 2^bits equal parts of some range. */
typedef struct Slice {
    int bits;
    int64 number;
} Slice;

/* Does the work for the whole range or, as far as memory requires, for ever smaller parts of it. */
unsigned in_slices(Execution *execution, unsigned (*work)(Execution *, Slice, void *context),
                   void *context, bool divisible);

/* tables.c */
unsigned prepare_tables(Execution *execution);
Pass finish_pass(Execution *execution, const Builder *builder); /* with its tables in place */

/* pass.c */
ColumnSet column_set(Execution *execution, const Pass *pass, const Workspace *workspace);
Partial scan_side(Execution *execution, const Builder *builder, const Workspace *workspace);
Partial scan_slice_of_pages(Execution *execution, const Builder *builder,
                            const Workspace *workspace, Slice pages);
Partial scan_records(Execution *execution, const Builder *builder, const Workspace *workspace,
                     const Records *records);
Partial combine_two(Execution *execution, const Program *program, Memory *memory, Partial first,
                    Partial second);

/* groups.c */
unsigned answer_groups(Execution *execution);

/* percentiles.c: gives the set's part of the groups' records. */
Partial find_percentiles(Execution *execution, const PercentileSet *set, const Builder *main,
                         const Records *groups);

/* rows.c */
unsigned answer_rows(Execution *execution);

/* result.c */
const int64 *cursor_next(RecordCursor *cursor);
RecordReader record_reader(const Execution *execution);
void read_record(const Execution *execution, const int64 *record, Datum *values, bool *nulls);
Tuplestorestate *result_store(Execution *execution);
void drain_cursor(Execution *execution,
                  void (*put)(const int64 *record, Datum *values, bool *nulls, void *context),
                  void *context);
void store_cursor(Execution *execution); /* moves what the cursor has to the store */

#endif
