/* The two arms as execute_split drives them, and the feed that brings each its pages. */
#ifndef EXECUTOR_ARMS_H
#define EXECUTOR_ARMS_H

#include "lib/ilist.h"

#include "executor/execution.h"
#include "split/execute.h"

/* What the arms of one pass share. */
typedef struct PassContext {
    Execution *execution;
    const Program *program;
    const Workspace *workspace;
    int tasks; /* with the team */
} PassContext;

/* Reads claimed pages as morsels and has the team decode them. Threads reach it: never on the
 * stack.
 */
typedef struct Feed {
    PassContext *pass;
    HostJob *job;       /* runs each morsel once decoded; without one, they wait for feed_take */
    RowSource unread;   /* claimed */
    dlist_head morsels; /* in the order read */
    dlist_head spare;
    int morsel_count;
    bool dropped;
    int64 rows, pages, cached_pages;
} Feed;

void feed_start(Feed *feed, PassContext *pass, HostJob *job);
bool feed_has_room(const Feed *feed);
bool feed_is_empty(const Feed *feed);
void feed_read(Feed *feed); /* the next morsel of `unread` */

/* Does the backend's part of decoding for one morsel that waits for it; false if none may go on. */
bool feed_resume(Feed *feed);

/* The earliest morsel, if it is decoded. Once its spans are taken, it may come back with more. */
const Morsel *feed_peek(const Feed *feed);
void feed_take(Feed *feed);

void feed_drop(Feed *feed);

typedef struct HostArm {
    SplitArm arm;
    ArmInput input;
    Feed feed;
    Partial partial;
} HostArm;

typedef struct DeviceArm {
    SplitArm arm;
    ArmInput input;
    Feed feed;
    Partial partial;
    int64 first_page;
    List *offered_stops; /* the page after each offered segment */
    List *batch_stops;   /* and after each submitted batch */
    bool finishing;
    const char *breakage;
} DeviceArm;

HostArm *host_arm_create(PassContext *pass);
void host_arm_end(HostArm *host); /* once the team has no task of it */
DeviceArm *device_arm_create(PassContext *pass);

#endif
