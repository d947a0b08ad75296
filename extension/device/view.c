/* The row of the `devices` view: the supervisor's status, and the service's own figures. */
#include "postgres.h"

#include <unistd.h>

#include "access/htup_details.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "storage/latch.h"
#include "utils/builtins.h"

#include "device/channel.h"
#include "device/job.h"
#include "device/status.h"

#define REPORT_WAIT_MS 1000

enum {
    VIEW_NAME,
    VIEW_STATE,
    VIEW_REASON,
    VIEW_PID,
    VIEW_STARTS,
    VIEW_FIRST_FIGURE
};

static bool await_report(int channel, Reply *reply)
{
    int events = WL_LATCH_SET | WL_SOCKET_READABLE | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH;
    int64 deadline = channel_clock_ms() + REPORT_WAIT_MS;

    for (;;) {
        Receipt receipt = channel_receive(channel, reply);
        int64 remaining = deadline - channel_clock_ms();

        if (receipt != RECEIPT_NOTHING_YET || remaining <= 0)
            return receipt == RECEIPT_REPLY;
        (void)WaitLatchOrSocket(MyLatch, events, channel, remaining, device_wait_event());
        ResetLatch(MyLatch);
        CHECK_FOR_INTERRUPTS();
    }
}

static bool fetch_report(Reply *reply)
{
    int channel = channel_connect(SERVICE_SOCKET_PATH);
    volatile bool answered = false;

    if (channel < 0)
        return false;
    PG_TRY();
    {
        answered = channel_send(channel, (Request){.kind = REQUEST_REPORT}, -1, -1) &&
                   await_report(channel, reply);
    }
    PG_FINALLY();
    {
        close(channel);
    }
    PG_END_TRY();
    return answered;
}

PG_FUNCTION_INFO_V1(split_exec_device_status);
Datum split_exec_device_status(PG_FUNCTION_ARGS)
{
    static const char *const state_names[] = {
        [SERVICE_NONE] = "none", [SERVICE_STARTING] = "starting", [SERVICE_READY] = "ready"};
    ServiceStatus status = service_status();
    bool ready = status.state == SERVICE_READY;
    Reply reply = {0};
    bool answered = ready && fetch_report(&reply);
    const ServiceReport *report = &reply.report;
    int64 figures[] = {report->memory_total,   report->memory_limit,     report->memory_used,
                       report->resident_bytes, report->resident_columns, report->uploaded_bytes,
                       report->running_jobs,   report->finished_jobs};
    Datum values[VIEW_FIRST_FIGURE + lengthof(figures)];
    bool nulls[lengthof(values)] = {
        [VIEW_NAME] = !ready, [VIEW_REASON] = ready, [VIEW_PID] = !ready};
    TupleDesc row;

    if (get_call_result_type(fcinfo, NULL, &row) != TYPEFUNC_COMPOSITE ||
        row->natts != lengthof(values))
        elog(ERROR, "the declaration of split_exec.device_status does not match the library");
    values[VIEW_NAME] = values[VIEW_REASON] = CStringGetTextDatum(status.text);
    values[VIEW_STATE] =
        CStringGetTextDatum(ready && !answered ? "silent" : state_names[status.state]);
    values[VIEW_PID] = Int32GetDatum(status.pid);
    values[VIEW_STARTS] = Int64GetDatum(status.starts);
    for (size_t i = 0; i < lengthof(figures); i++) {
        values[VIEW_FIRST_FIGURE + i] = Int64GetDatum(figures[i]);
        nulls[VIEW_FIRST_FIGURE + i] = !answered;
    }
    PG_RETURN_DATUM(HeapTupleGetDatum(heap_form_tuple(BlessTupleDesc(row), values, nulls)));
}
