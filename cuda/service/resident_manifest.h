/*
 * The leading entries of a manifest whose columns are all resident, as a list of spans on the card.
 * It is made once, so a job's work on the CPU does not grow with the table.
 */
#ifndef SERVICE_RESIDENT_MANIFEST_H
#define SERVICE_RESIDENT_MANIFEST_H

#include "service/forms.h"
#include "service/residency.h"

/* One column, over all the resident spans. */
struct ManifestColumn {
    uint32_t shape = SHAPE_NONE;
    bool has_faults = false;
    ColumnProfile profile;
    std::vector<Interval> zones; /* each span's zone map */
    int64_t greatest_min = INT64_MIN;
    int64_t least_max = INT64_MAX;
};

struct SpanRange {
    uint32_t first;
    uint32_t stop;
};

class ResidentManifest
{
  public:
    /* `leading` are the first of the manifest's columns. Without room for the list it is empty. */
    ResidentManifest(const ReceivedManifest &manifest, std::vector<ColumnHold> leading);

    /* Zone map pruning: those of the spans that the program's leading range filters may pass. */
    std::vector<SpanRange> prune(const Program &program, SpanRange range) const;

    std::vector<ColumnHold> holds;
    uint32_t entry_count = 0;
    std::vector<ManifestColumn> columns;
    std::vector<uint32_t> first_tiles; /* for each span, and one more */
    DeviceBuffer buffer;               /* the spans, then their columns' addresses */

  private:
    void describe_span(const ReceivedBatch &batch, const WireSpan &span);
    void place_spans(const ReceivedBatch &batch, size_t count);
};

#endif
