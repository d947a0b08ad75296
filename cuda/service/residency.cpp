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
/* A table that does not fit has the loader look for room only this often. */
constexpr std::chrono::milliseconds LOAD_INTERVAL(200);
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

void Residency::raise_rank(ManifestEntry &manifest, Rank rank)
{
    if (rank.scan <= manifest.rank.scan)
        return;
    manifest.rank = rank;
    manifest.has_new_rank = has_new_ranks_ = true;
}

void Residency::pass_ranks_to_columns()
{
    if (!std::exchange(has_new_ranks_, false))
        return;
    for (auto &[generation, manifest] : manifests_) {
        const ReceivedBatch &batch = manifest.hold.listing->batch;

        for (size_t i = 0; manifest.has_new_rank && i < batch.columns.size(); i++)
            touch(batch.columns[i],
                  {manifest.rank.scan, manifest.rank.segment + i / batch.column_count});
        manifest.has_new_rank = false;
    }
}

/* Whether it has all the leading columns that are now resident. */
bool Residency::is_current(const ManifestHold &hold) const
{
    const std::vector<WireColumn> &columns = hold.listing->batch.columns;

    return hold.resident && (hold.resident->holds.size() == columns.size() ||
                             !entries_.count(columns[hold.resident->holds.size()].generation));
}

/* False if one of its columns has been evicted meanwhile. */
bool Residency::note_holder(const ResidentManifest &resident, uint64_t generation)
{
    for (const ColumnHold &column : resident.holds) {
        auto found = entries_.find(column->source.generation);

        if (found == entries_.end() || found->second.column != column)
            return false;

        std::vector<uint64_t> &holders = found->second.manifests;

        holders.erase(std::remove_if(holders.begin(), holders.end(),
                                     [&](uint64_t holder) {
                                         return holder == generation || !manifests_.count(holder);
                                     }),
                      holders.end());
        holders.push_back(generation);
    }
    return true;
}

ManifestHold Residency::find_manifest(const WireColumn &handle, Rank rank)
{
    std::unique_lock lock(mutex_);
    auto found = manifests_.find(handle.generation);
    std::vector<ColumnHold> leading;
    ManifestHold hold;

    if (found != manifests_.end()) {
        raise_rank(found->second, rank);
        if (is_current(found->second.hold))
            return found->second.hold;
        hold.listing = found->second.hold.listing;
    } else {
        lock.unlock();
        hold.listing = std::make_shared<ReceivedManifest>(read_manifest(handle));
        lock.lock();
    }
    for (const WireColumn &column : hold.listing->batch.columns) {
        auto resident = entries_.find(column.generation);

        if (resident == entries_.end())
            break;
        leading.push_back(resident->second.column);
    }
    lock.unlock();
    hold.resident = std::make_shared<ResidentManifest>(*hold.listing, std::move(leading));
    lock.lock();

    ManifestEntry &entry = manifests_[handle.generation];

    entry.hold.listing = hold.listing;
    entry.hold.resident = note_holder(*hold.resident, handle.generation) ? hold.resident : nullptr;
    raise_rank(entry, rank);
    return hold;
}

Residency::Entries::iterator Residency::drop(Entries::iterator entry)
{
    for (uint64_t generation : entry->second.manifests) {
        if (auto holder = manifests_.find(generation); holder != manifests_.end())
            holder->second.hold.resident = nullptr;
    }
    resident_bytes_ -= (int64_t)entry->second.column->buffer.size();
    return entries_.erase(entry);
}

/*
 * Evicts the lowest-ranked column if it is below `rank`. Ranks only rise, and every query raises
 * many, so they are sorted only when victims are needed.
 */
bool Residency::evict_below(Rank rank)
{
    pass_ranks_to_columns();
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
    entries_.emplace(column->source.generation, Entry{column, rank, {}});
    resident_bytes_ += size;
}

/* Touches the segments' columns, and returns the first segment that is not wholly resident. */
std::optional<size_t> Residency::first_lacking(const Wanted &wanted)
{
    std::optional<size_t> lacking;
    std::lock_guard lock(mutex_);

    for (size_t segment = wanted.first; segment < wanted.stop; segment++) {
        for (size_t i = 0; i < wanted.batch->column_count; i++) {
            if (!touch(wanted.batch->column(segment, i),
                       {wanted.rank.scan, wanted.rank.segment + segment}))
                lacking = lacking.value_or(segment);
        }
    }
    return lacking;
}

bool Residency::load_is_due(uint64_t generation)
{
    auto now = std::chrono::steady_clock::now();
    std::lock_guard lock(mutex_);
    auto found = manifests_.find(generation);

    if (found == manifests_.end() || now < found->second.next_load)
        return false;
    found->second.next_load = now + LOAD_INTERVAL;
    return true;
}

int64_t Residency::offer(ReceivedBatch received, uint64_t scan)
{
    auto batch = std::make_shared<const ReceivedBatch>(std::move(received));
    size_t segments = 0;  /* the batch's own, so far */
    uint64_t entries = 0; /* and those of its ranges */
    uint64_t leading = UINT64_MAX;
    Offer lacking;
    auto offer_segments = [&](size_t stop) {
        Wanted wanted = {batch, segments, stop, {scan, entries}};

        if (std::optional<size_t> first = first_lacking(wanted)) {
            leading = std::min(leading, entries + *first);
            lacking.push_back(std::move(wanted));
        }
        segments = std::max(segments, stop);
    };

    for (const WireRange &range : batch->ranges) {
        offer_segments(range.segments_before);

        uint64_t place = segments + entries;
        Rank rank = {scan, place - std::min<uint64_t>(place, range.first)};
        auto [listing, resident] = find_manifest(range.manifest, rank);
        const ReceivedBatch &listed = listing->batch;

        require(range.stop <= listing->entry_count(), "range");
        entries += range.stop - range.first;
        if (resident->entry_count >= range.stop)
            continue;
        leading =
            std::min(leading, place + std::max(resident->entry_count, range.first) - range.first);
        if (load_is_due(range.manifest.generation))
            lacking.push_back({{listing, &listed},
                               resident->holds.size() / std::max(listed.column_count, 1U),
                               listed.segments.size(),
                               rank});
    }
    offer_segments(batch->segments.size());
    if (!lacking.empty()) {
        std::lock_guard lock(mutex_);

        if (offers_.size() == MAX_WAITING_OFFERS)
            offers_.pop_front();
        offers_.push_back(std::move(lacking));
        offered_.notify_one();
    }
    return (int64_t)std::min(leading, segments + entries);
}

/* Drops what has left the cache, and what a lowered limit no longer allows. */
void Residency::tidy()
{
    auto is_gone = [](const auto &entry) {
        return !is_in_cache(entry.second.hold.listing->handle);
    };

    if (std::any_of(manifests_.begin(), manifests_.end(), is_gone))
        pass_ranks_to_columns();
    for (auto entry = manifests_.begin(); entry != manifests_.end();)
        entry = is_gone(*entry) ? manifests_.erase(entry) : std::next(entry);
    for (auto entry = entries_.begin(); entry != entries_.end();)
        entry = is_in_cache(entry->second.column->source) ? std::next(entry) : drop(entry);
    while (resident_bytes_ > resident_limit() && evict_below(ABOVE_ALL))
        ;
}

void Residency::describe(ServiceReport &report)
{
    std::lock_guard lock(mutex_);

    report.resident_bytes = resident_bytes_;
    for (const auto &[generation, manifest] : manifests_)
        report.resident_bytes +=
            manifest.hold.resident ? (int64_t)manifest.hold.resident->buffer.size() : 0;
    report.resident_columns = (int64_t)entries_.size();
    report.uploaded_bytes = uploaded_bytes;
}

void Residency::load(const Offer &offer)
{
    StreamSetLease streams;
    LaunchBatch launch_batch(*streams, 0);

    for (const auto &[batch, first, stop, first_rank] : offer) {
        for (size_t i = first * batch->column_count; i < stop * batch->column_count; i++) {
            const WireColumn &column = batch->columns[i];
            Rank rank = {first_rank.scan, first_rank.segment + i / batch->column_count};

            if (!column.generation || !is_in_cache(column) || find(column, rank))
                continue;
            if (!launch_batch.add_resident(column, rank))
                return launch_batch.send_and_wait();
            if (launch_batch.is_full())
                launch_batch.send_and_wait();
        }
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
