/*
 * Refills one database's columns from the saved list, in short transactions with pauses between.
 *
 * The list is only a hint. A column is made from the table as it is now, and only if it then has
 * the saved key. Only built-in expressions have keys (cache_key.c), so no user's function runs.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/sysattr.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/bufmgr.h"
#include "storage/latch.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "storage/autoprewarm.h"
#include "storage/autoprewarm_file.h"
#include "storage/cache.h"
#include "storage/cache_directory.h"
#include "storage/prewarm.h"

#define SEGMENTS_PER_TRANSACTION 32
#define MAX_BYTES_PER_SECOND ((int64)128 << 20)
/* This fraction of the cache is left free, so that nothing which queries have cached is evicted. */
#define FREE_FRACTION 16

PGDLLEXPORT void split_exec_refill_database(Datum argument);

typedef struct SegmentRun {
    uint32 first, stop;
} SegmentRun;

/* Columns of one table that one scan can make: their expressions have one author and settings. */
typedef struct ScanGroup {
    Definition context;
    List *columns; /* of CachedColumn */
} ScanGroup;

static bool cache_has_room(void)
{
    CacheUsage usage = cache_usage();

    return usage.used_bytes < usage.size - usage.size / FREE_FRACTION;
}

/* The part of `bounds` that lies within the columns' extent. */
static SegmentRun extent_within(const List *columns, SegmentRun bounds)
{
    SegmentRun extent = {PG_UINT32_MAX, 0};
    ListCell *cell;

    foreach (cell, columns) {
        extent.first = Min(extent.first, ((CachedColumn *)lfirst(cell))->first_segment);
        extent.stop = Max(extent.stop, ((CachedColumn *)lfirst(cell))->stop_segment);
    }
    return (SegmentRun){Max(extent.first, bounds.first), Min(extent.stop, bounds.stop)};
}

/* NULL if the table no longer has what the column was made of. */
static Expr *expression_of(const CachedColumn *column, Relation table)
{
    AttrNumber number = column->key.column.attribute;

    if (column->definition) {
        Definition definition = unpack_definition(column->definition);

        return definition_fits(&definition, table) ? definition.expression : NULL;
    }
    if (number <= 0 || number > RelationGetNumberOfAttributes(table))
        return NULL;

    Form_pg_attribute attribute = TupleDescAttr(RelationGetDescr(table), number - 1);

    return attribute->attisdropped
               ? NULL
               : (Expr *)makeVar(1, number, attribute->atttypid, attribute->atttypmod,
                                 attribute->attcollation, 0);
}

/* Adds whichever of the forms in which queries read the column has the saved key. */
static void request_column(Prewarming *prewarming, const CachedColumn *column)
{
    const ScanMember *member = prewarming->members;
    Expr *expression = expression_of(column, member->relation);
    ColumnRequest forms[] = {
        {ENCODING_POSITION},
        {ENCODING_PRESENCE, .expression = expression},
        expression ? column_request_for(expression, false) : (ColumnRequest){0},
        expression ? column_request_for(expression, true) : (ColumnRequest){0}};

    for (size_t i = 0; i < (expression ? lengthof(forms) : 1); i++) {
        if (may_prewarm(member, &forms[i]) &&
            memcmp(column_key(member->relation, member->attributes, &forms[i]), &column->key.column,
                   sizeof(ColumnKey)) == 0) {
            prewarming->columns[prewarming->column_count++] = forms[i];
            return;
        }
    }
}

/* Returns how many pages it covered. */
static int scan_columns(Relation table, const List *columns, SegmentRun run)
{
    AttrNumber *attributes = palloc(RelationGetNumberOfAttributes(table) * sizeof *attributes);
    ScanMember member = {table, RelationGetNumberOfBlocks(table), attributes};
    Prewarming prewarming = {RelationGetDescr(table), &member, 1,
                             palloc(list_length(columns) * sizeof(ColumnRequest))};
    bool counts_rows = false;
    int64 first = (int64)run.first * SEGMENT_PAGES;
    int64 stop = Min((int64)run.stop * SEGMENT_PAGES, member.pages);
    ListCell *cell;

    for (int i = 0; i < RelationGetNumberOfAttributes(table); i++)
        attributes[i] = (AttrNumber)(i + 1);
    foreach (cell, columns) {
        counts_rows |= ((CachedColumn *)lfirst(cell))->key.column.attribute == NO_ATTRIBUTE;
        request_column(&prewarming, lfirst(cell));
    }
    if (first >= stop || (prewarming.column_count == 0 && !counts_rows))
        return 0;

    PageScan *scan = prewarm_begin(&prewarming);

    for (int64 page = first; page < stop && cache_has_room(); page += SEGMENT_PAGES) {
        CHECK_FOR_INTERRUPTS();
        prewarm_segment(scan, page);
    }
    page_scan_end(scan);
    return (int)(stop - first);
}

static void set_for_group(const char *name, const char *value)
{
    /* If the system now lacks that zone or locale, the keys will not match. */
    if (value && *value)
        set_config_option(name, value, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, LOG,
                          false);
}

/* Acting as the author keeps that role on the cached definitions. */
static int scan_group(Relation table, const ScanGroup *group, SegmentRun bounds)
{
    int level = NewGUCNestLevel();
    Oid user = OidIsValid(group->context.author) ? group->context.author : GetUserId();

    set_for_group("TimeZone", group->context.time_zone);
    set_for_group("lc_time", group->context.lc_time);

    Identity own = switch_identity((Identity){user, SECURITY_RESTRICTED_OPERATION});
    int pages = scan_columns(table, group->columns, extent_within(group->columns, bounds));

    switch_identity(own);
    AtEOXact_GUC(false, level);
    return pages;
}

static bool may_join(const ScanGroup *group, const Definition *definition)
{
    const Definition *context = &group->context;

    return !definition->expression || !context->expression ||
           (context->author == definition->author &&
            strcmp(context->time_zone, definition->time_zone) == 0 &&
            strcmp(context->lc_time, definition->lc_time) == 0);
}

static List *add_to_groups(List *groups, CachedColumn *column)
{
    Definition definition =
        column->definition ? unpack_definition(column->definition) : (Definition){0};
    int place = 0;

    while (place < list_length(groups) && !may_join(list_nth(groups, place), &definition))
        place++;
    if (place == list_length(groups))
        groups = lappend(groups, palloc0(sizeof(ScanGroup)));

    ScanGroup *group = list_nth(groups, place);

    if (definition.expression)
        group->context = definition;
    group->columns = lappend(group->columns, column);
    return groups;
}

/* Returns how many pages its scans covered, or -1 if the table has none from there on. */
static int refill_segments(const List *columns, SegmentRun run)
{
    Relation table =
        try_relation_open(((CachedColumn *)linitial(columns))->key.relation, AccessShareLock);
    bool has_more = table && !cache_refusal(table) &&
                    (int64)run.first * SEGMENT_PAGES < RelationGetNumberOfBlocks(table);
    List *groups = NIL;
    int pages = 0;
    ListCell *cell;

    foreach (cell, has_more ? columns : NIL) {
        CachedColumn *column = lfirst(cell);

        if (column->first_segment < run.stop && column->stop_segment > run.first)
            groups = add_to_groups(groups, column);
    }
    if (has_more)
        pgstat_report_activity(STATE_RUNNING,
                               psprintf("refilling \"%s\"", RelationGetRelationName(table)));
    PushActiveSnapshot(GetTransactionSnapshot());
    foreach (cell, groups)
        pages += scan_group(table, lfirst(cell), run);
    PopActiveSnapshot();
    if (table)
        relation_close(table, NoLock);
    return has_more ? pages : -1;
}

/* An error, such as a conflict with recovery, is logged and costs only these segments. */
static int refill_in_transaction(const List *columns, SegmentRun run)
{
    volatile int pages = SEGMENTS_PER_TRANSACTION * SEGMENT_PAGES;

    PG_TRY();
    {
        SetCurrentStatementStartTimestamp();
        StartTransactionCommand();
        pages = refill_segments(columns, run);
        CommitTransactionCommand();
    }
    PG_CATCH();
    {
        HOLD_INTERRUPTS();
        MemoryContextSwitchTo(TopMemoryContext);
        EmitErrorReport();
        AbortOutOfAnyTransaction();
        FlushErrorState();
        RESUME_INTERRUPTS();
    }
    PG_END_TRY();
    pgstat_report_activity(STATE_IDLE, NULL);
    return pages;
}

/* Rests at least as long as it has worked, which also spares a slow disk. */
static void rest(TimestampTz started, int pages)
{
    int64 at_full_rate = (int64)pages * BLCKSZ * USECS_PER_SEC / MAX_BYTES_PER_SECOND;
    TimestampTz until = started + Max(at_full_rate, 2 * (GetCurrentTimestamp() - started));

    for (long left; autoprewarm_may_refill() &&
                    (left = TimestampDifferenceMilliseconds(GetCurrentTimestamp(), until)) > 0;) {
        WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, left,
                  PG_WAIT_EXTENSION);
        ResetLatch(MyLatch);
        CHECK_FOR_INTERRUPTS();
    }
}

static void refill_table(const List *columns)
{
    SegmentRun extent = extent_within(columns, (SegmentRun){0, MaxBlockNumber / SEGMENT_PAGES + 1});

    for (uint32 first = extent.first;
         first < extent.stop && autoprewarm_may_refill() && cache_has_room();
         first += SEGMENTS_PER_TRANSACTION) {
        TimestampTz started = GetCurrentTimestamp();
        int pages =
            refill_in_transaction(columns, (SegmentRun){first, first + SEGMENTS_PER_TRANSACTION});

        if (pages < 0)
            return;
        rest(started, pages);
    }
}

void split_exec_refill_database(Datum argument)
{
    List *of_table = NIL;
    ListCell *cell;

    pqsignal(SIGHUP, SignalHandlerForConfigReload);
    pqsignal(SIGTERM, die);
    BackgroundWorkerUnblockSignals();
    BackgroundWorkerInitializeConnectionByOid(DatumGetObjectId(argument), InvalidOid, 0);
    SetConfigOption("default_transaction_isolation", "read committed", PGC_SUSET, PGC_S_OVERRIDE);
    MemoryContextSwitchTo(TopMemoryContext);

    List *columns = autoprewarm_load();

    foreach (cell, columns) {
        CachedColumn *column = lfirst(cell);
        const ListCell *next = lnext(columns, cell);

        if (column->key.database != MyDatabaseId)
            continue;
        of_table = lappend(of_table, column);
        if (next && memcmp(&column->key, &((CachedColumn *)lfirst(next))->key,
                           offsetof(TableColumnKey, file)) == 0)
            continue;
        refill_table(of_table);
        of_table = NIL;
    }
}
