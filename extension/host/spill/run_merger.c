/*
 * A tournament tree of losers over the runs, each of which has one segment unpacked. Replacing the
 * winner takes one comparison for each level, half as many as in a binary heap.
 */
#include "host/spill/run_merger.h"

#include "host/spill/record_buffer.h"

#define NO_RUN (-1)
/* A run's reader holds its segment both packed and as records. */
#define SEGMENTS_PER_READER 2
#define MIN_FAN_IN 8

typedef struct RunReader {
    const int64_t *record; /* NULL once the run has ended */
    size_t left;           /* in this segment, after `record` */
    SegmentRange unread;
    const PackedSegment *loaded; /* the segment before those */
    int64_t *words;
} RunReader;

struct RunMerger {
    const SegmentStore *store;
    unsigned failure;
    bool has_started;
    int count;
    int *losers; /* node n has the children 2n and 2n + 1, and run r is leaf count + r */
    int winner;
    RunReader readers[];
};

static void unload(const SegmentStore *store, RunReader *reader)
{
    if (reader->loaded)
        store_unload(store, reader->unread.start - 1, reader->loaded);
    memory_free(store->resources.budget, reader->words);
    *reader = (RunReader){.unread = reader->unread};
}

static void load_next(RunMerger *merger, RunReader *reader)
{
    const SegmentStore *store = merger->store;

    unload(store, reader);
    if (reader->unread.start == reader->unread.stop)
        return;

    const StoredSegment *segment = reader->unread.start++;

    reader->loaded = store_load(store, segment);
    reader->words = memory_alloc(store->resources.budget,
                                 segment->rows * store->layout->record_words * sizeof(int64_t));
    if (!reader->loaded || !reader->words) {
        merger->failure = FAILURE_MEMORY;
        return;
    }
    unpack_records(store->layout, reader->loaded, (RecordRun){reader->words, segment->rows}, NULL,
                   NULL);
    reader->record = reader->words;
    reader->left = segment->rows - 1;
}

static bool comes_first(const RunMerger *merger, int run, int other)
{
    const int64_t *left = merger->readers[run].record;
    const int64_t *right = merger->readers[other].record;

    return left && (!right || record_compare(left, right, merger->store->layout->key_words) < 0);
}

/* Plays the run's record up the tree. While the tree is being filled, it stops at an empty node. */
static void replay(RunMerger *merger, int run)
{
    for (int node = (merger->count + run) / 2; node > 0; node /= 2) {
        int waiting = merger->losers[node];

        if (waiting == NO_RUN) {
            merger->losers[node] = run;
            return;
        }

        bool loses = comes_first(merger, waiting, run);

        merger->losers[node] = loses ? run : waiting;
        run = loses ? waiting : run;
    }
    merger->winner = run;
}

static size_t count_runs(SegmentRange runs)
{
    size_t count = 0;

    for (; runs.start < runs.stop; take_partition(&runs))
        count++;
    return count;
}

RunMerger *run_merger_create(const SegmentStore *store, SegmentRange runs)
{
    size_t count = count_runs(runs);
    RunMerger *merger = memory_alloc_zero(
        store->resources.scratch, sizeof *merger + count * (sizeof(RunReader) + sizeof(int)));

    if (!merger)
        return NULL;
    merger->store = store;
    merger->count = (int)count;
    merger->losers = memset(merger->readers + count, NO_RUN, count * sizeof(int));
    for (int run = 0; run < merger->count; run++) {
        merger->readers[run].unread = take_partition(&runs);
        load_next(merger, &merger->readers[run]);
        replay(merger, run);
    }
    return merger;
}

void run_merger_destroy(RunMerger *merger)
{
    for (int run = 0; run < merger->count; run++)
        unload(merger->store, &merger->readers[run]);
    memory_free(merger->store->resources.scratch, merger);
}

const int64_t *run_merger_next(RunMerger *merger, TextLookup *text)
{
    if (!merger->count)
        return NULL;

    RunReader *reader = &merger->readers[merger->winner];

    if (merger->has_started) {
        if (reader->left) {
            reader->left--;
            reader->record += merger->store->layout->record_words;
        } else {
            load_next(merger, reader);
        }
        replay(merger, merger->winner);
        reader = &merger->readers[merger->winner];
    }
    merger->has_started = true;
    *text = packed_lookup(reader->loaded);
    return merger->failure ? NULL : reader->record;
}

unsigned run_merger_failure(const RunMerger *merger)
{
    return merger->failure;
}

/* One pass over all the runs. Each task merges a few of them into one. */
typedef struct MergePass {
    const SegmentStore *store;
    Team *team;
    SegmentStore merged;
    atomic_uint failure;
    SegmentRange tasks[];
} MergePass;

/* Fills the buffer with a segment's worth of records, or none at the end. */
static unsigned gather_merged(RunMerger *merger, RecordBuffer *buffer)
{
    const SegmentStore *store = merger->store;
    int width = store->layout->record_words;
    size_t capacity = store->segment_bytes / (width * sizeof(int64_t)) + 1;
    unsigned failure = buffer_reset(buffer, store);
    int64_t *words = memory_alloc(buffer->budget, capacity * width * sizeof *words);
    size_t empty_bytes = failure ? 0 : buffer_bytes(buffer);
    const int64_t *record;
    TextLookup text;

    if (failure || !words ||
        !records_append_run(&buffer->records, (RecordRun){words, 0, words}, buffer->budget))
        return FAILURE_MEMORY;
    while (buffer->rows < capacity &&
           buffer_bytes(buffer) < empty_bytes + 4 * store->segment_bytes &&
           (record = run_merger_next(merger, &text))) {
        RecordRun copy = {words + buffer->rows++ * width, 1};

        record_copy(copy.words, record, width);
        if (!renumber_strings(store->layout, copy, text, buffer->strings))
            return FAILURE_MEMORY;
    }
    buffer->records.runs[0].count = buffer->rows;
    return merger->failure;
}

static void merge_task(void *context, size_t index, int thread)
{
    MergePass *pass = context;
    SegmentRange runs = pass->tasks[index];
    RunMerger *merger = run_merger_create(pass->store, runs);
    SegmentPlace place = {store_new_partition()};
    RecordBuffer buffer = {.keeps_repeats = true};
    unsigned failure = merger ? 0 : FAILURE_MEMORY;

    while (!failure && !(failure = gather_merged(merger, &buffer)) && buffer.rows)
        failure = store_append_runs(&pass->merged, &buffer.records, pool_lookup(buffer.strings),
                                    place, (TeamThread){pass->team, thread});
    buffer_free(&buffer);
    if (merger)
        run_merger_destroy(merger);
    for (; runs.start < runs.stop; runs.start++)
        store_release(pass->store, runs.start);
    pass->failure |= failure;
}

/* Merges `fan_in` runs at a time, but only as many as it takes to be left with `wanted`. */
static unsigned merge_some_runs(SegmentStore *store, Team *team, size_t fan_in, size_t wanted)
{
    SegmentRange rest = store_range(store);
    size_t runs = count_runs(rest);
    MergePass *pass =
        memory_alloc_zero(store->resources.scratch, sizeof *pass + runs * sizeof(SegmentRange));
    size_t tasks = 0;

    if (!pass)
        return FAILURE_MEMORY;
    pass->store = store;
    pass->team = team;
    store_start(&pass->merged, store->layout, store->resources, store->segment_bytes);
    pass->merged.only_on_disk = true;
    for (; runs > wanted && rest.start < rest.stop; runs++) {
        StoredSegment *first = rest.start;

        for (size_t i = 0; i < fan_in && rest.start < rest.stop; i++, runs--)
            take_partition(&rest);
        pass->tasks[tasks++] = (SegmentRange){first, rest.start};
    }
    team_for_each(team, tasks, merge_task, pass);

    unsigned failure = pass->failure | store_move(&pass->merged, rest);

    store_clear(store);
    failure |= store_move(store, store_range(&pass->merged));
    store_sort(store);
    store_clear(&pass->merged);
    memory_free(store->resources.scratch, pass);
    return failure;
}

unsigned reduce_sorted_runs(Spill *spill, Team *team)
{
    SegmentStore *store = &spill->store;
    size_t room = memory_available(store->resources.budget);
    size_t readers = (room > spill->thread_bytes ? room : spill->thread_bytes) /
                     (SEGMENTS_PER_READER * store->segment_bytes);
    size_t each = readers / team_size(team);
    unsigned failure = 0;

    store_sort(store);
    while (!failure && count_runs(store_range(store)) > readers + MIN_FAN_IN)
        failure = merge_some_runs(store, team, each > MIN_FAN_IN ? each : MIN_FAN_IN,
                                  readers + MIN_FAN_IN);
    return failure;
}
