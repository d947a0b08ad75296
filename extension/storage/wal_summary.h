/*
 * A summary of the WAL in shared memory: for each block, where the last record that touched it
 * ends. It tells which cached pages may have changed without reading any of them.
 */
#ifndef STORAGE_WAL_SUMMARY_H
#define STORAGE_WAL_SUMMARY_H

#include "access/xlogdefs.h"
#include "utils/rel.h"

#include "storage/page_set.h"

/* As the start of what the summary covers: it covers nothing. */
#define NOT_SUMMARIZED PG_UINT64_MAX

/* Call from _PG_init. A background worker then keeps the summary current while scans use it. */
void wal_summary_install(void);

/*
 * A boundary between WAL records. Each change that an existing snapshot sees was logged before it,
 * and each change that is yet to be made will be logged after it.
 */
XLogRecPtr wal_position(void);

/*
 * Reads the WAL up to `position`, if that is cheaper than comparing the LSNs of so many pages.
 * Returns the position from which the summary has every record up to there, or NOT_SUMMARIZED.
 */
XLogRecPtr wal_summary_catch_up(XLogRecPtr position, int64 pages);

/* Those of a segment's `pages` that no summarized record after `since` has touched. */
PageSet wal_untouched_pages(Relation relation, BlockNumber first_block, PageSet pages,
                            XLogRecPtr since);

/* Whether no such record has touched any page of the segment. It reads a summary of its own. */
bool wal_segment_is_untouched(Relation relation, uint32 segment, XLogRecPtr since);

#endif
