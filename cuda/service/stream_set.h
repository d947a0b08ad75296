/*
 * A job's CUDA streams and pinned buffers. They are slow to create, so jobs lease them from a pool.
 */
#ifndef SERVICE_STREAM_SET_H
#define SERVICE_STREAM_SET_H

#include "service/card.h"

/* Double buffering: one launch batch is filled while the card works on the other. */
constexpr int LAUNCH_BATCHES = 2;

class StreamSet
{
  public:
    struct StagingBuffer {
        PinnedBuffer transient; /* data that only one launch needs */
        PinnedBuffer resident;  /* columns that become resident */
        cudaEvent_t copied = create_event();
    };

    /* Every wait for the card goes through this, so that a hung one is noticed. */
    void wait_for(cudaStream_t stream);
    /* Waits for both streams. For destructors that free buffers which the card may be using. */
    void quiesce() noexcept;

    /* Copies through a pinned buffer, and waits for the compute stream. */
    void upload(void *into, const void *from, size_t size);

    /* Waits for the compute stream. The copy lasts until the next call. */
    template <typename T> T *download(const T *from, size_t count)
    {
        return static_cast<T *>(download_bytes(from, count * sizeof(T)));
    }

    cudaStream_t compute = create_stream();
    cudaStream_t copy = create_stream();
    cudaEvent_t kernel_started = create_event(true);
    cudaEvent_t kernel_ended = create_event(true);
    StagingBuffer staging_buffers[LAUNCH_BATCHES];
    PinnedBuffer setup;  /* the program */
    PinnedBuffer status; /* on its way to a launch */
    PinnedBuffer transfer;
    std::atomic<int64_t> waiting_since_ms{0};

  private:
    void *download_bytes(const void *from, size_t size);
};

class StreamSetLease
{
  public:
    StreamSetLease();
    StreamSetLease(const StreamSetLease &) = delete;
    StreamSetLease &operator=(const StreamSetLease &) = delete;
    ~StreamSetLease();

    StreamSet &operator*() const
    {
        return *streams_;
    }

  private:
    StreamSet *streams_;
};

/* The longest wait for the card that is now in progress, or 0. */
int64_t longest_wait_ms();

#endif
