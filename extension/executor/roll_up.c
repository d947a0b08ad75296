/*
 * Grouping sets, by re-aggregation. A set's groups are copies of finer ones, with the keys that the
 * set lacks blanked, merged like any partial groups. Sets go from the finest to the coarsest, so
 * that each of a ROLLUP's is made of the one before.
 *
 * The (key,
 * value) pairs of a DISTINCT aggregate go the same way, so a value counts once in each group.
 */
#include "postgres.h"

#include "port/pg_bitutils.h"

#include "executor/execution.h"
#include "program/accumulator.h"

#define KEY_BITS (((int64)1 << MAX_GROUPING_KEYS) - 1)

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

static SinkState *merge_into_set(Execution *execution, const SinkState *finer, int64 set)
{
    RecordWriter writer = {execution, begin_sink(execution, &group_sink, &finer->layout),
                           .repeats_keys = true};

    add_set(&writer, finer, set);
    writer_flush(&writer);
    sink_finalize(writer.sink);
    execution->report->spilled |= sink_is_stored(writer.sink);
    return writer.sink;
}

/* A word has a bit for each key that its set lacks. */
static bool has_keys_of(int64 finer, int64 set)
{
    return !(finer & ~set & KEY_BITS);
}

static int compare_sets(const void *left, const void *right)
{
    return pg_popcount64(*(const int64 *)left & KEY_BITS) -
           pg_popcount64(*(const int64 *)right & KEY_BITS);
}

static int64 *sets_from_finest(const List *sets)
{
    int64 *words = palloc(list_length(sets) * sizeof *words);
    ListCell *keys;

    foreach (keys, sets)
        words[foreach_current_index(keys)] = word_of_set(lfirst(keys), foreach_current_index(keys));
    qsort(words, list_length(sets), sizeof *words, compare_sets);
    return words;
}

SinkState *roll_up(Execution *execution, SinkState *finest)
{
    const SplitQuery *query = execution->query;
    bool has_pairs = finest->layout.key_words > query->main->program.sink.key_words;
    const List *sets = query->compilation.plan->grouping_sets;

    if (!sets || finest->failure)
        return finest;

    SinkState *groups = begin_sink(execution, &group_sink, &finest->layout);
    RecordWriter writer = {execution, groups, .repeats_keys = true};
    const int64 *words = sets_from_finest(sets);
    SinkState *previous = NULL;

    for (int i = 0; i < list_length(sets) && !groups->failure; i++) {
        const SinkState *finer =
            previous && has_keys_of(words[i - 1], words[i]) ? previous : finest;
        bool serves_next = i + 1 < list_length(sets) && has_keys_of(words[i], words[i + 1]) &&
                           pg_popcount64(~words[i] & KEY_BITS) <
                               list_length(query->compilation.plan->keys.expressions);
        SinkState *merged = serves_next ? merge_into_set(execution, finer, words[i]) : NULL;

        groups->failure |= merged ? merged->failure : 0;
        if (!groups->failure)
            add_set(&writer, merged ? merged : finer, words[i]);
        if ((words[i] & KEY_BITS) == KEY_BITS && !has_pairs && sink_rows(finest) == 0)
            add_empty_total(&writer, words[i]);
        sink_free(previous);
        previous = merged;
    }
    sink_free(previous);
    writer_flush(&writer);
    groups->origin = finest->origin;
    sink_free(finest);
    sink_finalize(groups);
    execution->report->spilled |= sink_is_stored(groups);
    return groups;
}
