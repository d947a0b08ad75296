/*
 * A program's lookup tables, such as a join's hash table. Large ones are kept between jobs, in a
 * content-addressed LRU cache: the key is a digest of the bytes, so a kept table is never stale.
 *
 * A table may arrive in parts from several jobs, since a backend sends only while its query runs.
 */
#ifndef SERVICE_LOOKUP_TABLES_H
#define SERVICE_LOOKUP_TABLES_H

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "device/protocol.h"
#include "service/stream_set.h"

struct StagingCursor;

class LookupTable
{
  public:
    LookupTable(uint64_t size, bool is_kept) : size(size), is_kept(is_kept)
    {
    }

    /* Takes `length` bytes from `start` on, less those that it has. Returns how many it now has. */
    uint64_t add(uint64_t start, uint64_t length, StagingCursor from);

    /* The rest is for a table that has all its bytes. Those then never change. */
    ProgramTable contents();
    const void *on_card(StreamSet &streams); /* the first call copies it there */

    /* Runs `check`, which throws if it fails, unless the table has passed it for this `use`. */
    template <typename Check> void check_once(unsigned use, Check check)
    {
        ProgramTable table = contents();
        std::lock_guard lock(mutex_);

        if (!passed_checks_.count(use))
            check(table);
        passed_checks_.insert(use);
    }

    const uint64_t size;
    const bool is_kept;
    std::atomic<uint64_t> received{0};
    std::atomic<int64_t> bytes_on_card{0};

  private:
    std::mutex mutex_;
    std::vector<int64_t> words_;
    std::set<unsigned> passed_checks_;
    DeviceBuffer buffer_;
};

/* By their numbers in a program. */
using LookupTables = std::map<uint32_t, std::shared_ptr<LookupTable>>;

/* Finds or starts the table that `wire` names. */
std::shared_ptr<LookupTable> kept_table(const WireTable &wire);

/* Drops the tables that are over the limit or have long been idle. */
void tidy_kept_tables();
bool evict_kept_table(); /* false if every one on the card is in use */
int64_t kept_table_bytes();

#endif
