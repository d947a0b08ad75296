/*
 * The backend's side of the morsel-driven scan: decides which pages come from the column cache, and
 * reads the others from the heap.
 *
 * A morsel lies within one segment, and has up to three parts. The cacheable part's columns are in
 * the cache already, or are decoded from all the part's pages and offered to the cache. The patch's
 * columns are in the cache. The rest is read from the heap, and may become the next patch.
 */
#include "postgres.h"

#include <assert.h>

#include "utils/memutils.h"

#include "compat.h"
#include "storage/scan_state.h"
#include "storage/wal_summary.h"

/* Few enough that a morsel's vectors stay in a core's cache, and that small tables use threads. */
#define UNCACHED_MORSEL_PAGES 64
/* Reading this fraction of a segment's pages costs less than a copy of its cached columns. */
#define FEW_PAGES_FRACTION 4

void page_scan_abort(PageScan *scan)
{
    cache_abandon(&scan->cache);
    heap_reader_abort(&scan->reader);
}

static void abort_on_reset(void *scan)
{
    page_scan_abort(scan);
}

static void begin_tables(PageScan *scan)
{
    const ScanRequest *request = &scan->request;
    int64 first_page = 0;

    scan->tables = palloc0(request->member_count * sizeof *scan->tables);
    for (int i = 0; i < request->member_count; i++) {
        const ScanMember *member = &request->members[i];

        scan->tables[i].member = member;
        scan->tables[i].first_page = first_page;
        first_page += member->pages;
    }
}

PageScan *page_scan_begin(const ScanRequest *request)
{
    MemoryContext context =
        AllocSetContextCreate(CurrentMemoryContext, "split_exec scan", ALLOCSET_DEFAULT_SIZES);
    MemoryContext caller = MemoryContextSwitchTo(context);
    PageScan *scan = palloc0(sizeof *scan);

    scan->request = *request;
    scan->context = context;
    /* Whichever way the query ends, nothing shared stays held. */
    scan->on_reset = (MemoryContextCallback){.func = abort_on_reset, .arg = scan};
    MemoryContextRegisterResetCallback(context, &scan->on_reset);
    scan->reader =
        (HeapReader){.snapshot = request->snapshot, .scratch = request->columns.resources.scratch};
    scan->cache = (CacheUser){.context = context, .evicts_freely = request->prewarming};
    scan->wal = (WalUse){wal_position(), NOT_SUMMARIZED};
    scan->builders = palloc0(request->threads * sizeof *scan->builders);
    scan->backend = backend_columns_begin(&scan->request.columns);
    dlist_init(&scan->morsels_out);
    dlist_init(&scan->spare_morsels);
    begin_tables(scan);
    MemoryContextSwitchTo(caller);
    return scan;
}

void page_scan_end(PageScan *scan)
{
    while (!dlist_is_empty(&scan->morsels_out))
        morsel_release(&dlist_head_element(ScanMorsel, link, &scan->morsels_out)->morsel);
    for (int thread = 0; thread < scan->request.threads; thread++)
        builders_free(scan, scan->builders[thread]);
    backend_columns_end(scan->backend);
    heap_reader_end(&scan->reader);
    cache_release(&scan->cache, 0);
    MemoryContextDelete(scan->context);
}

const ScanRequest *page_scan_request(const PageScan *scan)
{
    return &scan->request;
}

int page_scan_member_at(const PageScan *scan, int64 page)
{
    return (int)(scan_table_at(scan, page) - scan->tables);
}

void page_scan_share_clock(PageScan *scan, uint64 *steps)
{
    CacheUser *user = &scan->cache;

    if (user->shared_clock_steps)
        user->clock_steps = *user->shared_clock_steps;
    if (steps && !scan->request.leader_fills)
        *steps = user->clock_steps;
    user->shared_clock_steps = steps;
}

static HeapSegment segment_at(const ScanTable *table, int64 page)
{
    BlockNumber block = (BlockNumber)(page - table->first_page);

    return (HeapSegment){table->member->relation, table->member->pages,
                         block - block % SEGMENT_PAGES};
}

int64 page_scan_segment_start(const PageScan *scan, int64 page)
{
    const ScanTable *table = scan_table_at(scan, page);

    return table->first_page + segment_at(table, page).first_block;
}

int64 page_scan_segment_stop(const PageScan *scan, int64 page)
{
    const ScanTable *table = scan_table_at(scan, page);
    HeapSegment segment = segment_at(table, page);

    return table->first_page + segment.first_block + segment_pages(segment);
}

static ScanTable *open_table_at(PageScan *scan, int64 page)
{
    ScanTable *table = scan_table_at(scan, page);

    if (!table->opened)
        scan_table_open(scan, table);
    return table;
}

const SegmentValidity *page_scan_validity(PageScan *scan, int64 page)
{
    MemoryContext caller = MemoryContextSwitchTo(scan->context);
    ScanTable *table = open_table_at(scan, page);
    const SegmentValidity *validity = validity_for(scan, table, segment_at(table, page));

    MemoryContextSwitchTo(caller);
    return validity;
}

const CacheFill *page_scan_fills(PageScan *scan, int member)
{
    if (scan->request.members[member].pages == 0)
        return NULL;

    MemoryContext caller = MemoryContextSwitchTo(scan->context);
    const ScanTable *table = open_table_at(scan, scan->tables[member].first_page);

    MemoryContextSwitchTo(caller);
    return table->validities ? table->fills : NULL;
}

/* Whether a column that the cached segment lacks may be made for rows that were not requested. */
static bool may_make_whole_column(const PageScan *scan, const ScanTable *table,
                                  const CachedPages *base)
{
    for (int i = 0; i < scan->request.columns.count; i++) {
        if (!base->segment.columns[i] && (!column_is_computed(&scan->request.columns.requests[i]) ||
                                          (table->fills[i].addable && !table->fills[i].is_new)))
            return true;
    }
    return false;
}

PageWork page_scan_work(PageScan *scan, int64 page)
{
    const ScanTable *table = scan_table_at(scan, page);
    PageSet unserved = picked_pages(table, segment_at(table, page));

    if (page_set_is_empty(unserved))
        return PAGES_CACHED;

    const SegmentValidity *validity = page_scan_validity(scan, page);

    if (!validity || validity->base.item == NO_ITEM)
        return validity && validity->fill == FILL_SEGMENT && !scan->stopped_filling
                   ? PAGES_WHOLE
                   : PAGES_DIVISIBLE;
    if (validity->base.absent_columns > 0)
        return may_make_whole_column(scan, table, &validity->base) ? PAGES_WHOLE : PAGES_DIVISIBLE;
    unserved =
        page_set_less(unserved, page_set_union(validity->base.served, validity->patch.served));
    return validity->fill == FILL_PATCH || page_set_count(unserved) * FEW_PAGES_FRACTION <=
                                               page_set_count(validity->base.served)
               ? PAGES_CACHED
               : PAGES_DIVISIBLE;
}

const Segment *page_scan_cached_segment(PageScan *scan, int64 page)
{
    const SegmentValidity *validity = page_scan_validity(scan, page);
    HeapSegment segment = segment_at(scan_table_at(scan, page), page);

    if (!validity || validity->base.absent_columns > 0 ||
        page_set_count(validity->base.served) * 2 <= segment_pages(segment))
        return NULL;
    return &validity->base.segment;
}

/* The bytes of a part's arrays. */
static size_t part_array_bytes(int column_count)
{
    return MAXALIGN(column_count * (2 * sizeof(Column *) + sizeof(uint32)));
}

static MorselPart empty_part(void *arrays, int column_count, int64 position_base)
{
    const Column **columns = memset(arrays, 0, part_array_bytes(column_count));

    return (MorselPart){.draft = {.segment = {columns, 0, position_base},
                                  .columns = columns,
                                  .owned = (Column **)columns + column_count,
                                  .made_until = (uint32 *)(columns + 2 * column_count)}};
}

static ScanMorsel *new_morsel(PageScan *scan, ScanTable *table, HeapSegment segment)
{
    int count = scan->request.columns.count;
    ScanMorsel *morsel =
        dlist_is_empty(&scan->spare_morsels)
            ? palloc(sizeof(ScanMorsel) + 2 * part_array_bytes(count))
            : dlist_container(ScanMorsel, link, dlist_pop_head_node(&scan->spare_morsels));
    char *arrays = (char *)(morsel + 1);

    memset(morsel, 0, offsetof(ScanMorsel, cacheable));
    morsel->scan = scan;
    morsel->table = table;
    morsel->heap_segment = segment;
    morsel->cacheable = empty_part(arrays, count, position_base_of(table, segment));
    morsel->patch = (MorselPart){.ready_until = WHOLE_COLUMN};
    morsel->rest =
        empty_part(arrays + part_array_bytes(count), count, position_base_of(table, segment));
    dlist_push_tail(&scan->morsels_out, &morsel->link);
    return morsel;
}

static void read_pages(ScanMorsel *morsel, PageSet pages)
{
    bool are_new = morsel->fill == FILL_SEGMENT || morsel->fill == FILL_PATCH;

    morsel->batch = heap_read_pages(&morsel->scan->reader, morsel->heap_segment, pages,
                                    are_new ? &morsel->validity->map_reading : NULL);
    if (!morsel->batch) {
        morsel->morsel.failure = FAILURE_MEMORY;
        morsel_list_spans(morsel);
    }
}

/* For a segment that is not cached: reads all its pages, to fill the cache. */
static void read_for_new_segment(ScanMorsel *morsel)
{
    read_pages(morsel, page_set_below(segment_pages(morsel->heap_segment)));
    if (morsel->batch)
        morsel->cacheable.pages = morsel->batch->cacheable;
    morsel->rest.pages = page_set_less(morsel->requested, morsel->cacheable.pages);
}

/*
 * A guard that every row must pass to need any of the columns that a cached segment lacks, and that
 * reads only the columns that it has. It excludes no row if one of the absent columns is to be made
 * for every row.
 */
static RowGuard guard_of_absent_columns(const ScanMorsel *morsel)
{
    const ColumnSet *set = &morsel->scan->request.columns;
    RowGuard common = {0};

    for (int i = set->count - 1; i >= 0; i--) {
        const ColumnRequest *request = &set->requests[i];

        if (morsel->cacheable.draft.columns[i])
            continue;
        if (!column_is_computed(request) ||
            (morsel->table->fills[i].has_credit &&
             backend_columns_have_time_to_fill(morsel->scan->backend)))
            return (RowGuard){0};
        common.stages = request->guard.stages - request->guard.within_join;
    }
    return common;
}

/*
 * Late materialization: filters on the cached columns to find the pages that have a row which needs
 * an absent column. Only those are read.
 */
static PageSet pages_for_absent_columns(ScanMorsel *morsel)
{
    RowGuard guard = guard_of_absent_columns(morsel);
    MorselPart *part = &morsel->cacheable;

    PageSet requested = page_set_common(part->pages, morsel->requested);

    if (!guard_excludes_rows(guard))
        return may_make_whole_column(morsel->scan, morsel->table, &morsel->validity->base)
                   ? part->pages
                   : requested;
    PageSet needed = {0};
    uint32 rows = part->draft.segment.rows;
    uint8 *flags = palloc0(rows);

    part->draft.lacks_tuples = true;
    part->draft.spans = morsel->ready_spans;
    for (int page = page_set_next(&requested, 0), stop; page < SEGMENT_PAGES;
         page = page_set_next(&requested, stop)) {
        stop = page_set_run_stop(&requested, page);
        morsel->ready_spans[part->draft.span_count++] =
            (Span){&part->draft.segment, part->row_starts[page], part->row_starts[stop]};
    }
    morsel->morsel.failure =
        backend_columns_select(morsel->scan->backend, guard, &part->draft, 0, rows, flags);
    for_each_page (page, &requested) {
        if (memchr(flags + part->row_starts[page], 1,
                   part->row_starts[page + 1] - part->row_starts[page]))
            page_set_add(&needed, page);
    }
    pfree(flags);
    return needed;
}

/* For a cached segment: reads the pages that it does not serve, and those for absent columns. */
static void read_around_cached_segment(ScanMorsel *morsel)
{
    const CachedPages *base = &morsel->validity->base;
    const CachedPages *patch = &morsel->validity->patch;
    MorselPart *cacheable = &morsel->cacheable;
    PageSet wanted = morsel->fill == FILL_PATCH
                         ? page_set_below(segment_pages(morsel->heap_segment))
                         : morsel->requested;

    memcpy(cacheable->draft.columns, base->segment.columns,
           morsel->scan->request.columns.count * sizeof(Column *));
    cacheable->pages = base->served;
    cacheable->row_starts = base->map->row_starts;
    cacheable->draft.segment.rows = base->segment.rows;
    if (patch->item != NO_ITEM) {
        morsel->patch.pages = patch->served;
        morsel->patch.row_starts = patch->map->row_starts;
        morsel->patch.draft.segment = patch->segment;
    }
    morsel->rest.pages = page_set_less(wanted, page_set_union(base->served, patch->served));

    PageSet reread = base->absent_columns > 0 ? pages_for_absent_columns(morsel) : (PageSet){0};
    PageSet pages = page_set_union(reread, morsel->rest.pages);

    morsel->morsel.cached_pages = page_set_count(page_set_less(morsel->requested, pages));
    if (morsel->morsel.failure || (page_set_is_empty(pages) && base->absent_columns == 0))
        morsel_list_spans(morsel);
    else
        read_pages(morsel, pages);
}

/* Whether the morsel should fill the cache, though that takes pages which were not requested. */
static bool should_fill(const ScanMorsel *morsel, const SegmentValidity *validity)
{
    return validity->fill != FILL_NOTHING && !validity->being_filled &&
           !morsel->scan->stopped_filling;
}

static bool gains_from_cache(const ScanMorsel *morsel, const SegmentValidity *validity)
{
    const CachedPages *base = &validity->base;
    PageSet served = page_set_union(base->served, validity->patch.served);
    int useful_pages = page_set_count(page_set_common(served, morsel->requested));

    if (base->absent_columns == 0 || !may_make_whole_column(morsel->scan, morsel->table, base))
        return useful_pages > 0;
    /* Some column has to be decoded from all the segment's pages, however few were requested. */
    return validity->fill == FILL_NOTHING && useful_pages * 2 > page_set_count(served);
}

/* Sets the morsel's `validity` if it should read from the cache or fill it. */
static void consult_cache(ScanMorsel *morsel)
{
    SegmentValidity *validity = validity_for(morsel->scan, morsel->table, morsel->heap_segment);

    if (validity && should_fill(morsel, validity)) {
        morsel->fill = validity->fill;
        validity->being_filled = true;
    } else if (!validity || !gains_from_cache(morsel, validity)) {
        return;
    }
    morsel->validity = validity;
}

Morsel *page_scan_read(PageScan *scan, int64 first_page, int64 stop_page)
{
    MemoryContext caller = MemoryContextSwitchTo(scan->context);
    ScanTable *table = open_table_at(scan, first_page);
    HeapSegment segment = segment_at(table, first_page);
    ScanMorsel *morsel = new_morsel(scan, table, segment);
    int64 origin = table->first_page + segment.first_block;
    int start = (int)(first_page - origin);
    int stop = (int)Min(stop_page - origin, segment_pages(segment));

    assert(start < stop);
    morsel->requested = page_set_common(page_set_range(start, stop), picked_pages(table, segment));
    if (!page_set_is_empty(morsel->requested))
        consult_cache(morsel);
    if (!morsel->validity) {
        if (page_set_count(morsel->requested) > UNCACHED_MORSEL_PAGES)
            stop = start + UNCACHED_MORSEL_PAGES;
        morsel->requested = page_set_common(morsel->requested, page_set_below(stop));
        morsel->rest.pages = morsel->requested;
        read_pages(morsel, morsel->requested);
    } else if (morsel->fill == FILL_SEGMENT) {
        read_for_new_segment(morsel);
    } else {
        read_around_cached_segment(morsel);
    }
    morsel->morsel.first_page = first_page;
    morsel->morsel.stop_page = origin + stop;
    MemoryContextSwitchTo(caller);
    return &morsel->morsel;
}

int64 page_scan_rows(const PageScan *scan, int member)
{
    return scan->tables[member].rows;
}

void page_scan_count_rows(PageScan *scan, const Morsel *morsel)
{
    scan_table_at(scan, morsel->first_page)->rows += morsel->rows;
}

bool page_scan_has_room(const PageScan *scan)
{
    return backend_columns_have_room(scan->backend);
}

static void free_part(const PageScan *scan, MorselPart *part)
{
    backend_columns_release(scan->backend, &part->draft);
    memory_free(scan->request.columns.resources.scratch, part->tuples);
}

void morsel_release(Morsel *morsel)
{
    ScanMorsel *whole = (ScanMorsel *)morsel;
    PageScan *scan = whole->scan;

    if (whole->fill != FILL_NOTHING)
        offer_to_cache(whole);
    if (whole->batch) {
        heap_release_pages(&scan->reader, whole->batch);
        free_part(scan, &whole->cacheable);
        free_part(scan, &whole->rest);
    }
    whole->table->rows += morsel->rows;
    dlist_delete(&whole->link);
    dlist_push_head(&scan->spare_morsels, &whole->link);
}
