/* The list of runs grows by doubling; the runs themselves never move. */
#include "split/records.h"

#define FIRST_RUN_CAPACITY 8

bool records_append_run(Records *records, RecordRun run, Memory *memory)
{
    if (records->run_count == records->run_capacity) {
        size_t capacity = records->run_capacity ? 2 * records->run_capacity : FIRST_RUN_CAPACITY;
        RecordRun *runs = memory_grow(memory, records->runs, capacity * sizeof *runs);

        if (!runs)
            return false;
        records->runs = runs;
        records->run_capacity = capacity;
    }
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
    memory_free(memory, records->runs);
    *records = (Records){.width = records->width};
}
