/* The emulated card: its heap, and streams that run their work as late as CUDA allows. */
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include <csignal>

#include "emulator.h"

using namespace emulator;

constexpr size_t MEMORY_BYTES = (size_t)2 << 30;
constexpr int PROCESSORS = 2;
constexpr size_t SHARED_BYTES_PER_PROCESSOR = 100 << 10;
constexpr size_t MAX_RESIDENT_BLOCKS = 2;
constexpr size_t ALLOCATION_ALIGNMENT = 256;
constexpr std::chrono::milliseconds SLOW_KERNEL_TIME(300);

struct EmulatedStream {
    std::deque<std::function<void()>> queue;
    uint64_t done = 0;
};

struct EmulatedEvent {
    EmulatedStream *stream = nullptr;
    uint64_t position = 0;
    bool is_timed = false;
    std::chrono::steady_clock::time_point reached_at;
};

/* Sizes by address. */
using Heap = std::map<const char *, size_t>;

/* The card does one thing at a time. */
static std::mutex mutex;
static std::deque<EmulatedStream> streams;
static std::deque<EmulatedEvent> events;
static Heap device_heap, pinned_heap;
static size_t device_bytes;
static size_t allowed_shared_bytes = 48 << 10;
static cudaError_t sticky_error;

static void expect_in(const Heap &heap, const void *data, size_t size, const char *complaint)
{
    const char *start = static_cast<const char *>(data);
    auto after = heap.upper_bound(start);

    if (after == heap.begin() || start + size > std::prev(after)->first + std::prev(after)->second)
        fail(complaint);
}

void emulator::expect_on_device(const void *data, size_t size)
{
    expect_in(device_heap, data, size, "an address is not in the device's memory");
}

static void expect_on_side(bool device, const void *data, size_t size)
{
    if (device)
        expect_on_device(data, size);
    else
        expect_in(pinned_heap, data, size, "a copy's host side is not in pinned memory");
}

static void run_until(EmulatedStream &stream, uint64_t position)
{
    for (; stream.done < position; stream.done++) {
        stream.queue.front()();
        stream.queue.pop_front();
    }
}

static void run_all(EmulatedStream &stream)
{
    run_until(stream, stream.done + stream.queue.size());
}

cudaError_t emulator::queue_work(cudaStream_t stream, std::function<void()> work)
{
    std::lock_guard lock(mutex);

    stream->queue.push_back(std::move(work));
    return sticky_error;
}

cudaError_t emulator::queue_kernel(const cudaLaunchConfig_t &config, std::function<void()> thread)
{
    if (config.gridDim.x == 0 || config.dynamicSmemBytes > allowed_shared_bytes)
        return cudaErrorInvalidValue;
    if (has_fault("no-kernels"))
        return cudaSuccess;
    if (has_fault("failed-launch"))
        return cudaErrorLaunchOutOfResources;
    return queue_work(config.stream, [config, thread = std::move(thread)] {
        if (has_fault("kill"))
            raise(SIGKILL);
        while (has_fault("hang"))
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
        if (has_fault("slow"))
            std::this_thread::sleep_for(SLOW_KERNEL_TIME);
        if (has_fault("illegal-address"))
            sticky_error = cudaErrorIllegalAddress;
        else
            run_kernel(config, thread);
    });
}

cudaError_t emulator::allow_shared_bytes(int bytes)
{
    allowed_shared_bytes = bytes;
    return allowed_shared_bytes <= SHARED_BYTES_PER_BLOCK ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t emulator::count_resident_blocks(int *blocks, size_t shared_bytes)
{
    *blocks = std::min(MAX_RESIDENT_BLOCKS, SHARED_BYTES_PER_PROCESSOR / (shared_bytes + 1));
    return cudaSuccess;
}

const char *cudaGetErrorString(cudaError_t error)
{
    return error == cudaErrorLaunchOutOfResources ? "emulated failure to launch"
           : error == cudaErrorIllegalAddress     ? "emulated illegal address"
                                                  : "emulated error";
}

cudaError_t cudaGetLastError()
{
    return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int *version)
{
    *version = has_fault("no-driver") ? 0 : has_fault("old-driver") ? 11040 : CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count)
{
    *count = 1;
    return has_fault("old-driver") ? cudaErrorInsufficientDriver
           : has_fault("no-card")  ? cudaErrorNoDevice
                                   : cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int)
{
    *properties = {"emulated", 7, has_fault("old-card") ? 0 : 5,
                   PROCESSORS, 1, SHARED_BYTES_PER_BLOCK};
    return cudaSuccess;
}

cudaError_t cudaSetDeviceFlags(unsigned)
{
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total)
{
    *free = *total = MEMORY_BYTES;
    return cudaSuccess;
}

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t *, int)
{
    return cudaSuccess;
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void *)
{
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned)
{
    std::lock_guard lock(mutex);

    *stream = &streams.emplace_back();
    return sticky_error;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    std::lock_guard lock(mutex);

    run_all(*stream);
    return sticky_error;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    std::lock_guard lock(mutex);

    *event = &events.emplace_back();
    (*event)->is_timed = !(flags & cudaEventDisableTiming);
    return sticky_error;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    std::lock_guard lock(mutex);

    if (event->is_timed)
        stream->queue.emplace_back(
            [event] { event->reached_at = std::chrono::steady_clock::now(); });
    event->stream = stream;
    event->position = stream->done + stream->queue.size();
    return sticky_error;
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end)
{
    std::lock_guard lock(mutex);

    for (cudaEvent_t event : {start, end}) {
        if (!event->is_timed || !event->stream || event->stream->done < event->position)
            fail("an event is not timed, or has not been reached");
    }
    *milliseconds =
        std::chrono::duration<float, std::milli>(end->reached_at - start->reached_at).count();
    return sticky_error;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned)
{
    return queue_work(stream,
                      [recorded = *event] { run_until(*recorded.stream, recorded.position); });
}

static cudaError_t allocate(Heap &heap, void **data, size_t size)
{
    if (posix_memalign(data, ALLOCATION_ALIGNMENT, size) != 0)
        return cudaErrorMemoryAllocation;
    memset(*data, GARBAGE_BYTE, size);
    heap[static_cast<const char *>(*data)] = size;
    return sticky_error;
}

static size_t release(Heap &heap, void *data)
{
    auto block = heap.extract(static_cast<const char *>(data));

    if (!block)
        fail("freed what was not allocated");
    memset(data, GARBAGE_BYTE, block.mapped());
    free(data);
    return block.mapped();
}

cudaError_t cudaMallocAsync(void **data, size_t size, cudaStream_t)
{
    bool refused = has_fault("out-of-memory");
    std::lock_guard lock(mutex);

    if (refused || size > MEMORY_BYTES - device_bytes)
        return cudaErrorMemoryAllocation;
    device_bytes += size;
    return allocate(device_heap, data, size);
}

cudaError_t cudaFreeAsync(void *data, cudaStream_t stream)
{
    std::lock_guard lock(mutex);

    stream->queue.emplace_back([data] { device_bytes -= release(device_heap, data); });
    if (stream->queue.size() == 1)
        run_all(*stream);
    return sticky_error;
}

cudaError_t cudaMallocHost(void **data, size_t size)
{
    std::lock_guard lock(mutex);

    return allocate(pinned_heap, data, size);
}

cudaError_t cudaFreeHost(void *data)
{
    std::lock_guard lock(mutex);

    release(pinned_heap, data);
    return sticky_error;
}

cudaError_t cudaMemsetAsync(void *data, int byte, size_t size, cudaStream_t stream)
{
    return queue_work(stream, [=] {
        expect_on_device(data, size);
        memset(data, byte, size);
    });
}

cudaError_t cudaMemcpyAsync(void *into, const void *from, size_t size, cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    return queue_work(stream, [=] {
        expect_on_side(kind != cudaMemcpyDeviceToHost, into, size);
        expect_on_side(kind != cudaMemcpyHostToDevice, from, size);
        memcpy(into, from, size);
    });
}
