/*
 * What this connection has learned of each pipeline's split between the arms.
 *
 * A GPU may finish a table in less time than a few round trips take, so it cannot find its share by
 * small claims in every run. It claims at once the share at which the arms would last have finished
 * together. A pipeline that the GPU keeps slowing down runs without it, with exponential back-off.
 */
#ifndef SPLIT_SHARE_HISTORY_H
#define SPLIT_SHARE_HISTORY_H

#include <stdbool.h>
#include <stdint.h>

typedef struct ShareAdvice {
    bool skips_device;
    double share;     /* 0 if it is not known */
    bool is_resident; /* that share of the rows was in the GPU's memory */
} ShareAdvice;

typedef struct SplitOutcome {
    bool is_taken_over;
    int64_t device_rows, host_rows, resident_rows;
    double device_seconds, host_seconds; /* of each arm's scan */
    double merge_seconds;                /* which one arm alone would not have needed */
    double wall_seconds;
} SplitOutcome;

/* Call once for each run: it counts down the runs that are to skip the device. */
ShareAdvice share_history_advise(uint64_t pipeline);

/* For a run in which the device claimed rows. */
void share_history_note(uint64_t pipeline, SplitOutcome outcome);

#endif
