/*
 * An Execution is one attempt to answer a query block in the arms (the GPU and the CPU threads),
 * with its threads, memory and temporary file. It runs the block's pipelines in dependency order:
 *
 *   1. each build side into a hash table, and the rankings and late builds (tables.c)
 *   2. the probe side through its joins into the terminal's sinks (pipeline.c)
 *   3. for groups, what reads those sinks: grouping sets, DISTINCT aggregates, percentiles and
 *      HAVING (groups.c); for a sort, its windows (windows.c)
 *
 * Its result is a sink, which the block above reads as segments, or the node as tuples (result.c).
 */
#ifndef EXECUTOR_EXECUTION_H
#define EXECUTOR_EXECUTION_H

#include "utils/tuplestore.h"

#include "device/job.h"
#include "executor/record_cursor.h"
#include "executor/report.h"
#include "executor/source/source.h"
#include "executor/temp_file.h"

/* The GPU runs a job for each of a pipeline's sinks. With more, the host works alone. */
#define MAX_DEVICE_JOBS 8

struct Execution {
    SplitQuery *query;
    Sides *sides;
    Report *report;
    Identity starter;
    Oid author;               /* see constants_author */
    ParamListInfo parameters; /* for the constants that are evaluated on first use */
    TupleDesc outputs;
    uint32 stamp; /* see storage/recurrence.h */

    size_t bytes_elsewhere; /* of the budget, in other blocks' results */
    MemoryContext context;
    MemoryContextCallback on_reset;

    /* Only while it runs. An error's cleanup stops and releases these. */
    Execution *outer; /* the one within which this one runs, or NULL */
    Team *team;
    int reserved_threads;
    Source *open_source;
    DeviceJob *device_jobs[MAX_DEVICE_JOBS];
    int device_job_count;
    List *follow_ups; /* of the running pipeline's sinks: see follow_up.h */

    Memory *budget;
    Memory *scratch; /* for state of bounded size */
    TempFile temp_file;
    SinkState *builds[MAX_SIDES];         /* until their tables are made, unless they are spilled */
    const void *build_origins[MAX_SIDES]; /* the pipelines that filled them */
    double build_rows[MAX_SIDES];
    struct KeyFilter *key_filters[MAX_SIDES];

    bool has_no_rows; /* some side is empty, and so is the join */
    bool prepared;    /* prepare_tables has run */

    SinkState *result;
    SinkState *wanted; /* if set, the positions of the only records that need be returned */
    RecordCursor cursor;
    RecordCursor wanted_cursor;
    Tuplestorestate *store; /* if set, it has the answer instead */
};

/*
 * execution.c. An `unsigned` result in the executor is a mask of FAULT_ and FAILURE_ bits, or 0.
 * FAILURE_MEMORY means that the system refused memory or a temporary file, and ends in an error.
 */
unsigned execution_run(Execution *execution);
void execution_release(Execution *execution); /* frees its result, but not its report */
__attribute__((noreturn)) void raise_lack_of_memory(const Execution *execution);
SinkState *begin_sink(Execution *execution, const SinkOps *ops, const Sink *layout);
void note_peak_memory(Execution *execution, PipelineReport *pipeline); /* which may be NULL */
/* Frees cached blocks as needed to leave room for memory that PostgreSQL allocates. */
void limit_block_cache(size_t other_bytes);
void close_device_jobs(Execution *execution);
double clock_seconds(void);

/* Checks for interrupts, and does what the threads need of the backend for their temporary file. */
void serve_threads(void);

/* Polls the team's descriptor, unless it is -1, and the device's. It may return early. */
void wait_for_arms(const Execution *execution, int threads, double seconds);

/* tables.c */
unsigned prepare_tables(Execution *execution);
void free_tables(Execution *execution); /* but those that the result refers to */
void load_tables(Execution *execution, const Pass *pass);

/* A JoinTable and a StringTable count their rows and bytes in 32 bits. */
#define MAX_SIDE_BYTES ((size_t)3 << 30)

SinkState *begin_build_sink(Execution *execution, const Sink *layout);
void free_side_tables(Execution *execution, int side);
unsigned make_side_tables(Execution *execution, int side, const LateBuild *late,
                          const Records *rows, const StringPool *strings);
/* An estimate, for these of the side's rows. */
size_t side_tables_bytes(const Execution *execution, int side, size_t rows, size_t record_bytes);

/* index_choice.c: for a side whose tables are made. If so, the attempt ends with this failure. */
#define FAILURE_FEW_MATCHES (FAILURE_UNSORTED << 1)
bool index_is_quicker(const Execution *execution, int side);

/* zone_tables.c */
unsigned make_zone_tables(Execution *execution, TableSource *offsets);

/* ranks.c */
ProgramTable rank_build_column(Execution *execution, const TableSource *ranks, const Records *rows,
                               const StringPool *strings);
unsigned rank_into_tables(Execution *execution, TableSource *ranks);
SinkState *rank_into_build_side(Execution *execution, const Ranking *ranking);

/* groups.c */
unsigned answer_groups(Execution *execution);

/* Adds a record with this key and empty accumulators. */
int64 *add_joined_record(RecordWriter *writer, const int64 *key, TextLookup text);

/* roll_up.c: frees the groups on all the keys, and returns those of every grouping set. */
SinkState *roll_up(Execution *execution, SinkState *finest);

/* windows.c: frees the sorted rows, and returns them with their window functions. */
SinkState *compute_windows(Execution *execution, SinkState *sorted);

/* percentiles.c: adds the set's part of each group's record to `joined`. */
unsigned find_percentiles(Execution *execution, const PercentileSet *set, const SinkState *groups,
                          SinkState *joined);

/* collected.c: likewise, from the rows that the set's sink has, which it frees. */
unsigned finish_collected(Execution *execution, const CollectedSet *set, SinkState *rows,
                          SinkState *joined);

/* result.c */
void result_rewind(Execution *execution);
bool result_next(Execution *execution, Datum *values, bool *nulls); /* in the current context */
void result_store(Execution *execution); /* moves the rest to `store`, which it makes */

#endif
