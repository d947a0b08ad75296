/* Storage for interned strings, and the resizing of a HashIndex, which groups use too. */
#include "service/tables.h"

constexpr uint64_t FIRST_STRINGS = 256;
constexpr uint64_t FIRST_STRING_BYTES = 8192;
constexpr uint64_t SLOTS_FOR_A_KEY = 2;
constexpr uint64_t MAX_CAPACITY = 1 << 30;
/* Up to here a launch costs more than memory does, and tables grow fourfold. */
constexpr uint64_t SMALL_CAPACITY = 1 << 22;

uint64_t grown_capacity(uint64_t capacity)
{
    if (capacity >= MAX_CAPACITY)
        throw OutOfDeviceMemory();
    return capacity * (capacity < SMALL_CAPACITY ? 4 : 2);
}

void resize_index(HashIndex &index, DeviceBuffer &slots, uint64_t capacity, cudaStream_t stream)
{
    DeviceBuffer more = zeroed_buffer(capacity * SLOTS_FOR_A_KEY * sizeof(Counter), stream);
    HashIndex resized = {more.as<Counter>(), (uint32_t)(capacity * SLOTS_FOR_A_KEY - 1),
                         (uint32_t)capacity, index.stable_count};

    if (index.slots)
        check_cuda(launch_rehash(index, resized, stream), "growing a table");
    index = resized;
    slots = std::move(more);
}

void enlarge(DeviceBuffer &buffer, size_t size, cudaStream_t stream)
{
    DeviceBuffer larger(size, stream);

    copy_on_device(larger.as(), buffer.as(), buffer.size(), stream);
    buffer = std::move(larger);
}

void StringStore::resize_places(uint64_t capacity)
{
    resize_index(view_.index, slots_, capacity, streams_.compute);
    enlarge(places_, capacity * sizeof(StringPlace), streams_.compute);
    view_.places = places_.as<StringPlace>();
}

void StringStore::resize_bytes(uint64_t capacity)
{
    enlarge(bytes_, capacity, streams_.compute);
    view_.bytes = bytes_.as();
    view_.byte_capacity = capacity;
}

void StringStore::create()
{
    resize_places(FIRST_STRINGS);
    resize_bytes(FIRST_STRING_BYTES);
}

bool StringStore::grow_if_full(ScanStatus &status)
{
    bool was_full =
        status.strings > view_.index.capacity || status.string_bytes > view_.byte_capacity;
    if (status.strings > view_.index.capacity) {
        status.strings = view_.index.capacity;
        resize_places(grown_capacity(status.strings));
    } else if (was_full) {
        /* A refused string empties its slot, which may cut a probe sequence. Rehashing mends that.
         */
        resize_index(view_.index, slots_, view_.index.capacity, streams_.compute);
    }
    if (status.string_bytes > view_.byte_capacity) {
        status.string_bytes = view_.byte_capacity;
        resize_bytes(grown_capacity(status.string_bytes));
    }
    view_.index.stable_count = status.strings;
    return was_full;
}
