/* The library's entry point, _PG_init, and its settings (GUCs). */
#include "postgres.h"

#include <limits.h>

#include "commands/extension.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "utils/guc.h"
#include "utils/plancache.h"

#include "device/job.h"
#include "device/kernel_choice.h"
#include "executor/node.h"
#include "planner/hooks.h"
#include "settings.h"
#include "storage/autoprewarm.h"
#include "storage/cache.h"
#include "storage/fill_credit.h"
#include "storage/pin_budget.h"
#include "storage/recurrence.h"
#include "storage/wal_summary.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);

#define MAX_THREADS 1024
#define DEFAULT_DEVICE_TIMEOUT_MS 10000

Settings split_settings;

static const struct config_enum_entry on_refusal_options[] = {
    {"fallback", ON_REFUSAL_FALLBACK, false},
    {"notice", ON_REFUSAL_NOTICE, false},
    {"error", ON_REFUSAL_ERROR, false},
    {NULL, 0, false}};

static const struct config_enum_entry device_kernel_options[] = {
    {"auto", KERNEL_AUTO, false},
    {"interpreted", KERNEL_INTERPRETED, false},
    {"generated", KERNEL_GENERATED, false},
    {NULL, 0, false}};

static bool enabled_setting;

/* Prepared statements must follow the settings that choose between plans. */
static void set_splitting(bool splits)
{
    if (splits != split_settings.enabled)
        ResetPlanCache();
    split_settings.enabled = splits;
}

static void assign_enabled(bool enabled, void *extra)
{
    set_splitting(enabled && !split_settings.suspended);
}

static void assign_suspended(bool suspended, void *extra)
{
    set_splitting(enabled_setting && !suspended);
}

static void replan_for_force(bool force, void *extra)
{
    if (force != split_settings.force)
        ResetPlanCache();
}

static bool check_device_share(double *share, void **extra, GucSource source)
{
    if (*share >= 0 || *share == -1)
        return true;
    GUC_check_errdetail("The share must be -1, or from 0 to 1.");
    return false;
}

static void define_query_settings(void)
{
    Settings *settings = &split_settings;

    DefineCustomBoolVariable("split_exec.enabled", "Lets the planner consider split plans.", NULL,
                             &enabled_setting, false, PGC_USERSET, GUC_EXPLAIN, NULL,
                             assign_enabled, NULL);
    DefineCustomBoolVariable("split_exec.force", "Takes the split plan whatever it costs.", NULL,
                             &settings->force, false, PGC_USERSET, GUC_EXPLAIN, NULL,
                             replan_for_force, NULL);
    DefineCustomEnumVariable("split_exec.on_refusal", "What a query that cannot be split does.",
                             NULL, &settings->on_refusal, ON_REFUSAL_FALLBACK, on_refusal_options,
                             PGC_USERSET, 0, NULL, NULL, NULL);
    DefineCustomRealVariable("split_exec.device_share", "The device's share of a table's pages.",
                             "-1 divides them by speed.", &settings->device_share, -1, -1, 1,
                             PGC_USERSET, GUC_EXPLAIN, check_device_share, NULL, NULL);
    DefineCustomEnumVariable("split_exec.device_kernel", "Which kernel runs a pipeline on the GPU.",
                             "With auto, the interpreter runs until a generated one is ready.",
                             &settings->device_kernel, KERNEL_AUTO, device_kernel_options,
                             PGC_USERSET, GUC_EXPLAIN, NULL, NULL, NULL);
    DefineCustomIntVariable("split_exec.threads",
                            "The most CPU threads for one query, the backend's own included.",
                            "0 is one per usable core.", &settings->threads, 0, 0, MAX_THREADS,
                            PGC_USERSET, GUC_EXPLAIN, NULL, NULL, NULL);
    DefineCustomBoolVariable("split_exec.use_cache", "Reads and fills the column cache.", NULL,
                             &settings->use_cache, true, PGC_USERSET, GUC_EXPLAIN, NULL, NULL,
                             NULL);
    DefineCustomRealVariable("split_exec.verify_sample",
                             "The share of executions that are checked against the stock plan.",
                             NULL, &settings->verify_sample, 0, 0, 1, PGC_USERSET, GUC_EXPLAIN,
                             NULL, NULL, NULL);
    DefineCustomIntVariable("split_exec.batch_rows", "The most rows in one of the host's vectors.",
                            "For tests; 0 is the default size.", &settings->batch_rows, 0, 0,
                            INT_MAX, PGC_USERSET, GUC_NOT_IN_SAMPLE, NULL, NULL, NULL);
}

static void define_server_settings(void)
{
    Settings *settings = &split_settings;
    /* PostgreSQL allows start-up settings only while preloading; after LOAD they have no effect. */
    GucContext at_start =
        process_shared_preload_libraries_in_progress ? PGC_POSTMASTER : PGC_SIGHUP;

    DefineCustomBoolVariable(
        "split_exec.suspended", "Stops all splitting, whatever roles and sessions have set.", NULL,
        &settings->suspended, false, PGC_SIGHUP, GUC_EXPLAIN, NULL, assign_suspended, NULL);
    DefineCustomIntVariable("split_exec.max_threads", "The cluster's total of extra threads.",
                            "0 is one per usable core.", &settings->max_threads, 0, 0, MAX_THREADS,
                            PGC_SIGHUP, 0, NULL, NULL, NULL);
    DefineCustomIntVariable(
        "split_exec.extra_memory", "The memory that all queries together may use beyond work_mem.",
        "-1 is a quarter of shared_buffers, 0 is none.", &settings->extra_memory, -1, -1, INT_MAX,
        PGC_SIGHUP, GUC_UNIT_KB, NULL, NULL, NULL);
    DefineCustomIntVariable("split_exec.cache_size", "The size of the column cache.",
                            "-1 is the size of shared_buffers, 0 is none.", &settings->cache_size,
                            -1, -1, INT_MAX, at_start, GUC_UNIT_KB, NULL, NULL, NULL);
    DefineCustomBoolVariable(
        "split_exec.autoprewarm",
        "Remembers what the column cache holds, and refills it after a restart.", NULL,
        &settings->autoprewarm, true, PGC_SIGHUP, 0, NULL, NULL, NULL);
    DefineCustomStringVariable("split_exec.device_service", "The GPU service's executable.",
                               "Empty for none.", &settings->device_service,
                               device_default_service(), at_start, GUC_SUPERUSER_ONLY, NULL, NULL,
                               NULL);
    DefineCustomIntVariable("split_exec.device_memory", "The most GPU memory to use.",
                            "-1 is 80% of what is free.", &settings->device_memory, -1, -1, INT_MAX,
                            PGC_SIGHUP, GUC_UNIT_KB, NULL, NULL, NULL);
    DefineCustomIntVariable("split_exec.device_timeout",
                            "How long the GPU service may stay silent before it counts as hung.",
                            NULL, &settings->device_timeout, DEFAULT_DEVICE_TIMEOUT_MS, 1, INT_MAX,
                            PGC_SIGHUP, GUC_UNIT_MS, NULL, NULL, NULL);
}

/* Other sessions would silently accept "SET split_exec.enabled = on", and split nothing. */
static void warn_of_missing_preload(void)
{
    ereport(WARNING, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
            errmsg("split_exec is not in \"shared_preload_libraries\""),
            errdetail("Only sessions that load it will split queries, with no column cache and "
                      "no GPU."),
            errhint("Add split_exec to \"shared_preload_libraries\" and restart the server."));
}

void _PG_init(void)
{
    if (creating_extension)
        warn_of_missing_preload();
    define_query_settings();
    define_server_settings();
    MarkGUCPrefixReserved("split_exec");
    planner_install(executor_install(), kept_rows_install());
    pin_budget_install();
    if (process_shared_preload_libraries_in_progress) {
        cache_install();
        fill_credit_install();
        recurrence_install();
        device_install();
        /* If worker slots run out, these are the workers that can be spared. */
        if (split_settings.cache_size != 0) {
            wal_summary_install();
            autoprewarm_install();
        }
    }
}
