/* Records with text and NULL survive being packed into a segment's columns. */
#include "spill_fixture.h"

enum {
    CONSTANT,
    NARROW,
    MEDIUM,
    EXTREME,
    FEW_TEXTS,
    MANY_TEXTS,
    NO_TEXTS,
    WIDTH
};

static const Sink layout = {
    .record_words = WIDTH,
    .interned = {[FEW_TEXTS] = true, [MANY_TEXTS] = true, [NO_TEXTS] = true}};
static const size_t COUNTS[] = {1, 2, 7, 8, 9, 256, 257, RECORD_SEGMENT_ROWS};

static int64_t records[RECORD_SEGMENT_ROWS][WIDTH];
static int64_t unpacked[RECORD_SEGMENT_ROWS][WIDTH];

/* The text words number the samples, and -1 is NULL. */
static RecordList draw_records(size_t count)
{
    static const int64_t *listed[RECORD_SEGMENT_ROWS];

    for (size_t row = 0; row < count; row++) {
        int64_t *record = records[row];

        record[CONSTANT] = -7;
        record[NARROW] = INT64_MAX - draw_below(256);
        record[MEDIUM] = draw_below(70000) - 35000;
        record[EXTREME] = row % 3 == 0   ? INT64_MIN
                          : row % 3 == 1 ? INT64_MAX
                                         : (int64_t)draw_bits();
        record[FEW_TEXTS] = draw_below(4) - 1;
        record[MANY_TEXTS] = draw_below(SAMPLE_TEXTS + 1) - 1;
        record[NO_TEXTS] = -1;
        listed[row] = record;
    }
    return (RecordList){listed, count, sample_lookup()};
}

static void assert_unpacked(size_t count, TextLookup text)
{
    for (size_t row = 0; row < count; row++) {
        assert_memory_equal(unpacked[row], records[row], FEW_TEXTS * sizeof(int64_t));
        for (int word = FEW_TEXTS; word < WIDTH; word++)
            assert_is_sample(text, unpacked[row][word], records[row][word]);
    }
}

static void records_come_back_with_their_strings(void **state)
{
    for (size_t i = 0; i < COUNT_OF(COUNTS); i++) {
        Memory *memory = memory_create(AMPLE_MEMORY);
        StringPool *pool = string_pool_create(memory);
        StringPool *other_pool = string_pool_create(memory);
        RecordRun run = {unpacked[0], COUNTS[i]};
        size_t size;
        PackedSegment *packed = pack_records(&layout, draw_records(run.count), memory, &size);
        /* A segment has no pointers, so a copy serves as well. */
        PackedSegment *copy = memcpy(memory_alloc(memory, size), packed, size);

        memset(packed, 0xFF, size);
        assert_true(unpack_records(&layout, copy, run, pool, memory));
        assert_unpacked(run.count, pool_lookup(pool));
        assert_true(unpack_records(&layout, copy, run, NULL, NULL));
        assert_unpacked(run.count, packed_lookup(copy));
        assert_true(renumber_strings(&layout, run, packed_lookup(copy), other_pool));
        assert_unpacked(run.count, pool_lookup(other_pool));
        memory_destroy(memory);
    }
}

static void columns_are_narrow_and_hold_each_string_once(void **state)
{
    Memory *memory = memory_create(AMPLE_MEMORY);
    size_t size;
    PackedSegment *packed = pack_records(&layout, draw_records(1000), memory, &size);
    const Column *few = packed_column(packed, FEW_TEXTS);

    assert_int_equal(packed_column(packed, CONSTANT)->low.width, 0);
    assert_int_equal(packed_column(packed, NARROW)->low.width, 1);
    assert_int_equal(few->entries, 3);
    for (uint32_t row = 0; row < few->rows; row++)
        assert_int_equal(column_state(few, row), records[row][FEW_TEXTS] < 0 ? STATE_NULL : 0);
    memory_destroy(memory);
}

static void packing_reports_want_of_memory(void **state)
{
    RecordList list = draw_records(300);
    PackedSegment *packed = NULL;
    size_t refusals = 0;

    for (size_t limit = 0, size; !packed; limit += 200) {
        Memory *memory = memory_create(limit);

        packed = pack_records(&layout, list, memory, &size);
        refusals += !packed;
        memory_free(memory, packed);
        destroy_emptied(memory, limit);
    }
    assert_true(refusals > 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(records_come_back_with_their_strings),
        cmocka_unit_test(columns_are_narrow_and_hold_each_string_once),
        cmocka_unit_test(packing_reports_want_of_memory)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
