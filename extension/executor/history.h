/*
 * Exponential backoff for statements on which the arms' plain attempt keeps going badly. Each
 * backend learns for itself, and tries afresh at doubling intervals.
 *
 * A statement whose first attempt keeps failing starts in the retry mode that it needed last time.
 * One that keeps taking far longer than its stock plan was estimated to goes back to that plan,
 * which is then timed too, and stays only while it proves the quicker.
 */
#ifndef EXECUTOR_HISTORY_H
#define EXECUTOR_HISTORY_H

#include "executor/child.h"

/* How an attempt differs from the plain first one. */
typedef struct RetryMode {
    bool wide;  /* 128-bit numerics, and float sums over every exponent */
    bool keyed; /* hash aggregation, although the heap was expected to be sorted */
    bool stock; /* skip the arms and run the stock plan */
} RetryMode;

typedef struct Stopwatch {
    double wall, cpu;
} Stopwatch;

uint64 history_key(const QueryBlock *block);

/* True, with the mode to start in, if this run is to skip the plain first attempt. */
bool history_recall(uint64 key, RetryMode *retry);
void history_note(uint64 key, RetryMode needed);

/* True if this run is to be the stock plan's. */
bool statement_is_slow(uint64 key);
Stopwatch stopwatch_start(void);
void note_arms_time(uint64 key, Stopwatch started, double rerun_cost);
void note_stock_time(uint64 key, Stopwatch started);

#endif
