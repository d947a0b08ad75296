/*
 * A tournament tree of losers over the runs, each of which has one segment unpacked. Replacing the
 * winner takes one comparison for each level, half as many as in a binary heap. The nodes hold each
 * key's first word, so that most comparisons touch no record and take no branch.
 */
#include "host/spill/run_merger.h"

#include "host/spill/record_buffer.h"

#define NO_RUN (-1)

#define MIN_FAN_IN 8

typedef struct RunReader {
    const int64_t *record; /* NULL once the run has ended */
    size_t left;           /* in this segment, after `record` */
    SegmentRange unread;
    const PackedSegment *loaded; /* the segment before those */
    int64_t *words;
} RunReader;

typedef struct Player {
    int64_t first_word;
    int run;
} Player;

struct RunMerger {
    const SegmentStore *store;
    unsigned failure;
    bool has_started;
    int count;
    Player *losers; /* node n has the children 2n and 2n + 1, and run r is leaf count + r */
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

    const Sink *layout = merger->store->layout;

    if (!left || !right)
        return left;

    int order = record_compare(left, right, layout->key_words);

    return layout->descends ? order > 0 : order < 0;
}

/* Plays the run's record up the tree. While the tree is being filled, it stops at an empty node. */
static void replay(RunMerger *merger, int run)
{
    const int64_t *record = merger->readers[run].record;
    int64_t flip = merger->store->layout->descends ? -1 : 0; /* such words' complements ascend */
    Player player = {record ? record[0] ^ flip : INT64_MAX, run};

    for (int node = (merger->count + run) / 2; node > 0; node /= 2) {
        Player both[] = {player, merger->losers[node]};

        if (both[1].run == NO_RUN) {
            merger->losers[node] = player;
            return;
        }

        bool loses = both[1].first_word < player.first_word;

        if (__builtin_expect(both[1].first_word == player.first_word, 0))
            loses = comes_first(merger, both[1].run, player.run);
        merger->losers[node] = both[!loses];
        player = both[loses];
    }
    merger->winner = player.run;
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
        store->resources.scratch, sizeof *merger + count * (sizeof(RunReader) + sizeof(Player)));

    if (!merger)
        return NULL;
    merger->store = store;
    merger->count = (int)count;
    merger->losers = memset(merger->readers + count, NO_RUN, count * sizeof(Player));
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

/* Many runs outgrow the processor's caches, and this one's turn comes again only much later. */
static void prefetch_reader(const Sink *layout, const RunReader *reader)
{
    __builtin_prefetch(reader->record + 2 * (size_t)layout->record_words);
    for (int word = 0; word < layout->record_words; word++) {
        if (layout->interned[word] && reader->record[word] >= 0)
            packed_prefetch(reader->loaded, reader->record[word]);
    }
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
            prefetch_reader(merger->store->layout, reader);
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
    RecordBuffer buffer = {DEDUPLICATE_NEVER};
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

/* A run's reader holds its segment both packed and as records. This is the mean over the runs. */
static size_t reader_bytes(const SegmentStore *store)
{
    size_t total = 0;
    size_t runs = 0;

    for (SegmentRange rest = store_range(store); rest.start < rest.stop; runs++) {
        const StoredSegment *first = take_partition(&rest).start;

        total += first->size + first->rows * store->layout->record_words * sizeof(int64_t);
    }
    total = runs ? total / runs : 0;
    return total > store->segment_bytes ? total : store->segment_bytes;
}

unsigned reduce_sorted_runs(Spill *spill, Team *team)
{
    SegmentStore *store = &spill->store;
    size_t room = memory_available(store->resources.budget);
    size_t threads = team_size(team);
    unsigned failure = 0;

    store_sort(store);

    size_t wanted =
        (room > spill->thread_bytes ? room : spill->thread_bytes) / reader_bytes(store) +
        MIN_FAN_IN;

    for (size_t runs; !failure && (runs = count_runs(store_range(store))) > wanted;) {
        /* The threads share both the memory and the runs that are too many. */
        size_t fan_in = (runs - wanted < wanted ? runs - wanted : wanted) / threads + 2;

        failure = merge_some_runs(store, team, fan_in > MIN_FAN_IN ? fan_in : MIN_FAN_IN, wanted);
    }
    return failure;
}
