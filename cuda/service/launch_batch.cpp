/* Columns and spans gather in a pinned staging buffer, and are uploaded in a few large copies. */
#include "service/launch_batch.h"

#include <algorithm>

constexpr int64_t MAX_LAUNCH_BATCH_BYTES = 4 << 20;
/* A small memory limit makes for small launch batches. */
constexpr int64_t LAUNCH_BATCHES_IN_MEMORY_LIMIT = 32;

LaunchBatch::LaunchBatch(StreamSet &streams, int buffer_index)
    : streams_(streams), staging_buffer_(streams.staging_buffers[buffer_index])
{
}

LaunchBatch::~LaunchBatch()
{
    streams_.quiesce();
}

ColumnHold LaunchBatch::add_resident(const WireColumn &column, Rank rank)
{
    ColumnHold hold = residency.allocate(column, rank, streams_.copy);

    if (hold) {
        size_t offset = staging_buffer_.resident.extend(column.size);

        read_column(column, -1, staging_buffer_.resident.at<Column>(offset));
        hold->header = *staging_buffer_.resident.at<Column>(offset);
        uploads_.push_back({hold, rank, offset});
        residency.uploaded_bytes += (int64_t)column.size;
    }
    return hold;
}

Column LaunchBatch::add_column(const WireColumn &column, int staging, Rank rank)
{
    ColumnHold hold = column.generation ? residency.find(column, rank) : nullptr;

    if (column.generation && !hold)
        hold = add_resident(column, rank);
    if (hold) {
        columns_.push_back({hold->buffer.as<Column>(), 0});
        return holds_.emplace_back(std::move(hold))->header;
    }
    if (column.size > (uint64_t)card.memory_limit)
        throw OutOfDeviceMemory();

    size_t offset = staging_buffer_.transient.extend(column.size);

    read_column(column, staging, staging_buffer_.transient.at<Column>(offset));
    columns_.push_back({nullptr, offset});
    residency.uploaded_bytes += (int64_t)column.size;
    return *staging_buffer_.transient.at<Column>(offset);
}

void LaunchBatch::add_span(size_t first_column, int64_t position_base, uint32_t start,
                           uint32_t stop)
{
    uint32_t first_tile = tile_count_;

    if (runs_.empty() || runs_.back().run.spans)
        runs_.push_back({{nullptr, span_count_, 0, 0}, spans_.size()});
    span_count_++;
    tile_count_ += tiles_of(start, stop);
    spans_.emplace_back(DeviceSpan{nullptr, position_base, start, stop, first_tile, tile_count_},
                        first_column);
}

void LaunchBatch::add_resident_spans(const std::shared_ptr<const ResidentManifest> &manifest,
                                     SpanRange range, int64_t position_base)
{
    uint32_t first_tile = manifest->first_tiles[range.first];

    if (manifests_.empty() || manifests_.back() != manifest)
        manifests_.push_back(manifest);
    runs_.push_back({{manifest->buffer.as<DeviceSpan>() + range.first, span_count_,
                      tile_count_ - first_tile, position_base},
                     0});
    span_count_ += range.stop - range.first;
    tile_count_ += manifest->first_tiles[range.stop] - first_tile;
}

bool LaunchBatch::is_full() const
{
    size_t bytes = staging_buffer_.transient.size() + staging_buffer_.resident.size() +
                   columns_.size() * sizeof(const Column *) + spans_.size() * sizeof(DeviceSpan);

    return (int64_t)bytes > std::min(MAX_LAUNCH_BATCH_BYTES,
                                     card.memory_limit / LAUNCH_BATCHES_IN_MEMORY_LIMIT) ||
           has_max_spans();
}

bool LaunchBatch::has_max_spans() const
{
    return tile_count_ > MAX_LAUNCH_BATCH_TILES ||
           span_count_ > MAX_LAUNCH_BATCH_BYTES / sizeof(DeviceSpan);
}

/* A lone run that needs no shift is read where it lies. Others are spliced on the card. */
void LaunchBatch::send_spans()
{
    const SpanRun &first = runs_[0].run;
    bool is_whole = runs_.size() == 1 && first.tile_shift == 0 && first.position_shift == 0;

    placed_spans_ = first.spans;
    if (is_whole && placed_spans_)
        return;

    PinnedBuffer &pinned = staging_buffer_.transient;
    size_t columns_offset = pinned.extend(columns_.size() * sizeof(const Column *));
    size_t spans_offset = pinned.extend(spans_.size() * sizeof(DeviceSpan));
    size_t runs_offset = pinned.extend(runs_.size() * sizeof(SpanRun));

    transient_ = DeviceBuffer(pinned.size(), streams_.copy);
    placed_spans_ = reinterpret_cast<const DeviceSpan *>(transient_.as() + spans_offset);

    auto address = pinned.at<const void *>(columns_offset);
    auto span = pinned.at<DeviceSpan>(spans_offset);
    auto run = pinned.at<SpanRun>(runs_offset);
    auto listed = reinterpret_cast<const Column *const *>(transient_.as() + columns_offset);

    for (ListedColumn column : columns_)
        *address++ =
            column.address ? (const void *)column.address : transient_.as() + column.offset;
    for (const auto &[described, first_column] : spans_) {
        *span = described;
        span++->columns = listed + first_column;
    }
    for (const auto &[described, own] : runs_) {
        *run = described;
        run++->spans = described.spans ? described.spans : placed_spans_ + own;
    }
    copy_to_device(transient_.as(), pinned.at(0), pinned.size(), streams_.copy);
    if (is_whole)
        return;
    spliced_ = DeviceBuffer(span_count_ * sizeof(DeviceSpan), streams_.copy);
    placed_spans_ = spliced_.as<DeviceSpan>();
    check_cuda(launch_splice(reinterpret_cast<const SpanRun *>(transient_.as() + runs_offset),
                             runs_.size(), spliced_.as<DeviceSpan>(), span_count_, streams_.copy),
               "launching a kernel");
}

void LaunchBatch::send()
{
    if (has_spans())
        send_spans();
    for (const Upload &upload : uploads_)
        copy_to_device(upload.column->buffer.as(), staging_buffer_.resident.at(upload.offset),
                       upload.column->source.size, streams_.copy);
    check_cuda(cudaEventRecord(staging_buffer_.copied, streams_.copy), "copying");
}

void LaunchBatch::bind_to(Scan &scan) const
{
    check_cuda(cudaStreamWaitEvent(streams_.compute, staging_buffer_.copied, 0), "copying");
    scan.spans = placed_spans_;
    scan.span_count = span_count_;
    scan.tile_count = tile_count_;
}

void LaunchBatch::clear()
{
    for (const Upload &upload : uploads_)
        residency.publish(upload.column, upload.rank);
    uploads_.clear();
    holds_.clear();
    columns_.clear();
    spans_.clear();
    manifests_.clear();
    runs_.clear();
    span_count_ = tile_count_ = 0;
    transient_ = {};
    spliced_ = {};
    staging_buffer_.transient.clear();
    staging_buffer_.resident.clear();
}

void LaunchBatch::send_and_wait()
{
    send();
    streams_.wait_for(streams_.copy);
    clear();
}
