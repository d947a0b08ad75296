/*
 * Guided self-scheduling, weighted by speed. Each arm's speed is estimated from its progress so
 * far. Its fair share is what it would finish of the remaining rows if both kept those speeds, and
 * it claims only part of that, so claims shrink as the arms approach each other.
 */
#include "split/claims.h"

#include <assert.h>
#include <math.h>

/* The part of its fair share that an arm holds unfinished, leaving room for speeds to change. */
#define HELD_PART_OF_SHARE 0.5
/* Early speeds are noisy, so an arm holds no more than this many times what it has finished. */
#define MAX_GROWTH 4.0

Claims claims_over(RowSource rows)
{
    return (Claims){rows, rows.start, rows.stop};
}

RowSource claims_take(Claims *claims, ClaimEnd end, int64_t count)
{
    int64_t left = claims->back - claims->front;
    int64_t taken = count < 0 ? 0 : count < left ? count : left;
    int64_t first =
        (end == CLAIM_FRONT ? claims->front : claims->back - taken) - claims->rows.start;

    assert(claims->front <= claims->back);
    if (end == CLAIM_FRONT)
        claims->front += taken;
    else
        claims->back -= taken;
    return row_source_slice(claims->rows, first, first + taken);
}

int64_t claims_advise(const Claims *claims, ClaimEnd end, int64_t completed, int64_t least)
{
    int64_t left = claims->back - claims->front;
    int64_t by_front = claims->front - claims->rows.start;
    int64_t by_back = claims->rows.stop - claims->back;
    int64_t held = (end == CLAIM_FRONT ? by_front : by_back) - completed;
    int64_t by_other = end == CLAIM_FRONT ? by_back : by_front;

    if (left == 0)
        return least;
    if (completed == 0)
        return held < least ? least : 0;
    double share = (double)(left + held) * (double)completed / (double)(completed + by_other);
    int64_t wanted = (int64_t)fmin(share * HELD_PART_OF_SHARE, (double)completed * MAX_GROWTH);

    /* Only the front arm may decline: someone has to take the last rows. */
    if (end == CLAIM_FRONT && 2 * share < (double)(held + (least < left ? least : left)))
        return 0;
    if (wanted - held >= least)
        return wanted - held;
    return held < least ? least : 0;
}
