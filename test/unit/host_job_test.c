/* The host arm against the reference. SOAK=1 runs more cases, and SEED=N that one alone. */
#include <stdlib.h>

#include "host_outcome.h"
#include "program/scalar.h"
#include "split_fixture.h"

#if defined(__SANITIZE_THREAD__)
#define CASES 20
#elif defined(__SANITIZE_ADDRESS__)
#define CASES 80
#else
#define CASES 250
#endif
#define SOAK_CASES (20 * CASES)
#define MAX_THREADS 3

typedef struct Trial {
    HostCase *test;
    HostJob *job;
    int threads;
    int batch_rows;
    size_t budget;
    uint32_t cuts[CASE_SEGMENTS]; /* each segment is run in two parts */
    int join;
    const uint8_t *matched;
} Trial;

/* The last rows go first, as the host's claims do. A call ends one segment and starts the next. */
static void run_part(void *context, size_t index, int thread)
{
    const Trial *trial = context;
    const HostCase *test = trial->test;
    int order = CASE_SEGMENTS - (int)index;
    Span spans[2];
    int count = 0;

    if (order > 0)
        spans[count++] = (Span){&test->segments[order - 1], trial->cuts[order - 1],
                                test->segments[order - 1].rows};
    if (order < CASE_SEGMENTS)
        spans[count++] = (Span){&test->segments[order], 0, trial->cuts[order]};
    host_job_run_spans(trial->job, thread, spans, count, order);
}

static Outcome run_trial(Trial *trial)
{
    HostCase *test = trial->test;
    JobResources resources = {team_create(trial->threads - 1, patient_leader()),
                              memory_create(trial->budget), memory_create(AMPLE_MEMORY),
                              test->strings, trial->batch_rows};

    trial->job = host_job_create(&test->program, resources);
    if (trial->matched)
        host_job_run_unmatched(trial->job, 0, trial->join, trial->matched);
    else
        team_for_each(resources.team, CASE_SEGMENTS + 1, run_part, trial);

    Partial partial = host_job_finish(trial->job);
    Outcome outcome = outcome_of(test, &partial, resources.budget);

    team_destroy(resources.team);
    destroy_emptied(resources.budget, trial->budget);
    destroy_emptied(resources.scratch, AMPLE_MEMORY);
    return outcome;
}

/* Returns whether there were records to compare. */
static bool check_trial(Trial *trial, const Outcome *expected)
{
    const Program *program = &trial->test->program;
    const Sink *sink = &program->sink;
    Outcome actual = run_trial(trial);
    unsigned excused = trial->budget < AMPLE_MEMORY ? FAILURE_MEMORY : 0;

    if (sink->terminal == TERMINAL_ORDERED_GROUPS && (sink->key_words > 1 || trial->matched))
        excused |= FAILURE_UNSORTED;
    check(!(actual.failure & ~(expected->failure | excused)));
    /* A top-k need not compute the rows that lose. */
    check(actual.failure || !expected->failure || sink->terminal == TERMINAL_TOP_K);
    if (!actual.failure && !expected->failure)
        check_records(sink, &actual, expected);
    free(actual.words);
    return !actual.failure && !expected->failure && actual.count > 0;
}

static Trial draw_trial(HostCase *test, int batch_rows)
{
    Trial trial = {.test = test,
                   .threads = 1 + (int)case_draw(test, MAX_THREADS),
                   .batch_rows = batch_rows,
                   .budget =
                       case_draw(test, 6) ? AMPLE_MEMORY : (size_t)1024 << case_draw(test, 10)};

    for (int i = 0; i < CASE_SEGMENTS; i++)
        trial.cuts[i] = case_draw(test, 2) ? 0 : case_draw(test, test->segments[i].rows + 1);
    return trial;
}

static bool check_case(HostCase *test)
{
    const int batch_sizes[] = {0, 1 + (int)case_draw(test, 9), 33 + (int)case_draw(test, 200),
                               4096};
    Outcome expected = expected_outcome(test, 0, NULL);
    bool compared = false;

    for (size_t i = 0; i < COUNT_OF(batch_sizes); i++) {
        Trial trial = draw_trial(test, batch_sizes[i]);

        compared |= check_trial(&trial, &expected);
    }
    for (int join = 0; join < test->program.join_count; join++) {
        if (!hash_join_marks_matches(test->program.joins[join].kind))
            continue;

        Trial trial = draw_trial(test, batch_sizes[case_draw(test, 3)]);
        Outcome rest = expected_outcome(test, join, expected.matched[join]);

        trial.join = join;
        trial.matched = expected.matched[join];
        check_trial(&trial, &rest);
        free(rest.words);
    }
    free(expected.words);
    host_case_destroy(test);
    return compared;
}

static void random_programs_agree(void **state)
{
    Terminal terminal = *(const Terminal *)*state;
    const char *only = getenv("SEED");
    int cases = only ? 0 : getenv("SOAK") ? SOAK_CASES : CASES;
    int compared = 0;

    for (int i = 0; i < cases || (only && i == 0); i++) {
        current_seed = only ? strtoull(only, NULL, 10) : (uint64_t)terminal * SOAK_CASES + i;

        HostCase *test = host_case_create(current_seed, current_seed % 16 ? 600 : 9000);

        host_case_draw_program(test, terminal);
        compared += check_case(test);
    }
    assert_true(compared >= cases / 3);
}

static StepId add_step(Program *program, Operation operation, StepId a, StepId b, int64_t x)
{
    program->steps[program->step_count] =
        (Step){operation, SHAPE_WORD, FAULT_ERROR * (a != NO_STEP), 0, a, b, NO_STEP, NO_TABLE, x};
    return program->step_count++;
}

static void count_by(Program *program, StepId key)
{
    program->sink = (Sink){.terminal = TERMINAL_KEYED_GROUPS,
                           .key_words = 1,
                           .word_count = 1,
                           .accumulator_count = 1,
                           .record_words = 2,
                           .words = {key},
                           .accumulators = {{ACCUMULATE_COUNT, NO_STEP, 1, 1}}};
}

/* Each step needs the one before, so this is as deep as a thread's stack has to go. */
static void longest_program_runs(void **state)
{
    static const Operation operations[] = {OP_HASH, OP_LESS, OP_ADD, OP_RESCUE, OP_MODULO};
    HostCase *test = host_case_create(current_seed = 1, 50);
    Program *program = &test->program;
    StepId column = add_step(program, OP_COLUMN, NO_STEP, NO_STEP, ASCENDING_COLUMN);
    StepId last = add_step(program, OP_POSITION, NO_STEP, NO_STEP, ASCENDING_COLUMN);

    while (program->step_count < MAX_STEPS - 1)
        last = add_step(program, operations[last % COUNT_OF(operations)], last, column, 0);
    count_by(program, add_step(program, OP_RESCUE, last, column, 0));
    assert_true(check_case(test));
}

/* Enough new keys that the hash index starts afresh, and then each of them again. */
static void keys_repeat_across_restarts(void **state)
{
    const size_t keys = 150000;
    HostCase *test = host_case_create(current_seed = 2, 0);
    int64_t *words = memory_alloc_zero(test->memory, keys * sizeof *words);

    for (size_t i = 0; i < keys; i++)
        words[i] = (int64_t)hash_mix(0, (int64_t)i);
    test->segments[0] = test->segments[3] = *segment_of(words, keys, 1, test->memory);
    test->program.column_count = 1;
    count_by(&test->program, add_step(&test->program, OP_COLUMN, NO_STEP, NO_STEP, 0));

    Trial trial = {.test = test, .threads = 1, .budget = AMPLE_MEMORY};
    Outcome outcome = run_trial(&trial);

    assert_int_equal(outcome.count, keys);
    for (size_t i = 0; i < keys; i++)
        assert_int_equal(outcome.words[2 * i + 1], 2);
    free(outcome.words);
    trial.budget = keys;
    outcome = run_trial(&trial);
    assert_int_equal(outcome.failure, FAILURE_MEMORY);
    free(outcome.words);
    host_case_destroy(test);
}

int main(void)
{
    const struct CMUnitTest tests[] = {RANDOM_PROGRAMS("totals", TERMINAL_TOTALS),
                                       RANDOM_PROGRAMS("keyed_groups", TERMINAL_KEYED_GROUPS),
                                       RANDOM_PROGRAMS("ordered_groups", TERMINAL_ORDERED_GROUPS),
                                       RANDOM_PROGRAMS("top_k", TERMINAL_TOP_K),
                                       RANDOM_PROGRAMS("sorted_runs", TERMINAL_SORTED_RUNS),
                                       RANDOM_PROGRAMS("rows", TERMINAL_ROWS),
                                       cmocka_unit_test(longest_program_runs),
                                       cmocka_unit_test(keys_repeat_across_restarts)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
