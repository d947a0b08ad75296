/* Opening the GPU, and allocating from CUDA's stream-ordered memory pool within our own limit. */
#include "service/card.h"

#include <algorithm>
#include <cstring>

#include <unistd.h>

#include "kernels/launch.h"
#include "service/wire.h"

constexpr int MIN_COMPUTE_CAPABILITY = 75;
constexpr int DEFAULT_MEMORY_PERCENT = 80;
constexpr size_t MIN_PINNED_BYTES = 256 << 10;

Card card;

void check_cuda(cudaError_t error, const char *doing)
{
    if (error != cudaSuccess)
        throw CardError(std::string("the GPU failed while ") + doing + ": " +
                        cudaGetErrorString(error));
}

void end_process(const char *reason)
{
    send_reply(STDIN_FILENO, REPLY_BROKEN, {}, reason);
    _exit(EXIT_FAILURE);
}

/* CUB would take a thread's last error for its own, so one that is handled is cleared. */
static bool ran_out_of_memory(cudaError_t error)
{
    if (error == cudaErrorMemoryAllocation)
        (void)cudaGetLastError();
    else
        check_cuda(error, "allocating memory");
    return error != cudaSuccess;
}

static std::string cuda_version(int number)
{
    return std::to_string(number / 1000) + "." + std::to_string(number % 1000 / 10);
}

static void find_card()
{
    int driver = 0;
    int cards = 0;

    check_cuda(cudaDriverGetVersion(&driver), "asking for the driver's version");
    if (driver == 0)
        throw CardError("no NVIDIA driver was found: install one, or set "
                        "split_exec.device_service to '' on a machine without a GPU");

    cudaError_t error = cudaGetDeviceCount(&cards);

    if (error == cudaErrorInsufficientDriver)
        throw CardError("the NVIDIA driver is for CUDA " + cuda_version(driver) +
                        " and the service needs " + cuda_version(CUDART_VERSION) +
                        ": upgrade the driver, or build with an older toolkit");
    if (error == cudaErrorNoDevice || (error == cudaSuccess && cards == 0))
        throw CardError("the NVIDIA driver shows no GPU: check CUDA_VISIBLE_DEVICES, and that "
                        "the server's user may open /dev/nvidia*");
    if (error != cudaSuccess)
        throw CardError(std::string("the NVIDIA driver did not start (") +
                        cudaGetErrorString(error) + "): check it with nvidia-smi");
}

void open_card()
{
    cudaDeviceProp properties = {};
    size_t free = 0;
    size_t total = 0;

    find_card();
    check_cuda(cudaGetDeviceProperties(&properties, 0), "describing itself");
    card.name = properties.name;
    card.capability = properties.major * 10 + properties.minor;
    if (card.capability < MIN_COMPUTE_CAPABILITY)
        throw CardError(card.name + " has compute capability " + std::to_string(properties.major) +
                        "." + std::to_string(properties.minor) +
                        ": choose a card of 7.5 or more with CUDA_VISIBLE_DEVICES");
    if (!properties.memoryPoolsSupported)
        throw CardError(card.name + " offers no memory pools: on a virtual GPU, turn on unified "
                                    "memory");
    /* A thread that spun while it waited would take a core from the queries' CPU threads. */
    check_cuda(cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync), "starting");
    check_cuda(cudaMemGetInfo(&free, &total), "starting");
    check_cuda(allow_scan_shared_bytes((int)properties.sharedMemPerBlockOptin), "loading kernels");
    card.processors = properties.multiProcessorCount;
    card.shared_bytes_per_block = properties.sharedMemPerBlockOptin;
    card.memory_total = (int64_t)total;
    card.default_memory_limit = (int64_t)(free / 100 * DEFAULT_MEMORY_PERCENT);
}

void set_memory_limit(int64_t bytes)
{
    int64_t limit = bytes < 0 ? card.default_memory_limit : std::min(bytes, card.memory_total);
    uint64_t kept_when_free = limit;
    cudaMemPool_t pool = nullptr;

    if (card.memory_limit.exchange(limit) == limit)
        return;
    check_cuda(cudaDeviceGetDefaultMemPool(&pool, 0), "setting its memory limit");
    check_cuda(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept_when_free),
               "setting its memory limit");
}

cudaStream_t create_stream()
{
    cudaStream_t stream = nullptr;

    check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
    return stream;
}

cudaEvent_t create_event(bool is_timed)
{
    cudaEvent_t event = nullptr;

    check_cuda(
        cudaEventCreateWithFlags(&event, is_timed ? cudaEventDefault : cudaEventDisableTiming),
        "creating an event");
    return event;
}

static bool count_against_limit(int64_t size)
{
    for (int64_t used = card.memory_used; size <= card.memory_limit - used;) {
        if (card.memory_used.compare_exchange_weak(used, used + size))
            return true;
    }
    return false;
}

DeviceBuffer DeviceBuffer::if_room(size_t size, cudaStream_t stream)
{
    DeviceBuffer buffer;
    void *data = nullptr;

    size = aligned_size(std::max<size_t>(size, 1));
    if (!count_against_limit((int64_t)size))
        return buffer;
    if (ran_out_of_memory(cudaMallocAsync(&data, size, stream))) {
        card.memory_used -= (int64_t)size;
        return buffer;
    }
    buffer.data_ = data;
    buffer.size_ = size;
    buffer.stream_ = stream;
    return buffer;
}

DeviceBuffer::DeviceBuffer(size_t size, cudaStream_t stream)
{
    while (!(*this = if_room(size, stream)).data_) {
        if (size > (size_t)card.memory_limit || !card.release_memory())
            throw OutOfDeviceMemory();
    }
}

DeviceBuffer::DeviceBuffer(DeviceBuffer &&other) noexcept
{
    *this = std::move(other);
}

DeviceBuffer &DeviceBuffer::operator=(DeviceBuffer &&other) noexcept
{
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(stream_, other.stream_);
    return *this;
}

static void check_freed(cudaError_t error)
{
    if (error != cudaSuccess)
        end_process(cudaGetErrorString(error));
}

DeviceBuffer::~DeviceBuffer()
{
    if (data_)
        check_freed(cudaFreeAsync(data_, stream_));
    card.memory_used -= (int64_t)size_;
}

PinnedBuffer::~PinnedBuffer()
{
    shrink_to(0);
}

void PinnedBuffer::shrink_to(size_t capacity)
{
    size_ = 0;
    if (capacity_ <= capacity)
        return;
    check_freed(cudaFreeHost(data_));
    data_ = nullptr;
    capacity_ = 0;
}

size_t PinnedBuffer::extend(size_t size)
{
    size_t offset = size_;
    size_t needed = offset + aligned_size(size);

    if (needed > capacity_ || !data_) {
        size_t capacity = std::max({needed, 2 * capacity_, MIN_PINNED_BYTES});
        void *data = nullptr;

        if (ran_out_of_memory(cudaMallocHost(&data, capacity)))
            throw JobError("the GPU service could not lock memory for its copies");
        if (data_)
            memcpy(data, data_, offset);
        shrink_to(0);
        data_ = static_cast<uint8_t *>(data);
        capacity_ = capacity;
    }
    size_ = needed;
    return offset;
}

size_t PinnedBuffer::append(const void *data, size_t size)
{
    size_t offset = extend(size);

    if (size)
        memcpy(at(offset), data, size);
    return offset;
}

static void copy(void *into, const void *from, size_t size, cudaMemcpyKind kind,
                 cudaStream_t stream)
{
    if (size)
        check_cuda(cudaMemcpyAsync(into, from, size, kind, stream), "copying");
}

void copy_to_device(void *into, const void *from, size_t size, cudaStream_t stream)
{
    copy(into, from, size, cudaMemcpyHostToDevice, stream);
}

void copy_to_host(void *into, const void *from, size_t size, cudaStream_t stream)
{
    copy(into, from, size, cudaMemcpyDeviceToHost, stream);
}

void copy_on_device(void *into, const void *from, size_t size, cudaStream_t stream)
{
    copy(into, from, size, cudaMemcpyDeviceToDevice, stream);
}

DeviceBuffer zeroed_buffer(size_t size, cudaStream_t stream)
{
    DeviceBuffer buffer(size, stream);

    check_cuda(cudaMemsetAsync(buffer.as(), 0, buffer.size(), stream), "clearing memory");
    return buffer;
}
