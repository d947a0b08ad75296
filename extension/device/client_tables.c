/*
 * Sends the lookup tables that the service keeps between jobs: names them by their digests, and
 * stages only the bytes that it lacks. That is done in small steps, so that the backend goes on
 * feeding the CPU's threads.
 */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "device/client_state.h"

#define STEP_BYTES ((uint64_t)256 << 10)

static uint64_t stage_names(DeviceJob *job)
{
    uint64_t offset = client_stage(job, REGION_SETUP, &job->named_count, sizeof job->named_count);

    job->named_offset =
        client_stage(job, REGION_SETUP, job->named, job->named_count * sizeof *job->named);
    return offset;
}

static void name_tables(DeviceJob *job, const TableDigest *digests)
{
    const Program *program = job->program;

    job->named = calloc(program->table_count + 1, sizeof *job->named);
    if (!job->named)
        return client_break(job, "could not describe tables to the GPU service", ENOMEM);
    for (int i = 0; i < program->table_count; i++) {
        if (program->tables[i].size >= MIN_KEPT_TABLE_BYTES)
            job->named[job->named_count++] = (WireTable){digests[i], program->tables[i].size, i};
    }
    if (job->named_count > 0)
        client_send(job, REQUEST_FIND_TABLES, stage_names(job));
    job->transfer = job->named_count > 0 ? TABLES_ASKED_FOR : TABLES_SENT;
}

bool client_names_table(const DeviceJob *job, int table)
{
    return job->transfer == TABLES_SENT && job->program->tables[table].size >= MIN_KEPT_TABLE_BYTES;
}

void client_take_table_reply(DeviceJob *job)
{
    if (job->transfer != TABLES_ASKED_FOR)
        return;
    for (uint64_t i = 0; i < job->named_count; i++) {
        WireTable *table = &job->named[i];
        off_t at = (off_t)(job->named_offset + i * sizeof *table + offsetof(WireTable, start));

        if (pread(job->staging, &table->start, sizeof table->start, at) != sizeof table->start ||
            table->start > table->size)
            return client_break(job, "the GPU service did not say which tables it has", 0);
        job->usage.table_bytes_kept += (int64_t)table->start;
    }
    job->transfer = TABLES_GOING;
}

void client_end_transfer(DeviceJob *job)
{
    if (job->transfer != TABLES_GOING)
        return;
    if (job->usage.table_bytes_sent > 0)
        client_send(job, REQUEST_ADD_TABLES, stage_names(job));
    job->transfer = TABLES_SENT;
}

static void stage_next_step(DeviceJob *job)
{
    for (; job->being_sent < job->named_count; job->being_sent++) {
        WireTable *table = &job->named[job->being_sent];
        uint64_t done = table->start + table->length;
        uint64_t step = table->size - done < STEP_BYTES ? table->size - done : STEP_BYTES;

        if (step == 0)
            continue;

        const char *bytes = job->program->tables[table->number].data;

        table->offset = client_stage(job, REGION_TABLES, bytes + done, step) - table->length;
        table->length += step;
        job->usage.table_bytes_sent += (int64_t)step;
        return;
    }
    client_end_transfer(job);
}

TableTransfer device_job_send_tables(DeviceJob *job, const TableDigest *digests)
{
    if (job->transfer == TABLES_UNNAMED && job->state == DEVICE_RUNNING)
        name_tables(job, digests);
    else if (job->transfer == TABLES_GOING)
        stage_next_step(job);
    return job->transfer;
}
