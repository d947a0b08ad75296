/*
 * Exponential backoff for statements whose first attempt keeps failing, in a direct-mapped table in
 * each backend. Such a statement starts in the retry mode that it needed last time, and tries
 * afresh at doubling intervals.
 */
#include "postgres.h"

#include "common/hashfn.h"

#include "executor/block.h"

#define REMEMBERED_STATEMENTS 256
#define FAILURES_BEFORE_SKIPPING 3
#define MAX_DOUBLINGS 5

typedef struct History {
    uint64 key;
    RetryMode retry;
    int failures; /* in a row */
    int skips;    /* left before the next try */
} History;

static History histories[REMEMBERED_STATEMENTS];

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
    History *history = &histories[key % REMEMBERED_STATEMENTS];

    if (history->key != key || history->skips == 0)
        return false;
    history->skips--;
    *retry = history->retry;
    return true;
}

void history_note(uint64 key, RetryMode needed)
{
    History *history = &histories[key % REMEMBERED_STATEMENTS];
    int failures = (history->key == key ? history->failures : 0) + 1;
    int doublings = Min(failures - FAILURES_BEFORE_SKIPPING, MAX_DOUBLINGS);

    if (needed.wide || needed.keyed || needed.stock)
        *history = (History){key, needed, failures, doublings < 0 ? 0 : 2 << doublings};
    else if (history->key == key)
        *history = (History){0};
}
