/*
 * Which rows the device arm claims. With split_exec.device_share set, all that it is given.
 * Otherwise only rows that are already in GPU memory, since the host finishes rows sooner than they
 * can be sent: at once the share that its history advises, or else in growing claims.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "port/pg_bitutils.h"

#include "executor/arms.h"

/* Constants are left out, so that a statement keeps its history whatever its parameters. */
uint64 device_history_key(const PassContext *pass)
{
    const Program *program = pass->pass.program;
    const Side *side = pass->source->side;
    uint64 key = hash_mix(side && side->relations ? linitial_oid(side->relations) : 0,
                          pg_leftmost_one_pos64(pass->source->length | 1));

    key = hash_mix(key, program->sink.terminal << 16 | program->sink.record_words);
    key = hash_mix(key, program->stage_count << 16 | list_length(pass->pass.programs));
    for (const Step *step = program->steps; step < program->steps + program->step_count; step++)
        key = hash_mix(key, (int64)step->operation << 32 | (int64)step->a << 16 | step->b);
    for (int i = 0; i < program->column_count; i++) {
        const Expr *expression = pass->pass.columns[i].expression;

        key = hash_mix(key, expression ? exprType((const Node *)expression) : 0);
    }
    return key;
}

static ListedRun run_from(const DeviceClaims *claims, int64 start, int64 stop)
{
    Source *source = claims->source;

    return source->ops->run_at ? source->ops->run_at(source, start, row_range(start, stop))
                               : (ListedRun){0};
}

void device_claims_offer(DeviceClaims *claims, DeviceJob *job)
{
    Source *source = claims->source;
    RowSource all = claims->input->claims->rows;
    int capacity = 1;
    OfferedRows *rows = palloc(capacity * sizeof *rows);

    for (int64 start = all.start; start < all.stop;) {
        ListedRun run = run_from(claims, start, all.stop);
        OfferedRows next = {run.range.manifest ? NULL : source->ops->cached_at(source, start),
                            run.range};

        if (!next.segment && !next.range.manifest)
            break;

        RowSource *pages = palloc(sizeof *pages);

        *pages = next.segment ? source->ops->claim_at(source, start) : run.pages;
        if (list_length(claims->offered) == capacity)
            rows = repalloc(rows, (capacity *= 2) * sizeof *rows);
        rows[list_length(claims->offered)] = next;
        claims->offered = lappend(claims->offered, pages);
        start = pages->stop;
    }
    device_job_offer(job, rows, list_length(claims->offered));
    pfree(rows);
}

void device_claims_note_resident(DeviceClaims *claims, int count)
{
    int64 left = count;
    ListCell *cell;

    if (count < 0 || claims->resident_stop >= 0)
        return;
    claims->resident_stop = claims->first;
    foreach (cell, claims->offered) {
        const RowSource *pages = lfirst(cell);

        if (left <= 0)
            break;
        claims->resident_stop = Min(pages->stop, pages->start + left * SEGMENT_PAGES);
        left -= (row_source_len(*pages) + SEGMENT_PAGES - 1) / SEGMENT_PAGES;
    }
}

/* Where the advised share ends, or 0 if there is none. The host always keeps some rows. */
static int64 advised_stop(const DeviceClaims *claims)
{
    int64 rows = row_source_len(claims->input->claims->rows);
    int64 last = claims->first + Min((int64)(claims->advice.share * (double)rows), rows - 1);
    int64 stop = claims->source->ops->claim_at(claims->source, last).start;

    return stop > claims->first ? stop : 0;
}

/* The offset up to which it may claim, or -1 if that waits for the service's answer. */
static int64 claim_limit(const DeviceClaims *claims)
{
    int64 back = claims->input->claims->back;

    if (!claims->input->shared)
        return back;

    int64 advised = advised_stop(claims);
    int64 resident = claims->resident_stop;

    /* Should those rows have left the card, they are sent, or taken over. */
    if (resident < 0 && advised && claims->advice.is_resident)
        resident = claims->offered ? ((RowSource *)llast(claims->offered))->stop : claims->first;
    return Min(resident, advised ? Min(advised, back) : back);
}

static int64 completed_rows(const DeviceClaims *claims, int64 batches_done)
{
    int count = (int)Min(batches_done, list_length(claims->batch_stops));

    return count > 0
               ? (int64)PointerGetDatum(list_nth(claims->batch_stops, count - 1)) - claims->first
               : 0;
}

RowSource device_claims_take(DeviceClaims *claims, int64 batches_done)
{
    Claims *range = claims->input->claims;
    int64 limit = claim_limit(claims);

    if (range->front >= limit)
        return row_range(0, 0);

    int64 least = claims->source->ops->claim_at(claims->source, range->front).stop - range->front;

    if (claims->input->shared && !advised_stop(claims))
        limit =
            Min(limit, range->front + claims_advise(range, CLAIM_FRONT,
                                                    completed_rows(claims, batches_done), least));
    if (range->front == limit)
        return row_range(0, 0);

    ListedRun run = run_from(claims, range->front, limit);

    return claims_take(range, CLAIM_FRONT, run.range.manifest ? row_source_len(run.pages) : least);
}

bool device_claims_may_grow(const DeviceClaims *claims, int64 batches_done, bool ready)
{
    const Claims *range = claims->input->claims;
    int64 limit = claim_limit(claims);

    if (range->front == range->back)
        return false;
    return limit < 0 ||
           (range->front < limit && (!ready || !claims->input->shared || advised_stop(claims) ||
                                     batches_done < list_length(claims->batch_stops)));
}
