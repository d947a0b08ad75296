/*
 * A scalar value in a program: one or two 64-bit words, and a state, which is 0 for an ordinary
 * value and otherwise holds the NULL and fault bits.
 *
 * Errors are deferred. An operation that cannot give PostgreSQL's answer sets a fault in its
 * result's state, and faults propagate as NULLs do. Only a fault that reaches a stage or the sink,
 * in a row that no earlier stage has dropped, fails the partial result. So an untaken CASE branch
 * or a filtered row may be computed without harm.
 */
#ifndef PROGRAM_VALUE_H
#define PROGRAM_VALUE_H

#include "program/portable.h"

enum {
    STATE_NULL = 1,
    FAULT_ERROR = 2,    /* PostgreSQL may raise an error here */
    FAULT_NARROW = 4,   /* a retry with wider numbers could hold this */
    FAULT_UNFIT = 8,    /* the arms cannot represent this: a NaN numeric, a far-off date */
    FAULT_PENDING = 16, /* a subquery's result that has not been computed yet */
    FAULT_ANY = FAULT_ERROR | FAULT_NARROW | FAULT_UNFIT | FAULT_PENDING,
    /* Not states of a value, but further reasons for which a partial result fails. */
    FAILURE_MEMORY = 32,
    FAILURE_UNSORTED = 64
};

/* A value's physical type. */
typedef enum Shape {
    SHAPE_NONE,
    SHAPE_WORD, /* low */
    SHAPE_PAIR, /* low and high */
    SHAPE_TEXT, /* low is an address in the arm's memory, high a length in bytes */
    SHAPE_ANY   /* in signatures only: the step's own shape */
} Shape;

typedef struct Value {
    int64_t low;
    int64_t high;
    uint8_t state; /* the words mean nothing unless this is 0 */
} Value;

BOTH_ARMS Value value_make(int64_t low, int64_t high, unsigned state)
{
    Value value = {low, high, (uint8_t)state};
    return value;
}

BOTH_ARMS Value value_word(int64_t word)
{
    return value_make(word, 0, 0);
}

BOTH_ARMS Value value_absent(unsigned state)
{
    return value_make(0, 0, state);
}

BOTH_ARMS Value value_text(const uint8_t *bytes, int64_t length)
{
    return value_make((int64_t)(uintptr_t)bytes, length, 0);
}

BOTH_ARMS const uint8_t *text_bytes(Value text)
{
    return (const uint8_t *)(uintptr_t)text.low;
}

#endif
