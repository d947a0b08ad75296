/* The service's side of device/protocol.h: packets, the staging memfd and the shared cache. */
#ifndef SERVICE_WIRE_H
#define SERVICE_WIRE_H

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "device/protocol.h"
#include "program/segment.h"
#include "service/errors.h"
#include "service/lookup_tables.h"

class Descriptor
{
  public:
    explicit Descriptor(int number = -1) : number_(number)
    {
    }
    Descriptor(Descriptor &&other) noexcept;
    Descriptor &operator=(Descriptor &&other) noexcept;
    ~Descriptor();

    int number() const
    {
        return number_;
    }

  private:
    int number_;
};

struct Packet {
    Request request = {};
    Descriptor descriptors[MAX_PASSED_DESCRIPTORS];
};

/* Waits for the next packet. Returns nullopt if the peer has disconnected. */
std::optional<Packet> receive_packet(int channel);
bool packet_is_waiting(int channel);
bool peer_has_left(int channel);
bool peer_is_reading(int channel); /* so that a reply will not block */
void send_reply(int channel, ReplyKind kind, Reply reply = {}, const std::string &text = "");

/* Reads or writes consecutive bytes of a staging memfd. */
struct StagingCursor {
    int file;
    uint64_t offset;

    void read(void *into, size_t size);
    void write(const void *from, size_t size);

    /* Fills `items` from byte `start` to `stop`. It grows by steps, so a false size ends early. */
    template <typename Item> void append_to(std::vector<Item> &items, size_t start, size_t stop)
    {
        constexpr size_t STEP_BYTES = 16 << 20;

        for (size_t step; start < stop; start += step) {
            step = std::min(stop - start, STEP_BYTES);
            items.resize((start + step + sizeof(Item) - 1) / sizeof(Item));
            read(reinterpret_cast<char *>(items.data()) + start, step);
        }
    }
};

struct ReceivedBatch {
    uint32_t column_count = 0;
    std::vector<WireSegment> segments;
    std::vector<WireColumn> columns;
    std::vector<WireSpan> spans;
    std::vector<WireRange> ranges;

    const WireColumn &column(size_t segment, size_t number) const
    {
        return columns[segment * column_count + number];
    }
};

ReceivedBatch read_batch(StagingCursor cursor);

struct ReceivedManifest {
    uint32_t entry_count() const
    {
        return first_spans.size() - 1;
    }

    WireColumn handle;
    ReceivedBatch batch;
    std::vector<uint32_t> first_spans;
};

ReceivedManifest read_manifest(const WireColumn &handle);

/* Finds and adds to the kept tables that a request names. Their `start` is then what each has. */
std::vector<WireTable> read_tables(StagingCursor cursor, LookupTables &tables);

/* The program has passed check_program, and its tables point into these. */
struct ReceivedProgram {
    std::unique_ptr<Program> program;
    LookupTables tables;
};

ReceivedProgram read_program(StagingCursor cursor, LookupTables named);

struct ReceivedFollowUp {
    bool picks;
    std::vector<int32_t> words;
    ReceivedProgram program;
};

ReceivedFollowUp read_follow_up(StagingCursor cursor);

struct ReceivedRecords {
    size_t count;
    std::vector<int64_t> words;
    std::vector<WireString> strings;
    std::vector<uint8_t> bytes;
};

ReceivedRecords read_records(StagingCursor cursor);

/*
 * The cache is read optimistically, as with a seqlock: a copy of a column is valid only if its
 * generation is the same before and after.
 */
void map_cache(const Descriptor &file);
bool is_in_cache(const WireColumn &column);

/* Copies a column from the cache or from `staging`, and checks the copy. */
void read_column(const WireColumn &column, int staging, Column *into);

#endif
