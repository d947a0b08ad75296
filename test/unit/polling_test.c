/* Loops that go a block at a time: they poll, they stop cleanly, and no seam spoils a result. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "host/build_side.h"
#include "host/job.h"
#include "host/string_table.h"
#include "program/scalar.h"
#include "program/segment.h"
#include "split/merge.h"
#include "split/record_sort.h"
#include "split_fixture.h"

#define BLOCKS 3
#define ROWS (BLOCKS * WORDS_BETWEEN_POLLS + 5)

static Memory *memory;
static size_t polls;

static void count_poll(void)
{
    polls++;
}

static bool count_poll_of_workers(void *context, int thread)
{
    count_poll();
    return false;
}

static const Workers counting_workers = {.stopping = count_poll_of_workers};

static int begin(void **state)
{
    memory = memory_create(AMPLE_MEMORY);
    polls = 0;
    return 0;
}

static int end(void **state)
{
    memory_destroy(memory);
    return 0;
}

static Value draw_text(char *room, const char *const *pieces, int piece_count)
{
    int length = 0;

    for (int64_t left = draw_below(10); left > 0; left--)
        length += sprintf(room + length, "%s", pieces[draw_below(piece_count)]);
    return value_text((uint8_t *)room, length);
}

static void a_paused_like_resumes(void **state)
{
    static const char *const pieces[] = {"a", "a", "b", "\xC3\xA9", "%", "%", "_", "\\%"};
    int pauses = 0;

    for (int i = 0; i < 100000; i++) {
        char room[2][32];
        Value pattern = draw_text(room[0], pieces, COUNT_OF(pieces));
        Step step = {.x = pattern.high, .mode = i % 2};
        Operands in = {&step, room[0], draw_text(room[1], pieces, 5)};
        LikeCursor cursor = {0};
        LikeOutcome outcome;

        while ((outcome = like_match(in, &cursor, cursor.text_at + i % 3)) == LIKE_PAUSED)
            pauses++;
        assert_int_equal(outcome == LIKE_MATCH, op_TEXT_LIKE(in).low);
    }
    assert_true(pauses > 10000);
}

static void a_long_join_table_keeps_its_chains(void **state)
{
    const size_t keys = 1000;
    RecordRun run = {memory_alloc(memory, ROWS * sizeof(int64_t)), ROWS};

    for (int64_t spacing = 1; spacing <= INT32_MAX; spacing <<= 30) {
        for (size_t row = 0; row < ROWS; row++)
            run.words[row] = (int64_t)(row % keys) * spacing;
        polls = 0;

        const JoinTable *table =
            build_join_table(&(Records){1, &run, 1}, 1, NO_WORD, memory, &counting_workers).data;

        assert_int_equal(table->direct, spacing == 1);
        /* A pass finds the range and one links the rows. A hashed table also copies the keys. */
        assert_true(polls > (size_t)BLOCKS * (table->direct ? 2 : 3));
        for (size_t row = 0; row < ROWS; row++)
            assert_int_equal(join_table_next(table)[row],
                             row + keys < ROWS ? (int32_t)(row + keys) : NOT_FOUND);
    }
}

static void a_long_build_column_keeps_its_values(void **state)
{
    RecordRun run = {memory_alloc(memory, ROWS * 3 * sizeof(int64_t)), ROWS};

    for (size_t row = 0; row < ROWS; row++) {
        int64_t *record = run_record(run, row, 3);

        record[0] = -(int64_t)row;
        record[1] = (int64_t)row / 1000;
        record[2] = row <= WORDS_BETWEEN_POLLS || row % 7 == 0 ? STATE_NULL : 0;
        record[2] |= row == ROWS - 2 ? FAULT_ERROR : 0;
    }

    const Column *column =
        build_column(&(Records){3, &run, 1}, 0, 1, 2, memory, &counting_workers).data;

    assert_true(polls > BLOCKS);
    for (uint32_t row = 0; row < ROWS; row++) {
        const int64_t *record = run_record(run, row, 3);
        Value value = column_value(column, row);

        assert_int_equal(value.state, record[2]);
        assert_true(value.state || (value.low == record[0] && value.high == record[1]));
    }
}

static Value text_of(const int64_t *number)
{
    return value_text((const uint8_t *)number, sizeof *number);
}

static void no_string_is_lost_in_a_rehash(void **state)
{
    StringPool *pool = string_pool_create(memory);

    for (int64_t number = 0; number < (int64_t)ROWS; number++) {
        int64_t earlier = number / 2;

        assert_int_equal(string_pool_intern(pool, text_of(&number)), number);
        assert_int_equal(string_pool_intern(pool, text_of(&earlier)), earlier);
    }

    const StringTable *table = build_string_table(pool, memory, &counting_workers).data;

    assert_true(polls >= ROWS * sizeof(int64_t) / WORDS_BETWEEN_POLLS);
    for (int64_t number = 0; number < (int64_t)ROWS; number++) {
        assert_int_equal(string_pool_intern(pool, text_of(&number)), number);
        assert_int_equal(string_table_find(table, text_of(&number)), number);
    }
}

static void a_long_run_of_equal_keys_sorts_stably(void **state)
{
    RecordRun run = {memory_alloc(memory, ROWS * 2 * sizeof(int64_t)), ROWS};

    for (size_t row = 0; row < ROWS; row++) {
        run.words[2 * row] = row == 0;
        run.words[2 * row + 1] = (int64_t)row;
    }
    assert_true(record_sort(run, 2, 1, &(Workers){0}, 0, memory));
    for (size_t row = 0; row < ROWS; row++)
        assert_int_equal(run.words[2 * row + 1], (row + 1) % ROWS);
}

static bool stop_at_zero(void *polls_left, int thread)
{
    return --*(int *)polls_left < 0;
}

/* Two ascending partials with the same keys, so that thousands of groups are out of order. */
static void an_ordered_merge_stops_at_any_poll(void **state)
{
    const size_t groups = 8192;
    int64_t *words = calloc(groups, 2 * sizeof *words);
    bool merged = false;
    int allowed = 0;

    for (size_t i = 0; i < groups; i++)
        words[2 * i] = (int64_t)i;
    for (; !merged; allowed++) {
        Memory *own = memory_create(AMPLE_MEMORY);
        Records partials[] = {records_of(words, groups, 2, 1, own),
                              records_of(words, groups, 2, 1, own)};
        int left = allowed;
        Merge merge = {partials,
                       2,
                       2,
                       1,
                       .memory = own,
                       .workers = {.stopping = stop_at_zero, .context = &left}};
        OutOfOrderGroups out_of_order = {2 * groups};
        Records result;
        SplitError error;

        merged = merge_ordered_groups(&merge, &out_of_order, &result, &error);
        if (merged)
            assert_int_equal(records_count(&result) + records_count(&out_of_order.groups), groups);
        else
            assert_int_equal(error.code, SPLIT_STOPPED);
        records_free(&result, own);
        records_free(&out_of_order.groups, own);
        destroy_emptied(own, AMPLE_MEMORY);
    }
    free(words);
}

static HostJob *create_job(const Program *program, int extra_threads, InterruptCheck *check,
                           Team **team)
{
    *team = team_create(extra_threads, (TeamLeader){check, patient_leader().wait_readable});
    return host_job_create(program, (JobResources){*team, memory, memory});
}

static Program *counting_program(Terminal terminal)
{
    Program *program = memory_alloc_zero(memory, sizeof *program);
    uint16_t keys = terminal != TERMINAL_TOTALS;

    program->steps[program->step_count++] =
        (Step){OP_COLUMN, SHAPE_WORD, 0, 0, NO_STEP, NO_STEP, NO_STEP, NO_TABLE};
    program->column_count = 1;
    program->sink = (Sink){.terminal = terminal,
                           .key_words = keys,
                           .word_count = keys,
                           .accumulator_count = 1,
                           .record_words = keys + 1,
                           .accumulators = {{ACCUMULATE_COUNT, NO_STEP, keys, 1}}};
    return program;
}

static void the_search_for_unmatched_rows_polls(void **state)
{
    JoinTable table = {.rows = 8 * BYTES_BETWEEN_POLLS};
    uint8_t *matched = memset(memory_alloc(memory, table.rows), 1, table.rows);
    Program *program = counting_program(TERMINAL_TOTALS);
    Team *team;

    program->stages[program->stage_count++] = (Stage){.kind = STAGE_JOIN};
    program->joins[program->join_count++] = (HashJoinSpec){HASH_JOIN_RIGHT, .residual = NO_STEP};
    program->tables[program->table_count++] = (ProgramTable){&table, sizeof table};
    matched[0] = matched[table.rows - 1] = 0;

    HostJob *job = create_job(program, 0, count_poll, &team);

    host_job_run_unmatched(job, 0, 0, matched);
    assert_true(polls >= table.rows / BYTES_BETWEEN_POLLS);
    assert_int_equal(host_job_finish(job).records.runs[0].words[0], 2);
    team_destroy(team);
}

static pthread_t leader;
static atomic_bool checked_elsewhere;

/* It is slow, so that the other thread takes the work. */
static void check_on_leader(void)
{
    if (pthread_equal(pthread_self(), leader))
        usleep(1000);
    else
        checked_elsewhere = true;
}

/* Thread 0's table is outgrown by thread 1's keys, and is moved by whichever thread closes it. */
static void only_the_leader_checks_for_interrupts(void **state)
{
    int64_t keys[] = {1, 2, 900, 901};
    const Segment *segments[] = {segment_of(keys, 2, 1, memory),
                                 segment_of(keys + 2, 2, 1, memory)};
    Team *team;

    leader = pthread_self();
    for (int round = 0; round < 10; round++) {
        HostJob *job =
            create_job(counting_program(TERMINAL_KEYED_GROUPS), 1, check_on_leader, &team);

        for (int thread = 0; thread < team_size(team); thread++)
            host_job_run_spans(job, thread, &(Span){segments[thread], 0, 2}, 1, thread);
        assert_int_equal(host_job_finish(job).failure, 0);
        team_destroy(team);
    }
    assert_false(checked_elsewhere);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, begin, end)

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(a_paused_like_resumes),
                                       TEST(a_long_join_table_keeps_its_chains),
                                       TEST(a_long_build_column_keeps_its_values),
                                       TEST(no_string_is_lost_in_a_rehash),
                                       TEST(a_long_run_of_equal_keys_sorts_stably),
                                       TEST(an_ordered_merge_stops_at_any_poll),
                                       TEST(the_search_for_unmatched_rows_polls),
                                       TEST(only_the_leader_checks_for_interrupts)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
