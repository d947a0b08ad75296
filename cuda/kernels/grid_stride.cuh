/* Grid-stride loops, for the small kernels that run between scans. */
#ifndef KERNELS_GRID_STRIDE_CUH
#define KERNELS_GRID_STRIDE_CUH

#include "kernels/launch.h"
#include "kernels/tile.cuh"

constexpr uint64_t ITEMS_FOR_A_BLOCK = 16 * BLOCK_THREADS;
constexpr uint64_t MAX_BLOCKS = 8192;

#define FOR_EACH_ITEM(item, count)                                                                 \
    for (uint64_t item = blockIdx.x * BLOCK_THREADS + threadIdx.x; item < (count);                 \
         item += gridDim.x * BLOCK_THREADS)

inline unsigned blocks_for(uint64_t items)
{
    uint64_t blocks = items / ITEMS_FOR_A_BLOCK + 1;

    return (unsigned)(blocks < MAX_BLOCKS ? blocks : MAX_BLOCKS);
}

BOTH_ARMS uint64_t word_count(RecordList records)
{
    return (uint64_t)records.count * records.stride;
}

DEVICE int64_t &word_at(RecordList records, uint64_t number, uint64_t word)
{
    return records.words[number * records.stride + word];
}

#endif
