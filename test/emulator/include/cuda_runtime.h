/*
 * The emulator's stand-in for the part of the CUDA runtime that cuda/ uses.
 *
 * It is stricter than a card where that finds mistakes: queued work runs only when it is waited
 * for, new memory holds garbage, and a misused address or warp operation aborts the process.
 */
#ifndef EMULATOR_CUDA_RUNTIME_H
#define EMULATOR_CUDA_RUNTIME_H

#include <cstddef>
#include <cstdint>
#include <functional>

#include "device_functions.h"

#define CUDART_VERSION 13000

enum cudaError_t {
    cudaSuccess,
    cudaErrorInvalidValue,
    cudaErrorMemoryAllocation,
    cudaErrorInsufficientDriver,
    cudaErrorNoDevice,
    cudaErrorLaunchOutOfResources,
    cudaErrorIllegalAddress
};

enum cudaMemcpyKind {
    cudaMemcpyHostToDevice,
    cudaMemcpyDeviceToHost,
    cudaMemcpyDeviceToDevice
};

enum cudaFuncAttribute {
    cudaFuncAttributeMaxDynamicSharedMemorySize
};

enum cudaMemPoolAttr {
    cudaMemPoolAttrReleaseThreshold
};

constexpr unsigned cudaDeviceScheduleBlockingSync = 4;
constexpr unsigned cudaStreamNonBlocking = 1;
constexpr unsigned cudaEventDefault = 0;
constexpr unsigned cudaEventDisableTiming = 2;

using cudaStream_t = struct EmulatedStream *;
using cudaEvent_t = struct EmulatedEvent *;
using cudaMemPool_t = struct EmulatedPool *;
using cudaLibrary_t = struct EmulatedLibrary *;
using cudaKernel_t = struct EmulatedKernel *;

struct cudaFuncAttributes {
    size_t localSizeBytes;
};

struct cudaDeviceProp {
    const char *name;
    int major, minor;
    int multiProcessorCount;
    int memoryPoolsSupported;
    size_t sharedMemPerBlockOptin;
};

struct cudaLaunchConfig_t {
    dim3 gridDim, blockDim;
    size_t dynamicSmemBytes;
    cudaStream_t stream;
    void *attrs;
    unsigned numAttrs;
};

const char *cudaGetErrorString(cudaError_t error);
cudaError_t cudaGetLastError();
cudaError_t cudaDriverGetVersion(int *version);
cudaError_t cudaGetDeviceCount(int *count);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int device);
cudaError_t cudaSetDeviceFlags(unsigned flags);
cudaError_t cudaMemGetInfo(size_t *free, size_t *total);
cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t *pool, int device);
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void *value);

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags);
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end);

cudaError_t cudaMallocAsync(void **data, size_t size, cudaStream_t stream);
cudaError_t cudaFreeAsync(void *data, cudaStream_t stream);
cudaError_t cudaMallocHost(void **data, size_t size);
cudaError_t cudaFreeHost(void *data);
cudaError_t cudaMemsetAsync(void *data, int byte, size_t size, cudaStream_t stream);
cudaError_t cudaMemcpyAsync(void *into, const void *from, size_t size, cudaMemcpyKind kind,
                            cudaStream_t stream);

/* For generated kernels. */
cudaError_t cudaLibraryLoadData(cudaLibrary_t *library, const void *image, void *jit_options,
                                void **jit_values, unsigned jit_count, void *options, void **values,
                                unsigned count);
cudaError_t cudaLibraryGetKernel(cudaKernel_t *kernel, cudaLibrary_t library, const char *name);
cudaError_t cudaLibraryUnload(cudaLibrary_t library);
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, const void *kernel);
cudaError_t cudaFuncSetAttribute(const void *kernel, cudaFuncAttribute attribute, int bytes);
cudaError_t cudaLaunchKernel(const void *function, dim3 blocks, dim3 threads, void **arguments,
                             size_t shared_bytes, cudaStream_t stream);

namespace emulator
{
cudaError_t allow_shared_bytes(int bytes);
cudaError_t count_resident_blocks(int *blocks, size_t shared_bytes);
cudaError_t queue_kernel(const cudaLaunchConfig_t &config, std::function<void()> thread);
cudaError_t queue_work(cudaStream_t stream, std::function<void()> work);
/* From queued work: aborts unless the bytes lie in one device allocation. */
void expect_on_device(const void *data, size_t size);
} // namespace emulator

template <typename Kernel> cudaError_t cudaFuncSetAttribute(Kernel *, cudaFuncAttribute, int bytes)
{
    return emulator::allow_shared_bytes(bytes);
}

template <typename Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, Kernel *, int,
                                                          size_t shared_bytes)
{
    return emulator::count_resident_blocks(blocks, shared_bytes);
}

template <typename... Parameters, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...),
                               Arguments... arguments)
{
    return emulator::queue_kernel(*config, [=] { kernel(arguments...); });
}

#endif
