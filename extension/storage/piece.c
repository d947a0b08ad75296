/*
 * Decodes a piece's pages into the columns that its parts lack. Threads may run all of this but
 * piece_decode_rest.
 */
#include "postgres.h"

#include "program/dispatch.h"
#include "storage/scan_state.h"

struct ThreadBuilders {
    ColumnBuilder **wanted;
    ColumnBuilder builders[FLEXIBLE_ARRAY_MEMBER];
};

static ThreadBuilders *builders_for(PageScan *scan, int thread)
{
    const ColumnSet *set = &scan->request.columns;
    int count = set->count;
    ThreadBuilders *own = scan->builders[thread];

    if (own)
        return own;
    own = memory_alloc(set->resources.scratch,
                       sizeof(ThreadBuilders) + count * (sizeof(ColumnBuilder) + sizeof(void *)));
    if (!own)
        return NULL;
    own->wanted = (ColumnBuilder **)(own->builders + count);
    for (int i = 0; i < count; i++)
        own->builders[i] = column_builder_for(set->requests[i].encoding, set->resources.scratch);
    return scan->builders[thread] = own;
}

void builders_free(PageScan *scan, ThreadBuilders *own)
{
    for (int i = 0; own && i < scan->request.columns.count; i++)
        column_builder_free(&own->builders[i]);
    memory_free(scan->request.columns.resources.scratch, own);
}

/* Loops over bit-fields are not vectorised, so those below read line pointers as words. */
static inline uint32 line_word(const ItemIdData *line)
{
    uint32 word;

    memcpy(&word, line, sizeof word);
    return word;
}

VECTOR_LOOP static uint32 count_visible_tuples(const HeapPage *page)
{
    uint32 flags = line_word(&(ItemIdData){.lp_flags = LP_DEAD});
    uint32 normal = line_word(&(ItemIdData){.lp_flags = LP_NORMAL});
    uint32 count = 0;

    for (int line = 0; line < page->line_count; line++)
        count += (line_word(&page->lines[line]) & flags) == normal;
    return count;
}

VECTOR_LOOP static void list_all_tuples(const HeapPage *page, const uint8 **restrict tuples)
{
    uint32 offsets = line_word(&(ItemIdData){.lp_off = BLCKSZ - 1});
    int shift = pg_rightmost_one_pos32(offsets);

    for (int line = 0; line < page->line_count; line++)
        tuples[line] = page->data + ((line_word(&page->lines[line]) & offsets) >> shift);
}

/* It may write one element more than it counts. */
static uint32 list_visible_tuples(const HeapPage *page, const uint8 **restrict tuples)
{
    uint32 count = 0;

    if (count_visible_tuples(page) == page->line_count) {
        list_all_tuples(page, tuples);
        return page->line_count;
    }
    for (int line = 0; line < page->line_count; line++) {
        tuples[count] = page->data + ItemIdGetOffset(&page->lines[line]);
        count += ItemIdIsNormal(&page->lines[line]);
    }
    return count;
}

static void number_rows(const PageBatch *batch, Part *part, uint32 *row_starts)
{
    uint32 rows = 0;
    int numbered = 0;

    for (int i = 0; i < batch->count; i++) {
        const HeapPage *page = &batch->pages[i];

        if (!page_set_has(&part->pages, page->number))
            continue;
        while (numbered <= page->number)
            row_starts[numbered++] = rows;
        rows += count_visible_tuples(page);
    }
    while (numbered <= SEGMENT_PAGES)
        row_starts[numbered++] = rows;
    part->row_starts = row_starts;
    part->draft.segment.rows = rows;
}

/* Rows of a cached segment whose pages have changed since: any tuple can stand in for them. */
static void fill_unused_rows(Part *part, const uint8 *filler)
{
    PageSet others = page_set_less(page_set_below(SEGMENT_PAGES), part->pages);

    for_each_page (page, &others) {
        for (uint32 row = part->row_starts[page]; row < part->row_starts[page + 1]; row++)
            part->tuples[row] = filler;
    }
}

static unsigned list_tuples(ScanPiece *piece, Part *part)
{
    const uint8 *any_tuple = NULL;

    part->tuples =
        memory_alloc(piece->scan->request.columns.resources.scratch,
                     (part->draft.segment.rows + MaxHeapTuplesPerPage) * sizeof *part->tuples);
    if (!part->tuples)
        return FAILURE_MEMORY;
    for (int i = 0; i < piece->batch->count; i++) {
        const HeapPage *page = &piece->batch->pages[i];
        const uint32 *starts = &part->row_starts[page->number];

        if (!page_set_has(&part->pages, page->number))
            continue;
        /* Only a corrupt visibility map makes a page differ from what the cache has of it. */
        if (list_visible_tuples(page, part->tuples + starts[0]) != starts[1] - starts[0])
            return FAULT_UNFIT;
        if (starts[1] > starts[0])
            any_tuple = part->tuples[starts[0]];
    }
    fill_unused_rows(part, any_tuple);
    return 0;
}

static void list_positions(const PageBatch *batch, const Part *part, int64 *positions)
{
    memset(positions, 0, part->draft.segment.rows * sizeof *positions);
    for (int i = 0; i < batch->count; i++) {
        const HeapPage *page = &batch->pages[i];
        uint32 row = part->row_starts[page->number];

        if (!page_set_has(&part->pages, page->number))
            continue;
        for (int line = 0; line < page->line_count; line++) {
            if (ItemIdIsNormal(&page->lines[line]))
                positions[row++] = page->number << POSITION_LINE_BITS | (FirstOffsetNumber + line);
        }
    }
}

static bool lacks_columns(const ScanPiece *piece, const Part *part)
{
    if (page_set_is_empty(part->pages))
        return false;
    for (int i = 0; i < piece->scan->request.columns.count; i++) {
        if (!part->draft.columns[i])
            return true;
    }
    return false;
}

/* Leaves out the computed columns, and those that turn out to have a toasted value. */
static unsigned decode_columns(ScanPiece *piece, Part *part, ThreadBuilders *own)
{
    const ColumnSet *set = &piece->scan->request.columns;
    SegmentDraft *draft = &part->draft;
    ColumnBuilder **wanted = own->wanted;
    uint32 rows = draft->segment.rows;

    for (int i = 0; i < set->count; i++) {
        bool is_due = !draft->columns[i] && !column_is_computed(&set->requests[i]);

        wanted[i] = is_due ? &own->builders[i] : NULL;
        if (is_due && !column_builder_start(wanted[i], rows))
            return FAILURE_MEMORY;
    }
    decode_tuples(&(Decoding){&piece->table->layout, part->tuples, 0, rows, wanted});
    for (int i = 0; i < set->count; i++) {
        if (wanted[i]) {
            if (wanted[i]->encoding == ENCODING_POSITION)
                list_positions(piece->batch, part, wanted[i]->low);
            draft->columns[i] = draft->owned[i] = column_builder_finish(wanted[i], rows);
            if (!draft->columns[i])
                return FAILURE_MEMORY;
        }
        draft->made_until[i] = draft->columns[i] ? WHOLE_COLUMN : 0;
    }
    return 0;
}

static unsigned decode_part(ScanPiece *piece, Part *part, uint32 *own_row_starts, int thread)
{
    PageScan *scan = piece->scan;

    if (page_set_is_empty(part->pages))
        return 0;
    if (!part->row_starts)
        number_rows(piece->batch, part, own_row_starts);
    if (!lacks_columns(piece, part))
        return 0;

    ThreadBuilders *own = builders_for(scan, thread);
    unsigned failure = own ? 0 : FAILURE_MEMORY;

    if (!failure)
        failure = list_tuples(piece, part);
    if (!failure)
        failure = decode_columns(piece, part, own);
    if (!lacks_columns(piece, part)) {
        memory_free(scan->request.columns.resources.scratch, part->tuples);
        part->tuples = NULL;
    }
    return failure;
}

/* Adds the run of `pages` that starts at `page`, and returns where it stops. */
static int add_run(ScanPiece *piece, const Part *part, const PageSet *pages, int page)
{
    int stop = page_set_run_stop(pages, page);
    Span span = {&part->draft.segment, part->row_starts[page], part->row_starts[stop]};
    Span *next = &piece->spans[piece->listed_spans];

    piece->piece.rows += span.stop - span.start;
    if (next > piece->spans && next[-1].segment == span.segment && next[-1].stop == span.start) {
        next[-1].stop = span.stop;
    } else if (span.stop > span.start) {
        *next = span;
        piece->listed_spans++;
    }
    return stop;
}

void piece_list_spans(ScanPiece *piece)
{
    PageSet settled = page_set_common(piece->settled.pages, piece->requested);
    PageSet rest = page_set_common(piece->rest.pages, piece->requested);
    int next_settled = page_set_next(&settled, 0);
    int next_rest = page_set_next(&rest, 0);
    bool in_page_order = piece->scan->request.in_page_order;

    piece->is_listed = true;
    while (!piece->piece.failure && Min(next_settled, next_rest) < SEGMENT_PAGES) {
        if (next_settled < (in_page_order ? next_rest : SEGMENT_PAGES))
            next_settled =
                page_set_next(&settled, add_run(piece, &piece->settled, &settled, next_settled));
        else
            next_rest = page_set_next(&rest, add_run(piece, &piece->rest, &rest, next_rest));
    }
    piece->piece.spans = piece->spans;
    piece->piece.span_count = piece->listed_spans;
}

bool piece_decode(Piece *piece, int thread)
{
    ScanPiece *whole = (ScanPiece *)piece;

    if (whole->is_listed)
        return true;
    piece->failure = decode_part(whole, &whole->settled, whole->new_map.row_starts, thread);
    if (!piece->failure)
        piece->failure = decode_part(whole, &whole->rest, whole->rest_row_starts, thread);
    piece_list_spans(whole);
    return piece->failure ||
           (!lacks_columns(whole, &whole->settled) && !lacks_columns(whole, &whole->rest));
}

/* Has the backend make the part's columns from a row on. */
static unsigned make_columns(ScanPiece *piece, Part *part, uint32 start)
{
    const ScanMember *member = piece->table->member;
    SegmentDraft *draft = &part->draft;

    draft->tuples =
        (TupleList){RelationGetDescr(member->relation), member->attributes, part->tuples};
    draft->layout = &piece->table->layout;
    draft->stored_bytes = (size_t)page_set_count(part->pages) * BLCKSZ;
    draft->spans = piece->spans;
    draft->span_count = piece->listed_spans;
    draft->fills = piece->fills && part == &piece->settled ? piece->table->fills : NULL;
    return backend_columns_make(piece->scan->backend, draft, start, &part->ready_until);
}

static unsigned start_part(ScanPiece *piece, Part *part)
{
    if (lacks_columns(piece, part))
        return make_columns(piece, part, 0);
    part->ready_until = WHOLE_COLUMN;
    return 0;
}

static Part *part_of(ScanPiece *piece, const Span *span)
{
    return span->segment == &piece->settled.draft.segment ? &piece->settled : &piece->rest;
}

/* Hands out the next rows for which all columns have values. */
static void list_ready_spans(ScanPiece *piece)
{
    Piece *ready = &piece->piece;

    for (; piece->next_span < piece->listed_spans; piece->next_span++) {
        Span *span = &piece->spans[piece->next_span];
        uint32 stop = Min(span->stop, part_of(piece, span)->ready_until);

        if (stop > span->start) {
            piece->ready_spans[ready->span_count++] = (Span){span->segment, span->start, stop};
            span->start = stop;
        }
        if (stop < span->stop)
            break;
    }
    ready->has_more = piece->next_span < piece->listed_spans;
}

void piece_decode_rest(Piece *piece)
{
    ScanPiece *whole = (ScanPiece *)piece;
    const Span *next = &whole->spans[whole->next_span];

    if (piece->has_more) {
        piece->failure = make_columns(whole, part_of(whole, next), next->start);
    } else {
        piece->failure = start_part(whole, &whole->settled);
        if (!piece->failure)
            piece->failure = start_part(whole, &whole->rest);
    }
    piece->spans = whole->ready_spans;
    piece->span_count = 0;
    piece->has_more = false;
    if (!piece->failure)
        list_ready_spans(whole);
}
