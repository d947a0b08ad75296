/*
 * Thread-local hash aggregation, for batches whose keys do not fit the perfect-hash table.
 *
 * Groups are appended to the collector's open records, and indexed by an open-addressing hash table
 * with linear probing. A whole batch is resolved to groups before any accumulator is updated.
 * Pre-aggregation is adaptive: a table that finds hardly any repeated keys is flushed to a partial.
 */
#include <string.h>

#include "host/sink/accumulate.h"
#include "host/sink/dense_groups.h"

#define FIRST_SLOT_BITS 6
#define TAG_BITS 32
/* A larger index is not in the nearest caches. */
#define CACHED_SLOT_BITS 13
#define PREFETCH_ROWS 16

/* From this many groups on, the index is flushed if at most one row in ROWS_PER_HIT was a hit. */
#define MIN_GROUPS_TO_FLUSH 65536
#define ROWS_PER_HIT 128
/* The most slot bits that a flushed index keeps: enough for MIN_GROUPS_TO_FLUSH. */
#define FLUSHED_SLOT_BITS 18

/* An index is also flushed well before its records' offsets outgrow a slot. */
#define MAX_INDEXED_WORDS ((size_t)1 << 30)

/*
 * A slot is 0 if it is empty, and otherwise:
 *
 *   | top 32 bits of the key's hash (the tag) | the record's offset in words, plus one |
 *
 * The hash's leading bits pick the slot, so the index grows without reading a record.
 */
typedef struct GroupIndex {
    int slot_bits;
    size_t rows; /* looked up since the last flush */

    uint64_t slots[];
} GroupIndex;

/* False if the query is cancelled. */
static bool rehash(ExpressionExecutor *executor, GroupIndex *index, const GroupIndex *old)
{
    int shift = 64 - index->slot_bits;
    size_t mask = SIZE_MAX >> shift;

    EACH_BLOCK (start, count, (size_t)1 << old->slot_bits, WORDS_BETWEEN_POLLS, NULL) {
        if (executor_cancelled(executor))
            return false;
        for (size_t at = start; at < start + count; at++) {
            uint64_t slot = old->slots[at];
            size_t place = slot >> shift;

            while (slot && index->slots[place])
                place = (place + 1) & mask;
            index->slots[place] |= slot;
        }
    }
    return true;
}

static int slot_bits_for(const GroupIndex *old, size_t groups)
{
    int bits = old ? old->slot_bits : FIRST_SLOT_BITS;

    /* Collisions cost mispredictions, and a small index can afford to have few. */
    while (groups << (bits < CACHED_SLOT_BITS ? 2 : 1) > (size_t)1 << bits)
        bits++;
    return bits;
}

size_t group_index_bytes(const Collector *collector)
{
    return collector->index ? sizeof(uint64_t) << collector->index->slot_bits : 0;
}

size_t group_index_growth(const Collector *collector)
{
    const GroupIndex *index = collector->index;
    size_t groups = collector->open.count + collector->executor->shared->batch_rows;

    if (!index || slot_bits_for(index, groups) == index->slot_bits)
        return 0;
    return sizeof(uint64_t) << slot_bits_for(index, groups);
}

void group_index_reset(Collector *collector, bool keeps_size)
{
    GroupIndex *index = collector->index;

    /* One that is mostly empty would only take the records' room. */
    if (index && keeps_size && collector->open.count << 3 >= (size_t)1 << index->slot_bits) {
        memset(index->slots, 0, group_index_bytes(collector));
        index->rows = 0;
        return;
    }
    memory_free(collector->budget, index);
    collector->index = NULL;
}

static bool reserve_slots(Collector *collector, size_t groups)
{
    GroupIndex *old = collector->index;
    int bits = slot_bits_for(old, groups);

    if (old && bits == old->slot_bits)
        return true;

    size_t mask = ((size_t)1 << bits) - 1;
    GroupIndex *index = NULL;

    if (bits <= TAG_BITS && groups * collector->width < UINT32_MAX / 2)
        index = memory_alloc_zero(collector->budget, sizeof *index + (mask + 1) * sizeof(uint64_t));
    if (!index) {
        executor_fail(collector->executor, FAILURE_MEMORY);
        return false;
    }
    if (old)
        *index = *old;
    index->slot_bits = bits;
    if (old && !rehash(collector->executor, index, old)) {
        memory_free(collector->budget, index);
        return false;
    }
    memory_free(collector->budget, old);
    collector->index = index;
    return true;
}

LOOP_BODY bool has_key(const int64_t *record, const int64_t *const *keys, size_t key_words,
                       size_t row)
{
    int64_t differences = 0;

    EACH_ROW (word, key_words)
        differences |= record[word] ^ keys[word][row];
    return !differences;
}

/* Finds or adds each row's group. False for want of memory. */
LOOP_BODY bool find_groups(Collector *collector, const int64_t *const *keys, size_t key_words,
                           const uint64_t *restrict hashes, uint32_t *restrict offsets,
                           size_t count)
{
    uint64_t *restrict slots = collector->index->slots;
    int shift = 64 - collector->index->slot_bits;
    size_t mask = SIZE_MAX >> shift;
    size_t prefetched = collector->index->slot_bits > CACHED_SLOT_BITS ? count : 0;
    size_t width = collector->width;
    const int64_t *initial = collector->initial;
    int64_t *records = collector->open.words;

    EACH_ROW (i, prefetched)
        __builtin_prefetch(&slots[hashes[i] >> shift]);
    EACH_ROW (i, count) {
        uint64_t tag = hashes[i] >> TAG_BITS << TAG_BITS;
        size_t place = tag >> shift;

        if (i + PREFETCH_ROWS < prefetched)
            __builtin_prefetch(records + (uint32_t)slots[hashes[i + PREFETCH_ROWS] >> shift]);
        for (; slots[place]; place = (place + 1) & mask) {
            uint64_t offset = (slots[place] ^ tag) - 1;

            if (offset < UINT32_MAX && has_key(records + offset, keys, key_words, i))
                break;
        }
        if (!slots[place]) {
            int64_t *record = collector_reserve(collector, 1);

            if (!record)
                return false;
            records = collector->open.words;
            slots[place] = tag | (record - records + 1);
            collector->open.count++;
            EACH_ROW (word, key_words)
                record[word] = keys[word][i];
            for (size_t word = key_words; word < width; word++)
                ((volatile int64_t *)record)[word] = initial[word];
        }
        offsets[i] = (uint32_t)slots[place] - 1;
    }
    return true;
}

/*
 * When nearly every key is new, an index that outgrows the CPU caches costs much and combines
 * nothing, so it is flushed. The final merge combines the keys that repeat among partials. Those
 * duplicates take memory, so flushing stops when memory is short.
 */
static bool flush_if_useless(Collector *collector)
{
    GroupIndex *index = collector->index;
    size_t groups = collector->open.count;
    int threads = team_size(collector->executor->shared->resources.team);

    bool is_useless = groups >= MIN_GROUPS_TO_FLUSH &&
                      index->rows - groups <= index->rows / ROWS_PER_HIT &&
                      collector->sealed_bytes * threads <= memory_available(collector->budget) / 2;

    if (!is_useless && groups * collector->width < MAX_INDEXED_WORDS)
        return true;
    index->rows = 0;

    /* An index that has grown larger would take long to clear, at every flush. */
    index->slot_bits = index->slot_bits < FLUSHED_SLOT_BITS ? index->slot_bits : FLUSHED_SLOT_BITS;
    memset(index->slots, 0, sizeof(uint64_t) << index->slot_bits);
    return collector_seal(collector, 0);
}

static void collect_hashed(Collector *collector)
{
    ExpressionExecutor *executor = collector->executor;
    const Sink *sink = collector->sink;
    size_t key_words = sink->key_words;
    const int64_t *keys[MAX_SINK_WORDS];

    executor_compact(executor);
    EACH_ROW (word, key_words) {
        Node *key = executor_node(executor, sink->words[word]);

        keys[word] = node_words(executor, key);
        if (!executor_check(executor, key->vector.states))
            return;
    }

    size_t count = executor->batch.count;
    uint64_t *hashes = (uint64_t *)executor->words;
    uint32_t *offsets = executor_alloc(executor, sizeof *offsets);

    if (!reserve_slots(collector, collector->open.count + count) ||
        !collector_reserve(collector, 1))
        return;
    hash_words(hashes, keys, key_words, count);
    if (!(key_words == 1   ? find_groups(collector, keys, 1, hashes, offsets, count)
          : key_words == 2 ? find_groups(collector, keys, 2, hashes, offsets, count)
                           : find_groups(collector, keys, key_words, hashes, offsets, count)))
        return;
    for (int i = 0; i < sink->accumulator_count; i++)
        accumulate_rows(executor, &sink->accumulators[i],
                        collector->open.words + sink->accumulators[i].offset, offsets);
    collector->index->rows += count;
    flush_if_useless(collector);
}

void collect_groups(ExpressionExecutor *executor)
{
    Collector *collector = executor->sink;

    if (!collector->dense || !collect_dense(collector))
        collect_hashed(collector);
}
