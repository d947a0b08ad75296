/* The emulator's stand-in for what kernels see: their place, barriers, warps and atomics. */
#ifndef EMULATOR_DEVICE_FUNCTIONS_H
#define EMULATOR_DEVICE_FUNCTIONS_H

#include <stdint.h>

#define __global__
#define __device__
#define __shared__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)

struct dim3 {
    explicit dim3(unsigned size = 1) : x(size)
    {
    }
    unsigned x;
};

struct alignas(8) uint2 {
    uint32_t x, y;
};

struct alignas(16) uint4 {
    uint32_t x, y, z, w;
};

namespace emulator
{
unsigned thread_number();
/* Lets another thread of the block run. */
void yield();
void maybe_yield();
/* Waits for the whole warp, whose lanes must all be at `line`, and returns their words. */
const uint64_t *meet_warp(unsigned lanes, uint64_t word, int line, bool orders_memory);
bool vote(unsigned lanes, bool condition, int line);
void meet_block(int line);
uint64_t word_of_lane(const uint64_t *words, unsigned lane);
} // namespace emulator

extern dim3 blockIdx, gridDim;
#define threadIdx dim3(emulator::thread_number())

#define __syncthreads() emulator::meet_block(__LINE__)
#define __syncwarp() (void)emulator::meet_warp(~0U, 0, __LINE__, true)
#define __any_sync(lanes, condition) emulator::vote(lanes, condition, __LINE__)

template <typename Word>
Word __shfl_sync(unsigned lanes, Word word, unsigned from, int line = __builtin_LINE())
{
    return (Word)emulator::word_of_lane(emulator::meet_warp(lanes, word, line, false), from % 32);
}

template <typename Word>
Word __shfl_up_sync(unsigned lanes, Word word, unsigned distance, int line = __builtin_LINE())
{
    unsigned lane = threadIdx.x % 32;

    return __shfl_sync(lanes, word, lane < distance ? lane : lane - distance, line);
}

template <typename Word>
Word __shfl_xor_sync(unsigned lanes, Word word, unsigned bits, int line = __builtin_LINE())
{
    return __shfl_sync(lanes, word, threadIdx.x ^ bits, line);
}

inline void __nanosleep(unsigned)
{
    emulator::yield();
}

#define __ffs __builtin_ffs
#define __popc __builtin_popcount

/* Kernels load narrow rows through wider types. */
template <typename Word> Word __ldg(const Word *source)
{
    Word word;

    if ((uintptr_t)source % sizeof word)
        __builtin_trap();
    __builtin_memcpy(&word, source, sizeof word);
    return word;
}

/* Other threads may run at any atomic operation. The thread sanitizer sees each one's order. */
#define __NV_ATOMIC_RELAXED __ATOMIC_RELAXED
#define __NV_ATOMIC_ACQUIRE __ATOMIC_ACQUIRE
#define __NV_ATOMIC_RELEASE __ATOMIC_RELEASE
#define __nv_atomic_load_n(word, order, scope)                                                     \
    (emulator::maybe_yield(), __atomic_load_n(word, order))
#define __nv_atomic_store_n(word, value, order, scope)                                             \
    (emulator::maybe_yield(), __atomic_store_n(word, value, order))
#define __ldca(word) __atomic_load_n(word, __ATOMIC_RELAXED)

template <typename Word, typename Change> Word emulated_update(Word *word, Change change)
{
    emulator::maybe_yield();

    Word old = __atomic_load_n(word, __ATOMIC_RELAXED);

    __atomic_store_n(word, change(old), __ATOMIC_RELAXED);
    return old;
}

#define EMULATED_ATOMIC(name, Word, result)                                                        \
    inline Word name(Word *word, Word value)                                                       \
    {                                                                                              \
        return emulated_update(word, [=](Word old) { return result; });                            \
    }

EMULATED_ATOMIC(atomicAdd, unsigned long long, old + value)
EMULATED_ATOMIC(atomicAnd, unsigned long long, (old & value))
EMULATED_ATOMIC(atomicOr, unsigned long long, old | value)
EMULATED_ATOMIC(atomicMin, unsigned long long, value < old ? value : old)
EMULATED_ATOMIC(atomicMin, long long, value < old ? value : old)
EMULATED_ATOMIC(atomicMax, long long, value > old ? value : old)

inline unsigned long long atomicCAS(unsigned long long *word, unsigned long long expected,
                                    unsigned long long value)
{
    emulator::maybe_yield();
    __atomic_compare_exchange_n(word, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    return expected;
}

#define __nv_atomic_exchange_n(word, value, order, scope)                                          \
    (emulator::maybe_yield(), __atomic_exchange_n(word, value, order))

#endif
