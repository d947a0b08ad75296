/*
 * Records are the row format of partials (the arms' results): a fixed number of 64-bit words. The
 * leading words are a normalized key, which is compared and hashed without knowing its types.
 *
 *   | key_words of key | aggregate states or payload |
 *
 * Records are kept as a list of runs (contiguous arrays), so that merges can concatenate and cut
 * lists without copying. A run may be empty, and may lie in a block that another run of the list
 * owns.
 */
#ifndef SPLIT_RECORDS_H
#define SPLIT_RECORDS_H

#include <stdint.h>
#include <string.h>

#include "split/memory.h"
#include "split/workers.h"

typedef struct RecordRun {
    int64_t *words;
    size_t count;
    void *block; /* the allocation to free with the list, or NULL */
} RecordRun;

typedef struct Records {
    int width; /* words in a record */
    RecordRun *runs;
    size_t run_count;
    size_t run_capacity;
} Records;

/* Returns false if out of memory. */
bool records_append_run(Records *records, RecordRun run, Memory *memory);
size_t records_count(const Records *records);
void records_free(Records *records, Memory *memory);

/* These leave `from` empty or, if out of memory, return false and change nothing. */
bool records_move_runs(Records *into, Records *from, Memory *memory);
bool records_move_blocks(Records *into, Records *from, Memory *memory); /* but not the records */

/*
 * Copies the records into one new run. Returns false if out of memory, or if the workers are
 * stopping. Call only from thread 0.
 */
bool records_flatten(Records *records, const Workers *workers, Memory *memory);

/* An iterator over a list's records. It starts out zeroed but for `records`. */
typedef struct RecordWalk {
    const Records *records;
    size_t run;
    size_t index;
} RecordWalk;

/* Stores the addresses of up to `capacity` further records, and returns how many. */
size_t records_list(RecordWalk *walk, const int64_t **into, size_t capacity);

static inline int64_t *run_record(RecordRun run, size_t index, int width)
{
    return run.words + index * (size_t)width;
}

/* The two may not overlap. Moves of a fixed size save a call that would cost more than the copy. */
static inline void record_copy(int64_t *to, const int64_t *from, int width)
{
    const size_t pair = 2 * sizeof *to;

    if (width == 1) {
        *to = *from;
    } else if (width >= 2 && width <= 4) {
        memcpy(to, from, pair);
        memcpy(to + width - 2, from + width - 2, pair);
    } else if (width > 4 && width <= 8) {
        memcpy(to, from, 2 * pair);
        memcpy(to + width - 4, from + width - 4, 2 * pair);
    } else {
        memcpy(to, from, (size_t)width * sizeof *to);
    }
}

/* A multiplicative hash of the key. Use its high bits, which are the best mixed. */
static inline uint64_t record_hash(const int64_t *record, int key_words)
{
    uint64_t hash = 0;

    for (int i = 0; i < key_words; i++) {
        hash = (hash ^ (uint64_t)record[i]) * UINT64_C(0x9E3779B97F4A7C15);
        hash ^= hash >> 32;
    }
    return hash * UINT64_C(0xD6E8FEB86659FD93);
}

/* Compares normalized keys: word by word, as signed integers. */
static inline int record_compare(const int64_t *left, const int64_t *right, int key_words)
{
    for (int i = 0; i < key_words; i++) {
        if (left[i] != right[i])
            return left[i] < right[i] ? -1 : 1;
    }
    return 0;
}

#endif
