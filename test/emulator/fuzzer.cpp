/*
 * A libFuzzer target for everything that the service reads from a backend.
 *
 * Random bytes would fail the first check, so an input is a seed for a valid job, followed by
 * changes to the job's bytes on the wire. Whatever the service accepts, it also runs.
 */
#include <algorithm>
#include <cstring>

#include <fuzzer/FuzzedDataProvider.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "service/connection.h"
#include "service/residency.h"

extern "C" {
#include "../unit/random_job.h"
}

constexpr uint32_t MAX_SPAN_ROWS = 300;
constexpr int64_t MEMORY_LIMIT = 64 << 20;

namespace
{
/* A staging file's bytes, and the parts of it that are worth changing. */
struct Image {
    size_t add(const void *data, size_t size)
    {
        size_t offset = bytes.size();

        bytes.insert(bytes.end(), static_cast<const uint8_t *>(data),
                     static_cast<const uint8_t *>(data) + size);
        mark(offset, size);
        /* Tables and columns have their counts and offsets in front. */
        mark(offset, std::min(size, sizeof(Column)));
        return offset;
    }
    void mark(size_t offset, size_t size)
    {
        if (size)
            parts.emplace_back(offset, size);
    }

    std::vector<uint8_t> bytes;
    std::vector<std::pair<size_t, size_t>> parts;
};
} // namespace

static size_t add_program(Image &image, const Program &program)
{
    size_t start = image.add(&program, sizeof program);
    size_t sink = start + offsetof(Program, sink);

    for (int i = 0; i < program.step_count; i++)
        image.mark(start + offsetof(Program, steps) + i * sizeof(Step), sizeof(Step));
    image.mark(start + offsetof(Program, stages), program.stage_count * sizeof(Stage));
    image.mark(start + offsetof(Program, joins), program.join_count * sizeof(HashJoinSpec));
    image.mark(start + offsetof(Program, tables), program.table_count * sizeof(ProgramTable));
    image.mark(sink, offsetof(Sink, words) + program.sink.word_count * sizeof(StepId));
    image.mark(sink + offsetof(Sink, interned), program.sink.record_words);
    for (int i = 0; i < program.sink.accumulator_count; i++)
        image.mark(sink + offsetof(Sink, accumulators) + i * sizeof(Accumulator),
                   sizeof(Accumulator));
    for (int i = 0; i < program.table_count; i++)
        image.add(program.tables[i].data, program.tables[i].size);
    return start;
}

static size_t add_batch(Image &image, const Span &span, uint32_t column_count)
{
    WireBatch batch = {1, column_count, 1, 0};
    WireSegment segment = {span.segment->position_base, span.segment->rows};
    WireSpan rows = {0, span.start, std::min(span.stop, span.start + MAX_SPAN_ROWS)};
    std::vector<WireColumn> columns(column_count);

    for (uint32_t i = 0; i < column_count; i++) {
        const Column *column = span.segment->columns[i];

        columns[i] = {0, image.add(column, column->size), column->size};
    }

    size_t start = image.add(&batch, sizeof batch);

    image.add(&segment, sizeof segment);
    image.add(columns.data(), columns.size() * sizeof(WireColumn));
    image.add(&rows, sizeof rows);
    return start;
}

/* One more group, all zeros, and a string that it may name. */
static size_t add_records(Image &image, const Sink &sink)
{
    WireRecords header = {1, sink.record_words, 1, 4};
    std::vector<int64_t> words(sink.record_words);
    WireString string = {0, header.string_bytes};
    size_t start = image.add(&header, sizeof header);

    image.add(words.data(), words.size() * sizeof(int64_t));
    image.add(&string, sizeof string);
    image.add("text", header.string_bytes);
    return start;
}

/* A top-k of the groups by their first word, with ties. */
static size_t add_follow_up(Image &image, const Sink &groups)
{
    WireFollowUp wire = {true, {0, -1}};
    auto program = std::make_unique<Program>();
    Sink &sink = program->sink;
    auto step = [&](Operation operation, Shape shape, StepId a, int64_t x) {
        program->steps[program->step_count] = {
            (uint8_t)operation, (uint8_t)shape, 0, 0, a, NO_STEP, NO_STEP, NO_TABLE, x, 0};
        return program->step_count++;
    };
    StepId key = step(OP_COLUMN, groups.interned[0] ? SHAPE_TEXT : SHAPE_WORD, NO_STEP, 0);
    size_t start = image.add(&wire, sizeof wire);

    program->column_count = 2;
    sink.words[0] = groups.interned[0] ? step(OP_TEXT_LENGTH, SHAPE_WORD, key, 0) : key;
    sink.words[1] = step(OP_POSITION, SHAPE_WORD, NO_STEP, 1);
    sink.terminal = TERMINAL_TOP_K;
    sink.keep_ties = true;
    sink.limit = sink.key_words = 1;
    sink.record_words = sink.word_count = 2;
    add_program(image, *program);
    return start;
}

/* Sends the program's last table, which then needs none of the bytes that follow the program. */
static size_t add_kept_table(Image &image, const Program &program)
{
    static uint64_t digests;
    uint64_t count = program.table_count > 0;
    ProgramTable table = program.tables[program.table_count - count];
    uint64_t size = count ? table.size : 0;
    WireTable wire = {
        {++digests, 0}, size, program.table_count - count, 0, size, image.add(table.data, size)};
    size_t start = image.add(&count, sizeof count);

    image.add(&wire, sizeof wire);
    return start;
}

static void send_request(int channel, const uint8_t *request, int descriptor)
{
    alignas(cmsghdr) char space[CMSG_SPACE(sizeof descriptor)] = {};
    iovec part = {const_cast<uint8_t *>(request), sizeof(Request)};
    msghdr message = {nullptr, 0, &part, 1, space, sizeof space, 0};

    *CMSG_FIRSTHDR(&message) = {CMSG_LEN(sizeof descriptor), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(CMSG_FIRSTHDR(&message)), &descriptor, sizeof descriptor);
    if (sendmsg(channel, &message, 0) < 0)
        abort();
}

extern "C" int LLVMFuzzerInitialize(int *, char ***)
{
    open_card();
    card.release_memory = release_some_memory;
    set_memory_limit(MEMORY_LIMIT);
    return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    FuzzedDataProvider input(data, size);
    std::unique_ptr<Memory, decltype(&memory_destroy)> memory(memory_create(SIZE_MAX),
                                                              memory_destroy);
    RandomJob job = random_job(input.ConsumeIntegral<uint16_t>(), memory.get());
    Image image;

    if (job.span_count == 0)
        return 0;

    size_t program = add_program(image, *job.program);
    size_t batch = add_batch(image, job.spans[0], job.program->column_count);
    const Sink &sink = job.program->sink;
    std::vector<Request> requests;
    auto request = [&](RequestKind kind, size_t offset) {
        requests.push_back({PROTOCOL_VERSION, kind, offset, MEMORY_LIMIT, KERNEL_AUTO});
    };

    request(REQUEST_OPEN, 0);
    request(REQUEST_OFFER, batch);
    request(REQUEST_ADD_TABLES, add_kept_table(image, *job.program));
    request(REQUEST_PROGRAM, program);
    request(REQUEST_BATCH, batch);
    if (terminal_has_groups(sink.terminal) && job.span_count % 2) {
        request(REQUEST_RECORDS, add_records(image, sink));
        request(REQUEST_FOLLOW_UP, add_follow_up(image, sink));
    }
    request(REQUEST_FINISH, image.bytes.size());

    size_t first_request = image.add(requests.data(), requests.size() * sizeof(Request));

    while (input.remaining_bytes()) {
        auto [offset, length] = image.parts[input.ConsumeIntegral<uint16_t>() % image.parts.size()];

        offset += input.ConsumeIntegralInRange<size_t>(0, length - 1);
        image.bytes[offset] += input.ConsumeIntegral<uint8_t>();
    }

    Descriptor staging(memfd_create("staging", 0));
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends) < 0)
        abort();

    Descriptor backend(ends[0]), service(ends[1]);

    StagingCursor{staging.number(), 0}.write(image.bytes.data(), first_request);
    for (size_t i = 0; i < requests.size(); i++)
        send_request(ends[0], &image.bytes[first_request + i * sizeof(Request)], staging.number());
    serve_connection(service.number());
    while (evict_kept_table())
        ;
    if (card.memory_used != 0)
        abort();
    return 0;
}
