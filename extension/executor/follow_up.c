/* See follow_up.h. The service's side is cuda/service/held_groups.h. */
#include "postgres.h"

#include "executor/follow_up.h"
#include "settings.h"

/* Fewer groups are fetched sooner than a further program starts. */
#define MIN_GROUPS_ON_CARD 4096
/* The card's groups come down instead if the host has this many times as many. */
#define MAX_HOST_GROUPS_RATIO 2
#define WORDS_IN_BATCH ((size_t)1 << 17)

struct CardFinish {
    Execution *execution;
    FollowUp *follow_up;
    DeviceJob *job;
    bool has_all_rows;
    List *passes;  /* the follow-up programs */
    List *runs;    /* the host's groups that are in memory, cut into batches */
    RecordSet set; /* and those that it has spilled */
    int64 batches_sent;
};

CardFinish *card_finish_begin(Execution *execution, const SinkState *sink, DeviceJob *job)
{
    ListCell *cell;

    foreach (cell, execution->follow_ups) {
        if (((FollowUp *)lfirst(cell))->sink != sink)
            continue;

        CardFinish *finish = palloc(sizeof *finish);

        *finish = (CardFinish){execution, lfirst(cell), job};
        device_job_hold_groups(job);
        return finish;
    }
    return NULL;
}

/* False if the program has a column that only the backend can make. */
static bool add_pass(CardFinish *finish, const Builder *builder)
{
    Pass *pass = palloc(sizeof *pass);

    *pass = builder_finish(builder);
    for (int i = 0; i < pass->program->column_count; i++) {
        if (pass->columns[i].expression)
            return false;
    }
    load_tables(finish->execution, pass);
    /* The kernels have no sink for plain rows, but a sort without a key is the same. */
    if (pass->program->sink.terminal == TERMINAL_ROWS)
        pass->program->sink.terminal = TERMINAL_SORTED_RUNS;
    finish->passes = lappend(finish->passes, pass);
    return true;
}

static bool compile_passes(CardFinish *finish)
{
    Execution *execution = finish->execution;
    const FollowUp *follow_up = finish->follow_up;
    MemoryContext caller = MemoryContextSwitchTo(execution->context);
    const Builder *prefilter = NULL;

    if ((!follow_up->totals || add_pass(finish, follow_up->totals)) && follow_up->may_drop)
        prefilter = compile_prefilter(execution->query);
    if (prefilter)
        add_pass(finish, prefilter);
    MemoryContextSwitchTo(caller);
    return finish->passes != NIL;
}

static size_t list_runs(CardFinish *finish, const Records *records)
{
    size_t most = WORDS_IN_BATCH / Max(records->width, 1);

    for (size_t i = 0; i < records->run_count; i++) {
        EACH_BLOCK (start, count, records->runs[i].count, most, NULL) {
            RecordRun *run = palloc(sizeof *run);

            *run = (RecordRun){run_record(records->runs[i], start, records->width), count};
            finish->runs = lappend(finish->runs, run);
        }
    }
    return records_count(records);
}

/* Returns their number. A key may recur among those that were spilled. */
static size_t list_host_groups(CardFinish *finish, const SinkState *host)
{
    SegmentRange stored = store_range(&host->spill.store);
    size_t count = range_rows(stored);

    finish->set = record_set_of_range(&host->spill.store, stored);
    for (size_t i = 0; i < host->partial_count; i++) {
        count += list_runs(finish, &host->partials[i].records);
        count += list_runs(finish, &host->partials[i].out_of_order);
    }
    return count;
}

static void send_batch(CardFinish *finish, const SinkState *host)
{
    int64 number = finish->batches_sent++ - list_length(finish->runs);
    OpenSegment segment;

    if (number < 0)
        return device_job_add_records(
            finish->job, *(RecordRun *)list_nth(finish->runs, (int)finish->batches_sent - 1),
            pool_lookup(host->strings));
    if (!segment_open(&segment, &finish->set, number) || !segment_records(&segment))
        raise_lack_of_memory(finish->execution);
    device_job_add_records(finish->job, segment.run, segment.text);
    segment_close(&segment);
}

static void send_pass(DeviceJob *job, const Pass *pass)
{
    WireFollowUp wire = {.picks = !terminal_has_groups(pass->program->sink.terminal)};

    for (int i = 0; i < pass->program->column_count; i++)
        wire.words[i] =
            pass->columns[i].encoding == ENCODING_POSITION ? -1 : pass->columns[i].record_word;
    device_job_follow_up(job, pass->program, &wire);
}

bool card_finish_advance(CardFinish *finish, const SinkState *host, bool host_is_working)
{
    size_t groups = device_job_groups(finish->job);
    ListCell *pass;

    if (!finish->has_all_rows) {
        if (groups < (split_settings.force ? 1 : MIN_GROUPS_ON_CARD))
            return true;
        if (host_is_working)
            return false;
        if ((host && list_host_groups(finish, host) > MAX_HOST_GROUPS_RATIO * groups) ||
            !compile_passes(finish))
            return true;
        finish->has_all_rows = true;
    }
    while (host && finish->batches_sent <
                       list_length(finish->runs) + row_source_len(finish->set.segments)) {
        if (!device_job_has_room(finish->job))
            return false;
        serve_threads();
        send_batch(finish, host);
    }
    foreach (pass, finish->passes)
        send_pass(finish->job, lfirst(pass));
    return true;
}

bool card_finish_has_all_rows(const CardFinish *finish)
{
    return finish && finish->has_all_rows;
}

FollowUp *card_finish_follow_up(const CardFinish *finish)
{
    return finish->follow_up;
}

void card_finish_report(const CardFinish *finish, DeviceReport *report)
{
    for (uint64 i = 0;
         i < device_job_summary(finish->job).follow_ups && (int)i < list_length(finish->passes);
         i++) {
        const Program *program = ((const Pass *)list_nth(finish->passes, (int)i))->program;
        bool ranks = program->sink.terminal == TERMINAL_TOP_K;

        if (terminal_has_groups(program->sink.terminal)) {
            report->ran_distinct = true;
        } else {
            report->ran_having |= program->stage_count > ranks;
            report->ran_top_k |= ranks;
        }
    }
}
