/*
 * Decodes a piece's pages into the columns that its parts lack. Only what is marked as the
 * backend's calls PostgreSQL.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "program/dispatch.h"
#include "storage/scan_state.h"

struct ThreadBuilders {
    ColumnBuilder **wanted;
    ColumnBuilder builders[FLEXIBLE_ARRAY_MEMBER];
};

static ThreadBuilders *builders_for(PageScan *scan, int thread)
{
    const ScanRequest *request = &scan->request;
    int count = request->column_count;
    ThreadBuilders *own = scan->builders[thread];

    if (own)
        return own;
    own = memory_alloc(request->scratch,
                       sizeof(ThreadBuilders) + count * (sizeof(ColumnBuilder) + sizeof(void *)));
    if (!own)
        return NULL;
    own->wanted = (ColumnBuilder **)(own->builders + count);
    for (int i = 0; i < count; i++)
        own->builders[i] = column_builder_for(request->columns[i].encoding, request->scratch);
    return scan->builders[thread] = own;
}

void builders_free(PageScan *scan, ThreadBuilders *own)
{
    for (int i = 0; own && i < scan->request.column_count; i++)
        column_builder_free(&own->builders[i]);
    memory_free(scan->request.scratch, own);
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
    part->segment.rows = rows;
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

    part->tuples = memory_alloc(piece->scan->request.scratch,
                                (part->segment.rows + MaxHeapTuplesPerPage) * sizeof *part->tuples);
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
    memset(positions, 0, part->segment.rows * sizeof *positions);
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

/* The backend's. */
static const uint8 *detoast_value(const uint8 *value, void *context)
{
    MemoryContext caller = MemoryContextSwitchTo(context);

    CHECK_FOR_INTERRUPTS();
    MemoryContextReset(context);
    value = (const uint8 *)detoast_attr((struct varlena *)value);
    MemoryContextSwitchTo(caller);
    return value;
}

/* The backend's. */
static void compute_column(const ScanPiece *piece, const Part *part, int column,
                           ColumnBuilder *builder)
{
    const ScanTable *table = piece->table;
    ComputedColumn *computed = piece->scan->computed[column];
    TupleList tuples = {RelationGetDescr(table->member->relation), table->member->attributes,
                        part->tuples, part->segment.rows};

    /* The cache takes a column only if it has a value for every row. */
    if (piece->fills && part == &piece->settled && table->addable[column]) {
        if (computed_column_run_all(computed, &tuples, builder))
            return;
        table->addable[column] = false;
    }
    computed_column_run(computed, &tuples, builder);
}

static bool lacks_columns(const ScanPiece *piece, const Part *part)
{
    if (page_set_is_empty(part->pages))
        return false;
    for (int i = 0; i < piece->scan->request.column_count; i++) {
        if (!part->columns[i])
            return true;
    }
    return false;
}

static unsigned decode_columns(ScanPiece *piece, Part *part, ThreadBuilders *own, bool in_backend)
{
    const PageScan *scan = piece->scan;
    ColumnBuilder **wanted = own->wanted;
    uint32 rows = part->segment.rows;
    Decoding decoding = {
        &piece->table->layout, part->tuples, rows, wanted, in_backend ? detoast_value : NULL,
        scan->detoasted};

    for (int i = 0; i < scan->request.column_count; i++) {
        bool is_due = !part->columns[i] && (in_backend || !scan->computed[i]);

        wanted[i] = is_due ? &own->builders[i] : NULL;
        if (is_due && !column_builder_start(wanted[i], rows))
            return FAILURE_MEMORY;
    }
    decode_tuples(&decoding);
    for (int i = 0; i < scan->request.column_count; i++) {
        if (!wanted[i])
            continue;
        if (scan->computed[i])
            compute_column(piece, part, i, wanted[i]);
        else if (wanted[i]->encoding == ENCODING_POSITION)
            list_positions(piece->batch, part, wanted[i]->low);
        part->columns[i] = part->decoded[i] = column_builder_finish(wanted[i], rows);
        if (!part->columns[i])
            return FAILURE_MEMORY;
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

    if (!failure && !part->tuples)
        failure = list_tuples(piece, part);
    if (!failure)
        failure = decode_columns(piece, part, own, thread == scan->request.threads);
    if (!lacks_columns(piece, part)) {
        memory_free(scan->request.scratch, part->tuples);
        part->tuples = NULL;
    }
    return failure;
}

/* Adds the run of `pages` that starts at `page`, and returns where it stops. */
static int add_run(ScanPiece *piece, const Part *part, const PageSet *pages, int page)
{
    int stop = page_set_run_stop(pages, page);
    Span span = {&part->segment, part->row_starts[page], part->row_starts[stop]};
    Span *next = &piece->spans[piece->piece.span_count];

    piece->piece.rows += span.stop - span.start;
    if (next > piece->spans && next[-1].segment == span.segment && next[-1].stop == span.start) {
        next[-1].stop = span.stop;
    } else if (span.stop > span.start) {
        *next = span;
        piece->piece.span_count++;
    }
    return stop;
}

void piece_complete(ScanPiece *piece)
{
    PageSet settled = page_set_common(piece->settled.pages, piece->requested);
    PageSet rest = page_set_common(piece->rest.pages, piece->requested);
    int next_settled = page_set_next(&settled, 0);
    int next_rest = page_set_next(&rest, 0);
    bool in_page_order = piece->scan->request.in_page_order;

    piece->is_complete = true;
    piece->piece.spans = piece->spans;
    while (!piece->piece.failure && Min(next_settled, next_rest) < SEGMENT_PAGES) {
        if (next_settled < (in_page_order ? next_rest : SEGMENT_PAGES))
            next_settled =
                page_set_next(&settled, add_run(piece, &piece->settled, &settled, next_settled));
        else
            next_rest = page_set_next(&rest, add_run(piece, &piece->rest, &rest, next_rest));
    }
}

static bool decode_piece(ScanPiece *piece, int thread)
{
    unsigned *failure = &piece->piece.failure;

    if (piece->is_complete)
        return true;
    *failure = decode_part(piece, &piece->settled, piece->new_map.row_starts, thread);
    if (!*failure)
        *failure = decode_part(piece, &piece->rest, piece->rest_row_starts, thread);
    if (*failure || (!lacks_columns(piece, &piece->settled) && !lacks_columns(piece, &piece->rest)))
        piece_complete(piece);
    return piece->is_complete;
}

bool piece_decode(Piece *piece, int thread)
{
    return decode_piece((ScanPiece *)piece, thread);
}

void piece_decode_rest(Piece *piece)
{
    ScanPiece *whole = (ScanPiece *)piece;

    decode_piece(whole, whole->scan->request.threads);
}
