/*
 * A piece lies within one segment, and has up to two parts. The settled part is the cache's: its
 * columns are there already, or are decoded from all its pages and offered to the cache. The rest
 * is read for this scan alone.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "compat.h"
#include "storage/scan_state.h"

/* Few enough that a piece's vectors stay in a core's cache, and that small tables use threads. */
#define UNCACHED_PIECE_PAGES 64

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
    scan->cache = (CacheUser){.context = context, .insists = request->prewarming};
    scan->builders = palloc0(request->threads * sizeof *scan->builders);
    scan->backend = backend_columns_begin(&scan->request.columns);
    dlist_init(&scan->pieces_out);
    dlist_init(&scan->spare_pieces);
    begin_tables(scan);
    MemoryContextSwitchTo(caller);
    return scan;
}

void page_scan_end(PageScan *scan)
{
    while (!dlist_is_empty(&scan->pieces_out))
        piece_release(&dlist_head_element(ScanPiece, link, &scan->pieces_out)->piece);
    for (int thread = 0; thread < scan->request.threads; thread++)
        builders_free(scan, scan->builders[thread]);
    backend_columns_end(scan->backend);
    heap_reader_end(&scan->reader);
    cache_let_go(&scan->cache, 0);
    MemoryContextDelete(scan->context);
}

static HeapSegment segment_at(const ScanTable *table, int64 page)
{
    BlockNumber block = (BlockNumber)(page - table->first_page);

    return (HeapSegment){table->member->relation, table->member->pages,
                         block - block % SEGMENT_PAGES};
}

static int segment_pages(HeapSegment segment)
{
    return (int)Min(segment.table_pages - segment.first_block, SEGMENT_PAGES);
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

const CacheVerdict *page_scan_verdict(PageScan *scan, int64 page)
{
    MemoryContext caller = MemoryContextSwitchTo(scan->context);
    ScanTable *table = open_table_at(scan, page);
    const CacheVerdict *verdict = verdict_for(scan, table, segment_at(table, page));

    MemoryContextSwitchTo(caller);
    return verdict;
}

const Segment *page_scan_cached_segment(PageScan *scan, int64 page)
{
    const CacheVerdict *verdict = page_scan_verdict(scan, page);
    HeapSegment segment = segment_at(scan_table_at(scan, page), page);

    if (!verdict || verdict->item == NO_ITEM || verdict->absent_columns > 0 ||
        page_set_count(verdict->served) * 2 <= segment_pages(segment))
        return NULL;
    return &verdict->segment;
}

/* The bytes of a part's arrays. */
static size_t part_array_bytes(int column_count)
{
    return MAXALIGN(column_count * (2 * sizeof(Column *) + sizeof(uint32)));
}

static Part empty_part(void *arrays, int column_count, int64 position_base)
{
    const Column **columns = memset(arrays, 0, part_array_bytes(column_count));

    return (Part){.draft = {.segment = {columns, 0, position_base},
                            .columns = columns,
                            .owned = (Column **)columns + column_count,
                            .made_until = (uint32 *)(columns + 2 * column_count)}};
}

static ScanPiece *new_piece(PageScan *scan, ScanTable *table, HeapSegment segment)
{
    int count = scan->request.columns.count;
    ScanPiece *piece =
        dlist_is_empty(&scan->spare_pieces)
            ? palloc(sizeof(ScanPiece) + 2 * part_array_bytes(count))
            : dlist_container(ScanPiece, link, dlist_pop_head_node(&scan->spare_pieces));
    char *arrays = (char *)(piece + 1);

    memset(piece, 0, offsetof(ScanPiece, settled));
    piece->scan = scan;
    piece->table = table;
    piece->heap_segment = segment;
    piece->settled = empty_part(arrays, count, position_base_of(table, segment));
    piece->rest =
        empty_part(arrays + part_array_bytes(count), count, position_base_of(table, segment));
    dlist_push_tail(&scan->pieces_out, &piece->link);
    return piece;
}

static void read_pages(ScanPiece *piece, PageSet pages, PageSet candidates)
{
    piece->batch = heap_read_pages(&piece->scan->reader, piece->heap_segment, pages, candidates);
    if (!piece->batch) {
        piece->piece.failure = FAILURE_MEMORY;
        piece_list_spans(piece);
    }
}

static void read_for_new_segment(ScanPiece *piece)
{
    PageSet candidates = piece->verdict->map_reading.all_visible;

    read_pages(piece, page_set_union(candidates, piece->requested), candidates);
    if (piece->batch)
        piece->settled.pages = piece->batch->settled;
    piece->rest.pages = page_set_less(piece->requested, piece->settled.pages);
}

/*
 * A guard that holds for all the columns that a cached segment lacks, and reads only those that it
 * has. It excludes no row if one of them is to be made for every row.
 */
static RowGuard guard_of_absent_columns(const ScanPiece *piece)
{
    const ColumnSet *set = &piece->scan->request.columns;
    RowGuard common = {0};

    for (int i = set->count - 1; i >= 0; i--) {
        const ColumnRequest *request = &set->requests[i];

        if (piece->verdict->columns[i])
            continue;
        if (!column_is_computed(request) || piece->table->fills[i].is_paid_for)
            return (RowGuard){0};
        common.stages = request->guard.stages - request->guard.within_join;
    }
    return common;
}

/* The cached columns tell which pages have a row that needs an expression evaluated. */
static PageSet pages_for_absent_columns(ScanPiece *piece)
{
    RowGuard guard = guard_of_absent_columns(piece);
    Part *part = &piece->settled;

    if (!guard_excludes_rows(guard))
        return part->pages;

    PageSet requested = page_set_common(part->pages, piece->requested);
    PageSet needed = {0};
    uint32 rows = part->draft.segment.rows;
    uint8 *flags = palloc0(rows);

    part->draft.spans = piece->ready_spans;
    for (int page = page_set_next(&requested, 0), stop; page < SEGMENT_PAGES;
         page = page_set_next(&requested, stop)) {
        stop = page_set_run_stop(&requested, page);
        piece->ready_spans[part->draft.span_count++] =
            (Span){&part->draft.segment, part->row_starts[page], part->row_starts[stop]};
    }
    piece->piece.failure =
        backend_columns_select(piece->scan->backend, guard, &part->draft, 0, rows, flags);
    for_each_page (page, &requested) {
        if (memchr(flags + part->row_starts[page], 1,
                   part->row_starts[page + 1] - part->row_starts[page]))
            page_set_add(&needed, page);
    }
    pfree(flags);
    return needed;
}

static void read_around_cached_segment(ScanPiece *piece)
{
    const CacheVerdict *verdict = piece->verdict;
    Part *settled = &piece->settled;

    memcpy(settled->draft.columns, verdict->columns,
           piece->scan->request.columns.count * sizeof(Column *));
    settled->pages = verdict->served;
    settled->row_starts = verdict->map->row_starts;
    settled->draft.segment.rows = verdict->segment.rows;
    piece->rest.pages = page_set_less(piece->requested, verdict->served);

    PageSet reread = verdict->absent_columns > 0 ? pages_for_absent_columns(piece) : (PageSet){0};
    PageSet pages = page_set_union(reread, piece->rest.pages);

    piece->piece.cached_pages = page_set_count(page_set_less(piece->requested, pages));
    if (piece->piece.failure || (page_set_is_empty(pages) && verdict->absent_columns == 0))
        piece_list_spans(piece);
    else
        read_pages(piece, pages, (PageSet){0});
}

static bool gains_from_cache(const ScanPiece *piece, const CacheVerdict *verdict)
{
    bool is_new = verdict->item == NO_ITEM;
    PageSet its_pages = is_new ? verdict->map_reading.all_visible : verdict->served;
    int useful_pages = page_set_count(page_set_common(its_pages, piece->requested));

    if (useful_pages == 0)
        return false;
    if (!is_new && verdict->absent_columns == 0)
        return true;

    /* Some column has to be decoded from all the segment's pages, however few were requested. */
    return verdict_is_wanting(verdict) ? !piece->scan->cache_is_full && !verdict->being_filled
                                       : useful_pages * 2 > page_set_count(its_pages);
}

/* Sets the piece's verdict if the cache is to have a part in it. */
static void consult_cache(ScanPiece *piece)
{
    CacheVerdict *verdict = verdict_for(piece->scan, piece->table, piece->heap_segment);

    if (!verdict || !gains_from_cache(piece, verdict))
        return;
    piece->verdict = verdict;
    piece->fills = verdict_is_wanting(verdict);
    verdict->being_filled = piece->fills;
}

Piece *page_scan_read(PageScan *scan, int64 first_page, int64 stop_page)
{
    MemoryContext caller = MemoryContextSwitchTo(scan->context);
    ScanTable *table = open_table_at(scan, first_page);
    HeapSegment segment = segment_at(table, first_page);
    ScanPiece *piece = new_piece(scan, table, segment);
    int64 origin = table->first_page + segment.first_block;
    int start = (int)(first_page - origin);
    int stop = (int)Min(stop_page - origin, segment_pages(segment));

    piece->requested = page_set_range(start, stop);
    consult_cache(piece);
    if (!piece->verdict) {
        stop = Min(stop, start + UNCACHED_PIECE_PAGES);
        piece->rest.pages = piece->requested = page_set_range(start, stop);
        read_pages(piece, piece->requested, (PageSet){0});
    } else if (piece->verdict->item == NO_ITEM) {
        read_for_new_segment(piece);
    } else {
        read_around_cached_segment(piece);
    }
    piece->piece.first_page = first_page;
    piece->piece.stop_page = origin + stop;
    MemoryContextSwitchTo(caller);
    return &piece->piece;
}

int64 page_scan_rows(const PageScan *scan, int member)
{
    return scan->tables[member].rows;
}

bool page_scan_has_room(const PageScan *scan)
{
    return backend_columns_have_room(scan->backend);
}

static void free_part(const PageScan *scan, Part *part)
{
    backend_columns_release(scan->backend, &part->draft);
    memory_free(scan->request.columns.resources.scratch, part->tuples);
}

void piece_release(Piece *piece)
{
    ScanPiece *whole = (ScanPiece *)piece;
    PageScan *scan = whole->scan;

    if (whole->fills)
        offer_to_cache(whole);
    if (whole->batch) {
        heap_release_pages(&scan->reader, whole->batch);
        free_part(scan, &whole->settled);
        free_part(scan, &whole->rest);
    }
    whole->table->rows += piece->rows;
    dlist_delete(&whole->link);
    dlist_push_head(&scan->spare_pieces, &whole->link);
}
