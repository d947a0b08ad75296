/* A launch batch: the spans of rows for one kernel launch, and the columns to upload for it. */
#ifndef SERVICE_LAUNCH_BATCH_H
#define SERVICE_LAUNCH_BATCH_H

#include "kernels/code.h"
#include "service/residency.h"
#include "service/stream_set.h"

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
    size_t listed_columns() const
    {
        return columns_.size();
    }
    void add_span(size_t first_column, int64_t position_base, uint32_t start, uint32_t stop);

    bool is_full() const;
    bool has_max_spans() const; /* a full launch batch still takes spans, up to this */
    bool has_spans() const
    {
        return !spans_.empty();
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

    StreamSet &streams_;
    StreamSet::StagingBuffer &staging_buffer_;
    std::vector<ColumnHold> holds_;
    std::vector<Upload> uploads_;
    std::vector<ListedColumn> columns_;
    std::vector<std::pair<DeviceSpan, size_t>> spans_; /* each with its first column */
    uint32_t tile_count_ = 0;
    DeviceBuffer transient_;
    size_t spans_offset_ = 0;
};

#endif
