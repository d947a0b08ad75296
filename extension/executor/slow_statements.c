/* Keeps the slow statements in a direct-mapped table. Quick ones take no entry. */
#include "postgres.h"

#include <time.h>

#include "executor/execution.h"
#include "executor/slow_statements.h"
#include "scan_times.h"

#define REMEMBERED_STATEMENTS 256
/* The first runs may fill the cache. */
#define SLOW_RUNS_BEFORE_SKIPPING 3
#define MIN_SKIPS 4
#define MAX_DOUBLINGS 5
#define SLOW_RATIO 1.5
#define SLOW_EXCESS_SECONDS 0.005
#define NANOSECONDS 1e9

typedef struct SlowStatement {
    uint64 key;
    int slow_runs; /* in a row */
    int skips;     /* left before the arms' next try */
    double arms_seconds, stock_seconds;
} SlowStatement;

static SlowStatement statements[REMEMBERED_STATEMENTS];

Stopwatch stopwatch_start(void)
{
    struct timespec cpu;

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu);
    return (Stopwatch){clock_seconds(), (double)cpu.tv_sec + (double)cpu.tv_nsec / NANOSECONDS};
}

/* Other processes' load inflates the elapsed time, and our own threads the CPU time. */
static double seconds_since(Stopwatch started)
{
    Stopwatch now = stopwatch_start();

    return Min(now.wall - started.wall, now.cpu - started.cpu);
}

bool statement_is_slow(uint64 key)
{
    SlowStatement *statement = &statements[key % REMEMBERED_STATEMENTS];

    if (statement->key != key || statement->skips == 0)
        return false;
    statement->skips--;
    return true;
}

void note_arms_time(uint64 key, Stopwatch started, double rerun_cost)
{
    SlowStatement *entry = &statements[key % REMEMBERED_STATEMENTS];
    SlowStatement statement = entry->key == key ? *entry : (SlowStatement){key};
    double stock = Max(rerun_cost * NANOSECONDS_PER_COST / NANOSECONDS, statement.stock_seconds);

    statement.arms_seconds = seconds_since(started);

    bool is_slow = statement.arms_seconds > SLOW_RATIO * stock + SLOW_EXCESS_SECONDS;

    statement.slow_runs =
        is_slow ? Min(statement.slow_runs + 1, SLOW_RUNS_BEFORE_SKIPPING + MAX_DOUBLINGS) : 0;
    if (statement.slow_runs >= SLOW_RUNS_BEFORE_SKIPPING)
        statement.skips = MIN_SKIPS << (statement.slow_runs - SLOW_RUNS_BEFORE_SKIPPING);
    if (is_slow || entry->key == key)
        *entry = statement;
}

void note_stock_time(uint64 key, Stopwatch started)
{
    SlowStatement *statement = &statements[key % REMEMBERED_STATEMENTS];

    if (statement->key != key)
        return;
    statement->stock_seconds = seconds_since(started);
    if (statement->stock_seconds >= statement->arms_seconds)
        statement->skips = statement->slow_runs = 0;
}
