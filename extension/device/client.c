/*
 * The GPU service's asynchronous client: one job's connection.
 *
 * Bulk data goes through the staging memfd, a sparse file that is divided into regions. Batches are
 * double-buffered: they fill one region while the service reads the other, which bounds the memory
 * that a job takes. Cached columns are not copied, since the service maps the cache. The program
 * and its tables are sent only once rows follow, so that a job that merely offers segments is
 * cheap.
 */
#include "device/client.h"

#include <assert.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "device/channel.h"

#define REGION_SPACING ((uint64_t)1 << 40)
/* A region takes no further batch once it holds this much. */
#define REGION_FULL_BYTES ((uint64_t)8 << 20)
/* The service merges waiting batches into one launch. This many messages fit a socket's buffer. */
#define MAX_WAITING_BATCHES 128
/*
 * Spans alternate among a few segments, so number_segments looks back only this far. A segment that
 * recurs later is listed twice.
 */
#define RECENT_SEGMENTS 8

typedef enum Region {
    REGION_EVEN,
    REGION_ODD,
    REGION_SETUP,
    REGION_RESULT,
    REGION_COUNT
} Region;

struct DeviceJob {
    ServiceAddress address;
    const Program *program;
    size_t budget;
    InterruptCheck *check;
    int channel;
    int staging;
    DeviceJobState state;
    char breakage[REPLY_TEXT_SIZE];

    uint64_t used[REGION_COUNT];
    Region filling;
    int64_t batches_before_filling; /* once these are done, the other region is free */
    int64_t batches_sent;
    int64_t batches_done;

    bool program_sent;
    bool offered;
    bool finishing;
    int resident;
    int64_t quiet_since;

    ResultSummary summary;
    Value *strings;           /* followed by their bytes */
    WireString *wire_strings; /* here, so that a cancel cannot leak them */
};

static void break_job(DeviceJob *job, const char *what, int error)
{
    if (job->state != DEVICE_RUNNING)
        return;
    job->state = DEVICE_BROKEN;
    snprintf(job->breakage, sizeof job->breakage, "%s%s%s", what, error ? ": " : "",
             error ? strerror(error) : "");
}

static bool awaits_reply(const DeviceJob *job)
{
    return job->finishing || job->batches_done < job->batches_sent ||
           (job->offered && job->resident < 0);
}

static void send_request(DeviceJob *job, RequestKind kind, uint64_t offset)
{
    Request request = {.kind = kind,
                       .offset = offset,
                       .limit = job->budget > INT64_MAX ? INT64_MAX : job->budget,
                       .kernel_mode = job->address.kernel_mode};

    if (job->state != DEVICE_RUNNING)
        return;
    if (!awaits_reply(job))
        job->quiet_since = channel_clock_ms();
    /* If the service has hung up, the next poll learns why. */
    if (!channel_send(job->channel, request, kind == REQUEST_OPEN ? job->staging : -1, -1) &&
        errno != EPIPE && errno != ECONNRESET)
        break_job(job, "could not write to the GPU service", errno);
}

/* Appends bytes to a region, with no padding, and returns their offset in the staging memfd. */
static uint64_t stage(DeviceJob *job, Region region, const void *data, size_t size)
{
    uint64_t offset = region * REGION_SPACING + job->used[region];

    job->used[region] += size;
    for (size_t done = 0; done < size && job->state == DEVICE_RUNNING;) {
        ssize_t written =
            pwrite(job->staging, (const char *)data + done, size - done, (off_t)(offset + done));

        if (written >= 0)
            done += written;
        else if (errno != EINTR)
            break_job(job, "could not stage rows for the GPU service", errno);
    }
    return offset;
}

DeviceJob *device_job_connect(ServiceAddress address, const Program *program, size_t budget,
                              InterruptCheck *check)
{
    DeviceJob *job = malloc(sizeof *job);

    if (!job)
        return NULL;
    *job = (DeviceJob){
        .address = address, .program = program, .budget = budget, .check = check, .resident = -1};
    job->staging = memfd_create("split_exec staging", MFD_CLOEXEC);
    job->channel = job->staging < 0 ? -1 : channel_connect(address.socket_path);
    if (job->channel < 0)
        break_job(job, "could not connect to the GPU service", errno);
    send_request(job, REQUEST_OPEN, 0);
    return job;
}

static void send_program(DeviceJob *job)
{
    const Program *program = job->program;

    if (job->program_sent)
        return;
    job->program_sent = true;

    uint64_t offset = stage(job, REGION_SETUP, program, sizeof *program);

    for (int i = 0; i < program->table_count; i++) {
        EACH_BLOCK (start, count, program->tables[i].size, BYTES_BETWEEN_POLLS, job->check)
            stage(job, REGION_SETUP, (const char *)program->tables[i].data + start, count);
    }
    send_request(job, REQUEST_PROGRAM, offset);
}

static WireColumn place_column(DeviceJob *job, Region region, const Column *column)
{
    WireColumn wire = {.generation = column->generation, .size = column->size};

    wire.offset = wire.generation ? (uint64_t)((const char *)column - job->address.cache_base)
                                  : stage(job, region, column, column->size);
    return wire;
}

/* Stages a batch up to its spans, and returns its offset. */
static uint64_t stage_segments(DeviceJob *job, Region region, const Segment *const *segments,
                               int count, int span_count)
{
    size_t columns = job->program->column_count;
    WireBatch batch = {count, columns, span_count};
    size_t size = count * (sizeof(WireSegment) + columns * sizeof(WireColumn));
    WireSegment *wire_segments = malloc(size + 1);

    if (!wire_segments) {
        break_job(job, "could not describe rows to the GPU service", ENOMEM);
        return 0;
    }

    WireColumn *wire_column = (WireColumn *)(wire_segments + count);

    for (int i = 0; i < count; i++) {
        wire_segments[i] = (WireSegment){segments[i]->position_base, segments[i]->rows};
        for (size_t column = 0; column < columns; column++)
            *wire_column++ = place_column(job, region, segments[i]->columns[column]);
    }

    uint64_t offset = stage(job, region, &batch, sizeof batch);

    stage(job, region, wire_segments, size);
    free(wire_segments);
    return offset;
}

void device_job_offer(DeviceJob *job, const Segment *const *segments, int count)
{
    send_request(job, REQUEST_OFFER, stage_segments(job, REGION_SETUP, segments, count, 0));
    job->offered = true;
    job->resident = -1;
}

int device_job_resident(const DeviceJob *job)
{
    return job->resident;
}

static bool region_is_full(const DeviceJob *job)
{
    return job->used[job->filling] >= REGION_FULL_BYTES;
}

static bool other_region_is_free(const DeviceJob *job)
{
    return job->batches_done >= job->batches_before_filling;
}

bool device_job_has_room(const DeviceJob *job)
{
    return job->batches_sent - job->batches_done < MAX_WAITING_BATCHES &&
           (!region_is_full(job) || other_region_is_free(job));
}

/* Lists the spans' segments, and returns their number. */
static int number_segments(const Span *spans, int count, const Segment **segments, WireSpan *wire)
{
    int distinct = 0;

    for (int i = 0; i < count; i++) {
        int oldest = distinct > RECENT_SEGMENTS ? distinct - RECENT_SEGMENTS : 0;
        int number = distinct - 1;

        while (number >= oldest && segments[number] != spans[i].segment)
            number--;
        if (number < oldest)
            segments[number = distinct++] = spans[i].segment;
        wire[i] = (WireSpan){number, spans[i].start, spans[i].stop};
    }
    return distinct;
}

void device_job_submit(DeviceJob *job, const Span *spans, int count)
{
    assert(!job->finishing);
    /* This may be cancelled, so it comes before the allocations. */
    send_program(job);

    const Segment **segments = calloc(count + 1, sizeof(const Segment *));
    WireSpan *wire = calloc(count + 1, sizeof *wire);

    if (region_is_full(job) && other_region_is_free(job)) {
        job->filling = job->filling == REGION_EVEN ? REGION_ODD : REGION_EVEN;
        job->used[job->filling] = 0;
        job->batches_before_filling = job->batches_sent;
    }
    if (segments && wire) {
        int distinct = number_segments(spans, count, segments, wire);
        uint64_t offset = stage_segments(job, job->filling, segments, distinct, count);

        stage(job, job->filling, wire, count * sizeof *wire);
        send_request(job, REQUEST_BATCH, offset);
    } else {
        break_job(job, "could not describe rows to the GPU service", ENOMEM);
    }
    job->batches_sent++;
    free(segments);
    free(wire);
}

int64_t device_job_batches_done(const DeviceJob *job)
{
    return job->batches_done;
}

void device_job_finish(DeviceJob *job)
{
    assert(!job->finishing);
    send_program(job);
    send_request(job, REQUEST_FINISH, REGION_RESULT * REGION_SPACING);
    job->finishing = true;
}

static void take_reply(DeviceJob *job, const Reply *reply)
{
    job->quiet_since = channel_clock_ms();
    if (reply->kind == REPLY_RESIDENT) {
        job->resident = (int)reply->count;
    } else if (reply->kind == REPLY_PROGRESS) {
        job->batches_done = reply->count;
    } else if (reply->kind == REPLY_RESULT) {
        job->summary = reply->result;
        job->batches_done = job->batches_sent;
        job->state = DEVICE_FINISHED;
    }
}

DeviceJobState device_job_poll(DeviceJob *job)
{
    while (job->state == DEVICE_RUNNING) {
        Reply reply;
        Receipt receipt = channel_receive(job->channel, &reply);

        if (receipt == RECEIPT_REPLY)
            take_reply(job, &reply);
        else if (receipt == RECEIPT_END)
            break_job(job, reply.text, 0);
        else if (awaits_reply(job) &&
                 channel_clock_ms() - job->quiet_since >= job->address.timeout_ms)
            break_job(job, "the GPU service did not answer in time", 0);
        else
            break;
    }
    return job->state;
}

int device_job_socket(const DeviceJob *job)
{
    return job->state == DEVICE_RUNNING ? job->channel : -1;
}

unsigned device_job_failure(const DeviceJob *job)
{
    return (unsigned)job->summary.failure;
}

unsigned device_job_kernel_uses(const DeviceJob *job)
{
    return (unsigned)job->summary.kernel_uses;
}

const char *device_job_error(const DeviceJob *job)
{
    return job->breakage;
}

/*
 * Reads the result's next bytes. Returns a failure, or 0. A short result gives FAULT_UNFIT, so that
 * the query is rerun with the stock plan.
 */
static unsigned read_result(DeviceJob *job, void *into, size_t size)
{
    if (!into)
        return FAILURE_MEMORY;
    for (size_t done = 0; done < size;) {
        size_t wanted = next_block(job->check, size - done, BYTES_BETWEEN_POLLS);
        ssize_t got = pread(job->staging, (char *)into + done, wanted,
                            (off_t)(REGION_RESULT * REGION_SPACING + job->used[REGION_RESULT]));

        if (got < 0 && errno == EINTR)
            continue;
        if (got <= 0)
            return FAULT_UNFIT;
        done += got;
        job->used[REGION_RESULT] += got;
    }
    return 0;
}

/* The backend uses string numbers as array indexes, and a faulty card must not crash it. */
static bool names_only_known_strings(const DeviceJob *job, RecordRun run)
{
    const Sink *sink = &job->program->sink;

    EACH_BLOCK (start, count, run.count, records_between_polls(sink->record_words), job->check) {
        for (int word = 0; word < sink->record_words; word++) {
            for (size_t i = start; sink->interned[word] && i < start + count; i++) {
                if (run.words[i * sink->record_words + word] >= (int64_t)job->summary.string_count)
                    return false;
            }
        }
    }
    return true;
}

static unsigned read_records(DeviceJob *job, DeviceResult *result, Memory *memory)
{
    const Sink *sink = &job->program->sink;
    size_t size = job->summary.record_count * sink->record_words * sizeof(int64_t);

    if (job->summary.record_count == 0)
        return 0;

    int64_t *words = memory_alloc(memory, size ? size : 1);
    unsigned failure = read_result(job, words, size);

    result->records = (RecordRun){words, job->summary.record_count, words};
    if (!failure && !names_only_known_strings(job, result->records))
        return FAULT_UNFIT;
    return failure;
}

static unsigned read_strings(DeviceJob *job, DeviceResult *result)
{
    size_t count = job->summary.string_count;
    size_t byte_count = job->summary.string_bytes;

    free(job->strings);
    free(job->wire_strings);
    job->strings = malloc(count * sizeof(Value) + byte_count + MEMORY_ALIGNMENT);
    job->wire_strings = calloc(count + 1, sizeof(WireString));
    if (!job->strings)
        return FAILURE_MEMORY;

    uint8_t *bytes = (uint8_t *)(job->strings + count);
    WireString *wire = job->wire_strings;
    unsigned failure = read_result(job, wire, count * sizeof *wire);

    EACH_BLOCK (start, block, count, WORDS_BETWEEN_POLLS, job->check) {
        for (size_t i = start; i < start + block && !failure; i++) {
            if (wire[i].start > byte_count || wire[i].length > byte_count - wire[i].start)
                failure = FAULT_UNFIT;
            else
                job->strings[i] = value_text(bytes + wire[i].start, (int64_t)wire[i].length);
        }
    }
    free(wire);
    job->wire_strings = NULL;
    result->strings = job->strings;
    result->string_count = (int64_t)count;
    return failure ? failure : read_result(job, bytes, byte_count);
}

DeviceResult device_job_result(DeviceJob *job, Memory *memory)
{
    const Program *program = job->program;
    DeviceResult result = {0};
    unsigned failure = (unsigned)job->summary.failure;

    assert(job->state == DEVICE_FINISHED);
    job->used[REGION_RESULT] = 0;
    if (!failure)
        failure = read_records(job, &result, memory);
    if (!failure)
        failure = read_strings(job, &result);
    for (int i = 0; i < program->join_count && !failure; i++) {
        const JoinTable *table = join_table_of(program, i);

        if (!hash_join_marks_matches(program->joins[i].kind))
            continue;
        result.matched[i] = memory_alloc(memory, (size_t)table->rows + 1);
        failure = read_result(job, result.matched[i], table->rows);
    }
    if (!failure)
        return result;
    if (result.records.block)
        memory_free(memory, result.records.block);
    for (int i = 0; i < program->join_count; i++) {
        if (result.matched[i])
            memory_free(memory, result.matched[i]);
    }
    return (DeviceResult){.failure = failure};
}

void device_job_close(DeviceJob *job)
{
    if (!job)
        return;
    if (job->channel >= 0)
        close(job->channel);
    if (job->staging >= 0)
        close(job->staging);
    free(job->strings);
    free(job->wire_strings);
    free(job);
}
