/*
 * Finds the rows of a segment that reach some point in a program, by running the filters and joins
 * before that point. The backend evaluates an expression for those rows only.
 */
#ifndef HOST_ROW_SELECTOR_H
#define HOST_ROW_SELECTOR_H

#include "host/job.h"

/* A point in a program. All zeros is its start, which every row reaches. */
typedef struct RowGuard {
    uint16_t stages;    /* the row has passed this many */
    bool within_join;   /* but of the last, a join, only the keys */
    bool has_condition; /* and this step is true for it, as inside an arm of a CASE */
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

/* Sets to 1 the flags of those rows in the range that get there. Returns faults, or 0. */
unsigned row_selector_run(RowSelector *selector, uint32_t start, uint32_t stop, uint8_t *flags);

#endif
