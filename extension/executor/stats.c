/* Cluster-wide statistics: atomic counters in shared memory that total the executions' reports. */
#include "postgres.h"

#include "funcapi.h"
#include "port/atomics.h"
#include "utils/timestamp.h"

#include "executor/statements.h"
#include "planner/refusals.h"
#include "shared_state.h"
#include "storage/cache_directory.h"

/* In the order of the view's columns. */
typedef enum Counter {
    COUNT_QUERIES,
    COUNT_DEVICE_QUERIES,
    COUNT_DEVICE_ROWS,
    COUNT_HOST_ROWS,
    COUNT_DEVICE_MICROSECONDS,
    COUNT_HOST_MICROSECONDS,
    COUNT_WALL_MICROSECONDS,
    COUNT_CACHED_PAGES,
    COUNT_HEAP_PAGES,
    COUNT_SPILLS,
    COUNT_RERUNS,
    COUNT_RERUNS_BY_CAUSE,
    RESET_TIME = COUNT_RERUNS_BY_CAUSE + RERUN_CAUSE_COUNT,
    COUNTER_COUNT
} Counter;

static void initialize_counters(void *counters)
{
    for (int i = 0; i < COUNTER_COUNT; i++)
        pg_atomic_init_u64((pg_atomic_uint64 *)counters + i,
                           i == RESET_TIME ? GetCurrentTimestamp() : 0);
}

static SharedState stats = {"split_exec stats", COUNTER_COUNT * sizeof(pg_atomic_uint64),
                            initialize_counters};

static pg_atomic_uint64 *counter_at(int counter)
{
    return (pg_atomic_uint64 *)stats.address + counter;
}

void stats_install(void)
{
    shared_state_request(&stats);
}

void report_rerun(Report *report, RerunCause cause, const char *what, const char *why)
{
    if (report->rerun_causes & 1U << cause)
        return;
    strlcat(report->rerun,
            psprintf("%s%s, because %s", report->rerun_causes ? "; then " : "", what, why),
            sizeof report->rerun);
    report->rerun_causes |= 1U << cause;
}

void stats_add(const Report *report, bool is_subquery)
{
    int64 amounts[RESET_TIME] = {
        [COUNT_QUERIES] = !is_subquery,
        [COUNT_DEVICE_QUERIES] = !is_subquery && report->device_rows > 0,
        [COUNT_DEVICE_ROWS] = report->device_rows,
        [COUNT_HOST_ROWS] = report->host_rows,
        [COUNT_DEVICE_MICROSECONDS] = (int64)(report->device_seconds * USECS_PER_SEC),
        [COUNT_HOST_MICROSECONDS] = (int64)(report->host_seconds * USECS_PER_SEC),
        [COUNT_WALL_MICROSECONDS] = (int64)(report->wall_seconds * USECS_PER_SEC),
        [COUNT_CACHED_PAGES] = report->cached_pages,
        [COUNT_HEAP_PAGES] = report->heap_pages,
        [COUNT_SPILLS] = report->spilled,
        [COUNT_RERUNS] = report->rerun_causes != 0};

    for (int cause = 0; cause < RERUN_CAUSE_COUNT; cause++)
        amounts[COUNT_RERUNS_BY_CAUSE + cause] = report->rerun_causes >> cause & 1;
    for (int i = 0; i < RESET_TIME; i++) {
        if (amounts[i])
            pg_atomic_fetch_add_u64(counter_at(i), amounts[i]);
    }
}

PG_FUNCTION_INFO_V1(split_exec_stats);
Datum split_exec_stats(PG_FUNCTION_ARGS)
{
    const ReturnSetInfo *result = (ReturnSetInfo *)fcinfo->resultinfo;
    Datum values[COUNTER_COUNT];
    bool nulls[COUNTER_COUNT] = {0};

    for (int i = 0; i < COUNTER_COUNT; i++) {
        int64 amount = (int64)pg_atomic_read_u64(counter_at(i));
        bool is_time = i >= COUNT_DEVICE_MICROSECONDS && i <= COUNT_WALL_MICROSECONDS;

        values[i] = is_time ? Float8GetDatum((double)amount / 1000) : Int64GetDatum(amount);
    }
    InitMaterializedSRF(fcinfo, 0);
    tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
    return (Datum)0;
}

PG_FUNCTION_INFO_V1(split_exec_reset_stats);
Datum split_exec_reset_stats(PG_FUNCTION_ARGS)
{
    for (int i = 0; i < COUNTER_COUNT; i++)
        pg_atomic_write_u64(counter_at(i), i == RESET_TIME ? GetCurrentTimestamp() : 0);
    refusals_reset();
    statements_reset();
    cache_reset_counters();
    PG_RETURN_VOID();
}
