/*
 * The window operator: one pass over a sort's records, on the backend's thread, which writes a
 * record of results for each.
 *
 * No partition is held in memory. Each other row that a function needs, such as a frame's first,
 * only ever moves forward, so it has a cursor of its own. An aggregate folds in the rows that enter
 * its frame, and subtracts those that leave it.
 */
#include "postgres.h"

#include "executor/pipeline.h"
#include "planner/window_functions.h"
#include "program/accumulator.h"
#include "program/scalar.h"

/* A cursor that is opened on first use. */
typedef struct RowReader {
    RecordCursor cursor;
    int64 next_row;
    const int64 *record;
} RowReader;

/* The rows that agree with the current one in some leading words: its partition, or its peers. */
typedef struct KeyRun {
    int words;
    int64 start;
    int64 stop; /* found only when it is asked for */
    RowReader ahead;
} KeyRun;

typedef struct WindowState {
    const Window *window;
    KeyRun partition, peers;
    int64 dense_rank;
    /* The aggregates' states are those of the rows from `first_folded` up to `next_folded`. */
    int64 *states;
    int64 first_folded, next_folded;
    RowReader leaving, entering;
} WindowState;

typedef struct WindowScan {
    const Execution *execution;
    const WindowProgram *program;
    const SinkState *sorted;
    int64 row_count;
    int64 row;
    RowReader current;
    int64 *previous_key;
    WindowState *windows;
    RowReader *sources; /* for each function */
    RecordWriter writer;
    unsigned failure;
} WindowScan;

static const int64 *record_at(const WindowScan *scan, RowReader *reader, int64 row)
{
    if (!reader->cursor.execution)
        cursor_open(&reader->cursor, scan->execution, scan->sorted);
    for (; reader->next_row <= row; reader->next_row++)
        reader->record = cursor_next(&reader->cursor);
    return reader->record;
}

static int64 run_stop(const WindowScan *scan, KeyRun *run)
{
    if (run->words == 0)
        return scan->row_count;
    if (run->stop > scan->row)
        return run->stop;
    for (run->stop = scan->row + 1; run->stop < scan->row_count; run->stop++) {
        if (record_compare(record_at(scan, &run->ahead, run->stop), scan->current.record,
                           run->words))
            break;
    }
    return run->stop;
}

static int64 within_partition(const WindowScan *scan, WindowState *state, int64 row)
{
    return row <= scan->row + 1 ? Max(row, state->partition.start)
                                : Min(row, run_stop(scan, &state->partition));
}

static int64 frame_start(const WindowScan *scan, WindowState *state)
{
    FrameBound bound = state->window->start;

    if (bound.kind == BOUND_ROW)
        return within_partition(scan, state, scan->row + bound.offset);
    return bound.kind == BOUND_PEERS ? state->peers.start : state->partition.start;
}

/* One past the frame's last row. For an empty frame it may lie before the start. */
static int64 frame_stop(const WindowScan *scan, WindowState *state)
{
    FrameBound bound = state->window->end;

    if (bound.kind == BOUND_ROW)
        return within_partition(scan, state, scan->row + bound.offset + 1);
    return run_stop(scan, bound.kind == BOUND_PEERS ? &state->peers : &state->partition);
}

/* Of equal values PostgreSQL's min and max keep the last. */
static void fold_extreme(const Accumulator *accumulator, int64 *state, const int64 *row)
{
    if (record_compare(row, state, accumulator->order_words) <= 0)
        record_copy(state, row, accumulator->words);
}

static unsigned fold_row(const Window *window, int64 *states, const int64 *record)
{
    unsigned failure = 0;

    for (int i = 0; i < window->states.accumulator_count; i++) {
        const Accumulator *accumulator = &window->states.accumulators[i];
        const int *inputs = window->inputs[i];
        int64 word = inputs[0] == NO_WORD ? 1 : record[inputs[0]];
        int64 *state = states + accumulator->offset;

        if (accumulator->kind == ACCUMULATE_SUM)
            sum_add(state, word);
        else if (accumulator->kind == ACCUMULATE_DECIMAL_SUM)
            failure |=
                decimal_sum_add(state, decimal_from_value(value_make(word, record[inputs[1]], 0)));
        else if (accumulator->kind != ACCUMULATE_ARG_MIN)
            *state = word_fold(accumulator->kind, *state, word);
        else if (!record[inputs[1]])
            fold_extreme(accumulator, state, record + inputs[0]);
    }
    return failure;
}

/* A frame whose start moves has only counts and sums. */
static void subtract_row(const Window *window, int64 *states, const int64 *record)
{
    for (int i = 0; i < window->states.accumulator_count; i++) {
        const Accumulator *accumulator = &window->states.accumulators[i];
        int64 word = window->inputs[i][0] == NO_WORD ? 1 : record[window->inputs[i][0]];
        int64 *state = states + accumulator->offset;

        if (accumulator->kind == ACCUMULATE_COUNT) {
            *state -= word;
        } else {
            /* The least word has no negative. */
            sum_add(state, ~word);
            sum_add(state, 1);
        }
    }
}

static void move_frame(WindowScan *scan, WindowState *state)
{
    const Window *window = state->window;
    int64 start = frame_start(scan, state);
    int64 stop = frame_stop(scan, state);

    if (start >= state->next_folded) {
        reset_accumulators(&window->states, state->states);
        state->first_folded = state->next_folded = start;
    }
    for (; state->first_folded < start; state->first_folded++)
        subtract_row(window, state->states, record_at(scan, &state->leaving, state->first_folded));
    for (; state->next_folded < stop; state->next_folded++)
        scan->failure |=
            fold_row(window, state->states, record_at(scan, &state->entering, state->next_folded));
}

static void enter_row(WindowScan *scan)
{
    const int64 *record = record_at(scan, &scan->current, scan->row);
    int key_words = scan->sorted->layout.key_words;
    int same_words = scan->row == 0 ? -1 : 0;

    while (same_words >= 0 && same_words < key_words &&
           record[same_words] == scan->previous_key[same_words])
        same_words++;
    for (int word = Max(same_words, 0); word < key_words; word++)
        scan->previous_key[word] = record[word];
    for (int i = 0; i < list_length(scan->program->windows); i++) {
        WindowState *state = &scan->windows[i];

        if (same_words < state->partition.words) {
            state->partition.start = scan->row;
            state->dense_rank = 0;
        }
        if (same_words < state->peers.words) {
            state->peers.start = scan->row;
            state->dense_rank++;
        }
        if (state->window->states.accumulator_count > 0 && !scan->program->totals)
            move_frame(scan, state);
    }
}

/* The first buckets have one row more than the others. */
static int64 bucket_of(int64 place, int64 rows, int64 buckets)
{
    int64 size = rows / buckets;
    int64 in_larger = rows % buckets * (size + 1);

    return 1 +
           (place < in_larger ? place / (size + 1) : rows % buckets + (place - in_larger) / size);
}

static int64 count_rows(const WindowScan *scan, WindowState *state, const WindowFunction *function)
{
    int64 first = state->partition.start;

    if (function->kind == WINDOW_ROW_NUMBER)
        return scan->row - first + 1;
    if (function->kind == WINDOW_RANK)
        return state->peers.start - first + 1;
    if (function->kind == WINDOW_DENSE_RANK)
        return state->dense_rank;

    int64 rows = run_stop(scan, &state->partition) - first;

    if (function->kind == WINDOW_NTILE)
        return bucket_of(scan->row - first, rows, function->argument);
    if (function->kind == WINDOW_CUME_DIST)
        return bits_of((double)(run_stop(scan, &state->peers) - first) / (double)rows);
    return bits_of((double)(state->peers.start - first) / (double)Max(rows - 1, 1));
}

/* The row whose value the function returns, or -1 if there is none. */
static int64 source_row(const WindowScan *scan, WindowState *state, const WindowFunction *function)
{
    if (function->kind == WINDOW_LAG || function->kind == WINDOW_LEAD) {
        int64 row = scan->row + (function->kind == WINDOW_LAG ? -1 : 1) * function->argument;

        return row >= state->partition.start && row < within_partition(scan, state, row + 1) ? row
                                                                                             : -1;
    }

    int64 start = frame_start(scan, state);
    int64 stop = frame_stop(scan, state);
    int64 row = function->kind == WINDOW_LAST_VALUE ? stop - 1 : start + function->argument - 1;

    return row >= start && row < stop ? row : -1;
}

static void move_words(WindowScan *scan, const WindowFunction *function, const RowReader *source,
                       int64 *result)
{
    for (const WordMove *move = function->moves; move < function->moves + function->move_count;
         move++) {
        int64 word = !source                 ? move->if_missing
                     : move->from == NO_WORD ? 0
                                             : source->record[move->from];

        result[move->to] = source && word >= 0 && scan->program->layout.interned[move->to]
                               ? writer_intern(&scan->writer, text_at(source->cursor.text, word))
                               : word;
    }
}

static void write_result(WindowScan *scan)
{
    int64 *result = writer_add(&scan->writer);
    ListCell *cell;

    foreach (cell, scan->program->functions) {
        const WindowFunction *function = lfirst(cell);
        WindowState *state = &scan->windows[function->window];
        RowReader *source = &scan->sources[foreach_current_index(cell)];

        if (function->kind == WINDOW_CURRENT_VALUE) {
            move_words(scan, function, &scan->current, result);
        } else if (function->kind < WINDOW_LAG) {
            result[function->moves[0].to] = count_rows(scan, state, function);
        } else {
            int64 row = source_row(scan, state, function);

            move_words(scan, function, row >= 0 && record_at(scan, source, row) ? source : NULL,
                       result);
        }
    }
    for (int i = 0; i < list_length(scan->program->windows); i++) {
        const Window *window = scan->windows[i].window;

        for (int word = 0; word < window->states.record_words; word++)
            result[window->state_base + word] = scan->windows[i].states[word];
    }
}

/* Each thread has cut only its own rows to the limit. */
static bool ranks_too_low(const WindowScan *scan)
{
    const Sink *sink = &scan->sorted->layout;
    const WindowState *state = scan->windows;
    int64 first_peer = sink->peer_words == sink->key_words ? scan->row : state->peers.start;

    return sink_limits_partitions(sink) &&
           (sink->ranks_densely ? state->dense_rank : first_peer - state->partition.start + 1) >
               sink->limit;
}

static bool reads_other_rows(const WindowProgram *program)
{
    ListCell *cell;

    foreach (cell, program->functions) {
        if (((WindowFunction *)lfirst(cell))->kind > WINDOW_CURRENT_VALUE)
            return true;
    }
    foreach (cell, program->totals ? NIL : program->windows) {
        if (((Window *)lfirst(cell))->states.accumulator_count > 0)
            return true;
    }
    return false;
}

/* Each cursor over a spilled sort would merge its runs anew, in memory of its own. */
static SinkState *merge_runs(Execution *execution, SinkState *sorted)
{
    RecordWriter writer = {execution, begin_sink(execution, &row_sink, &sorted->layout)};
    RecordCursor cursor;

    cursor_open(&cursor, execution, sorted);
    for (const int64 *record; !writer.sink->failure && (record = cursor_next(&cursor));) {
        writer_add(&writer);
        writer_copy(&writer, 0, record, sorted->layout.record_words, cursor.text);
    }
    cursor_close(&cursor);
    writer_flush(&writer);
    sink_free(sorted);
    sink_finalize(writer.sink);
    return writer.sink;
}

static void start_scan(WindowScan *scan)
{
    const WindowProgram *program = scan->program;
    ListCell *cell;

    scan->row_count = (int64)sink_rows(scan->sorted);
    scan->previous_key = palloc(scan->sorted->layout.key_words * sizeof(int64));
    scan->sources = palloc0(list_length(program->functions) * sizeof *scan->sources);
    scan->windows = palloc(list_length(program->windows) * sizeof *scan->windows);
    foreach (cell, program->windows) {
        const Window *window = lfirst(cell);

        scan->windows[foreach_current_index(cell)] =
            (WindowState){window,
                          {window->partition_words},
                          {window->peer_words},
                          .states = palloc(window->states.record_words * sizeof(int64))};
    }
}

static void end_scan(WindowScan *scan)
{
    cursor_close(&scan->current.cursor);
    for (int i = 0; i < list_length(scan->program->functions); i++)
        cursor_close(&scan->sources[i].cursor);
    for (int i = 0; i < list_length(scan->program->windows); i++) {
        cursor_close(&scan->windows[i].partition.ahead.cursor);
        cursor_close(&scan->windows[i].peers.ahead.cursor);
        cursor_close(&scan->windows[i].leaving.cursor);
        cursor_close(&scan->windows[i].entering.cursor);
    }
}

static unsigned find_totals(Execution *execution, const Builder *builder, int64 *states)
{
    SinkState *totals =
        run_into_sink(execution, side_source(execution, PROBE_SIDE), builder, &group_sink);
    RecordCursor cursor;

    if (totals->failure)
        return totals->failure;
    cursor_open(&cursor, execution, totals);
    memcpy(states, cursor_next(&cursor), totals->layout.record_words * sizeof *states);
    cursor_close(&cursor);
    sink_free(totals);
    return 0;
}

SinkState *compute_windows(Execution *execution, SinkState *sorted)
{
    const WindowProgram *program = execution->query->windows;
    PipelineReport *report = palloc(sizeof *report);
    int64 spilled_before = execution->temp_file.shared.size;
    double started = clock_seconds();

    *report = (PipelineReport){.origin = sorted->origin, .sinks = list_make1("windows")};
    if (sink_is_stored(sorted) && reads_other_rows(program))
        sorted = merge_runs(execution, sorted);

    SinkState *result = begin_sink(execution, &row_sink, &program->layout);
    WindowScan scan = {execution, program, sorted, .writer = {execution, result},
                       .failure = sorted->failure};

    start_scan(&scan);
    if (program->totals && !scan.failure)
        scan.failure = find_totals(execution, program->totals, scan.windows->states);
    for (; scan.row < scan.row_count && !scan.failure && !result->failure; scan.row++) {
        enter_row(&scan);
        if (!ranks_too_low(&scan))
            write_result(&scan);
    }
    end_scan(&scan);
    writer_flush(&scan.writer);
    sink_free(sorted);
    result->failure |= scan.failure;
    result->origin = report;
    sink_finalize(result);

    report->host_rows = scan.row_count;
    report->result_rows = (int64)sink_rows(result);
    report->seconds = report->host_seconds = clock_seconds() - started;
    report->spilled_bytes = execution->temp_file.shared.size - spilled_before;
    note_peak_memory(execution, report);
    execution->report->pipelines = lappend(execution->report->pipelines, report);
    return result;
}
