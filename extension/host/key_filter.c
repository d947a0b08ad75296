/* Builds a join's key ranges and Bloom filter, a segment of the build side to a task. */
#include "host/key_filter.h"

#include "host/sink/record_set.h"
#include "program/column_pack.h"
#include "program/tables.h"

#define PATTERN_COUNT (1 << BLOOM_PATTERN_BITS)
#define BITS_PER_PATTERN 4
/* From 8 to 16 bits for a key let 3% to 0.5% of the other keys through. */
#define MAX_KEYS_PER_BLOCK 8

typedef struct Summary {
    RecordSet records;
    pthread_mutex_t lock; /* of the ranges */
    KeyFilter filter;
    size_t block_count;
    int64_t *blocks;
    int64_t patterns[PATTERN_COUNT];
    atomic_bool failed;
} Summary;

static void add_to_bloom(Summary *summary, const OpenSegment *segment)
{
    const Sink *layout = summary->records.layout;

    for (size_t row = 0; row < segment->run.count; row++) {
        const int64_t *key = run_record(segment->run, row, layout->record_words);
        uint64_t hash = 0;

        for (int word = 0; word < layout->key_words; word++)
            hash = hash_mix(hash, layout->interned[word] && key[word] >= 0
                                      ? (int64_t)hash_text(text_at(segment->text, key[word]))
                                      : key[word]);
        __atomic_fetch_or(
            &summary->blocks[(hash >> BLOOM_PATTERN_BITS) & (summary->block_count - 1)],
            summary->patterns[hash % PATTERN_COUNT], __ATOMIC_RELAXED);
    }
}

static void widen_range(Summary *summary, RecordRun run, int word)
{
    size_t width = summary->records.layout->record_words;
    KeyFilter *filter = &summary->filter;
    int64_t min = INT64_MAX;
    int64_t max = INT64_MIN;

    for (size_t row = 0; row < run.count; row++) {
        int64_t key = run.words[row * width + word];

        min = key < min ? key : min;
        max = key > max ? key : max;
    }
    pthread_mutex_lock(&summary->lock);
    filter->min[word] = min < filter->min[word] ? min : filter->min[word];
    filter->max[word] = max > filter->max[word] ? max : filter->max[word];
    pthread_mutex_unlock(&summary->lock);
}

static void summarize_segment(void *context, size_t index, int thread)
{
    Summary *summary = context;
    OpenSegment segment;

    if (segment_open(&segment, &summary->records, (int64_t)index) && segment_records(&segment)) {
        for (int word = 0; word < summary->records.layout->key_words; word++)
            widen_range(summary, segment.run, word);
        if (summary->blocks)
            add_to_bloom(summary, &segment);
    } else {
        summary->failed = true;
    }
    segment_close(&segment);
}

static bool start_bloom(Summary *summary, size_t keys, size_t max_bytes, Memory *memory)
{
    for (summary->block_count = 1; summary->block_count * MAX_KEYS_PER_BLOCK < keys;)
        summary->block_count *= 2;
    /* The blocks exist twice while they are packed. */
    if (2 * summary->block_count * sizeof(int64_t) > max_bytes)
        return true;
    for (int pattern = 0; pattern < PATTERN_COUNT; pattern++) {
        for (int bit = 0; bit < BITS_PER_PATTERN; bit++)
            summary->patterns[pattern] |=
                (int64_t)((uint64_t)1 << hash_mix(pattern + 1, (int64_t)bit << 32) % 64);
    }
    summary->blocks = memory_alloc_zero(memory, summary->block_count * sizeof(int64_t));
    return summary->blocks != NULL;
}

static Column *pack_words(int64_t *words, size_t count, Memory *memory)
{
    return column_pack(&(ColumnVectors){SHAPE_WORD, (uint32_t)count, words}, memory);
}

bool key_filter_build(KeyFilter *filter, const SinkState *build, size_t max_bloom_bytes)
{
    StoreResources resources = build->resources.store;
    Summary *summary = memory_alloc_zero(resources.scratch, sizeof *summary);

    if (!summary || !record_set_of_sink(&summary->records, build) ||
        !start_bloom(summary, sink_rows(build), max_bloom_bytes, resources.budget))
        return false;
    pthread_mutex_init(&summary->lock, NULL);
    for (int word = 0; word < MAX_JOIN_KEYS; word++) {
        summary->filter.min[word] = INT64_MAX;
        summary->filter.max[word] = INT64_MIN;
    }
    team_for_each(build->resources.team, row_source_len(summary->records.segments),
                  summarize_segment, summary);
    *filter = summary->filter;
    if (summary->blocks) {
        filter->blocks = pack_words(summary->blocks, summary->block_count, resources.budget);
        filter->patterns = pack_words(summary->patterns, PATTERN_COUNT, resources.budget);
    }

    bool is_built = !summary->failed && (!summary->blocks || (filter->blocks && filter->patterns));

    record_set_free(&summary->records);
    memory_free(resources.budget, summary->blocks);
    memory_free(resources.scratch, summary);
    return is_built;
}
