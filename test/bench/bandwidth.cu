/*
 * Prints the first card's memory bandwidth in GB/s: the ceiling for a scan of resident columns.
 * It times a copy within the card, which reads and writes each byte once.
 */
#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include <cuda_runtime.h>

constexpr size_t COPY_BYTES = size_t{512} << 20; /* far larger than any card's caches */
constexpr int RUNS = 10;

static void check(cudaError_t status)
{
    if (status != cudaSuccess) {
        fprintf(stderr, "bandwidth: %s\n", cudaGetErrorString(status));
        exit(EXIT_FAILURE);
    }
}

int main()
{
    char *memory;
    cudaEvent_t start, stop;
    check(cudaMalloc(&memory, 2 * COPY_BYTES));
    check(cudaEventCreate(&start));
    check(cudaEventCreate(&stop));

    double best = 0;
    for (int run = 0; run < RUNS; run++) {
        float milliseconds;
        check(cudaEventRecord(start));
        check(cudaMemcpyAsync(memory, memory + COPY_BYTES, COPY_BYTES, cudaMemcpyDeviceToDevice));
        check(cudaEventRecord(stop));
        check(cudaEventSynchronize(stop));
        check(cudaEventElapsedTime(&milliseconds, start, stop));
        best = std::max(best, 2.0 * COPY_BYTES / milliseconds / 1e6);
    }
    printf("%.1f\n", best);
    return EXIT_SUCCESS;
}
