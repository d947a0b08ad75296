/* A build side's key ranges, bitmap and Bloom filter pass every key that it has, and few others. */
#include "host/key_filter.h"
#include "program/tables.h"
#include "spill_fixture.h"

/* Several segments, so that threads share the filter. */
#define ROWS (3 * RECORD_SEGMENT_ROWS + 5)
#define MAX_THREADS 3

enum {
    NUMBER,
    TEXT,
    PAYLOAD,
    WIDTH
};

static int64_t rows[ROWS][WIDTH];

static SinkState *fill_build_side(SinkResources resources, uint16_t key_words, size_t count,
                                  int64_t range)
{
    Sink layout = {TERMINAL_ROWS, .key_words = key_words, .record_words = WIDTH,
                   .interned = {[TEXT] = true}};
    SinkState *sink = sink_begin(&join_build_sink, &layout, resources);
    Partial partial = partial_empty(&layout, 0);

    for (size_t row = 0; row < count; row++) {
        rows[row][NUMBER] = 2 * (draw_below(range) - 1000);
        rows[row][TEXT] = draw_below(SAMPLE_TEXTS);
    }
    partial.records = records_of(rows[0], count, WIDTH, 4, resources.store.budget);
    sink_renumber(sink, &partial.records, sample_lookup());
    sink_add(sink, partial);
    sink_finalize(sink);
    return sink;
}

/* As key_filter.h defines it. */
static bool bloom_passes(const KeyFilter *filter, int key_words, int64_t number, int64_t sample)
{
    uint64_t hash = hash_mix(0, number);

    if (key_words > TEXT)
        hash = hash_mix(hash, (int64_t)hash_text(sample_text(sample)));

    return bloom_has(filter->bloom.data, filter->bloom.size / sizeof(uint64_t), hash);
}

static void assert_range(const KeyFilter *filter, size_t count)
{
    int64_t min = INT64_MAX;
    int64_t max = INT64_MIN;

    for (size_t row = 0; row < count; row++) {
        min = rows[row][NUMBER] < min ? rows[row][NUMBER] : min;
        max = rows[row][NUMBER] > max ? rows[row][NUMBER] : max;
    }
    assert_int_equal(filter->min[NUMBER], min);
    assert_int_equal(filter->max[NUMBER], max);
}

static void check_filter(uint16_t key_words, size_t count, bool spills)
{
    SinkResources resources =
        spill_resources(1 + (int)draw_below(MAX_THREADS), spills ? 0 : AMPLE_MEMORY);
    SinkState *build = fill_build_side(resources, key_words, count, INT32_MAX);
    KeyFilter filter;
    size_t false_positives = 0;

    if (spills)
        sink_spill(build);
    assert_int_equal(resources.store.file->size > 0, spills);
    assert_true(key_filter_build(&filter, build, (KeyFilterLimits){0, AMPLE_MEMORY}));
    assert_range(&filter, count);
    for (size_t row = 0; row < count; row++) {
        assert_true(bloom_passes(&filter, key_words, rows[row][NUMBER], rows[row][TEXT]));
        /* No key is odd. */
        false_positives += bloom_passes(&filter, key_words, rows[row][NUMBER] + 1, rows[row][TEXT]);
    }
    assert_in_range(false_positives, 0, count / 15);
    key_filter_free(&filter, resources.store.budget);
    sink_free(build);
    destroy_spill_resources(resources);
}

static void there_are_no_false_negatives(void **state)
{
    const size_t counts[] = {1, 1000, ROWS};

    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        for (uint16_t key_words = 1; key_words <= 2; key_words++) {
            check_filter(key_words, counts[i], false);
            check_filter(key_words, counts[i], true);
        }
    }
}

static void a_bitmap_has_exactly_the_keys(void **state)
{
    static bool is_key[2 * ROWS + 1];

    for (uint16_t key_words = 1; key_words <= 2; key_words++) {
        SinkResources resources = spill_resources(MAX_THREADS, AMPLE_MEMORY);
        SinkState *build = fill_build_side(resources, key_words, ROWS, ROWS);
        KeyFilter filter;

        assert_true(
            key_filter_build(&filter, build, (KeyFilterLimits){AMPLE_MEMORY, AMPLE_MEMORY}));
        assert_int_equal(filter.bitmap_word, NUMBER);
        assert_int_equal(filter.bloom.data != NULL, key_words > 1);
        memset(is_key, 0, sizeof is_key);
        for (size_t row = 0; row < ROWS; row++)
            is_key[rows[row][NUMBER] - filter.min[NUMBER]] = true;
        for (int64_t bit = 0; bit <= filter.max[NUMBER] - filter.min[NUMBER] + 1; bit++)
            assert_int_equal(bitmap_has(filter.bitmap.data, bit), is_key[bit]);
        key_filter_free(&filter, resources.store.budget);
        sink_free(build);
        destroy_spill_resources(resources);
    }
}

static void without_room_there_are_only_ranges(void **state)
{
    SinkResources resources = spill_resources(1, AMPLE_MEMORY);
    SinkState *build = fill_build_side(resources, 1, 1000, INT32_MAX);
    KeyFilter filter;

    assert_true(key_filter_build(&filter, build, (KeyFilterLimits){100, 100}));
    assert_null(filter.bitmap.data);
    assert_null(filter.bloom.data);
    assert_range(&filter, 1000);
    sink_free(build);
    destroy_spill_resources(resources);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(there_are_no_false_negatives),
                                       cmocka_unit_test(a_bitmap_has_exactly_the_keys),
                                       cmocka_unit_test(without_room_there_are_only_ranges)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
