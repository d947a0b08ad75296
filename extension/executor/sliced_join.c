/*
 * A left, semi or anti range join whose build side has spilled. A probe row must see all its
 * matches in one pass, so the build rows cannot be taken in arbitrary parts.
 *
 * The key's domain is cut into slices, at quantiles of the build side. Each pass takes the probe
 * rows whose ranges start in some slices, and the build rows that those ranges can meet.
 */
#include "postgres.h"

#include "executor/pipeline.h"
#include "host/combine.h"
#include "host/range_build.h"
#include "program/range_table.h"

#define MAX_SLICES 4096
#define SAMPLES_PER_SLICE 16

/* Each slice's key is its least word, and its value the greatest high of its probe rows. */
typedef WordMap Slices;

static int64 low_of(const int64 *record)
{
    return record[RANGE_WORD + RANGE_LOW];
}

static int64 high_of(const int64 *record)
{
    return record[RANGE_WORD + RANGE_HIGH];
}

static int compare_words(const void *left, const void *right)
{
    return record_compare(left, right, 1);
}

static Slices *cut_slices(const Execution *execution, const SinkState *build, int wanted)
{
    size_t stride = sink_rows(build) / ((size_t)wanted * SAMPLES_PER_SLICE) + 1;
    int64 *sample = palloc((sink_rows(build) / stride + 1) * sizeof *sample);
    Slices *slices = word_map_create(wanted + 1);
    size_t count = 0;
    size_t row = 0;
    RecordCursor cursor;

    cursor_open(&cursor, execution, build);
    for (const int64 *record; (record = cursor_next(&cursor)); row++) {
        if (row % stride == 0)
            sample[count++] = low_of(record);
    }
    cursor_close(&cursor);
    qsort(sample, count, sizeof *sample, compare_words);
    word_map_add(slices, INT64_MIN, INT64_MIN);
    for (size_t i = SAMPLES_PER_SLICE; i < count; i += SAMPLES_PER_SLICE) {
        if (sample[i] > word_map_entries(slices)[slices->count - 1].key)
            word_map_add(slices, sample[i], INT64_MIN);
    }
    pfree(sample);
    return slices;
}

static void note_highs(const Execution *execution, const SinkState *probe_rows, Slices *slices)
{
    WordMapEntry *entries = (WordMapEntry *)word_map_entries(slices);
    RecordCursor cursor;

    cursor_open(&cursor, execution, probe_rows);
    for (const int64 *record; (record = cursor_next(&cursor));) {
        WordMapEntry *slice = &entries[word_map_rank(slices, low_of(record)) - 1];

        slice->value = Max(slice->value, high_of(record));
    }
    cursor_close(&cursor);
}

/* Adds the cursor's record to the buffer's one run, which has room for `*capacity`. */
static bool keep_record(RecordBuffer *buffer, size_t *capacity, const RecordCursor *cursor,
                        const int64 *record)
{
    const Sink *layout = cursor->set.layout;
    RecordRun *run = buffer->records.runs;

    if (run->count == *capacity) {
        *capacity += *capacity / 2 + 1;

        int64 *words = memory_grow(buffer->budget, run->block,
                                   *capacity * layout->record_words * sizeof *words);

        if (!words)
            return false;
        run->block = run->words = words;
    }

    RecordRun copy = {run_record(*run, run->count++, layout->record_words), 1};

    record_copy(copy.words, record, layout->record_words);
    return renumber_strings(layout, copy, cursor->text, buffer->strings);
}

unsigned read_slice(const Execution *execution, const BuildPartition *slice, RecordBuffer *buffer)
{
    bool is_read = !buffer_reset(buffer, slice->store) &&
                   records_append_run(&buffer->records, (RecordRun){0}, buffer->budget);
    size_t capacity = 0;
    RecordCursor cursor;

    cursor_open(&cursor, execution, execution->builds[slice->side]);
    for (const int64 *record; is_read && (record = cursor_next(&cursor));) {
        if (high_of(record) >= slice->low && low_of(record) <= slice->high)
            is_read = keep_record(buffer, &capacity, &cursor, record);
    }
    cursor_close(&cursor);
    return is_read ? 0 : FAILURE_MEMORY;
}

/* A copy that begins with a range stage on the join's low key, where NULL is the least word. */
static Builder *with_slice_stage(const Builder *whole)
{
    Builder *builder = builder_clone(whole);
    Program *program = &builder->program;
    StepId low = stage_join(builder, 0)->keys[RANGE_LOW];
    Stage stage = {.kind = STAGE_RANGE, .value = emit_with(builder, OP_COALESCE, low, INT64_MIN)};

    builder->more_sinks = whole->more_sinks;
    add_stage(builder, stage);
    memmove(program->stages + 1, program->stages, (program->stage_count - 1) * sizeof stage);
    program->stages[0] = stage;
    return builder;
}

unsigned run_sliced_join(Pipeline *pipeline, int side, const SinkState *probe_rows, size_t parts)
{
    Execution *execution = pipeline->execution;
    const SinkState *build = execution->builds[side];
    Slices *slices = cut_slices(execution, build, (int)Min(parts + 1, MAX_SLICES));
    const WordMapEntry *slice = word_map_entries(slices);
    const WordMapEntry *end = slice + slices->count;
    const TableSource *join =
        table_source(pipeline->builder->compilation, stage_join(pipeline->builder, 0)->table);
    Builder *builder = with_slice_stage(pipeline->builder);
    Stage *stage = &builder->program.stages[0];
    unsigned failure = 0;

    pipeline->builder = builder;
    note_highs(execution, probe_rows, slices);
    for (size_t taken = 1; slice < end && !failure;) {
        BuildPartition rows = {side, &build->spill.store, .is_slice = true, slice->key, INT64_MIN};

        for (; taken > 0 && slice < end; taken--, slice++)
            rows.high = Max(rows.high, slice->value);
        stage->low = rows.low;
        stage->high = slice < end ? slice->key - 1 : INT64_MAX;
        failure = run_pass(pipeline, sink_source(execution, probe_rows), &rows, slice == end);
        pipeline->report->partitions++;

        /* Wide ranges bring in many slices' rows anyway, so then longer passes save work. */
        size_t loaded = failure ? 0 : ((const JoinTable *)join->table.data)->rows;

        taken = Max(loaded * slices->count / sink_rows(build) / 2, 1);
        free_side_tables(execution, side);
    }
    return failure;
}
