/* The arguments of a scalar operation: its step, its lookup table and up to three values. */
#ifndef PROGRAM_OPERANDS_H
#define PROGRAM_OPERANDS_H

#include "program/program.h"

/* An operand that the step does not have must be given with state 0. */
typedef struct Operands {
    const Step *step;
    const void *table;
    Value a, b, c;
} Operands;

BOTH_ARMS Value value_unless(bool failed, unsigned fault, int64_t word)
{
    return failed ? value_absent(fault) : value_word(word);
}

#endif
