/*
 * A source is where a pipeline's rows come from. It hands them out as morsels of columnar segments,
 * which both arms can read.
 *
 *   heap.c     heap tables, through the column cache; its offsets count pages
 *   records.c  an earlier pipeline's sink; its offsets count segments
 *   tuples.c   a stock child plan's kept rows; its offsets count rows
 *
 * A morsel goes through the steps that storage/scan.h describes. Only `decode` may run outside the
 * backend's thread.
 */
#ifndef EXECUTOR_SOURCE_SOURCE_H
#define EXECUTOR_SOURCE_SOURCE_H

#include "executor/sides.h"
#include "host/sink/record_set.h"
#include "planner/query.h"
#include "storage/manifest_scan.h"

typedef struct Source Source;

/* What one scan wants of its source. */
typedef struct SourceRequest {
    ColumnSet columns;
    const SplitOutput *const *stored_inputs;
    bool in_order; /* a morsel's spans must follow the source's order */
} SourceRequest;

typedef struct SourceOps {
    /* The request outlives the scan, and the current memory context does too. */
    void (*open)(Source *source, const SourceRequest *request);
    void (*close)(Source *source, bool is_complete);
    void (*abort)(Source *source); /* optional; for error cleanup, so it raises nothing */

    /* The offsets around this one that an arm should claim together. */
    RowSource (*claim_at)(const Source *source, int64 offset);
    /* Optional: that claim's columns, if they are cached and so the GPU may keep them. */
    const Segment *(*cached_at)(Source *source, int64 offset);

    Morsel *(*read)(Source *source, RowSource range); /* the range's start, or more of it */
    bool (*decode)(Source *source, Morsel *morsel, int thread);
    void (*decode_rest)(Source *source, Morsel *morsel);
    bool (*has_room)(const Source *source);
    void (*release)(Source *source, Morsel *morsel);

    int device_granularity; /* 0 if it can be read only from start to end, by one arm */
    /* Optional: the claims around this offset that one morsel may take together. */
    ListedRun (*run_at)(Source *source, int64 offset, RowSource within);
} SourceOps;

struct Source {
    const SourceOps *ops;
    int64 length;       /* what execute_split divides */
    const Side *side;   /* for EXPLAIN: the side that it reads, or */
    const void *origin; /* the pipeline whose records it reads */
    int64 skipped;      /* the pages that an index has ruled out */
    double rows;        /* an estimate, or 0 */
};

Source *heap_source(SideRows *rows, Snapshot snapshot);
Source *page_scan_source(PageScan *scan);         /* only for reading a scan that is open already */
PageScan *source_page_scan(const Source *source); /* of an open source; NULL unless it is a heap */
PageWork source_page_work(Source *heap, int64 page);
Source *record_source(RecordSet records, const void *origin); /* takes over the set */
void record_source_append(Source *base, RecordSet records);   /* likewise; of the same layout */
Source *tuple_source(KeptRows *rows, const SplitPlan *plan);

#endif
