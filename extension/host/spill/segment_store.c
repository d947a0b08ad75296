/* Cuts records into segments, and decides for each between memory and the temporary file. */
#include "host/spill/segment_store.h"

#include <stdlib.h>

#include "program/tables.h"

#define FIRST_CAPACITY 16
/* A string in a pool takes this much beside its bytes: a header, a slot and a directory entry. */
#define STRING_OVERHEAD 48

void store_start(SegmentStore *store, const Sink *layout, StoreResources resources,
                 size_t segment_bytes)
{
    *store = (SegmentStore){layout, resources, segment_bytes, .lock = PTHREAD_MUTEX_INITIALIZER};
}

void store_release(const SegmentStore *store, StoredSegment *segment)
{
    memory_free(store->resources.budget, segment->resident);
    segment->resident = NULL;
}

void store_clear(SegmentStore *store)
{
    for (size_t i = 0; i < store->count; i++)
        store_release(store, &store->segments[i]);
    memory_free(store->resources.budget, store->segments);
    store->segments = NULL;
    store->count = store->capacity = 0;
}

int64_t store_new_partition(void)
{
    static _Atomic int64_t latest;

    return ++latest;
}

static unsigned add_segment(SegmentStore *store, StoredSegment segment)
{
    pthread_mutex_lock(&store->lock);
    if (store->count == store->capacity) {
        size_t capacity = store->capacity ? store->capacity + store->capacity / 2 : FIRST_CAPACITY;
        StoredSegment *segments =
            memory_grow(store->resources.budget, store->segments, capacity * sizeof segment);

        if (segments) {
            store->segments = segments;
            store->capacity = capacity;
        }
    }

    bool fits = store->count < store->capacity;

    segment.arrival = store->count;
    if (fits)
        store->segments[store->count++] = segment;
    pthread_mutex_unlock(&store->lock);
    return fits ? 0 : FAILURE_MEMORY;
}

/* How many of the records make the next segment, and their size. */
static StoredSegment measure_segment(const SegmentStore *store, RecordList list)
{
    const Sink *layout = store->layout;
    size_t record_bytes = layout->record_words * sizeof(int64_t);
    size_t most = store->segment_bytes / (record_bytes + 1) + 1;
    uint16_t text_words[MAX_RECORD_WORDS];
    int text_count = 0;
    StoredSegment segment = {0};

    most = most < RECORD_SEGMENT_ROWS ? most : RECORD_SEGMENT_ROWS;
    most = most < list.count ? most : list.count;
    for (int word = 0; word < layout->record_words; word++) {
        if (layout->interned[word])
            text_words[text_count++] = (uint16_t)word;
    }
    if (!text_count)
        return (StoredSegment){.rows = most, .record_bytes = most * record_bytes};
    for (; segment.rows < most && segment.record_bytes < store->segment_bytes; segment.rows++) {
        segment.record_bytes += record_bytes;
        for (int i = 0; i < text_count; i++) {
            int64_t number = list.records[segment.rows][text_words[i]];

            segment.record_bytes += number < 0 ? 0 : text_at(list.text, number).high;
        }
    }
    return segment;
}

/* Now that repeated strings are known, they count once. */
static size_t unpacked_bytes(const Sink *layout, const PackedSegment *packed, size_t rows)
{
    size_t bytes = rows * layout->record_words * sizeof(int64_t);

    for (int word = 0; word < layout->record_words; word++) {
        const Column *column = packed_column(packed, word);

        if (layout->interned[word])
            bytes += column->size - column->entry_bytes + (size_t)column->entries * STRING_OVERHEAD;
    }
    return bytes;
}

static unsigned keep_segment(SegmentStore *store, StoredSegment segment,
                             const PackedSegment *packed, TeamThread thread)
{
    Memory *budget = store->resources.budget;

    if (store->only_on_disk ||
        2 * memory_used(budget) + 3 * segment.size > memory_available(budget)) {
        segment.offset = spill_file_append(store->resources.file, packed, segment.size, thread);
        return segment.offset == NO_OFFSET ? FAILURE_MEMORY : add_segment(store, segment);
    }
    segment.resident = memory_alloc(budget, segment.size);
    if (!segment.resident)
        return FAILURE_MEMORY;
    memcpy(segment.resident, packed, segment.size);
    return add_segment(store, segment);
}

unsigned store_append(SegmentStore *store, RecordList list, SegmentPlace place, TeamThread thread)
{
    Memory *scratch = store->resources.scratch;
    unsigned failure = 0;

    while (list.count && !failure) {
        StoredSegment segment = measure_segment(store, list);
        RecordList leading = {list.records, segment.rows, list.text};
        PackedSegment *packed = thread_stopping(thread)
                                    ? NULL
                                    : pack_records(store->layout, leading, scratch, &segment.size);

        if (!packed)
            return FAILURE_MEMORY;
        segment.place = place;
        segment.record_bytes = unpacked_bytes(store->layout, packed, segment.rows);
        failure = keep_segment(store, segment, packed, thread);
        memory_free(scratch, packed);
        list.records += segment.rows;
        list.count -= segment.rows;
    }
    return failure;
}

unsigned store_append_runs(SegmentStore *store, const Records *records, TextLookup text,
                           SegmentPlace place, TeamThread thread)
{
    size_t left = records_count(records);
    size_t capacity = left < RECORD_SEGMENT_ROWS ? left : RECORD_SEGMENT_ROWS;
    const int64_t **list = memory_alloc(store->resources.scratch, capacity * sizeof *list);
    RecordWalk walk = {records};
    unsigned failure = list ? 0 : FAILURE_MEMORY;

    for (size_t count; !failure && (count = records_list(&walk, list, capacity));)
        failure = store_append(store, (RecordList){list, count, text}, place, thread);
    memory_free(store->resources.scratch, list);
    return failure;
}

unsigned store_move(SegmentStore *into, SegmentRange range)
{
    for (StoredSegment *segment = range.start; segment < range.stop; segment++) {
        if (add_segment(into, *segment))
            return FAILURE_MEMORY;
        segment->resident = NULL;
    }
    return 0;
}

static int compare_segments(const void *left, const void *right)
{
    const StoredSegment *segments[] = {left, right};
    int64_t keys[2][3];

    for (int i = 0; i < 2; i++) {
        keys[i][0] = segments[i]->place.partition;
        keys[i][1] = segments[i]->place.order;
        keys[i][2] = (int64_t)segments[i]->arrival;
    }
    return record_compare(keys[0], keys[1], 3);
}

void store_sort(SegmentStore *store)
{
    if (store->count)
        qsort(store->segments, store->count, sizeof *store->segments, compare_segments);
}

SegmentRange take_partition(SegmentRange *rest)
{
    StoredSegment *first = rest->start;

    while (rest->start < rest->stop && rest->start->place.partition == first->place.partition)
        rest->start++;
    return (SegmentRange){first, rest->start};
}

size_t range_rows(SegmentRange range)
{
    size_t rows = 0;

    for (; range.start < range.stop; range.start++)
        rows += range.start->rows;
    return rows;
}

size_t range_record_bytes(SegmentRange range)
{
    size_t bytes = 0;

    for (; range.start < range.stop; range.start++)
        bytes += range.start->record_bytes;
    return bytes;
}

const PackedSegment *store_load(const SegmentStore *store, const StoredSegment *segment)
{
    if (segment->resident)
        return segment->resident;

    PackedSegment *loaded = memory_alloc(store->resources.scratch, segment->size);

    if (loaded && spill_file_read(store->resources.file, loaded, segment->size, segment->offset))
        return loaded;
    memory_free(store->resources.scratch, loaded);
    return NULL;
}

void store_unload(const SegmentStore *store, const StoredSegment *segment,
                  const PackedSegment *loaded)
{
    if (loaded != segment->resident)
        memory_free(store->resources.scratch, (void *)loaded);
}
