/*
 * Parallel k-way merge of sorted partials, for sorts, top-k and groups that are already sorted.
 *
 *   1. Splitters, chosen from a sorted sample of the keys, cut every partial into key ranges.
 *   2. One thread merges each range, with a tournament tree of losers (a loser tree).
 *   3. The ranges' outputs are concatenated.
 *
 * Equal keys always fall into one range, so ties and folds stay within it.
 */
#include <assert.h>

#include "split/merge_work.h"
#include "split/record_sort.h"

#define RANGES_PER_THREAD 4
#define MIN_RANGE_RECORDS 8192
#define SAMPLES_PER_RANGE 32
/* Output is allocated in blocks, since folding makes its size unknown. */
#define BLOCK_BYTES ((size_t)512 << 10)
/* The hardware prefetcher follows only a few streams, so each cursor prefetches this far ahead. */
#define BYTES_AHEAD 512

/* Where a key range starts or stops in one partial. */
typedef struct Cut {
    size_t run;
    size_t offset;
    size_t rank; /* records before it */
} Cut;

typedef struct SortedMerge {
    MergeWork work;
    int64_t flip; /* all ones for a descending order: the complements of such keys ascend */
    bool folds;
    size_t limit;
    bool keep_ties;
    size_t range_count;
    Cut *cuts; /* range_count + 1 boundaries, each with a cut for every partial */
    Records *outputs;
} SortedMerge;

typedef struct Cursor {
    const int64_t *record; /* NULL at the end */
    const RecordRun *run;
    size_t left_in_run;
    size_t left; /* in the runs after this one */
} Cursor;

/* A cursor in the loser tree, with the first word of its key, which decides most comparisons. */
typedef struct Player {
    int64_t word;
    size_t cursor;
} Player;

typedef struct LoserTree {
    Cursor *cursors;
    Player *losers; /* inner nodes in heap order, from 1; cursor i is leaf size + i */
    size_t size;
    int width;
    int key_words;
    int64_t flip;
} LoserTree;

static int compare(const int64_t *left, const int64_t *right, int key_words, int64_t flip)
{
    return flip ? record_compare(right, left, key_words) : record_compare(left, right, key_words);
}

/* Moves `cut` forward to the first record that does not come before `key`. */
static Cut seek(const SortedMerge *sorted, const Records *partial, Cut cut, const int64_t *key)
{
    int width = sorted->work.merge.width;
    int key_words = sorted->work.merge.key_words;

    for (; cut.run < partial->run_count; cut.run++, cut.offset = 0) {
        RecordRun run = partial->runs[cut.run];
        size_t low = cut.offset;
        size_t high = run.count;

        if (high && compare(run_record(run, high - 1, width), key, key_words, sorted->flip) < 0)
            low = high;
        while (low < high) {
            size_t middle = low + (high - low) / 2;

            if (compare(run_record(run, middle, width), key, key_words, sorted->flip) < 0)
                low = middle + 1;
            else
                high = middle;
        }
        cut.rank += low - cut.offset;
        cut.offset = low;
        if (low < run.count)
            break;
    }
    return cut;
}

/* Copies the key of every `stride`th record, and returns how many. */
static size_t take_samples(const Merge *merge, size_t stride, int64_t *keys)
{
    size_t count = 0;
    size_t next = stride - 1;

    for (size_t i = 0; i < merge->count; i++) {
        for (size_t r = 0; r < merge->partials[i].run_count; r++) {
            RecordRun run = merge->partials[i].runs[r];

            for (; next < run.count; next += stride)
                record_copy(keys + count++ * (size_t)merge->key_words,
                            run_record(run, next, merge->width), merge->key_words);
            next -= run.count;
        }
    }
    return count;
}

static void cut_at_splitters(SortedMerge *sorted, size_t records)
{
    const Merge *merge = &sorted->work.merge;
    size_t stride = records / (sorted->range_count * SAMPLES_PER_RANGE);
    RecordRun samples = {
        merge_work_alloc(&sorted->work, records / stride, merge->key_words * sizeof(int64_t))};

    if (!samples.words)
        return;
    samples.count = take_samples(merge, stride, samples.words);
    if (!record_sort(samples, merge->key_words, merge->key_words, &(Workers){0}, 0, merge->memory))
        sorted->work.status |= MERGE_OUT_OF_MEMORY;
    for (size_t edge = 1; edge < sorted->range_count; edge++) {
        size_t sample = samples.count * edge / sorted->range_count;
        const int64_t *key =
            run_record(samples, sorted->flip ? samples.count - sample : sample, merge->key_words);
        Cut *cuts = &sorted->cuts[edge * merge->count];

        for (size_t i = 0; i < merge->count; i++)
            cuts[i] = seek(sorted, &merge->partials[i], (cuts - merge->count)[i], key);
    }
    memory_free(merge->memory, samples.words);
}

static void cut_ranges(SortedMerge *sorted, size_t records)
{
    const Merge *merge = &sorted->work.merge;
    size_t wanted = (size_t)(merge->workers.extra_threads + 1) * RANGES_PER_THREAD;
    size_t most = records / MIN_RANGE_RECORDS;
    bool alone = !merge->workers.extra_threads || sorted->limit < MIN_RANGE_RECORDS || !most;

    sorted->range_count = alone ? 1 : wanted < most ? wanted : most;
    sorted->outputs = merge_work_alloc(&sorted->work, sorted->range_count, sizeof(Records));
    sorted->cuts =
        merge_work_alloc(&sorted->work, (sorted->range_count + 1) * merge->count, sizeof(Cut));
    if (!sorted->cuts)
        return;
    for (size_t i = 0; i < merge->count; i++)
        sorted->cuts[sorted->range_count * merge->count + i].rank =
            records_count(&merge->partials[i]);
    if (sorted->range_count > 1)
        cut_at_splitters(sorted, records);
}

static void enter_run(Cursor *cursor, size_t offset, int width)
{
    cursor->record = NULL;
    if (!cursor->left)
        return;
    for (; offset == cursor->run->count; offset = 0)
        cursor->run++;
    size_t available = cursor->run->count - offset;

    cursor->record = run_record(*cursor->run, offset, width);
    cursor->left_in_run = available < cursor->left ? available : cursor->left;
    cursor->left -= cursor->left_in_run;
}

static inline Player player_at(const LoserTree *tree, size_t cursor)
{
    const int64_t *record = tree->cursors[cursor].record;

    return (Player){record && tree->key_words ? *record ^ tree->flip : INT64_MAX, cursor};
}

static bool wins_tie(const LoserTree *tree, size_t cursor, size_t other)
{
    const int64_t *left = tree->cursors[cursor].record;
    const int64_t *right = tree->cursors[other].record;

    if (!left || !right)
        return left;
    int order = compare(left, right, tree->key_words, tree->flip);

    return order ? order < 0 : cursor < other;
}

/*
 * Plays one match: leaves the loser at the node, and returns the winner. It does not branch on the
 * outcome, which the processor could not predict.
 */
static inline Player play(const LoserTree *tree, size_t node, Player player)
{
    Player other = tree->losers[node];
    bool wins = player.word < other.word;

    if (player.word == other.word)
        wins = wins_tie(tree, player.cursor, other.cursor);
    int64_t word_change = (player.word ^ other.word) & ((int64_t)wins - 1);
    size_t cursor_change = (player.cursor ^ other.cursor) & ((size_t)wins - 1);

    tree->losers[node] = (Player){other.word ^ word_change, other.cursor ^ cursor_change};
    return (Player){player.word ^ word_change, player.cursor ^ cursor_change};
}

static Player play_first_round(const LoserTree *tree, size_t node)
{
    if (node >= tree->size)
        return player_at(tree, node - tree->size);
    tree->losers[node] = play_first_round(tree, 2 * node);
    return play(tree, node, play_first_round(tree, 2 * node + 1));
}

/* Steps past the winner's record, and returns the next winner. */
static inline size_t replay(const LoserTree *tree, size_t winner)
{
    Cursor *cursor = &tree->cursors[winner];

    cursor->record += tree->width;
    __builtin_prefetch((const char *)cursor->record + BYTES_AHEAD);
    if (--cursor->left_in_run == 0)
        enter_run(cursor, cursor->run->count, tree->width);
    Player player = player_at(tree, winner);

    for (size_t node = (tree->size + winner) / 2; node; node /= 2)
        player = play(tree, node, player);
    return player.cursor;
}

/* Returns the new block's run, or NULL after setting the status. */
static RecordRun *add_block(SortedMerge *sorted, Records *output, size_t records, int thread)
{
    const Merge *merge = &sorted->work.merge;

    if (workers_stopping(&merge->workers, thread)) {
        sorted->work.status |= MERGE_STOPPED;
        return NULL;
    }
    int64_t *words = memory_alloc(merge->memory, records * merge->width * sizeof(int64_t));

    if (words && records_append_run(output, (RecordRun){words, 0, words}, merge->memory))
        return &output->runs[output->run_count - 1];
    memory_free(merge->memory, words);
    sorted->work.status |= MERGE_OUT_OF_MEMORY;
    return NULL;
}

/* Merges one range. Of its `records`, the first `wanted` are within the limit. */
static void write_merged(SortedMerge *sorted, LoserTree tree, size_t records, size_t wanted,
                         Records *output, int thread)
{
    const Merge *merge = &sorted->work.merge;
    int width = tree.width;
    size_t block_records = BLOCK_BYTES / sizeof(int64_t) / (width ? width : 1);
    size_t winner = play_first_round(&tree, 1).cursor;
    bool folds = sorted->folds;
    RecordRun *run = NULL;
    size_t room = 0;
    int64_t *last = NULL;
    unsigned faults = 0;

    for (size_t taken = 0; taken < records; taken++, winner = replay(&tree, winner)) {
        const int64_t *record = tree.cursors[winner].record;
        bool tied =
            (folds || taken >= wanted) && last && record_compare(last, record, tree.key_words) == 0;

        if (taken >= wanted && !(tied && sorted->keep_ties))
            break;
        if (tied && folds) {
            faults |= merge_fold(merge, last, record);
            continue;
        }
        if (!room) {
            room = (taken < wanted && wanted < records ? wanted : records) - taken;
            room = room < block_records ? room : block_records;
            run = add_block(sorted, output, room, thread);
            if (!run)
                return;
        }
        last = run->words + run->count++ * width;
        record_copy(last, record, width);
        room--;
    }
    sorted->work.status |= faults;
}

static void merge_range(void *state, size_t range, int thread)
{
    SortedMerge *sorted = state;
    const Merge *merge = &sorted->work.merge;
    const Cut *from = &sorted->cuts[range * merge->count];
    const Cut *to = from + merge->count;
    LoserTree tree = {merge_work_alloc(&sorted->work, merge->count, sizeof(Cursor)),
                      merge_work_alloc(&sorted->work, merge->count, sizeof(Player)),
                      .width = merge->width, .key_words = merge->key_words, .flip = sorted->flip};
    size_t before = 0;
    size_t records = 0;

    for (size_t i = 0; tree.cursors && i < merge->count; i++) {
        assert(from[i].rank <= to[i].rank);
        before += from[i].rank;
        if (to[i].rank == from[i].rank)
            continue;
        Cursor *cursor = &tree.cursors[tree.size++];

        cursor->run = &merge->partials[i].runs[from[i].run];
        cursor->left = to[i].rank - from[i].rank;
        records += cursor->left;
        enter_run(cursor, from[i].offset, merge->width);
    }
    if (tree.losers && records && before < sorted->limit)
        write_merged(sorted, tree, records, sorted->limit - before, &sorted->outputs[range],
                     thread);
    memory_free(merge->memory, tree.cursors);
    memory_free(merge->memory, tree.losers);
}

static unsigned merge_in_order(const Merge *merge, Direction direction, bool folds, size_t limit,
                               bool keep_ties, Records *merged)
{
    SortedMerge *sorted = merge_work_create(merge, sizeof *sorted);
    size_t records = merge_record_count(merge);

    *merged = (Records){.width = merge->width};
    if (!sorted)
        return MERGE_OUT_OF_MEMORY;
    sorted->flip = direction == DIRECTION_DESCENDING ? -1 : 0;
    sorted->folds = folds;
    sorted->limit = limit;
    sorted->keep_ties = keep_ties;
    cut_ranges(sorted, records);
    merge_work_run(&sorted->work, records, sorted->range_count, merge_range);
    for (size_t range = 0; sorted->outputs && range < sorted->range_count; range++) {
        if (!records_move_runs(merged, &sorted->outputs[range], merge->memory))
            sorted->work.status |= MERGE_OUT_OF_MEMORY;
        records_free(&sorted->outputs[range], merge->memory);
    }
    memory_free(merge->memory, sorted->outputs);
    memory_free(merge->memory, sorted->cuts);
    return merge_work_destroy(&sorted->work);
}

unsigned merge_groups_k_way(const Merge *merge, Records *merged)
{
    return merge_in_order(merge, DIRECTION_ASCENDING, true, SIZE_MAX, false, merged);
}

bool merge_top_k(const Merge *merge, size_t limit, bool keep_ties, Direction direction,
                 Records *merged, SplitError *error)
{
    unsigned status = merge_in_order(merge, direction, false, limit, keep_ties, merged);

    return merge_conclude(merge, status, merged, error);
}

bool merge_sorted_runs(const Merge *merge, Direction direction, Records *merged, SplitError *error)
{
    return merge_top_k(merge, SIZE_MAX, false, direction, merged, error);
}
