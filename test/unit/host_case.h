/*
 * Random programs for the host arm, with data shaped to reach each of its methods: every width,
 * ranges that drift or hug the ends of a word, strides, NULLs, faults, short and long dictionaries.
 */
#ifndef UNIT_HOST_CASE_H
#define UNIT_HOST_CASE_H

#include "host/job.h"

#define CASE_SEGMENTS 6
#define CASE_WORD_COLUMNS 5

/* After the word columns. */
enum {
    ASCENDING_COLUMN = CASE_WORD_COLUMNS,
    DECIMAL_COLUMN,
    SHORT_TEXT_COLUMN,
    LONG_TEXT_COLUMN,
    CASE_COLUMNS
};

typedef struct HostCase {
    Program program;
    Memory *memory;
    StringPool *strings;
    uint64_t random;
    /* String numbers then appear only in words that the sink marks, as pools come and go. */
    bool may_spill;

    Segment segments[CASE_SEGMENTS];
    const Column *columns[CASE_SEGMENTS][CASE_COLUMNS];

    /* What each join's table was built from: the key, a word to skip on, a value and a state. */
    Records builds[MAX_JOINS];
} HostCase;

/* One row on its way through a program. With no segment, its columns are NULL. */
typedef struct CaseRow {
    int segment;
    uint32_t row;
    int32_t matches[MAX_JOINS];
    Value values[MAX_STEPS];
} CaseRow;

#define NO_SEGMENT (-1)

/* A case with data and an empty program. */
HostCase *host_case_create(uint64_t seed, uint32_t max_segment_rows);
void host_case_destroy(HostCase *test);
void host_case_draw_program(HostCase *test, Terminal terminal);

int64_t case_draw(HostCase *test, uint64_t bound);
Value case_text(HostCase *test, uint8_t *room, int max_pieces);
#define CASE_TEXT_ROOM 512

/* Computes the steps before `end`, a value at a time. */
void case_compute(const HostCase *test, CaseRow *row, int end);

/*
 * The partial that the program should give, but with all of a top-k's rows; groups and sorted rows
 * ascend. If `matched` is given, the rows are those of join `join` that it lacks.
 */
Partial case_expect(const HostCase *test, int join, const uint8_t *matched);

/* Sorts records on all their words. */
void case_sort(int64_t *words, size_t count, int width);

#endif
