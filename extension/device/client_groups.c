/* The requests for groups that stay on the card: the host's groups, and the programs that follow.
 */
#include <assert.h>
#include <errno.h>
#include <stdlib.h>

#include "device/client_state.h"

#define MEMO_SIZE 1024

/* Gives the strings of one batch numbers from 0. A string that the memo has lost gets another. */
typedef struct BatchStrings {
    TextLookup text;
    Value *values;
    uint32_t count;
    uint64_t bytes;
    struct {
        int64_t number; /* plus 1 */
        uint32_t own;
    } memo[MEMO_SIZE];
} BatchStrings;

void device_job_hold_groups(DeviceJob *job)
{
    assert(!job->program_sent);
    job->holds_groups = true;
}

int64_t device_job_groups(const DeviceJob *job)
{
    return job->groups;
}

static int64_t renumbered(BatchStrings *strings, int64_t number)
{
    if (number < 0)
        return number;

    size_t place = number % MEMO_SIZE;

    if (strings->memo[place].number != number + 1) {
        strings->memo[place].number = number + 1;
        strings->memo[place].own = strings->count;
        strings->values[strings->count] = text_at(strings->text, number);
        strings->bytes += strings->values[strings->count++].high;
    }
    return strings->memo[place].own;
}

static bool stage_strings(DeviceJob *job, Region region, const BatchStrings *strings)
{
    size_t size = strings->count * sizeof(WireString) + strings->bytes;
    WireString *wire = strings->bytes <= UINT32_MAX ? malloc(size + 1) : NULL;
    uint64_t start = 0;

    if (!wire)
        return false;
    for (uint32_t i = 0; i < strings->count; start += wire[i++].length) {
        wire[i] = (WireString){start, strings->values[i].high};
        memcpy((char *)(wire + strings->count) + start, text_bytes(strings->values[i]),
               wire[i].length);
    }
    client_stage(job, region, wire, size);
    free(wire);
    return true;
}

static bool send_records(DeviceJob *job, Region region, RecordRun run, BatchStrings *strings)
{
    const Sink *sink = &job->program->sink;

    for (int word = 0; word < sink->record_words; word++) {
        for (size_t i = 0; sink->interned[word] && i < run.count; i++) {
            int64_t *number = run_record(run, i, sink->record_words) + word;

            *number = renumbered(strings, *number);
        }
    }

    WireRecords header = {run.count, sink->record_words, strings->count, strings->bytes};
    uint64_t offset = client_stage(job, region, &header, sizeof header);

    client_stage(job, region, run.words, run.count * sink->record_words * sizeof(int64_t));
    if (!stage_strings(job, region, strings))
        return false;
    client_send_batch(job, REQUEST_RECORDS, offset);
    return true;
}

void device_job_add_records(DeviceJob *job, RecordRun run, TextLookup text)
{
    Region region = client_begin_batch(job);
    size_t words = run.count * job->program->sink.record_words;
    bool has_text = sink_has_text(&job->program->sink);
    /* A takeover may yet need the caller's records, so strings are renumbered in a copy. */
    int64_t *copy = has_text ? malloc(words * (sizeof(int64_t) + sizeof(Value)) + 1) : NULL;
    BatchStrings strings = {text};

    assert(job->holds_groups);
    if (copy) {
        run.words = memcpy(copy, run.words, words * sizeof *copy);
        strings.values = (Value *)(copy + words);
    }
    if ((has_text && !copy) || !send_records(job, region, run, &strings))
        client_break(job, "could not send groups to the GPU service", ENOMEM);
    job->usage.records_sent += (int64_t)run.count;
    free(copy);
}

void device_job_follow_up(DeviceJob *job, const Program *program, const WireFollowUp *follow_up)
{
    uint64_t offset = client_stage(job, REGION_SETUP, follow_up, sizeof *follow_up);

    assert(job->holds_groups && job->program_sent && !job->finishing);
    client_stage_program(job, program);
    client_send(job, REQUEST_FOLLOW_UP, offset);
    if (!follow_up->picks)
        job->result_sink = &program->sink;
}
