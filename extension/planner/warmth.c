/* Judges how much of a scan the column cache will serve, by a sample of the table's segments. */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"

#include "planner/candidate.h"
#include "settings.h"
#include "storage/cache.h"
#include "storage/cache_directory.h"

#define SAMPLED_SEGMENTS 3
/*
 * A cached scan takes a tenth of the time. It is priced higher because it competes with index
 * scans, which PostgreSQL prices as if their pages were on disk.
 */
#define CACHED_SHARE 0.3
/* Where reports have cached some of the columns, caching the others is worth one slower run. */
#define PARTLY_CACHED_SHARE 0.5

static Bitmapset *needed_columns(const RelOptInfo *heap)
{
    Bitmapset *columns = NULL;
    ListCell *cell;

    pull_varattnos((Node *)heap->reltarget->exprs, heap->relid, &columns);
    foreach (cell, heap->baserestrictinfo)
        pull_varattnos((Node *)lfirst_node(RestrictInfo, cell)->clause, heap->relid, &columns);
    return columns;
}

static double segment_share(SegmentKey key, const Bitmapset *columns)
{
    int cached = 0;

    for (int member = -1; (member = bms_next_member(columns, member)) >= 0;)
        cached +=
            cache_has_attribute(&key, (AttrNumber)(member + FirstLowInvalidHeapAttributeNumber));
    return cached == 0 ? 1 : cached < bms_num_members(columns) ? PARTLY_CACHED_SHARE : CACHED_SHARE;
}

double uncached_share(PlannerInfo *root, const RelOptInfo *heap)
{
    Relation table = table_open(planner_rt_fetch(heap->relid, root)->relid, NoLock);
    bool is_cacheable = split_settings.use_cache && !cache_refusal(table);
    const Bitmapset *columns = needed_columns(heap);
    double saved = 0;

    for (int i = 0; i < SAMPLED_SEGMENTS && is_cacheable; i++) {
        double page = (i + 0.5) / SAMPLED_SEGMENTS * heap->pages;

        saved += 1 - segment_share(segment_key(table, (uint32)(page / SEGMENT_PAGES)), columns);
    }
    table_close(table, NoLock);
    return 1 - saved / SAMPLED_SEGMENTS * heap->allvisfrac;
}
