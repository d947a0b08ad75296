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
/* Decoding that takes less than this share of the backend's time is not worth overlapping with it.
 */
#define MIN_OVERLAPPED_SHARE 0.1

typedef struct MorselTask {
    Task task;
    dlist_node link;
    Feed *feed;
    Morsel *morsel;
    int64 order;  /* of the morsel's present spans, among all rows of the scan */
    bool decoded; /* if not, and not with the team, it waits for feed_resume */
    bool with_team;
    bool is_backlog; /* it was read from the heap, and has not yet been through feed_resume */
    void (*release)(Morsel *morsel); /* if it is not the source's */
    FeedTimes times;
} MorselTask;

/* Returns the seconds since `*start`, and moves that to now. */
static double lap(double *start)
{
    double before = *start;

    *start = clock_seconds();
    return *start - before;
}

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
    return feed->morsel_count == 0 && feed->unread.start == feed->unread.stop && !feed->cut_ranges;
}

static void add_times(FeedTimes *sum, FeedTimes times)
{
    if (times.pages == 0)
        return;
    sum->pages += times.pages;
    sum->backend += times.backend + times.late;
    sum->late += times.late;
    sum->decoding += times.decoding;
    sum->running += times.running;
}

static void note_cut_range(MorselTask *task)
{
    const Morsel *morsel = task->morsel;
    CutRange *cut = palloc(sizeof *cut);

    *cut = (CutRange){row_range(morsel->stop_page, morsel->stop_page + morsel->cut_pages),
                      morsel->stop_page - morsel->first_page};
    task->feed->cut_ranges = lappend(task->feed->cut_ranges, cut);
    task->times.pages = Min(task->times.pages, cut->morsel_pages);
}

static void release(MorselTask *task)
{
    Feed *feed = task->feed;
    double start = clock_seconds();

    assert(!task->with_team);
    if (task->morsel->cut_pages > 0 && feed->jobs && !feed->dropped)
        note_cut_range(task);
    feed->rows += task->morsel->rows;
    feed->pages += task->morsel->stop_page - task->morsel->first_page;
    feed->cached_pages += task->morsel->cached_pages;
    feed->listed_pages += task->morsel->listed.manifest ? task->morsel->cached_pages : 0;
    feed->morsel_count--;
    dlist_delete(&task->link);
    dlist_push_head(&feed->spare, &task->link);
    if (task->release)
        return task->release(task->morsel);
    feed->pass->source->ops->release(feed->pass->source, task->morsel);
    task->times.backend += lap(&start);
    add_times(&feed->times, task->times);
}

static void run_jobs(const Feed *feed, const Morsel *morsel, int64 order, int thread)
{
    ListCell *job;

    foreach (job, feed->jobs) {
        if (morsel->failure)
            host_job_fail(lfirst(job), morsel->failure);
        else
            host_job_run_spans(lfirst(job), thread, morsel->spans, morsel->span_count, order);
    }
}

static void run_morsel(Task *running, int thread)
{
    MorselTask *task = (MorselTask *)running;
    Source *source = task->feed->pass->source;
    double start = clock_seconds();

    task->decoded = task->decoded || source->ops->decode(source, task->morsel, thread);
    task->times.decoding += lap(&start);
    if (task->decoded)
        run_jobs(task->feed, task->morsel, task->order, thread);
    task->times.running += lap(&start);
}

typedef struct FeedThread {
    const Feed *feed;
    int thread;
} FeedThread;

static void run_part(const Morsel *part, void *context)
{
    const FeedThread *runner = context;

    run_jobs(runner->feed, part, part->first_page << INSTALLMENT_BITS, runner->thread);
}

static void run_segment(void *context, size_t index, int thread)
{
    const MorselTask *task = context;

    listed_morsel_visit(task->morsel, (uint32)index, run_part, &(FeedThread){task->feed, thread});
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
    task->is_backlog &= !task->decoded;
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
        double start = clock_seconds();

        source->ops->decode_rest(source, task->morsel);
        task->times.late += lap(&start);
        phase_enter(outer);
        task->is_backlog = task->morsel->has_more;
        task->decoded = true;
        if (feed->jobs)
            submit(task);
        return true;
    }
    return false;
}

static MorselTask *add_task(Feed *feed, Morsel *morsel)
{
    MorselTask *task = dlist_is_empty(&feed->spare)
                           ? palloc(sizeof *task)
                           : dlist_container(MorselTask, link, dlist_pop_head_node(&feed->spare));

    assert(!feed->dropped);
    *task = (MorselTask){.task = {run_morsel, retire_morsel},
                         .feed = feed,
                         .morsel = morsel,
                         .order = morsel->first_page << INSTALLMENT_BITS};
    feed->morsel_count++;
    dlist_push_tail(&feed->morsels, &task->link);
    return task;
}

void feed_read(Feed *feed)
{
    assert(row_source_len(feed->unread) > 0);

    double start = clock_seconds();
    Morsel *morsel = feed->pass->source->ops->read(feed->pass->source, feed->unread);
    MorselTask *task = add_task(feed, morsel);
    int64 pages = morsel->stop_page - morsel->first_page;

    morsel->may_cut_short = feed->cuts_slow_morsels;
    task->is_backlog = morsel->cached_pages < pages;
    task->times = (FeedTimes){task->is_backlog ? pages : 0, lap(&start)};
    feed->unread.start = morsel->stop_page;
    /* The GPU service reads a manifest's entries itself. */
    task->decoded = !feed->jobs && morsel->listed.manifest;
    if (task->decoded)
        return;
    if (!morsel->listed.manifest || pages <= MAX_TASK_PAGES)
        return submit(task);
    team_for_each(feed->pass->execution->team, morsel->listed.stop - morsel->listed.first,
                  run_segment, task);
    release(task);
}

void feed_adopt(Feed *feed, Morsel *morsel, int installment, void (*release_morsel)(Morsel *morsel))
{
    MorselTask *task = add_task(feed, morsel);

    task->order += installment;
    task->decoded = true;
    task->release = release_morsel;
    submit(task);
}

/* By Little's law, with a margin: twice as many as are decoded while the backend finishes one. */
bool feed_has_backlog(const Feed *feed, int threads, bool expects_late)
{
    const FeedTimes *times = &feed->times;
    double others = 0;
    int backlog = 0;
    dlist_iter each;

    if (times->pages > 0 ? times->late == 0 : !expects_late)
        return false;
    if (times->pages > 0)
        others = 2 * Min(times->decoding / times->late - MIN_OVERLAPPED_SHARE, threads - 1);
    dlist_foreach (each, (dlist_head *)&feed->morsels)
        backlog += dlist_container(MorselTask, link, each.cur)->is_backlog;
    return backlog >= 1 + Max(others, 0);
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
    feed->cut_ranges = NIL;
    feed->unread.start = feed->unread.stop;
    dlist_foreach_modify (each, &feed->morsels) {
        MorselTask *task = dlist_container(MorselTask, link, each.cur);

        if (!task->with_team)
            release(task);
    }
}
