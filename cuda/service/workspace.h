/* A job's streams and pinned memory. They are slow to make, so jobs borrow them. */
#ifndef SERVICE_WORKSPACE_H
#define SERVICE_WORKSPACE_H

#include "service/card.h"

/* One launch_batch is filled while the card works on the other. */
constexpr int LAUNCH_BATCHES = 2;

class StreamSet
{
  public:
    struct StagingBuffer {
        PinnedBuffer passing; /* for one launch */
        PinnedBuffer staying; /* columns that become resident */
        cudaEvent_t copied = create_event();
    };

    /* Every wait for the card goes through this, so that a hung one is noticed. */
    void wait_for(cudaStream_t stream);
    /* Before buffers that the card may be using are freed, in a destructor. */
    void quiesce() noexcept;

    /* Waits for the compute stream. The copy lasts until the next call. */
    template <typename T> T *download(const T *from, size_t count)
    {
        return static_cast<T *>(download_bytes(from, count * sizeof(T)));
    }

    cudaStream_t compute = create_stream();
    cudaStream_t copy = create_stream();
    StagingBuffer staging_buffers[LAUNCH_BATCHES];
    PinnedBuffer setup;  /* the program */
    PinnedBuffer status; /* on its way to a launch */
    PinnedBuffer transfer;
    std::atomic<int64_t> waiting_since_ms{0};

  private:
    void *download_bytes(const void *from, size_t size);
};

class WorkspaceLease
{
  public:
    WorkspaceLease();
    WorkspaceLease(const WorkspaceLease &) = delete;
    WorkspaceLease &operator=(const WorkspaceLease &) = delete;
    ~WorkspaceLease();

    StreamSet &operator*() const
    {
        return *workspace_;
    }

  private:
    StreamSet *workspace_;
};

int64_t longest_wait_ms();

#endif
