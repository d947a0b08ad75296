/* The GPU (the card), and RAII buffers of device memory and of pinned host memory. */
#ifndef SERVICE_CARD_H
#define SERVICE_CARD_H

#include <atomic>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>

#include <cuda_runtime.h>

#include "service/errors.h"

void check_cuda(cudaError_t error, const char *doing);

/* Sends the reason to the supervisor, and exits. */
[[noreturn]] void end_process(const char *reason);

/* Whatever lies in a buffer starts at a multiple of this. */
constexpr size_t DEVICE_ALIGNMENT = 64;

constexpr size_t aligned_size(size_t size)
{
    return (size + DEVICE_ALIGNMENT - 1) / DEVICE_ALIGNMENT * DEVICE_ALIGNMENT;
}

struct Card {
    std::string name;
    int capability = 0; /* 90 for 9.0 */
    int processors = 0;
    size_t shared_bytes_per_block = 0;
    int64_t memory_total = 0;
    int64_t default_memory_limit = 0;
    std::atomic<int64_t> memory_limit{0};
    std::atomic<int64_t> memory_used{0};
    /* Gives up some memory that no job needs; false if there is none. */
    std::function<bool()> release_memory;
};

extern Card card;

/* Throws a CardError that says what is wrong and how to fix it. */
void open_card();
void set_memory_limit(int64_t bytes); /* negative for the default */

/* A stream is never destroyed, since buffers are freed on the stream that allocated them. */
cudaStream_t create_stream();
cudaEvent_t create_event(bool is_timed = false);

/* Usable on its stream at once. Work on other streams must have ended before it is destroyed. */
class DeviceBuffer
{
  public:
    DeviceBuffer() = default;
    DeviceBuffer(size_t size, cudaStream_t stream);
    /* Unlike the constructor, it evicts no resident column, and is empty if there is no room. */
    static DeviceBuffer if_room(size_t size, cudaStream_t stream);

    DeviceBuffer(DeviceBuffer &&other) noexcept;
    DeviceBuffer &operator=(DeviceBuffer &&other) noexcept;
    ~DeviceBuffer();

    template <typename T = uint8_t> T *as() const
    {
        return static_cast<T *>(data_);
    }
    size_t size() const
    {
        return size_;
    }

  private:
    void *data_ = nullptr;
    size_t size_ = 0;
    cudaStream_t stream_ = nullptr;
};

/* Page-locked host memory that is filled from the front. Growing moves it. */
class PinnedBuffer
{
  public:
    PinnedBuffer() = default;
    PinnedBuffer(const PinnedBuffer &) = delete;
    PinnedBuffer &operator=(const PinnedBuffer &) = delete;
    ~PinnedBuffer();

    /* These return the offset of the new bytes. */
    size_t extend(size_t size);
    size_t append(const void *data, size_t size);

    void clear()
    {
        size_ = 0;
    }
    void shrink_to(size_t capacity); /* also clears */

    template <typename T = uint8_t> T *at(size_t offset) const
    {
        return reinterpret_cast<T *>(data_ + offset);
    }
    size_t size() const
    {
        return size_;
    }

  private:
    uint8_t *data_ = nullptr;
    size_t size_ = 0;
    size_t capacity_ = 0;
};

/* These only queue their work. */
void copy_to_device(void *into, const void *from, size_t size, cudaStream_t stream);
void copy_to_host(void *into, const void *from, size_t size, cudaStream_t stream);
void copy_on_device(void *into, const void *from, size_t size, cudaStream_t stream);
DeviceBuffer zeroed_buffer(size_t size, cudaStream_t stream);

#endif
