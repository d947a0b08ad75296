/*
 * Grouping sets, by re-aggregation. Each group on all the keys is copied once for each set, with
 * the keys that the set lacks blanked, and the copies are merged like any partial groups. The (key,
 * value) pairs of a DISTINCT aggregate go the same way, so a value counts once in each group.
 */
#include "postgres.h"

#include "executor/execution.h"
#include "program/accumulator.h"

static void add_copy(RecordWriter *writer, const int64 *record, int64 set, TextLookup text)
{
    const SplitQuery *query = writer->execution->query;
    const Sink *layout = &writer->sink->layout;
    int set_word = query->main->program.sink.key_words - 1;
    int rest = set_word + 1;
    int64 *copy = writer_add(writer);

    for (int word = 0; word < set_word; word++) {
        if (query->keys_of_word[word] & ~(uint64)set)
            writer_copy(writer, word, record + word, 1, text);
        else
            copy[word] = layout->interned[word] ? NOT_FOUND : 0;
    }
    copy[set_word] = set;
    writer_copy(writer, rest, record + rest, layout->record_words - rest, text);
}

/* See MAX_GROUPING_KEYS. */
static int64 word_of_set(const List *keys, int number)
{
    int64 word = ((int64)(number + 1) << MAX_GROUPING_KEYS) - 1;
    ListCell *key;

    foreach (key, keys)
        word &= ~((int64)1 << lfirst_int(key));
    return word;
}

static void add_set(RecordWriter *writer, const SinkState *finest, int64 set)
{
    RecordCursor cursor;

    cursor_open(&cursor, writer->execution, finest);
    for (const int64 *record; !writer->sink->failure && (record = cursor_next(&cursor));)
        add_copy(writer, record, set, cursor.text);
    cursor_close(&cursor);
}

/* A set without keys has its group even without rows. */
static void add_empty_total(RecordWriter *writer, int64 set)
{
    const Sink *layout = &writer->sink->layout;
    int64 *record = palloc0(layout->record_words * sizeof *record);

    reset_accumulators(layout, record);
    for (int word = 0; word < layout->record_words; word++)
        record[word] = layout->interned[word] ? NOT_FOUND : record[word];
    add_copy(writer, record, set, (TextLookup){0});
    pfree(record);
}

SinkState *roll_up(Execution *execution, SinkState *finest)
{
    const SplitQuery *query = execution->query;
    bool has_pairs = finest->layout.key_words > query->main->program.sink.key_words;
    ListCell *keys;

    if (!query->compilation.plan->grouping_sets || finest->failure)
        return finest;

    SinkState *groups = begin_sink(execution, &group_sink, &finest->layout);
    RecordWriter writer = {execution, groups, .repeats_keys = true};

    foreach (keys, query->compilation.plan->grouping_sets) {
        int64 set = word_of_set(lfirst(keys), foreach_current_index(keys));

        add_set(&writer, finest, set);
        if (lfirst(keys) == NIL && !has_pairs && sink_rows(finest) == 0)
            add_empty_total(&writer, set);
    }
    writer_flush(&writer);
    groups->origin = finest->origin;
    sink_free(finest);
    sink_finalize(groups);
    execution->report->spilled |= sink_is_stored(groups);
    return groups;
}
