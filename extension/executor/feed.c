/*
 * The morsel-driven scan. The backend reads a morsel, which for a heap pins its pages; a thread of
 * the team decodes it and, for the host arm, runs the program on it. Columns that need PostgreSQL,
 * to detoast or to compute them, send the morsel back to the backend in between (feed_resume).
 */
#include "postgres.h"

#include <assert.h>

#include "executor/arms.h"

/* Enough that no thread runs dry while the backend works on a morsel itself. */
#define MORSELS_PER_THREAD 2
#define SPARE_MORSELS 4
/* The low bits of `order`, which number a morsel's installments: at worst one for each row. */
#define INSTALLMENT_BITS 20

typedef struct MorselTask {
    Task task;
    dlist_node link;
    Feed *feed;
    Morsel *morsel;
    int64 order;  /* of the morsel's present spans, among all rows of the scan */
    bool decoded; /* if not, and not with the team, it waits for feed_resume */
    bool with_team;
} MorselTask;

void feed_start(Feed *feed, PassContext *pass, List *jobs)
{
    *feed = (Feed){.pass = pass, .jobs = jobs};
    dlist_init(&feed->morsels);
    dlist_init(&feed->spare);
}

bool feed_has_room(const Feed *feed)
{
    return feed->morsel_count <
           MORSELS_PER_THREAD * team_size(feed->pass->execution->team) + SPARE_MORSELS;
}

bool feed_is_empty(const Feed *feed)
{
    return feed->morsel_count == 0 && feed->unread.start == feed->unread.stop;
}

static void release(MorselTask *task)
{
    Feed *feed = task->feed;

    assert(!task->with_team);
    feed->rows += task->morsel->rows;
    feed->pages += task->morsel->stop_page - task->morsel->first_page;
    feed->cached_pages += task->morsel->cached_pages;
    feed->listed_pages += task->morsel->listed.manifest ? task->morsel->cached_pages : 0;
    feed->morsel_count--;
    dlist_delete(&task->link);
    dlist_push_head(&feed->spare, &task->link);
    feed->pass->source->ops->release(feed->pass->source, task->morsel);
}

static void run_morsel(Task *running, int thread)
{
    MorselTask *task = (MorselTask *)running;
    Source *source = task->feed->pass->source;
    const Morsel *morsel = task->morsel;
    ListCell *job;

    task->decoded = task->decoded || source->ops->decode(source, task->morsel, thread);
    foreach (job, task->decoded ? task->feed->jobs : NIL) {
        if (morsel->failure)
            host_job_fail(lfirst(job), morsel->failure);
        else
            host_job_run_spans(lfirst(job), thread, morsel->spans, morsel->span_count, task->order);
    }
}

static void submit(MorselTask *task)
{
    assert(!task->with_team);
    task->with_team = true;
    task->feed->pass->tasks++;
    team_submit(task->feed->pass->execution->team, &task->task);
}

static void move_past_spans(MorselTask *task)
{
    if (!task->morsel->has_more)
        return release(task);
    task->decoded = false;
    task->order++;
}

static void retire_morsel(Task *finished)
{
    MorselTask *task = (MorselTask *)finished;
    Feed *feed = task->feed;

    task->with_team = false;
    feed->pass->tasks--;
    if (feed->dropped)
        release(task);
    else if (task->decoded && feed->jobs)
        move_past_spans(task);
}

static MorselTask *earliest(const Feed *feed)
{
    return dlist_container(MorselTask, link, feed->morsels.head.next);
}

/* The earliest morsel may go on even when text memory is full, so that some of it gets freed. */
bool feed_resume(Feed *feed)
{
    Source *source = feed->pass->source;
    dlist_iter each;

    dlist_foreach (each, &feed->morsels) {
        MorselTask *task = dlist_container(MorselTask, link, each.cur);

        if (task != earliest(feed) && !source->ops->has_room(source))
            break;
        if (task->with_team || task->decoded)
            continue;
        Phase outer = phase_enter(PHASE_EXPRESSIONS);

        source->ops->decode_rest(source, task->morsel);
        phase_enter(outer);
        task->decoded = true;
        if (feed->jobs)
            submit(task);
        return true;
    }
    return false;
}

void feed_read(Feed *feed)
{
    MorselTask *task = dlist_is_empty(&feed->spare)
                           ? palloc(sizeof *task)
                           : dlist_container(MorselTask, link, dlist_pop_head_node(&feed->spare));

    assert(!feed->dropped && row_source_len(feed->unread) > 0);
    *task = (MorselTask){.task = {run_morsel, retire_morsel}, .feed = feed};
    task->morsel = feed->pass->source->ops->read(feed->pass->source, feed->unread);
    task->order = task->morsel->first_page << INSTALLMENT_BITS;
    feed->unread.start = task->morsel->stop_page;
    feed->morsel_count++;
    dlist_push_tail(&feed->morsels, &task->link);
    submit(task);
}

const Morsel *feed_peek(const Feed *feed)
{
    const MorselTask *task = feed->morsel_count ? earliest(feed) : NULL;

    return task && !task->with_team && task->decoded ? task->morsel : NULL;
}

void feed_take(Feed *feed)
{
    assert(feed_peek(feed));
    move_past_spans(earliest(feed));
}

void feed_drop(Feed *feed)
{
    dlist_mutable_iter each;

    feed->dropped = true;
    feed->unread.start = feed->unread.stop;
    dlist_foreach_modify (each, &feed->morsels) {
        MorselTask *task = dlist_container(MorselTask, link, each.cur);

        if (!task->with_team)
            release(task);
    }
}
