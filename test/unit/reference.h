/* What a program means, computed a row at a time with no thought of speed. */
#ifndef UNIT_REFERENCE_H
#define UNIT_REFERENCE_H

#include "program/program.h"
#include "program/segment.h"
#include "split/records.h"

typedef struct Outcome {
    unsigned failure;  /* every fault that reaches a stage or the sink */
    RecordRun records; /* ascending by key */
    uint8_t *matched[MAX_JOINS];
} Outcome;

Outcome reference_run(const Program *program, const Span *spans, int span_count, Memory *memory);

/* The reference's number for an interned string. */
int64_t reference_string_number(Value text);
void reference_sort(RecordRun run, int width, int key_words);

#endif
