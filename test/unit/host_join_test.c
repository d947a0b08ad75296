/* The host arm's semi and anti joins with a residual condition, on long chains. */
#include "host/build_side.h"
#include "host/job.h"
#include "split_fixture.h"

#define PROBE_ROWS 3000
#define CHAIN 5000
#define NEVER CHAIN
#define BATCH_ROWS 1024

/* A probe record. Every build row has key 0, and `match` is a build row's number. */
enum {
    KEY,
    PASSES_FROM, /* the residual is true for this match and later ones */
    FAULTS_AT,   /* it divides by zero for this match */
    ROW_NUMBER,
    PROBE_WIDTH
};

static int64_t probes[PROBE_ROWS][PROBE_WIDTH];
static size_t polls;

static void count_poll(void)
{
    polls++;
}

static StepId add_step(Program *program, Operation operation, StepId a, StepId b, int64_t x)
{
    program->steps[program->step_count] =
        (Step){operation, SHAPE_WORD, FAULT_ERROR * (a != NO_STEP), 0, a, b, NO_STEP, NO_TABLE, x};
    return program->step_count++;
}

static StepId add_leaf(Program *program, Operation operation, int64_t x)
{
    return add_step(program, operation, NO_STEP, NO_STEP, x);
}

static Program *join_program(HashJoinKind kind, Memory *memory)
{
    Program *program = memory_alloc_zero(memory, sizeof *program);
    RecordRun zeros = {memory_alloc_zero(memory, CHAIN * sizeof(int64_t)), CHAIN};

    program->column_count = PROBE_WIDTH;
    for (int word = 0; word < PROBE_WIDTH; word++)
        add_leaf(program, OP_COLUMN, word);

    StepId match = add_leaf(program, OP_MATCH, 0);
    StepId distance = add_step(program, OP_SUBTRACT, match, FAULTS_AT, 0);
    StepId one = add_step(program, OP_DIVIDE, distance, distance, 0);
    StepId residual =
        add_step(program, OP_LESS, PASSES_FROM, add_step(program, OP_ADD, match, one, 0), 0);

    program->tables[program->table_count++] =
        build_join_table(&(Records){1, &zeros, 1}, 1, NO_WORD, memory, NULL);
    program->joins[program->join_count++] = (HashJoinSpec){kind, 1, 0, residual, {KEY}};
    program->stages[program->stage_count++] = (Stage){STAGE_JOIN, 0, NO_STEP, PROBE_WIDTH};
    program->sink = (Sink){
        .terminal = TERMINAL_ROWS, .word_count = 1, .record_words = 1, .words = {ROW_NUMBER}};
    return program;
}

/* Checks the rows and their order, if the job does not fail. */
static unsigned run_join(HashJoinKind kind)
{
    static int64_t expected[PROBE_ROWS];
    Memory *memory = memory_create(AMPLE_MEMORY);
    Team *team = team_create(0, (TeamLeader){count_poll, patient_leader().wait_readable});
    HostJob *job = host_job_create(join_program(kind, memory),
                                   (JobResources){team, memory, memory, NULL, BATCH_ROWS});
    size_t count = 0;

    for (int row = 0; row < PROBE_ROWS; row++) {
        bool exists = probes[row][KEY] == 0 && probes[row][PASSES_FROM] < NEVER;

        probes[row][ROW_NUMBER] = expected[count] = row;
        count += exists == (kind == HASH_JOIN_SEMI);
    }

    Span all = {segment_of(probes[0], PROBE_ROWS, PROBE_WIDTH, memory), 0, PROBE_ROWS};

    polls = 0;
    host_job_run_spans(job, 0, &all, 1, 0);

    Partial partial = host_job_finish(job);

    if (!partial.failure)
        assert_records_equal(&partial.records, expected, count);
    team_destroy(team);
    memory_destroy(memory);
    return partial.failure;
}

/* Each row faults just after its first passing match. */
static void draw_probes(int64_t max_passes_from)
{
    for (int row = 0; row < PROBE_ROWS; row++) {
        probes[row][KEY] = draw_below(10) == 0;
        probes[row][PASSES_FROM] = draw_below(max_passes_from + 1);
        probes[row][FAULTS_AT] = probes[row][PASSES_FROM] + 1;
    }
}

/* The join polls once for each batch of pairs, so the polls count its work. */
static void the_search_ends_at_the_first_passing_match(void **state)
{
    draw_probes(1);
    for (HashJoinKind kind = HASH_JOIN_SEMI; kind <= HASH_JOIN_ANTI; kind++) {
        assert_int_equal(run_join(kind), 0);
        assert_in_range(polls, 1, 20);
    }
}

static void long_searches_keep_their_batches_full(void **state)
{
    size_t needed_pairs = 0;

    draw_probes((int64_t)2 * NEVER);
    for (int row = 0; row < PROBE_ROWS; row++) {
        if (probes[row][KEY] == 0)
            needed_pairs += probes[row][PASSES_FROM] < NEVER ? probes[row][PASSES_FROM] + 1 : CHAIN;
    }
    for (HashJoinKind kind = HASH_JOIN_SEMI; kind <= HASH_JOIN_ANTI; kind++) {
        assert_int_equal(run_join(kind), 0);
        assert_in_range(polls, needed_pairs / BATCH_ROWS, 2 * needed_pairs / BATCH_ROWS);
    }
}

static void only_a_fault_before_the_first_passing_match_counts(void **state)
{
    int64_t *late = probes[PROBE_ROWS / 2];

    draw_probes(20);
    late[KEY] = 0;
    late[PASSES_FROM] = 100;
    for (HashJoinKind kind = HASH_JOIN_SEMI; kind <= HASH_JOIN_ANTI; kind++) {
        late[FAULTS_AT] = 101;
        assert_int_equal(run_join(kind), 0);
        late[FAULTS_AT] = 99;
        assert_int_equal(run_join(kind), FAULT_ERROR);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_search_ends_at_the_first_passing_match),
        cmocka_unit_test(long_searches_keep_their_batches_full),
        cmocka_unit_test(only_a_fault_before_the_first_passing_match_counts)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
