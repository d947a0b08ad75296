/*
 * Compares text under a collation on any thread, by calling the C library or ICU as PostgreSQL
 * would. It only tells which values surely sort after a bound. Ties are left to PostgreSQL.
 */
#ifndef EXECUTOR_COLLATOR_H
#define EXECUTOR_COLLATOR_H

#include "program/value.h"
#include "split/memory.h"

typedef struct Collator Collator;

/* NULL unless the operator is text's own < or >. It is one block of `memory`. */
Collator *collator_create(Oid ordering, Oid collation, Value bound, Memory *memory);

/* For any thread. False if it cannot tell. */
bool is_after_bound(const Collator *collator, Value text);

#endif
