/* The radix sort and the sample sort against a plain one. */
#include "split_fixture.h"

#include <stdlib.h>

#include "host/combine.h"
#include "split/record_sort.h"
#include "split/sample_sort.h"

#define SPREADS 8

static int64_t draw_word(int spread, size_t index)
{
    switch (spread) {
    case 0:
        return (int64_t)draw_bits();
    case 1:
        return draw_below(3) - 1;
    case 2:
        return 7;
    case 3:
        return draw_below(2) ? INT64_MIN + draw_below(50) : INT64_MAX - draw_below(50);
    case 4:
        return (int64_t)draw_bits() >> draw_below(64);
    case 5:
        return (int64_t)index / 3;
    case 6:
        return -(int64_t)index;
    default:
        return draw_below(100000) << 20;
    }
}

static void check_sample_sort(RecordRun all, int width, int key_words, const int64_t *expected,
                              Memory *memory)
{
    Team *team = team_create((int)draw_below(5), patient_leader());
    Workers workers = team_workers(team);
    Records records = {width};

    for (size_t start = 0, count; start < all.count; start += count) {
        count = draw_below((int64_t)(all.count - start) + 1);
        assert_true(records_append_run(&records, (RecordRun){run_record(all, start, width), count},
                                       memory));
    }
    assert_true(sample_sort(&records, key_words, &workers, memory));
    assert_int_equal(records.run_count, 1);
    assert_memory_equal(records.runs[0].words, expected, all.count * width * sizeof(int64_t));
    records_free(&records, memory);
    team_destroy(team);
}

static void check_sort(size_t count, int width, int key_words)
{
    Memory *memory = memory_create(AMPLE_MEMORY);
    size_t size = count * width * sizeof(int64_t);
    int64_t *words = memory_alloc(memory, size);
    int64_t *expected = malloc(size + 1);

    for (int word = 0; word < width; word++) {
        int spread = word < key_words ? (int)draw_below(SPREADS) : 0;

        for (size_t i = 0; i < count; i++)
            words[i * width + word] = draw_word(spread, i);
    }
    plain_sort(memcpy(expected, words, size), count, width, key_words);
    if (count > 1000)
        check_sample_sort((RecordRun){words, count}, width, key_words, expected, memory);
    assert_true(record_sort((RecordRun){words, count}, width, key_words, &(Workers){0}, 0, memory));
    assert_memory_equal(words, expected, size);
    free(expected);
    memory_free(memory, words);
    destroy_emptied(memory, AMPLE_MEMORY);
}

static void any_keys_sort_stably(void **state)
{
    for (int round = 0; round < 1500; round++) {
        int width = 1 + (int)draw_below(11);

        check_sort(draw_below(round % 100 ? 400 : 80000), width, (int)draw_below(width + 1));
    }
}

static void long_keys_sort(void **state)
{
    check_sort(2000, 256, 256);
}

static void a_sort_fails_for_want_of_memory(void **state)
{
    int64_t words[] = {3, 2, 1};
    Memory *memory = memory_create(sizeof words);

    assert_false(record_sort((RecordRun){words, 3}, 1, 1, &(Workers){0}, 0, memory));
    destroy_emptied(memory, sizeof words);
}

static bool stop_at_zero(void *polls, int thread)
{
    assert_int_equal(thread, 5);
    return --*(int *)polls < 0;
}

static void a_sort_stops_wherever_it_is_asked_to(void **state)
{
    const size_t count = 150000;
    Memory *memory = memory_create(AMPLE_MEMORY);
    int64_t *words = calloc(count, sizeof *words);

    for (int polls = 0; polls < 16; polls++) {
        int left = polls;
        Workers workers = {.stopping = stop_at_zero, .context = &left};

        for (size_t i = 0; i < count; i++)
            words[i] = (int64_t)draw_bits();
        assert_false(record_sort((RecordRun){words, count}, 1, 1, &workers, 5, memory));
    }
    free(words);
    destroy_emptied(memory, AMPLE_MEMORY);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_keys_sort_stably),
        cmocka_unit_test(long_keys_sort),
        cmocka_unit_test(a_sort_fails_for_want_of_memory),
        cmocka_unit_test(a_sort_stops_wherever_it_is_asked_to),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
