/* The pool of stream sets, and the timing of waits for the card, which reveals a hung GPU. */
#include "service/stream_set.h"

#include <algorithm>
#include <chrono>
#include <memory>
#include <mutex>
#include <vector>

/*
 * Only this many idle stream sets keep large pinned buffers. All keep small ones, since freeing
 * pinned memory waits for the whole card, and so for other queries.
 */
constexpr size_t MAX_CACHED_STREAM_SETS = 4;
constexpr size_t MAX_CACHED_BYTES = 16 << 20;
constexpr size_t SMALL_BYTES = 1 << 20;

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

void StreamSet::upload(void *into, const void *from, size_t size)
{
    for (size_t done = 0, step; done < size; done += step) {
        step = std::min(size - done, SMALL_BYTES);
        transfer.clear();
        transfer.append(static_cast<const uint8_t *>(from) + done, step);
        copy_to_device(static_cast<uint8_t *>(into) + done, transfer.at(0), step, compute);
        wait_for(compute);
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
    size_t kept = idle.size() < MAX_CACHED_STREAM_SETS ? MAX_CACHED_BYTES : SMALL_BYTES;

    lock.unlock();
    for (StreamSet::StagingBuffer &staging_buffer : streams_->staging_buffers) {
        staging_buffer.transient.shrink_to(kept);
        staging_buffer.resident.shrink_to(kept);
    }
    streams_->setup.shrink_to(kept);
    streams_->transfer.shrink_to(kept);
    lock.lock();
    /* The next job takes the last one, so those that kept their buffers go there. */
    idle.insert(kept > SMALL_BYTES ? idle.end() : idle.begin(), streams_);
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
