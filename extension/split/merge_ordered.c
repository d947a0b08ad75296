/*
 * The merge of a sort-based (streaming) aggregation. The input was sorted on the key, so the result
 * is the concatenation of the partials' ascending runs, with any group that spans two of them
 * folded. Those runs are not copied.
 *
 * Nearly sorted input is accepted too. Where the keys descend, the last few were too high, or the
 * next few are too low, or both. The fewest groups that explain the descent are set aside as out of
 * order. At the end they are sorted, and folded into the result by binary search.
 */
#include <assert.h>

#include "split/merge_work.h"

#define RECORDS_BETWEEN_POLLS 65536
/* Fewer, because out-of-order groups are folded and moved, and may be wide. */
#define OUT_OF_ORDER_BETWEEN_POLLS 1024
#define LOOKUPS_PER_ITEM 256
/* This many binary searches are interleaved, so that their cache misses overlap. */
#define INTERLEAVED_SEARCHES 16
/* A look-up costs about as much as merging this many records. */
#define LOOKUP_COST 16

/* A place in the partials. It is at a record, or past the last partial. */
typedef struct Place {
    size_t partial;
    size_t run;
    size_t offset;
} Place;

typedef struct OrderedMerge {
    const Merge *merge;
    Place next;
    Records *kept; /* the result so far; none of its runs is empty */
    Records *out_of_order;
    size_t allowance;
    bool partials_are_sorted;
    unsigned status;
} OrderedMerge;

typedef struct Lookups {
    MergeWork work;
    const RecordRun *runs;
    size_t run_count;
    RecordRun out_of_order;
    bool *folded;
} Lookups;

static Place advanced(const Merge *merge, Place place, size_t records)
{
    place.offset += records;
    while (place.partial < merge->count) {
        const Records *partial = &merge->partials[place.partial];

        if (place.run == partial->run_count)
            place = (Place){place.partial + 1, 0, 0};
        else if (place.offset == partial->runs[place.run].count)
            place = (Place){place.partial, place.run + 1, 0};
        else
            break;
    }
    return place;
}

/* The rest of the run from `place` on; empty at the end. */
static RecordRun run_from(const Merge *merge, Place place)
{
    if (place.partial == merge->count)
        return (RecordRun){0};
    RecordRun run = merge->partials[place.partial].runs[place.run];

    return (RecordRun){run_record(run, place.offset, merge->width), run.count - place.offset};
}

static int64_t *last_of(RecordRun run, int width)
{
    return run_record(run, run.count - 1, width);
}

/* Polls for a cancel now and then, in a loop over out-of-order groups on thread 0. */
static bool should_stop_at(const Merge *merge, size_t index)
{
    return index % OUT_OF_ORDER_BETWEEN_POLLS == 0 && workers_stopping(&merge->workers, 0);
}

static void append(OrderedMerge *ordered, Records *records, RecordRun run)
{
    if (!records_append_run(records, run, ordered->merge->memory))
        ordered->status |= MERGE_OUT_OF_MEMORY;
}

static void set_aside(OrderedMerge *ordered, RecordRun run)
{
    if (run.count > ordered->allowance) {
        ordered->status |= MERGE_UNSORTED;
        return;
    }
    ordered->allowance -= run.count;
    append(ordered, ordered->out_of_order, run);
}

static void set_aside_kept(OrderedMerge *ordered, size_t count)
{
    Records *kept = ordered->kept;

    while (count > 0) {
        RecordRun *run = &kept->runs[kept->run_count - 1];
        size_t dropped = count < run->count ? count : run->count;

        run->count -= dropped;
        count -= dropped;
        set_aside(ordered, (RecordRun){run_record(*run, run->count, kept->width), dropped});
        kept->run_count -= run->count == 0;
    }
}

static void set_aside_next(OrderedMerge *ordered, size_t count)
{
    while (count > 0) {
        RecordRun run = run_from(ordered->merge, ordered->next);

        run.count = count < run.count ? count : run.count;
        count -= run.count;
        set_aside(ordered, run);
        ordered->next = advanced(ordered->merge, ordered->next, run.count);
    }
}

/*
 * Sets aside the groups that cause a descent from `high`, the last kept, to `low`, the next. It
 * looks back and ahead a record at a time, so the work is proportional to what it sets aside.
 */
static void resolve_descent(OrderedMerge *ordered, const int64_t *high, const int64_t *low)
{
    const Merge *merge = ordered->merge;
    const RecordRun *run = &ordered->kept->runs[ordered->kept->run_count - 1];
    size_t behind = run->count - 1;
    Place ahead = ordered->next;

    for (size_t count = 1; count <= ordered->allowance; count++) {
        if (should_stop_at(merge, count)) {
            ordered->status |= MERGE_STOPPED;
            return;
        }
        if (behind == 0 && run > ordered->kept->runs)
            behind = (--run)->count;
        const int64_t *earlier = behind ? run_record(*run, --behind, merge->width) : NULL;

        if (!earlier || record_compare(earlier, low, merge->key_words) <= 0) {
            set_aside_kept(ordered, count);
            return;
        }
        ahead = advanced(merge, ahead, 1);
        const int64_t *later = run_from(merge, ahead).words;

        if (!later || record_compare(high, later, merge->key_words) <= 0) {
            set_aside_next(ordered, count);
            return;
        }
        if (record_compare(earlier, later, merge->key_words) <= 0) {
            set_aside_kept(ordered, count);
            set_aside_next(ordered, count);
            return;
        }
    }
    ordered->status |= MERGE_UNSORTED;
}

static size_t ascending_count(RecordRun run, int width, int key_words)
{
    const int64_t *record = run.words;
    size_t count = 1;

    while (count < run.count && count < RECORDS_BETWEEN_POLLS &&
           record_compare(record, record + width, key_words) < 0) {
        record += width;
        count++;
    }
    return count;
}

/* Keeps the next record, and those after it while they ascend. */
static void keep_ascending_run(OrderedMerge *ordered)
{
    const Merge *merge = ordered->merge;
    size_t partial = ordered->next.partial;

    do {
        RecordRun run = run_from(merge, ordered->next);

        if (!ordered->partials_are_sorted)
            run.count = ascending_count(run, merge->width, merge->key_words);
        append(ordered, ordered->kept, run);
        ordered->next = advanced(merge, ordered->next, run.count);
    } while (ordered->partials_are_sorted && ordered->next.partial == partial);
}

static void concatenate(OrderedMerge *ordered)
{
    const Merge *merge = ordered->merge;
    const Records *kept = ordered->kept;

    ordered->next = advanced(merge, ordered->next, 0);
    while (!ordered->status && ordered->next.partial < merge->count) {
        const int64_t *next = run_from(merge, ordered->next).words;
        int64_t *last =
            kept->run_count ? last_of(kept->runs[kept->run_count - 1], merge->width) : NULL;
        int order = last ? record_compare(last, next, merge->key_words) : -1;

        if (order < 0) {
            keep_ascending_run(ordered);
        } else if (order == 0) {
            ordered->status |= merge_fold(merge, last, next);
            ordered->next = advanced(merge, ordered->next, 1);
        } else {
            resolve_descent(ordered, last, next);
        }
        if (workers_stopping(&merge->workers, 0))
            ordered->status |= MERGE_STOPPED;
    }
}

/* The last run that starts at or before `key`, or else the first. */
static RecordRun run_for(const Lookups *lookups, const int64_t *key)
{
    const RecordRun *run = lookups->runs;

    for (size_t count = lookups->run_count; count > 1; count -= count / 2) {
        if (record_compare(run[count / 2].words, key, lookups->work.merge.key_words) <= 0)
            run += count / 2;
    }
    return *run;
}

static void look_up_interleaved(Lookups *lookups, size_t first, size_t count)
{
    const Merge *merge = &lookups->work.merge;
    int width = merge->width;
    RecordRun out_of_order = {run_record(lookups->out_of_order, first, width), count};
    RecordRun searches[INTERLEAVED_SEARCHES];

    assert(count <= INTERLEAVED_SEARCHES);
    for (size_t i = 0; i < count; i++)
        searches[i] = run_for(lookups, run_record(out_of_order, i, width));
    for (bool narrowed = true; narrowed;) {
        narrowed = false;
        for (size_t i = 0; i < count; i++) {
            RecordRun *search = &searches[i];
            int64_t *middle = run_record(*search, search->count / 2, width);

            if (record_compare(middle, run_record(out_of_order, i, width), merge->key_words) <= 0)
                search->words = middle;
            search->count -= search->count / 2;
            __builtin_prefetch(run_record(*search, search->count / 2, width));
            narrowed |= search->count > 1;
        }
    }
    for (size_t i = 0; i < count; i++) {
        const int64_t *record = run_record(out_of_order, i, width);

        if (record_compare(searches[i].words, record, merge->key_words) != 0)
            continue;
        unsigned fault = merge_fold(merge, searches[i].words, record);

        lookups->folded[first + i] = true;
        if (fault)
            lookups->work.status |= fault;
    }
}

static void look_up(void *state, size_t index, int thread)
{
    Lookups *lookups = state;
    size_t stop = (index + 1) * LOOKUPS_PER_ITEM;

    stop = stop < lookups->out_of_order.count ? stop : lookups->out_of_order.count;
    for (size_t first = index * LOOKUPS_PER_ITEM; first < stop; first += INTERLEAVED_SEARCHES)
        look_up_interleaved(lookups, first,
                            stop - first < INTERLEAVED_SEARCHES ? stop - first
                                                                : INTERLEAVED_SEARCHES);
}

/*
 * Folds each out-of-order group whose key is in `kept` into it, and leaves the others. Their keys
 * must be distinct, since threads fold them in parallel.
 */
static unsigned fold_into_kept(const Merge *merge, const Records *kept, RecordRun *out_of_order)
{
    Lookups *lookups = merge_work_create(merge, sizeof *lookups);

    assert(kept->run_count > 0);
    if (!lookups)
        return MERGE_OUT_OF_MEMORY;
    lookups->runs = kept->runs;
    lookups->run_count = kept->run_count;
    lookups->out_of_order = *out_of_order;
    lookups->folded = merge_work_alloc(&lookups->work, out_of_order->count, sizeof(bool));
    if (merge_work_run(&lookups->work, out_of_order->count * LOOKUP_COST,
                       (out_of_order->count + LOOKUPS_PER_ITEM - 1) / LOOKUPS_PER_ITEM, look_up)) {
        out_of_order->count = 0;
        for (size_t i = 0; i < lookups->out_of_order.count; i++) {
            if (should_stop_at(merge, i)) {
                lookups->work.status |= MERGE_STOPPED;
                break;
            }
            if (!lookups->folded[i])
                memmove(out_of_order->words + out_of_order->count++ * merge->width,
                        run_record(*out_of_order, i, merge->width), merge->width * sizeof(int64_t));
        }
    }
    memory_free(merge->memory, lookups->folded);
    return merge_work_destroy(&lookups->work);
}

/* Leaves the out-of-order groups in one run and a block of their own: ascending, each key once. */
static unsigned sort_and_fold(const Merge *merge, Records *out_of_order)
{
    int width = merge->width;
    unsigned status = merge_sort_groups(merge, out_of_order);

    if (status)
        return status;
    RecordRun all = out_of_order->runs[0];
    RecordRun groups = {all.words, 1, all.block};

    for (size_t i = 1; i < all.count; i++) {
        const int64_t *record = run_record(all, i, width);

        if (should_stop_at(merge, i))
            return MERGE_STOPPED;
        if (record_compare(last_of(groups, width), record, merge->key_words) == 0)
            status |= merge_fold(merge, last_of(groups, width), record);
        else
            memmove(groups.words + groups.count++ * width, record, width * sizeof *record);
    }
    out_of_order->runs[0] = groups;
    return status;
}

bool merge_ordered_groups(const Merge *merge, OutOfOrderGroups *out_of_order, Records *merged,
                          SplitError *error)
{
    OutOfOrderGroups none = {0};

    out_of_order = out_of_order ? out_of_order : &none;
    out_of_order->groups.width = merge->width;
    *merged = (Records){.width = merge->width};
    OrderedMerge ordered = {merge,
                            {0},
                            merged,
                            &out_of_order->groups,
                            out_of_order->allowance,
                            out_of_order->partials_are_sorted};

    concatenate(&ordered);
    unsigned status = ordered.status;

    if (!status && records_count(&out_of_order->groups) > 0) {
        status = sort_and_fold(merge, &out_of_order->groups);
        if (!status && merged->run_count > 0)
            status = fold_into_kept(merge, merged, &out_of_order->groups.runs[0]);
    }
    if (!status)
        status = merge_keep_blocks(merge, merged);
    if (status || records_count(&out_of_order->groups) == 0)
        records_free(&out_of_order->groups, merge->memory);
    return merge_conclude(merge, status, merged, error);
}
