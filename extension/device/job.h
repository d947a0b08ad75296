/*
 * The backend's interface to a job: one program's run on the GPU service, for the device arm (the
 * GPU's share of a query). The calls come in this order, with polls between:
 *
 *   open, offer, send_tables, submit for each batch, add_records, follow_up, finish, result, close
 *
 * Only open, finish, result and close are needed.
 *
 * Nothing here blocks on the service, except device_available when asked to, and a fault of the
 * service never raises an error: the job becomes DEVICE_BROKEN. Sending the program's tables and
 * reading the result can take long, so submit, finish and result check for interrupts.
 */
#ifndef DEVICE_JOB_H
#define DEVICE_JOB_H

#include "device/protocol.h"
#include "host/spill/record_columns.h"
#include "program/tables.h"

/* A fixed split_exec.device_share is rounded to a multiple of this many pages. */
#define DEVICE_GRANULARITY 4

typedef struct DeviceJob DeviceJob;

typedef enum DeviceJobState {
    DEVICE_RUNNING,
    DEVICE_FINISHED,
    DEVICE_BROKEN
} DeviceJobState;

typedef struct DeviceResult {
    unsigned failure; /* the data's FAULT_ bits, or FAILURE_MEMORY past the budget */
    /*
     * As in Partial, but ordered groups come in the order in which their keys first appeared, so
     * they ascend only if the rows did.
     */
    RecordRun records;
    /* The strings behind the sink's interned words, which hold numbers below string_count. */
    int64_t string_count;
    const Value *strings;
    uint8_t *matched[MAX_JOINS];
} DeviceResult;

/* From _PG_init, while preloading: registers the supervisor and its shared state. */
void device_install(void);

/* The installed service's path, as the default of split_exec.device_service. */
const char *device_default_service(void);

/*
 * Whether a service is ready, after a brief wait for one that is starting if `wait` is set.
 * `description` gets the card's name, "emulated", or "none (the reason)".
 */
bool device_available(bool wait, const char **description);

uint32_t device_wait_event(void); /* for pg_stat_activity */

/* A seed for the digests of tables: secret, and another for each role and database. */
uint64_t device_digest_seed(void);

/* The result may take up to `budget` bytes. The program must outlive the job. */
DeviceJob *device_job_open(const Program *program, size_t budget);

/* A cached segment or, if that is NULL, entries of a manifest. */
typedef struct OfferedRows {
    const Segment *segment;
    ManifestRange range;
} OfferedRows;

/*
 * Asks how many of these segments and entries, from the first on, are resident in GPU memory. The
 * service uploads more of them in the background, for later jobs, even if this one is closed at
 * once.
 */
void device_job_offer(DeviceJob *job, const OfferedRows *rows, int count);
int device_job_resident(const DeviceJob *job); /* -1 until the answer has come */

/* Smaller tables go with each program. Asking whether the service has one would take longer. */
#define MIN_KEPT_TABLE_BYTES ((size_t)64 << 10)

typedef enum TableTransfer {
    TABLES_UNNAMED,
    TABLES_ASKED_FOR, /* until the service has said what it has */
    TABLES_GOING,     /* each call sends a little more */
    TABLES_SENT
} TableTransfer;

/*
 * Has the service keep the program's large tables for later jobs, and sends what it lacks of them.
 * There is a digest for each of the program's tables. Call it until they are sent; the job has no
 * room meanwhile. What was sent is not lost if the job is closed sooner.
 */
TableTransfer device_job_send_tables(DeviceJob *job, const TableDigest *digests);

/*
 * Spans are submitted in row order, as batches. Columns from outside the cache are copied before
 * this returns; cached ones must stay referenced while the job is open.
 */
bool device_job_has_room(const DeviceJob *job);
void device_job_submit(DeviceJob *job, const Span *spans, int count);
void device_job_submit_range(DeviceJob *job, ManifestRange range); /* likewise a batch */
int64_t device_job_batches_done(const DeviceJob *job);

/*
 * A job's groups may stay on the card after its last batch, and then only its result need fit the
 * budget. Say so before the first batch.
 */
void device_job_hold_groups(DeviceJob *job);
int64_t device_job_groups(const DeviceJob *job); /* in the batches that are done */
/* Merges other groups into those, as one more batch. Keys may repeat. */
void device_job_add_records(DeviceJob *job, RecordRun run, TextLookup text);
/* Runs a program over them, which must outlive the job. Its result is in no particular order. */
void device_job_follow_up(DeviceJob *job, const Program *program, const WireFollowUp *follow_up);

void device_job_finish(DeviceJob *job); /* no more spans follow */

/*
 * Sends and receives what it can. A job may finish early, with a failure. One that has waited for
 * split_exec.device_timeout without a sign of progress is broken.
 */
DeviceJobState device_job_poll(DeviceJob *job);
int device_job_socket(const DeviceJob *job); /* readable when a reply waits; -1 once it has ended */
const char *device_job_error(const DeviceJob *job); /* why it is DEVICE_BROKEN */

typedef struct DeviceUsage {
    int64_t batches; /* of rows */
    int64_t records_sent;
    int64_t table_bytes_sent; /* of those that the service keeps */
    int64_t table_bytes_kept; /* what it had of them */
} DeviceUsage;

DeviceUsage device_job_usage(const DeviceJob *job);
ResultSummary device_job_summary(const DeviceJob *job); /* zeros until it has finished */

/* Copies a finished job's result into `memory`; its strings last until the job is closed. */
DeviceResult device_job_result(DeviceJob *job, Memory *memory);

/* Cancels the job and frees it. Safe in error cleanup: it does not wait, lock or raise. */
void device_job_close(DeviceJob *job);

#endif
