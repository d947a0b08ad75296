/* Lists of record runs. The list grows by doubling, which does not move the records. */
#include "split/records.h"

#include "split/polling.h"

#define FIRST_RUN_CAPACITY 8

static bool reserve_runs(Records *records, size_t more, Memory *memory)
{
    size_t capacity = records->run_capacity ? records->run_capacity : FIRST_RUN_CAPACITY;

    if (records->run_count + more <= records->run_capacity)
        return true;
    while (capacity < records->run_count + more)
        capacity *= 2;
    RecordRun *runs = memory_grow(memory, records->runs, capacity * sizeof *runs);

    if (!runs)
        return false;
    records->runs = runs;
    records->run_capacity = capacity;
    return true;
}

static void forget_runs(Records *records, Memory *memory)
{
    memory_free(memory, records->runs);
    *records = (Records){.width = records->width};
}

bool records_append_run(Records *records, RecordRun run, Memory *memory)
{
    if (!reserve_runs(records, 1, memory))
        return false;
    records->runs[records->run_count++] = run;
    return true;
}

size_t records_count(const Records *records)
{
    size_t count = 0;

    for (size_t i = 0; i < records->run_count; i++)
        count += records->runs[i].count;
    return count;
}

void records_free(Records *records, Memory *memory)
{
    for (size_t i = 0; i < records->run_count; i++)
        memory_free(memory, records->runs[i].block);
    forget_runs(records, memory);
}

bool records_move_runs(Records *into, Records *from, Memory *memory)
{
    if (!reserve_runs(into, from->run_count, memory))
        return false;
    for (size_t i = 0; i < from->run_count; i++)
        into->runs[into->run_count++] = from->runs[i];
    forget_runs(from, memory);
    return true;
}

bool records_move_blocks(Records *into, Records *from, Memory *memory)
{
    size_t blocks = 0;

    for (size_t i = 0; i < from->run_count; i++)
        blocks += from->runs[i].block != NULL;
    if (!reserve_runs(into, blocks, memory))
        return false;
    for (size_t i = 0; i < from->run_count; i++) {
        RecordRun run = from->runs[i];

        if (run.block)
            into->runs[into->run_count++] = (RecordRun){run.words, 0, run.block};
    }
    forget_runs(from, memory);
    return true;
}

bool records_flatten(Records *records, const Workers *workers, Memory *memory)
{
    size_t record_size = (size_t)records->width * sizeof(int64_t);
    int64_t *words = memory_alloc(memory, records_count(records) * record_size);
    RecordRun flat = {words, 0, words};

    if (!words || (!records->run_count && !reserve_runs(records, 1, memory))) {
        memory_free(memory, words);
        return false;
    }
    for (size_t i = 0; i < records->run_count; i++) {
        RecordRun run = records->runs[i];

        EACH_BLOCK (start, count, run.count, records_between_polls(records->width), NULL) {
            if (workers_stopping(workers, 0)) {
                memory_free(memory, words);
                return false;
            }
            memcpy(run_record(flat, flat.count, records->width),
                   run_record(run, start, records->width), count * record_size);
            flat.count += count;
        }
    }
    for (size_t i = 0; i < records->run_count; i++)
        memory_free(memory, records->runs[i].block);
    records->runs[0] = flat;
    records->run_count = 1;
    return true;
}

size_t records_list(RecordWalk *walk, const int64_t **into, size_t capacity)
{
    const Records *records = walk->records;
    size_t listed = 0;

    while (listed < capacity && walk->run < records->run_count) {
        RecordRun run = records->runs[walk->run];
        size_t left = run.count - walk->index;
        size_t count = left < capacity - listed ? left : capacity - listed;

        for (size_t i = 0; i < count; i++)
            into[listed + i] = run_record(run, walk->index + i, records->width);
        listed += count;
        walk->index = count == left ? 0 : walk->index + count;
        walk->run += count == left;
    }
    return listed;
}
