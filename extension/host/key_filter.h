/*
 * A summary of a hash join's build keys, which lets a scan drop most rows that will find no match:
 * the range of each key word, and a register-blocked Bloom filter.
 *
 * A key's hash is hash_mix over its words from 0, with hash_text in place of a string's number. Its
 * low bits pick one of the patterns, the bits above those a block, and the block has all the
 * pattern's bits set.
 */
#ifndef HOST_KEY_FILTER_H
#define HOST_KEY_FILTER_H

#include "host/sink/sink_state.h"

#define BLOOM_PATTERN_BITS 10

typedef struct KeyFilter {
    int64_t min[MAX_JOIN_KEYS];
    int64_t max[MAX_JOIN_KEYS];
    Column *blocks; /* a power of two of them; NULL without a Bloom filter */
    Column *patterns;
} KeyFilter;

/* Summarizes a finalized sink in parallel. False for want of memory. Call on the team's leader. */
bool key_filter_build(KeyFilter *filter, const SinkState *build, size_t max_bloom_bytes);

#endif
