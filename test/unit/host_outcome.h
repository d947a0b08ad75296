/* Compares what the host made of a random case with the reference. */
#ifndef UNIT_HOST_OUTCOME_H
#define UNIT_HOST_OUTCOME_H

#include "host_case.h"
#include "split_fixture.h"

extern uint64_t current_seed;

#define check(condition)                                                                           \
    do {                                                                                           \
        if (!(condition))                                                                          \
            fail_msg("SEED=%llu: %s", (unsigned long long)current_seed, #condition);               \
    } while (0)

/* A test for one terminal. The file defines random_programs_agree. */
#define RANDOM_PROGRAMS(name, terminal)                                                            \
    {                                                                                              \
        name, random_programs_agree, NULL, NULL, &(Terminal)                                       \
        {                                                                                          \
            terminal                                                                               \
        }                                                                                          \
    }

/* What a partial holds, apart from any Memory. */
typedef struct Outcome {
    unsigned failure;
    int64_t *words; /* for free() */
    size_t count;
    size_t in_order; /* the out-of-order groups come after these */
    uint8_t matched[MAX_JOINS][256];
} Outcome;

Outcome outcome_of(const HostCase *test, Partial *partial, Memory *memory); /* frees the partial */
Outcome expected_outcome(HostCase *test, int join, const uint8_t *matched); /* see case_expect */

/* How many of these sorted records are within the sink's limit. */
size_t kept_count(const Sink *sink, const Outcome *all);
void check_records(const Sink *sink, Outcome *actual, const Outcome *expected);

#endif
