/*
 * Cache invalidation: which of a segment's cached pages a snapshot may use. docs/cache.md has the
 * whole argument. A page must be unchanged, which the cheapest of three proofs shows:
 *
 *   1. The visibility map. A change clears the page's bit, and setting a bit moves the LSN of the
 *      map's page. So while that LSN is the recorded one, a set bit has been set all along.
 *   2. The WAL summary: no record has touched the page between its last check and the scan's start.
 *   3. The page's own LSN, read under its lock.
 *
 * The scan takes its snapshot, then its WAL position, then reads the map, then the pages. So each
 * proof holds at least up to that position, and a change that it misses is invisible to the scan.
 *
 * A page that is not all-visible must also be settled for the snapshot.
 */
#include "postgres.h"

#include "storage/scan_state.h"
#include "storage/wal_summary.h"

/* A scan compares this many LSNs before it turns to the WAL summary. */
#define FEW_PAGES 128

/*
 * What catching up may cost goes by the doubtful pages that the whole scan is likely to have. After
 * a refusal it asks again once it has met twice as many.
 */
bool is_summarized_since(PageScan *scan, XLogRecPtr since, int64 pages)
{
    const ScanTable *last = &scan->tables[scan->request.member_count - 1];
    WalUse *wal = &scan->wal;

    wal->doubtful_pages += pages;
    if (wal->summarized_from == NOT_SUMMARIZED &&
        wal->doubtful_pages > Max(FEW_PAGES, 2 * wal->doubtful_when_asked)) {
        double share = (double)wal->doubtful_pages / (double)wal->validated_pages;

        wal->doubtful_when_asked = wal->doubtful_pages;
        wal->summarized_from = wal_summary_catch_up(
            wal->position, (int64)(share * (double)(last->first_page + last->member->pages)));
    }
    return wal->summarized_from <= since;
}

/* Those of `pages` that the WAL cannot vouch for. */
static PageSet touched_since(PageScan *scan, HeapSegment segment, PageSet pages, XLogRecPtr since)
{
    scan->wal.validated_pages += segment_pages(segment);
    if (since >= scan->wal.position)
        return (PageSet){0};
    if (page_set_is_empty(pages) || !is_summarized_since(scan, since, page_set_count(pages)))
        return pages;
    return page_set_less(pages,
                         wal_untouched_pages(segment.relation, segment.first_block, pages, since));
}

/* Brings `validity` up to the scan's start, and records what later scans need not find again. */
static void revalidate(PageScan *scan, HeapSegment segment, const MapReading *reading,
                       ItemNumber item, RecordedValidity *validity)
{
    const PageMap *map = cache_contents(item);
    bool has_map_moved = memcmp(validity->vm_lsns, reading->vm_lsns, sizeof reading->vm_lsns) != 0;
    int recorded_pages = page_set_count(validity->valid);
    PageSet cleared = page_set_less(validity->all_visible, reading->all_visible);
    PageSet kept = page_set_less(
        page_set_common(validity->valid, page_set_below(segment_pages(segment))), cleared);
    PageSet doubtful = has_map_moved ? kept : page_set_less(kept, validity->all_visible);
    PageSet compared = touched_since(scan, segment, doubtful, validity->checked_at);
    PageSet flagged = {0};
    PageSet unchanged =
        heap_unchanged_pages(&scan->reader, segment, compared, map->versions, &flagged);

    validity->valid = page_set_union(page_set_less(kept, compared), unchanged);
    validity->checked_at = scan->wal.position;
    validity->all_visible = page_set_common(validity->all_visible, validity->valid);
    /* A bit that was set after the scan's start may hide a change that the WAL was not asked about.
     */
    if (Max(reading->vm_lsns[0], reading->vm_lsns[1]) <= scan->wal.position) {
        flagged = page_set_common(page_set_common(flagged, unchanged), reading->all_visible);
        validity->all_visible = page_set_union(validity->all_visible, flagged);
        memcpy(validity->vm_lsns, reading->vm_lsns, sizeof reading->vm_lsns);
        if (has_map_moved)
            validity->refused = (PageSet){0};
    }
    if (has_map_moved || !page_set_is_empty(compared) ||
        page_set_count(validity->valid) != recorded_pages)
        cache_revalidate(item, validity);
}

CachedPages find_cached_pages(PageScan *scan, const ScanTable *table, HeapSegment segment,
                              const MapReading *reading, uint32 patch_key)
{
    int column_count = scan->request.columns.count;
    const Column **columns = palloc0(column_count * sizeof(Column *));
    SegmentKey key = segment_key(segment.relation, segment.first_block / SEGMENT_PAGES);
    RecordedValidity validity;
    CachedPages found = {.first_held = scan->cache.held_count};

    key.patch = patch_key;
    found.item = cache_find(&scan->cache, &key, table->keys, column_count, columns, &validity);
    if (found.item == NO_ITEM)
        return found;
    revalidate(scan, segment, reading, found.item, &validity);
    found.map = cache_contents(found.item);
    found.is_too_new = !page_set_is_empty(page_set_less(validity.valid, validity.all_visible)) &&
                       !horizon_is_passed(&found.map->horizon, scan->request.snapshot);
    found.served = found.is_too_new ? validity.all_visible : validity.valid;
    found.refused = validity.refused;
    if (memcmp(validity.vm_lsns, reading->vm_lsns, sizeof reading->vm_lsns) == 0)
        found.marked = validity.all_visible;
    found.segment =
        (Segment){columns, found.map->row_starts[SEGMENT_PAGES], position_base_of(table, segment)};
    for (int i = 0; i < column_count; i++)
        found.absent_columns += columns[i] == NULL;
    return found;
}
