/* The spans of one launch, with the columns that have to be copied to the card for it. */
#ifndef SERVICE_LAUNCH_BATCH_H
#define SERVICE_LAUNCH_BATCH_H

#include "kernels/code.h"
#include "service/residency.h"
#include "service/workspace.h"

class LaunchBatch
{
  public:
    LaunchBatch(StreamSet &workspace, int staging_buffer);
    LaunchBatch(const LaunchBatch &) = delete;
    LaunchBatch &operator=(const LaunchBatch &) = delete;
    ~LaunchBatch();

    /* Returns NULL if residency has no room for it. */
    ColumnHold add_resident(const WireColumn &column, Rank rank);
    /* Lists the next column of a segment, and returns its header. */
    Column add_column(const WireColumn &column, int staging, Rank rank);
    size_t listed_columns() const
    {
        return columns_.size();
    }
    void add_span(size_t first_column, int64_t position_base, uint32_t start, uint32_t stop);

    bool is_full() const;
    bool has_most_spans() const; /* a full launch_batch still takes spans, up to this */
    bool has_spans() const
    {
        return !spans_.empty();
    }

    void send(); /* queues the copies */
    /* Makes later work on the compute stream wait for them. */
    void hand_to(Scan &scan) const;
    /* Once the card is done with it: publishes the new resident columns, and starts afresh. */
    void clear();
    /* For a launch_batch that no kernel reads. */
    void deliver();

  private:
    struct Arrival {
        ColumnHold column;
        Rank rank;
        size_t offset;
    };
    /* Without an address, it lies at `offset` among the passing bytes. */
    struct ListedColumn {
        const Column *address;
        size_t offset;
    };

    StreamSet &workspace_;
    StreamSet::StagingBuffer &staging_buffer_;
    std::vector<ColumnHold> holds_;
    std::vector<Arrival> arrivals_;
    std::vector<ListedColumn> columns_;
    std::vector<std::pair<DeviceSpan, size_t>> spans_; /* each with its first column */
    uint32_t tile_count_ = 0;
    DeviceBuffer passing_;
    size_t spans_offset_ = 0;
};

#endif
