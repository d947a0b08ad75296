/*
 * Decodes a morsel's heap pages into the columns that the cache did not supply, and lists its rows
 * as spans. Any thread may run all of this but morsel_decode_rest.
 */
#include "postgres.h"

#include <assert.h>

#include "utils/timestamp.h"

#include "program/dispatch.h"
#include "storage/scan_state.h"

/* In microseconds. Reading the rest of a morsel again takes a small part of this. */
#define TIME_SLICE 20000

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

/* A prefix sum of the pages' visible tuples, which gives each page its first row. */
static void number_rows(const PageBatch *batch, MorselPart *part, uint32 *row_starts)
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

/*
 * A new column of a cached segment needs a value even for the rows of pages that have changed
 * since. Those are never read, so any tuple can stand in for them.
 */
static void fill_unused_rows(MorselPart *part, const uint8 *filler)
{
    PageSet others = page_set_less(page_set_below(SEGMENT_PAGES), part->pages);

    for_each_page (page, &others) {
        for (uint32 row = part->row_starts[page]; row < part->row_starts[page + 1]; row++)
            part->tuples[row] = filler;
    }
}

static unsigned list_tuples(ScanMorsel *morsel, MorselPart *part)
{
    const uint8 *any_tuple = NULL;

    part->tuples =
        memory_alloc(morsel->scan->request.columns.resources.scratch,
                     (part->draft.segment.rows + MaxHeapTuplesPerPage) * sizeof *part->tuples);
    if (!part->tuples)
        return FAILURE_MEMORY;
    for (int i = 0; i < morsel->batch->count; i++) {
        const HeapPage *page = &morsel->batch->pages[i];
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

static void list_positions(const PageBatch *batch, const MorselPart *part, int64 *positions)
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

static bool lacks_columns(const ScanMorsel *morsel, const MorselPart *part)
{
    if (page_set_is_empty(part->pages))
        return false;
    for (int i = 0; i < morsel->scan->request.columns.count; i++) {
        if (!part->draft.columns[i])
            return true;
    }
    return false;
}

/* Decodes the stored columns. Computed and toasted ones are left to the backend. */
static unsigned decode_columns(ScanMorsel *morsel, MorselPart *part, ThreadBuilders *own)
{
    const ColumnSet *set = &morsel->scan->request.columns;
    SegmentDraft *draft = &part->draft;
    ColumnBuilder **wanted = own->wanted;
    uint32 rows = draft->segment.rows;

    for (int i = 0; i < set->count; i++) {
        bool is_due = !draft->columns[i] && !column_is_computed(&set->requests[i]);

        wanted[i] = is_due ? &own->builders[i] : NULL;
        if (is_due && !column_builder_start(wanted[i], rows))
            return FAILURE_MEMORY;
    }
    decode_tuples(&(Decoding){&morsel->table->layout, part->tuples, 0, rows, wanted});
    for (int i = 0; i < set->count; i++) {
        if (wanted[i]) {
            if (wanted[i]->encoding == ENCODING_POSITION)
                list_positions(morsel->batch, part, wanted[i]->low);
            draft->columns[i] = draft->owned[i] = column_builder_finish(wanted[i], rows);
            if (!draft->columns[i])
                return FAILURE_MEMORY;
        }
        draft->made_until[i] = draft->columns[i] ? WHOLE_COLUMN : 0;
    }
    return 0;
}

static unsigned decode_part(ScanMorsel *morsel, MorselPart *part, uint32 *own_row_starts,
                            int thread)
{
    PageScan *scan = morsel->scan;

    if (page_set_is_empty(part->pages))
        return 0;
    if (!part->row_starts)
        number_rows(morsel->batch, part, own_row_starts);
    if (!lacks_columns(morsel, part))
        return 0;

    ThreadBuilders *own = builders_for(scan, thread);
    unsigned failure = own ? 0 : FAILURE_MEMORY;

    if (!failure)
        failure = list_tuples(morsel, part);
    if (!failure)
        failure = decode_columns(morsel, part, own);
    if (!lacks_columns(morsel, part)) {
        memory_free(scan->request.columns.resources.scratch, part->tuples);
        part->tuples = NULL;
    }
    return failure;
}

/* Adds the consecutive `pages` from `page` on as a span, and returns the page after them. */
static int add_run(ScanMorsel *morsel, const MorselPart *part, const PageSet *pages, int page)
{
    int stop = page_set_run_stop(pages, page);
    Span span = {&part->draft.segment, part->row_starts[page], part->row_starts[stop]};
    Span *next = &morsel->spans[morsel->listed_spans];

    assert(morsel->listed_spans < SEGMENT_PAGES);
    morsel->morsel.rows += span.stop - span.start;
    if (next > morsel->spans && next[-1].segment == span.segment && next[-1].stop == span.start) {
        next[-1].stop = span.stop;
    } else if (span.stop > span.start) {
        *next = span;
        morsel->listed_spans++;
    }
    return stop;
}

void morsel_list_spans(ScanMorsel *morsel)
{
    const MorselPart *parts[] = {&morsel->cacheable, &morsel->patch, &morsel->rest};
    /* A morsel that waits for the backend may be cut short at a page. */
    bool in_page_order = morsel->scan->request.in_page_order ||
                         lacks_columns(morsel, &morsel->cacheable) ||
                         lacks_columns(morsel, &morsel->rest);
    PageSet pages[lengthof(parts)];
    int next[lengthof(parts)];

    assert(!morsel->is_listed);
    morsel->is_listed = true;
    for (int i = 0; i < lengthof(parts); i++) {
        pages[i] = page_set_common(parts[i]->pages, morsel->requested);
        next[i] = page_set_next(&pages[i], 0);
    }
    while (!morsel->morsel.failure) {
        int first = 0;

        for (int i = 1; i < lengthof(parts); i++) {
            if (in_page_order ? next[i] < next[first] : next[first] == SEGMENT_PAGES)
                first = i;
        }
        if (next[first] == SEGMENT_PAGES)
            break;
        next[first] =
            page_set_next(&pages[first], add_run(morsel, parts[first], &pages[first], next[first]));
    }
    morsel->morsel.spans = morsel->spans;
    morsel->morsel.span_count = morsel->listed_spans;
}

bool morsel_decode(Morsel *morsel, int thread)
{
    ScanMorsel *whole = (ScanMorsel *)morsel;

    assert(thread >= 0 && thread < whole->scan->request.threads);
    if (whole->is_listed)
        return true;
    morsel->failure = decode_part(whole, &whole->cacheable, whole->new_map.row_starts, thread);
    if (!morsel->failure)
        morsel->failure = decode_part(whole, &whole->rest, whole->rest_row_starts, thread);
    morsel_list_spans(whole);
    return morsel->failure ||
           (!lacks_columns(whole, &whole->cacheable) && !lacks_columns(whole, &whole->rest));
}

/* Has the backend make the part's columns from a row on. */
static unsigned make_columns(ScanMorsel *morsel, MorselPart *part, uint32 start)
{
    const ScanMember *member = morsel->table->member;
    SegmentDraft *draft = &part->draft;

    draft->tuples =
        (TupleList){RelationGetDescr(member->relation), member->attributes, part->tuples};
    draft->layout = &morsel->table->layout;
    draft->stored_bytes = (size_t)page_set_count(part->pages) * BLCKSZ;
    draft->spans = morsel->spans;
    draft->span_count = morsel->listed_spans;
    draft->fills = part == offered_part(morsel) ? morsel->table->fills : NULL;
    draft->time_slice = morsel->morsel.may_cut_short ? TIME_SLICE : 0;
    return backend_columns_make(morsel->scan->backend, draft, start, &part->ready_until);
}

static unsigned start_part(ScanMorsel *morsel, MorselPart *part)
{
    if (lacks_columns(morsel, part))
        return make_columns(morsel, part, 0);
    part->ready_until = WHOLE_COLUMN;
    return 0;
}

static MorselPart *part_of(ScanMorsel *morsel, const Span *span)
{
    if (span->segment == &morsel->patch.draft.segment)
        return &morsel->patch;
    return span->segment == &morsel->cacheable.draft.segment ? &morsel->cacheable : &morsel->rest;
}

/* Hands out the next rows for which all columns have values. */
static void list_ready_spans(ScanMorsel *morsel)
{
    Morsel *ready = &morsel->morsel;

    for (; morsel->next_span < morsel->listed_spans; morsel->next_span++) {
        Span *span = &morsel->spans[morsel->next_span];
        uint32 stop = Min(span->stop, part_of(morsel, span)->ready_until);

        if (stop > span->start) {
            morsel->ready_spans[ready->span_count++] = (Span){span->segment, span->start, stop};
            span->start = stop;
        }
        if (stop < span->stop)
            break;
    }
    ready->has_more = morsel->next_span < morsel->listed_spans;
}

/* Each morsel of the segment would then make that column, or try to, for all the segment's rows. */
static bool may_fill_late_column(ScanMorsel *morsel)
{
    const MorselPart *part = offered_part(morsel);

    for (int i = 0; part && i < morsel->scan->request.columns.count; i++) {
        const CacheFill *fill = &morsel->table->fills[i];

        if (!part->draft.columns[i] && fill->addable && !fill->is_new)
            return true;
    }
    return false;
}

static void drop_spans_from(ScanMorsel *morsel, int page)
{
    for (int i = morsel->listed_spans - 1; i >= morsel->next_span; i--) {
        Span *span = &morsel->spans[i];
        uint32 stop = Max(span->start, Min(span->stop, part_of(morsel, span)->row_starts[page]));

        morsel->morsel.rows -= span->stop - stop;
        span->stop = stop;
        if (stop == span->start)
            morsel->listed_spans = i;
    }
}

/* Ends the morsel with the page that has its next row. */
static void cut_short(ScanMorsel *morsel)
{
    Morsel *shown = &morsel->morsel;
    const Span *next = &morsel->spans[morsel->next_span];
    int stop = 0;

    while (part_of(morsel, next)->row_starts[stop] <= next->start)
        stop++;
    drop_spans_from(morsel, stop);

    int64 stop_page = morsel->table->first_page + morsel->heap_segment.first_block + stop;

    assert(stop_page > shown->first_page && stop_page <= shown->stop_page);
    shown->cut_pages += (int)(shown->stop_page - stop_page);
    shown->stop_page = stop_page;
    morsel->requested = page_set_common(morsel->requested, page_set_below(stop));
    shown->cached_pages = page_set_count(morsel->requested);
    for (int i = 0; i < morsel->batch->count; i++)
        shown->cached_pages -= page_set_has(&morsel->requested, morsel->batch->pages[i].number);
}

void morsel_decode_rest(Morsel *morsel)
{
    ScanMorsel *whole = (ScanMorsel *)morsel;
    const Span *next = &whole->spans[whole->next_span];
    TimestampTz deadline = GetCurrentTimestamp() + TIME_SLICE;

    morsel->may_cut_short = morsel->may_cut_short && !may_fill_late_column(whole);
    if (morsel->has_more) {
        morsel->failure = make_columns(whole, part_of(whole, next), next->start);
    } else {
        morsel->failure = start_part(whole, &whole->cacheable);
        if (!morsel->failure)
            morsel->failure = start_part(whole, &whole->rest);
    }
    morsel->spans = whole->ready_spans;
    morsel->span_count = 0;
    morsel->has_more = false;
    if (!morsel->failure)
        list_ready_spans(whole);
    if (morsel->may_cut_short && morsel->has_more && GetCurrentTimestamp() > deadline)
        cut_short(whole);
}
