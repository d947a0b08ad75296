/* See served.h. */
#include "served.h"

#include <limits.h>
#include <poll.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "../unit/reference.h"

#define SOCKET_PATH "socket"
#define CACHE_BYTES ((size_t)1 << 30)
#define SPANS_IN_A_BATCH 3
#define POLL_MS 100

static char service_path[PATH_MAX];
static char folder[] = "/tmp/split_exec_device.XXXXXX";

void served_set_up(const char *executable)
{
    if (!executable || !realpath(executable, service_path) || !mkdtemp(folder) || chdir(folder) < 0)
        fail_msg("the first argument must be a service's executable");
}

void served_tear_down(void)
{
    unlink(SOCKET_PATH);
    rmdir(folder);
}

void inject(const char *fault)
{
    FILE *file = fopen(FAULT_FILE, "w");

    fputs(fault, file);
    fclose(file);
}

static void wait_for_news(int channel, int milliseconds)
{
    poll(&(struct pollfd){channel, POLLIN, 0}, 1, milliseconds);
}

Reply await_reply(int channel, Receipt expected)
{
    Reply reply = {0};

    wait_for_news(channel, PATIENCE_MS);
    if (channel_receive(channel, &reply) != expected)
        fail_msg("unexpected reply: %s", reply.text);
    return reply;
}

Served served_start(int64_t memory_limit)
{
    Served served = {.memory_limit = memory_limit};
    Request start = {.kind = REQUEST_START, .limit = memory_limit};
    int listener = channel_listen(SOCKET_PATH);
    int cache = memfd_create("cache", MFD_CLOEXEC);

    assert_return_code(ftruncate(cache, CACHE_BYTES), 0);
    served.cache = mmap(NULL, CACHE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, cache, 0);
    served.pid = channel_spawn(service_path, &served.control);
    assert_true(channel_send(served.control, start, listener, cache));
    close(listener);
    close(cache);
    await_reply(served.control, RECEIPT_REPLY);
    return served;
}

ServiceReport served_report(Served *served)
{
    Request request = {.kind = REQUEST_REPORT, .limit = served->memory_limit};

    assert_true(channel_send(served->control, request, -1, -1));
    return await_reply(served->control, RECEIPT_REPLY).report;
}

void served_stop(Served *served)
{
    int64_t deadline = channel_clock_ms() + PATIENCE_MS;
    ServiceReport report;
    int status = -1;

    do
        report = served_report(served);
    while ((report.running_jobs || report.memory_used != report.resident_bytes) &&
           channel_clock_ms() < deadline);
    assert_int_equal(report.running_jobs, 0);
    assert_int_equal(report.memory_used, report.resident_bytes);
    close(served->control);
    waitpid(served->pid, &status, 0);
    munmap(served->cache, CACHE_BYTES);
    assert_int_equal(status, 0);
}

int served_connect(void)
{
    return channel_connect(SOCKET_PATH);
}

void served_cache(Served *served, Segment *segment, int column_count)
{
    const Column **columns = (const Column **)segment->columns;

    for (int i = 0; i < column_count; i++) {
        Column *copy = (Column *)(served->cache + served->cache_used);

        served->cache_used += columns[i]->size;
        assert_true(served->cache_used <= CACHE_BYTES);
        columns[i] = memcpy(copy, columns[i], columns[i]->size);
        copy->generation = ++served->generations;
    }
}

DeviceJob *served_open(Served *served, const Program *program, size_t budget)
{
    ServiceAddress address = {SOCKET_PATH, served->cache, PATIENCE_MS, served->kernel_mode};

    return device_job_connect(address, program, budget, NULL);
}

DeviceJobState served_wait(DeviceJob *job)
{
    wait_for_news(device_job_socket(job), POLL_MS);
    return device_job_poll(job);
}

DeviceJob *served_run(Served *served, RandomJob job, size_t budget)
{
    DeviceJob *device = served_open(served, job.program, budget);

    for (int done = 0; done < job.span_count; done += SPANS_IN_A_BATCH) {
        int left = job.span_count - done;

        while (!device_job_has_room(device) && served_wait(device) == DEVICE_RUNNING)
            ;
        device_job_submit(device, job.spans + done,
                          left < SPANS_IN_A_BATCH ? left : SPANS_IN_A_BATCH);
    }
    device_job_finish(device);
    while (served_wait(device) == DEVICE_RUNNING)
        ;
    return device;
}

static void use_reference_strings(const Sink *sink, DeviceResult result)
{
    for (size_t i = 0; i < result.records.count * sink->record_words; i++) {
        int64_t *word = &result.records.words[i];

        if (sink->interned[i % sink->record_words] && *word >= 0)
            *word = reference_string_number(result.strings[*word]);
    }
}

unsigned expect_reference_outcome(DeviceJob *device, RandomJob job, Memory *memory)
{
    const Program *program = job.program;
    const Sink *sink = &program->sink;

    if (device_job_poll(device) != DEVICE_FINISHED)
        fail_msg("the job broke: %s", device_job_error(device));

    Outcome expected = reference_run(program, job.spans, job.span_count, memory);
    DeviceResult result = device_job_result(device, memory);

    use_reference_strings(sink, result);
    device_job_close(device);
    /* The device stops at the first faults that it finds. */
    assert_int_equal(result.failure != 0, expected.failure != 0);
    assert_int_equal(result.failure & ~expected.failure, 0);
    if (result.failure)
        return result.failure;
    if (sink->terminal == TERMINAL_KEYED_GROUPS)
        reference_sort(result.records, sink->record_words, sink->key_words);
    assert_int_equal(result.records.count, expected.records.count);
    for (size_t i = 0; i < result.records.count * sink->record_words; i++)
        assert_int_equal(result.records.words[i], expected.records.words[i]);
    for (int i = 0; i < program->join_count; i++) {
        const JoinTable *table = program->tables[program->joins[i].table].data;

        if (expected.matched[i])
            assert_memory_equal(result.matched[i], expected.matched[i], table->rows);
    }
    return 0;
}
