/*
 * Random programs run into a sink that has a tiny budget, against the reference. SOAK=1 runs more
 * cases, and SEED=N that one alone.
 */
#include <stdlib.h>

#include "host/sink/record_set.h"
#include "host/spill/run_merger.h"
#include "host_outcome.h"
#include "spill_fixture.h"

#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
#define CASES 12
#else
#define CASES 50
#endif
#define SOAK_CASES (20 * CASES)
#define MAX_THREADS 3
#define MAX_SEGMENT_ROWS 9000

/* How many trials went each way. */
typedef struct Coverage {
    int compared;
    int on_disk;
    int overflowed; /* of its own accord, while rows came */
    int recursed;   /* a partition was split again, or runs were merged into longer ones */
} Coverage;

typedef struct Arm {
    const HostCase *test;
    HostJob *job;
    int first_segment;
} Arm;

static void run_segment(void *context, size_t index, int thread)
{
    const Arm *arm = context;
    int number = arm->first_segment + (int)index;
    const Segment *segment = &arm->test->segments[number];

    host_job_run_spans(arm->job, thread, &(Span){segment, 0, segment->rows}, 1, number);
}

static void run_arm(const HostCase *test, SinkState *sink, int start, int stop, Outcome *outcome)
{
    SinkState *fork = sink_fork(sink);
    Arm arm = {test, host_job_create(&test->program, sink_job_resources(fork)), start};

    team_for_each(sink->resources.team, stop - start, run_segment, &arm);

    Partial partial = host_job_finish(arm.job);

    for (int join = 0; join < MAX_JOINS; join++) {
        for (size_t row = 0; partial.matched[join] && row < records_count(&test->builds[join]);
             row++)
            outcome->matched[join][row] |= partial.matched[join][row];
        memory_free(sink->resources.store.budget, partial.matched[join]);
        partial.matched[join] = NULL;
    }
    sink_add(fork, partial);
    sink_absorb(sink, fork);
}

/* Its strings get the reference's numbers. */
static void add_record(const HostCase *test, Outcome *outcome, const int64_t *record,
                       TextLookup text)
{
    const Sink *layout = &test->program.sink;
    RecordRun copy = {outcome->words + outcome->count++ * layout->record_words, 1};

    record_copy(copy.words, record, layout->record_words);
    check(renumber_strings(layout, copy, text, test->strings));
}

static void read_runs(const HostCase *test, const SegmentStore *store, Outcome *outcome)
{
    RunMerger *merger = run_merger_create(store, store_range(store));
    TextLookup text;

    for (const int64_t *record; (record = run_merger_next(merger, &text));)
        add_record(test, outcome, record, text);
    check(!run_merger_failure(merger));
    run_merger_destroy(merger);
}

static void read_segments(const HostCase *test, const SinkState *sink, Outcome *outcome)
{
    RecordSet set;

    check(record_set_of_sink(&set, sink));
    for (int64_t number = 0; number < row_source_len(set.segments); number++) {
        OpenSegment segment;

        check(segment_open(&segment, &set, number) && segment_records(&segment));
        for (size_t row = 0; row < segment.run.count; row++)
            add_record(test, outcome, run_record(segment.run, row, sink->layout.record_words),
                       segment.text);
        segment_close(&segment);
    }
    record_set_free(&set);
}

static void read_sink(const HostCase *test, const SinkState *sink, Outcome *outcome)
{
    outcome->words = calloc(sink_rows(sink) * sink->layout.record_words + 1, sizeof(int64_t));
    if (sink_is_stored(sink) && sink->ops == &sort_sink)
        read_runs(test, &sink->spill.store, outcome);
    else
        read_segments(test, sink, outcome);
    check(outcome->count == sink_rows(sink));
    /* Each spilled run of a top-k is cut to the limit, and their merge is cut by its reader. */
    if (sink_is_stored(sink))
        outcome->count = kept_count(&sink->layout, outcome);
    outcome->in_order = sink->ops == &sort_sink ? outcome->count : 0;
}

static size_t count_partitions(SegmentStore *store)
{
    size_t count = 0;

    store_sort(store);
    for (SegmentRange rest = store_range(store); rest.start < rest.stop; take_partition(&rest))
        count++;
    return count;
}

static Outcome run_trial(HostCase *test, int threads, Coverage *coverage)
{
    const Sink *layout = &test->program.sink;
    const SinkOps *ops = terminal_has_groups(layout->terminal) ? &group_sink
                         : layout->terminal == TERMINAL_ROWS   ? &row_sink
                                                               : &sort_sink;
    SinkResources resources = spill_resources(threads, (size_t)256 << case_draw(test, 11));
    int boundary = (int)case_draw(test, CASE_SEGMENTS + 1);
    Outcome outcome = {0};

    resources.batch_rows = case_draw(test, 2) ? 0 : 33 + (int)case_draw(test, 200);

    SinkState *sink = sink_begin(ops, layout, resources);

    run_arm(test, sink, 0, boundary, &outcome);
    run_arm(test, sink, boundary, CASE_SEGMENTS, &outcome);

    bool overflowed = sink_is_stored(sink);
    size_t partitions = count_partitions(&sink->spill.store);

    sink_finalize(sink);
    /* So that totals, which never outgrow memory, reach the file too. */
    if (!sink->failure && !overflowed && ops == &group_sink && case_draw(test, 2))
        sink_spill(sink);
    outcome.failure = sink->failure;
    if (!sink->failure) {
        read_sink(test, sink, &outcome);
        coverage->on_disk += resources.store.file->size > 0;
        coverage->overflowed += overflowed;
        coverage->recursed += overflowed && count_partitions(&sink->spill.store) != partitions;
    }
    sink_free(sink);
    destroy_spill_resources(resources);
    return outcome;
}

static void check_case(HostCase *test, Coverage *coverage)
{
    const Sink *sink = &test->program.sink;
    Outcome expected = expected_outcome(test, 0, NULL);
    bool may_be_unsorted = sink->terminal == TERMINAL_ORDERED_GROUPS && sink->key_words > 1;

    for (int threads = 1; threads <= MAX_THREADS; threads++) {
        Outcome actual = run_trial(test, threads, coverage);

        check(!(actual.failure & ~(expected.failure | (may_be_unsorted ? FAILURE_UNSORTED : 0))));
        /* A top-k need not compute the rows that lose. */
        check(actual.failure || !expected.failure || sink->terminal == TERMINAL_TOP_K);
        if (!actual.failure && !expected.failure) {
            check_records(sink, &actual, &expected);
            coverage->compared += actual.count > 0;
        }
        free(actual.words);
    }
    free(expected.words);
}

static bool is_complete(const Coverage *coverage, Terminal terminal)
{
    return coverage->on_disk > 0 && (coverage->overflowed > 0 || terminal == TERMINAL_TOTALS) &&
           (coverage->recursed > 0 || terminal == TERMINAL_TOTALS || terminal == TERMINAL_ROWS);
}

static void random_programs_agree(void **state)
{
    Terminal terminal = *(const Terminal *)*state;
    const char *only = getenv("SEED");
    int cases = only ? 1 : getenv("SOAK") ? SOAK_CASES : CASES;
    Coverage coverage = {0};

    /* What spills depends on how the threads are scheduled, so a run may need further cases. */
    for (int i = 0; i < cases || (!only && i < SOAK_CASES && !is_complete(&coverage, terminal));
         i++) {
        current_seed = only ? strtoull(only, NULL, 10) : (uint64_t)terminal * 100000 + i;

        HostCase *test = host_case_create(current_seed, MAX_SEGMENT_ROWS);

        test->may_spill = true;
        host_case_draw_program(test, terminal);
        check_case(test, &coverage);
        host_case_destroy(test);
    }
    if (only)
        return;
    assert_true(coverage.compared >= cases);
    assert_true(is_complete(&coverage, terminal));
}

int main(void)
{
    const struct CMUnitTest tests[] = {RANDOM_PROGRAMS("totals", TERMINAL_TOTALS),
                                       RANDOM_PROGRAMS("keyed_groups", TERMINAL_KEYED_GROUPS),
                                       RANDOM_PROGRAMS("ordered_groups", TERMINAL_ORDERED_GROUPS),
                                       RANDOM_PROGRAMS("top_k", TERMINAL_TOP_K),
                                       RANDOM_PROGRAMS("sorted_runs", TERMINAL_SORTED_RUNS),
                                       RANDOM_PROGRAMS("rows", TERMINAL_ROWS)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
