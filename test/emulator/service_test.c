/* service_test EMULATOR: residency, limits, refusals and injected faults. */
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../unit/reference.h"
#include "served.h"

#include <cmocka.h>

#include "host/build_side.h"
#include "host/string_table.h"
#include "program/column_pack.h"

#define SEGMENTS 40
#define ROWS 8192
#define RANDOM_JOBS 25
/* Room for a job, and for about half of a table's columns. */
#define HALF_A_TABLE ((int64_t)SEGMENTS * ROWS * 4 * 2 / 3)

static Memory *memory;
static Served served;

static int set_up(void **state)
{
    memory = memory_create(SIZE_MAX);
    served = served_start(DEFAULT_MEMORY);
    return 0;
}

static int tear_down(void **state)
{
    unlink(FAULT_FILE);
    served_stop(&served);
    memory_destroy(memory);
    return 0;
}

/* Counts and sums, by `terminal`, a column of four bytes a row that repeats every `period` rows. */
static RandomJob table_job(Terminal terminal, int segments, int64_t period)
{
    RandomJob job = {memory_alloc_zero(memory, sizeof(Program)),
                     memory_alloc(memory, segments * sizeof(Segment)), segments,
                     memory_alloc(memory, segments * sizeof(Span)), segments};
    int64_t *words = memory_alloc(memory, ROWS * sizeof *words);
    Sink *sink = &job.program->sink;

    for (int i = 0; i < segments; i++) {
        const Column **column = memory_alloc(memory, sizeof *column);

        for (int row = 0; row < ROWS; row++)
            words[row] = ((int64_t)i * ROWS + row) % period * 1000;
        *column = column_pack(&(ColumnVectors){.shape = SHAPE_WORD, ROWS, words}, memory);
        job.segments[i] = (Segment){column, ROWS, 0};
        job.spans[i] = (Span){&job.segments[i], 0, ROWS};
    }
    job.program->step_count = job.program->column_count = 1;
    job.program->steps[0] =
        (Step){OP_COLUMN, SHAPE_WORD, 0, 0, NO_STEP, NO_STEP, NO_STEP, NO_TABLE};
    sink->terminal = terminal;
    sink->word_count = sink->key_words = terminal != TERMINAL_TOTALS;
    sink->accumulators[0] = (Accumulator){ACCUMULATE_COUNT, NO_STEP, sink->key_words, 1};
    sink->accumulators[1] = (Accumulator){ACCUMULATE_SUM, 0, sink->key_words + 1, 2};
    sink->accumulator_count = 2;
    sink->record_words = sink->key_words + 3;
    return job;
}

static RandomJob small_job(void)
{
    return table_job(TERMINAL_TOTALS, 1, ROWS);
}

static RandomJob cached_table(void)
{
    RandomJob job = table_job(TERMINAL_TOTALS, SEGMENTS, INT32_MAX);

    for (int i = 0; i < SEGMENTS; i++)
        served_cache(&served, &job.segments[i], 1);
    return job;
}

static void expect_answer(RandomJob job)
{
    assert_int_equal(expect_reference_outcome(served_run(&served, job, SIZE_MAX), job, memory), 0);
}

static void expect_text(const char *text, const char *part)
{
    if (!strstr(text, part))
        fail_msg("\"%s\" lacks \"%s\"", text, part);
}

static void expect_breakage(RandomJob job, const char *reason)
{
    DeviceJob *device = served_run(&served, job, SIZE_MAX);

    assert_int_equal(device_job_poll(device), DEVICE_BROKEN);
    expect_text(device_job_error(device), reason);
    device_job_close(device);
}

static int offer(RandomJob job)
{
    OfferedRows segments[SEGMENTS];
    DeviceJob *device = served_open(&served, job.program, SIZE_MAX);

    for (int i = 0; i < job.segment_count; i++)
        segments[i] = (OfferedRows){&job.segments[i]};
    device_job_offer(device, segments, job.segment_count);
    while (device_job_resident(device) < 0)
        assert_int_equal(served_wait(device), DEVICE_RUNNING);

    int resident = device_job_resident(device);

    device_job_close(device);
    return resident;
}

/* Returns how many of the job's segments fit. */
static int limit_to_half(RandomJob job)
{
    served.memory_limit = HALF_A_TABLE;
    served_report(&served);
    return (int)(HALF_A_TABLE * 3 / 4 / job.segments[0].columns[0]->size);
}

static void a_warm_job_uploads_no_column(void **state)
{
    RandomJob job = cached_table();
    int64_t bytes = (int64_t)SEGMENTS * job.segments[0].columns[0]->size;

    for (int run = 0; run < 2; run++) {
        expect_answer(job);
        assert_int_equal(served_report(&served).uploaded_bytes, bytes);
        assert_int_equal(served_report(&served).resident_bytes, bytes);
    }
}

static void offered_columns_become_resident_in_the_background(void **state)
{
    RandomJob job = cached_table();

    assert_int_equal(offer(job), 0);
    eventually(served_report(&served).resident_columns == SEGMENTS);
    assert_int_equal(offer(job), SEGMENTS);
}

static void a_table_too_large_keeps_its_leading_range(void **state)
{
    RandomJob job = cached_table();
    int fitting = limit_to_half(job);

    for (int run = 0; run < 2; run++) {
        int64_t before = served_report(&served).uploaded_bytes;

        expect_answer(job);
        assert_int_equal(served_report(&served).uploaded_bytes - before,
                         (SEGMENTS - run * fitting) * job.segments[0].columns[0]->size);
        assert_int_equal(offer(job), fitting);
    }
}

static void a_later_scan_takes_the_room_of_an_earlier_one(void **state)
{
    RandomJob earlier = cached_table(), later = cached_table();
    int fitting = limit_to_half(earlier);

    expect_answer(earlier);
    eventually(offer(later) == fitting);
    assert_int_equal(served_report(&served).resident_columns, fitting);
}

static void a_lower_limit_evicts_the_tail(void **state)
{
    RandomJob job = cached_table();

    expect_answer(job);

    int fitting = limit_to_half(job);

    eventually(served_report(&served).resident_columns == fitting);
    assert_int_equal(offer(job), fitting);
}

static void a_job_takes_memory_from_resident_columns(void **state)
{
    RandomJob resident = cached_table();
    int fitting = limit_to_half(resident);

    expect_answer(resident);
    expect_answer(table_job(TERMINAL_KEYED_GROUPS, 1, ROWS));
    assert_true(served_report(&served).resident_columns < fitting);
}

static void a_column_that_left_the_cache_is_dropped_and_never_read(void **state)
{
    RandomJob job = cached_table();
    Column *first = (Column *)job.segments[0].columns[0];
    DeviceJob *device = served_open(&served, job.program, SIZE_MAX);
    int status;

    expect_answer(job);
    first->generation = 0;
    eventually(served_report(&served).resident_columns == SEGMENTS - 1);

    kill(served.pid, SIGSTOP);
    waitpid(served.pid, &status, WUNTRACED);
    first->generation = ++served.generations;
    device_job_submit(device, job.spans, 1);
    first->generation = 0;
    kill(served.pid, SIGCONT);
    eventually(device_job_poll(device) == DEVICE_BROKEN);
    expect_text(device_job_error(device), "left the cache");
    device_job_close(device);
}

static void jobs_run_side_by_side(void **state)
{
    RandomJob job = cached_table();
    DeviceJob *devices[6];

    for (size_t i = 0; i < sizeof devices / sizeof *devices; i++) {
        devices[i] = served_open(&served, job.program, SIZE_MAX);
        device_job_submit(devices[i], job.spans, job.span_count);
        device_job_finish(devices[i]);
    }
    device_job_close(devices[0]);
    for (size_t i = 1; i < sizeof devices / sizeof *devices; i++) {
        eventually(device_job_poll(devices[i]) != DEVICE_RUNNING);
        assert_int_equal(expect_reference_outcome(devices[i], job, memory), 0);
    }
}

/* Caches the job's segments, and lists each span as an entry. */
static const Manifest *list_job(RandomJob job)
{
    int columns = job.program->column_count;

    for (int i = 0; i < job.segment_count; i++)
        served_cache(&served, &job.segments[i], columns);

    Manifest *manifest = (Manifest *)(served.cache + served.cache_used);
    WireSegment *segment = (WireSegment *)(manifest + 1);
    WireColumn *column = (WireColumn *)(segment + job.segment_count);
    WireSpan *spans = (WireSpan *)(column + (size_t)job.segment_count * columns);
    uint32_t *first_spans = memory_alloc_zero(memory, (job.span_count + 1) * sizeof(uint32_t));
    uint32_t count = 0;

    for (const Segment *from = job.segments; from < job.segments + job.segment_count; from++) {
        *segment++ = (WireSegment){from->position_base, from->rows};
        for (int i = 0; i < columns; i++)
            *column++ =
                (WireColumn){from->columns[i]->generation,
                             (const char *)from->columns[i] - served.cache, from->columns[i]->size};
    }
    for (int i = 0; i < job.span_count; i++) {
        Span span = job.spans[i];

        if (span.start < span.stop)
            spans[count++] = (WireSpan){span.segment - job.segments, span.start, span.stop};
        first_spans[i + 1] = count;
    }

    size_t bytes = (job.span_count + 1) * sizeof(uint32_t);
    size_t size = (char *)memcpy(spans + count, first_spans, bytes) + bytes - (char *)manifest;

    *manifest =
        (Manifest){++served.generations, size, job.span_count, job.segment_count, columns, count};
    served.cache_used += (size / COLUMN_ALIGNMENT + 1) * COLUMN_ALIGNMENT;
    return manifest;
}

static DeviceJob *await_result(DeviceJob *device)
{
    device_job_finish(device);
    while (served_wait(device) == DEVICE_RUNNING)
        ;
    return device;
}

/* The spans from `first` to `stop` go as a batch of their own, between two ranges. */
static DeviceJob *run_listed(RandomJob job, const Manifest *manifest, int first, int stop)
{
    DeviceJob *device = served_open(&served, job.program, SIZE_MAX);

    device_job_submit_range(device, (ManifestRange){manifest, 0, first});
    device_job_submit(device, job.spans + first, stop - first);
    device_job_submit_range(device, (ManifestRange){manifest, stop, job.span_count});
    return await_result(device);
}

static int offer_listed(RandomJob job, const Manifest *manifest)
{
    DeviceJob *device = served_open(&served, job.program, SIZE_MAX);

    device_job_offer(device, &(OfferedRows){.range = {manifest, 0, job.span_count}}, 1);
    while (device_job_resident(device) < 0)
        assert_int_equal(served_wait(device), DEVICE_RUNNING);

    int resident = device_job_resident(device);

    device_job_close(device);
    return resident;
}

/* The first run uploads the columns, and the second finds the manifest resident. */
static void random_programs_run_from_a_manifest(void **state)
{
    for (uint64_t seed = 0; seed < RANDOM_JOBS; seed++) {
        RandomJob job = random_job(seed, memory);
        const Manifest *manifest = list_job(job);

        expect_reference_outcome(run_listed(job, manifest, 0, 0), job, memory);
        expect_reference_outcome(run_listed(job, manifest, job.span_count / 3, job.span_count / 2),
                                 job, memory);
    }
}

static void zone_maps_prune_a_resident_manifest(void **state)
{
    RandomJob job = table_job(TERMINAL_TOTALS, SEGMENTS, ROWS * 5);
    const Manifest *manifest = list_job(job);

    job.program->stages[job.program->stage_count++] =
        (Stage){STAGE_RANGE, 0, 0, 1, 0, (ROWS * 2 - 1) * INT64_C(1000), ROWS * INT64_C(3000)};
    eventually(offer_listed(job, manifest) == SEGMENTS);
    assert_int_equal(expect_reference_outcome(run_listed(job, manifest, 0, 0), job, memory), 0);
}

static void a_manifest_too_large_keeps_its_leading_entries(void **state)
{
    RandomJob job = table_job(TERMINAL_TOTALS, SEGMENTS, INT32_MAX);
    RandomJob later = table_job(TERMINAL_TOTALS, SEGMENTS, INT32_MAX);
    const Manifest *manifest = list_job(job);
    const Manifest *later_manifest = list_job(later);
    int fitting = limit_to_half(job);

    eventually(offer_listed(job, manifest) == fitting);
    assert_int_equal(expect_reference_outcome(run_listed(job, manifest, 0, 0), job, memory), 0);
    assert_int_equal(offer_listed(job, manifest), fitting);
    eventually(offer_listed(later, later_manifest) == fitting);
    eventually(served_report(&served).memory_used < HALF_A_TABLE * 4 / 5);
}

static void a_manifest_that_left_the_cache_is_never_read(void **state)
{
    RandomJob job = small_job();
    Manifest *manifest = (Manifest *)list_job(job);
    Manifest handle = *manifest;
    DeviceJob *device = served_open(&served, job.program, SIZE_MAX);
    int status;

    kill(served.pid, SIGSTOP);
    waitpid(served.pid, &status, WUNTRACED);
    device_job_submit_range(device, (ManifestRange){manifest, 0, 1});
    manifest->generation = 0;
    kill(served.pid, SIGCONT);
    eventually(device_job_poll(device) == DEVICE_BROKEN);
    expect_text(device_job_error(device), "left the cache");
    device_job_close(device);

    *manifest = handle;
    manifest->span_count++;
    device = run_listed(job, manifest, 0, 0);
    expect_text(device_job_error(device), "malformed");
    device_job_close(device);
}

static void submit_again(DeviceJob *device, RandomJob job, int times)
{
    for (int i = 0; i < times; i++)
        device_job_submit(device, job.spans, job.span_count);
}

static void a_short_job_passes_long_ones(void **state)
{
    RandomJob job = cached_table();
    DeviceJob *long_jobs[15];
    size_t count = sizeof long_jobs / sizeof *long_jobs;

    expect_answer(job);
    for (size_t i = 0; i < count; i++) {
        long_jobs[i] = served_open(&served, job.program, SIZE_MAX);
        submit_again(long_jobs[i], job, 100);
        device_job_finish(long_jobs[i]);
    }
    eventually(served_report(&served).running_jobs == (int64_t)count);
    expect_answer(small_job());
    for (size_t i = 0; i < count; i++) {
        assert_int_equal(device_job_poll(long_jobs[i]), DEVICE_RUNNING);
        device_job_close(long_jobs[i]);
    }
}

static Value string_at(const void *strings, int64_t number)
{
    return ((const Value *)strings)[number];
}

/* Each third of the rows makes groups, and two of those results are added to the first's. */
static void other_groups_are_merged_on_the_card(void **state)
{
    int merged = 0;

    for (uint64_t seed = 0; merged < RANDOM_JOBS; seed++) {
        RandomJob job = random_job(seed, memory);
        bool marks = false;

        for (int i = 0; i < job.program->join_count; i++)
            marks |= hash_join_marks_matches(job.program->joins[i].kind);
        if (job.program->sink.terminal > TERMINAL_KEYED_GROUPS || job.span_count < 3 || marks ||
            reference_run(job.program, job.spans, job.span_count, memory).failure)
            continue;

        DeviceJob *device = served_open(&served, job.program, SIZE_MAX);

        device_job_hold_groups(device);
        device_job_submit(device, job.spans, job.span_count / 3);
        for (int third = 1; third < 3; third++) {
            RandomJob part = job;

            part.spans += job.span_count * third / 3;
            part.span_count = job.span_count * (third + 1) / 3 - job.span_count * third / 3;

            DeviceJob *other = served_run(&served, part, SIZE_MAX);
            DeviceResult result = device_job_result(other, memory);

            device_job_add_records(device, result.records, (TextLookup){string_at, result.strings});
            device_job_close(other);
        }
        assert_int_equal(expect_reference_outcome(await_result(device), job, memory), 0);
        merged++;
    }
}

static void a_result_past_the_budget_fails_the_partial(void **state)
{
    RandomJob job = table_job(TERMINAL_KEYED_GROUPS, 1, ROWS);
    size_t size = sizeof(int64_t) * ROWS * job.program->sink.record_words;

    for (size_t lack = 0; lack < 2; lack++) {
        DeviceJob *device = served_run(&served, job, size - lack);

        assert_int_equal(device_job_poll(device), DEVICE_FINISHED);
        assert_int_equal(device_job_result(device, memory).failure, lack ? FAILURE_MEMORY : 0);
        device_job_close(device);
    }
}

static void ordered_groups_come_as_they_first_appear(void **state)
{
    RandomJob job = table_job(TERMINAL_ORDERED_GROUPS, 1, 100);

    job.spans[0].start = 70;

    DeviceJob *device = served_run(&served, job, SIZE_MAX);
    RecordRun groups = device_job_result(device, memory).records;

    assert_int_equal(groups.count, 100);
    for (size_t i = 0; i < groups.count; i++)
        assert_int_equal(*run_record(groups, i, job.program->sink.record_words),
                         (i + 70) % 100 * 1000);
    device_job_close(device);
}

/* Row 0 matches every build row, and the key of a group is the match. */
static RandomJob join_job(size_t build_rows)
{
    RandomJob job = table_job(TERMINAL_KEYED_GROUPS, 1, ROWS);
    Program *program = job.program;
    RecordRun zeros = {memory_alloc_zero(memory, build_rows * sizeof(int64_t)), build_rows};

    program->tables[program->table_count++] =
        build_join_table(&(Records){1, &zeros, 1, 1}, 1, NO_WORD, memory, NULL);
    program->joins[program->join_count++] = (HashJoinSpec){HASH_JOIN_INNER, 1, 0, NO_STEP, {0}};
    program->stages[program->stage_count++] = (Stage){STAGE_JOIN, 0, NO_STEP, 1};
    program->steps[1] = program->steps[0];
    program->steps[1].operation = OP_MATCH;
    program->sink.words[0] = program->step_count++;
    return job;
}

static void a_table_grows_in_the_middle_of_one_rows_matches(void **state)
{
    expect_answer(join_job(5000));
}

/* Stops after so many steps, or once the tables are sent. */
static DeviceJob *send_tables(RandomJob job, uint64_t digest, int steps)
{
    DeviceJob *device = served_open(&served, job.program, SIZE_MAX);
    TableDigest digests[] = {{digest}};

    while (device_job_usage(device).table_bytes_sent == 0 || --steps > 0) {
        TableTransfer transfer = device_job_send_tables(device, digests);

        if (transfer == TABLES_SENT)
            break;
        if (transfer == TABLES_ASKED_FOR)
            assert_int_equal(served_wait(device), DEVICE_RUNNING);
    }
    return device;
}

/* Runs the job, and returns how many bytes of its table the service had. */
static int64_t bytes_kept(RandomJob job, uint64_t digest)
{
    DeviceJob *device = send_tables(job, digest, INT32_MAX);
    DeviceUsage usage = device_job_usage(device);

    assert_int_equal(usage.table_bytes_kept + usage.table_bytes_sent, job.program->tables[0].size);
    submit_again(device, job, 1);
    assert_int_equal(expect_reference_outcome(await_result(device), job, memory), 0);
    return usage.table_bytes_kept;
}

static void a_large_table_is_kept_and_may_come_in_parts(void **state)
{
    RandomJob job = join_job(200000);
    int64_t size = (int64_t)job.program->tables[0].size;

    job.program->joins[0].kind = HASH_JOIN_SEMI;
    job.program->sink.words[0] = 0;
    assert_int_equal(bytes_kept(job, 1), 0);
    assert_int_equal(bytes_kept(job, 1), size);

    device_job_close(send_tables(job, 2, 1));
    eventually(served_report(&served).running_jobs == 0);
    assert_in_range(bytes_kept(job, 2), 1, size - 1);

    /* With room for one, the one that was used last stays. */
    served.memory_limit = 12 * size;
    served_report(&served);
    assert_int_equal(bytes_kept(job, 2), size);
    assert_int_equal(bytes_kept(job, 1), 0);
}

static void a_join_without_end_is_given_back(void **state)
{
    RandomJob job = join_job(200000);

    job.program->sink.words[0] = 0;
    expect_breakage(job, "too many matches");
}

/* The residual is (1 / (2 - match)): the second match passes, and the third would fault. */
static void a_semi_or_anti_join_stops_at_the_first_passing_match(void **state)
{
    for (HashJoinKind kind = HASH_JOIN_SEMI; kind <= HASH_JOIN_ANTI; kind++) {
        RandomJob job = join_job(200000);
        Program *program = job.program;
        Step *steps = program->steps;

        steps[2] = (Step){OP_CONSTANT, SHAPE_WORD, 0, 0, NO_STEP, NO_STEP, NO_STEP, NO_TABLE, 2};
        steps[3] = (Step){OP_CONSTANT, SHAPE_WORD, 0, 0, NO_STEP, NO_STEP, NO_STEP, NO_TABLE, 1};
        steps[4] = (Step){OP_SUBTRACT, SHAPE_WORD, FAULT_ERROR, 0, 2, 1, NO_STEP, NO_TABLE};
        steps[5] = (Step){OP_DIVIDE, SHAPE_WORD, FAULT_ERROR, 0, 3, 4, NO_STEP, NO_TABLE};
        program->step_count = 6;
        program->joins[0].kind = kind;
        program->joins[0].residual = 5;
        program->sink.words[0] = 0;
        expect_answer(job);
    }
}

/* The key of a group is the number of a constant in a table of that one string. */
static RandomJob text_job(void)
{
    static _Alignas(8) const char text[MEMORY_ALIGNMENT] = "eleven long";
    RandomJob job = table_job(TERMINAL_KEYED_GROUPS, 1, ROWS);
    Program *program = job.program;
    StringPool *pool = string_pool_create(memory);

    string_pool_intern(pool, value_text((const uint8_t *)text, 11));
    program->tables[program->table_count++] = build_string_table(pool, memory, NULL);
    program->tables[program->table_count++] = (ProgramTable){text, 11};
    program->steps[program->step_count++] =
        (Step){OP_TEXT_CONSTANT, SHAPE_TEXT, 0, 0, NO_STEP, NO_STEP, NO_STEP, 1, 11};
    program->steps[program->step_count] =
        (Step){OP_TEXT_FIND, SHAPE_WORD, 0, 0, 1, NO_STEP, NO_STEP, 0};
    program->sink.words[0] = program->step_count++;
    return job;
}

#define expect_refusal(make, change, what)                                                         \
    do {                                                                                           \
        RandomJob job = make;                                                                      \
        change;                                                                                    \
        expect_breakage(job, "malformed " what);                                                   \
    } while (0)
#define FIRST_COLUMN ((Column *)job.segments[0].columns[0])
#define BUILD_SIDE ((const JoinTable *)job.program->tables[0].data)
#define STRING_SLOTS ((int32_t *)string_table_slots(job.program->tables[0].data))

static void malformed_jobs_are_refused(void **state)
{
    expect_refusal(small_job(), job.program->steps[0].operation = OPERATION_COUNT, "step");
    expect_refusal(small_job(), job.program->steps[0].operation = OP_ADD, "operand");
    expect_refusal(small_job(), job.program->steps[0].x = 1, "column number");
    expect_refusal(small_job(), job.program->sink.terminal = TERMINAL_ROWS, "sink");
    expect_refusal(small_job(), job.program->sink.record_words--, "accumulator");
    expect_refusal(small_job(), job.spans[0].stop++, "span");
    expect_refusal(small_job(), FIRST_COLUMN->low.width *= 2, "column");
    expect_refusal(small_job(), FIRST_COLUMN->shape = SHAPE_TEXT, "dictionary");
    expect_refusal(small_job(), FIRST_COLUMN->rows--, "segment");
    expect_refusal(small_job(), FIRST_COLUMN->generation = 1, "place in the cache");
    expect_refusal(join_job(3), ((int32_t *)join_table_next(BUILD_SIDE))[2] = 0, "join table");
    expect_refusal(join_job(3), job.program->tables[0].size = sizeof(JoinTable), "join table");
    expect_refusal(join_job(3), ((JoinTable *)BUILD_SIDE)->method = JOIN_BY_RANGE, "range table");
    expect_refusal(join_job(3), ((JoinTable *)BUILD_SIDE)->method = JOIN_BY_ARRAY, "operand");
    expect_refusal(text_job(), STRING_SLOTS[0] = 0x101, "string table");
    expect_refusal(text_job(), memset(STRING_SLOTS, 0, 4 * sizeof(int32_t)), "string table");
    expect_answer(text_job());
    expect_answer(small_job());
}

static void another_version_is_refused_by_either_side(void **state)
{
    Request request = {PROTOCOL_VERSION + 1, REQUEST_REPORT};
    int channel = served_connect();

    assert_int_equal(send(channel, &request, sizeof request, 0), sizeof request);
    expect_text(await_reply(channel, RECEIPT_END).text, "another version");
    close(channel);
    inject("other-version");
    expect_breakage(small_job(), "another version");
}

static void want_of_memory_ends_only_the_job(void **state)
{
    inject("out-of-memory");
    expect_breakage(small_job(), "raise split_exec.device_memory");
    unlink(FAULT_FILE);
    expect_answer(small_job());
}

static void a_hung_card_shows_in_the_report(void **state)
{
    RandomJob job = small_job();
    DeviceJob *device = served_open(&served, job.program, SIZE_MAX);

    inject("hang");
    device_job_submit(device, job.spans, 1);
    eventually(served_report(&served).stalled_ms > 100);
    assert_int_equal(device_job_batches_done(device), 0);
    device_job_close(device);
}

static void a_cuda_error_ends_the_service_with_its_reason(void **state)
{
    static const char *const faults[][2] = {{"failed-launch", "failure to launch"},
                                            {"illegal-address", "illegal address"}};

    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) {
        int status;

        inject(faults[i][0]);
        expect_breakage(small_job(), "the GPU");
        expect_text(await_reply(served.control, RECEIPT_END).text, faults[i][1]);
        waitpid(served.pid, &status, 0);
        assert_int_equal(WEXITSTATUS(status), 1);
        close(served.control);
        served = served_start(DEFAULT_MEMORY);
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(int count, char **arguments)
{
    const struct CMUnitTest tests[] = {
        TEST(a_warm_job_uploads_no_column),
        TEST(offered_columns_become_resident_in_the_background),
        TEST(a_table_too_large_keeps_its_leading_range),
        TEST(a_later_scan_takes_the_room_of_an_earlier_one),
        TEST(a_lower_limit_evicts_the_tail),
        TEST(a_job_takes_memory_from_resident_columns),
        TEST(a_column_that_left_the_cache_is_dropped_and_never_read),
        TEST(jobs_run_side_by_side),
        TEST(random_programs_run_from_a_manifest),
        TEST(zone_maps_prune_a_resident_manifest),
        TEST(a_manifest_too_large_keeps_its_leading_entries),
        TEST(a_manifest_that_left_the_cache_is_never_read),
        TEST(a_short_job_passes_long_ones),
        TEST(other_groups_are_merged_on_the_card),
        TEST(a_large_table_is_kept_and_may_come_in_parts),
        TEST(a_result_past_the_budget_fails_the_partial),
        TEST(ordered_groups_come_as_they_first_appear),
        TEST(a_table_grows_in_the_middle_of_one_rows_matches),
        TEST(a_join_without_end_is_given_back),
        TEST(a_semi_or_anti_join_stops_at_the_first_passing_match),
        TEST(malformed_jobs_are_refused),
        TEST(another_version_is_refused_by_either_side),
        TEST(want_of_memory_ends_only_the_job),
        TEST(a_hung_card_shows_in_the_report),
        TEST(a_cuda_error_ends_the_service_with_its_reason),
    };

    served_set_up(arguments[1]);

    int failed = cmocka_run_group_tests(tests, NULL, NULL);

    served_tear_down();
    return failed;
}
