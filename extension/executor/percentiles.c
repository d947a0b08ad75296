/*
 * Exact percentiles by histogram-based selection, without holding all the values:
 *
 *   1. A pass builds each group's equi-width histogram, to find the buckets of the wanted ranks.
 *   2. While those hold too many rows, further passes zoom in on them.
 *   3. A last pass counts each value in them. Every other bucket is one record with its count.
 *   4. The records are sorted, and each rank is found by binary search in the running counts.
 *
 * With few rows or a narrow range of values, steps 1 and 2 are skipped. Every record here is a
 * group's key, a bucket or a value's normalized key and payload, and last a count.
 *
 * A function that is wrongly marked immutable may give a later pass other values or groups. Where
 * those would fall outside an array, the stock plan answers.
 */
#include "postgres.h"

#include <assert.h>

#include "miscadmin.h"
#include "port/pg_bitutils.h"

#include "executor/execution.h"
#include "host/combine.h"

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
    Records counts;
    int64 wanted[BUCKETS];
    int64 first_wanted, last_wanted;
    int64 wanted_rows;
    bool misses_rank;
} Histogram;

/* One group's sorted records. */
typedef struct CountedGroup {
    const int64 *records;
    size_t count;
    int width, key_words;
    int64 *rows_through; /* running totals */
    Histogram *histogram;
    const Carried *value;
    const RecordReader *reader;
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

/* Sorts the records, and sets `group` up for next_group. False if memory runs out. */
static bool first_group(Execution *execution, Records *records, int key_words, CountedGroup *group)
{
    Memory *memory = execution->workspaces[WORK_RESULT].memory;
    Workers workers = team_workers(execution->team);

    *group = (CountedGroup){.width = records->width, .key_words = key_words};
    if (!records_flatten(records, &workers, memory) ||
        (records->run_count == 0 && !records_append_run(records, (RecordRun){0}, memory)) ||
        !sort_records(records->runs[0], records->width, records->width - 1, execution->team, 0,
                      memory))
        return false;
    group->records = records->runs[0].words;
    group->rows_through = memory_alloc(memory, (records->runs[0].count + 1) * sizeof(int64));
    return group->rows_through != NULL;
}

/* A copy of the main program that drops the rows whose value is NULL. */
static Builder *create_counter(const Builder *main, const PercentileSet *set)
{
    Builder *counter = builder_clone(main);

    if (may_be_null(counter, set->order[0]))
        add_filter(counter, emit_not(counter, emit_unary(counter, OP_IS_NULL, set->order[0])));
    return counter;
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

static Partial count_by(Execution *execution, Builder *counter, const WordList *words)
{
    start_sink(counter, TERMINAL_KEYED_GROUPS, words, words->count);
    add_simple_accumulator(counter, ACCUMULATE_COUNT, NO_STEP);
    return scan_side(execution, counter, &execution->workspaces[WORK_RESULT]);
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
    CountedGroup group;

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
    Partial counts = count_by(execution, counter, &words);

    if (counts.failure || !first_group(execution, &counts.records, key_words, &group))
        return counts.failure ? counts.failure : FAILURE_MEMORY;
    histogram->counts = counts.records;
    group.histogram = histogram;
    while (next_group(&group, &histogram->counts))
        percentile_ranks(set, group_rows(&group), want_rank, &group);

    RecordCursor cursor = {histogram->counts};

    for (const int64 *record; (record = cursor_next(&cursor));)
        histogram->wanted_rows +=
            is_wanted(histogram, record[key_words]) ? record[key_words + 1] : 0;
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
        records_free(&histogram->counts, execution->workspaces[WORK_RESULT].memory);
        failure = take_histogram(execution, set, main, histogram, false);
    }
    return failure;
}

static bool keep_wanted_buckets(Execution *execution, Builder *counter, Histogram *histogram,
                                StepId order)
{
    RecordRun flags = {histogram->wanted, BUCKETS};
    ProgramTable table = build_column(&(Records){1, &flags, 1}, 0, NO_WORD, NO_WORD,
                                      execution->workspaces[WORK_RESULT].memory, NULL);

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

static bool add_other_buckets(Records *values, const Histogram *histogram, int key_words,
                              Memory *memory)
{
    RecordCursor cursor = {histogram->counts};
    int64 *words = memory_alloc_zero(
        memory, (records_count(&histogram->counts) * values->width + 1) * sizeof(int64));
    RecordRun run = {words, 0, words};

    for (const int64 *bucket; words && (bucket = cursor_next(&cursor));) {
        if (is_wanted(histogram, bucket[key_words]))
            continue;

        int64 *record = words + run.count++ * values->width;

        memcpy(record, bucket, key_words * sizeof *record);
        record[key_words] = bucket_start(histogram, bucket[key_words]);
        record[values->width - 1] = bucket[key_words + 1];
    }
    return words && records_append_run(values, run, memory);
}

static Datum value_at_rank(int64 rank, void *context)
{
    const CountedGroup *group = context;

    return carried_datum(group->value, record_at_rank(group, rank), group->reader).value;
}

static Partial make_results(Execution *execution, const PercentileSet *set, Records *values,
                            const Carried *value, size_t max_groups)
{
    const Workspace *workspace = &execution->workspaces[WORK_RESULT];
    int key_words = execution->query->main->program.sink.key_words;
    Partial part = {.records.width = key_words + list_length(set->aggregates)};
    int64 *words =
        memory_alloc(workspace->memory, (max_groups * part.records.width + 1) * sizeof(int64));
    RecordRun run = {words, 0, words};
    RecordReader reader = record_reader(execution);
    CountedGroup group;
    ListCell *cell;

    if (!words || !first_group(execution, values, key_words, &group))
        return (Partial){.failure = FAILURE_MEMORY};
    group.value = value;
    group.reader = &reader;

    MemoryContext caller = MemoryContextSwitchTo(workspace->datums);

    while (next_group(&group, values) && run.count < max_groups) {
        int64 *record = words + run.count++ * part.records.width;

        memcpy(record, group.records, key_words * sizeof *record);
        foreach (cell, set->aggregates) {
            NullableDatum *result = palloc(sizeof *result);

            *result = percentile_result(lfirst(cell), group_rows(&group), value_at_rank, &group);
            record[key_words + foreach_current_index(cell)] = (int64)PointerGetDatum(result);
        }
    }
    MemoryContextSwitchTo(caller);
    if (group.count > 0)
        return (Partial){.failure = FAULT_UNFIT};
    memory_free(workspace->memory, group.rows_through);
    records_free(values, workspace->memory);
    if (!records_append_run(&part.records, run, workspace->memory))
        part.failure = FAILURE_MEMORY;
    return part;
}

Partial find_percentiles(Execution *execution, const PercentileSet *set, const Builder *main,
                         const Records *groups)
{
    Memory *memory = execution->workspaces[WORK_RESULT].memory;
    Histogram *histogram = palloc(sizeof *histogram);
    RecordCursor cursor = {*groups};
    size_t group_count = records_count(groups);
    int64 rows = 0;

    histogram->low = INT64_MAX;
    histogram->high = INT64_MIN;
    for (const int64 *record; (record = cursor_next(&cursor));) {
        rows += record[set->count];
        histogram->low = Min(histogram->low, record[set->min]);
        histogram->high = Max(histogram->high, record[set->max]);
    }

    Builder *counter = create_counter(main, set);
    bool narrows = rows >= (int64)Max(group_count, 1) * BUCKETS * MIN_ROWS_PER_BUCKET &&
                   (uint64)histogram->high - (uint64)histogram->low >= BUCKETS;
    unsigned failure = narrows ? find_buckets(execution, set, main, histogram, rows) : 0;

    if (narrows && !failure && !keep_wanted_buckets(execution, counter, histogram, set->order[0]))
        failure = FAILURE_MEMORY;
    if (failure)
        return (Partial){.failure = failure};

    WordList words = key_and(counter, set->order[0]);

    for (int i = 1; i < set->order_count; i++)
        add_word(counter, &words, set->order[i]);
    counter->states[set->input.step] &= ~STATE_NULL;

    Carried value = carry(counter, &words, set->input);
    Partial values = count_by(execution, counter, &words);

    if (!values.failure && narrows &&
        !add_other_buckets(&values.records, histogram, main->program.sink.key_words, memory))
        values.failure = FAILURE_MEMORY;
    pfree(histogram);
    return values.failure ? values
                          : make_results(execution, set, &values.records, &value, group_count);
}
