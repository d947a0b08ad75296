/* A direct-mapped table: a pipeline that loses its place only has to find its share again. */
#include "split/share_history.h"

#include <math.h>

#define PLACES 256
/* The first loss may be a one-time cost, such as a copy to the card, so it skips no run. */
#define MAX_LOSSES 7
#define MIN_SECONDS 1e-6

typedef struct History {
    uint64_t pipeline;
    ShareAdvice advice;
    int losses; /* in a row */
    int runs_to_skip;
} History;

static History histories[PLACES];

ShareAdvice share_history_advise(uint64_t pipeline)
{
    History *history = &histories[pipeline % PLACES];

    if (history->pipeline != pipeline)
        return (ShareAdvice){0};
    if (history->runs_to_skip == 0)
        return history->advice;
    history->runs_to_skip--;
    return (ShareAdvice){.skips_device = true};
}

/* The host's rows must repay their merge, or the device may as well take them too. */
static double balanced_share(SplitOutcome outcome)
{
    double device = (double)outcome.device_rows / fmax(outcome.device_seconds, MIN_SECONDS);
    double host =
        (double)outcome.host_rows / fmax(outcome.host_seconds + outcome.merge_seconds, MIN_SECONDS);

    return outcome.merge_seconds * device >= (double)outcome.host_rows ? 1
                                                                       : device / (device + host);
}

void share_history_note(uint64_t pipeline, SplitOutcome outcome)
{
    History *history = &histories[pipeline % PLACES];
    double rows = (double)(outcome.device_rows + outcome.host_rows);
    bool has_lost = outcome.is_taken_over ||
                    outcome.wall_seconds * (double)outcome.host_rows > outcome.host_seconds * rows;
    int losses = history->pipeline == pipeline ? history->losses : 0;

    if (has_lost) {
        *history = (History){pipeline, .losses = losses + (losses < MAX_LOSSES - 1),
                             .runs_to_skip = (1 << losses) - 1};
        return;
    }

    double share = balanced_share(outcome);

    *history = (History){
        pipeline, {.share = share, .is_resident = share * rows <= (double)outcome.resident_rows}};
}
