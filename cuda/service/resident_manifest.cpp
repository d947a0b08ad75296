/* See resident_manifest.h. */
#include "service/resident_manifest.h"

#include <algorithm>

#include "service/launch_batch.h"

static uint32_t count_resident_entries(const ReceivedManifest &manifest, size_t columns)
{
    const ReceivedBatch &batch = manifest.batch;
    auto lacking = std::find_if(batch.spans.begin(), batch.spans.end(), [&](const WireSpan &span) {
        return (span.segment + size_t{1}) * batch.column_count > columns;
    });

    return std::upper_bound(manifest.first_spans.begin(), manifest.first_spans.end(),
                            lacking - batch.spans.begin()) -
           manifest.first_spans.begin() - 1;
}

void ResidentManifest::describe_span(const ReceivedBatch &batch, const WireSpan &span)
{
    uint64_t stop_tile = uint64_t{first_tiles.back()} + tiles_of(span.start, span.stop);

    require(stop_tile <= MAX_LAUNCH_BATCH_TILES, "manifest");
    first_tiles.push_back((uint32_t)stop_tile);
    for (size_t i = 0; i < columns.size(); i++) {
        const Column &header = holds[span.segment * columns.size() + i]->header;
        ManifestColumn &column = columns[i];

        require(header.rows == batch.segments[span.segment].rows &&
                    (column.zones.empty() || header.shape == column.shape),
                "segment");
        column.shape = header.shape;
        column.has_faults |= header.faults != 0;
        column.profile.add(header);
        column.zones.push_back({header.low.min, header.low.max});
        column.greatest_min = std::max(column.greatest_min, header.low.min);
        column.least_max = std::min(column.least_max, header.low.max);
    }
}

void ResidentManifest::place_spans(const ReceivedBatch &batch, size_t count)
{
    StreamSetLease lease;
    StreamSet &streams = *lease;
    std::vector<DeviceSpan> spans(count);
    std::vector<const Column *> addresses(holds.size());
    size_t span_bytes = count * sizeof(DeviceSpan);
    size_t address_bytes = addresses.size() * sizeof(const Column *);

    buffer = DeviceBuffer::if_room(span_bytes + address_bytes, streams.compute);
    if (!buffer.size())
        return;

    auto listed = reinterpret_cast<const Column **>(buffer.as() + span_bytes);

    for (size_t i = 0; i < addresses.size(); i++)
        addresses[i] = holds[i]->buffer.as<Column>();
    for (size_t i = 0; i < count; i++) {
        const WireSpan &span = batch.spans[i];

        spans[i] = {listed + span.segment * columns.size(),
                    batch.segments[span.segment].position_base,
                    span.start,
                    span.stop,
                    first_tiles[i],
                    first_tiles[i + 1]};
    }
    streams.upload(buffer.as(), spans.data(), span_bytes);
    streams.upload(static_cast<void *>(listed), static_cast<const void *>(addresses.data()),
                   address_bytes);
}

ResidentManifest::ResidentManifest(const ReceivedManifest &manifest,
                                   std::vector<ColumnHold> leading)
    : holds(std::move(leading)), entry_count(count_resident_entries(manifest, holds.size())),
      columns(manifest.batch.column_count), first_tiles{0}
{
    size_t span_count = manifest.first_spans[entry_count];

    for (size_t i = 0; i < span_count; i++)
        describe_span(manifest.batch, manifest.batch.spans[i]);
    if (span_count > 0)
        place_spans(manifest.batch, span_count);
    if (span_count > 0 && !buffer.size()) {
        holds.clear();
        entry_count = 0;
    }
}

std::vector<SpanRange> ResidentManifest::prune(const Program &program, SpanRange range) const
{
    std::vector<std::pair<const Interval *, Interval>> filters;
    std::vector<SpanRange> kept;

    for (int i = 0; i < program.stage_count && program.stages[i].kind == STAGE_RANGE; i++) {
        const Stage &stage = program.stages[i];
        const Step &step = program.steps[stage.value];

        if (step.operation != OP_COLUMN || columns[step.x].has_faults)
            break;
        if (stage.low > columns[step.x].least_max || stage.high < columns[step.x].greatest_min)
            filters.emplace_back(columns[step.x].zones.data(), Interval{stage.low, stage.high});
    }
    if (filters.empty())
        return {range};
    for (uint32_t span = range.first; span < range.stop; span++) {
        if (std::any_of(filters.begin(), filters.end(), [=](const auto &filter) {
                const auto &[zones, wanted] = filter;

                return wanted.min > zones[span].max || wanted.max < zones[span].min;
            }))
            continue;
        if (kept.empty() || kept.back().stop != span)
            kept.push_back({span, span});
        kept.back().stop++;
    }
    return kept;
}
