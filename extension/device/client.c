/*
 * The GPU service's asynchronous client: one job's connection.
 *
 * Bulk data goes through the staging memfd, a sparse file that is divided into regions. Batches are
 * double-buffered: they fill one region while the service reads the other, which bounds the memory
 * that a job takes. Cached columns are not copied, since the service maps the cache. The program
 * and its tables are sent only once rows follow, so that a job that merely offers segments is
 * cheap.
 */
#include "device/client_state.h"

#include <assert.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "device/channel.h"

/* A region takes no further batch once it holds this much. */
#define REGION_FULL_BYTES ((uint64_t)8 << 20)
/* The service merges waiting batches into one launch. This many messages fit a socket's buffer. */
#define MAX_WAITING_BATCHES 128
/*
 * Spans alternate among a few segments, so number_segments looks back only this far. A segment that
 * recurs later is listed twice.
 */
#define RECENT_SEGMENTS 8

void client_break(DeviceJob *job, const char *what, int error)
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
           (job->offered && job->resident < 0) || job->transfer == TABLES_ASKED_FOR;
}

void client_send(DeviceJob *job, RequestKind kind, uint64_t offset)
{
    bool is_unlimited = job->budget > INT64_MAX || (job->holds_groups && kind != REQUEST_FINISH);
    Request request = {.kind = kind,
                       .offset = offset,
                       .limit = is_unlimited ? INT64_MAX : (int64_t)job->budget,
                       .kernel_mode = job->address.kernel_mode};

    if (job->state != DEVICE_RUNNING)
        return;
    if (!awaits_reply(job))
        job->quiet_since = channel_clock_ms();
    /* If the service has hung up, the next poll learns why. */
    if (!channel_send(job->channel, request, kind == REQUEST_OPEN ? job->staging : -1, -1) &&
        errno != EPIPE && errno != ECONNRESET)
        client_break(job, "could not write to the GPU service", errno);
}

uint64_t client_stage(DeviceJob *job, Region region, const void *data, size_t size)
{
    uint64_t offset = region * REGION_SPACING + job->used[region];

    job->used[region] += size;
    for (size_t done = 0; done < size && job->state == DEVICE_RUNNING;) {
        ssize_t written =
            pwrite(job->staging, (const char *)data + done, size - done, (off_t)(offset + done));

        if (written >= 0)
            done += written;
        else if (errno != EINTR)
            client_break(job, "could not stage rows for the GPU service", errno);
    }
    return offset;
}

DeviceJob *device_job_connect(ServiceAddress address, const Program *program, size_t budget,
                              InterruptCheck *check)
{
    DeviceJob *job = malloc(sizeof *job);

    if (!job)
        return NULL;
    *job = (DeviceJob){.address = address,
                       .program = program,
                       .budget = budget,
                       .check = check,
                       .result_sink = &program->sink,
                       .resident = -1};
    job->staging = memfd_create("split_exec staging", MFD_CLOEXEC);
    job->channel = job->staging < 0 ? -1 : channel_connect(address.socket_path);
    if (job->channel < 0)
        client_break(job, "could not connect to the GPU service", errno);
    client_send(job, REQUEST_OPEN, 0);
    return job;
}

/* The unused steps are left as a hole. */
uint64_t client_stage_program(DeviceJob *job, const Program *program)
{
    size_t head = offsetof(Program, steps) + program->step_count * sizeof(Step);
    uint64_t offset = client_stage(job, REGION_SETUP, program, head);

    job->used[REGION_SETUP] += offsetof(Program, stages) - head;
    client_stage(job, REGION_SETUP, (const char *)program + offsetof(Program, stages),
                 sizeof *program - offsetof(Program, stages));
    for (int i = 0; i < program->table_count; i++) {
        if (program == job->program && client_names_table(job, i))
            continue;
        EACH_BLOCK (start, count, program->tables[i].size, BYTES_BETWEEN_POLLS, job->check)
            client_stage(job, REGION_SETUP, (const char *)program->tables[i].data + start, count);
    }
    return offset;
}

static void send_program(DeviceJob *job)
{
    assert(job->transfer == TABLES_UNNAMED || job->transfer == TABLES_SENT);
    if (job->program_sent)
        return;
    job->program_sent = true;
    client_send(job, REQUEST_PROGRAM, client_stage_program(job, job->program));
}

static WireColumn place_column(DeviceJob *job, Region region, const Column *column)
{
    WireColumn wire = {.generation = column->generation, .size = column->size};

    wire.offset = wire.generation ? (uint64_t)((const char *)column - job->address.cache_base)
                                  : client_stage(job, region, column, column->size);
    return wire;
}

static WireRange place_range(const DeviceJob *job, ManifestRange range, uint64_t segments_before)
{
    const Manifest *manifest = range.manifest;

    return (WireRange){
        {manifest->generation, (const char *)manifest - job->address.cache_base, manifest->size},
        range.position_base,
        range.first,
        range.stop,
        segments_before};
}

/* Stages a batch, and returns its offset. */
static uint64_t stage_batch(DeviceJob *job, Region region, const OfferedRows *rows, int count,
                            const WireSpan *spans, int span_count)
{
    WireBatch batch = {.column_count = job->program->column_count, .span_count = span_count};

    for (int i = 0; i < count; i++)
        batch.segment_count += rows[i].segment != NULL;
    batch.range_count = count - batch.segment_count;

    size_t spans_at =
        sizeof batch +
        batch.segment_count * (sizeof(WireSegment) + batch.column_count * sizeof(WireColumn));
    size_t ranges_at = spans_at + span_count * sizeof(WireSpan);
    size_t size = ranges_at + batch.range_count * sizeof(WireRange);
    char *bytes = malloc(size);

    if (!bytes) {
        client_break(job, "could not describe rows to the GPU service", ENOMEM);
        return 0;
    }

    WireSegment *segments = (WireSegment *)(bytes + sizeof batch);
    WireColumn *columns = (WireColumn *)(segments + batch.segment_count);
    size_t listed = 0;

    memcpy(bytes, &batch, sizeof batch);
    if (span_count)
        memcpy(bytes + spans_at, spans, span_count * sizeof *spans);
    for (int i = 0; i < count; i++) {
        const Segment *segment = rows[i].segment;

        if (!segment) {
            WireRange range = place_range(job, rows[i].range, listed);

            memcpy(bytes + ranges_at + (i - listed) * sizeof range, &range, sizeof range);
            continue;
        }
        segments[listed++] = (WireSegment){segment->position_base, segment->rows};
        for (uint32_t column = 0; column < batch.column_count; column++)
            *columns++ = place_column(job, region, segment->columns[column]);
    }

    uint64_t offset = client_stage(job, region, bytes, size);

    free(bytes);
    return offset;
}

void device_job_offer(DeviceJob *job, const OfferedRows *rows, int count)
{
    client_send(job, REQUEST_OFFER, stage_batch(job, REGION_SETUP, rows, count, NULL, 0));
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
    return (job->transfer == TABLES_UNNAMED || job->transfer == TABLES_SENT) &&
           job->batches_sent - job->batches_done < MAX_WAITING_BATCHES &&
           (!region_is_full(job) || other_region_is_free(job));
}

/* Lists the spans' segments, and returns their number. */
static int number_segments(const Span *spans, int count, OfferedRows *segments, WireSpan *wire)
{
    int distinct = 0;

    for (int i = 0; i < count; i++) {
        int oldest = distinct > RECENT_SEGMENTS ? distinct - RECENT_SEGMENTS : 0;
        int number = distinct - 1;

        while (number >= oldest && segments[number].segment != spans[i].segment)
            number--;
        if (number < oldest)
            segments[number = distinct++].segment = spans[i].segment;
        wire[i] = (WireSpan){number, spans[i].start, spans[i].stop};
    }
    return distinct;
}

Region client_begin_batch(DeviceJob *job)
{
    assert(!job->finishing);
    send_program(job);
    if (region_is_full(job) && other_region_is_free(job)) {
        job->filling = job->filling == REGION_EVEN ? REGION_ODD : REGION_EVEN;
        job->used[job->filling] = 0;
        job->batches_before_filling = job->batches_sent;
    }
    return job->filling;
}

void client_send_batch(DeviceJob *job, RequestKind kind, uint64_t offset)
{
    client_send(job, kind, offset);
    job->batches_sent++;
    job->usage.batches += kind == REQUEST_BATCH;
}

void device_job_submit(DeviceJob *job, const Span *spans, int count)
{
    /* This may be cancelled, so it comes before the allocations. */
    Region region = client_begin_batch(job);
    OfferedRows *segments = calloc(count + 1, sizeof *segments);
    WireSpan *wire = calloc(count + 1, sizeof *wire);

    if (segments && wire) {
        int distinct = number_segments(spans, count, segments, wire);

        client_send_batch(job, REQUEST_BATCH,
                          stage_batch(job, region, segments, distinct, wire, count));
    } else {
        client_break(job, "could not describe rows to the GPU service", ENOMEM);
    }
    free(segments);
    free(wire);
}

void device_job_submit_range(DeviceJob *job, ManifestRange range)
{
    Region region = client_begin_batch(job);

    client_send_batch(job, REQUEST_BATCH,
                      stage_batch(job, region, &(OfferedRows){.range = range}, 1, NULL, 0));
}

int64_t device_job_batches_done(const DeviceJob *job)
{
    return job->batches_done;
}

void device_job_finish(DeviceJob *job)
{
    assert(!job->finishing);
    send_program(job);
    client_send(job, REQUEST_FINISH, REGION_RESULT * REGION_SPACING);
    job->finishing = true;
}

static void take_reply(DeviceJob *job, const Reply *reply)
{
    job->quiet_since = channel_clock_ms();
    if (reply->kind == REPLY_RESIDENT) {
        job->resident = (int)reply->count;
    } else if (reply->kind == REPLY_TABLES) {
        client_take_table_reply(job);
    } else if (reply->kind == REPLY_PROGRESS && reply->count > job->batches_done) {
        job->batches_done = reply->count;
        job->groups = (int64_t)reply->result.record_count;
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
            client_break(job, reply.text, 0);
        else if (awaits_reply(job) &&
                 channel_clock_ms() - job->quiet_since >= job->address.timeout_ms)
            client_break(job, "the GPU service did not answer in time", 0);
        else
            break;
    }
    return job->state;
}

int device_job_socket(const DeviceJob *job)
{
    return job->state == DEVICE_RUNNING ? job->channel : -1;
}

DeviceUsage device_job_usage(const DeviceJob *job)
{
    return job->usage;
}

ResultSummary device_job_summary(const DeviceJob *job)
{
    return job->summary;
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
    const Sink *sink = job->result_sink;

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
    const Sink *sink = job->result_sink;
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
    client_end_transfer(job);
    if (job->channel >= 0)
        close(job->channel);
    if (job->staging >= 0)
        close(job->staging);
    free(job->strings);
    free(job->wire_strings);
    free(job->named);
    free(job);
}
