/*
 * The WAL summary, as a direct-mapped table of LSNs that only ever rise. Blocks share slots, so a
 * block may seem touched when it was not, but never the reverse.
 *
 * Scans and the background worker read the WAL in the same way, and hold no lock while they do.
 * Each marks its blocks first, and extends the covered range after that. So any of them may lag,
 * fail or be killed at any point, and the worker only saves the scans some reading.
 */
#include "postgres.h"

#include "access/rmgr.h"
#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "access/xlogrecovery.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "port/atomics.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/latch.h"
#include "storage/spin.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/wait_event.h"

#include "compat.h"
#include "settings.h"
#include "shared_state.h"
#include "storage/wal_reader.h"
#include "storage/wal_summary.h"

#define SLOTS (256 * 1024)
#define SEGMENT_SLOTS (32 * 1024)
/* Reading this much WAL takes as long as comparing one page's LSN. */
#define WAL_BYTES_PER_PAGE 512
/* Only flushed WAL can be read, and a flush may take as long as comparing this many LSNs. */
#define PAGES_PER_FLUSH 4096
/* A summary that is further behind starts afresh. */
#define MAX_LAG_BYTES ((uint64)256 << 20)

#define FOLLOWING_INTERVAL_MS 50
#define IDLE_INTERVAL_MS 2000
/* The worker follows the WAL for this long after a scan has used the summary. */
#define FOLLOWING_SECONDS 900
#define WORKER_RESTART_SECONDS 10

/* Every record that ends after `start`, and no later than `stop`, has marked its blocks. */
typedef struct WalRange {
    XLogRecPtr start;
    XLogRecPtr stop;
} WalRange;

typedef struct WalSummary {
    slock_t lock; /* for `covered` */
    WalRange covered;
    pg_atomic_uint64 last_used; /* in seconds since 1970 */
    pg_atomic_uint64 touched_at[SLOTS];
    pg_atomic_uint64 segment_touched_at[SEGMENT_SLOTS];
} WalSummary;

PGDLLEXPORT void split_exec_follow_wal(Datum argument);

static void initialize_summary(void *address)
{
    WalSummary *summary = address;

    SpinLockInit(&summary->lock);
    pg_atomic_init_u64(&summary->last_used, 0);
    for (int i = 0; i < SLOTS; i++)
        pg_atomic_init_u64(&summary->touched_at[i], InvalidXLogRecPtr);
    for (int i = 0; i < SEGMENT_SLOTS; i++)
        pg_atomic_init_u64(&summary->segment_touched_at[i], InvalidXLogRecPtr);
}

static SharedState state = {"split_exec WAL summary", sizeof(WalSummary), initialize_summary};

void wal_summary_install(void)
{
    BackgroundWorker worker = {.bgw_name = "split_exec WAL follower",
                               .bgw_type = "split_exec WAL follower",
                               .bgw_flags =
                                   BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
                               .bgw_start_time = BgWorkerStart_ConsistentState,
                               .bgw_restart_time = WORKER_RESTART_SECONDS,
                               .bgw_library_name = "split_exec",
                               .bgw_function_name = "split_exec_follow_wal"};

    RegisterBackgroundWorker(&worker);
    shared_state_request(&state);
}

XLogRecPtr wal_position(void)
{
    if (RecoveryInProgress())
        return GetXLogReplayRecPtr(NULL);

    /* This is where the next record starts. If that is on a new page, it is past the header. */
    XLogRecPtr next = GetXLogInsertRecPtr();
    uint64 header = XLogSegmentOffset(next, wal_segment_size) < XLOG_BLCKSZ ? SizeOfXLogLongPHD
                                                                            : SizeOfXLogShortPHD;

    return next % XLOG_BLCKSZ == header ? next - header : next;
}

/* Consecutive blocks have consecutive slots. */
static uint32 first_slot(RelationFile file)
{
    return hash_combine(murmurhash32(file_database(file)), murmurhash32(file_number(file)));
}

static pg_atomic_uint64 *slot_at(uint32 slot)
{
    return &((WalSummary *)state.address)->touched_at[slot % SLOTS];
}

static pg_atomic_uint64 *segment_slot(RelationFile file, uint32 segment)
{
    return &((WalSummary *)state.address)
                ->segment_touched_at[(first_slot(file) + segment) % SEGMENT_SLOTS];
}

static void raise_slot(pg_atomic_uint64 *slot, XLogRecPtr position)
{
    uint64 present = pg_atomic_read_u64(slot);

    while (present < position && !pg_atomic_compare_exchange_u64(slot, &present, position))
        continue;
}

static void mark_blocks(XLogReaderState *record)
{
    for (int id = 0; id <= XLogRecMaxBlockId(record); id++) {
        RelationFile file;
        ForkNumber fork;
        BlockNumber block;

        if (!XLogRecGetBlockTagExtended(record, id, &file, &fork, &block, NULL) ||
            fork != MAIN_FORKNUM)
            continue;

        raise_slot(slot_at(first_slot(file) + block), record->EndRecPtr);
        raise_slot(segment_slot(file, block / SEGMENT_PAGES), record->EndRecPtr);
    }
}

static WalRange covered_range(void)
{
    WalSummary *summary = state.address;

    SpinLockAcquire(&summary->lock);
    WalRange covered = summary->covered;
    SpinLockRelease(&summary->lock);
    return covered;
}

/* Of two ranges that are both covered, the one that reaches further is of more use. */
static void publish(WalRange range)
{
    WalSummary *summary = state.address;

    SpinLockAcquire(&summary->lock);
    if (range.stop > summary->covered.stop)
        summary->covered = range;
    SpinLockRelease(&summary->lock);
}

/* Marks the blocks of the flushed records up to `position`. Lost WAL makes it start afresh. */
static WalRange extend(WalRange range, XLogRecPtr position)
{
    if (range.stop >= position)
        return range;
    if (range.stop == InvalidXLogRecPtr || position - range.stop > MAX_LAG_BYTES)
        return (WalRange){position, position};

    XLogReaderState *reader = wal_reader_begin(range.stop);
    WalRead outcome = WAL_RECORD;

    while (range.stop < position && (outcome = wal_reader_next(reader)) == WAL_RECORD) {
        CHECK_FOR_INTERRUPTS();
        mark_blocks(reader);
        range.stop = reader->EndRecPtr;
        /* A database's files may be replaced by copies, with no record for their blocks. */
        if (XLogRecGetRmid(reader) == RM_DBASE_ID)
            range.start = range.stop;
    }
    wal_reader_end(reader);
    return outcome == WAL_LOST ? (WalRange){position, position} : range;
}

XLogRecPtr wal_summary_catch_up(XLogRecPtr position, int64 pages)
{
    WalSummary *summary = state.address;
    WalRange range = covered_range();
    uint64 lag = position - Min(range.stop, position);

    pg_atomic_write_u64(&summary->last_used, time(NULL));
    if (lag > 0 && lag <= MAX_LAG_BYTES && range.stop != InvalidXLogRecPtr) {
        if (lag > (uint64)pages * WAL_BYTES_PER_PAGE)
            return NOT_SUMMARIZED;
        /* Commits may be asynchronous, and the transaction's own writes have not been flushed. */
        if (pages >= PAGES_PER_FLUSH && !RecoveryInProgress())
            XLogFlush(position);
    }
    range = extend(range, position);
    publish(range);
    return range.stop >= position ? range.start : NOT_SUMMARIZED;
}

PageSet wal_untouched_pages(Relation relation, BlockNumber first_block, PageSet pages,
                            XLogRecPtr since)
{
    uint32 first = first_slot(relation_file(relation)) + first_block;
    PageSet touched = {0};

    for (int page = 0; page < SEGMENT_PAGES; page++) {
        if (pg_atomic_read_u64(slot_at(first + page)) > since)
            page_set_add(&touched, page);
    }
    return page_set_less(pages, touched);
}

bool wal_segment_is_untouched(Relation relation, uint32 segment, XLogRecPtr since)
{
    return pg_atomic_read_u64(segment_slot(relation_file(relation), segment)) <= since;
}

void split_exec_follow_wal(Datum argument)
{
    WalSummary *summary = state.address;

    pqsignal(SIGHUP, SignalHandlerForConfigReload);
    pqsignal(SIGTERM, die);
    BackgroundWorkerUnblockSignals();
    BackgroundWorkerInitializeConnection(NULL, NULL, 0); /* to be listed in pg_stat_activity */
    for (;;) {
        bool is_in_use = !split_settings.suspended &&
                         pg_atomic_read_u64(&summary->last_used) + FOLLOWING_SECONDS > time(NULL);

        if (is_in_use)
            publish(extend(covered_range(), wal_position()));
        WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
                  is_in_use ? FOLLOWING_INTERVAL_MS : IDLE_INTERVAL_MS, PG_WAIT_EXTENSION);
        ResetLatch(MyLatch);
        CHECK_FOR_INTERRUPTS();
        if (ConfigReloadPending) {
            ConfigReloadPending = false;
            ProcessConfigFile(PGC_SIGHUP);
        }
    }
}
