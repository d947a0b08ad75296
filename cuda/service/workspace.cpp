/* The pool of workspaces, and the waits for the card that the supervisor watches. */
#include "service/workspace.h"

#include <algorithm>
#include <chrono>
#include <memory>
#include <mutex>
#include <vector>

/* Only this many idle workspaces keep their pinned buffers, and only those up to this size. */
constexpr size_t MAX_CACHED_WORKSPACES = 4;
constexpr size_t MAX_CACHED_BYTES = 16 << 20;

static std::mutex mutex;
/* Never destroyed: CUDA may not be called once the process is exiting. */
static auto &workspaces = *new std::vector<std::unique_ptr<StreamSet>>;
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

WorkspaceLease::WorkspaceLease()
{
    std::unique_lock lock(mutex);

    if (idle.empty()) {
        lock.unlock();

        auto created = std::make_unique<StreamSet>();

        lock.lock();
        idle.reserve(workspaces.size() + 1);
        idle.push_back(workspaces.emplace_back(std::move(created)).get());
    }
    workspace_ = idle.back();
    idle.pop_back();
}

WorkspaceLease::~WorkspaceLease()
{
    workspace_->quiesce();

    std::unique_lock lock(mutex);
    size_t kept = idle.size() < MAX_CACHED_WORKSPACES ? MAX_CACHED_BYTES : 0;

    lock.unlock();
    for (StreamSet::StagingBuffer &staging_buffer : workspace_->staging_buffers) {
        staging_buffer.passing.shrink_to(kept);
        staging_buffer.staying.shrink_to(kept);
    }
    workspace_->setup.shrink_to(kept);
    workspace_->transfer.shrink_to(kept);
    lock.lock();
    /* The next job takes the last one, which should be cached. */
    idle.insert(kept ? idle.end() : idle.begin(), workspace_);
}

int64_t longest_wait_ms()
{
    std::lock_guard lock(mutex);
    int64_t longest = 0;

    for (const auto &workspace : workspaces) {
        if (int64_t since = workspace->waiting_since_ms)
            longest = std::max(longest, clock_ms() - since);
    }
    return longest;
}
