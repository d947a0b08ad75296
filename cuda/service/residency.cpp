/* The GPU's column cache: see residency.h. One mutex guards it, and is not held during uploads. */
#include "service/residency.h"

#include <algorithm>
#include <chrono>

#include "service/launch_batch.h"
#include "service/stream_set.h"

/* The rest of the limit is kept for jobs, so that they seldom have to evict. */
constexpr int64_t RESIDENT_PERCENT = 75;
constexpr size_t MAX_WAITING_OFFERS = 4;
constexpr int EVICTIONS_AT_A_TIME = 16;
constexpr std::chrono::milliseconds TIDY_INTERVAL(500);
constexpr Rank ABOVE_ALL = {UINT64_MAX, 0};

Residency residency;

static int64_t resident_limit()
{
    return card.memory_limit / 100 * RESIDENT_PERCENT;
}

uint64_t Residency::begin_scan()
{
    std::lock_guard lock(mutex_);

    return ++scans_;
}

Residency::Entry *Residency::touch(const WireColumn &column, Rank rank)
{
    auto found = entries_.find(column.generation);

    if (found == entries_.end())
        return nullptr;
    found->second.rank = std::max(found->second.rank, rank);
    return &found->second;
}

ColumnHold Residency::find(const WireColumn &column, Rank rank)
{
    std::lock_guard lock(mutex_);
    Entry *entry = touch(column, rank);

    return entry ? entry->column : nullptr;
}

Residency::Entries::iterator Residency::drop(Entries::iterator entry)
{
    resident_bytes_ -= (int64_t)entry->second.column->buffer.size();
    return entries_.erase(entry);
}

/*
 * Evicts the lowest-ranked column if it is below `rank`. Ranks only rise, and every query raises
 * many, so they are sorted only when victims are needed.
 */
bool Residency::evict_below(Rank rank)
{
    while (!entries_.empty()) {
        if (victims_.empty()) {
            for (const auto &[generation, entry] : entries_)
                victims_.emplace_back(entry.rank, generation);
            std::sort(victims_.rbegin(), victims_.rend());
        }

        auto [listed, generation] = victims_.back();
        auto found = entries_.find(generation);
        bool unchanged = found != entries_.end() && !(listed < found->second.rank);

        if (unchanged && !(listed < rank))
            return false;
        victims_.pop_back();
        if (unchanged) {
            drop(found);
            return true;
        }
    }
    return false;
}

bool Residency::evict_some()
{
    std::lock_guard lock(mutex_);
    int evicted = 0;

    while (evicted < EVICTIONS_AT_A_TIME && evict_below(ABOVE_ALL))
        evicted++;
    return evicted > 0;
}

ColumnHold Residency::allocate(const WireColumn &column, Rank rank, cudaStream_t stream)
{
    int64_t size = (int64_t)aligned_size(column.size);
    std::unique_lock lock(mutex_);

    while (resident_bytes_ + size > resident_limit()) {
        if (size > resident_limit() || !evict_below(rank))
            return nullptr;
    }
    lock.unlock();

    DeviceBuffer buffer = DeviceBuffer::if_room(size, stream);

    if (!buffer.size())
        return nullptr;
    return std::make_shared<ResidentColumn>(ResidentColumn{column, {}, std::move(buffer)});
}

void Residency::publish(const ColumnHold &column, Rank rank)
{
    int64_t size = (int64_t)column->buffer.size();
    std::lock_guard lock(mutex_);

    if (touch(column->source, rank))
        return;
    while (resident_bytes_ + size > resident_limit()) {
        if (!evict_below(rank))
            return;
    }
    entries_.emplace(column->source.generation, Entry{column, rank});
    resident_bytes_ += size;
}

int64_t Residency::offer(ReceivedBatch batch, uint64_t scan)
{
    size_t leading = batch.segments.size();
    std::lock_guard lock(mutex_);

    for (size_t i = 0; i < batch.columns.size(); i++) {
        size_t segment = i / batch.column_count;

        if (!touch(batch.columns[i], {scan, segment}))
            leading = std::min(leading, segment);
    }
    if (leading < batch.segments.size()) {
        if (offers_.size() == MAX_WAITING_OFFERS)
            offers_.pop_front();
        offers_.push_back({std::move(batch), scan});
        offered_.notify_one();
    }
    return (int64_t)leading;
}

/* Drops what has left the cache, and what a lowered limit no longer allows. */
void Residency::tidy()
{
    for (auto entry = entries_.begin(); entry != entries_.end();)
        entry = is_in_cache(entry->second.column->source) ? std::next(entry) : drop(entry);
    while (resident_bytes_ > resident_limit() && evict_below(ABOVE_ALL))
        ;
}

void Residency::describe(ServiceReport &report)
{
    std::lock_guard lock(mutex_);

    report.resident_bytes = resident_bytes_;
    report.resident_columns = (int64_t)entries_.size();
    report.uploaded_bytes = uploaded_bytes;
}

void Residency::load(const Offer &offer)
{
    StreamSetLease streams;
    LaunchBatch launch_batch(*streams, 0);

    for (size_t i = 0; i < offer.batch.columns.size(); i++) {
        const WireColumn &column = offer.batch.columns[i];
        Rank rank = {offer.scan, i / offer.batch.column_count};

        if (!column.generation || !is_in_cache(column) || find(column, rank))
            continue;
        if (!launch_batch.add_resident(column, rank))
            break;
        if (launch_batch.is_full())
            launch_batch.send_and_wait();
    }
    launch_batch.send_and_wait();
}

void Residency::run_loader()
{
    auto next_tidy = std::chrono::steady_clock::now();

    for (;;) {
        std::unique_lock lock(mutex_);

        offered_.wait_until(lock, next_tidy, [&] { return !offers_.empty(); });
        if (std::chrono::steady_clock::now() >= next_tidy) {
            tidy();
            next_tidy = std::chrono::steady_clock::now() + TIDY_INTERVAL;
        }
        if (offers_.empty())
            continue;

        Offer offer = std::move(offers_.front());

        offers_.pop_front();
        lock.unlock();
        try {
            load(offer);
        } catch (const JobError &) {
            /* A column was evicted under us. The next query offers what is there now. */
            continue;
        }
    }
}
