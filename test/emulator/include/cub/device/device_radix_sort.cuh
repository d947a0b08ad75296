/* The emulator's stand-in for CUB's stable radix sort. */
#ifndef EMULATOR_DEVICE_RADIX_SORT_CUH
#define EMULATOR_DEVICE_RADIX_SORT_CUH

#include <algorithm>
#include <numeric>
#include <vector>

#include <cuda_runtime.h>

namespace cub
{
struct DeviceRadixSort {
    static cudaError_t SortPairs(void *scratch, size_t &scratch_bytes, const uint64_t *keys,
                                 uint64_t *sorted_keys, const uint32_t *values,
                                 uint32_t *sorted_values, uint32_t count, int first_bit,
                                 int stop_bit, cudaStream_t stream)
    {
        size_t needed = count * (sizeof *keys + sizeof *values);
        uint64_t bits = (~0ULL << first_bit) & (~0ULL >> (64 - stop_bit));

        if (!scratch) {
            scratch_bytes = needed;
            return cudaSuccess;
        }
        return emulator::queue_work(stream, [=] {
            std::vector<uint32_t> order(count);

            emulator::expect_on_device(scratch, needed);
            emulator::expect_on_device(sorted_keys, count * sizeof *keys);
            emulator::expect_on_device(sorted_values, count * sizeof *values);
            std::iota(order.begin(), order.end(), 0);
            std::stable_sort(order.begin(), order.end(), [=](uint32_t left, uint32_t right) {
                return (keys[left] & bits) < (keys[right] & bits);
            });
            for (uint32_t i = 0; i < count; i++) {
                sorted_keys[i] = keys[order[i]];
                sorted_values[i] = values[order[i]];
            }
        });
    }
};
} // namespace cub

#endif
