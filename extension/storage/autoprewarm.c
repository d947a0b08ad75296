/* The autoprewarm leader. Its workers are in autoprewarm_worker.c. */
#include "postgres.h"

#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/latch.h"
#include "storage/procsignal.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/wait_event.h"

#include "settings.h"
#include "storage/autoprewarm.h"
#include "storage/autoprewarm_file.h"
#include "storage/cache_memory.h"

#define SAVING_INTERVAL_MS 300000
#define RETRY_SECONDS 10

PGDLLEXPORT void split_exec_lead_autoprewarm(Datum argument);

void autoprewarm_install(void)
{
    BackgroundWorker leader = {.bgw_name = "split_exec autoprewarm leader",
                               .bgw_type = "split_exec autoprewarm leader",
                               .bgw_flags = BGWORKER_SHMEM_ACCESS,
                               .bgw_start_time = BgWorkerStart_ConsistentState,
                               .bgw_restart_time = RETRY_SECONDS,
                               .bgw_library_name = "split_exec",
                               .bgw_function_name = "split_exec_lead_autoprewarm"};

    RegisterBackgroundWorker(&leader);
}

bool autoprewarm_may_refill(void)
{
    if (ConfigReloadPending) {
        ConfigReloadPending = false;
        ProcessConfigFile(PGC_SIGHUP);
    }
    return split_settings.autoprewarm && !split_settings.suspended && !ShutdownRequestPending;
}

/* False if the worker could not start, or was told to stop. */
static bool refill_database(Oid database)
{
    static bool has_complained;
    BackgroundWorker worker = {.bgw_name = "split_exec autoprewarm worker",
                               .bgw_type = "split_exec autoprewarm worker",
                               .bgw_flags =
                                   BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
                               .bgw_start_time = BgWorkerStart_ConsistentState,
                               .bgw_restart_time = BGW_NEVER_RESTART,
                               .bgw_library_name = "split_exec",
                               .bgw_function_name = "split_exec_refill_database",
                               .bgw_main_arg = ObjectIdGetDatum(database),
                               .bgw_notify_pid = MyProcPid};
    BackgroundWorkerHandle *handle;

    if (RegisterDynamicBackgroundWorker(&worker, &handle))
        return WaitForBackgroundWorkerShutdown(handle) == BGWH_STOPPED && autoprewarm_may_refill();
    if (!has_complained)
        ereport(LOG, errcode(ERRCODE_INSUFFICIENT_RESOURCES),
                errmsg("split_exec could not start a worker to refill the column cache"),
                errdetail("It will keep trying."), errhint("Raise \"max_worker_processes\"."));
    has_complained = true;
    return false;
}

static bool refill_databases(void)
{
    List *columns = autoprewarm_load();
    Oid finished = InvalidOid;
    ListCell *cell;

    foreach (cell, columns) {
        Oid database = ((CachedColumn *)lfirst(cell))->key.database;

        if (database != finished && !refill_database(database))
            return false;
        finished = database;
    }
    if (columns)
        ereport(LOG, errmsg("split_exec has finished refilling the column cache"));
    return true;
}

void split_exec_lead_autoprewarm(Datum argument)
{
    MemoryContext round =
        AllocSetContextCreate(TopMemoryContext, "split_exec autoprewarm", ALLOCSET_DEFAULT_SIZES);
    CacheHeader *cache = cache_memory.header;

    pqsignal(SIGHUP, SignalHandlerForConfigReload);
    pqsignal(SIGTERM, SignalHandlerForShutdownRequest);
    pqsignal(SIGUSR1, procsignal_sigusr1_handler);
    BackgroundWorkerUnblockSignals();
    MemoryContextSwitchTo(round);
    while (cache) {
        bool is_last = ShutdownRequestPending;
        bool may_refill = autoprewarm_may_refill();

        if (cache->is_refilled && split_settings.autoprewarm)
            autoprewarm_save(cache_inventory(InvalidOid));
        else if (may_refill)
            cache->is_refilled = refill_databases();
        MemoryContextReset(round);
        if (is_last)
            return;
        /* Waiting for a worker may have reset the latch that these set. */
        if (!ShutdownRequestPending && !ConfigReloadPending)
            WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
                      may_refill && !cache->is_refilled ? RETRY_SECONDS * 1000 : SAVING_INTERVAL_MS,
                      PG_WAIT_EXTENSION);
        ResetLatch(MyLatch);
    }
}
