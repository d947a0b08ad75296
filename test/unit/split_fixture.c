#include "split_fixture.h"

#include <poll.h>
#include <stdlib.h>

#include "program/column_pack.h"
#include "program/tables.h"

uint64_t draw_bits(void)
{
    static int64_t draws;

    return hash_mix(1, ++draws);
}

int64_t draw_below(int64_t bound)
{
    return (int64_t)(draw_bits() % (uint64_t)bound);
}

static void wait_readable(int descriptor)
{
    poll(&(struct pollfd){descriptor, POLLIN}, 1, -1);
}

TeamLeader patient_leader(void)
{
    return (TeamLeader){NULL, wait_readable};
}

Records records_of(const int64_t *words, size_t count, int width, int max_runs, Memory *memory)
{
    Records records = {.width = width};

    for (int runs = 1 + (int)draw_below(max_runs); runs > 0; runs--) {
        size_t taken = runs == 1 ? count : (size_t)draw_below((int64_t)count + 1);
        size_t size = taken * width * sizeof *words;
        int64_t *block = memory_alloc(memory, size);

        assert_non_null(block);
        if (size) {
            memcpy(block, words, size);
            words += taken * width;
        }
        assert_true(records_append_run(&records, (RecordRun){block, taken, block}, memory));
        count -= taken;
    }
    return records;
}

const Segment *segment_of(const int64_t *words, size_t count, int width, Memory *memory)
{
    Segment *segment = memory_alloc(memory, sizeof *segment);
    const Column **columns = memory_alloc(memory, width * sizeof(Column *));
    int64_t *vector = memory_alloc(memory, count * sizeof *vector);

    for (int word = 0; word < width; word++) {
        for (size_t row = 0; row < count; row++)
            vector[row] = words[row * width + word];
        columns[word] = column_pack(&(ColumnVectors){SHAPE_WORD, (uint32_t)count, vector}, memory);
        assert_non_null(columns[word]);
    }
    memory_free(memory, vector);
    *segment = (Segment){columns, (uint32_t)count};
    return segment;
}

int64_t *words_of(const Records *records)
{
    int64_t *words = calloc(records_count(records) * records->width + 1, sizeof *words);
    int64_t *end = words;

    for (size_t i = 0; i < records->run_count; i++) {
        size_t count = records->runs[i].count * records->width;

        if (count)
            memcpy(end, records->runs[i].words, count * sizeof *words);
        end += count;
    }
    return words;
}

void assert_records_equal(const Records *records, const int64_t *words, size_t count)
{
    assert_int_equal(records_count(records), count);
    int64_t *actual = words_of(records);

    if (count)
        assert_memory_equal(actual, words, count * records->width * sizeof *words);
    free(actual);
}

static int compare_in_place(const void *left, const void *right, void *key_words)
{
    const int64_t *first = *(const int64_t *const *)left;
    const int64_t *second = *(const int64_t *const *)right;

    for (int i = 0; i < *(int *)key_words; i++) {
        if (first[i] != second[i])
            return first[i] < second[i] ? -1 : 1;
    }
    return (first > second) - (first < second);
}

void plain_sort(int64_t *words, size_t count, int width, int key_words)
{
    size_t size = width * sizeof *words;
    int64_t *copy = memcpy(malloc(count * size + 1), words, count * size);
    const int64_t **order = calloc(count + 1, sizeof *order);

    for (size_t i = 0; i < count; i++)
        order[i] = copy + i * width;
    qsort_r(order, count, sizeof *order, compare_in_place, &key_words);
    for (size_t i = 0; i < count; i++)
        memcpy(words + i * width, order[i], size);
    free(order);
    free(copy);
}

void destroy_emptied(Memory *memory, size_t limit)
{
    assert_int_equal(memory_available(memory), limit);
    memory_destroy(memory);
}
