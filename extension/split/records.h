/*
 * Records are what partials hold: rows of 64-bit words, the key words first.
 *
 * They are kept as a list of runs, so that merges can join lists without copying.
 */
#ifndef SPLIT_RECORDS_H
#define SPLIT_RECORDS_H

#include <stdint.h>

#include "split/memory.h"

typedef struct RecordRun {
    int64_t *words;
    size_t count;
    void *block; /* the allocation to free with this run, or NULL */
} RecordRun;

typedef struct Records {
    int width; /* words in a record */
    RecordRun *runs;
    size_t run_count;
    size_t run_capacity;
} Records;

/* Returns false for want of memory. */
bool records_append_run(Records *records, RecordRun run, Memory *memory);
size_t records_count(const Records *records);
void records_free(Records *records, Memory *memory);

/* Keys ascend word by word, as signed integers. */
static inline int record_compare(const int64_t *left, const int64_t *right, int key_words)
{
    for (int i = 0; i < key_words; i++) {
        if (left[i] != right[i])
            return left[i] < right[i] ? -1 : 1;
    }
    return 0;
}

#endif
