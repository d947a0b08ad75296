/*
 * Co-processing: execute_split runs one query on the GPU and the CPU at once, over disjoint rows.
 *
 *   arm       one of the two executors: the device (GPU), which takes the leading rows,
 *             or the host (CPU threads), which takes the trailing ones
 *   partial   an arm's result over its rows; a merge rule combines the partials
 *   terminal  the shape of the result: totals, keyed groups, ordered groups, top-k or sorted runs
 *
 * An arm works in the background, on threads or in another process, and one thread drives both by
 * calling `advance` in turn. That is what lets PostgreSQL's single thread feed the two of them. Any
 * callback may leave by longjmp: execute_split owns nothing that would leak.
 */
#ifndef SPLIT_EXECUTE_H
#define SPLIT_EXECUTE_H

#include "split/claims.h"
#include "split/merge_rule.h"

/* A share that is not fixed, as any negative one: the arms claim rows until they meet. */
#define SHARE_UNPINNED (-1.0)

typedef enum ArmProgress {
    ARM_BUSY,    /* did some work and has more */
    ARM_WAITING, /* has nothing for the driving thread until the environment's wait returns */
    ARM_DONE,    /* `partial` covers all that it claimed; a shared device may stop claiming early */
    ARM_BROKEN   /* the device failed, not the data: the host redoes its range */
} ArmProgress;

typedef struct ArmInput {
    const void *query;
    Claims *claims;
    ClaimEnd end;
    bool shared;                 /* the other arm takes from the same claims */
    const RowSource *build_rows; /* the joins' build sides, which every arm gets whole */
} ArmInput;

typedef struct SplitArm SplitArm;
struct SplitArm {
    int64_t row_granularity; /* a pinned boundary is a multiple of this; 0 or 1 for any */
    void (*launch)(SplitArm *arm, const ArmInput *input);
    ArmProgress (*advance)(SplitArm *arm);
    /* Cancels the arm and discards its partial. Only after `launch`, and before ARM_DONE. */
    void (*abandon)(SplitArm *arm);
    void *partial;
};

typedef struct SplitEnvironment {
    double (*now)(void *context); /* seconds */
    /* Returns when an arm may have made progress, or after `seconds`, which may be infinite. */
    void (*wait)(void *context, double seconds);
    void *context;
} SplitEnvironment;

typedef struct SplitRequest {
    const void *query;
    RowSource rows;
    double share; /* the fraction of the rows for the device, or SHARE_UNPINNED */
    const MergeRule *merge;
    SplitArm *device; /* NULL gives the host every row */
    SplitArm *host;
    SplitArm *takeover; /* a second host arm, for the range of a broken or slow device */
    const RowSource *build_rows;
    const SplitAggregate *aggregates;
    int aggregate_count;
    /* Optional work on the rows before an arm starts. It returns NULL, or a failed partial. */
    void *(*materialize)(void *context);
    SplitEnvironment environment;
} SplitRequest;

typedef enum Takeover {
    TAKEOVER_NONE,
    TAKEOVER_DEVICE_BROKEN,
    TAKEOVER_DEVICE_SLOW
} Takeover;

typedef struct SplitExecution {
    void *result;
    int64_t device_rows; /* rows that the takeover arm took over count as the host's */
    int64_t host_rows;
    double device_seconds;
    double host_seconds;
    double wall_seconds;
    double overlap_seconds;
    double materialize_seconds;
    double merge_seconds;
    int64_t device_granularity;
    Takeover takeover; /* why the takeover arm's partial replaced the device's */
} SplitExecution;

/*
 * Runs the arms and merges their partials. If either arm returns a failed partial, the other is
 * abandoned and the failed partial is the result.
 */
bool execute_split(const SplitRequest *request, SplitExecution *execution, SplitError *error);

#endif
