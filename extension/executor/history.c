/* A direct-mapped table of the statements that have had a setback. The others take no entry. */
#include "postgres.h"

#include <time.h>

#include "common/hashfn.h"

#include "executor/block.h"
#include "scan_times.h"

#define REMEMBERED_STATEMENTS 256
/* The first runs may be slow because they fill the cache. */
#define SETBACKS_BEFORE_SKIPPING 3
#define MAX_DOUBLINGS 5
#define FIRST_SKIPS_AFTER_FAILURE 2
#define FIRST_SKIPS_AFTER_SLOWNESS 4
#define SLOW_RATIO 1.5
#define SLOW_EXCESS_SECONDS 0.005
#define NANOSECONDS 1e9

typedef struct Backoff {
    int setbacks; /* in a row */
    int skips;    /* left before the next try */
} Backoff;

typedef struct History {
    uint64 key;
    Backoff failing, slow;
    RetryMode retry;
    double arms_seconds, stock_seconds;
} History;

static History histories[REMEMBERED_STATEMENTS];

static History *find_history(uint64 key)
{
    History *history = &histories[key % REMEMBERED_STATEMENTS];

    return history->key == key ? history : NULL;
}

static History *claim_history(uint64 key)
{
    if (!find_history(key))
        histories[key % REMEMBERED_STATEMENTS] = (History){key};
    return find_history(key);
}

static void back_off(Backoff *backoff, int first_skips)
{
    backoff->setbacks = Min(backoff->setbacks + 1, SETBACKS_BEFORE_SKIPPING + MAX_DOUBLINGS);
    if (backoff->setbacks >= SETBACKS_BEFORE_SKIPPING)
        backoff->skips = first_skips << (backoff->setbacks - SETBACKS_BEFORE_SKIPPING);
}

static bool take_skip(Backoff *backoff)
{
    if (backoff->skips == 0)
        return false;
    backoff->skips--;
    return true;
}

uint64 history_key(const QueryBlock *block)
{
    const PlanState *node = block->owner;
    const char *text = node->state->es_sourceText ? node->state->es_sourceText : "";
    const List *tables = plan_side(block->plan, PROBE_SIDE)->relations;
    uint64 table = tables ? linitial_oid(tables) : block->is_projection;

    return hash_bytes_extended((const unsigned char *)text, (int)strlen(text),
                               table << 32 | node->plan->plan_node_id);
}

bool history_recall(uint64 key, RetryMode *retry)
{
    History *history = find_history(key);

    if (!history || !take_skip(&history->failing))
        return false;
    *retry = history->retry;
    return true;
}

void history_note(uint64 key, RetryMode needed)
{
    History *history = find_history(key);

    if (needed.wide || needed.keyed || needed.stock) {
        history = claim_history(key);
        history->retry = needed;
        back_off(&history->failing, FIRST_SKIPS_AFTER_FAILURE);
    } else if (history) {
        history->failing = (Backoff){0};
    }
}

bool statement_is_slow(uint64 key)
{
    History *history = find_history(key);

    return history && take_skip(&history->slow);
}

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

void note_arms_time(uint64 key, Stopwatch started, double rerun_cost)
{
    History *history = find_history(key);
    double arms = seconds_since(started);
    double stock =
        Max(rerun_cost * NANOSECONDS_PER_COST / NANOSECONDS, history ? history->stock_seconds : 0);

    if (arms > SLOW_RATIO * stock + SLOW_EXCESS_SECONDS) {
        history = claim_history(key);
        history->arms_seconds = arms;
        back_off(&history->slow, FIRST_SKIPS_AFTER_SLOWNESS);
    } else if (history) {
        history->slow = (Backoff){0};
    }
}

void note_stock_time(uint64 key, Stopwatch started)
{
    History *history = find_history(key);

    if (!history)
        return;
    history->stock_seconds = seconds_since(started);
    if (history->stock_seconds >= history->arms_seconds)
        history->slow = (Backoff){0};
}
