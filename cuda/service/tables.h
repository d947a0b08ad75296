/* The tables that kernels fill, and that grow between launches: a job's records and its strings. */
#ifndef SERVICE_TABLES_H
#define SERVICE_TABLES_H

#include "kernels/launch.h"
#include "service/lowering.h"
#include "service/stream_set.h"

/* Rehashes `index` into a table for `capacity` keys, a power of two. */
void resize_index(HashIndex &index, DeviceBuffer &slots, uint64_t capacity, cudaStream_t stream);
uint64_t grown_capacity(uint64_t capacity);
void enlarge(DeviceBuffer &buffer, size_t size, cudaStream_t stream); /* keeps its contents */

class StringStore
{
  public:
    explicit StringStore(StreamSet &streams) : streams_(streams)
    {
    }
    void create();
    /* After a launch: grows what was full, resets the counts that ran past it, and says if any. */
    bool grow_if_full(ScanStatus &status);

    const StringView &view() const
    {
        return view_;
    }

  private:
    void resize_places(uint64_t capacity);
    void resize_bytes(uint64_t capacity);

    StreamSet &streams_;
    StringView view_ = {};
    DeviceBuffer slots_, places_, bytes_;
};

class RecordStore
{
  public:
    RecordStore(StreamSet &streams, const Sink &sink, const RecordLayout &layout)
        : streams_(streams), sink_(sink), layout_(layout)
    {
    }
    /* The arguments are the layout's arrays on the device. */
    void create(const int64_t *empty_record, const Accumulator *accumulators, ScanStatus &status);
    /*
     * After a launch: grows a full table, and cuts a top-k to its limit. Returns false if the
     * result cannot fit `budget` bytes.
     */
    bool grow_if_full(ScanStatus &status, uint64_t budget);

    size_t max_local_bytes() const;
    /* With the block-local copies chosen for the groups found so far. */
    RecordView view() const;

    /* Returns the result: the sink's words, in order. The store cannot be used afterwards. */
    RecordList finish();
    /* The records as they lie, with the kernel's own words. */
    RecordList unsorted() const
    {
        return {view_.words, view_.stride, count_};
    }
    void free_memory();

  private:
    uint64_t result_count() const;
    void resize(uint64_t capacity);
    DeviceBuffer sorted_order();
    uint32_t count_ties(const DeviceBuffer &order);
    void rewrite(uint32_t stride, uint64_t capacity);

    StreamSet &streams_;
    const Sink &sink_;
    const RecordLayout &layout_;
    RecordView view_ = {};
    uint32_t count_ = 0;
    uint32_t ties_ = 0; /* the records past a top-k's limit that its last cut kept */
    DeviceBuffer slots_, words_;
};

#endif
