/*
 * Macros that let the headers of program/ compile both as C, for the CPU (the host arm), and as
 * CUDA C++, for the GPU (the device arm).
 */
#ifndef PROGRAM_PORTABLE_H
#define PROGRAM_PORTABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __CUDACC__
#define BOTH_ARMS static __host__ __device__ __forceinline__
/* For long, rare code that would cost the common path its registers. */
#define BOTH_ARMS_COLD static __host__ __device__ __noinline__ __attribute__((unused))
#else
#define BOTH_ARMS static inline __attribute__((always_inline, unused))
#define BOTH_ARMS_COLD static __attribute__((unused))
#endif

typedef __int128 Wide;
typedef unsigned __int128 UnsignedWide;

#endif
