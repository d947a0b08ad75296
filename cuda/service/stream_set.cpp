/* The pool of stream sets, and the timing of waits for the card, which reveals a hung GPU. */
#include "service/stream_set.h"

#include <algorithm>
#include <chrono>
#include <memory>
#include <mutex>
#include <vector>

/* Only this many idle stream sets keep their pinned buffers, and only those up to this size. */
constexpr size_t MAX_CACHED_STREAM_SETS = 4;
constexpr size_t MAX_CACHED_BYTES = 16 << 20;

static std::mutex mutex;
/* Never destroyed: CUDA may not be called once the process is exiting. */
static auto &stream_sets = *new std::vector<std::unique_ptr<StreamSet>>;
static std::vector<StreamSet *> idle;

static int64_t clock_ms()
{
    auto now = std::chrono::steady_clock::now().time_since_epoch();

    return std::chrono::duration_cast<std::chrono::milliseconds>(now).count();
}

void StreamSet::wait_for(cudaStream_t stream)
{
    waiting_since_ms = clock_ms();

    cudaError_t error = cudaStreamSynchronize(stream);

    waiting_since_ms = 0;
    check_cuda(error, "running a job");
}

void StreamSet::quiesce() noexcept
{
    try {
        wait_for(copy);
        wait_for(compute);
    } catch (const std::exception &error) {
        end_process(error.what());
    }
}

void *StreamSet::download_bytes(const void *from, size_t size)
{
    transfer.clear();
    transfer.extend(size);
    copy_to_host(transfer.at(0), from, size, compute);
    wait_for(compute);
    return transfer.at(0);
}

StreamSetLease::StreamSetLease()
{
    std::unique_lock lock(mutex);

    if (idle.empty()) {
        lock.unlock();

        auto created = std::make_unique<StreamSet>();

        lock.lock();
        idle.reserve(stream_sets.size() + 1);
        idle.push_back(stream_sets.emplace_back(std::move(created)).get());
    }
    streams_ = idle.back();
    idle.pop_back();
}

StreamSetLease::~StreamSetLease()
{
    streams_->quiesce();

    std::unique_lock lock(mutex);
    size_t kept = idle.size() < MAX_CACHED_STREAM_SETS ? MAX_CACHED_BYTES : 0;

    lock.unlock();
    for (StreamSet::StagingBuffer &staging_buffer : streams_->staging_buffers) {
        staging_buffer.transient.shrink_to(kept);
        staging_buffer.resident.shrink_to(kept);
    }
    streams_->setup.shrink_to(kept);
    streams_->transfer.shrink_to(kept);
    lock.lock();
    /* The next job takes the last one, so those that kept their buffers go there. */
    idle.insert(kept ? idle.end() : idle.begin(), streams_);
}

int64_t longest_wait_ms()
{
    std::lock_guard lock(mutex);
    int64_t longest = 0;

    for (const auto &streams : stream_sets) {
        if (int64_t since = streams->waiting_since_ms)
            longest = std::max(longest, clock_ms() - since);
    }
    return longest;
}
