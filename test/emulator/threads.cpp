/*
 * The thread model. Each of a block's threads is a fiber, which runs until it meets others or
 * yields; SPLIT_EXEC_EMULATOR_SEED decides which runs next.
 *
 * This file is never instrumented. It tells the sanitizers about its stacks, and tells the thread
 * sanitizer of no order among fibers but what CUDA promises, so that it finds races in kernels.
 */
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include <sys/mman.h>
#include <ucontext.h>

#include <sanitizer/asan_interface.h>
#include <sanitizer/tsan_interface.h>

#include "emulator.h"

#pragma weak __asan_poison_memory_region
#pragma weak __asan_unpoison_memory_region
#pragma weak __sanitizer_start_switch_fiber
#pragma weak __sanitizer_finish_switch_fiber
#pragma weak __tsan_acquire
#pragma weak __tsan_release
#pragma weak __tsan_create_fiber
#pragma weak __tsan_get_current_fiber
#pragma weak __tsan_switch_to_fiber

#define IF_LINKED(function, ...)                                                                   \
    ((function) ? function(__VA_ARGS__) : decltype(function(__VA_ARGS__))())

alignas(64) int64_t shared_words[emulator::SHARED_BYTES_PER_BLOCK / sizeof(int64_t)];
dim3 blockIdx, gridDim;

namespace emulator
{
constexpr unsigned LANES = 32;
constexpr unsigned MAX_THREADS = 128;
constexpr size_t STACK_BYTES = 256 << 10;
/* Stack tops that differed only by whole pages would share a few cache sets. */
constexpr size_t STACK_STAGGER = 576;
constexpr unsigned ATOMICS_FOR_A_YIELD = 16;
/* A prime above any grid's size visits each block once. */
constexpr uint64_t BLOCK_STEP = 2654435761;

struct Fiber {
    void *jump[5];
    const void *stack;
    size_t stack_size;
    void *sanitizer_fiber;
};

/* Two rounds are kept, since a lane may reach the next meeting before others have left this one. */
struct Meeting {
    unsigned arrived;
    int line;
    unsigned round;
    uint64_t words[2][LANES];
    uint64_t any[2];
};

static Fiber fibers[MAX_THREADS], launcher;
static Fiber *running;
static Meeting warps[MAX_THREADS / LANES], block;
static unsigned ready[MAX_THREADS], ready_count;
static unsigned thread_count, unfinished;
static const std::function<void()> *body;
static uint64_t random_state;
static char block_start, block_end;

void fail(const char *what)
{
    fprintf(stderr, "split_exec_emulator: %s\n", what);
    abort();
}

static unsigned random_below(unsigned limit)
{
    random_state = random_state * 6364136223846793005 + 1442695040888963407;
    return (random_state >> 32) * limit >> 32;
}

unsigned thread_number()
{
    return running - fibers;
}

/* Unlike swapcontext, these builtins make no system call. They may not share a function. */
[[noreturn]] __attribute__((noinline)) static void resume(Fiber *fiber)
{
    __builtin_longjmp(fiber->jump, 1);
}

static void arrive_on_stack(void *fake_stack)
{
    const void *left = nullptr;
    size_t size = 0;

    IF_LINKED(__sanitizer_finish_switch_fiber, fake_stack, &left, &size);
    if (!launcher.stack) {
        launcher.stack = left;
        launcher.stack_size = size;
    }
}

/* With `first`, the fiber has never run. */
__attribute__((noinline)) static void switch_to(Fiber *next, const ucontext_t *first = nullptr)
{
    void *fake_stack = nullptr;

    if (__builtin_setjmp(running->jump) == 0) {
        running = next;
        IF_LINKED(__sanitizer_start_switch_fiber, &fake_stack, next->stack, next->stack_size);
        IF_LINKED(__tsan_switch_to_fiber, next->sanitizer_fiber, __tsan_switch_to_fiber_no_sync);
        if (first)
            setcontext(first);
        resume(next);
    }
    arrive_on_stack(fake_stack);
}

static void run_another()
{
    if (ready_count == 0)
        fail("threads wait at a barrier or warp operation that others never reach");

    unsigned &chosen = ready[random_below(ready_count)];
    Fiber *next = fibers + chosen;

    chosen = ready[--ready_count];
    if (next != running)
        switch_to(next);
}

void yield()
{
    ready[ready_count++] = thread_number();
    run_another();
}

void maybe_yield()
{
    if (random_below(ATOMICS_FOR_A_YIELD) == 0)
        yield();
}

static void meet(Meeting &meeting, unsigned first, unsigned count, int line, bool orders_memory)
{
    void *order = &meeting.any[meeting.round];

    if (meeting.arrived++ && meeting.line != line)
        fail("threads are at different barriers or warp operations");
    meeting.line = line;
    if (orders_memory)
        IF_LINKED(__tsan_release, order);
    if (meeting.arrived == count) {
        meeting.arrived = 0;
        meeting.round ^= 1;
        for (unsigned i = 0; i < count; i++)
            ready[ready_count++] = first + i;
    }
    run_another();
    if (orders_memory)
        IF_LINKED(__tsan_acquire, order);
}

const uint64_t *meet_warp(unsigned lanes, uint64_t word, int line, bool orders_memory)
{
    unsigned number = thread_number();
    Meeting &warp = warps[number / LANES];
    unsigned round = warp.round;

    if (lanes != ~0U)
        fail("only whole warps are emulated");
    warp.words[round][number % LANES] = word;
    warp.any[round] = word | (warp.arrived ? warp.any[round] : 0);
    meet(warp, number / LANES * LANES, LANES, line, orders_memory);
    return warp.words[round];
}

bool vote(unsigned lanes, bool condition, int line)
{
    const Meeting &warp = warps[thread_number() / LANES];
    unsigned round = warp.round;

    meet_warp(lanes, condition, line, false);
    return warp.any[round];
}

uint64_t word_of_lane(const uint64_t *words, unsigned lane)
{
    return words[lane];
}

void meet_block(int line)
{
    meet(block, 0, thread_count, line, true);
}

static void fiber_main()
{
    arrive_on_stack(nullptr);
    switch_to(&launcher);
    for (;;) {
        IF_LINKED(__tsan_acquire, &block_start);
        (*body)();
        IF_LINKED(__tsan_release, &block_end);
        if (--unfinished)
            run_another();
        else
            switch_to(&launcher);
    }
}

static void start_fiber(Fiber &fiber)
{
    ucontext_t context;
    void *stack = mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);

    if (stack == MAP_FAILED || getcontext(&context) < 0)
        fail("could not make a fiber");
    fiber.stack = context.uc_stack.ss_sp = stack;
    fiber.stack_size = context.uc_stack.ss_size = STACK_BYTES - (&fiber - fibers) * STACK_STAGGER;
    fiber.sanitizer_fiber = IF_LINKED(__tsan_create_fiber, 0);
    context.uc_link = nullptr;
    makecontext(&context, fiber_main, 0);
    switch_to(&fiber, &context);
}

static void run_block(size_t shared_bytes)
{
    memset(shared_words, GARBAGE_BYTE, shared_bytes);
    for (ready_count = 0; ready_count < thread_count; ready_count++)
        ready[ready_count] = ready_count;
    unfinished = thread_count;
    IF_LINKED(__tsan_release, &block_start);
    run_another();
    IF_LINKED(__tsan_acquire, &block_end);
}

void run_kernel(const cudaLaunchConfig_t &config, const std::function<void()> &thread)
{
    size_t shared_bytes = config.dynamicSmemBytes;
    char *unused = reinterpret_cast<char *>(shared_words) + shared_bytes;

    thread_count = config.blockDim.x;
    if (thread_count > MAX_THREADS || thread_count % LANES)
        fail("this block size is not emulated");
    launcher = {{}, nullptr, 0, IF_LINKED(__tsan_get_current_fiber)};
    running = &launcher;
    if (!fibers[0].stack) {
        const char *seed = getenv("SPLIT_EXEC_EMULATOR_SEED");

        random_state = seed ? strtoull(seed, nullptr, 0) : 0;
        for (Fiber &fiber : fibers)
            start_fiber(fiber);
    }
    body = &thread;
    gridDim = config.gridDim;
    IF_LINKED(__asan_poison_memory_region, unused, sizeof shared_words - shared_bytes);
    for (uint64_t i = 0, first = random_below(gridDim.x); i < gridDim.x; i++) {
        blockIdx.x = (first + i * BLOCK_STEP) % gridDim.x;
        run_block(shared_bytes);
    }
    IF_LINKED(__asan_unpoison_memory_region, unused, sizeof shared_words - shared_bytes);
}
} // namespace emulator
