/* Unpacks segments into runs of records in the budget, and interns their strings. */
#include "host/spill/record_buffer.h"

static bool read_run(const SegmentStore *store, const StoredSegment *segment, StringPool *pool,
                     RecordRun *run)
{
    StoreResources resources = store->resources;
    const PackedSegment *loaded = store_load(store, segment);
    int64_t *words =
        memory_alloc(resources.budget, segment->rows * store->layout->record_words * sizeof *words);

    *run = (RecordRun){words, segment->rows, words};

    bool is_read =
        loaded && words && unpack_records(store->layout, loaded, *run, pool, resources.scratch);

    store_unload(store, segment, loaded);
    return is_read;
}

static unsigned start_pool(RecordBuffer *buffer)
{
    buffer->text_memory = memory_create_part(buffer->budget);
    buffer->strings = buffer->text_memory
                          ? string_pool_create_for(buffer->text_memory, buffer->deduplication)
                          : NULL;
    return buffer->strings ? 0 : FAILURE_MEMORY;
}

unsigned buffer_reset(RecordBuffer *buffer, const SegmentStore *store)
{
    buffer_free(buffer);
    *buffer = (RecordBuffer){buffer->deduplication, store->resources.budget,
                             .records.width = store->layout->record_words};
    return start_pool(buffer);
}

unsigned buffer_drop_unused_strings(RecordBuffer *buffer, const Sink *layout)
{
    Memory *old_memory = buffer->text_memory;
    TextLookup old = pool_lookup(buffer->strings);
    unsigned failure = start_pool(buffer);

    for (size_t i = 0; i < buffer->records.run_count && !failure; i++)
        failure = renumber_strings(layout, buffer->records.runs[i], old, buffer->strings)
                      ? 0
                      : FAILURE_MEMORY;
    memory_destroy(old_memory);
    return failure;
}

unsigned buffer_read(RecordBuffer *buffer, const SegmentStore *store, const StoredSegment *segment)
{
    buffer->rows += segment->rows;
    if (!records_append_run(&buffer->records, (RecordRun){0}, buffer->budget))
        return FAILURE_MEMORY;

    RecordRun *run = &buffer->records.runs[buffer->records.run_count - 1];

    return read_run(store, segment, buffer->strings, run) ? 0 : FAILURE_MEMORY;
}

typedef struct RangeRead {
    const SegmentStore *store;
    const StoredSegment *segments;
    RecordRun *runs;
    StringPool *strings;
    atomic_uint failure;
} RangeRead;

static void read_task(void *context, size_t index, int thread)
{
    RangeRead *read = context;

    if (!read_run(read->store, &read->segments[index], read->strings, &read->runs[index]))
        read->failure = FAILURE_MEMORY;
}

unsigned buffer_read_range(RecordBuffer *buffer, const SegmentStore *store, SegmentRange range,
                           Team *team)
{
    size_t count = range.stop - range.start;
    unsigned failure = buffer_reset(buffer, store);

    for (size_t i = 0; i < count && !failure; i++)
        failure = records_append_run(&buffer->records, (RecordRun){0}, buffer->budget)
                      ? 0
                      : FAILURE_MEMORY;

    RangeRead *read = failure ? NULL : memory_alloc(store->resources.scratch, sizeof *read);

    if (!read)
        return FAILURE_MEMORY;
    *read = (RangeRead){store, range.start, buffer->records.runs, buffer->strings};
    buffer->rows = range_rows(range);
    team_for_each(team, count, read_task, read);
    failure = read->failure;
    memory_free(store->resources.scratch, read);
    return failure;
}

size_t buffer_bytes(const RecordBuffer *buffer)
{
    return buffer->rows * buffer->records.width * sizeof(int64_t) +
           memory_used(buffer->text_memory);
}

void buffer_free(RecordBuffer *buffer)
{
    records_free(&buffer->records, buffer->budget);
    memory_destroy(buffer->text_memory);
    *buffer = (RecordBuffer){buffer->deduplication};
}
