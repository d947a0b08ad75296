/*
 * Finishes groups on the GPU. Once both arms have scanned their rows, the host's groups go up and
 * are merged into the card's, where follow-up programs run: the second level of a DISTINCT
 * aggregate, then HAVING and a top-k. Only their result comes back.
 *
 * The host keeps its groups until then, so a takeover still works if the GPU fails or lags.
 */
#ifndef EXECUTOR_FOLLOW_UP_H
#define EXECUTOR_FOLLOW_UP_H

#include "executor/execution.h"

/* What will be done with a sink's groups, for the device arm to do instead if it can. */
typedef struct FollowUp {
    const SinkState *sink;
    const Builder *totals; /* if set, the program that aggregates them again */
    bool may_drop;         /* they, or their totals, are the groups that HAVING and LIMIT get */
    SinkState *result;     /* set by the device arm if it has run `totals` */
} FollowUp;

/* One job's progress with that. */
typedef struct CardFinish CardFinish;

/* Before the job's first batch. NULL if the sink has no follow-up. */
CardFinish *card_finish_begin(Execution *execution, const SinkState *sink, DeviceJob *job);

/*
 * After the job's last batch is done. `host` is the host's finished fork of the sink, or NULL if it
 * has no rows or `host_is_working`. Returns true once the job has all its requests but the last.
 */
bool card_finish_advance(CardFinish *finish, const SinkState *host, bool host_is_working);

bool card_finish_has_all_rows(const CardFinish *finish); /* so the host's fork is to be dropped */
FollowUp *card_finish_follow_up(const CardFinish *finish);
void card_finish_report(const CardFinish *finish, DeviceReport *report);

#endif
