/* Hashing, comparing and looking up text a word at a time. */
#include <stdio.h>
#include <stdlib.h>

#include "host/job.h"
#include "host/string_table.h"
#include "program/column_pack.h"
#include "program/tables.h"
#include "split_fixture.h"

#define MAX_LENGTH 40

/* The copy ends its block, so that ASan sees any read past it. */
static Value copy_at(size_t alignment, const char *bytes, size_t length)
{
    uint8_t *block = malloc(alignment + length);

    return value_text(memcpy(block + alignment, bytes, length), (int64_t)length);
}

static void every_byte_counts_at_any_alignment(void **state)
{
    static const char letters[] = "abcdefghijklmnopqrstuvwxyz\x80\x81\xFE\xFF"
                                  "0123456789";

    for (size_t length = 0; length <= MAX_LENGTH; length++) {
        for (size_t alignment = 1; alignment <= 8; alignment++) {
            Value text = value_text((const uint8_t *)letters, (int64_t)length);
            Value copy = copy_at(alignment, letters, length);
            uint8_t *bytes = (uint8_t *)text_bytes(copy);

            assert_true(text_equal(text, copy));
            assert_int_equal(hash_text(text), hash_text(copy));
            for (size_t bit = 0; bit < 8 * length; bit++) {
                bytes[bit / 8] ^= 1 << bit % 8;
                assert_false(text_equal(text, copy));
                assert_int_not_equal((uint32_t)hash_text(text), (uint32_t)hash_text(copy));
                bytes[bit / 8] ^= 1 << bit % 8;
            }
            free(bytes - alignment);
        }
    }
}

static void the_length_counts(void **state)
{
    static const uint8_t zeros[MAX_LENGTH];

    for (int length = 1; length <= MAX_LENGTH; length++) {
        for (int shorter = 0; shorter < length; shorter++) {
            assert_false(text_equal(value_text(zeros, shorter), value_text(zeros, length)));
            assert_int_not_equal(hash_text(value_text(zeros, shorter)),
                                 hash_text(value_text(zeros, length)));
        }
    }
}

#define ROWS 400000
#define ROW_BYTES 16

/* The table has the even rows' strings. So many bring some strings with another's tag and slot. */
static void a_batch_finds_strings_behind_equal_tags(void **state)
{
    Memory *memory = memory_create(AMPLE_MEMORY);
    StringPool *pool = string_pool_create(memory);
    char *bytes = memory_alloc(memory, (size_t)ROWS * ROW_BYTES);
    uint32_t *starts = memory_alloc_zero(memory, (ROWS + 1) * sizeof *starts);
    int64_t *codes = memory_alloc(memory, ROWS * sizeof *codes);
    int64_t *expected = memory_alloc(memory, ROWS * sizeof *expected);
    Program *program = memory_alloc_zero(memory, sizeof *program);
    int misled[2] = {0};

    for (int row = 0; row < ROWS; row++) {
        char *room = bytes + starts[row];
        Value text = value_text((uint8_t *)room, sprintf(room, "user-%d", row));

        starts[row + 1] = starts[row] + (uint32_t)text.high;
        codes[row] = row;
        expected[row] = row % 2 ? NOT_FOUND : string_pool_intern(pool, text);
    }

    const Column *column = column_pack(
        &(ColumnVectors){SHAPE_TEXT, ROWS, codes, NULL, NULL, ROWS, starts, (uint8_t *)bytes},
        memory);

    program->tables[program->table_count++] = build_string_table(pool, memory, NULL);
    for (int row = 0; row < ROWS; row++) {
        uint64_t slot = hash_text(column_entry(column, row));

        misled[row % 2] +=
            string_table_candidate(program->tables[0].data, slot, &slot) != expected[row];
    }
    assert_in_range(misled[0], 1, 100);
    assert_in_range(misled[1], 1, 100);
    program->column_count = 1;
    program->steps[program->step_count++] =
        (Step){OP_COLUMN, SHAPE_TEXT, 0, 0, NO_STEP, NO_STEP, NO_STEP, NO_TABLE};
    program->steps[program->step_count++] =
        (Step){OP_TEXT_FIND, SHAPE_WORD, 0, 0, 0, NO_STEP, NO_STEP, 0};
    program->sink =
        (Sink){.terminal = TERMINAL_ROWS, .word_count = 1, .record_words = 1, .words = {1}};

    Team *team = team_create(0, patient_leader());
    HostJob *job = host_job_create(program, (JobResources){team, memory, memory});

    host_job_run_spans(job, 0, &(Span){&(Segment){&column, ROWS}, 0, ROWS}, 1, 0);

    Partial partial = host_job_finish(job);

    assert_records_equal(&partial.records, expected, ROWS);
    team_destroy(team);
    memory_destroy(memory);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_byte_counts_at_any_alignment),
                                       cmocka_unit_test(the_length_counts),
                                       cmocka_unit_test(a_batch_finds_strings_behind_equal_tags)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
