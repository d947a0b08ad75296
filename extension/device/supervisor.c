/*
 * The GPU service's watchdog: a background worker that starts it, checks its health and restarts it
 * with exponential back-off.
 *
 * The service is this worker's child and not the postmaster's, so its death restarts nothing else.
 * It is asked for a report at intervals (a heartbeat), and killed if it does not answer or reports
 * that a job has waited too long for the card: only the end of its process stops a kernel.
 */
#include "postgres.h"

#include <assert.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "utils/guc.h"
#include "utils/wait_event.h"

#include "device/channel.h"
#include "device/status.h"
#include "settings.h"
#include "storage/cache.h"

#define FIRST_BACK_OFF_MS 100
#define LONGEST_BACK_OFF_MS 300000
/* A service that was ready for this long starts the back-off afresh. */
#define STEADY_MS 5000
/* A driver can take this long to wake a card and compile PTX for it. */
#define START_TIMEOUT_MS 120000
#define LONGEST_REPORT_INTERVAL_MS 1000
#define REPORTS_PER_TIMEOUT 4
#define EXIT_POLL_MS 10

PGDLLEXPORT void split_exec_supervise_device(Datum argument);

static ServiceStatus status;
static pid_t service;
static int control = -1;
static char logged_reason[REPLY_TEXT_SIZE];

static void publish(ServiceState state, const char *text)
{
    status.state = state;
    status.pid = state == SERVICE_READY ? service : 0;
    strlcpy(status.text, text, sizeof status.text);
    service_status_publish(&status);
}

/* A machine without a card gives the same reason at every attempt, and it is logged once. */
static void give_up(const char *reason)
{
    publish(SERVICE_NONE, reason);
    if (strcmp(reason, logged_reason) == 0)
        return;
    strlcpy(logged_reason, reason, sizeof logged_reason);
    ereport(LOG, errmsg("split_exec has no device: %s", reason),
            errdetail("The service is \"%s\". Queries run on the CPU until it starts.",
                      split_settings.device_service));
}

static void stop_supervising(int code, Datum argument)
{
    if (service > 0)
        kill(service, SIGKILL);
    unlink(SERVICE_SOCKET_PATH);
    publish(SERVICE_NONE, "the GPU service's supervisor has stopped");
}

/* Sleeps until the timeout, a signal, or input on `socket` (-1 for none). */
static void wait_a_while(int socket, int64 milliseconds)
{
    int events = WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH;

    (void)WaitLatchOrSocket(MyLatch, events | (socket >= 0 ? WL_SOCKET_READABLE : 0), socket,
                            Max(milliseconds, 0), PG_WAIT_EXTENSION);
    ResetLatch(MyLatch);
    if (ShutdownRequestPending)
        proc_exit(1);
    if (ConfigReloadPending) {
        ConfigReloadPending = false;
        ProcessConfigFile(PGC_SIGHUP);
    }
}

/* A failure to send is ignored: await_report notices the missing reply. */
static void ask(RequestKind kind, int listener, int cache)
{
    int64 kilobytes = split_settings.device_memory;
    Request request = {.kind = kind, .limit = kilobytes < 0 ? -1 : kilobytes * 1024};

    (void)channel_send(control, request, listener, cache);
}

static bool start_service(void)
{
    char reason[REPLY_TEXT_SIZE];
    int listener = channel_listen(SERVICE_SOCKET_PATH);

    service = listener < 0 ? -1 : channel_spawn(split_settings.device_service, &control);
    if (service > 0) {
        status.starts++;
        publish(SERVICE_STARTING, "the GPU service is starting");
        ask(REQUEST_START, listener, cache_descriptor());
    } else if (listener >= 0 && errno == ENOENT) {
        give_up("the GPU service is not installed: build split_exec with the CUDA toolkit, or "
                "correct split_exec.device_service");
    } else {
        snprintf(reason, sizeof reason, "could not %s the GPU service: %m",
                 listener < 0 ? "make a socket for" : "run");
        give_up(reason);
    }
    if (listener >= 0)
        close(listener);
    return service > 0;
}

/* Returns false, having said why, if no healthy report comes in time. */
static bool await_report(Reply *reply, int timeout_ms)
{
    int64 deadline = channel_clock_ms() + timeout_ms;
    Receipt receipt;

    while ((receipt = channel_receive(control, reply)) == RECEIPT_NOTHING_YET &&
           channel_clock_ms() < deadline)
        wait_a_while(control, deadline - channel_clock_ms());

    if (receipt == RECEIPT_END)
        give_up(reply->text);
    else if (receipt == RECEIPT_NOTHING_YET)
        give_up("the GPU service did not answer in time");
    else if (reply->report.stalled_ms >= split_settings.device_timeout)
        give_up("the GPU did not finish its work in time");
    else
        return true;
    return false;
}

/* Returns once the service has died or hung: true if it had been ready for STEADY_MS. */
static bool watch_service(void)
{
    Reply reply;

    if (!await_report(&reply, START_TIMEOUT_MS))
        return false;
    publish(SERVICE_READY, reply.text);
    logged_reason[0] = '\0';
    ereport(LOG, errmsg("split_exec's device is ready: %s", reply.text));

    int64 ready_since = channel_clock_ms();

    do {
        wait_a_while(control, Min(LONGEST_REPORT_INTERVAL_MS,
                                  split_settings.device_timeout / REPORTS_PER_TIMEOUT + 1));
        ask(REQUEST_REPORT, -1, -1);
    } while (await_report(&reply, split_settings.device_timeout));
    return channel_clock_ms() - ready_since >= STEADY_MS;
}

static void end_service(void)
{
    int exit_status = 0;

    assert(service > 0); /* kill() takes 0 and -1 for whole groups of processes */
    kill(service, SIGKILL);
    close(control);
    /* A process inside a driver may be slow to die, and must not hold up a shutdown. */
    while (waitpid(service, &exit_status, WNOHANG) == 0)
        wait_a_while(-1, EXIT_POLL_MS);
    service = 0;
    if (WIFSIGNALED(exit_status) && WTERMSIG(exit_status) != SIGKILL)
        ereport(LOG, errmsg("split_exec's GPU service was terminated by signal %d: %s",
                            WTERMSIG(exit_status), pg_strsignal(WTERMSIG(exit_status))));
}

void split_exec_supervise_device(Datum argument)
{
    int64 back_off = FIRST_BACK_OFF_MS;

    pqsignal(SIGHUP, SignalHandlerForConfigReload);
    pqsignal(SIGTERM, SignalHandlerForShutdownRequest);
    BackgroundWorkerUnblockSignals();
    status = service_status();
    before_shmem_exit(stop_supervising, 0);

    for (;; back_off = Min(2 * back_off, LONGEST_BACK_OFF_MS)) {
        if (start_service()) {
            if (watch_service())
                back_off = FIRST_BACK_OFF_MS;
            end_service();
        }
        /* A configuration reload ends this wait, so that a fix takes effect at once. */
        wait_a_while(-1, back_off);
    }
}
