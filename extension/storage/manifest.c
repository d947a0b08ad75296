/* Lays out, finds and makes manifests. manifest_scan.c validates and reads them. */
#include "postgres.h"

#include <assert.h>

#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "storage/manifest.h"

/* An entry has a cached segment and at most one patch. */
#define MAX_ENTRY_SEGMENTS 2

static void *take_array(char *base, size_t *size, size_t bytes, size_t alignment)
{
    size_t offset = TYPEALIGN(alignment, *size);

    *size = offset + bytes;
    return base ? base + offset : NULL;
}

/* Finds the parts of a manifest with these counts, if `base` is not NULL. Returns its size. */
static size_t lay_out(const Manifest *counts, char *base, ManifestParts *parts)
{
    size_t entries = counts->entry_count;
    size_t size = 0;

#define TAKE(part, count)                                                                          \
    (parts->part =                                                                                 \
         take_array(base, &size, (count) * sizeof *parts->part, __alignof__(*parts->part)))
    TAKE(header, 1);
    TAKE(segments, counts->segment_count);
    TAKE(columns, (size_t)counts->segment_count * counts->column_count);
    TAKE(spans, counts->span_count);
    TAKE(first_spans, entries + 1);
    TAKE(version, 1);
    TAKE(map_lsns, map_page_of((BlockNumber)(entries * SEGMENT_PAGES - 1)) + 1);
    TAKE(rows_before, entries + 1);
    TAKE(keys, counts->column_count);
    TAKE(unmarked, entries);
    TAKE(members, counts->member_count);
#undef TAKE
    return size;
}

SegmentKey manifest_key(const PageScan *scan, const ScanTable *table)
{
    SegmentKey key = segment_key(table->member->relation, MANIFEST_SEGMENT);

    for (int i = 0; i < scan->request.columns.count; i++)
        key.patch =
            hash_combine(key.patch, hash_bytes((const uint8 *)table->keys[i], sizeof(ColumnKey)));
    return key;
}

ItemNumber manifest_find(PageScan *scan, const ScanTable *table, ManifestParts *parts)
{
    SegmentKey key = manifest_key(scan, table);
    ItemNumber item = cache_find_manifest(&scan->cache, &key);

    if (item == NO_ITEM)
        return NO_ITEM;
    lay_out(cache_contents(item), cache_contents(item), parts);

    bool has_same_columns = (int)parts->header->column_count == scan->request.columns.count;

    for (int i = 0; has_same_columns && i < scan->request.columns.count; i++)
        has_same_columns = memcmp(&parts->keys[i], table->keys[i], sizeof(ColumnKey)) == 0;
    return has_same_columns ? item : NO_ITEM;
}

bool is_wholly_served(const SegmentValidity *validity, HeapSegment segment)
{
    return validity->base.item != NO_ITEM && validity->base.absent_columns == 0 &&
           page_set_count(page_set_union(validity->base.served, validity->patch.served)) ==
               segment_pages(segment);
}

/* Fills `parts`, or only counts in `header` while there are none. */
typedef struct ManifestWriter {
    const PageScan *scan;
    Manifest header;
    ManifestParts parts;
    int64 rows;
} ManifestWriter;

static void write_segment(ManifestWriter *writer, const CachedPages *cached, HeapSegment segment)
{
    const ManifestParts *parts = &writer->parts;
    Manifest *header = &writer->header;
    size_t count = header->column_count;

    if (parts->header) {
        parts->segments[header->segment_count] =
            (WireSegment){(int64)segment.first_block << POSITION_LINE_BITS, cached->segment.rows};
        for (size_t i = 0; i < count; i++) {
            const Column *column = cached->segment.columns[i];

            parts->columns[header->segment_count * count + i] = (WireColumn){
                column->generation, (const char *)column - cache_memory.base, column->size};
        }
        assert(writer->scan->cache.held[cached->first_held] == cached->item);
        memcpy(parts->members + header->member_count, writer->scan->cache.held + cached->first_held,
               (1 + count) * sizeof(ItemNumber));
    }
    header->segment_count++;
    header->member_count += 1 + count;
}

static void write_rows(ManifestWriter *writer, const SegmentValidity *validity, HeapSegment segment)
{
    const CachedPages *sources[MAX_ENTRY_SEGMENTS] = {&validity->base, &validity->patch};
    uint32 first = writer->header.segment_count;

    write_segment(writer, &validity->base, segment);
    if (!page_set_is_empty(validity->patch.served))
        write_segment(writer, &validity->patch, segment);
    for (int page = 0, stop; page < segment_pages(segment); page = stop) {
        bool is_patched = !page_set_has(&validity->base.served, page);
        const uint32 *row_starts = sources[is_patched]->map->row_starts;

        stop = page_set_run_stop(&sources[is_patched]->served, page);

        WireSpan span = {first + is_patched, row_starts[page], row_starts[stop]};

        assert(stop > page);
        if (writer->parts.header && span.stop > span.start)
            writer->parts.spans[writer->header.span_count] = span;
        writer->header.span_count += span.stop > span.start;
        writer->rows += span.stop - span.start;
    }
}

/* VACUUM may move a map page's LSN between two segments' readings. The first one's is recorded. */
static int count_unmarked(XLogRecPtr *map_lsns, const SegmentValidity *validity,
                          HeapSegment segment)
{
    uint32 first = map_page_of(segment.first_block);
    uint32 last = map_page_of(segment.first_block + segment_pages(segment) - 1);
    PageSet marked =
        page_set_union(page_set_common(validity->base.marked, validity->base.served),
                       page_set_common(validity->patch.marked, validity->patch.served));

    for (uint32 page = first; page <= last; page++) {
        if (map_lsns[page] == InvalidXLogRecPtr)
            map_lsns[page] = validity->map_reading.vm_lsns[page - first];
        if (map_lsns[page] != validity->map_reading.vm_lsns[page - first])
            marked = (PageSet){0};
    }
    return segment_pages(segment) - page_set_count(marked);
}

static void write_entries(ManifestWriter *writer, const ScanTable *table)
{
    const ManifestParts *parts = &writer->parts;

    for (uint32 entry = 0; entry < writer->header.entry_count; entry++) {
        const SegmentValidity *validity = table->validities[entry];
        HeapSegment segment = table_segment(table, entry);
        bool is_listed = is_wholly_served(validity, segment);

        if (is_listed)
            write_rows(writer, validity, segment);
        if (!parts->header)
            continue;
        parts->first_spans[entry + 1] = writer->header.span_count;
        parts->rows_before[entry + 1] = writer->rows;
        parts->unmarked[entry] =
            is_listed ? count_unmarked(parts->map_lsns, validity, segment) : NOT_LISTED;
    }
}

void manifest_add(PageScan *scan, ScanTable *table)
{
    Manifest empty = {.entry_count = table_segments(table),
                      .column_count = scan->request.columns.count};
    ManifestWriter counter = {scan, empty};
    ManifestWriter writer = {scan, empty};
    TransactionId last_ended = scan->request.snapshot->xmax;
    SegmentKey key = manifest_key(scan, table);

    for (uint32 entry = 0; entry < empty.entry_count; entry++) {
        SegmentValidity *known = table->validities[entry];

        CHECK_FOR_INTERRUPTS();
        /* A parallel worker may have filled it since. */
        if (known && !is_wholly_served(known, table_segment(table, entry)))
            known->is_outdated = true;
        page_scan_validity(scan, table->first_page + (int64)entry * SEGMENT_PAGES);
    }
    write_entries(&counter, table);

    size_t size = lay_out(&counter.header, NULL, &writer.parts);

    if (counter.header.segment_count == 0 || !AllocSizeIsValid(size))
        return;
    lay_out(&counter.header, palloc0(size), &writer.parts);
    write_entries(&writer, table);
    writer.header.size = (uint32)size;
    *writer.parts.header = writer.header;
    TransactionIdRetreat(last_ended);
    *writer.parts.version = (TableVersion){
        scan->wal.position, horizon_of(scan->request.snapshot, last_ended), table->member->pages};
    for (uint32 i = 0; i < empty.column_count; i++)
        writer.parts.keys[i] = *table->keys[i];
    cache_add_manifest(&scan->cache, &key, writer.parts.header);
    pfree(writer.parts.header);
}
