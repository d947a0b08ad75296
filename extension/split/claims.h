/*
 * The claim source from which arms pull their rows.
 *
 * Two arms that share one take from opposite ends until they meet. Under a pinned share each has
 * one to itself. Only the thread that drives the arms uses it.
 */
#ifndef SPLIT_CLAIMS_H
#define SPLIT_CLAIMS_H

#include "split/row_source.h"

typedef enum ClaimEnd {
    CLAIM_FRONT,
    CLAIM_BACK
} ClaimEnd;

typedef struct Claims {
    RowSource rows;
    int64_t front; /* offsets from front up to back are unclaimed */
    int64_t back;
} Claims;

Claims claims_over(RowSource rows);

/* Takes up to `count` rows; an empty source means that none are left. */
RowSource claims_take(Claims *claims, ClaimEnd end, int64_t count);

/*
 * How many rows an arm that shares its claim source should take now, so that both arms end
 * together: 0 while it has enough in hand, else at least `least`. It has finished `completed` of
 * the rows that it claimed. The front arm also gets 0 when the other would finish all that is left
 * sooner. Once no rows are left the answer is `least`, so that claims_take tells the arm so.
 */
int64_t claims_advise(const Claims *claims, ClaimEnd end, int64_t completed, int64_t least);

#endif
