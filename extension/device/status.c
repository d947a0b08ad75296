/* The GPU service's status in shared memory, and the parts of job.h that call PostgreSQL. */
#include "postgres.h"

#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "storage/latch.h"
#include "storage/spin.h"

#include "compat.h"
#include "device/channel.h"
#include "device/client.h"
#include "device/status.h"
#include "interrupts.h"
#include "settings.h"
#include "shared_state.h"
#include "storage/cache.h"

#define SUPERVISOR_RESTART_SECONDS 1
#define START_WAIT_MS 3000
#define START_POLL_MS 5

typedef struct SharedStatus {
    slock_t lock;
    ServiceStatus status;
    uint64 digest_seed; /* it never changes */
} SharedStatus;

static void initialize_status(void *address)
{
    SharedStatus *shared = address;

    SpinLockInit(&shared->lock);
    if (!pg_strong_random(&shared->digest_seed, sizeof shared->digest_seed))
        elog(FATAL, "could not generate a random number");
    shared->status = (ServiceStatus){
        SERVICE_STARTING, 0, 0,
        "the GPU service's supervisor has not started: if this lasts, raise max_worker_processes"};
}

static SharedState state = {"split_exec device", sizeof(SharedStatus), initialize_status};
static const char *why_unsupervised = "split_exec is not in shared_preload_libraries";

void device_install(void)
{
    BackgroundWorker worker = {.bgw_name = "split_exec device supervisor",
                               .bgw_type = "split_exec device supervisor",
                               .bgw_flags = BGWORKER_SHMEM_ACCESS,
                               .bgw_start_time = BgWorkerStart_PostmasterStart,
                               .bgw_restart_time = SUPERVISOR_RESTART_SECONDS,
                               .bgw_library_name = "split_exec",
                               .bgw_function_name = "split_exec_supervise_device"};

    if (split_settings.device_service[0] == '\0') {
        why_unsupervised = "split_exec.device_service is empty";
        return;
    }
    RegisterBackgroundWorker(&worker);
    shared_state_request(&state);
}

const char *device_default_service(void)
{
    static char path[MAXPGPATH];

    join_path_components(path, pkglib_path, "split_exec_device");
    return path;
}

ServiceStatus service_status(void)
{
    SharedStatus *shared = state.address;
    ServiceStatus status = {SERVICE_NONE};

    if (!shared) {
        strlcpy(status.text, why_unsupervised, sizeof status.text);
        return status;
    }
    SpinLockAcquire(&shared->lock);
    status = shared->status;
    SpinLockRelease(&shared->lock);
    return status;
}

void service_status_publish(const ServiceStatus *status)
{
    SharedStatus *shared = state.address;

    SpinLockAcquire(&shared->lock);
    shared->status = *status;
    SpinLockRelease(&shared->lock);
}

uint64_t device_digest_seed(void)
{
    const SharedStatus *shared = state.address;

    return shared->digest_seed ^ ((uint64)MyDatabaseId << 32 | GetUserId());
}

uint32_t device_wait_event(void)
{
    static uint32 event;

    return named_wait_event(&event, "SplitExecDevice");
}

bool device_available(bool wait, const char **description)
{
    ServiceStatus status = service_status();
    int64 deadline = channel_clock_ms() + START_WAIT_MS;

    while (wait && status.state == SERVICE_STARTING && channel_clock_ms() < deadline) {
        (void)WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, START_POLL_MS,
                        device_wait_event());
        ResetLatch(MyLatch);
        CHECK_FOR_INTERRUPTS();
        status = service_status();
    }
    *description = psprintf(status.state == SERVICE_READY ? "%s" : "none (%s)", status.text);
    return status.state == SERVICE_READY;
}

DeviceJob *device_job_open(const Program *program, size_t budget)
{
    ServiceAddress address = {SERVICE_SOCKET_PATH, cache_base(), split_settings.device_timeout,
                              split_settings.device_kernel};
    DeviceJob *job = device_job_connect(address, program, budget, check_for_interrupts);

    if (!job)
        ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
    return job;
}
