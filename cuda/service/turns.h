/*
 * Shares the card's time among jobs, by least attained service. A launch needs one of a few turns,
 * and a waiting job lets later ones go first for as long as its own kernels have run. So a short
 * query passes the long ones, and none of those starves.
 */
#ifndef SERVICE_TURNS_H
#define SERVICE_TURNS_H

#include <chrono>
#include <cstdint>

/* A warp's tiles and join rounds per launch. A launch this long still ends in milliseconds. */
constexpr uint32_t WORK_LIMIT = 1024;

/* One job's use of the card. */
class Turns
{
  public:
    Turns();
    Turns(const Turns &) = delete;
    Turns &operator=(const Turns &) = delete;
    ~Turns();

    /* A kernel cannot be preempted, so beside other jobs a launch is cut to a time slice. */
    uint32_t work_limit() const;

    void take(); /* waits for a turn */
    /* After a launch that had `work_limit`, and took so long. */
    void give_back(uint32_t work_limit, bool has_work_left, std::chrono::nanoseconds time);

    std::chrono::nanoseconds attained() const
    {
        return attained_;
    }

  private:
    void release();

    std::chrono::nanoseconds attained_{0};
    uint32_t slice_;
    bool has_turn_ = false;
};

#endif
