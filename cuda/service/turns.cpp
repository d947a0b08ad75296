/* A priority queue of waiting jobs. A turn that ends is handed straight to the first of them. */
#include "service/turns.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>

/* Enough that small kernels overlap, and that the card has work while a job's thread wakes. */
constexpr int TURNS = 4;
constexpr std::chrono::nanoseconds TIME_SLICE = std::chrono::milliseconds(1);
constexpr uint32_t FIRST_SLICE = 32;
constexpr uint32_t MIN_SLICE = 8;
constexpr uint32_t MAX_SLICE_GROWTH = 8;

namespace
{
struct Waiter {
    std::condition_variable woken;
    bool has_turn = false;
};
} // namespace

static std::mutex mutex;
static std::multimap<std::chrono::steady_clock::time_point, Waiter *> waiters;
static int free_turns = TURNS;
static std::atomic<int> jobs;

Turns::Turns() : slice_(FIRST_SLICE)
{
    jobs++;
}

Turns::~Turns()
{
    release();
    jobs--;
}

uint32_t Turns::work_limit() const
{
    return jobs > 1 ? slice_ : WORK_LIMIT;
}

void Turns::take()
{
    std::unique_lock lock(mutex);

    if (free_turns > 0) {
        free_turns--;
    } else {
        Waiter waiter;

        waiters.emplace(std::chrono::steady_clock::now() + attained_, &waiter);
        waiter.woken.wait(lock, [&] { return waiter.has_turn; });
    }
    has_turn_ = true;
}

void Turns::release()
{
    if (!has_turn_)
        return;
    has_turn_ = false;

    std::lock_guard lock(mutex);

    if (waiters.empty()) {
        free_turns++;
        return;
    }

    Waiter *first = waiters.extract(waiters.begin()).mapped();

    first->has_turn = true;
    first->woken.notify_one();
}

/* A launch that ended early says little of its speed, so a slice grows only by steps. */
void Turns::give_back(uint32_t work_limit, bool has_work_left, std::chrono::nanoseconds time)
{
    release();
    attained_ += time;
    if (work_limit >= MIN_SLICE && (has_work_left || time > TIME_SLICE))
        slice_ = (uint32_t)std::clamp<int64_t>(
            work_limit * TIME_SLICE.count() / std::max<int64_t>(time.count(), 1), MIN_SLICE,
            std::min(WORK_LIMIT, MAX_SLICE_GROWTH * work_limit));
}
