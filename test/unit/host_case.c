/* The data of a case. */
#include "host_case.h"

#include <string.h>

#include "program/column_pack.h"
#include "program/scalar.h"
#include "split_fixture.h"

int64_t case_draw(HostCase *test, uint64_t bound)
{
    uint64_t bits = hash_mix(++test->random, 0x5EED);

    return (int64_t)(bound ? bits % bound : bits);
}

#define PICK(test, choices) (choices)[case_draw(test, COUNT_OF(choices))]

/* A column's words are start + drift * segment + stride * (a number below span), wrapping. */
typedef struct Profile {
    uint64_t start, drift, stride, span;
    int null_percent, fault_per_mille;
} Profile;

static Profile draw_profile(HostCase *test)
{
    static const int64_t starts[] = {0,         0,
                                     0,         1,
                                     -1,        -3,
                                     -1000,     7000,
                                     INT32_MIN, INT32_MAX - 50,
                                     -2900,     1LL << 49,
                                     INT64_MIN, INT64_MAX - 300};
    static const uint64_t spans[] = {1,   2,   2,    3,     4,     7,          13,         60,
                                     256, 257, 2000, 40000, 70000, 1ULL << 32, 1ULL << 51, 0};
    static const uint64_t strides[] = {1, 1, 1, 1, 1, 1, 100, DAY_MICROSECONDS};
    static const uint64_t drifts[] = {0, 0, 0, 1, 40, -700};
    static const int null_percents[] = {0, 0, 0, 0, 1, 30, 100};

    return (Profile){PICK(test, starts), PICK(test, drifts),        PICK(test, strides),
                     PICK(test, spans),  PICK(test, null_percents), case_draw(test, 16) ? 0 : 3};
}

Value case_text(HostCase *test, uint8_t *room, int max_pieces)
{
    static const char *const pieces[] = {"a", "b", "ab", " ", "\xC3\xA9", "%", "abaabbab"};
    size_t length = 0;

    for (int64_t left = case_draw(test, max_pieces + 1); left > 0; left--) {
        for (const char *piece = PICK(test, pieces); *piece; piece++)
            room[length++] = *piece;
    }
    return value_text(room, (int64_t)length);
}

static void draw_dictionary(HostCase *test, ColumnVectors *vectors, bool is_long)
{
    uint32_t entries = 1 + (is_long ? vectors->rows : case_draw(test, case_draw(test, 2) ? 4 : 40));
    uint32_t *starts = memory_alloc_zero(test->memory, (entries + 1) * sizeof *starts);
    uint8_t *bytes = memory_alloc(test->memory, (size_t)entries * CASE_TEXT_ROOM);

    for (uint32_t entry = 0; entry < entries; entry++) {
        int max_pieces = !is_long ? 2 : case_draw(test, 20) ? 8 : 60;

        starts[entry + 1] = starts[entry] + case_text(test, bytes + starts[entry], max_pieces).high;
    }
    for (uint32_t row = 0; row < vectors->rows; row++)
        vectors->low[row] = case_draw(test, entries);
    vectors->shape = SHAPE_TEXT;
    vectors->entries = entries;
    vectors->entry_starts = starts;
    vectors->entry_bytes = bytes;
}

static const Column *draw_column(HostCase *test, int column, int segment, Profile profile,
                                 int64_t *ascending)
{
    uint32_t rows = test->segments[segment].rows;
    int64_t *words = memory_alloc(test->memory, (size_t)rows * (2 * sizeof *words + 1));
    uint8_t *states = (uint8_t *)(words + 2 * (size_t)rows);
    ColumnVectors vectors = {SHAPE_WORD, rows, words, words + rows, states};
    bool has_states = column != ASCENDING_COLUMN && case_draw(test, 5);

    for (uint32_t row = 0; row < rows; row++) {
        Value decimal = decimal_to_value(
            decimal_make(case_draw(test, 2000) - 500, (int)case_draw(test, 1 + profile.span % 3)));

        words[row] = (int64_t)(profile.start + profile.drift * segment +
                               profile.stride * case_draw(test, profile.span));
        if (column == ASCENDING_COLUMN)
            words[row] = *ascending += !case_draw(test, 1 + profile.span % 50);
        if (column == DECIMAL_COLUMN)
            words[row] = decimal.low;
        vectors.high[row] = decimal.high;
        states[row] = !has_states                                       ? 0
                      : case_draw(test, 100) < profile.null_percent     ? STATE_NULL
                      : case_draw(test, 1000) < profile.fault_per_mille ? FAULT_UNFIT
                                                                        : 0;
    }
    if (column == DECIMAL_COLUMN)
        vectors.shape = SHAPE_PAIR;
    if (column >= SHORT_TEXT_COLUMN)
        draw_dictionary(test, &vectors, column == LONG_TEXT_COLUMN);

    const Column *packed = column_pack(&vectors, test->memory);

    memory_free(test->memory, words);
    memory_free(test->memory, (void *)vectors.entry_bytes);
    return packed;
}

HostCase *host_case_create(uint64_t seed, uint32_t max_segment_rows)
{
    Memory *memory = memory_create(AMPLE_MEMORY);
    HostCase *test = memory_alloc_zero(memory, sizeof *test);
    int64_t ascending = -20;

    test->memory = memory;
    test->strings = string_pool_create(memory);
    test->random = seed << 32;
    test->program.column_count = CASE_COLUMNS;
    for (int i = 0; i < CASE_SEGMENTS; i++) {
        uint32_t rows = case_draw(test, 10) ? case_draw(test, max_segment_rows + 1) : 0;

        test->segments[i] = (Segment){test->columns[i], rows, (int64_t)i << 24};
    }
    for (int column = 0; column < CASE_COLUMNS; column++) {
        Profile profile = draw_profile(test);

        for (int i = 0; i < CASE_SEGMENTS; i++)
            test->columns[i][column] = draw_column(test, column, i, profile, &ascending);
    }
    return test;
}

void host_case_destroy(HostCase *test)
{
    memory_destroy(test->memory);
}
