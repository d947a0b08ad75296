/* The service keeps each table's bytes too, since it checks them anew for a new kind of use. */
#include "service/lookup_tables.h"

#include <algorithm>
#include <chrono>
#include <tuple>

#include "service/wire.h"

/* Kept tables take at most the card's memory limit over this, and no more of the host's memory. */
constexpr int64_t KEPT_TABLES_IN_MEMORY_LIMIT = 8;
constexpr int64_t MAX_KEPT_BYTES = int64_t{2} << 30;
constexpr std::chrono::minutes MAX_IDLE_TIME(10);

using Clock = std::chrono::steady_clock;

namespace
{
struct Kept {
    bool is_idle() const
    {
        return table.use_count() == 1;
    }

    std::shared_ptr<LookupTable> table;
    Clock::time_point last_used;
};
} // namespace

static std::mutex mutex;
/* By digest and size. Never destroyed: CUDA may not be called once the process is exiting. */
static auto &kept = *new std::map<std::tuple<uint64_t, uint64_t, uint64_t>, Kept>;

uint64_t LookupTable::add(uint64_t start, uint64_t length, StagingCursor from)
{
    require(start <= size && length <= size - start, "table");
    if (length == 0)
        return received;

    std::lock_guard lock(mutex_);

    if (start <= received && start + length > received) {
        from.offset += received - start;
        from.append_to(words_, received, start + length);
        received = start + length;
    }
    return received;
}

ProgramTable LookupTable::contents()
{
    require(received == size, "table");
    return {words_.data(), size};
}

const void *LookupTable::on_card(StreamSet &streams)
{
    std::lock_guard lock(mutex_);

    if (!buffer_.size()) {
        DeviceBuffer buffer(size, streams.compute);

        streams.upload(buffer.as(), words_.data(), size);
        bytes_on_card = (int64_t)buffer.size();
        buffer_ = std::move(buffer);
    }
    return buffer_.as();
}

std::shared_ptr<LookupTable> kept_table(const WireTable &wire)
{
    if (wire.size > (uint64_t)card.memory_limit)
        throw OutOfDeviceMemory();

    std::lock_guard lock(mutex);
    Kept &entry = kept[{wire.digest.low, wire.digest.high, wire.size}];

    if (!entry.table)
        entry.table = std::make_shared<LookupTable>(wire.size, true);
    entry.last_used = Clock::now();
    return entry.table;
}

template <typename Allows> static auto least_recently_used(Allows allows)
{
    auto oldest = kept.end();

    for (auto entry = kept.begin(); entry != kept.end(); ++entry) {
        if (allows(entry->second) &&
            (oldest == kept.end() || entry->second.last_used < oldest->second.last_used))
            oldest = entry;
    }
    return oldest;
}

void tidy_kept_tables()
{
    int64_t room = std::min(card.memory_limit / KEPT_TABLES_IN_MEMORY_LIMIT, MAX_KEPT_BYTES);
    int64_t bytes = 0;
    std::lock_guard lock(mutex);

    for (auto entry = kept.begin(); entry != kept.end();) {
        const auto &[table, last_used] = entry->second;
        bool is_useless = (int64_t)table->size > room ||
                          (entry->second.is_idle() &&
                           (table->received == 0 || Clock::now() - last_used > MAX_IDLE_TIME));

        bytes += is_useless ? 0 : (int64_t)table->size;
        entry = is_useless ? kept.erase(entry) : std::next(entry);
    }
    while (bytes > room) {
        auto oldest = least_recently_used([](const Kept &) { return true; });

        bytes -= (int64_t)oldest->second.table->size;
        kept.erase(oldest);
    }
}

bool evict_kept_table()
{
    std::lock_guard lock(mutex);
    auto oldest = least_recently_used(
        [](const Kept &entry) { return entry.is_idle() && entry.table->bytes_on_card > 0; });

    if (oldest == kept.end())
        return false;
    kept.erase(oldest);
    return true;
}

int64_t kept_table_bytes()
{
    std::lock_guard lock(mutex);
    int64_t bytes = 0;

    for (const auto &[key, entry] : kept)
        bytes += entry.table->bytes_on_card;
    return bytes;
}
