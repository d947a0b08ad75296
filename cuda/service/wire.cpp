/* Deserialization. Nothing from a backend is trusted: each message is copied, then validated. */
#include "service/wire.h"

#include <algorithm>
#include <cerrno>
#include <cstring>

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "service/checks.h"

constexpr uint32_t MAX_BATCH_ITEMS = 1 << 24;
constexpr uint64_t MAX_SEGMENT_ROWS = 1 << 28;
/* A vector grows by this much at a time, so a false count meets the file's end early. */
constexpr size_t READ_STEP_BYTES = 16 << 20;

static const uint8_t *cache_base;
static size_t cache_size;

Descriptor::Descriptor(Descriptor &&other) noexcept : number_(other.number_)
{
    other.number_ = -1;
}

Descriptor &Descriptor::operator=(Descriptor &&other) noexcept
{
    std::swap(number_, other.number_);
    return *this;
}

Descriptor::~Descriptor()
{
    if (number_ >= 0)
        close(number_);
}

std::optional<Packet> receive_packet(int channel)
{
    Packet packet;
    int numbers[MAX_PASSED_DESCRIPTORS];
    alignas(cmsghdr) char space[CMSG_SPACE(sizeof numbers)];
    iovec part = {&packet.request, sizeof packet.request};
    msghdr message = {nullptr, 0, &part, 1, space, sizeof space, 0};
    ssize_t size;

    do
        size = recvmsg(channel, &message, MSG_CMSG_CLOEXEC | MSG_TRUNC);
    while (size < 0 && errno == EINTR);
    if (size <= 0)
        return std::nullopt;

    const cmsghdr *header = CMSG_FIRSTHDR(&message);

    if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS) {
        size_t bytes = std::min(header->cmsg_len - CMSG_LEN(0), sizeof numbers);

        memcpy(numbers, CMSG_DATA(header), bytes);
        for (size_t i = 0; i < bytes / sizeof *numbers; i++)
            packet.descriptors[i] = Descriptor(numbers[i]);
    }
    if (size != sizeof packet.request || packet.request.version != PROTOCOL_VERSION)
        throw JobError(OTHER_VERSION_REASON);
    return packet;
}

static int events_on(int channel)
{
    pollfd watched = {channel, POLLIN, 0};

    return poll(&watched, 1, 0) > 0 ? watched.revents : 0;
}

bool packet_is_waiting(int channel)
{
    return events_on(channel) != 0;
}

bool peer_has_left(int channel)
{
    return events_on(channel) & (POLLHUP | POLLERR);
}

/* A peer that has left is noticed when it is next read from. */
void send_reply(int channel, ReplyKind kind, Reply reply, const std::string &text)
{
    reply.version = PROTOCOL_VERSION;
    reply.kind = kind;
    text.copy(reply.text, sizeof reply.text - 1);
    while (send(channel, &reply, sizeof reply, MSG_NOSIGNAL) < 0 && errno == EINTR)
        ;
}

void StagingCursor::read(void *into, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(file, static_cast<char *>(into) + done, size - done, (off_t)offset);

        if (got < 0 && errno == EINTR)
            continue;
        require(got > 0, "offset");
        done += got;
        offset += got;
    }
}

void StagingCursor::write(const void *from, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t put =
            pwrite(file, static_cast<const char *>(from) + done, size - done, (off_t)offset);

        if (put < 0 && errno == EINTR)
            continue;
        if (put <= 0)
            throw JobError(std::string("the GPU service could not write its result: ") +
                           strerror(errno));
        done += put;
        offset += put;
    }
}

template <typename Item> static std::vector<Item> read_vector(StagingCursor &cursor, size_t bytes)
{
    std::vector<Item> items;

    for (size_t done = 0; done < bytes;) {
        size_t step = std::min(bytes - done, READ_STEP_BYTES);

        items.resize((done + step + sizeof(Item) - 1) / sizeof(Item));
        cursor.read(reinterpret_cast<char *>(items.data()) + done, step);
        done += step;
    }
    return items;
}

ReceivedBatch read_batch(StagingCursor cursor)
{
    WireBatch header;
    ReceivedBatch batch;

    cursor.read(&header, sizeof header);

    size_t columns = (size_t)header.segment_count * header.column_count;

    require(header.column_count <= MAX_COLUMNS && header.segment_count <= MAX_BATCH_ITEMS &&
                header.span_count <= MAX_BATCH_ITEMS && columns <= MAX_BATCH_ITEMS,
            "batch");
    batch.column_count = header.column_count;
    batch.segments = read_vector<WireSegment>(cursor, header.segment_count * sizeof(WireSegment));
    batch.columns = read_vector<WireColumn>(cursor, columns * sizeof(WireColumn));
    batch.spans = read_vector<WireSpan>(cursor, header.span_count * sizeof(WireSpan));

    for (const WireSegment &segment : batch.segments)
        require(segment.rows <= MAX_SEGMENT_ROWS, "segment");
    for (const WireColumn &column : batch.columns) {
        require(column.size >= sizeof(Column) && column.size <= UINT32_MAX, "column");
        require(!column.generation ||
                    (column.offset % alignof(Column) == 0 && column.offset <= cache_size &&
                     column.size <= cache_size - column.offset),
                "place in the cache");
    }
    for (const WireSpan &span : batch.spans)
        require(span.segment < batch.segments.size() && span.start <= span.stop &&
                    span.stop <= batch.segments[span.segment].rows,
                "span");
    return batch;
}

ReceivedProgram read_program(StagingCursor cursor, uint64_t max_table_bytes)
{
    ReceivedProgram received = {std::make_unique<Program>(), {}};
    Program &program = *received.program;

    cursor.read(&program, sizeof program);
    require(program.table_count <= MAX_TABLES, "program");
    for (int i = 0; i < program.table_count; i++) {
        ProgramTable &table = program.tables[i];

        if (table.size > max_table_bytes)
            throw OutOfDeviceMemory();
        max_table_bytes -= table.size;
        table.data =
            received.table_words.emplace_back(read_vector<int64_t>(cursor, table.size)).data();
    }
    check_program(program);
    return received;
}

void map_cache(const Descriptor &file)
{
    struct stat status = {};
    void *base = fstat(file.number(), &status) < 0
                     ? MAP_FAILED
                     : mmap(nullptr, status.st_size, PROT_READ, MAP_SHARED, file.number(), 0);

    if (base == MAP_FAILED)
        throw CardError(std::string("the GPU service could not map the column cache: ") +
                        strerror(errno));
    cache_base = static_cast<const uint8_t *>(base);
    cache_size = status.st_size;
}

bool is_in_cache(const WireColumn &column)
{
    const Column *cached = reinterpret_cast<const Column *>(cache_base + column.offset);

    return __atomic_load_n(&cached->generation, __ATOMIC_ACQUIRE) == column.generation;
}

void read_column(const WireColumn &column, int staging, Column *into)
{
    if (column.generation) {
        bool was_there = is_in_cache(column);

        memcpy(into, cache_base + column.offset, column.size);
        __atomic_thread_fence(__ATOMIC_ACQUIRE);
        if (!was_there || !is_in_cache(column))
            throw JobError("a column left the cache while the GPU service read it");
    } else {
        StagingCursor{staging, column.offset}.read(into, column.size);
    }
    check_column(into, column.size);
}
