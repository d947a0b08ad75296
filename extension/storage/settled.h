/*
 * A page is settled for a snapshot if every transaction that inserted or deleted one of its tuples
 * had ended when the snapshot was taken. While the page stays as it is, all snapshots for which it
 * is settled see the same rows in it.
 */
#ifndef STORAGE_SETTLED_H
#define STORAGE_SETTLED_H

#include "access/transam.h"
#include "storage/bufpage.h"
#include "utils/snapshot.h"

/* On a standby a transaction may take up to 65, since its subtransactions are listed too. */
#define HORIZON_EXCEPTIONS 160

/* Some pages' writers: all precede `stop`, and none is listed or a subtransaction of a listed one.
 */
typedef struct XidHorizon {
    FullTransactionId stop; /* invalid if their tuples are all frozen */
    int running_count;
    TransactionId running[HORIZON_EXCEPTIONS];
} XidHorizon;

/*
 * Needs the page's content lock. If it returns true, it has raised `newest_writer`, which starts
 * out invalid, to the page's writers.
 */
bool page_is_settled(Page page, Snapshot snapshot, TransactionId *newest_writer);

/* The horizon of pages that are settled for this snapshot. */
XidHorizon horizon_of(Snapshot snapshot, TransactionId newest_writer);

/* Whether those pages are certain to be settled for another snapshot too. */
bool horizon_is_passed(const XidHorizon *horizon, Snapshot snapshot);

#endif
