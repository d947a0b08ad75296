/* What the emulator's parts share. */
#ifndef EMULATOR_EMULATOR_H
#define EMULATOR_EMULATOR_H

#include <cuda_runtime.h>

namespace emulator
{
constexpr size_t SHARED_BYTES_PER_BLOCK = 99 << 10;
constexpr int GARBAGE_BYTE = 0xA5;

/* One at a time. The blocks run one after another, and a block's threads interleaved. */
void run_kernel(const cudaLaunchConfig_t &config, const std::function<void()> &thread);

[[noreturn]] void fail(const char *what);

/* Whether the file "split_exec_emulator.fault" in the working directory now holds this name. */
bool has_fault(const char *name);
} // namespace emulator

#endif
