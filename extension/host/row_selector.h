/*
 * Computes a selection mask for lazy evaluation: finds the rows of a segment that reach some point
 * in a program, by running the filters and joins before that point. The backend then evaluates an
 * expression for those rows only, so that rows which the query excludes have no effects.
 */
#ifndef HOST_ROW_SELECTOR_H
#define HOST_ROW_SELECTOR_H

#include "host/job.h"

/* A point in a program. All zeros is its start, which every row reaches. */
typedef struct RowGuard {
    uint16_t stages;    /* the row has passed this many filters and joins */
    bool within_join;   /* the last is a join, of which only the keys need match */
    bool has_condition; /* `condition` is true for the row too, as inside a branch of a CASE */
    StepId condition;
} RowGuard;

typedef struct RowSelector RowSelector;

static inline bool guard_excludes_rows(RowGuard guard)
{
    return guard.stages > 0 || guard.has_condition;
}

/* Call these only on the team's leader. Returns NULL for want of memory. */
RowSelector *row_selector_create(const Program *program, JobResources resources);
void row_selector_destroy(RowSelector *selector); /* also NULL */

/* The segment needs only the columns that the program reads before the guard's point. */
void row_selector_start(RowSelector *selector, RowGuard guard, const Segment *segment);

/* Sets to 1 the flags of the rows in the range that reach the point. Returns faults, or 0. */
unsigned row_selector_run(RowSelector *selector, uint32_t start, uint32_t stop, uint8_t *flags);

#endif
