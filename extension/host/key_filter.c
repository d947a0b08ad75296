/* Builds a join's key ranges, and then its bitmap and Bloom filter, a segment to a task. */
#include "host/key_filter.h"

#include "host/sink/record_set.h"
#include "program/tables.h"

/* From 8 to 16 bits for a key let 4% to 1% of the other keys through. */
#define MAX_KEYS_PER_WORD 8

typedef struct Summary {
    RecordSet records;
    pthread_mutex_t lock; /* of the ranges */
    KeyFilter *filter;
    void (*add)(struct Summary *summary, const OpenSegment *segment);
    atomic_bool failed;
} Summary;

static void set_bits(ProgramTable table, uint64_t word, uint64_t bits)
{
    uint64_t *held = (uint64_t *)table.data + word;

    if (bits & ~__atomic_load_n(held, __ATOMIC_RELAXED))
        __atomic_fetch_or(held, bits, __ATOMIC_RELAXED);
}

static void add_to_bloom(const Summary *summary, const OpenSegment *segment)
{
    const Sink *layout = summary->records.layout;
    ProgramTable bloom = summary->filter->bloom;

    for (size_t row = 0; row < segment->run.count; row++) {
        const int64_t *key = run_record(segment->run, row, layout->record_words);
        uint64_t hash = 0;

        for (int word = 0; word < layout->key_words; word++)
            hash = hash_mix(hash, layout->interned[word] && key[word] >= 0
                                      ? (int64_t)hash_text(text_at(segment->text, key[word]))
                                      : key[word]);
        set_bits(bloom, bloom_word(bloom.size / sizeof(uint64_t), hash), bloom_bits(hash));
    }
}

/* Keys often come in order, so the bits of one word are gathered before the atomic write. */
static void add_to_bitmap(const Summary *summary, RecordRun run)
{
    const KeyFilter *filter = summary->filter;
    size_t width = summary->records.layout->record_words;
    uint64_t min = filter->min[filter->bitmap_word];
    uint64_t word = 0;
    uint64_t bits = 0;

    for (size_t row = 0; row < run.count; row++) {
        uint64_t bit = (uint64_t)run.words[row * width + filter->bitmap_word] - min;

        if (bit / 64 != word) {
            set_bits(filter->bitmap, word, bits);
            word = bit / 64;
            bits = 0;
        }
        bits |= (uint64_t)1 << bit % 64;
    }
    set_bits(filter->bitmap, word, bits);
}

static void add_to_tables(Summary *summary, const OpenSegment *segment)
{
    if (summary->filter->bitmap.data)
        add_to_bitmap(summary, segment->run);
    if (summary->filter->bloom.data)
        add_to_bloom(summary, segment);
}

static void add_to_ranges(Summary *summary, const OpenSegment *segment)
{
    const Sink *layout = summary->records.layout;
    KeyFilter *filter = summary->filter;

    for (int word = 0; word < layout->key_words; word++) {
        int64_t min = INT64_MAX;
        int64_t max = INT64_MIN;

        for (size_t row = 0; row < segment->run.count; row++) {
            int64_t key = run_record(segment->run, row, layout->record_words)[word];

            min = key < min ? key : min;
            max = key > max ? key : max;
        }
        pthread_mutex_lock(&summary->lock);
        filter->min[word] = min < filter->min[word] ? min : filter->min[word];
        filter->max[word] = max > filter->max[word] ? max : filter->max[word];
        pthread_mutex_unlock(&summary->lock);
    }
}

static void summarize_segment(void *context, size_t index, int thread)
{
    Summary *summary = context;
    OpenSegment segment;

    if (segment_open(&segment, &summary->records, (int64_t)index) && segment_records(&segment))
        summary->add(summary, &segment);
    else
        summary->failed = true;
    segment_close(&segment);
}

static bool read_segments(Summary *summary, Team *team, void (*add)(Summary *, const OpenSegment *))
{
    summary->add = add;
    team_for_each(team, row_source_len(summary->records.segments), summarize_segment, summary);
    return !summary->failed;
}

/* Of the words whose bitmap would fit, the one with the widest range tells most keys apart. */
static size_t choose_bitmap(KeyFilter *filter, const Sink *layout, size_t max_bytes)
{
    size_t most = 0;

    for (int word = 0; word < layout->key_words; word++) {
        uint64_t span = (uint64_t)filter->max[word] - (uint64_t)filter->min[word];
        size_t bytes = (span / 64 + 2) * sizeof(uint64_t);

        if (!layout->interned[word] && filter->min[word] <= filter->max[word] &&
            bytes <= max_bytes && bytes > most) {
            most = bytes;
            filter->bitmap_word = word;
        }
    }
    return most;
}

static size_t bloom_bytes(size_t keys, size_t max_bytes)
{
    size_t words = 1;

    while (words * MAX_KEYS_PER_WORD < keys)
        words *= 2;
    return words * sizeof(uint64_t) <= max_bytes ? words * sizeof(uint64_t) : 0;
}

static bool start_table(ProgramTable *table, size_t bytes, Memory *budget)
{
    *table = (ProgramTable){bytes ? memory_alloc_zero(budget, bytes) : NULL, bytes};
    return table->data || !bytes;
}

static bool build_tables(Summary *summary, const SinkState *build, KeyFilterLimits limits)
{
    KeyFilter *filter = summary->filter;
    Memory *budget = build->resources.store.budget;
    size_t bitmap = choose_bitmap(filter, &build->layout, limits.bitmap_bytes);
    size_t bloom = bitmap && build->layout.key_words == 1
                       ? 0
                       : bloom_bytes(sink_rows(build), limits.bloom_bytes);

    return bitmap + bloom == 0 || (start_table(&filter->bitmap, bitmap, budget) &&
                                   start_table(&filter->bloom, bloom, budget) &&
                                   read_segments(summary, build->resources.team, add_to_tables));
}

bool key_filter_build(KeyFilter *filter, const SinkState *build, KeyFilterLimits limits)
{
    Memory *scratch = build->resources.store.scratch;
    Summary *summary = memory_alloc_zero(scratch, sizeof *summary);

    *filter = (KeyFilter){0};
    if (!summary || !record_set_of_sink(&summary->records, build))
        return false;
    pthread_mutex_init(&summary->lock, NULL);
    summary->filter = filter;
    for (int word = 0; word < MAX_JOIN_KEYS; word++) {
        filter->min[word] = INT64_MAX;
        filter->max[word] = INT64_MIN;
    }

    bool is_built = read_segments(summary, build->resources.team, add_to_ranges) &&
                    build_tables(summary, build, limits);

    record_set_free(&summary->records);
    memory_free(scratch, summary);
    return is_built;
}

void key_filter_free(KeyFilter *filter, Memory *budget)
{
    memory_free(budget, (void *)filter->bitmap.data);
    memory_free(budget, (void *)filter->bloom.data);
}
