/* The service's side of device/protocol.h: packets, the staging memfd and the shared cache. */
#ifndef SERVICE_WIRE_H
#define SERVICE_WIRE_H

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "device/protocol.h"
#include "program/segment.h"
#include "service/errors.h"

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
void send_reply(int channel, ReplyKind kind, Reply reply = {}, const std::string &text = "");

/* Reads or writes consecutive bytes of a staging memfd. */
struct StagingCursor {
    int file;
    uint64_t offset;

    void read(void *into, size_t size);
    void write(const void *from, size_t size);
};

struct ReceivedBatch {
    uint32_t column_count = 0;
    std::vector<WireSegment> segments;
    std::vector<WireColumn> columns;
    std::vector<WireSpan> spans;

    const WireColumn &column(size_t segment, size_t number) const
    {
        return columns[segment * column_count + number];
    }
};

ReceivedBatch read_batch(StagingCursor cursor);

/* Its tables point into `table_words`. */
struct ReceivedProgram {
    std::unique_ptr<Program> program;
    std::vector<std::vector<int64_t>> table_words;
};

/* The program has passed check_program. */
ReceivedProgram read_program(StagingCursor cursor, uint64_t max_table_bytes);

/*
 * The cache is read optimistically, as with a seqlock: a copy of a column is valid only if its
 * generation is the same before and after.
 */
void map_cache(const Descriptor &file);
bool is_in_cache(const WireColumn &column);

/* Copies a column from the cache or from `staging`, and checks the copy. */
void read_column(const WireColumn &column, int staging, Column *into);

#endif
