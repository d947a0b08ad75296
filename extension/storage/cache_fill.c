/*
 * When a scan fills the cache, and with what. A segment is filled when it is absent, and after
 * VACUUM. Pages that have changed since are read from the heap, and the usual rent-or-buy rule
 * caches them again once those reads have cost as much as that does: first in a patch, which leaves
 * the segment's columns on the GPU, and in a new segment only when many have changed.
 */
#include "postgres.h"

#include "settings.h"
#include "storage/scan_state.h"
#include "storage/wal_summary.h"

/* Storing a segment or patch costs about as much as reading this many pages. */
#define FILL_OVERHEAD_PAGES 3
/* A patch grows to at most this fraction of its segment. */
#define PATCH_FRACTION 4
/* Storing longer values costs more than a stock plan spends on their rows. */
#define MAX_SHORT_VALUE_BYTES 256
#define MIN_LONG_BYTES_PER_SCAN ((uint64)16 << 20)

static uint32 served_rows(const CachedPages *cached)
{
    uint32 rows = 0;

    for_each_page (page, &cached->served)
        rows += cached->map->row_starts[page + 1] - cached->map->row_starts[page];
    return rows;
}

static bool can_add_column(const PageScan *scan, const ScanTable *table, const CachedPages *base)
{
    for (int i = 0; i < scan->request.columns.count; i++) {
        if (!base->segment.columns[i] && table->fills[i].addable)
            return true;
    }
    return false;
}

static void find_patch(PageScan *scan, const ScanTable *table, HeapSegment segment,
                       SegmentValidity *validity)
{
    CachedPages patch =
        find_cached_pages(scan, table, segment, &validity->map_reading, table->patch_key);

    patch.served = page_set_less(patch.served, validity->base.served);
    if (patch.absent_columns == 0)
        validity->patch = patch;
}

/* For a cached segment of which `changed` pages are not served. */
static FillKind choose_refill(const PageScan *scan, const SegmentValidity *validity,
                              PageSet changed)
{
    const CachedPages *base = &validity->base;
    const CachedPages *patch = &validity->patch;
    PageSet vacuumed = page_set_common(changed, validity->map_reading.all_visible);
    uint32 served = page_set_count(base->served);
    uint32 patched = page_set_count(patch->served);
    int unserved = page_set_count(changed) - (int)patched;

    if (scan->request.prewarming || !page_set_is_empty(page_set_less(vacuumed, base->refused)))
        return FILL_SEGMENT;

    bool can_patch =
        base->absent_columns == 0 && served >= (PATCH_FRACTION - 1) * page_set_count(changed);
    uint32 reads = cache_count_heap_reads(base->item, unserved);

    if (!can_patch && reads >= served + FILL_OVERHEAD_PAGES)
        return FILL_SEGMENT;
    if (base->absent_columns > 0 || unserved == 0 || patch->is_too_new)
        return FILL_NOTHING;
    if (patch->item != NO_ITEM)
        reads = cache_count_heap_reads(patch->item, unserved);
    if (reads < patched + FILL_OVERHEAD_PAGES)
        return FILL_NOTHING;
    cache_count_heap_reads(base->item, (int)patched);
    return FILL_PATCH;
}

static SegmentValidity *validate_segment(PageScan *scan, const ScanTable *table,
                                         HeapSegment segment, bool may_refill)
{
    SegmentValidity *validity = palloc0(sizeof *validity);
    CachedPages *base = &validity->base;
    int held_before = scan->cache.held_count;

    validity->map_reading = heap_read_map(&scan->reader, segment);
    *base = find_cached_pages(scan, table, segment, &validity->map_reading, 0);

    PageSet changed = page_set_less(page_set_below(segment_pages(segment)), base->served);
    /* A new column needs a place for every row, served or not. */
    bool is_of_use = base->item != NO_ITEM &&
                     (base->absent_columns == 0 || served_rows(base) * 2 >= base->segment.rows);

    if (is_of_use && base->absent_columns == 0 && !page_set_is_empty(changed))
        find_patch(scan, table, segment, validity);
    /* What an old snapshot can add would cost newer ones the pages that it cannot use. */
    bool may_fill =
        !base->is_too_new &&
        reads_enough_to_fill(page_set_count(picked_pages(table, segment)), segment_pages(segment));

    if (may_fill && may_refill && !page_set_is_empty(changed))
        validity->fill = is_of_use ? choose_refill(scan, validity, changed) : FILL_SEGMENT;
    if (may_fill && is_of_use && validity->fill == FILL_NOTHING &&
        can_add_column(scan, table, base))
        validity->fill = FILL_COLUMNS;
    if (!is_of_use || validity->fill == FILL_SEGMENT) {
        cache_release(&scan->cache, held_before);
        *base = (CachedPages){0};
    }
    if (validity->fill == FILL_SEGMENT || validity->fill == FILL_PATCH)
        validity->patch = (CachedPages){0};
    return validity;
}

SegmentValidity *validity_for(PageScan *scan, ScanTable *table, HeapSegment segment)
{
    if (!table->validities)
        return NULL;

    SegmentValidity **validity = &table->validities[segment.first_block / SEGMENT_PAGES];

    /* Morsels that are not yet released keep an outdated one. A scan refills a segment only once.
     */
    if (!*validity || (*validity)->is_outdated)
        *validity = validate_segment(scan, table, segment, !*validity && !scan->stopped_filling);
    return *validity;
}

static void define_columns(const PageScan *scan, ScanTable *table)
{
    const ColumnSet *set = &scan->request.columns;
    MemoryContext caller = MemoryContextSwitchTo(scan->context);

    table->definitions = palloc0(set->count * sizeof *table->definitions);
    for (int i = 0; i < set->count; i++) {
        if (table->fills[i].addable && column_is_computed(&set->requests[i]))
            table->definitions[i] =
                pack_definition(&set->requests[i], table->member->attributes, set->author);
    }
    MemoryContextSwitchTo(caller);
}

static int list_new_columns(const ScanMorsel *morsel, const SegmentDraft *draft, NewColumn *columns)
{
    int count = 0;

    for (int i = 0; i < morsel->scan->request.columns.count; i++) {
        Column *column = draft->owned[i];

        if (column && draft->made_until[i] == WHOLE_COLUMN && morsel->table->fills[i].addable)
            columns[count++] =
                (NewColumn){morsel->table->keys[i], column, morsel->table->definitions[i]};
    }
    return count;
}

static bool add_segment(ScanMorsel *morsel, const MorselPart *part, const NewColumn *columns,
                        int count)
{
    PageScan *scan = morsel->scan;
    const PageBatch *batch = morsel->batch;
    const MapReading *reading = &morsel->validity->map_reading;
    HeapSegment segment = morsel->heap_segment;
    SegmentKey key = segment_key(segment.relation, segment.first_block / SEGMENT_PAGES);
    PageMap *map = &morsel->new_map;

    key.patch = morsel->fill == FILL_PATCH ? morsel->table->patch_key : 0;
    map->validity = (RecordedValidity){.valid = batch->cacheable,
                                       .checked_at = scan->wal.position,
                                       .all_visible = batch->all_visible};
    if (morsel->fill == FILL_SEGMENT)
        map->validity.refused = page_set_less(reading->all_visible, batch->cacheable);
    memcpy(map->validity.vm_lsns, reading->vm_lsns, sizeof reading->vm_lsns);
    map->horizon = horizon_of(scan->request.snapshot, batch->newest_writer);
    memmove(map->row_starts, part->row_starts, sizeof map->row_starts);
    memset(map->versions, 0, sizeof map->versions);
    for (const HeapPage *page = batch->pages; page < batch->pages + batch->count; page++) {
        if (page_set_has(&batch->cacheable, page->number))
            map->versions[page->number] = page->version;
    }
    if (page_set_count(page_set_less(batch->cacheable, batch->all_visible)) > SEGMENT_PAGES / 2)
        wal_summary_catch_up(scan->wal.position, 0); /* so that it covers the next writes */
    return cache_add_segment(&scan->cache, &key, map, columns, count);
}

/* A query stores long values for about half of its tables' bytes, and leaves the rest to the next.
 */
static bool may_store_more(ScanMorsel *morsel, const NewColumn *columns, int count)
{
    PageScan *scan = morsel->scan;
    uint64 short_bytes = (uint64)offered_part(morsel)->draft.segment.rows * MAX_SHORT_VALUE_BYTES;
    uint64 bytes = 0;
    uint64 heap_bytes = 0;

    for (int i = 0; i < count; i++)
        bytes += columns[i].column->size > short_bytes ? columns[i].column->size : 0;
    if (bytes == 0 || scan->request.prewarming || split_settings.force)
        return true;
    for (int i = 0; i < scan->request.member_count; i++)
        heap_bytes += (uint64)scan->tables[i].member->pages * BLCKSZ;
    /* Detoasted text may be far larger than its heap, and has a bound of its own. */
    scan->long_value_bytes += Min(bytes, (uint64)SEGMENT_PAGES * BLCKSZ);
    return scan->long_value_bytes < Max(heap_bytes / 2, MIN_LONG_BYTES_PER_SCAN);
}

/* Returns false if the scan is to add no more. */
static bool add_to_cache(ScanMorsel *morsel, NewColumn *columns)
{
    PageScan *scan = morsel->scan;
    const CachedPages *base = &morsel->validity->base;
    const MorselPart *part = offered_part(morsel);
    int count = list_new_columns(morsel, &part->draft, columns);

    if (morsel->fill == FILL_COLUMNS)
        return count == 0 ||
               (cache_add_columns(&scan->cache, base->item, base->served, columns, count) &&
                may_store_more(morsel, columns, count));
    if (page_set_is_empty(morsel->batch->cacheable) ||
        (morsel->fill == FILL_PATCH && count < scan->request.columns.count))
        return true;
    return add_segment(morsel, part, columns, count) && may_store_more(morsel, columns, count);
}

void offer_to_cache(ScanMorsel *morsel)
{
    PageScan *scan = morsel->scan;

    morsel->validity->being_filled = false;
    if (!morsel->is_listed || morsel->morsel.failure || scan->stopped_filling)
        return;

    NewColumn *columns = palloc(scan->request.columns.count * sizeof *columns);

    if (!morsel->table->definitions)
        define_columns(scan, morsel->table);

    scan->stopped_filling = !add_to_cache(morsel, columns);
    morsel->validity->is_outdated = true;
    pfree(columns);
}
