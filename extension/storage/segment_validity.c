/*
 * Cache invalidation by the visibility map and page LSNs: which cached pages a snapshot may use.
 *
 * Any change to an all-visible page clears its bit in the visibility map, and setting a bit moves
 * the LSN of the map's page. So while that LSN equals the one that the segment recorded, a set bit
 * has been set all along, and the page is as it was. Once the LSN has moved, each heap page's own
 * LSN decides, and the segment records the map's new one.
 *
 * The map is read before the heap pages, so a recorded LSN is never newer than the checks that it
 * stands for. It is read after the snapshot is taken, so a change that it misses is invisible.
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
                                 SegmentValidity *validity)
{
    for (int i = 0; i < scan->request.columns.count; i++) {
        if (!validity->columns[i]) {
            validity->absent_columns++;
            validity->can_add_column |= table->fills[i].addable;
        }
    }
}

/* Finds the pages that the cache can serve. Returns false if the segment should be refilled. */
static bool validate_pages(PageScan *scan, HeapSegment segment, RecordedValidity recorded,
                           SegmentValidity *validity)
{
    const MapReading *reading = &validity->map_reading;

    validity->served = page_set_common(recorded.valid, reading->all_visible);
    if (memcmp(recorded.vm_lsns, reading->vm_lsns, sizeof recorded.vm_lsns) != 0) {
        validity->served =
            heap_unchanged_pages(&scan->reader, segment, validity->served, validity->map->lsns);
        cache_revalidate(validity->item, reading, validity->served);
        recorded.refused = (PageSet){0};
    }

    /* A new column needs a place for every row, served or not. */
    if (validity->absent_columns > 0 && rows_of_pages(validity->map, &validity->served) * 2 <
                                            validity->map->row_starts[SEGMENT_PAGES])
        return false;

    PageSet vacuumed_since =
        page_set_less(reading->all_visible, page_set_union(validity->served, recorded.refused));

    return scan->cache_is_full || page_set_is_empty(vacuumed_since);
}

static SegmentValidity *validate_segment(PageScan *scan, const ScanTable *table,
                                         HeapSegment segment)
{
    int column_count = scan->request.columns.count;
    SegmentValidity *validity = palloc0(sizeof(SegmentValidity) + column_count * sizeof(Column *));
    SegmentKey key = segment_key(segment.relation, segment.first_block / SEGMENT_PAGES);
    int held_before = scan->cache.held_count;
    RecordedValidity recorded;

    validity->map_reading = heap_read_map(&scan->reader, segment);
    if (page_set_is_empty(validity->map_reading.all_visible))
        return validity;
    validity->item =
        cache_find(&scan->cache, &key, table->keys, column_count, validity->columns, &recorded);
    if (validity->item == NO_ITEM)
        return validity;

    validity->map = cache_contents(validity->item);
    validity->segment = (Segment){validity->columns, validity->map->row_starts[SEGMENT_PAGES],
                                  position_base_of(table, segment)};
    count_absent_columns(scan, table, validity);
    if (!validate_pages(scan, segment, recorded, validity)) {
        cache_release(&scan->cache, held_before);
        *validity = (SegmentValidity){.map_reading = validity->map_reading};
    }
    return validity;
}

SegmentValidity *validity_for(PageScan *scan, ScanTable *table, HeapSegment segment)
{
    if (!table->validities)
        return NULL;

    SegmentValidity **validity = &table->validities[segment.first_block / SEGMENT_PAGES];

    if (!*validity)
        *validity = validate_segment(scan, table, segment);
    return *validity;
}

bool segment_wants_fill(const SegmentValidity *validity)
{
    if (validity->item == NO_ITEM)
        return !page_set_is_empty(validity->map_reading.all_visible);
    return validity->can_add_column;
}

static int list_new_columns(const ScanMorsel *morsel, NewColumn *columns)
{
    int count = 0;

    for (int i = 0; i < morsel->scan->request.columns.count; i++) {
        const SegmentDraft *draft = &morsel->cacheable.draft;
        Column *column = draft->owned[i];

        if (column && draft->made_until[i] == WHOLE_COLUMN && morsel->table->fills[i].addable)
            columns[count++] = (NewColumn){morsel->table->keys[i], column};
    }
    return count;
}

static bool add_segment(ScanMorsel *morsel, const NewColumn *columns, int count)
{
    const MapReading *reading = &morsel->validity->map_reading;
    HeapSegment segment = morsel->heap_segment;
    SegmentKey key = segment_key(segment.relation, segment.first_block / SEGMENT_PAGES);
    PageMap *map = &morsel->new_map;

    memcpy(map->validity.vm_lsns, reading->vm_lsns, sizeof reading->vm_lsns);
    map->validity.valid = morsel->cacheable.pages;
    map->validity.refused = page_set_less(reading->all_visible, morsel->cacheable.pages);
    memset(map->lsns, 0, sizeof map->lsns);
    for (int i = 0; i < morsel->batch->count; i++) {
        const HeapPage *page = &morsel->batch->pages[i];

        if (page_set_has(&morsel->cacheable.pages, page->number))
            map->lsns[page->number] = page->lsn;
    }
    return cache_add_segment(&morsel->scan->cache, &key, map, columns, count);
}

void offer_to_cache(ScanMorsel *morsel)
{
    PageScan *scan = morsel->scan;
    SegmentValidity *validity = morsel->validity;

    validity->being_filled = false;
    if (!morsel->is_listed || morsel->morsel.failure || scan->cache_is_full ||
        page_set_is_empty(morsel->cacheable.pages))
        return;

    NewColumn *columns = palloc(scan->request.columns.count * sizeof *columns);
    int count = list_new_columns(morsel, columns);

    if (validity->item == NO_ITEM)
        scan->cache_is_full = !add_segment(morsel, columns, count);
    else if (count > 0)
        scan->cache_is_full =
            !cache_add_columns(&scan->cache, validity->item, validity->served, columns, count);
    pfree(columns);

    /* The next morsel validates the segment again. Those not yet released keep the old validity. */
    morsel->table->validities[morsel->heap_segment.first_block / SEGMENT_PAGES] = NULL;
}
