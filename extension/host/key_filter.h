/*
 * A summary of a hash join's build keys, which lets a scan drop most rows that will find no match:
 * the range of each key word, an exact bitmap of one word's values, and a Bloom filter.
 *
 * The Bloom filter takes hash_mix over a key's words from 0, with hash_text in place of a string's
 * number.
 */
#ifndef HOST_KEY_FILTER_H
#define HOST_KEY_FILTER_H

#include "host/sink/sink_state.h"

typedef struct KeyFilter {
    int64_t min[MAX_JOIN_KEYS];
    int64_t max[MAX_JOIN_KEYS];
    /* A bit for each value of that word from its minimum to its maximum, and then a 0. */
    ProgramTable bitmap;
    int bitmap_word;
    ProgramTable bloom;
} KeyFilter;

/* A part that would be larger is left out. So is a Bloom filter beside a bitmap of the whole key.
 */
typedef struct KeyFilterLimits {
    size_t bitmap_bytes, bloom_bytes;
} KeyFilterLimits;

/* Summarizes a finalized sink in parallel. False for want of memory. Call on the team's leader. */
bool key_filter_build(KeyFilter *filter, const SinkState *build, KeyFilterLimits limits);
void key_filter_free(KeyFilter *filter, Memory *budget);

#endif
