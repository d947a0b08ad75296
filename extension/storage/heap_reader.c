/*
 * A page-at-a-time heap scan that leaves the tuples in shared buffers for other threads to decode.
 *
 * The backend feeds every thread, so it does the least it can for a page: on an all-visible one it
 * reads the header and copies the line pointers, which others may add to once the lock is gone. A
 * pin then keeps the tuples in place.
 *
 * Pages are copied and unpinned instead when the pin budget is spent, for temporary tables, and
 * once a large table's pages miss the buffer pool. Such a table is read through a ring buffer,
 * which would replace its pinned buffers by evicting other pages.
 */
#include "postgres.h"

#include <assert.h>

#include "access/heapam.h"
#include "access/visibilitymap.h"
#include "executor/instrument.h"
#include "miscadmin.h"
#include "storage/buf_internals.h"
#include "storage/predicate.h"

#include "compat.h"
#include "storage/heap_reader.h"
#include "storage/pin_budget.h"
#include "storage/settled.h"

/* As for a sequential scan, a table is large if it exceeds this fraction of the pool. */
#define LARGE_TABLE_FRACTION 4
/* Pages are pinned this far ahead, and the start of each prefetched. */
#define PAGES_AHEAD 4
#define PREFETCHED_BYTES 320
#define MIN_GUESSED_USAGE 2

#define BLOCKS_PER_MAP_WORD (64 / BITS_PER_HEAPBLOCK)

StaticAssertDecl(BLOCKS_PER_MAP_PAGE % BLOCKS_PER_MAP_WORD == 0, "map words must not straddle");
StaticAssertDecl(VISIBILITYMAP_ALL_VISIBLE == 1 && BITS_PER_HEAPBLOCK == 2, "the map has changed");

/* Pins some of a segment's pages, in order. */
typedef struct PageSource {
    HeapSegment segment;
    PageSet pages;
    BufferAccessStrategy ring;
    int page; /* the last pinned, and its buffer */
    Buffer buffer;
    BlockStream *stream; /* from the first page that misses the pool on */
    int streamed_page;
} PageSource;

/* One call of heap_read_pages. */
typedef struct Reading {
    HeapReader *reader;
    HeapSegment segment;
    const MapReading *map; /* NULL unless the pages are for the cache */
    PageBatch *batch;
    ItemIdData *free_lines;
    bool copying;
    int first_copy;
    bool serializable;
    TransactionId visible_inserter; /* committed, and seen by the snapshot */
} Reading;

static BufferAccessStrategy strategy_for(HeapReader *reader, HeapSegment segment)
{
    if (RelationUsesLocalBuffers(segment.relation) ||
        segment.table_pages <= (BlockNumber)NBuffers / LARGE_TABLE_FRACTION)
        return NULL;
    if (!reader->ring)
        reader->ring = GetAccessStrategy(BAS_BULKREAD);
    return reader->ring;
}

static PageSource page_source(HeapReader *reader, HeapSegment segment, PageSet pages)
{
    return (PageSource){segment, pages, strategy_for(reader, segment), .page = -1};
}

static BlockNumber next_streamed_block(BlockStream *stream, void *context, void *unused)
{
    PageSource *source = context;

    source->streamed_page = page_set_next(&source->pages, source->streamed_page + 1);
    return source->streamed_page < SEGMENT_PAGES
               ? source->segment.first_block + source->streamed_page
               : InvalidBlockNumber;
}

/*
 * Pages that were read in order tend to lie in consecutive buffers, and a right guess saves the
 * cache misses of a buffer table look-up: half the cost of a page. Pinning this way does not raise
 * the buffer's usage count, so a buffer whose count is low is looked up as usual.
 */
static bool pin_guessed_buffer(const PageSource *source, BlockNumber block, Buffer guess)
{
    Relation relation = source->segment.relation;

    if (guess > NBuffers ||
        BUF_STATE_GET_USAGECOUNT(pg_atomic_read_u32(&GetBufferDescriptor(guess - 1)->state)) <
            (source->ring ? 1 : MIN_GUESSED_USAGE) ||
        !ReadRecentBuffer(relation_file(relation), MAIN_FORKNUM, block, guess))
        return false;
    pgstat_count_buffer_read(relation);
    pgstat_count_buffer_hit(relation);
    return true;
}

static Buffer pin_next(PageSource *source)
{
    Relation relation = source->segment.relation;
    int page = page_set_next(&source->pages, source->page + 1);
    BlockNumber block = source->segment.first_block + page;
    Buffer guess = source->buffer + (page - source->page);
    int64 misses = pgBufferUsage.shared_blks_read;

    assert(page < SEGMENT_PAGES);
    CHECK_FOR_INTERRUPTS();
    source->page = page;
    if (source->stream)
        return block_stream_next(source->stream);
    if (source->buffer > 0 && pin_guessed_buffer(source, block, guess))
        return source->buffer = guess;
    source->buffer = ReadBufferExtended(relation, MAIN_FORKNUM, block, RBM_NORMAL, source->ring);
    if (pgBufferUsage.shared_blks_read != misses) {
        source->streamed_page = page;
        source->stream = block_stream_begin(relation, source->ring, next_streamed_block, source);
    }
    return source->buffer;
}

static void page_source_end(PageSource *source)
{
    if (source->stream)
        block_stream_end(source->stream);
}

static void unpin_map(HeapReader *reader)
{
    if (BufferIsValid(reader->map_buffer))
        ReleaseBuffer(reader->map_buffer);
    reader->map_buffer = InvalidBuffer;
}

/* Leaves the map's page pinned, if it exists. */
static bool is_mapped_visible(HeapReader *reader, Relation relation, BlockNumber block)
{
    if (reader->map_relation != relation)
        unpin_map(reader);
    reader->map_relation = relation;
    return VM_ALL_VISIBLE(relation, block, &reader->map_buffer);
}

/* Extracts the all-visible bits of 32 heap pages, dropping the all-frozen bits between them. */
static uint64 all_visible_bits(const uint8 *map_word)
{
    uint64 bits;

    memcpy(&bits, map_word, sizeof bits);
#ifdef WORDS_BIGENDIAN
    bits = __builtin_bswap64(bits);
#endif
    bits &= 0x5555555555555555;
    bits = (bits | bits >> 1) & 0x3333333333333333;
    bits = (bits | bits >> 2) & 0x0F0F0F0F0F0F0F0F;
    bits = (bits | bits >> 4) & 0x00FF00FF00FF00FF;
    bits = (bits | bits >> 8) & 0x0000FFFF0000FFFF;
    return (bits | bits >> 16) & PG_UINT32_MAX;
}

/* Adds the bits of the pages from `start` to `stop`, all on one map page, and returns its LSN. */
static XLogRecPtr read_map_page(HeapReader *reader, HeapSegment segment, int start, int stop,
                                PageSet *all_visible)
{
    is_mapped_visible(reader, segment.relation, segment.first_block + start);
    if (!BufferIsValid(reader->map_buffer))
        return InvalidXLogRecPtr;
    LockBuffer(reader->map_buffer, BUFFER_LOCK_SHARE);

    Page map = BufferGetPage(reader->map_buffer);
    XLogRecPtr lsn = PageGetLSN(map);
    const uint8 *word =
        (const uint8 *)PageGetContents(map) +
        (segment.first_block + start) % BLOCKS_PER_MAP_PAGE / BLOCKS_PER_MAP_WORD * sizeof(uint64);

    /* Without an LSN a later change could not be detected, so the bits are ignored. */
    for (int page = start; page < stop && lsn != InvalidXLogRecPtr; page += BLOCKS_PER_MAP_WORD) {
        all_visible->words[page / 64] |= all_visible_bits(word) << page % 64;
        word += sizeof(uint64);
    }
    LockBuffer(reader->map_buffer, BUFFER_LOCK_UNLOCK);
    return lsn;
}

MapReading heap_read_map(HeapReader *reader, HeapSegment segment)
{
    MapReading reading = {0};
    int pages = (int)Min(segment.table_pages - segment.first_block, SEGMENT_PAGES);
    int on_first = (int)Min(BLOCKS_PER_MAP_PAGE - segment.first_block % BLOCKS_PER_MAP_PAGE, pages);

    assert(segment.first_block % SEGMENT_PAGES == 0);
    reading.vm_lsns[0] = read_map_page(reader, segment, 0, on_first, &reading.all_visible);
    if (on_first < pages)
        reading.vm_lsns[1] = read_map_page(reader, segment, on_first, pages, &reading.all_visible);
    reading.all_visible = page_set_common(reading.all_visible, page_set_below(pages));
    return reading;
}

/* Whether a map's words have the all-visible bits of their first `blocks` blocks. */
static bool are_all_visible(const uint8 *words, BlockNumber blocks)
{
    const uint8 *rest = words + blocks / BLOCKS_PER_MAP_WORD * sizeof(uint64);
    uint64 wanted = ((uint64)1 << blocks % BLOCKS_PER_MAP_WORD) - 1;
    uint64 common = PG_UINT64_MAX;

    for (uint64 word; words < rest; words += sizeof word) {
        memcpy(&word, words, sizeof word);
        common &= word;
    }
    return (~common & 0x5555555555555555) == 0 &&
           (!wanted || (all_visible_bits(rest) & wanted) == wanted);
}

TableMap heap_read_table_map(HeapReader *reader, HeapSegment first)
{
    uint64 pages = first.table_pages;
    size_t segments = (pages + SEGMENT_PAGES - 1) / SEGMENT_PAGES;
    TableMap map = {memset(palloc(segments), true, segments),
                    palloc0((map_page_of(first.table_pages) + 1) * sizeof(XLogRecPtr))};

    for (uint64 start = 0; start < pages; start += BLOCKS_PER_MAP_PAGE) {
        uint64 stop = Min(start + BLOCKS_PER_MAP_PAGE, pages);
        XLogRecPtr *lsn = &map.lsns[map_page_of((BlockNumber)start)];
        const uint8 *words = NULL;

        is_mapped_visible(reader, first.relation, (BlockNumber)start);
        if (BufferIsValid(reader->map_buffer)) {
            LockBuffer(reader->map_buffer, BUFFER_LOCK_SHARE);
            *lsn = PageGetLSN(BufferGetPage(reader->map_buffer));
            words = (const uint8 *)PageGetContents(BufferGetPage(reader->map_buffer));
        }
        for (uint64 block = start, next; block < stop; block = next) {
            next = Min(block - block % SEGMENT_PAGES + SEGMENT_PAGES, stop);
            map.is_all_visible[block / SEGMENT_PAGES] &=
                words && *lsn != InvalidXLogRecPtr &&
                are_all_visible(words + (block - start) / BLOCKS_PER_MAP_WORD * sizeof(uint64),
                                (BlockNumber)(next - block));
        }
        if (words)
            LockBuffer(reader->map_buffer, BUFFER_LOCK_UNLOCK);
    }
    return map;
}

/*
 * Under wal_level = minimal a new table's pages get no LSN until their next change. Such a page may
 * be emptied, cut off and added again without one, but then it has no line pointers.
 */
static PageVersion page_version(Buffer buffer)
{
    XLogRecPtr lsn = BufferGetLSNAtomic(buffer);

    return lsn != InvalidXLogRecPtr ? lsn : PageGetMaxOffsetNumber(BufferGetPage(buffer)) > 0;
}

PageSet heap_unchanged_pages(HeapReader *reader, HeapSegment segment, PageSet pages,
                             const PageVersion *versions, PageSet *flagged)
{
    PageSource source = page_source(reader, segment, pages);
    PageSet unchanged = {0};

    for_each_page (page, &pages) {
        Buffer buffer = pin_next(&source);

        LockBuffer(buffer, BUFFER_LOCK_SHARE);
        if (page_version(buffer) == versions[page])
            page_set_add(&unchanged, page);
        if (PageIsAllVisible(BufferGetPage(buffer)))
            page_set_add(flagged, page);
        UnlockReleaseBuffer(buffer);
    }
    page_source_end(&source);
    return unchanged;
}

static bool is_visible(Reading *reading, const HeapPage *page, int line)
{
    Relation relation = reading->segment.relation;
    Snapshot snapshot = reading->reader->snapshot;
    HeapTupleHeader header = (HeapTupleHeader)(page->data + ItemIdGetOffset(&page->lines[line]));
    bool only_inserted = (header->t_infomask & (HEAP_XMIN_FROZEN | HEAP_XMAX_INVALID)) ==
                         (HEAP_XMIN_COMMITTED | HEAP_XMAX_INVALID);

    if (only_inserted && HeapTupleHeaderGetRawXmin(header) == reading->visible_inserter)
        return true;

    HeapTupleData tuple = {.t_len = ItemIdGetLength(&page->lines[line]),
                           .t_tableOid = RelationGetRelid(relation),
                           .t_data = header};

    ItemPointerSet(&tuple.t_self, reading->segment.first_block + page->number,
                   FirstOffsetNumber + line);

    bool visible = HeapTupleSatisfiesVisibility(&tuple, snapshot, page->buffer);

    if (reading->serializable)
        HeapCheckForSerializableConflictOut(visible, relation, &tuple, page->buffer, snapshot);
    else if (visible && only_inserted && snapshot->snapshot_type == SNAPSHOT_MVCC)
        reading->visible_inserter = HeapTupleHeaderGetRawXmin(header);
    return visible;
}

static void drop_invisible_lines(Reading *reading, const HeapPage *page, ItemIdData *lines)
{
    for (int line = 0; line < page->line_count; line++)
        __builtin_prefetch(page->data + ItemIdGetOffset(&lines[line]));
    for (int line = 0; line < page->line_count; line++) {
        if (ItemIdIsNormal(&lines[line]) && !is_visible(reading, page, line))
            ItemIdSetUnused(&lines[line]);
    }
}

static void decide_visibility(Reading *reading, HeapPage *page)
{
    HeapReader *reader = reading->reader;
    Relation relation = reading->segment.relation;
    BlockNumber block = reading->segment.first_block + page->number;
    PageBatch *batch = reading->batch;
    Page data = (Page)page->data;
    ItemIdData *lines = reading->free_lines;

    heap_page_prune_opt(relation, page->buffer);
    LockBuffer(page->buffer, BUFFER_LOCK_SHARE);
    check_snapshot_age(reader->snapshot, relation, data);
    page->lines = lines;
    page->line_count = PageGetMaxOffsetNumber(data);
    if (page->line_count > MaxHeapTuplesPerPage)
        ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
                errmsg("block %u of relation \"%s\" has too many line pointers", block,
                       RelationGetRelationName(relation)));
    memcpy(lines, ((PageHeader)data)->pd_linp, page->line_count * sizeof *lines);
    reading->free_lines += page->line_count;

    bool is_all_visible = PageIsAllVisible(data) && reading->map &&
                          page_set_has(&reading->map->all_visible, page->number) &&
                          is_mapped_visible(reader, relation, block);

    if (is_all_visible)
        page_set_add(&batch->all_visible, page->number);
    else if (!PageIsAllVisible(data) || reader->snapshot->takenDuringRecovery)
        drop_invisible_lines(reading, page, lines);
    /* This comes last because, with checksums, setting a hint bit may move the LSN. */
    if (is_all_visible ||
        (reading->map && page_is_settled(data, reader->snapshot, &batch->newest_writer))) {
        page_set_add(&batch->cacheable, page->number);
        page->version = page_version(page->buffer);
    }
    LockBuffer(page->buffer, BUFFER_LOCK_UNLOCK);
}

static bool copy_page(Reading *reading, int index, int total)
{
    PageBatch *batch = reading->batch;
    HeapPage *page = &batch->pages[index];

    if (!batch->copies) {
        reading->first_copy = index;
        batch->copies = memory_alloc(reading->reader->scratch, (size_t)(total - index) * BLCKSZ);
        if (!batch->copies)
            return false;
    }
    page->data =
        memcpy(batch->copies + (size_t)(index - reading->first_copy) * BLCKSZ, page->data, BLCKSZ);
    ReleaseBuffer(page->buffer);
    page->buffer = InvalidBuffer;
    return true;
}

static void add_page(PageBatch *batch, PageSource *source)
{
    HeapPage *page = &batch->pages[batch->count];

    page->buffer = pin_next(source);
    page->number = source->page;
    page->data = (const uint8 *)BufferGetPage(page->buffer);
    batch->count++;
    for (int offset = 0; offset < PREFETCHED_BYTES; offset += MEMORY_LINE)
        __builtin_prefetch(page->data + offset);
}

static bool read_batch(Reading *reading, PageSet pages, int total)
{
    PageBatch *batch = reading->batch;
    PageSource source = page_source(reading->reader, reading->segment, pages);
    bool has_memory = true;

    for (int index = 0; index < total && has_memory; index++) {
        while (batch->count < total &&
               batch->count <= index + (reading->copying ? 0 : PAGES_AHEAD)) {
            add_page(batch, &source);
            reading->copying |= source.ring && source.stream;
        }
        decide_visibility(reading, &batch->pages[index]);
        if (reading->copying)
            has_memory = copy_page(reading, index, total);
    }
    page_source_end(&source);
    return has_memory;
}

PageBatch *heap_read_pages(HeapReader *reader, HeapSegment segment, PageSet pages,
                           const MapReading *map)
{
    int total = page_set_count(pages);
    PageBatch *batch = memory_alloc(
        reader->scratch,
        sizeof(PageBatch) + total * (sizeof(HeapPage) + MaxHeapTuplesPerPage * sizeof(ItemIdData)));

    if (!batch)
        return NULL;
    memset(batch, 0, sizeof(PageBatch));

    Reading reading = {
        .reader = reader,
        .segment = segment,
        .map = map,
        .batch = batch,
        .free_lines = (ItemIdData *)(batch->pages + total),
        .copying = RelationUsesLocalBuffers(segment.relation) || !pin_budget_take(total),
        .serializable = CheckForSerializableConflictOutNeeded(segment.relation, reader->snapshot)};

    batch->budgeted_pins = reading.copying ? 0 : total;
    reader->budgeted_pins += batch->budgeted_pins;
    if (read_batch(&reading, pages, total))
        return batch;
    heap_release_pages(reader, batch);
    return NULL;
}

void heap_release_pages(HeapReader *reader, PageBatch *batch)
{
    for (int index = 0; index < batch->count; index++) {
        if (BufferIsValid(batch->pages[index].buffer))
            ReleaseBuffer(batch->pages[index].buffer);
    }
    if (batch->budgeted_pins > 0)
        pin_budget_return(batch->budgeted_pins);
    reader->budgeted_pins -= batch->budgeted_pins;
    memory_free(reader->scratch, batch->copies);
    memory_free(reader->scratch, batch);
}

void heap_reader_end(HeapReader *reader)
{
    unpin_map(reader);
    if (reader->ring)
        FreeAccessStrategy(reader->ring);
}

void heap_reader_abort(HeapReader *reader)
{
    if (reader->budgeted_pins > 0)
        pin_budget_return(reader->budgeted_pins);
    reader->budgeted_pins = 0;
}
