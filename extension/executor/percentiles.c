/*
 * Exact percentiles by histogram-based selection, without holding all the values:
 *
 *   1. A pass builds each group's equi-width histogram, to find the buckets of the wanted ranks.
 *   2. While those hold too many rows, further passes zoom in on them.
 *   3. A last pass counts each value in them. Every other bucket is one record with its count.
 *   4. The records are sorted, and each rank is found by binary search in the running counts.
 *
 * With few rows or a narrow range of values, steps 1 and 2 are skipped. Every record here is a
 * group's key, a bucket or a value's normalized key and payload, and last a count. Records that
 * spill are partitioned by the group's key alone, so that each partition has whole groups.
 *
 * A function that is wrongly marked immutable may give a later pass other values or groups. Where
 * those would fall outside an array, the stock plan answers.
 */
#include "postgres.h"

#include <assert.h>

#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "executor/pipeline.h"
#include "host/combine.h"
#include "split/sample_sort.h"

#define BUCKET_BITS 12
#define BUCKETS (1 << BUCKET_BITS)
/* A histogram must have fewer records than rows by far, or it saves nothing. */
#define MIN_ROWS_PER_BUCKET 4
/* Zooming in repays another pass if the wanted buckets hold more than this share of the rows. */
#define ZOOM_THRESHOLD 0.125

/* Buckets from `low` to `high`, with one more at each end for the rest. */
typedef struct Histogram {
    int64 low, high;
    int shift;
    SinkState *counts;
    int64 wanted[BUCKETS];
    int64 first_wanted, last_wanted;
    int64 wanted_rows;
    bool misses_rank;
    size_t result_count;
} Histogram;

/* One group's sorted records. */
typedef struct CountedGroup {
    const int64 *records;
    size_t count;
    int width, key_words;
    int64 *rows_through; /* running totals */
    RecordReader reader;
    const PercentileSet *set;
    Histogram *histogram;
    const Carried *value;
    RecordWriter *results;
} CountedGroup;

static bool next_group(CountedGroup *group, const Records *sorted)
{
    const int64 *end = run_record(sorted->runs[0], sorted->runs[0].count, group->width);
    const int64 *first = group->records + group->count * group->width;
    int64 rows = 0;

    group->records = first;
    group->count = 0;
    for (const int64 *record = first;
         record < end && record_compare(first, record, group->key_words) == 0;
         record += group->width) {
        CHECK_FOR_INTERRUPTS();
        group->rows_through[group->count++] = rows += record[group->width - 1];
    }
    return group->count > 0;
}

static int64 group_rows(const CountedGroup *group)
{
    return group->rows_through[group->count - 1];
}

static const int64 *record_at_rank(const CountedGroup *group, int64 rank)
{
    size_t low = 0;
    size_t high = group->count - 1;

    assert(rank >= 0 && rank < group_rows(group));
    while (low < high) {
        size_t middle = (low + high) / 2;

        if (group->rows_through[middle] > rank)
            high = middle;
        else
            low = middle + 1;
    }
    return group->records + low * group->width;
}

typedef void GroupVisitor(CountedGroup *group);

static unsigned visit_records(Execution *execution, Records *records, CountedGroup group,
                              GroupVisitor *visit)
{
    Memory *memory = execution->budget;
    Workers workers = team_workers(execution->team);

    if (!sample_sort(records, records->width - 1, &workers, memory))
        return FAILURE_MEMORY;
    group.width = records->width;
    group.records = records->runs[0].words;
    group.rows_through = memory_alloc(memory, records->runs[0].count * sizeof(int64));
    if (!group.rows_through)
        return FAILURE_MEMORY;
    while (next_group(&group, records))
        visit(&group);
    memory_free(memory, group.rows_through);
    return 0;
}

/* Sorts the sink's records, a partition at a time, and calls `visit` for each group. */
static unsigned visit_groups(Execution *execution, SinkState *counts, CountedGroup group,
                             GroupVisitor *visit)
{
    const SegmentStore *store = &counts->spill.store;
    RecordBuffer buffer = {0};
    unsigned failure = 0;

    group.key_words = execution->query->main->program.sink.key_words;
    if (!counts->failure && !sink_is_stored(counts) && group.key_words > 0 &&
        sink_bytes(counts) > Max(memory_available(execution->budget) / 2, 2 * MIN_THREAD_BYTES))
        sink_spill(counts);
    group.reader.text = pool_lookup(counts->strings);
    if (counts->failure || !sink_is_stored(counts))
        return counts->failure ? counts->failure
                               : visit_records(execution, &counts->records, group, visit);
    for (SegmentRange rest = store_range(store); rest.start < rest.stop && !failure;) {
        failure = buffer_read_range(&buffer, store, take_partition(&rest), execution->team);
        group.reader.text = pool_lookup(buffer.strings);
        if (!failure)
            failure = visit_records(execution, &buffer.records, group, visit);
    }
    buffer_free(&buffer);
    return failure;
}

/* A copy of the main program that drops the rows whose value is NULL. */
static Builder *create_counter(const Builder *main, const PercentileSet *set)
{
    Builder *counter = builder_clone(main);

    if (may_be_null(counter, set->order[0]))
        add_filter(counter, emit_not(counter, emit_unary(counter, OP_IS_NULL, set->order[0])));
    return counter;
}

/* The sink needs no word for NULL, but the stages before the counter's filter still meet it. */
static Carried carry_filtered(Builder *counter, WordList *words, Operand input)
{
    unsigned states = counter->states[input.step];

    counter->states[input.step] &= ~STATE_NULL;

    Carried value = carry(counter, words, input);

    counter->states[input.step] = states;
    return value;
}

static WordList key_and(Builder *counter, StepId order)
{
    WordList words = sink_key(counter);

    if (words.count == MAX_SINK_WORDS)
        refuse_wide_result(counter);
    else
        words.steps[words.count++] = order;
    return words;
}

static SinkState *begin_counts(Execution *execution, Builder *counter, const WordList *words)
{
    start_sink(counter, TERMINAL_KEYED_GROUPS, words, words->count);
    add_simple_accumulator(counter, ACCUMULATE_COUNT, NO_STEP);

    SinkState *counts = begin_sink(execution, &count_sink, &counter->program.sink);

    counts->spill.partitioning.words = execution->query->main->program.sink.key_words;
    return counts;
}

static void count_rows(Execution *execution, const Builder *counter, SinkState *counts)
{
    counts->failure |=
        run_pipeline(execution, side_source(execution, PROBE_SIDE), counter, list_make1(counts));
}

static StepId emit_bucket(Builder *builder, const Histogram *histogram, StepId order)
{
    return emit_step(builder, step_of(OP_BUCKET, order, emit_word(builder, histogram->low),
                                      emit_word(builder, histogram->shift)));
}

static int64 bucket_start(const Histogram *histogram, int64 bucket)
{
    if (bucket < 0 || bucket == BUCKETS)
        return bucket < 0 ? INT64_MIN : INT64_MAX;
    return (int64)((uint64)histogram->low + ((uint64)bucket << histogram->shift));
}

static int64 bucket_end(const Histogram *histogram, int64 bucket)
{
    Wide end = (Wide)bucket_start(histogram, bucket) + ((Wide)1 << histogram->shift) - 1;

    return (int64)Min(end, histogram->high);
}

static void want_rank(int64 rank, void *context)
{
    const CountedGroup *group = context;
    Histogram *histogram = group->histogram;
    int64 bucket = record_at_rank(group, rank)[group->key_words];

    if (bucket < 0 || bucket >= BUCKETS) {
        histogram->misses_rank = true;
        return;
    }
    histogram->wanted[bucket] = true;
    histogram->first_wanted = Min(histogram->first_wanted, bucket);
    histogram->last_wanted = Max(histogram->last_wanted, bucket);
}

static void want_ranks(CountedGroup *group)
{
    percentile_ranks(group->set, group_rows(group), want_rank, group);
}

static bool is_wanted(const Histogram *histogram, int64 bucket)
{
    return bucket >= 0 && bucket < BUCKETS && histogram->wanted[bucket];
}

static unsigned take_histogram(Execution *execution, const PercentileSet *set, const Builder *main,
                               Histogram *histogram, bool covers_all)
{
    Builder *counter = create_counter(main, set);
    uint64 span = (uint64)histogram->high - (uint64)histogram->low;
    StepId order = set->order[0];
    int key_words = main->program.sink.key_words;
    RecordCursor cursor;

    *histogram =
        (Histogram){.low = histogram->low,
                    .high = histogram->high,
                    .shift = span < BUCKETS ? 0 : pg_leftmost_one_pos64(span) + 1 - BUCKET_BITS,
                    .first_wanted = BUCKETS - 1};

    StepId bucket = emit_bucket(counter, histogram, order);

    if (!covers_all) {
        StepId above = emit_binary(counter, OP_LESS, emit_word(counter, histogram->high), order);

        bucket = emit_select(counter, emit_with(counter, OP_LESS, order, histogram->low),
                             emit_word(counter, -1),
                             emit_select(counter, above, emit_word(counter, BUCKETS), bucket));
    }

    WordList words = key_and(counter, bucket);

    histogram->counts = begin_counts(execution, counter, &words);
    count_rows(execution, counter, histogram->counts);

    unsigned failure = visit_groups(execution, histogram->counts,
                                    (CountedGroup){.set = set, .histogram = histogram}, want_ranks);

    if (failure)
        return failure;
    cursor_open(&cursor, execution, histogram->counts);
    for (const int64 *record; (record = cursor_next(&cursor));)
        histogram->wanted_rows +=
            is_wanted(histogram, record[key_words]) ? record[key_words + 1] : 0;
    cursor_close(&cursor);
    return histogram->misses_rank ? FAULT_UNFIT : 0;
}

static unsigned find_buckets(Execution *execution, const PercentileSet *set, const Builder *main,
                             Histogram *histogram, int64 rows)
{
    unsigned failure = take_histogram(execution, set, main, histogram, true);

    while (!failure && histogram->shift > BUCKET_BITS &&
           (double)histogram->wanted_rows > ZOOM_THRESHOLD * (double)rows &&
           histogram->last_wanted - histogram->first_wanted < BUCKETS / 4) {
        histogram->high = bucket_end(histogram, histogram->last_wanted);
        histogram->low = bucket_start(histogram, histogram->first_wanted);
        sink_free(histogram->counts);
        failure = take_histogram(execution, set, main, histogram, false);
    }
    return failure;
}

static bool keep_wanted_buckets(Execution *execution, Builder *counter, Histogram *histogram,
                                StepId order)
{
    RecordRun flags = {histogram->wanted, BUCKETS};
    ProgramTable table =
        build_column(&(Records){1, &flags, 1}, 0, NO_WORD, NO_WORD, execution->scratch, NULL);

    if (!table.data)
        return false;
    add_stage(counter, (Stage){.kind = STAGE_RANGE,
                               .value = order,
                               .low = bucket_start(histogram, histogram->first_wanted),
                               .high = bucket_end(histogram, histogram->last_wanted)});
    add_filter(counter, emit_lookup(counter, OP_BUILD_COLUMN,
                                    add_given_table(counter, table.data, table.size),
                                    emit_bucket(counter, histogram, order)));
    return true;
}

static void add_other_buckets(Execution *execution, SinkState *values, const Histogram *histogram)
{
    int key_words = execution->query->main->program.sink.key_words;
    int width = values->layout.record_words;
    RecordWriter writer = {execution, values};
    RecordCursor cursor;

    cursor_open(&cursor, execution, histogram->counts);
    for (const int64 *bucket; (bucket = cursor_next(&cursor));) {
        if (is_wanted(histogram, bucket[key_words]))
            continue;

        /* No rank falls in such a record, so its payload is never read. */
        int64 *record = memset(writer_add(&writer), NOT_FOUND, width * sizeof(int64));

        writer_copy(&writer, 0, bucket, key_words, cursor.text);
        record[key_words] = bucket_start(histogram, bucket[key_words]);
        record[width - 1] = bucket[key_words + 1];
    }
    cursor_close(&cursor);
    writer_flush(&writer);
    sink_free(histogram->counts);
}

static Datum value_at_rank(int64 rank, void *context)
{
    const CountedGroup *group = context;

    return carried_datum(group->value, record_at_rank(group, rank), &group->reader).value;
}

static void write_results(CountedGroup *group)
{
    int64 *record = add_joined_record(group->results, group->records, group->reader.text);
    ListCell *cell;

    foreach (cell, group->set->aggregates) {
        const Aggregate *aggregate = lfirst(cell);
        NullableDatum result =
            percentile_result(aggregate, group_rows(group), value_at_rank, group);

        record[aggregate->base + aggregate->words[0]] =
            writer_intern(group->results, serialize_result(aggregate, result));
    }
    group->histogram->result_count++;
    MemoryContextReset(CurrentMemoryContext);
}

static unsigned write_all_results(Execution *execution, SinkState *values, CountedGroup group)
{
    MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "split_exec percentile",
                                                  ALLOCSET_DEFAULT_SIZES);
    MemoryContext caller = MemoryContextSwitchTo(context);
    unsigned failure = visit_groups(execution, values, group, write_results);

    MemoryContextSwitchTo(caller);
    MemoryContextDelete(context);
    writer_flush(group.results);
    sink_free(values);
    return failure;
}

/* Finds the values' range, and returns their number. */
static int64 measure_values(const Execution *execution, const PercentileSet *set,
                            const SinkState *groups, Histogram *histogram)
{
    RecordCursor cursor;
    int64 rows = 0;

    histogram->low = INT64_MAX;
    histogram->high = INT64_MIN;
    cursor_open(&cursor, execution, groups);
    for (const int64 *record; (record = cursor_next(&cursor));) {
        rows += record[set->count];
        histogram->low = Min(histogram->low, record[set->min]);
        histogram->high = Max(histogram->high, record[set->max]);
    }
    cursor_close(&cursor);
    return rows;
}

unsigned find_percentiles(Execution *execution, const PercentileSet *set, const SinkState *groups,
                          SinkState *joined)
{
    const Builder *main = execution->query->main;
    Histogram *histogram = palloc0(sizeof *histogram);
    int64 rows = measure_values(execution, set, groups, histogram);
    size_t group_count = sink_rows(groups);
    Builder *counter = create_counter(main, set);
    bool narrows = rows >= (int64)Max(group_count, 1) * BUCKETS * MIN_ROWS_PER_BUCKET &&
                   (uint64)histogram->high - (uint64)histogram->low >= BUCKETS;
    unsigned failure = narrows ? find_buckets(execution, set, main, histogram, rows) : 0;

    if (narrows && !failure && !keep_wanted_buckets(execution, counter, histogram, set->order[0]))
        failure = FAILURE_MEMORY;
    if (failure)
        return failure;

    WordList words = key_and(counter, set->order[0]);

    for (int i = 1; i < set->order_count; i++)
        add_word(counter, &words, set->order[i]);

    Carried value = carry_filtered(counter, &words, set->input);

    SinkState *values = begin_counts(execution, counter, &words);
    RecordWriter results = {execution, joined};

    if (narrows)
        add_other_buckets(execution, values, histogram);
    count_rows(execution, counter, values);
    failure = write_all_results(
        execution, values,
        (CountedGroup){.set = set, .histogram = histogram, .value = &value, .results = &results});
    if (!failure && histogram->result_count > group_count)
        failure = FAULT_UNFIT;
    pfree(histogram);
    return failure | joined->failure;
}
