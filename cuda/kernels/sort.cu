/* CUB's radix sort, in a file of its own because it is slow to compile. */
#include <cub/device/device_radix_sort.cuh>

#include "kernels/launch.h"

cudaError_t launch_sort_pairs(void *scratch, size_t &scratch_bytes, SortPairs from, SortPairs into,
                              uint32_t count, int first_bit, int stop_bit, cudaStream_t stream)
{
    return cub::DeviceRadixSort::SortPairs(scratch, scratch_bytes, from.keys, into.keys,
                                           from.numbers, into.numbers, count, first_bit, stop_bit,
                                           stream);
}
