/*
 * Dynamic load balancing between the two arms, the GPU (device) and the CPU threads (host).
 *
 * An arm claims the rows that it will process from a range. Two arms that share a range claim from
 * opposite ends until they meet. When the device's share is pinned, each arm has its own range. Not
 * thread-safe: only the thread that drives the arms uses it.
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
 * How many rows an arm that shares its range should claim now, so that both arms finish together: 0
 * while it has enough unfinished rows, else at least `least`. It has finished `completed` of the
 * rows that it claimed. The front arm also gets 0 when the other would finish all that is left
 * sooner. Once no rows are left the answer is `least`, so that claims_take tells the arm so.
 */
int64_t claims_advise(const Claims *claims, ClaimEnd end, int64_t completed, int64_t least);

#endif
