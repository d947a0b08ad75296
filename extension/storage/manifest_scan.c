/*
 * Validates manifests and reads their entries. An entry is current by the first two proofs of
 * segment_validity.c, applied to all its pages at once; docs/cache.md has the argument.
 *
 * A manifest is replaced by the rent-or-buy rule: once scans have validated, one by one, as many
 * segments that it could have listed as a new one has entries.
 */
#include "postgres.h"

#include <assert.h>

#include "storage/manifest.h"
#include "storage/manifest_scan.h"
#include "storage/wal_summary.h"

#define MIN_ENTRIES 2

typedef struct TableManifest {
    bool is_opened;
    bool is_wanted; /* the table and its columns allow one */
    ItemNumber item;
    ManifestParts parts;
    bool *is_current;           /* for each of the table's segments; NULL without a manifest */
    uint32 current_count;       /* how many are */
    uint32 run_first, run_stop; /* the run that was last asked for */
} TableManifest;

struct ManifestScan {
    PageScan *pages;
    TableManifest tables[FLEXIBLE_ARRAY_MEMBER];
};

typedef struct ListedMorsel {
    Morsel morsel;
    const PageScan *scan;
    ScanTable *table;
    const ManifestParts *parts;
    void *block; /* its segments, their columns and its spans */
} ListedMorsel;

ManifestScan *manifest_scan_begin(PageScan *pages)
{
    ManifestScan *scan = MemoryContextAllocZero(
        pages->context, sizeof *scan + pages->request.member_count * sizeof(TableManifest));

    scan->pages = pages;
    return scan;
}

static bool allows_manifest(const PageScan *scan, const ScanTable *table)
{
    if (!table->validities || table->member->picked || table_segments(table) < MIN_ENTRIES)
        return false;
    for (int i = 0; i < scan->request.columns.count; i++) {
        if (!table->keys[i])
            return false;
    }
    return true;
}

/* The entries that have the same pages as the table's segments now have. */
static uint32 comparable_entries(const ScanTable *table, const TableVersion *version)
{
    if (version->pages == table->member->pages)
        return table_segments(table);
    return Min(version->pages, table->member->pages) / SEGMENT_PAGES;
}

static bool has_recorded_lsns(const ManifestParts *parts, const TableMap *map, HeapSegment segment)
{
    uint32 first = map_page_of(segment.first_block);
    uint32 last = map_page_of(segment.first_block + segment_pages(segment) - 1);

    return parts->map_lsns[first] == map->lsns[first] && parts->map_lsns[last] == map->lsns[last];
}

static void validate(PageScan *scan, const ScanTable *table, TableManifest *manifest)
{
    const ManifestParts *parts = &manifest->parts;
    const TableVersion *version = parts->version;
    uint32 entries = comparable_entries(table, version);
    bool is_settled = horizon_is_passed(&version->horizon, scan->request.snapshot);
    bool has_no_later_wal = version->checked_at >= scan->wal.position;
    TableMap map = has_no_later_wal ? (TableMap){0}
                                    : heap_read_table_map(&scan->reader, table_segment(table, 0));
    uint32 *doubtful = palloc(entries * sizeof *doubtful);
    uint32 doubtful_count = 0;
    int64 doubtful_pages = 0;

    manifest->is_current = palloc0(table_segments(table) * sizeof(bool));
    for (uint32 entry = 0; entry < entries; entry++) {
        int unmarked = parts->unmarked[entry];

        if (unmarked == NOT_LISTED || (unmarked > 0 && !is_settled) ||
            (unmarked == 0 && !has_no_later_wal && !map.is_all_visible[entry]))
            continue;
        if (has_no_later_wal ||
            (unmarked == 0 && has_recorded_lsns(parts, &map, table_segment(table, entry)))) {
            manifest->is_current[entry] = true;
            manifest->current_count++;
        } else {
            doubtful[doubtful_count++] = entry;
            doubtful_pages += unmarked > 0 ? unmarked : SEGMENT_PAGES;
        }
    }
    scan->wal.validated_pages += table->member->pages;
    if (doubtful_count > 0 && is_summarized_since(scan, version->checked_at, doubtful_pages)) {
        for (const uint32 *entry = doubtful; entry < doubtful + doubtful_count; entry++) {
            manifest->is_current[*entry] =
                wal_segment_is_untouched(table->member->relation, *entry, version->checked_at);
            manifest->current_count += manifest->is_current[*entry];
        }
    }
    /* The other segments are counted again as they are validated. */
    scan->wal.validated_pages -=
        table->member->pages -
        Min(table->member->pages, (int64)manifest->current_count * SEGMENT_PAGES);
    pfree(doubtful);
}

/* Other lists of columns have the same changed pages, so their manifests go too. */
static void remove_manifests(const PageScan *scan, const ScanTable *table)
{
    SegmentKey key = manifest_key(scan, table);

    cache_remove_manifests(&key);
}

static void open_manifest(PageScan *scan, ScanTable *table, TableManifest *manifest)
{
    MemoryContext caller = MemoryContextSwitchTo(scan->context);
    int held_before = scan->cache.held_count;

    if (!table->opened)
        scan_table_open(scan, table);
    manifest->is_opened = true;
    manifest->is_wanted = allows_manifest(scan, table);
    if (manifest->is_wanted)
        manifest->item = manifest_find(scan, table, &manifest->parts);
    if (manifest->item != NO_ITEM)
        validate(scan, table, manifest);
    /* One that is mostly outdated would keep the memory that the segments' refills need. */
    if (manifest->item != NO_ITEM && manifest->current_count * 2 < table_segments(table)) {
        if (horizon_is_passed(&manifest->parts.version->horizon, scan->request.snapshot))
            remove_manifests(scan, table);
        *manifest = (TableManifest){.is_opened = true, .is_wanted = true};
    }
    if (manifest->item == NO_ITEM)
        cache_release(&scan->cache, held_before);
    MemoryContextSwitchTo(caller);
}

static TableManifest *manifest_of(ManifestScan *scan, ScanTable *table)
{
    TableManifest *manifest = &scan->tables[table - scan->pages->tables];

    if (!manifest->is_opened)
        open_manifest(scan->pages, table, manifest);
    return manifest;
}

static void find_run(TableManifest *manifest, uint32 entry, uint32 entries)
{
    const bool *is_current = manifest->is_current;
    const bool *before = memrchr(is_current, false, entry);
    const bool *after = memchr(is_current + entry, false, entries - entry);

    manifest->run_first = before ? (uint32)(before - is_current) + 1 : 0;
    manifest->run_stop = after ? (uint32)(after - is_current) : entries;
}

ListedRun manifest_scan_run(ManifestScan *scan, int64 page, RowSource within)
{
    ScanTable *table = scan_table_at(scan->pages, page);
    TableManifest *manifest = manifest_of(scan, table);
    int64 origin = table->first_page;
    int64 table_pages = table->member->pages;
    uint32 entry = (uint32)((page - origin) / SEGMENT_PAGES);

    assert(within.start <= page && page < within.stop && page < origin + table_pages);
    if (!manifest->is_current || !manifest->is_current[entry])
        return (ListedRun){0};
    if (entry < manifest->run_first || entry >= manifest->run_stop)
        find_run(manifest, entry, table_segments(table));

    int64 first =
        Max(manifest->run_first, (within.start - origin + SEGMENT_PAGES - 1) / SEGMENT_PAGES);
    int64 stop = within.stop - origin >= table_pages
                     ? manifest->run_stop
                     : Min(manifest->run_stop, (within.stop - origin) / SEGMENT_PAGES);

    if (entry < first || entry >= stop)
        return (ListedRun){0};
    return (ListedRun){
        row_range(origin + first * SEGMENT_PAGES, origin + Min(stop * SEGMENT_PAGES, table_pages)),
        {manifest->parts.header, (uint32)first, (uint32)stop, origin << POSITION_LINE_BITS}};
}

/* The segments that the scan validated or filled by itself, and a new manifest would list. */
static uint32 count_listable(const ScanTable *table, const TableManifest *manifest)
{
    uint32 entries = table_segments(table);
    uint32 count = 0;

    for (uint32 entry = 0; entry < entries && manifest->current_count < entries; entry++) {
        const SegmentValidity *validity = table->validities[entry];

        if (validity && !(manifest->is_current && manifest->is_current[entry]))
            count +=
                validity->is_outdated || is_wholly_served(validity, table_segment(table, entry));
    }
    return count;
}

void manifest_scan_finish(ManifestScan *scan)
{
    for (int member = 0; member < scan->pages->request.member_count; member++) {
        ScanTable *table = &scan->pages->tables[member];
        const TableManifest *manifest = &scan->tables[member];
        uint32 entries = table_segments(table);
        uint32 listable = manifest->is_wanted ? count_listable(table, manifest) : 0;

        if (scan->pages->stopped_filling) {
            if (manifest->item != NO_ITEM && manifest->current_count < entries)
                remove_manifests(scan->pages, table);
        } else if (manifest->item != NO_ITEM
                       ? listable > 0 &&
                             cache_count_heap_reads(manifest->item, (int)listable) >= entries
                       : listable > 0 && listable * 2 >= entries) {
            manifest_add(scan->pages, table);
        }
    }
}

Morsel *manifest_scan_read(ManifestScan *scan, RowSource pages)
{
    ListedRun run = manifest_scan_run(scan, pages.start, pages);

    if (!run.range.manifest)
        return NULL;

    ScanTable *table = scan_table_at(scan->pages, pages.start);
    const ManifestParts *parts = &manifest_of(scan, table)->parts;
    ListedMorsel *listed = MemoryContextAlloc(scan->pages->context, sizeof *listed);

    *listed = (ListedMorsel){
        {.first_page = run.pages.start,
         .stop_page = run.pages.stop,
         .rows = parts->rows_before[run.range.stop] - parts->rows_before[run.range.first],
         .cached_pages = (int)row_source_len(run.pages),
         .listed = run.range},
        scan->pages,
        table,
        parts};
    return &listed->morsel;
}

static void list_segments(const ListedMorsel *listed, uint32 first, size_t count, Segment *segments,
                          const Column **columns)
{
    const ManifestParts *parts = listed->parts;
    size_t width = parts->header->column_count;

    for (size_t i = 0; i < count * width; i++)
        columns[i] = (const Column *)(cache_memory.base + parts->columns[first * width + i].offset);
    for (size_t i = 0; i < count; i++)
        segments[i] = (Segment){columns + i * width, (uint32)parts->segments[first + i].rows,
                                parts->segments[first + i].position_base +
                                    listed->morsel.listed.position_base};
}

/* Where order does not matter, an entry's patch comes after its segment rather than in between. */
static int list_spans(const ListedMorsel *listed, uint32 entry, const Segment *segments,
                      uint32 first_segment, Span *into)
{
    const WireSpan *first = listed->parts->spans + listed->parts->first_spans[entry];
    const WireSpan *stop = listed->parts->spans + listed->parts->first_spans[entry + 1];
    bool in_page_order = listed->scan->request.in_page_order;
    int count = 0;

    for (int pass = 0; pass < (in_page_order ? 1 : 2); pass++) {
        for (const WireSpan *span = first; span < stop; span++) {
            const Segment *segment = &segments[span->segment - first_segment];

            if (!in_page_order && (span->segment != first->segment) != pass)
                continue;
            if (count > 0 && into[count - 1].segment == segment &&
                into[count - 1].stop == span->start)
                into[count - 1].stop = span->stop;
            else
                into[count++] = (Span){segment, span->start, span->stop};
        }
    }
    return count;
}

void listed_morsel_decode(Morsel *morsel)
{
    ListedMorsel *listed = (ListedMorsel *)morsel;
    const ManifestParts *parts = listed->parts;
    uint32 first_span = parts->first_spans[morsel->listed.first];
    size_t span_count = parts->first_spans[morsel->listed.stop] - first_span;
    uint32 first = PG_UINT32_MAX;
    uint32 last = 0;

    if (span_count == 0)
        return;
    for (size_t i = first_span; i < first_span + span_count; i++) {
        first = Min(first, parts->spans[i].segment);
        last = Max(last, parts->spans[i].segment);
    }

    size_t count = last - first + 1;
    Segment *segments = listed->block =
        memory_alloc(listed->scan->request.columns.resources.scratch,
                     count * (sizeof(Segment) + parts->header->column_count * sizeof(Column *)) +
                         span_count * sizeof(Span));

    if (!segments) {
        morsel->failure = FAILURE_MEMORY;
        return;
    }

    Span *spans = (Span *)(segments + count);

    list_segments(listed, first, count, segments, (const Column **)(spans + span_count));
    morsel->spans = spans;
    for (uint32 entry = morsel->listed.first; entry < morsel->listed.stop; entry++)
        morsel->span_count +=
            list_spans(listed, entry, segments, first, spans + morsel->span_count);
}

void listed_morsel_visit(const Morsel *morsel, uint32 segment,
                         void (*visit)(const Morsel *part, void *context), void *context)
{
    ListedMorsel part = *(const ListedMorsel *)morsel;

    part.morsel.first_page += (int64)segment * SEGMENT_PAGES;
    part.morsel.listed.first += segment;
    part.morsel.listed.stop = part.morsel.listed.first + 1;
    listed_morsel_decode(&part.morsel);
    visit(&part.morsel, context);
    memory_free(part.scan->request.columns.resources.scratch, part.block);
}

void listed_morsel_release(Morsel *morsel)
{
    ListedMorsel *listed = (ListedMorsel *)morsel;

    listed->table->rows += morsel->rows;
    memory_free(listed->scan->request.columns.resources.scratch, listed->block);
    pfree(listed);
}
