/*
 * The two arms that share a scan: the host arm on CPU threads and the device arm on the GPU. Each
 * claims ranges of the source, reads them as morsels through a feed, and ends with a partial: its
 * result for those rows, which is merged with the other's. execute_split (split/execute.h) drives
 * them.
 */
#ifndef EXECUTOR_ARMS_H
#define EXECUTOR_ARMS_H

#include "lib/ilist.h"

#include "executor/follow_up.h"
#include "executor/pipeline.h"
#include "split/execute.h"
#include "split/share_history.h"

typedef struct ScanLeader ScanLeader; /* see parallel/leader.h */

/* What the arms of one pass share. */
typedef struct PassContext {
    Execution *execution;
    Pipeline *pipeline;
    Source *source;
    Pass pass; /* with a program for each of the pipeline's sinks */
    const BuildPartition *partition;
    int tasks;            /* submitted to the team of threads and not yet retired */
    bool may_open_device; /* the device arm has yet to see whether the scan is long enough */
    ScanLeader *leader;   /* the running host arm's, or NULL */
} PassContext;

/* An arm's partial: a fork of each of the pipeline's sinks. */
typedef struct ArmPartial {
    unsigned failure;
    List *sinks;
} ArmPartial;

/* pass.c */
ArmPartial fork_sinks(const PassContext *pass);
void add_to_fork(PassContext *pass, ArmPartial *arm, int sink, Partial partial);

/* Elapsed seconds, summed over the released morsels that the cache did not serve alone. */
typedef struct FeedTimes {
    int64 pages;
    double backend;
    double late; /* the part of `backend` in feed_resume */
    double decoding;
    double running;
} FeedTimes;

/* The pages that a slow morsel gave up. */
typedef struct CutRange {
    RowSource pages;
    int64 morsel_pages; /* those that it kept */
} CutRange;

/*
 * An arm's queue of morsels: the backend reads claimed pages and the team decodes them. Other
 * threads point into it, so it must not be on the stack. Call its functions only from the backend's
 * thread.
 */
typedef struct Feed {
    PassContext *pass;
    List *jobs; /* each runs every morsel once decoded; without any, those wait for feed_take */
    RowSource unread;   /* pages that are claimed but not yet read */
    dlist_head morsels; /* in the order read */
    dlist_head spare;
    int morsel_count;
    bool dropped;
    bool cuts_slow_morsels;
    List *cut_ranges; /* an arm's: they must be claimed again */
    int64 rows, pages, cached_pages, listed_pages;
    FeedTimes times;
} Feed;

void feed_start(Feed *feed, PassContext *pass, List *jobs);
bool feed_has_room(const Feed *feed);
bool feed_is_empty(const Feed *feed);
/*
 * Reads the next morsel of `unread` and submits it to the team. A longer run of cached segments
 * than this is run at once, as a parallel loop, in which the threads take segments without the
 * backend.
 */
#define MAX_TASK_PAGES ((int64)8 * SEGMENT_PAGES)
void feed_read(Feed *feed);

/* Submits a morsel that a parallel worker has decoded. The feed releases it by that function. */
void feed_adopt(Feed *feed, Morsel *morsel, int installment,
                void (*release_morsel)(Morsel *morsel));

/*
 * Whether enough morsels are on their way to feed_resume to keep the backend busy. It then reads no
 * more pages that a parallel worker could take. Before any is timed, it goes by `expects_late`.
 */
bool feed_has_backlog(const Feed *feed, int threads, bool expects_late);

/* Decodes the columns that need the backend, for one waiting morsel. False if none may go on. */
bool feed_resume(Feed *feed);

/* The earliest morsel, if it is decoded. Once its spans are taken, it may come back with more. */
const Morsel *feed_peek(const Feed *feed);
void feed_take(Feed *feed);

/* Abandons all morsels. Those that the team still has are released as they retire. */
void feed_drop(Feed *feed);

typedef struct HostArm {
    SplitArm arm;
    ArmInput input;
    Feed feed;
    ArmPartial partial;
    ScanLeader *leader; /* NULL if it can have no parallel workers */
    double started;
} HostArm;

/* What the device may claim while the arms share the source: see device_claims.c. */
typedef struct DeviceClaims {
    Source *source;
    const ArmInput *input;
    ShareAdvice advice;
    int64 first;         /* the first offset of the arm's range */
    List *offered;       /* of RowSource: each offered segment, or run of a manifest's entries */
    int64 resident_stop; /* -1 until the service has answered the offer */
    List *batch_stops;   /* the offset after each submitted batch */
} DeviceClaims;

/* device_claims.c */
uint64 device_history_key(const PassContext *pass);
void device_claims_offer(DeviceClaims *claims, DeviceJob *job);
void device_claims_note_resident(DeviceClaims *claims, int count);
RowSource device_claims_take(DeviceClaims *claims, int64 batches_done); /* may be empty */
/* Whether a later call may take more, if the device is `ready` for rows or once it is. */
bool device_claims_may_grow(const DeviceClaims *claims, int64 batches_done, bool ready);

typedef struct DeviceArm {
    SplitArm arm;
    ArmInput input;
    Feed feed;
    ArmPartial partial;
    HostArm *host;
    DeviceClaims claims;
    const TableDigest *digests;
    CardFinish *finishes[MAX_DEVICE_JOBS]; /* NULL for a sink without a follow-up */
    bool is_finished[MAX_DEVICE_JOBS];     /* the job has been asked for its result */
    bool has_all_batches;
    /* By the clock, or 0: it has its jobs, they have scanned their rows, and the host's go up. */
    double started, scanned, merging, merged;
    const char *breakage; /* why the device failed, or NULL */
} DeviceArm;

HostArm *host_arm_create(PassContext *pass);
RowSource host_arm_claim(HostArm *host); /* empty if nothing is left */
void host_arm_end(HostArm *host);        /* call only once its tasks have retired */
DeviceArm *device_arm_create(PassContext *pass, HostArm *host);
bool device_arm_may_gain(DeviceArm *device); /* by its history; call once, before its launch */
void device_arm_end(const DeviceArm *device, const SplitExecution *split);

#endif
