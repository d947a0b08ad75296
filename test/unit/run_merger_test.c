/* The merge phase of the external sort, over runs in a temporary file. */
#include <stdlib.h>
#include <unistd.h>

#include "host/spill/run_merger.h"
#include "spill_fixture.h"

enum {
    KEY,
    SECOND_KEY,
    ROW_NUMBER,
    TEXT,
    WIDTH
};

#define KEY_WORDS 2
#define MAX_THREADS 3

static const Sink layout = {TERMINAL_SORTED_RUNS, .key_words = KEY_WORDS, .record_words = WIDTH,
                            .interned = {[TEXT] = true}};

typedef struct Runs {
    SinkResources resources;
    Spill spill;
    int64_t (*rows)[WIDTH];
    size_t count;
} Runs;

/* With no budget, every segment goes to the file and a merge takes the fewest runs at once. */
static Runs *write_runs(int threads, size_t run_count, int64_t max_run_rows)
{
    Runs *runs = calloc(1, sizeof *runs);

    runs->resources = spill_resources(threads, 0);
    runs->rows = calloc(run_count * max_run_rows + 1, sizeof *runs->rows);
    spill_start(&runs->spill, &layout, SPILL_SORTED_RUNS, runs->resources.store, threads);
    while (run_count-- > 0) {
        RecordRun run = {runs->rows[runs->count], 1 + draw_below(max_run_rows)};

        for (size_t i = 0; i < run.count; i++) {
            run_record(run, i, WIDTH)[KEY] = draw_below(2000) - 1000;
            run_record(run, i, WIDTH)[SECOND_KEY] = draw_below(2) ? INT64_MIN : INT64_MAX;
            run_record(run, i, WIDTH)[TEXT] = draw_below(5) ? draw_below(SAMPLE_TEXTS) : -1;
        }
        plain_sort(run.words, run.count, WIDTH, KEY_WORDS);
        for (size_t i = 0; i < run.count; i++)
            run_record(run, i, WIDTH)[ROW_NUMBER] = (int64_t)runs->count++;
        assert_int_equal(spill_write(&runs->spill, &(Records){WIDTH, &run, 1}, sample_lookup(), 0,
                                     (TeamThread){0}),
                         0);
    }
    store_sort(&runs->spill.store);
    return runs;
}

static void destroy_runs(Runs *runs)
{
    store_clear(&runs->spill.store);
    destroy_spill_resources(runs->resources);
    free(runs->rows);
    free(runs);
}

static void assert_merges(const Runs *runs)
{
    RunMerger *merger = run_merger_create(&runs->spill.store, store_range(&runs->spill.store));
    bool *seen = calloc(runs->count + 1, sizeof *seen);
    const int64_t *previous = NULL;
    size_t count = 0;
    TextLookup text;

    for (const int64_t *record; (record = run_merger_next(merger, &text)); count++) {
        assert_in_range(record[ROW_NUMBER], 0, runs->count - 1);

        const int64_t *written = runs->rows[record[ROW_NUMBER]];

        assert_false(seen[record[ROW_NUMBER]]);
        assert_memory_equal(record, written, TEXT * sizeof *record);
        assert_is_sample(text, record[TEXT], written[TEXT]);
        assert_true(!previous || record_compare(previous, record, KEY_WORDS) <= 0);
        seen[record[ROW_NUMBER]] = true;
        previous = written;
    }
    assert_int_equal(count, runs->count);
    assert_null(run_merger_next(merger, &text));
    assert_int_equal(run_merger_failure(merger), 0);
    run_merger_destroy(merger);
    free(seen);
}

/* The tournament tree has another shape for each count. */
static void any_number_of_runs_merges(void **state)
{
    for (size_t count = 0; count <= 18; count++) {
        Runs *runs = write_runs(1, count, 700);

        assert_merges(runs);
        destroy_runs(runs);
    }
}

static void many_runs_are_reduced_in_several_levels(void **state)
{
    for (int threads = 1; threads <= MAX_THREADS; threads++) {
        Runs *runs = write_runs(threads, 1000, 60);
        int64_t written_once = runs->resources.store.file->size;
        size_t longest = 0;
        size_t left = 0;

        assert_int_equal(reduce_sorted_runs(&runs->spill, runs->resources.team), 0);
        for (SegmentRange rest = store_range(&runs->spill.store); rest.start < rest.stop; left++) {
            size_t rows = range_rows(take_partition(&rest));

            longest = rows > longest ? rows : longest;
        }
        assert_in_range(left, 2, 16);
        /* Two levels, of 8 runs each, could not make a run this long. */
        assert_true(longest > (size_t)8 * 8 * 60);
        assert_true(runs->resources.store.file->size > 2 * written_once);
        assert_merges(runs);
        destroy_runs(runs);
    }
}

static void a_truncated_file_is_a_failure(void **state)
{
    Runs *runs = write_runs(1, 3, 5000);
    SpillFile *file = runs->resources.store.file;
    RunMerger *merger = run_merger_create(&runs->spill.store, store_range(&runs->spill.store));
    size_t count = 0;
    TextLookup text;

    assert_int_equal(ftruncate(file->descriptor, 0), 0);
    while (run_merger_next(merger, &text))
        count++;
    assert_true(count < runs->count);
    assert_int_not_equal(run_merger_failure(merger), 0);
    assert_int_not_equal(file->error, 0);
    run_merger_destroy(merger);
    destroy_runs(runs);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(any_number_of_runs_merges),
                                       cmocka_unit_test(many_runs_are_reduced_in_several_levels),
                                       cmocka_unit_test(a_truncated_file_is_a_failure)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
