/* Gives a sink's records either form, rows or columns, whichever they are kept in. */
#include "host/sink/record_set.h"

#include <assert.h>

/* Few enough that a run's records stay in cache while each of its columns is packed. */
#define RUN_WORDS ((size_t)1 << 15)

static bool next_run(void *iterator, void *value)
{
    RecordWalk *walk = iterator;
    const Records *records = walk->records;
    size_t most = RUN_WORDS / (records->width + 1) + 1;

    for (; walk->run < records->run_count; walk->run++, walk->index = 0) {
        RecordRun run = records->runs[walk->run];
        size_t count = run.count - walk->index;

        if (count == 0)
            continue;
        count = count < most ? count : most;
        count = count < RECORD_SEGMENT_ROWS ? count : RECORD_SEGMENT_ROWS;
        *(RecordRun *)value = (RecordRun){run_record(run, walk->index, records->width), count};
        walk->index += count;
        return true;
    }
    return false;
}

bool record_set_of_sink(RecordSet *set, const SinkState *sink)
{
    RecordWalk walk = {&sink->records};
    Rows runs = {.next = next_run, .iterator = &walk, .value_size = sizeof(RecordRun)};
    SplitError error;

    if (sink_is_stored(sink)) {
        *set = record_set_of_range(&sink->spill.store, store_range(&sink->spill.store));
        return true;
    }
    *set = (RecordSet){&sink->layout, NULL, pool_lookup(sink->strings),
                       .scratch = sink->resources.store.scratch};
    return as_row_source(&runs, set->scratch, &set->segments, &error);
}

RecordSet record_set_of_range(const SegmentStore *store, SegmentRange range)
{
    return (RecordSet){store->layout, store,
                       .segments =
                           row_batch(range.start, sizeof *range.start, range.stop - range.start),
                       .scratch = store->resources.scratch};
}

void record_set_free(RecordSet *set)
{
    if (!set->store)
        memory_free(set->scratch, (void *)set->segments.values);
    *set = (RecordSet){0};
}

bool segment_open(OpenSegment *segment, const RecordSet *set, int64_t number)
{
    const void *value;
    SplitError error;

    assert(number >= 0 && number < row_source_len(set->segments));
    *segment = (OpenSegment){set, .text = set->text};
    if (!row_source_values(row_source_slice(set->segments, number, number + 1), &value, &error))
        return false;
    if (!set->store) {
        segment->run = *(const RecordRun *)value;
        return true;
    }
    segment->stored = value;
    segment->packed = store_load(set->store, segment->stored);
    segment->run.count = segment->stored->rows;
    segment->text = packed_lookup(segment->packed);
    return segment->packed != NULL;
}

const int64_t *segment_records(OpenSegment *segment)
{
    const RecordSet *set = segment->set;
    RecordRun *run = &segment->run;

    if (run->words)
        return run->words;
    run->block = run->words =
        memory_alloc(set->scratch, run->count * set->layout->record_words * sizeof(int64_t));
    if (run->words)
        unpack_records(set->layout, segment->packed, *run, NULL, NULL);
    return run->words;
}

const Column *segment_column(OpenSegment *segment, int word, Memory *memory, Column **made)
{
    const RecordSet *set = segment->set;
    RecordRun run = segment->run;

    if (segment->packed)
        return packed_column(segment->packed, word);
    if (!segment->list) {
        segment->list = memory_alloc(set->scratch, run.count * sizeof *segment->list);
        if (!segment->list)
            return NULL;
        records_list(&(RecordWalk){&(Records){set->layout->record_words, &run, 1}}, segment->list,
                     run.count);
    }
    return *made = pack_record_word((RecordList){segment->list, run.count, segment->text}, word,
                                    set->layout->interned[word], memory);
}

void segment_close(OpenSegment *segment)
{
    const RecordSet *set = segment->set;

    if (!set)
        return;
    if (segment->packed)
        store_unload(set->store, segment->stored, segment->packed);
    memory_free(set->scratch, segment->run.block);
    memory_free(set->scratch, (void *)segment->list);
    *segment = (OpenSegment){0};
}
