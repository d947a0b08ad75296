/* The host's entry points to the kernels. Each launch_ function only queues work on a stream. */
#ifndef KERNELS_LAUNCH_H
#define KERNELS_LAUNCH_H

#include <cuda_runtime.h>

#include "kernels/code.h"

#define LAUNCH(kernel, blocks, shared_bytes, stream, ...)                                          \
    [&] {                                                                                          \
        cudaLaunchConfig_t config = {                                                              \
            dim3(blocks), dim3(BLOCK_THREADS), shared_bytes, stream, nullptr, 0};                  \
        return cudaLaunchKernelEx(&config, kernel, __VA_ARGS__);                                   \
    }()

/* Fails if the card cannot run the kernels. */
cudaError_t allow_scan_shared_bytes(int bytes);
cudaError_t count_scan_blocks_per_processor(int *blocks, size_t shared_bytes);
cudaError_t launch_scan(const Scan &scan, unsigned blocks, size_t shared_bytes,
                        cudaStream_t stream);

struct RecordList {
    int64_t *words;
    uint32_t stride;
    uint32_t count;
};

cudaError_t launch_fill_records(RecordList records, const int64_t *model, cudaStream_t stream);
cudaError_t launch_rehash(HashIndex from, HashIndex into, cudaStream_t stream);

/* In these, `order` lists record numbers; NULL stands for the records as they lie. */

/* Copies the leading words of the first into.count records. */
cudaError_t launch_gather(RecordList from, const uint32_t *order, RecordList into,
                          cudaStream_t stream);
/* For each of the first `words` words, sets the bits in which any two records differ. */
cudaError_t launch_find_varying_bits(RecordList records, uint32_t words, Counter *bits,
                                     cudaStream_t stream);

struct SortPairs {
    uint64_t *keys;
    uint32_t *numbers;
};

/* Pairs one word of each record, made unsigned, with the record's number. */
cudaError_t launch_make_pairs(RecordList records, const uint32_t *order, uint32_t word,
                              SortPairs pairs, cudaStream_t stream);

/* A stable sort on a range of the keys' bits. Without `scratch` it only sets `scratch_bytes`. */
cudaError_t launch_sort_pairs(void *scratch, size_t &scratch_bytes, SortPairs from, SortPairs into,
                              uint32_t count, int first_bit, int stop_bit, cudaStream_t stream);

#endif
