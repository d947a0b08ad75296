/* Record-at-a-time access to sinks, for the steps that call PostgreSQL. */
#include "postgres.h"

#include "miscadmin.h"

#include "executor/execution.h"
#include "host/combine.h"

#define FIRST_WRITER_RECORDS 64
#define PREFETCH_ROWS 8

void cursor_open(RecordCursor *cursor, const Execution *execution, const SinkState *sink)
{
    const SegmentStore *store = &sink->spill.store;
    bool merges = sink_is_stored(sink) && sink->spill.order == SPILL_SORTED_RUNS;

    *cursor = (RecordCursor){execution};
    for (int word = 0; word < sink->layout.record_words && !sink_is_stored(sink); word++) {
        if (sink->layout.interned[word] && cursor->prefetched_count < MAX_PREFETCHED_WORDS)
            cursor->prefetched[cursor->prefetched_count++] = word;
    }
    cursor->strings = sink->strings;
    if (merges ? !(cursor->merger = run_merger_create(store, store_range(store)))
               : !record_set_of_sink(&cursor->set, sink))
        raise_lack_of_memory(execution);
}

static void enter_segment(RecordCursor *cursor, int64 number)
{
    segment_close(&cursor->segment);
    if (!segment_open(&cursor->segment, &cursor->set, number) || !segment_records(&cursor->segment))
        raise_lack_of_memory(cursor->execution);
    cursor->text = cursor->segment.text;
    cursor->next_segment = number + 1;
    cursor->next_row = 0;
}

/* After a sort or a merge by hash, consecutive records' strings lie far apart. */
static void prefetch_strings(const RecordCursor *cursor, const int64 *record)
{
    size_t ahead = (size_t)PREFETCH_ROWS * cursor->set.layout->record_words;

    if (cursor->next_row + (size_t)2 * PREFETCH_ROWS > cursor->segment.run.count)
        return;
    for (int i = 0; i < cursor->prefetched_count; i++)
        string_pool_prefetch(cursor->strings, record[2 * ahead + cursor->prefetched[i]],
                             record[ahead + cursor->prefetched[i]]);
}

const int64 *cursor_next(RecordCursor *cursor)
{
    CHECK_FOR_INTERRUPTS();
    if (cursor->merger) {
        const int64 *record = run_merger_next(cursor->merger, &cursor->text);

        if (!record && run_merger_failure(cursor->merger))
            raise_lack_of_memory(cursor->execution);
        return record;
    }
    if (cursor->next_row == cursor->segment.run.count) {
        if (cursor->next_segment == row_source_len(cursor->set.segments))
            return NULL;
        enter_segment(cursor, cursor->next_segment);
    }

    const int64 *record =
        run_record(cursor->segment.run, cursor->next_row++, cursor->set.layout->record_words);

    prefetch_strings(cursor, record);
    return record;
}

const int64 *cursor_seek(RecordCursor *cursor, int64 position)
{
    int64 segment = position >> RECORD_SEGMENT_BITS;

    if (cursor->next_segment != segment + 1)
        enter_segment(cursor, segment);
    cursor->next_row = position - segment_position(segment);
    return cursor_next(cursor);
}

void cursor_close(RecordCursor *cursor)
{
    if (cursor->merger)
        run_merger_destroy(cursor->merger);
    segment_close(&cursor->segment);
    record_set_free(&cursor->set);
    *cursor = (RecordCursor){0};
}

void writer_flush(RecordWriter *writer)
{
    if (!writer->fork)
        return;

    Partial partial = partial_empty(&writer->sink->layout, 0);

    if (!records_append_run(&partial.records, writer->run, writer->execution->budget))
        raise_lack_of_memory(writer->execution);
    if (writer->repeats_keys)
        partial.failure =
            combine_equal_groups(&writer->sink->layout, &partial.records, writer->fork->strings,
                                 (TeamThread){writer->execution->team}, writer->execution->budget);
    sink_add(writer->fork, partial);
    sink_absorb(writer->sink, writer->fork);
    *writer = (RecordWriter){writer->execution, writer->sink, writer->repeats_keys};
}

int64 *writer_add(RecordWriter *writer)
{
    RecordRun *run = &writer->run;
    size_t record_bytes = writer->sink->layout.record_words * sizeof(int64);

    if (writer->fork && run->count * record_bytes + memory_used(writer->fork->text_memory) >
                            writer->sink->spill.thread_bytes)
        writer_flush(writer);
    if (!writer->fork)
        writer->fork = sink_fork(writer->sink);
    if (run->count == writer->capacity) {
        writer->capacity += writer->capacity / 2 + FIRST_WRITER_RECORDS;
        run->block = run->words =
            memory_grow(writer->execution->budget, run->block, writer->capacity * record_bytes);
    }
    if (!writer->fork || !run->words)
        raise_lack_of_memory(writer->execution);
    return run_record(*run, run->count++, writer->sink->layout.record_words);
}

int64 writer_intern(RecordWriter *writer, Value text)
{
    int64 number = string_pool_intern(writer->fork->strings, text);

    if (number < 0)
        raise_lack_of_memory(writer->execution);
    return number;
}

void writer_copy(RecordWriter *writer, int first, const int64 *words, int count, TextLookup text)
{
    const Sink *layout = &writer->sink->layout;
    int64 *record = run_record(writer->run, writer->run.count - 1, layout->record_words);

    for (int i = 0; i < count; i++)
        record[first + i] = layout->interned[first + i] && words[i] >= 0
                                ? writer_intern(writer, text_at(text, words[i]))
                                : words[i];
}
