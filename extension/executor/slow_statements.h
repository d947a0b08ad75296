/*
 * Sends a statement back to its stock plan if the arms keep taking far longer than that plan was
 * estimated to. The stock plan is then timed too, and stays only while it proves the quicker. Each
 * backend learns for itself, and tries the arms again at doubling intervals.
 */
#ifndef EXECUTOR_SLOW_STATEMENTS_H
#define EXECUTOR_SLOW_STATEMENTS_H

typedef struct Stopwatch {
    double wall, cpu;
} Stopwatch;

Stopwatch stopwatch_start(void);

/* The key is a history_key. True if this run is to be the stock plan's. */
bool statement_is_slow(uint64 key);
void note_arms_time(uint64 key, Stopwatch started, double rerun_cost);
void note_stock_time(uint64 key, Stopwatch started);

#endif
