/* A scan that only fills the column cache, on the backend's thread, within maintenance_work_mem. */
#ifndef STORAGE_PREWARM_H
#define STORAGE_PREWARM_H

#include "storage/scan.h"

/* The columns have no guards, and each computed one must pass may_prewarm. */
typedef struct Prewarming {
    TupleDesc input;
    ScanMember *members;
    int member_count;
    ColumnRequest *columns;
    int column_count;
} Prewarming;

void require_cache(void); /* raises an error if the server has none */

/* Whether the cache takes the column, and making it for every row runs no code of a user's. */
bool may_prewarm(const ScanMember *member, const ColumnRequest *request);

/* Adds the member unless it cannot be cached, which it tells the user. */
void prewarm_add_member(Prewarming *prewarming, ScanMember member);

/* Reads all the members, with notices on its progress. Returns the pages that are then served. */
int64 prewarm_members(const Prewarming *prewarming, const char *name);

/* For a caller that chooses the segments. It uses the active snapshot; end it with page_scan_end.
 */
PageScan *prewarm_begin(const Prewarming *prewarming);
int prewarm_segment(PageScan *scan, int64 page); /* returns the pages that are then served */

#endif
