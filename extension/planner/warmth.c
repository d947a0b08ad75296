/* Asks the cache's directory about a few segments, without checking that they are still valid. */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "utils/lsyscache.h"

#include "planner/warmth.h"
#include "settings.h"
#include "storage/cache.h"
#include "storage/cache_directory.h"

#define SAMPLED_SEGMENTS 3
#define MIN_LONG_VALUE_BYTES 128
/* A cached scan takes a tenth of the time. Index plans have a check of their own (stock_time.c). */
#define CACHED_SHARE 0.1
/* Where reports have cached some of the columns, caching the others is worth one slower run. */
#define PARTLY_CACHED_SHARE 0.5

Bitmapset *columns_of_scan(const RelOptInfo *heap)
{
    Bitmapset *columns = NULL;
    ListCell *cell;

    pull_varattnos((Node *)heap->reltarget->exprs, heap->relid, &columns);
    foreach (cell, heap->baserestrictinfo)
        pull_varattnos((Node *)lfirst_node(RestrictInfo, cell)->clause, heap->relid, &columns);
    return columns;
}

static int cached_columns(SegmentKey key, const Bitmapset *columns)
{
    int cached = 0;

    for (int member = -1; (member = bms_next_member(columns, member)) >= 0;)
        cached +=
            cache_has_attribute(&key, (AttrNumber)(member + FirstLowInvalidHeapAttributeNumber));
    return cached;
}

bool may_be_cached(Relation table)
{
    return split_settings.use_cache && !cache_refusal(table);
}

bool segment_lacks_columns(Relation table, uint32 segment, const Bitmapset *columns)
{
    return cached_columns(segment_key(table, segment), columns) < bms_num_members(columns);
}

Warmth sample_warmth(Relation table, BlockNumber pages, const Bitmapset *columns)
{
    Warmth warmth = {0};

    if (!may_be_cached(table))
        return (Warmth){.cold = 1};
    for (int i = 0; i < SAMPLED_SEGMENTS; i++) {
        double page = (i + 0.5) / SAMPLED_SEGMENTS * pages;
        int cached = cached_columns(segment_key(table, (uint32)(page / SEGMENT_PAGES)), columns);

        warmth.cold += cached == 0;
        warmth.partial += cached > 0 && cached < bms_num_members(columns);
    }
    return (Warmth){warmth.cold / SAMPLED_SEGMENTS, warmth.partial / SAMPLED_SEGMENTS};
}

PageShape page_shape(Oid table, double rows, const Bitmapset *columns)
{
    PageShape page = {rows, bms_num_members(columns)};

    for (int member = -1; (member = bms_next_member(columns, member)) >= 0;) {
        int width =
            get_attavgwidth(table, (AttrNumber)(member + FirstLowInvalidHeapAttributeNumber));

        page.long_bytes += width >= MIN_LONG_VALUE_BYTES ? width : 0;
    }
    return page;
}

Warmth heap_warmth(PlannerInfo *root, const RelOptInfo *heap)
{
    Relation table = table_open(planner_rt_fetch(heap->relid, root)->relid, NoLock);
    Warmth warmth = sample_warmth(table, heap->pages, columns_of_scan(heap));

    table_close(table, NoLock);
    return warmth;
}

double uncached_share(PlannerInfo *root, const RelOptInfo *heap)
{
    Warmth warmth = heap_warmth(root, heap);

    return warmth.cold + warmth.partial * PARTLY_CACHED_SHARE +
           (1 - warmth.cold - warmth.partial) * CACHED_SHARE;
}
