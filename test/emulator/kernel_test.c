/* kernel_test EMULATOR: when kernels are compiled, which segments each serves, and its states. */
#include <glob.h>
#include <setjmp.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <unistd.h>

#include "served.h"

#include <cmocka.h>

#include "program/accumulator.h"
#include "program/column_pack.h"

#define SOURCE_FOLDER "split_exec_emulator.kernels"
#define LENGTH(array) ((int)(sizeof(array) / sizeof(array)[0]))
#define ROWS 4096
#define SPANS_WORTH_COMPILING 250
#define CACHED_KERNELS 256
#define USED(use) (1U << (use))

enum {
    KEY,
    VALUE,
    FACTOR,
    PRODUCT
};

/* A segment's keys are below `groups`, and its values run from `least` in steps of `stride`. */
typedef struct Rows {
    int64_t groups;
    int64_t least;
    int64_t stride;
    bool has_nulls;
} Rows;

static Memory *memory;
static Served served;

/* How many sources the service has compiled since the last call. */
static size_t take_compiled(void)
{
    glob_t found = {0};

    glob(SOURCE_FOLDER "/*", 0, NULL, &found);

    size_t count = found.gl_pathc;

    for (size_t i = 0; i < count; i++)
        unlink(found.gl_pathv[i]);
    globfree(&found);
    return count;
}

static int set_up(void **state)
{
    memory = memory_create(SIZE_MAX);
    served = served_start(DEFAULT_MEMORY);
    served.kernel_mode = KERNEL_GENERATED;
    return mkdir(SOURCE_FOLDER, S_IRWXU);
}

static int tear_down(void **state)
{
    unlink(FAULT_FILE);
    served_stop(&served);
    memory_destroy(memory);
    take_compiled();
    return rmdir(SOURCE_FOLDER);
}

static Segment make_segment(Rows rows)
{
    const Column **columns = memory_alloc(memory, 2 * sizeof *columns);
    int64_t keys[ROWS], values[ROWS];
    uint8_t states[ROWS];

    for (int row = 0; row < ROWS; row++) {
        keys[row] = row % rows.groups;
        values[row] = rows.least + row % 200 * rows.stride;
        states[row] = rows.has_nulls && row % 7 == 0 ? STATE_NULL : 0;
    }
    columns[KEY] = column_pack(&(ColumnVectors){.shape = SHAPE_WORD, ROWS, keys}, memory);
    columns[VALUE] =
        column_pack(&(ColumnVectors){.shape = SHAPE_WORD, ROWS, values, NULL, states}, memory);
    return (Segment){columns, ROWS, 0};
}

static void add_accumulator(Sink *sink, AccumulatorKind kind)
{
    int words = accumulator_words(kind);

    sink->accumulators[sink->accumulator_count++] =
        (Accumulator){kind, PRODUCT, sink->record_words, words, 0, 0};
    sink->record_words += words;
}

/* The count, sum and minimum of each value times a constant. The spans take the segments in turn.
 */
static RandomJob make_job(Terminal terminal, const Rows *rows, int segments, int spans)
{
    RandomJob job = {memory_alloc_zero(memory, sizeof(Program)),
                     memory_alloc(memory, segments * sizeof(Segment)), segments,
                     memory_alloc(memory, spans * sizeof(Span)), spans};
    Step input = {OP_COLUMN, SHAPE_WORD, 0, 0, NO_STEP, NO_STEP, NO_STEP, NO_TABLE};
    Step *steps = job.program->steps;
    Sink *sink = &job.program->sink;

    for (int i = 0; i < segments; i++)
        job.segments[i] = make_segment(rows[i]);
    for (int i = 0; i < spans; i++)
        job.spans[i] = (Span){&job.segments[i * segments / spans], 0, ROWS};
    steps[KEY] = steps[VALUE] = steps[FACTOR] = input;
    steps[VALUE].x = VALUE;
    steps[FACTOR].operation = OP_CONSTANT;
    steps[FACTOR].x = 1;
    steps[PRODUCT] =
        (Step){OP_MULTIPLY, SHAPE_WORD, FAULT_NARROW, 0, VALUE, FACTOR, NO_STEP, NO_TABLE};
    job.program->step_count = PRODUCT + 1;
    job.program->column_count = 2;
    sink->terminal = terminal;
    sink->key_words = sink->word_count = sink->record_words = terminal != TERMINAL_TOTALS;
    add_accumulator(sink, ACCUMULATE_COUNT);
    add_accumulator(sink, ACCUMULATE_SUM);
    add_accumulator(sink, ACCUMULATE_MIN);
    return job;
}

static RandomJob small_job(int spans)
{
    return make_job(TERMINAL_TOTALS, &(Rows){1, 0, 1}, 1, spans);
}

/* Checks the records, and returns the kernels that ran. */
static unsigned finish(DeviceJob *device, RandomJob job)
{
    unsigned uses = (unsigned)device_job_summary(device).kernel_uses;

    assert_int_equal(expect_reference_outcome(device, job, memory), 0);
    return uses;
}

static unsigned run(RandomJob job)
{
    return finish(served_run(&served, job, SIZE_MAX), job);
}

/* Waits for them, so that the next spans have a launch of their own. */
static void launch(DeviceJob *device, const Span *spans, int count)
{
    int64_t done = device_job_batches_done(device);

    device_job_submit(device, spans, count);
    while (device_job_batches_done(device) == done)
        assert_int_equal(served_wait(device), DEVICE_RUNNING);
}

static unsigned finish_launches(DeviceJob *device, RandomJob job)
{
    device_job_finish(device);
    while (served_wait(device) == DEVICE_RUNNING)
        ;
    return finish(device, job);
}

static unsigned run_span_by_span(RandomJob job)
{
    DeviceJob *device = served_open(&served, job.program, SIZE_MAX);

    for (int i = 0; i < job.span_count; i++)
        launch(device, job.spans + i, 1);
    return finish_launches(device, job);
}

static void the_interpreter_runs_until_the_kernel_is_ready(void **state)
{
    RandomJob small = small_job(1), large = small_job(SPANS_WORTH_COMPILING + 1);

    served.kernel_mode = KERNEL_AUTO;
    inject("slow-compile");
    assert_int_equal(run(small), USED(INTERPRETED_FEW_ROWS));

    DeviceJob *device = served_open(&served, large.program, SIZE_MAX);

    launch(device, large.spans, SPANS_WORTH_COMPILING);
    assert_int_equal(run(small), USED(INTERPRETED_WHILE_COMPILING));
    unlink(FAULT_FILE);
    eventually(run(small) == USED(RAN_GENERATED));
    launch(device, large.spans + SPANS_WORTH_COMPILING, 1);
    assert_int_equal(finish_launches(device, large),
                     USED(INTERPRETED_WHILE_COMPILING) | USED(RAN_GENERATED));
    assert_int_equal(take_compiled(), 1);

    served.kernel_mode = KERNEL_INTERPRETED;
    assert_int_equal(run(small), USED(INTERPRETED_ON_REQUEST));
}

static void a_kernel_serves_all_that_fits_its_forms(void **state)
{
    /* Streams of 0, 1, 2 and 4 bytes; then NULLs, and 8 bytes. */
    const Rows rows[] = {{1, -5, 0},      {1, 1000, 1},       {1, -9000, 100},
                         {1, 0, 1000000}, {1, 0, 1000, true}, {1, INT32_MIN, 1LL << 40, true}};
    RandomJob narrow = make_job(TERMINAL_TOTALS, rows, 4, 4);
    RandomJob wide = make_job(TERMINAL_TOTALS, rows, LENGTH(rows), LENGTH(rows));

    for (int64_t factor = -10; factor <= 10; factor += 5) {
        narrow.program->steps[FACTOR].x = factor;
        assert_int_equal(run_span_by_span(narrow), USED(RAN_GENERATED));
    }
    assert_int_equal(take_compiled(), 1);

    /* The job changes its kernel twice on the way. */
    assert_int_equal(run_span_by_span(wide), USED(RAN_GENERATED));
    assert_int_equal(take_compiled(), 2);
    narrow.program->steps[FACTOR].x = 1000;
    assert_int_equal(run(narrow), USED(RAN_GENERATED));
    assert_int_equal(take_compiled(), 0);

    /* None of those checks for overflow. */
    wide.program->steps[FACTOR].x = 1 << 20;
    assert_int_equal(expect_reference_outcome(served_run(&served, wide, SIZE_MAX), wide, memory),
                     FAULT_NARROW);
}

static void sums_carry_in_registers_and_in_cells(void **state)
{
    const Rows rows[] = {
        {3, INT64_MAX, -1}, {3, INT64_MIN, 1}, {3, INT64_MAX / 3, 1LL << 50, true}};

    assert_int_equal(run(make_job(TERMINAL_TOTALS, rows + 2, 1, 2)), USED(RAN_GENERATED));
    assert_int_equal(run(make_job(TERMINAL_TOTALS, rows, 3, 4)), USED(RAN_GENERATED));
    assert_int_equal(run(make_job(TERMINAL_KEYED_GROUPS, rows, 3, 4)), USED(RAN_GENERATED));
}

static void groups_outgrow_the_cells_and_the_local_records(void **state)
{
    const Rows rows[] = {{1, 0, 1}, {4, 0, 1}, {11, 0, 1}, {40, 0, 1}, {3000, 0, 1}, {2, 0, 1}};

    assert_int_equal(
        run_span_by_span(make_job(TERMINAL_KEYED_GROUPS, rows, LENGTH(rows), LENGTH(rows))),
        USED(RAN_GENERATED));
    assert_int_equal(take_compiled(), 1);
}

static void totals_beyond_the_registers_have_cells(void **state)
{
    RandomJob job = small_job(2);

    for (int i = 0; i < 18; i++)
        add_accumulator(&job.program->sink, i % ACCUMULATE_FLOAT_SUM);
    assert_int_equal(run(job), USED(RAN_GENERATED));
}

/* Jobs of different `variant` have different sources. */
static unsigned run_variant(RandomJob job, int variant)
{
    job.program->steps[PRODUCT].mode = variant % 256;
    job.program->steps[PRODUCT].operation = variant < 256 ? OP_MULTIPLY : OP_ADD;
    return run(job);
}

static void the_interpreter_runs_if_there_is_no_kernel(void **state)
{
    const char *const faults[] = {"failed-compile", "failed-load", "spills"};
    RandomJob job = small_job(1);

    inject("no-nvrtc");
    assert_int_equal(run(job), USED(INTERPRETED_WITHOUT_NVRTC));
    for (int i = 0; i < LENGTH(faults); i++) {
        inject(faults[i]);
        assert_int_equal(run_variant(job, i + 1), USED(INTERPRETED_AFTER_FAILURE));
    }
}

static void the_cache_keeps_the_most_recently_used(void **state)
{
    RandomJob job = small_job(1);

    job.spans[0].stop = 1;
    assert_int_equal(run_variant(job, 0), USED(RAN_GENERATED));
    assert_int_equal(run_variant(job, 1), USED(RAN_GENERATED));
    /* A failure takes an entry too, and much less time. */
    inject("failed-compile");
    for (int variant = 2; variant < CACHED_KERNELS; variant++)
        assert_int_equal(run_variant(job, variant), USED(INTERPRETED_AFTER_FAILURE));
    assert_int_equal(take_compiled(), CACHED_KERNELS);
    assert_int_equal(run_variant(job, 0), USED(RAN_GENERATED));
    assert_int_equal(run_variant(job, 2), USED(INTERPRETED_AFTER_FAILURE));
    assert_int_equal(take_compiled(), 0);

    assert_int_equal(run_variant(job, CACHED_KERNELS), USED(INTERPRETED_AFTER_FAILURE));
    assert_int_equal(run_variant(job, 0), USED(RAN_GENERATED));
    assert_int_equal(run_variant(job, 1), USED(INTERPRETED_AFTER_FAILURE));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(int count, char **arguments)
{
    const struct CMUnitTest tests[] = {
        TEST(the_interpreter_runs_until_the_kernel_is_ready),
        TEST(a_kernel_serves_all_that_fits_its_forms),
        TEST(sums_carry_in_registers_and_in_cells),
        TEST(groups_outgrow_the_cells_and_the_local_records),
        TEST(totals_beyond_the_registers_have_cells),
        TEST(the_interpreter_runs_if_there_is_no_kernel),
        TEST(the_cache_keeps_the_most_recently_used),
    };

    served_set_up(arguments[1]);

    int failed = cmocka_run_group_tests(tests, NULL, NULL);

    served_tear_down();
    return failed;
}
