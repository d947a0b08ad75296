/*
 * The sinks that materialize rows: plain rows, sorted runs and top-k. A record starts with its
 * normalized key, words that compare in the order of the sort.
 *
 * Top-k uses a buffer, not a heap: when it has about twice k rows, it is radix-sorted and cut to k.
 * Later rows are compared with the k-th, on as few key words as possible, before they are copied.
 * The k-th row's first word also lowers the boundary by which all threads filter their scans.
 */
#include <assert.h>
#include <stdatomic.h>
#include <string.h>

#include "host/combine.h"
#include "host/sink/collector.h"
#include "program/dispatch.h"

/* Fewer candidates than this are not worth a sort, or a batch's own bound. */
#define FEW_CANDIDATES 64
/* Partitions are cut to their limit in rounds that sort within the processor's cache. */
#define MIN_ROWS_PER_CUT 8192
/* The records that get one word after another stay in the first-level cache. */
#define TRANSPOSED_ROWS 64

void collect_rows(ExpressionExecutor *executor)
{
    Collector *collector = executor->sink;
    size_t width = collector->width;

    executor_compact(executor);

    size_t count = executor->batch.count;
    int64_t *records = collector_reserve(collector, count);
    const int64_t *columns[MAX_SINK_WORDS];

    for (size_t word = 0; records && word < width; word++) {
        Node *node = executor_node(executor, collector->sink->words[word]);

        columns[word] = node_words(executor, node);
        if (!executor_check(executor, node->vector.states))
            return;
    }
    EACH_BLOCK (start, rows, records ? count : 0, TRANSPOSED_ROWS, NULL) {
        for (size_t word = 0; word < width; word++) {
            const int64_t *restrict words = columns[word] + start;
            int64_t *restrict into = records + start * width + word;

#pragma GCC unroll 4
            EACH_ROW (i, rows)
                into[i * width] = words[i];
        }
    }
    collector->open.count += records ? count : 0;
}

static const int64_t *kth_record(const Collector *collector)
{
    assert(collector->open.count >= (uint64_t)collector->sink->limit);
    return collector->open.words + (collector->sink->limit - 1) * collector->width;
}

static void lower_boundary(JobState *shared, int64_t word)
{
    int64_t boundary = shared->boundary;

    while (word < boundary && !atomic_compare_exchange_weak(&shared->boundary, &boundary, word))
        ;
}

/* A row's rank among some of the rows is no greater than among all, so no wanted row is lost. */
static bool cut_partitions(Collector *collector)
{
    const Sink *sink = collector->sink;
    size_t width = collector->width;
    RecordRun *open = &collector->open;
    int64_t number = 0;
    int64_t rank = 0;
    size_t kept = 0;

    EACH_BLOCK (start, count, open->count, records_between_polls((int)width), NULL) {
        if (executor_cancelled(collector->executor))
            return false;
        for (size_t row = start; row < start + count; row++) {
            const int64_t *record = open->words + row * width;
            int64_t *end = open->words + kept * width;

            if (kept == 0 || record_compare(record, end - width, sink->partition_words) != 0)
                rank = number = 0;
            number++;
            if (number == 1 || record_compare(record, end - width, sink->peer_words) != 0)
                rank = sink->ranks_densely ? rank + 1 : number;
            if (rank <= sink->limit && kept++ < row)
                memcpy(end, record, width * sizeof *record);
        }
    }
    collector->kept = open->count = kept;
    return true;
}

bool sort_open_records(Collector *collector)
{
    const Sink *sink = collector->sink;
    JobState *shared = collector->executor->shared;
    RecordRun *open = &collector->open;

    if (open->count > collector->kept &&
        !sort_records(*open, sink->record_words, sink->key_words, shared->resources.team,
                      collector->executor->thread, collector->budget)) {
        executor_fail(collector->executor, FAILURE_MEMORY);
        return false;
    }
    if (sink->descends)
        return reverse_run(*open, sink->record_words,
                           (TeamThread){shared->resources.team, collector->executor->thread});
    if (sink_limits_partitions(sink))
        return cut_partitions(collector);
    if (sink->terminal != TERMINAL_TOP_K || open->count < (uint64_t)sink->limit)
        return true;

    size_t kept = sink->limit;

    while (sink->keep_ties && kept < open->count &&
           record_compare(open->words + kept * collector->width, kth_record(collector),
                          sink->key_words) == 0) {
        if (++kept % WORDS_BETWEEN_POLLS == 0 && executor_cancelled(collector->executor))
            return false;
    }
    collector->kept = open->count = kept;
    if (sink->key_words)
        lower_boundary(shared, kth_record(collector)[0]);
    return true;
}

/* Moves the tied rows whose word is less to `ahead`, and counts those that are still tied. */
VECTOR_LOOP static size_t break_ties(uint8_t *restrict ahead, uint8_t *restrict tied,
                                     const int64_t *restrict words, int64_t word, size_t count)
{
    uint16_t left = 0;

    EACH_ROW (i, count) {
        ahead[i] |= tied[i] & (words[i] < word);
        tied[i] &= words[i] == word;
        left += tied[i];
    }
    return left;
}

/* Masks out the rows that cannot displace or join the top k so far. False if none is left. */
static bool filter_by_kth_record(Collector *collector)
{
    ExpressionExecutor *executor = collector->executor;
    const Sink *sink = collector->sink;
    size_t count = executor->batch.count;
    uint8_t *ahead = memset(executor->flags, 0, count);
    uint8_t *tied = memset(executor_alloc(executor, 1), 1, count);
    size_t ties = count;

    for (int word = 0; ties && word < sink->key_words; word++) {
        Node *node = executor_node(executor, sink->words[word]);
        const int64_t *words = node_words(executor, node);

        if (!executor_check(executor, node->vector.states))
            return false;
        ties = break_ties(ahead, tied, words, kth_record(collector)[word], count);
    }
    if (ties && sink->keep_ties) {
        EACH_ROW (i, count)
            ahead[i] |= tied[i];
    }
    return executor_restrict(executor, ahead, NULL);
}

/*
 * An upper bound on the `limit`-th least word, without sorting: splits the words into `limit`
 * interleaved sets, and takes the greatest of their minima.
 */
VECTOR_LOOP static int64_t bound_kth_word(int64_t *restrict best, const int64_t *restrict words,
                                          size_t limit, size_t count)
{
    int64_t bound = INT64_MIN;

    assert(limit > 0 && limit <= count);
    memcpy(best, words, limit * sizeof *best);
    for (size_t start = limit; start < count; start += limit) {
        size_t length = count - start < limit ? count - start : limit;

        EACH_ROW (i, length)
            best[i] = words[start + i] < best[i] ? words[start + i] : best[i];
    }
    EACH_ROW (i, limit)
        bound = best[i] > bound ? best[i] : bound;
    return bound;
}

/*
 * Masks out rows that cannot be in their own batch's top k. If the input is in reverse order, every
 * row beats the top k so far, and only this test rejects any.
 */
static bool keep_best_of_batch(Collector *collector)
{
    ExpressionExecutor *executor = collector->executor;
    const Sink *sink = collector->sink;
    size_t count = executor->batch.count;

    for (int word = 0; word < sink->key_words; word++) {
        Node *node = executor_node(executor, sink->words[word]);
        const int64_t *words = node_words(executor, node);
        int64_t min;
        int64_t max;

        if (!executor_check(executor, node->vector.states))
            return false;
        packed_measure(packed_of_words(words), count, &min, &max);
        if (min == max)
            continue;
        max = bound_kth_word(executor->words, words, sink->limit, count);
        packed_test_range(executor->flags, packed_of_words(words), min, max, count);
        return executor_restrict(executor, executor->flags, NULL);
    }
    return true;
}

void collect_top_k(ExpressionExecutor *executor)
{
    Collector *collector = executor->sink;
    size_t limit = collector->sink->limit;

    executor_compact_for(executor, COST_SCALAR);
    if (collector->kept && !filter_by_kth_record(collector))
        return;
    executor_compact(executor);
    if (executor->batch.count > limit + FEW_CANDIDATES && !keep_best_of_batch(collector))
        return;
    collect_rows(executor);
    if (collector->open.count >= (collector->kept ? 2 * collector->kept + FEW_CANDIDATES : limit))
        sort_open_records(collector);
}

void collect_top_k_of_partitions(ExpressionExecutor *executor)
{
    Collector *collector = executor->sink;

    collect_rows(executor);
    if (collector->open.count >= 4 * collector->kept + MIN_ROWS_PER_CUT)
        sort_open_records(collector);
}
