/* The backend pins pages and decides visibility; the team decodes and computes. */
#include "postgres.h"

#include "executor/arms.h"

/* Enough that no thread runs dry while the backend works on a piece itself. */
#define PIECES_FOR_A_THREAD 2
#define SPARE_PIECES 4
/* A piece may come in as many steps as it has rows. */
#define STEP_BITS 20

typedef struct PieceTask {
    Task task;
    dlist_node link;
    Feed *feed;
    Piece *piece;
    int64 order;  /* of the piece's present spans, among all rows of the scan */
    bool decoded; /* if not, and not with the team, it waits for feed_resume */
    bool with_team;
} PieceTask;

void feed_start(Feed *feed, PassContext *pass, HostJob *job)
{
    *feed = (Feed){.pass = pass, .job = job};
    dlist_init(&feed->pieces);
    dlist_init(&feed->spare);
}

bool feed_has_room(const Feed *feed)
{
    return feed->piece_count <
           PIECES_FOR_A_THREAD * team_size(feed->pass->execution->team) + SPARE_PIECES;
}

bool feed_is_empty(const Feed *feed)
{
    return feed->piece_count == 0 && feed->unread.start == feed->unread.stop;
}

static void release(PieceTask *task)
{
    Feed *feed = task->feed;

    feed->rows += task->piece->rows;
    feed->pages += task->piece->stop_page - task->piece->first_page;
    feed->cached_pages += task->piece->cached_pages;
    feed->piece_count--;
    dlist_delete(&task->link);
    dlist_push_head(&feed->spare, &task->link);
    piece_release(task->piece);
}

static void run_piece(Task *running, int thread)
{
    PieceTask *task = (PieceTask *)running;
    HostJob *job = task->feed->job;
    const Piece *piece = task->piece;

    task->decoded = task->decoded || piece_decode(task->piece, thread);
    if (!task->decoded || !job)
        return;
    if (piece->failure)
        host_job_fail(job, piece->failure);
    else
        host_job_run_spans(job, thread, piece->spans, piece->span_count, task->order);
}

static void submit(PieceTask *task)
{
    task->with_team = true;
    task->feed->pass->tasks++;
    team_submit(task->feed->pass->execution->team, &task->task);
}

static void move_past_spans(PieceTask *task)
{
    if (!task->piece->has_more)
        return release(task);
    task->decoded = false;
    task->order++;
}

static void retire_piece(Task *finished)
{
    PieceTask *task = (PieceTask *)finished;
    Feed *feed = task->feed;

    task->with_team = false;
    feed->pass->tasks--;
    if (feed->dropped)
        release(task);
    else if (task->decoded && feed->job)
        move_past_spans(task);
}

static PieceTask *earliest(const Feed *feed)
{
    return dlist_container(PieceTask, link, feed->pieces.head.next);
}

/* The earliest piece may always go on, so that some piece frees its text. */
bool feed_resume(Feed *feed)
{
    dlist_iter each;

    dlist_foreach (each, &feed->pieces) {
        PieceTask *task = dlist_container(PieceTask, link, each.cur);

        if (task != earliest(feed) && !page_scan_has_room(feed->pass->execution->scan))
            break;
        if (task->with_team || task->decoded)
            continue;
        piece_decode_rest(task->piece);
        task->decoded = true;
        if (feed->job)
            submit(task);
        return true;
    }
    return false;
}

void feed_read(Feed *feed)
{
    PieceTask *task = dlist_is_empty(&feed->spare)
                          ? palloc(sizeof *task)
                          : dlist_container(PieceTask, link, dlist_pop_head_node(&feed->spare));

    *task = (PieceTask){.task = {run_piece, retire_piece}, .feed = feed};
    task->piece =
        page_scan_read(feed->pass->execution->scan, feed->unread.start, feed->unread.stop);
    task->order = task->piece->first_page << STEP_BITS;
    feed->unread.start = task->piece->stop_page;
    feed->piece_count++;
    dlist_push_tail(&feed->pieces, &task->link);
    submit(task);
}

const Piece *feed_peek(const Feed *feed)
{
    const PieceTask *task = feed->piece_count ? earliest(feed) : NULL;

    return task && !task->with_team && task->decoded ? task->piece : NULL;
}

void feed_take(Feed *feed)
{
    move_past_spans(earliest(feed));
}

void feed_drop(Feed *feed)
{
    dlist_mutable_iter each;

    feed->dropped = true;
    feed->unread.start = feed->unread.stop;
    dlist_foreach_modify (each, &feed->pieces) {
        PieceTask *task = dlist_container(PieceTask, link, each.cur);

        if (!task->with_team)
            release(task);
    }
}
