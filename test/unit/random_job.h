/* Random programs with rows to run them on, for comparing an arm with reference.h. */
#ifndef UNIT_RANDOM_JOB_H
#define UNIT_RANDOM_JOB_H

#include "program/program.h"
#include "program/segment.h"
#include "split/memory.h"

typedef struct RandomJob {
    Program *program;
    Segment *segments;
    int segment_count;
    Span *spans;
    int span_count;
} RandomJob;

/* All of it lies in `memory`. A row sink's key orders its rows completely. */
RandomJob random_job(uint64_t seed, Memory *memory);

#endif
