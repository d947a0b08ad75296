/* What the tests of split/ and of the combine step share. */
#ifndef UNIT_SPLIT_FIXTURE_H
#define UNIT_SPLIT_FIXTURE_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "host/thread_pool.h"
#include "program/segment.h"
#include "split/records.h"

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define AMPLE_MEMORY ((size_t)1 << 32)

/* The same numbers on every run. */
uint64_t draw_bits(void);
int64_t draw_below(int64_t bound);

/* A team leader that is never interrupted. */
TeamLeader patient_leader(void);

/* A copy of `count` records, cut at random into up to `max_runs` runs. */
Records records_of(const int64_t *words, size_t count, int width, int max_runs, Memory *memory);

/* A segment with a column for each of the records' words. */
const Segment *segment_of(const int64_t *words, size_t count, int width, Memory *memory);

/* All the words, in a block for free(). */
int64_t *words_of(const Records *records);
void assert_records_equal(const Records *records, const int64_t *words, size_t count);

/* The slow and plain way to sort, stably. */
void plain_sort(int64_t *words, size_t count, int width, int key_words);

/* Destroys a Memory whose limit was `limit`, all of whose blocks must have been freed. */
void destroy_emptied(Memory *memory, size_t limit);

#endif
