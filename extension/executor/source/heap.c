/* The source that reads heap tables: an adapter over storage/scan.h. */
#include "postgres.h"

#include "device/job.h"
#include "executor/source/source.h"
#include "settings.h"

typedef struct HeapSource {
    Source base;
    SideRows *rows;
    Snapshot snapshot;
    PageScan *scan;
    ManifestScan *manifests; /* NULL in a parallel worker, which gets only pages that they lack */
} HeapSource;

static PageScan *scan_of(const Source *source)
{
    return ((const HeapSource *)source)->scan;
}

static void open_heap(Source *source, const SourceRequest *request)
{
    HeapSource *heap = (HeapSource *)source;

    heap->scan =
        page_scan_begin(&(ScanRequest){.members = heap->rows->members,
                                       .member_count = heap->rows->member_count,
                                       .columns = request->columns,
                                       .snapshot = heap->snapshot,
                                       .use_cache = split_settings.use_cache,
                                       .in_page_order = request->in_order,
                                       .threads = team_size(request->columns.resources.team)});
    heap->manifests = manifest_scan_begin(heap->scan);
}

static void close_heap(Source *source, bool is_complete)
{
    HeapSource *heap = (HeapSource *)source;

    if (is_complete) {
        side_count_rows(heap->rows, heap->scan);
        manifest_scan_finish(heap->manifests);
    }
    page_scan_end(heap->scan);
}

static void abort_heap(Source *source)
{
    page_scan_abort(scan_of(source));
}

static RowSource claim_at(const Source *source, int64 page)
{
    return row_range(page_scan_segment_start(scan_of(source), page),
                     page_scan_segment_stop(scan_of(source), page));
}

static const Segment *cached_at(Source *source, int64 page)
{
    return page_scan_cached_segment(scan_of(source), page);
}

static ListedRun run_at(Source *source, int64 page, RowSource within)
{
    return manifest_scan_run(((HeapSource *)source)->manifests, page, within);
}

static Morsel *read_pages(Source *source, RowSource pages)
{
    ManifestScan *manifests = ((HeapSource *)source)->manifests;
    Morsel *listed = manifests ? manifest_scan_read(manifests, pages) : NULL;

    return listed ? listed : page_scan_read(scan_of(source), pages.start, pages.stop);
}

static bool decode(Source *source, Morsel *morsel, int thread)
{
    if (!morsel->listed.manifest)
        return morsel_decode(morsel, thread);
    listed_morsel_decode(morsel);
    return true;
}

static void decode_rest(Source *source, Morsel *morsel)
{
    morsel_decode_rest(morsel);
}

static bool has_room(const Source *source)
{
    return page_scan_has_room(scan_of(source));
}

static void release(Source *source, Morsel *morsel)
{
    if (morsel->listed.manifest)
        listed_morsel_release(morsel);
    else
        morsel_release(morsel);
}

static const SourceOps heap_ops = {open_heap,          close_heap, abort_heap,  claim_at, cached_at,
                                   read_pages,         decode,     decode_rest, has_room, release,
                                   DEVICE_GRANULARITY, run_at};

Source *heap_source(SideRows *rows, Snapshot snapshot)
{
    HeapSource *heap = palloc(sizeof *heap);

    *heap = (HeapSource){{&heap_ops, rows->pages}, rows, snapshot};
    return &heap->base;
}

Source *page_scan_source(PageScan *scan)
{
    HeapSource *heap = palloc(sizeof *heap);

    *heap = (HeapSource){{&heap_ops}, .scan = scan};
    return &heap->base;
}

PageScan *source_page_scan(const Source *source)
{
    return source->ops == &heap_ops ? scan_of(source) : NULL;
}

PageWork source_page_work(Source *heap, int64 page)
{
    return run_at(heap, page, claim_at(heap, page)).range.manifest
               ? PAGES_CACHED
               : page_scan_work(scan_of(heap), page);
}
