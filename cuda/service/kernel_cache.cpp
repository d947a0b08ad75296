/*
 * An LRU cache of kernels, keyed by their source, with one thread that compiles. That thread takes
 * the most recently wanted kernel first. Failures are cached too, so that they are not repeated.
 */
#include "service/kernel_cache.h"

#include <algorithm>
#include <condition_variable>
#include <cstdio>
#include <list>
#include <mutex>
#include <system_error>
#include <thread>

#include "service/compiler.h"
#include "service/kernel_source.h"

constexpr ptrdiff_t MAX_KERNELS = 256;
constexpr ptrdiff_t MAX_QUEUED_KERNELS = 16;
/*
 * CUDA's default stack for a thread. For more, the driver would take memory for every thread that
 * the card can hold, outside split_exec.device_memory.
 */
constexpr size_t MAX_LOCAL_BYTES = 1024;

/* The interpreter can still run, so this is no CardError. A broken card fails its next job. */
static void check_loading(cudaError_t error)
{
    if (error == cudaSuccess)
        return;
    (void)cudaGetLastError();
    throw CompileError(std::string("could not load it: ") + cudaGetErrorString(error));
}

LoadedKernel::LoadedKernel(const std::string &body, const Forms &forms)
    : memo_bytes_(::memo_bytes(forms))
{
    std::string image = compile_source(complete_source(body, forms), card.capability).image;
    cudaLibrary_t library = nullptr;
    cudaFuncAttributes attributes = {};

    check_loading(
        cudaLibraryLoadData(&library, image.data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
    library_.reset(library);
    check_loading(cudaLibraryGetKernel(&kernel_, library, KERNEL_NAME));
    /* Loading is lazy. These make it happen here, and not in a job's first launch. */
    check_loading(cudaFuncGetAttributes(&attributes, function()));
    check_loading(cudaFuncSetAttribute(function(), cudaFuncAttributeMaxDynamicSharedMemorySize,
                                       (int)card.shared_bytes_per_block));
    if (attributes.localSizeBytes > MAX_LOCAL_BYTES)
        throw CompileError("the pipeline has too many values at once for a thread's registers");
}

void LoadedKernel::Unload::operator()(cudaLibrary_t library) const
{
    if (cudaLibraryUnload(library) != cudaSuccess)
        (void)cudaGetLastError();
}

namespace
{
struct Entry {
    bool serves(const std::string &wanted_body, const Forms &wanted) const;
    int rank() const;

    std::string body;
    Forms forms;
    bool is_queued = true;
    KernelLookup outcome = {INTERPRETED_WHILE_COMPILING, nullptr};
};

class KernelCache
{
  public:
    KernelLookup find(const std::string &body, const Forms &forms, bool worth_compiling,
                      std::chrono::milliseconds patience);

  private:
    using Entries = std::list<Entry>;

    Entries::iterator best_entry(const std::string &body, const Forms &forms);
    void queue(const std::string &body, const Forms &forms);
    Entries evict(bool queued, ptrdiff_t limit);
    KernelLookup compile(const Entry &entry);
    void run_compiler();

    std::mutex mutex_;
    std::condition_variable changed_;
    Entries entries_; /* the most recently used first */
    bool has_compiler_ = false;
    bool logged_missing_ = false;
};
} // namespace

/* A kernel that failed says nothing of a narrower one. */
bool Entry::serves(const std::string &wanted_body, const Forms &wanted) const
{
    auto covers = [&](Form own, Form needed) {
        return outcome.use == INTERPRETED_AFTER_FAILURE ? own == needed : (needed & ~own) == 0;
    };

    return std::equal(forms.begin(), forms.end(), wanted.begin(), wanted.end(), covers) &&
           body == wanted_body;
}

/* The lowest is the best: ready, and with the fewest flags. */
int Entry::rank() const
{
    int flags = 0;

    for (Form form : forms)
        flags += __builtin_popcount(form);
    return outcome.kernel ? flags : INT32_MAX - (outcome.use == INTERPRETED_WHILE_COMPILING);
}

KernelCache::Entries::iterator KernelCache::best_entry(const std::string &body, const Forms &forms)
{
    auto best = entries_.end();

    for (auto entry = entries_.begin(); entry != entries_.end(); entry++) {
        if (entry->serves(body, forms) && (best == entries_.end() || entry->rank() < best->rank()))
            best = entry;
    }
    return best;
}

/* Takes out the entries past the first `limit` that are queued, or that are not. */
KernelCache::Entries KernelCache::evict(bool queued, ptrdiff_t limit)
{
    Entries evicted;

    for (auto next = entries_.begin(); next != entries_.end();) {
        auto entry = next++;

        if (entry->is_queued == queued && --limit < 0)
            evicted.splice(evicted.end(), entries_, entry);
    }
    return evicted;
}

void KernelCache::queue(const std::string &body, const Forms &forms)
{
    if (!has_compiler_)
        std::thread([this] { run_compiler(); }).detach();
    has_compiler_ = true;
    entries_.push_front({body, forms});
    evict(true, MAX_QUEUED_KERNELS);
    changed_.notify_all();
}

/* The service's standard error is the server's log. */
KernelLookup KernelCache::compile(const Entry &entry)
{
    try {
        return {RAN_GENERATED, std::make_shared<LoadedKernel>(entry.body, entry.forms)};
    } catch (const CompilerMissing &error) {
        if (!std::exchange(logged_missing_, true))
            fprintf(stderr, "split_exec's GPU service generates no kernels: %s\n", error.what());
        return {INTERPRETED_WITHOUT_NVRTC, nullptr};
    } catch (const std::exception &error) {
        fprintf(stderr, "split_exec's GPU service could not generate a kernel: %s\n", error.what());
        return {INTERPRETED_AFTER_FAILURE, nullptr};
    }
}

/* Only this thread evicts entries that are not queued, so the one that it compiles stays. */
void KernelCache::run_compiler()
{
    std::unique_lock lock(mutex_);

    for (;;) {
        auto entry = std::find_if(entries_.begin(), entries_.end(),
                                  [](const Entry &each) { return each.is_queued; });

        if (entry == entries_.end()) {
            changed_.wait(lock);
            continue;
        }
        entry->is_queued = false;
        lock.unlock();

        KernelLookup outcome = compile(*entry);

        lock.lock();
        entry->outcome = std::move(outcome);

        Entries evicted = evict(false, MAX_KERNELS);

        changed_.notify_all();
        /* Unloading may wait for the card. */
        lock.unlock();
        evicted.clear();
        lock.lock();
    }
}

KernelLookup KernelCache::find(const std::string &body, const Forms &forms, bool worth_compiling,
                               std::chrono::milliseconds patience)
{
    auto deadline = std::chrono::steady_clock::now() + patience;
    std::unique_lock lock(mutex_);
    auto entry = best_entry(body, forms);

    if (entry != entries_.end())
        entries_.splice(entries_.begin(), entries_, entry);
    else if (worth_compiling)
        queue(body, forms);
    else
        return {INTERPRETED_FEW_ROWS, nullptr};

    KernelLookup outcome = entries_.front().outcome;

    while (outcome.use == INTERPRETED_WHILE_COMPILING && patience.count() &&
           changed_.wait_until(lock, deadline) != std::cv_status::timeout &&
           (entry = best_entry(body, forms)) != entries_.end())
        outcome = entry->outcome;
    return outcome;
}

KernelLookup find_kernel(const std::string &body, const Forms &forms, bool worth_compiling,
                         std::chrono::milliseconds patience)
{
    /* Never destroyed: its thread runs until the process ends. */
    static KernelCache &cache = *new KernelCache;

    try {
        return cache.find(body, forms, worth_compiling, patience);
    } catch (const std::system_error &) {
        /* No thread could start. The next job tries again. */
        return {INTERPRETED_AFTER_FAILURE, nullptr};
    }
}
