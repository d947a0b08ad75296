/* A job's scan kernel: the one generated for its pipeline once that is ready, else the interpreter.
 */
#ifndef SERVICE_SCAN_KERNEL_H
#define SERVICE_SCAN_KERNEL_H

#include "service/kernel_cache.h"
#include "service/kernel_source.h"

/* The stream's work must have ended before it is destroyed. */
class ScanKernel
{
  public:
    ScanKernel(const Program &program, const Lowered &lowered, uint64_t mode, cudaStream_t stream);

    /* A generated kernel relies on these, so every segment must be told of before `choose`. */
    void add_column(size_t number, const Column &header)
    {
        columns_[number].add(header);
    }
    void add_column(size_t number, const ColumnProfile &profile)
    {
        columns_[number].add(profile);
    }

    /*
     * Picks the kernel for the spans of `scan`, and for the launches that resume them. Returns the
     * most blocks that the card runs at once. `local_bytes` is the most that a block's local
     * records take. While it waits for the compiler, it calls `keep_alive` at intervals.
     */
    unsigned choose(const Scan &scan, size_t local_bytes, const std::function<void()> &keep_alive);
    void launch(Scan scan, unsigned blocks);

    unsigned uses() const /* a bit for each KernelUse so far */
    {
        return uses_;
    }

  private:
    KernelLookup look_up(const Scan &scan, const std::function<void()> &keep_alive);
    unsigned size_interpreter();
    size_t max_state_bytes() const;
    unsigned size_generated() const;
    void launch_generated(Scan &scan, unsigned blocks) const;

    const Program &program_;
    const Lowered &lowered_;
    KernelMode mode_;
    cudaStream_t stream_;
    std::vector<ColumnProfile> columns_;
    size_t local_bytes_ = 0;
    DeviceBuffer progress_;
    unsigned uses_ = 0;

    KernelSource source_;
    std::shared_ptr<const LoadedKernel> generated_;

    unsigned interpreter_blocks_ = 0;
    size_t slot_bytes_ = 0; /* of shared memory */
    DeviceBuffer global_slots_;
};

#endif
