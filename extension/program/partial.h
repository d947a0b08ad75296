/*
 * A partial is the result of a program over some of the rows: those of one arm (the GPU or the
 * CPU), or of one CPU thread. Partials are merged into the final result.
 */
#ifndef PROGRAM_PARTIAL_H
#define PROGRAM_PARTIAL_H

#include "program/program.h"
#include "split/records.h"

typedef struct Partial {
    unsigned failure; /* FAULT_ and FAILURE_ bits; if any is set, ignore the other fields */
    /*
     * Groups, each key once, ascending if they are ordered groups; or rows, sorted on the sink's
     * key words and cut to its limit.
     */
    Records records;
    Records
        out_of_order; /* ordered groups: the out-of-order groups, each key once in the partial */
    /* For right and full joins: a byte for each build row, set if it matched. */
    uint8_t *matched[MAX_JOINS];
} Partial;

static inline Partial partial_empty(const Sink *sink, unsigned failure)
{
    return (Partial){failure, {.width = sink->record_words}, {.width = sink->record_words}};
}

static inline void partial_discard(Partial *partial, Memory *memory)
{
    records_free(&partial->records, memory);
    records_free(&partial->out_of_order, memory);
    for (int join = 0; join < MAX_JOINS; join++) {
        memory_free(memory, partial->matched[join]);
        partial->matched[join] = NULL;
    }
}

#endif
