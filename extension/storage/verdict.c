/*
 * Why a cached page can be trusted.
 *
 * Any change to an all-visible page clears its bit in the visibility map, and setting a bit moves
 * the LSN of the map's page. So while that LSN equals the segment's stamp, a set bit has been set
 * all along, and the page is as it was. Once the LSN has moved, each page's own LSN decides, and
 * the segment gets the new stamp. The map is read first, so a stamp is never newer than the checks
 * that it stands for; and after the snapshot is taken, so a change that it misses is invisible.
 */
#include "postgres.h"

#include "storage/scan_state.h"

static uint32 rows_of_pages(const PageMap *map, const PageSet *pages)
{
    uint32 rows = 0;

    for_each_page (page, pages)
        rows += map->row_starts[page + 1] - map->row_starts[page];
    return rows;
}

static void count_absent_columns(const PageScan *scan, const ScanTable *table,
                                 CacheVerdict *verdict)
{
    for (int i = 0; i < scan->request.columns.count; i++) {
        if (!verdict->columns[i]) {
            verdict->absent_columns++;
            verdict->can_add_column |= table->fills[i].addable;
        }
    }
}

/* Returns whether the segment is worth keeping as it is. */
static bool judge_pages(PageScan *scan, HeapSegment segment, Validity validity,
                        CacheVerdict *verdict)
{
    const MapReading *reading = &verdict->map_reading;

    verdict->served = page_set_common(validity.valid, reading->all_visible);
    if (memcmp(validity.stamps, reading->stamps, sizeof validity.stamps) != 0) {
        verdict->served =
            heap_unchanged_pages(&scan->reader, segment, verdict->served, verdict->map->lsns);
        cache_restamp(verdict->item, reading, verdict->served);
        validity.refused = (PageSet){0};
    }

    /* A new column needs a place for every row, served or not. */
    if (verdict->absent_columns > 0 &&
        rows_of_pages(verdict->map, &verdict->served) * 2 < verdict->map->row_starts[SEGMENT_PAGES])
        return false;

    PageSet vacuumed_since =
        page_set_less(reading->all_visible, page_set_union(verdict->served, validity.refused));

    return scan->cache_is_full || page_set_is_empty(vacuumed_since);
}

static CacheVerdict *reach_verdict(PageScan *scan, const ScanTable *table, HeapSegment segment)
{
    int column_count = scan->request.columns.count;
    CacheVerdict *verdict = palloc0(sizeof(CacheVerdict) + column_count * sizeof(Column *));
    SegmentKey key = segment_key(segment.relation, segment.first_block / SEGMENT_PAGES);
    int held_before = scan->cache.held_count;
    Validity validity;

    verdict->map_reading = heap_read_map(&scan->reader, segment);
    if (page_set_is_empty(verdict->map_reading.all_visible))
        return verdict;
    verdict->item =
        cache_find(&scan->cache, &key, table->keys, column_count, verdict->columns, &validity);
    if (verdict->item == NO_ITEM)
        return verdict;

    verdict->map = cache_contents(verdict->item);
    verdict->segment = (Segment){verdict->columns, verdict->map->row_starts[SEGMENT_PAGES],
                                 position_base_of(table, segment)};
    count_absent_columns(scan, table, verdict);
    if (!judge_pages(scan, segment, validity, verdict)) {
        cache_let_go(&scan->cache, held_before);
        *verdict = (CacheVerdict){.map_reading = verdict->map_reading};
    }
    return verdict;
}

CacheVerdict *verdict_for(PageScan *scan, ScanTable *table, HeapSegment segment)
{
    if (!table->verdicts)
        return NULL;

    CacheVerdict **verdict = &table->verdicts[segment.first_block / SEGMENT_PAGES];

    if (!*verdict)
        *verdict = reach_verdict(scan, table, segment);
    return *verdict;
}

bool verdict_is_wanting(const CacheVerdict *verdict)
{
    if (verdict->item == NO_ITEM)
        return !page_set_is_empty(verdict->map_reading.all_visible);
    return verdict->can_add_column;
}

static int list_new_columns(const ScanPiece *piece, NewColumn *columns)
{
    int count = 0;

    for (int i = 0; i < piece->scan->request.columns.count; i++) {
        const SegmentDraft *draft = &piece->settled.draft;
        Column *column = draft->owned[i];

        if (column && draft->made_until[i] == WHOLE_COLUMN && piece->table->fills[i].addable)
            columns[count++] = (NewColumn){piece->table->keys[i], column};
    }
    return count;
}

static bool add_segment(ScanPiece *piece, const NewColumn *columns, int count)
{
    const MapReading *reading = &piece->verdict->map_reading;
    HeapSegment segment = piece->heap_segment;
    SegmentKey key = segment_key(segment.relation, segment.first_block / SEGMENT_PAGES);
    PageMap *map = &piece->new_map;

    memcpy(map->validity.stamps, reading->stamps, sizeof reading->stamps);
    map->validity.valid = piece->settled.pages;
    map->validity.refused = page_set_less(reading->all_visible, piece->settled.pages);
    memset(map->lsns, 0, sizeof map->lsns);
    for (int i = 0; i < piece->batch->count; i++) {
        const HeapPage *page = &piece->batch->pages[i];

        if (page_set_has(&piece->settled.pages, page->number))
            map->lsns[page->number] = page->lsn;
    }
    return cache_add_segment(&piece->scan->cache, &key, map, columns, count);
}

void offer_to_cache(ScanPiece *piece)
{
    PageScan *scan = piece->scan;
    CacheVerdict *verdict = piece->verdict;

    verdict->being_filled = false;
    if (!piece->is_listed || piece->piece.failure || scan->cache_is_full ||
        page_set_is_empty(piece->settled.pages))
        return;

    NewColumn *columns = palloc(scan->request.columns.count * sizeof *columns);
    int count = list_new_columns(piece, columns);

    if (verdict->item == NO_ITEM)
        scan->cache_is_full = !add_segment(piece, columns, count);
    else if (count > 0)
        scan->cache_is_full =
            !cache_add_columns(&scan->cache, verdict->item, verdict->served, columns, count);
    pfree(columns);

    /* Pieces that are out keep the old verdict. */
    piece->table->verdicts[piece->heap_segment.first_block / SEGMENT_PAGES] = NULL;
}
