/*
 * The backend's interface to a job: one program's run on the GPU service, for the device arm (the
 * GPU's share of a query). The calls come in this order, with polls between:
 *
 *   open, offer (optional), submit for each batch, finish, result, close
 *
 * Nothing here blocks on the service, except device_available when asked to, and a fault of the
 * service never raises an error: the job becomes DEVICE_BROKEN. Sending the program's tables and
 * reading the result can take long, so submit, finish and result check for interrupts.
 */
#ifndef DEVICE_JOB_H
#define DEVICE_JOB_H

#include "program/program.h"
#include "program/segment.h"
#include "program/tables.h"
#include "split/records.h"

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

/* The result may take up to `budget` bytes. The program must outlive the job. */
DeviceJob *device_job_open(const Program *program, size_t budget);

/*
 * Asks how many of these cached segments, from the first on, are resident in GPU memory. The
 * service uploads more of them in the background, for later jobs, even if this one is closed at
 * once.
 */
void device_job_offer(DeviceJob *job, const Segment *const *segments, int count);
int device_job_resident(const DeviceJob *job); /* -1 until the answer has come */

/*
 * Spans are submitted in row order, as batches. Columns from outside the cache are copied before
 * this returns; cached ones must stay referenced while the job is open.
 */
bool device_job_has_room(const DeviceJob *job);
void device_job_submit(DeviceJob *job, const Span *spans, int count);
int64_t device_job_batches_done(const DeviceJob *job);

void device_job_finish(DeviceJob *job); /* no more spans follow */

/*
 * Sends and receives what it can. A job may finish early, with a failure. One that has waited for
 * split_exec.device_timeout without a sign of progress is broken.
 */
DeviceJobState device_job_poll(DeviceJob *job);
int device_job_socket(const DeviceJob *job); /* readable when a reply waits; -1 once it has ended */
const char *device_job_error(const DeviceJob *job); /* why it is DEVICE_BROKEN */

unsigned device_job_failure(const DeviceJob *job);     /* the result's; 0 until it has finished */
unsigned device_job_kernel_uses(const DeviceJob *job); /* likewise: a bit for each KernelUse */

/* Copies a finished job's result into `memory`; its strings last until the job is closed. */
DeviceResult device_job_result(DeviceJob *job, Memory *memory);

/* Cancels the job and frees it. Safe in error cleanup: it does not wait, lock or raise. */
void device_job_close(DeviceJob *job);

#endif
