/* A launch batch: the spans of rows for one kernel launch, and the columns to upload for it. */
#ifndef SERVICE_LAUNCH_BATCH_H
#define SERVICE_LAUNCH_BATCH_H

#include "kernels/splice.h"
#include "service/resident_manifest.h"
#include "service/stream_set.h"

constexpr uint32_t MAX_LAUNCH_BATCH_TILES = 1 << 30;

inline uint32_t tiles_of(uint32_t start, uint32_t stop)
{
    return (stop - first_tiled_row(start) + TILE_ROWS - 1) / TILE_ROWS;
}

class LaunchBatch
{
  public:
    LaunchBatch(StreamSet &streams, int buffer_index);
    LaunchBatch(const LaunchBatch &) = delete;
    LaunchBatch &operator=(const LaunchBatch &) = delete;
    ~LaunchBatch();

    /* Stages a cached column that is to stay on the card. Returns NULL if there is no room. */
    ColumnHold add_resident(const WireColumn &column, Rank rank);
    /* Lists the next column of a segment, and returns its header. */
    Column add_column(const WireColumn &column, int staging, Rank rank);
    void add_placed_column(const Column *on_card)
    {
        columns_.push_back({on_card, 0});
    }
    size_t listed_columns() const
    {
        return columns_.size();
    }
    void add_span(size_t first_column, int64_t position_base, uint32_t start, uint32_t stop);
    void add_resident_spans(const std::shared_ptr<const ResidentManifest> &manifest,
                            SpanRange range, int64_t position_base);

    bool is_full() const;
    bool has_max_spans() const; /* a full launch batch still takes spans, up to this */
    bool has_spans() const
    {
        return span_count_ > 0;
    }

    void send(); /* queues the copies */
    /* Points `scan` at the spans, and makes the compute stream wait for the copies. */
    void bind_to(Scan &scan) const;
    /* Once the card is done with it: publishes the new resident columns, and starts afresh. */
    void clear();
    /* Sends, waits and clears: for a launch batch that no kernel reads. */
    void send_and_wait();

  private:
    struct Upload {
        ColumnHold column;
        Rank rank;
        size_t offset;
    };
    /* Without an address, it lies at `offset` among the transient bytes. */
    struct ListedColumn {
        const Column *address;
        size_t offset;
    };

    /* Without an address, its spans are those of `spans_` from `own` on. */
    struct ListedRun {
        SpanRun run;
        size_t own;
    };

    void send_spans();

    StreamSet &streams_;
    StreamSet::StagingBuffer &staging_buffer_;
    std::vector<ColumnHold> holds_;
    std::vector<Upload> uploads_;
    std::vector<ListedColumn> columns_;
    std::vector<std::pair<DeviceSpan, size_t>> spans_; /* each with its first column */
    std::vector<std::shared_ptr<const ResidentManifest>> manifests_;
    std::vector<ListedRun> runs_;
    uint32_t span_count_ = 0;
    uint32_t tile_count_ = 0;
    DeviceBuffer transient_, spliced_;
    const DeviceSpan *placed_spans_ = nullptr;
};

#endif
