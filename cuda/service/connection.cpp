/* A connection's request loop. It turns a job's result, or its exception, into a reply. */
#include "service/connection.h"

#include "service/held_groups.h"

static std::atomic<int64_t> running_jobs;
static std::atomic<int64_t> finished_jobs;

void send_report(int channel)
{
    Reply reply = {};

    residency.describe(reply.report);
    reply.report.resident_bytes += kept_table_bytes();
    reply.report.memory_total = card.memory_total;
    reply.report.memory_limit = card.memory_limit;
    reply.report.running_jobs = running_jobs;
    reply.report.memory_used = card.memory_used;
    reply.report.finished_jobs = finished_jobs;
    reply.report.stalled_ms = longest_wait_ms();
    send_reply(channel, REPLY_REPORT, reply, card.name);
}

bool release_some_memory()
{
    return evict_kept_table() || residency.evict_some();
}

static void find_tables(int channel, StagingCursor request, LookupTables &tables)
{
    std::vector<WireTable> named = read_tables(request, tables);

    request.offset += sizeof(uint64_t);
    request.write(named.data(), named.size() * sizeof(WireTable));
    send_reply(channel, REPLY_TABLES);
}

/* Returns nullopt if the backend disconnected before it asked for the result. */
static std::optional<ResultSummary> run_job(int channel, int staging)
{
    uint64_t scan = residency.begin_scan();
    LookupTables tables;
    std::unique_ptr<Job> job;
    std::optional<HeldGroups> groups; /* takes over the job */

    while (std::optional<Packet> packet = receive_packet(channel)) {
        const Request &request = packet->request;
        StagingCursor staged = {staging, request.offset};
        JobSetting setting = {channel, staging, request, scan};

        if (job && (request.kind == REQUEST_RECORDS || request.kind == REQUEST_FOLLOW_UP))
            groups.emplace(std::exchange(job, nullptr));
        if (request.kind == REQUEST_OFFER) {
            Reply reply = {};

            reply.count = residency.offer(read_batch(staged), scan);
            send_reply(channel, REPLY_RESIDENT, reply);
        } else if (request.kind == REQUEST_FIND_TABLES) {
            find_tables(channel, staged, tables);
        } else if (request.kind == REQUEST_ADD_TABLES) {
            read_tables(staged, tables);
            tidy_kept_tables();
        } else if (request.kind == REQUEST_PROGRAM && !job && !groups) {
            job = std::make_unique<Job>(read_program(staged, tables), setting);
        } else if (request.kind == REQUEST_BATCH && job) {
            job->add(read_batch(staged));
        } else if (request.kind == REQUEST_RECORDS && groups) {
            groups->add(read_records(staged));
        } else if (request.kind == REQUEST_FOLLOW_UP && groups) {
            groups->follow_up(read_follow_up(staged), setting);
        } else if (request.kind == REQUEST_FINISH && (job || groups)) {
            return job ? job->finish(staged, request.limit) : groups->finish(staged, request.limit);
        } else {
            require(false, "request");
        }
        if (job && job->has_work() && !packet_is_waiting(channel))
            job->drain();
    }
    return std::nullopt;
}

static void answer_job(int channel, int staging)
{
    struct Running {
        Running()
        {
            running_jobs++;
        }
        ~Running()
        {
            running_jobs--;
        }
    };
    Reply reply = {};

    try {
        Running running;
        std::optional<ResultSummary> summary = run_job(channel, staging);

        if (!summary)
            return;
        reply.result = *summary;
    } catch (const PartialFailed &failed) {
        reply.result.failure = failed.failure;
    }
    finished_jobs++;
    send_reply(channel, REPLY_RESULT, reply);
}

void serve_connection(int channel)
{
    try {
        std::optional<Packet> first = receive_packet(channel);

        if (!first)
            return;
        if (first->request.kind == REQUEST_REPORT)
            return send_report(channel);
        require(first->request.kind == REQUEST_OPEN, "request");
        answer_job(channel, first->descriptors[0].number());
    } catch (const JobError &error) {
        send_reply(channel, REPLY_BROKEN, {}, error.what());
    } catch (const std::bad_alloc &) {
        send_reply(channel, REPLY_BROKEN, {}, "the GPU service is out of memory");
    } catch (const CardError &error) {
        send_reply(channel, REPLY_BROKEN, {}, error.what());
        end_process(error.what());
    }
}
