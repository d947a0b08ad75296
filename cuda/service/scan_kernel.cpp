/* Adaptive execution: chooses a kernel for each launch batch, and divides a block's shared memory.
 */
#include "service/scan_kernel.h"

#include <algorithm>

#include "kernels/launch.h"

/* With fewer rows, the interpreter's launch is over too soon for a compiler to gain anything. */
constexpr int64_t MIN_ROWS_TO_COMPILE = 1000000;
/* NVRTC takes minutes and gigabytes of the host's memory for a program of several hundred. */
constexpr int MAX_STEPS_TO_COMPILE = 200;
constexpr std::chrono::milliseconds KEEP_ALIVE_INTERVAL(100);

/* With fewer blocks than this on a processor, slots are better off in global memory. */
constexpr int MIN_RESIDENT_BLOCKS = 2;
/* Slots in global memory take at most the memory limit over this, unless one block needs more. */
constexpr int64_t GLOBAL_SLOTS_IN_MEMORY_LIMIT = 16;

/* Cells take at most this, and at most the card's shared memory for a block over the next. */
constexpr size_t MAX_CELL_BYTES = 48 << 10;
constexpr size_t CELLS_IN_SHARED_MEMORY = 3;

ScanKernel::ScanKernel(const Program &program, const Lowered &lowered, uint64_t mode,
                       cudaStream_t stream)
    : program_(program), lowered_(lowered), stream_(stream), columns_(program.column_count)
{
    require(mode <= KERNEL_GENERATED, "request");
    mode_ = (KernelMode)mode;
}

KernelLookup ScanKernel::look_up(const Scan &scan, const std::function<void()> &keep_alive)
{
    if (mode_ == KERNEL_INTERPRETED)
        return {INTERPRETED_ON_REQUEST, nullptr};
    if (mode_ == KERNEL_AUTO && program_.step_count > MAX_STEPS_TO_COMPILE)
        return {INTERPRETED_MANY_STEPS, nullptr};
    if (source_.body.empty())
        source_ = generate_kernel(program_, lowered_);

    Forms forms = choose_forms(program_, lowered_, columns_);
    int64_t rows = (scan.earlier_tiles + scan.tile_count) * TILE_ROWS;

    if (mode_ == KERNEL_AUTO)
        return find_kernel(source_.body, forms, rows >= MIN_ROWS_TO_COMPILE, {});
    for (;; keep_alive()) {
        KernelLookup lookup = find_kernel(source_.body, forms, true, KEEP_ALIVE_INTERVAL);

        if (lookup.use != INTERPRETED_WHILE_COMPILING)
            return lookup;
    }
}

static int interpreter_blocks_per_processor(size_t shared_bytes)
{
    int blocks = 0;

    if (shared_bytes <= card.shared_bytes_per_block)
        check_cuda(count_scan_blocks_per_processor(&blocks, shared_bytes), "sizing a launch");
    return blocks;
}

/* Puts the slots in shared memory if occupancy allows, else in global. */
unsigned ScanKernel::size_interpreter()
{
    size_t slot_bytes = (size_t)lowered_.slot_count * SLOT_WORDS * sizeof(int64_t);
    int blocks = interpreter_blocks_per_processor(slot_bytes + local_bytes_);

    if (blocks >= MIN_RESIDENT_BLOCKS || slot_bytes == 0) {
        slot_bytes_ = slot_bytes;
        return blocks * card.processors;
    }

    size_t affordable = card.memory_limit / GLOBAL_SLOTS_IN_MEMORY_LIMIT / slot_bytes;
    size_t resident = (size_t)interpreter_blocks_per_processor(local_bytes_) * card.processors;
    size_t max_blocks = std::max<size_t>(1, std::min(affordable, resident));

    global_slots_ = DeviceBuffer(max_blocks * slot_bytes, stream_);
    return max_blocks;
}

/* For a generated kernel's cells and local records together. */
size_t ScanKernel::max_state_bytes() const
{
    if (source_.cells == 0)
        return source_.has_long_states ? local_bytes_ : 0;
    return std::max(local_bytes_,
                    std::min(MAX_CELL_BYTES, card.shared_bytes_per_block / CELLS_IN_SHARED_MEMORY));
}

unsigned ScanKernel::size_generated() const
{
    int blocks = 0;

    check_cuda(cudaOccupancyMaxActiveBlocksPerMultiprocessor(
                   &blocks, generated_->function(), BLOCK_THREADS,
                   generated_->memo_bytes() + max_state_bytes()),
               "sizing a launch");
    return blocks * card.processors;
}

unsigned ScanKernel::choose(const Scan &scan, size_t local_bytes,
                            const std::function<void()> &keep_alive)
{
    KernelLookup lookup = look_up(scan, keep_alive);

    uses_ |= 1U << lookup.use;
    generated_ = std::move(lookup.kernel);
    local_bytes_ = local_bytes;
    if (!generated_ && !interpreter_blocks_)
        interpreter_blocks_ = size_interpreter();

    unsigned blocks = generated_ ? size_generated() : interpreter_blocks_;
    size_t progress_bytes = (size_t)blocks * BLOCK_WARPS * sizeof(WarpProgress);

    if (progress_.size() < progress_bytes)
        progress_ = DeviceBuffer(progress_bytes, stream_);
    return blocks;
}

/* While all the groups found so far fit in cells, those take the place of local records. */
void ScanKernel::launch_generated(Scan &scan, unsigned blocks) const
{
    RecordView &records = scan.records;
    size_t group_bytes = (size_t)source_.cells * BLOCK_THREADS * sizeof(int64_t);
    size_t kept_bytes = source_.has_long_states ? local_bytes_ : 0;
    uint32_t room = group_bytes ? (max_state_bytes() - kept_bytes) / group_bytes : 0;
    size_t state_bytes = std::min(local_bytes_, max_state_bytes());
    void *arguments[] = {&scan};

    if (room > 0 && records.index.stable_count <= room) {
        records.private_groups = std::min(room, records.index.capacity);
        state_bytes = kept_bytes + records.private_groups * group_bytes;
        if (!source_.has_long_states) {
            records.local_groups = 0;
            records.local_copies = 1;
        }
    }
    scan.work_limit = std::min(scan.work_limit, MAX_WORK_LIMIT);
    check_cuda(cudaLaunchKernel(generated_->function(), dim3(blocks), dim3(BLOCK_THREADS),
                                arguments, generated_->memo_bytes() + state_bytes, stream_),
               "launching a kernel");
}

void ScanKernel::launch(Scan scan, unsigned blocks)
{
    scan.progress = progress_.as<WarpProgress>();
    if (generated_)
        return launch_generated(scan, blocks);
    scan.slot_count = lowered_.slot_count;
    scan.global_slots = global_slots_.as<int64_t>();
    check_cuda(launch_scan(scan, blocks, slot_bytes_ + local_bytes_, stream_),
               "launching a kernel");
}
