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

    /* ECONNRESET comes ahead of what the peer sent before it closed, such as part of a table. */
    do
        size = recvmsg(channel, &message, MSG_CMSG_CLOEXEC | MSG_TRUNC);
    while (size < 0 && (errno == EINTR || errno == ECONNRESET));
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

static int events_on(int channel, short wanted)
{
    pollfd watched = {channel, wanted, 0};

    return poll(&watched, 1, 0) > 0 ? watched.revents : 0;
}

bool packet_is_waiting(int channel)
{
    return events_on(channel, POLLIN) != 0;
}

bool peer_has_left(int channel)
{
    return events_on(channel, POLLIN) & (POLLHUP | POLLERR);
}

bool peer_is_reading(int channel)
{
    return events_on(channel, POLLOUT) & POLLOUT;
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

template <typename Item> static std::vector<Item> read_vector(StagingCursor &cursor, size_t count)
{
    std::vector<Item> items;

    cursor.append_to(items, 0, count * sizeof(Item));
    return items;
}

namespace
{
/* Reads a block of the cache, which may be changing: see map_cache. */
struct CacheCursor {
    const uint8_t *next;
    size_t left;
};
} // namespace

template <typename Item> static std::vector<Item> read_vector(CacheCursor &cursor, size_t count)
{
    size_t bytes = count * sizeof(Item);

    require(bytes <= cursor.left, "manifest");

    std::vector<Item> items(count);

    if (bytes)
        memcpy(items.data(), cursor.next, bytes);
    cursor = {cursor.next + bytes, cursor.left - bytes};
    return items;
}

static void check_place(const WireColumn &column)
{
    require(column.offset % alignof(Column) == 0 && column.offset <= cache_size &&
                column.size <= cache_size - column.offset,
            "place in the cache");
}

template <typename Cursor> static ReceivedBatch read_lists(Cursor &cursor, const WireBatch &header)
{
    size_t columns = (size_t)header.segment_count * header.column_count;
    ReceivedBatch batch;

    require(header.column_count <= MAX_COLUMNS && header.segment_count <= MAX_BATCH_ITEMS &&
                header.span_count <= MAX_BATCH_ITEMS && columns <= MAX_BATCH_ITEMS &&
                header.range_count <= MAX_BATCH_ITEMS,
            "batch");
    batch.column_count = header.column_count;
    batch.segments = read_vector<WireSegment>(cursor, header.segment_count);
    batch.columns = read_vector<WireColumn>(cursor, columns);
    batch.spans = read_vector<WireSpan>(cursor, header.span_count);
    batch.ranges = read_vector<WireRange>(cursor, header.range_count);

    for (const WireSegment &segment : batch.segments)
        require(segment.rows <= MAX_SEGMENT_ROWS, "segment");
    for (const WireColumn &column : batch.columns) {
        require(column.size >= sizeof(Column) && column.size <= UINT32_MAX, "column");
        if (column.generation)
            check_place(column);
    }
    for (const WireSpan &span : batch.spans)
        require(span.segment < batch.segments.size() && span.start <= span.stop &&
                    span.stop <= batch.segments[span.segment].rows,
                "span");
    for (const WireRange &range : batch.ranges) {
        require(range.manifest.generation && range.manifest.size >= sizeof(Manifest) &&
                    range.first <= range.stop && range.segments_before <= batch.segments.size(),
                "range");
        check_place(range.manifest);
    }
    return batch;
}

ReceivedBatch read_batch(StagingCursor cursor)
{
    WireBatch header;

    cursor.read(&header, sizeof header);
    return read_lists(cursor, header);
}

ReceivedManifest read_manifest(const WireColumn &handle)
{
    bool was_there = is_in_cache(handle);
    std::vector<uint8_t> copy(cache_base + handle.offset, cache_base + handle.offset + handle.size);

    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    if (!was_there || !is_in_cache(handle))
        throw JobError("a manifest left the cache while the GPU service read it");

    CacheCursor cursor = {copy.data(), copy.size()};
    Manifest header = read_vector<Manifest>(cursor, 1)[0];
    ReceivedManifest manifest = {
        handle,
        read_lists(cursor, {header.segment_count, header.column_count, header.span_count, 0}),
        read_vector<uint32_t>(cursor, header.entry_count + size_t{1})};
    const ReceivedBatch &batch = manifest.batch;

    require(manifest.first_spans.front() == 0 && manifest.first_spans.back() == header.span_count &&
                std::is_sorted(manifest.first_spans.begin(), manifest.first_spans.end()) &&
                std::all_of(batch.columns.begin(), batch.columns.end(),
                            [](const WireColumn &column) { return column.generation != 0; }) &&
                std::all_of(batch.spans.begin(), batch.spans.end(),
                            [](const WireSpan &span) { return span.start < span.stop; }),
            "manifest");
    return manifest;
}

std::vector<WireTable> read_tables(StagingCursor cursor, LookupTables &tables)
{
    uint64_t count;

    cursor.read(&count, sizeof count);
    require(count <= MAX_TABLES, "table");

    std::vector<WireTable> named = read_vector<WireTable>(cursor, count);

    for (WireTable &wire : named) {
        require(wire.number < MAX_TABLES, "table number");

        std::shared_ptr<LookupTable> &table = tables[wire.number];

        if (!table)
            table = kept_table(wire);
        wire.start = table->add(wire.start, wire.length, {cursor.file, wire.offset});
    }
    return named;
}

ReceivedProgram read_program(StagingCursor cursor, LookupTables named)
{
    ReceivedProgram received = {std::make_unique<Program>(), std::move(named)};
    Program &program = *received.program;
    uint64_t start = cursor.offset;
    uint64_t room = card.memory_limit;

    /* The unused steps are most of a program, and a hole in the file. */
    cursor.read(&program, offsetof(Program, steps));
    require(program.step_count <= MAX_STEPS && program.table_count <= MAX_TABLES, "program");
    cursor.read(program.steps, program.step_count * sizeof(Step));
    cursor.offset = start + offsetof(Program, stages);
    cursor.read(reinterpret_cast<char *>(&program) + offsetof(Program, stages),
                sizeof program - offsetof(Program, stages));
    for (int i = 0; i < program.table_count; i++) {
        std::shared_ptr<LookupTable> &table = received.tables[i];
        uint64_t size = program.tables[i].size;

        if (size > room)
            throw OutOfDeviceMemory();
        room -= size;
        if (!table) {
            table = std::make_shared<LookupTable>(size, false);
            cursor.offset += table->add(0, size, cursor);
        }
        require(table->size == size, "table");
        program.tables[i] = table->contents();
    }
    check_program(program, received.tables);
    return received;
}

ReceivedFollowUp read_follow_up(StagingCursor cursor)
{
    WireFollowUp wire;

    cursor.read(&wire, sizeof wire);
    return {wire.picks != 0, {wire.words, wire.words + MAX_COLUMNS}, read_program(cursor, {})};
}

ReceivedRecords read_records(StagingCursor cursor)
{
    WireRecords header;

    cursor.read(&header, sizeof header);
    require(header.count <= MAX_BATCH_ITEMS && header.width <= MAX_RECORD_WORDS, "records");

    ReceivedRecords records = {header.count,
                               read_vector<int64_t>(cursor, (size_t)header.count * header.width),
                               read_vector<WireString>(cursor, header.string_count),
                               read_vector<uint8_t>(cursor, header.string_bytes)};

    for (const WireString &string : records.strings)
        require(string.start <= header.string_bytes &&
                    string.length <= header.string_bytes - string.start,
                "string");
    return records;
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
