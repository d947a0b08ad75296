/*
 * The GPU's column cache: copies of columns of the shared cache, keyed by their generation. A
 * column that has a copy here is resident.
 *
 * Eviction is LRU by scan, and takes a scan's trailing segments first: the GPU works on a table's
 * leading pages, and a scan larger than the card must not evict its own start.
 *
 * A scan of a manifest touches only the manifest. Its columns get that rank before any eviction.
 */
#ifndef SERVICE_RESIDENCY_H
#define SERVICE_RESIDENCY_H

#include <chrono>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "service/card.h"
#include "service/wire.h"

struct ResidentColumn {
    WireColumn source;
    Column header;
    DeviceBuffer buffer;
};

/* A reference that keeps a column's memory alive while the card may read it, even if evicted. */
using ColumnHold = std::shared_ptr<ResidentColumn>;

/* Eviction priority, lowest first: the last scan to use a column, and its place in that scan. */
struct Rank {
    uint64_t scan;
    uint64_t segment;

    bool operator<(const Rank &other) const
    {
        return scan != other.scan ? scan < other.scan : segment > other.segment;
    }
};

class ResidentManifest;

struct ManifestHold {
    std::shared_ptr<const ReceivedManifest> listing;
    std::shared_ptr<const ResidentManifest> resident;
};

class Residency
{
  public:
    uint64_t begin_scan();
    ColumnHold find(const WireColumn &column, Rank rank);

    /* `rank` is that of its first segment. */
    ManifestHold find_manifest(const WireColumn &handle, Rank rank);

    /* Evicts lower ranks to make room; NULL if that is not enough. Publish it once it is copied. */
    ColumnHold allocate(const WireColumn &column, Rank rank, cudaStream_t stream);
    void publish(const ColumnHold &column, Rank rank);

    /* Returns how many leading segments and entries are resident, and leaves the rest to the
     * loader. */
    int64_t offer(ReceivedBatch received, uint64_t scan);
    [[noreturn]] void run_loader();

    bool evict_some();
    void describe(ServiceReport &report);

    std::atomic<int64_t> uploaded_bytes{0};

  private:
    struct Entry {
        ColumnHold column;
        Rank rank;
        std::vector<uint64_t> manifests; /* the generations of those that may hold it */
    };
    struct ManifestEntry {
        ManifestHold hold; /* its resident part goes when one of those columns is evicted */
        Rank rank = {};
        bool has_new_rank = false;
        std::chrono::steady_clock::time_point next_load;
    };
    /* Segments for the loader. `rank` is that of the batch's first. */
    struct Wanted {
        std::shared_ptr<const ReceivedBatch> batch;
        size_t first;
        size_t stop;
        Rank rank;
    };
    using Offer = std::vector<Wanted>;
    using Entries = std::unordered_map<uint64_t, Entry>;

    Entry *touch(const WireColumn &column, Rank rank);
    Entries::iterator drop(Entries::iterator entry);
    void raise_rank(ManifestEntry &manifest, Rank rank);
    void pass_ranks_to_columns();
    bool is_current(const ManifestHold &hold) const;
    bool note_holder(const ResidentManifest &resident, uint64_t generation);
    bool load_is_due(uint64_t generation);
    std::optional<size_t> first_lacking(const Wanted &wanted);
    bool evict_below(Rank rank);
    void tidy();
    void load(const Offer &offer);

    std::mutex mutex_;
    std::condition_variable offered_;
    Entries entries_;
    std::unordered_map<uint64_t, ManifestEntry> manifests_;
    bool has_new_ranks_ = false;
    int64_t resident_bytes_ = 0;
    uint64_t scans_ = 0;
    std::deque<Offer> offers_;
    /* Ranks and generations, highest first, as they were when last sorted. */
    std::vector<std::pair<Rank, uint64_t>> victims_;
};

extern Residency residency;

#endif
