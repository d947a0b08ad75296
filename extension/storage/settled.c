/* Compares the transactions that wrote a page's tuples with MVCC snapshots. */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"

#include "utils/snapmgr.h"

#include "storage/settled.h"

typedef struct Writers {
    Snapshot snapshot;
    TransactionId last; /* it has ended; neighbouring tuples tend to share their writer */
    TransactionId newest;
} Writers;

static bool has_ended(Writers *writers, TransactionId writer)
{
    if (writer == writers->last || !TransactionIdIsNormal(writer))
        return true;
    /* A snapshot does not list its own transaction. */
    if (TransactionIdIsCurrentTransactionId(writer) || XidInMVCCSnapshot(writer, writers->snapshot))
        return false;
    writers->last = writer;
    if (TransactionIdFollows(writer, writers->newest))
        writers->newest = writer;
    return true;
}

static bool tuple_is_settled(HeapTupleHeader tuple, Writers *writers)
{
    if (HeapTupleHeaderXminInvalid(tuple))
        return true;
    if ((tuple->t_infomask & HEAP_MOVED) || !has_ended(writers, HeapTupleHeaderGetXmin(tuple)))
        return false;
    return (tuple->t_infomask & HEAP_XMAX_INVALID) || HEAP_XMAX_IS_LOCKED_ONLY(tuple->t_infomask) ||
           has_ended(writers, HeapTupleHeaderGetUpdateXid(tuple));
}

bool page_is_settled(Page page, Snapshot snapshot, TransactionId *newest_writer)
{
    Writers writers = {snapshot, InvalidTransactionId, *newest_writer};
    int lines = PageGetMaxOffsetNumber(page);

    for (int line = FirstOffsetNumber; line <= lines; line++) {
        ItemId item = PageGetItemId(page, line);

        if (ItemIdIsNormal(item) &&
            !tuple_is_settled((HeapTupleHeader)PageGetItem(page, item), &writers))
            return false;
    }
    *newest_writer = writers.newest;
    return true;
}

/* A horizon may stay in the cache while 32-bit transaction ids wrap around. */
static FullTransactionId widen(TransactionId recent)
{
    FullTransactionId next = ReadNextFullTransactionId();

    return FullTransactionIdFromU64(U64FromFullTransactionId(next) +
                                    (int32)(recent - XidFromFullTransactionId(next)));
}

/* Whenever a snapshot takes a subtransaction to be running, it lists the top one here. */
static const TransactionId *running_in(Snapshot snapshot, int *count)
{
    *count = snapshot->takenDuringRecovery ? snapshot->subxcnt : (int)snapshot->xcnt;
    return snapshot->takenDuringRecovery ? snapshot->subxip : snapshot->xip;
}

/* Where there is no room for all, the oldest are kept, as they are likely to run the longest. */
static void add_running(XidHorizon *horizon, TransactionId running)
{
    if (!TransactionIdIsValid(running) ||
        !TransactionIdPrecedes(running, XidFromFullTransactionId(horizon->stop)))
        return;
    for (int i = 0; i < horizon->running_count; i++) {
        TransactionId listed = horizon->running[i];

        if (TransactionIdPrecedes(running, listed)) {
            horizon->running[i] = running;
            running = listed;
        }
    }
    if (horizon->running_count < HORIZON_EXCEPTIONS)
        horizon->running[horizon->running_count++] = running;
}

XidHorizon horizon_of(Snapshot snapshot, TransactionId newest_writer)
{
    XidHorizon horizon = {InvalidFullTransactionId};
    int count;
    const TransactionId *running = running_in(snapshot, &count);

    if (!TransactionIdIsValid(newest_writer))
        return horizon;
    horizon.stop = widen(newest_writer);
    FullTransactionIdAdvance(&horizon.stop);
    add_running(&horizon, GetTopTransactionIdIfAny());
    for (int i = 0; i < count; i++)
        add_running(&horizon, running[i]);
    return horizon;
}

static bool is_listed(const XidHorizon *horizon, TransactionId running)
{
    for (int i = 0; i < horizon->running_count; i++) {
        if (horizon->running[i] == running)
            return true;
    }
    return false;
}

bool horizon_is_passed(const XidHorizon *horizon, Snapshot snapshot)
{
    int count;
    const TransactionId *running = running_in(snapshot, &count);

    if (FullTransactionIdPrecedesOrEquals(horizon->stop, widen(snapshot->xmin)))
        return true;
    if (TransactionIdPrecedes(snapshot->xmax, XidFromFullTransactionId(horizon->stop)))
        return false;
    for (int i = 0; i < count; i++) {
        if (TransactionIdPrecedes(running[i], XidFromFullTransactionId(horizon->stop)) &&
            !is_listed(horizon, running[i]))
            return false;
    }
    return true;
}
