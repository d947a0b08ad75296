/*
 * Ordered groups merge without moving: the result is the partials' ascending stretches, stitched
 * together with the group on each seam folded.
 *
 * Where keys step back, the last few were too high, or the next few are too low, or both. The
 * fewest that explain it become strays, and are looked up by key at the end.
 */
#include "split/merge_work.h"

#define RECORDS_BETWEEN_POLLS 65536
/* Strays are folded and moved, and may be wide. */
#define STRAYS_BETWEEN_POLLS 1024
#define STRAYS_PER_ITEM 256
/* This many binary searches go in step, so that their cache misses overlap. */
#define SEARCHES_IN_STEP 16
/* A look-up costs about as much as merging this many records. */
#define LOOKUP_COST 16

/* A place in the partials. It is at a record, or past the last partial. */
typedef struct Place {
    size_t partial;
    size_t run;
    size_t offset;
} Place;

typedef struct Stitcher {
    const Merge *merge;
    Place next;
    Records *kept; /* no run of it is empty */
    Records *strays;
    size_t allowance;
    bool edges_only;
    unsigned status;
} Stitcher;

typedef struct Lookups {
    MergeWork work;
    const RecordRun *runs;
    size_t run_count;
    RecordRun strays;
    bool *folded;
} Lookups;

static Place moved(const Merge *merge, Place place, size_t records)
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

/* For a loop on thread 0 that is at its stray number `index`. */
static bool stops_at_stray(const Merge *merge, size_t index)
{
    return index % STRAYS_BETWEEN_POLLS == 0 && workers_stopping(&merge->workers, 0);
}

static void append(Stitcher *stitcher, Records *records, RecordRun run)
{
    if (!records_append_run(records, run, stitcher->merge->memory))
        stitcher->status |= MERGE_OUT_OF_MEMORY;
}

static void set_aside(Stitcher *stitcher, RecordRun run)
{
    if (run.count > stitcher->allowance) {
        stitcher->status |= MERGE_UNSORTED;
        return;
    }
    stitcher->allowance -= run.count;
    append(stitcher, stitcher->strays, run);
}

static void drop_kept(Stitcher *stitcher, size_t count)
{
    Records *kept = stitcher->kept;

    while (count > 0) {
        RecordRun *run = &kept->runs[kept->run_count - 1];
        size_t dropped = count < run->count ? count : run->count;

        run->count -= dropped;
        count -= dropped;
        set_aside(stitcher, (RecordRun){run_record(*run, run->count, kept->width), dropped});
        kept->run_count -= run->count == 0;
    }
}

static void drop_next(Stitcher *stitcher, size_t count)
{
    while (count > 0) {
        RecordRun run = run_from(stitcher->merge, stitcher->next);

        run.count = count < run.count ? count : run.count;
        count -= run.count;
        set_aside(stitcher, run);
        stitcher->next = moved(stitcher->merge, stitcher->next, run.count);
    }
}

/* Looks back and ahead a record at a time, so the work is no more than what it sets aside. */
static void mend_descent(Stitcher *stitcher, const int64_t *high, const int64_t *low)
{
    const Merge *merge = stitcher->merge;
    const RecordRun *run = &stitcher->kept->runs[stitcher->kept->run_count - 1];
    size_t behind = run->count - 1;
    Place ahead = stitcher->next;

    for (size_t count = 1; count <= stitcher->allowance; count++) {
        if (stops_at_stray(merge, count)) {
            stitcher->status |= MERGE_STOPPED;
            return;
        }
        if (behind == 0 && run > stitcher->kept->runs)
            behind = (--run)->count;
        const int64_t *earlier = behind ? run_record(*run, --behind, merge->width) : NULL;

        if (!earlier || record_compare(earlier, low, merge->key_words) <= 0) {
            drop_kept(stitcher, count);
            return;
        }
        ahead = moved(merge, ahead, 1);
        const int64_t *later = run_from(merge, ahead).words;

        if (!later || record_compare(high, later, merge->key_words) <= 0) {
            drop_next(stitcher, count);
            return;
        }
        if (record_compare(earlier, later, merge->key_words) <= 0) {
            drop_kept(stitcher, count);
            drop_next(stitcher, count);
            return;
        }
    }
    stitcher->status |= MERGE_UNSORTED;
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
static void keep_stretch(Stitcher *stitcher)
{
    const Merge *merge = stitcher->merge;
    size_t partial = stitcher->next.partial;

    do {
        RecordRun run = run_from(merge, stitcher->next);

        if (!stitcher->edges_only)
            run.count = ascending_count(run, merge->width, merge->key_words);
        append(stitcher, stitcher->kept, run);
        stitcher->next = moved(merge, stitcher->next, run.count);
    } while (stitcher->edges_only && stitcher->next.partial == partial);
}

static void stitch(Stitcher *stitcher)
{
    const Merge *merge = stitcher->merge;
    const Records *kept = stitcher->kept;

    stitcher->next = moved(merge, stitcher->next, 0);
    while (!stitcher->status && stitcher->next.partial < merge->count) {
        const int64_t *next = run_from(merge, stitcher->next).words;
        int64_t *last =
            kept->run_count ? last_of(kept->runs[kept->run_count - 1], merge->width) : NULL;
        int order = last ? record_compare(last, next, merge->key_words) : -1;

        if (order < 0) {
            keep_stretch(stitcher);
        } else if (order == 0) {
            stitcher->status |= merge_fold(merge, last, next);
            stitcher->next = moved(merge, stitcher->next, 1);
        } else {
            mend_descent(stitcher, last, next);
        }
        if (workers_stopping(&merge->workers, 0))
            stitcher->status |= MERGE_STOPPED;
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

static void look_up_in_step(Lookups *lookups, size_t first, size_t count)
{
    const Merge *merge = &lookups->work.merge;
    int width = merge->width;
    RecordRun strays = {run_record(lookups->strays, first, width), count};
    RecordRun searches[SEARCHES_IN_STEP];

    for (size_t i = 0; i < count; i++)
        searches[i] = run_for(lookups, run_record(strays, i, width));
    for (bool narrowed = true; narrowed;) {
        narrowed = false;
        for (size_t i = 0; i < count; i++) {
            RecordRun *search = &searches[i];
            int64_t *middle = run_record(*search, search->count / 2, width);

            if (record_compare(middle, run_record(strays, i, width), merge->key_words) <= 0)
                search->words = middle;
            search->count -= search->count / 2;
            __builtin_prefetch(run_record(*search, search->count / 2, width));
            narrowed |= search->count > 1;
        }
    }
    for (size_t i = 0; i < count; i++) {
        const int64_t *stray = run_record(strays, i, width);

        if (record_compare(searches[i].words, stray, merge->key_words) != 0)
            continue;
        unsigned fault = merge_fold(merge, searches[i].words, stray);

        lookups->folded[first + i] = true;
        if (fault)
            lookups->work.status |= fault;
    }
}

static void look_up(void *state, size_t index, int thread)
{
    Lookups *lookups = state;
    size_t stop = (index + 1) * STRAYS_PER_ITEM;

    stop = stop < lookups->strays.count ? stop : lookups->strays.count;
    for (size_t first = index * STRAYS_PER_ITEM; first < stop; first += SEARCHES_IN_STEP)
        look_up_in_step(lookups, first,
                        stop - first < SEARCHES_IN_STEP ? stop - first : SEARCHES_IN_STEP);
}

/* Folds those of `strays` whose keys were kept, and leaves the others. Each key comes once. */
static unsigned fold_into_kept(const Merge *merge, const Records *kept, RecordRun *strays)
{
    Lookups *lookups = merge_work_create(merge, sizeof *lookups);

    if (!lookups)
        return MERGE_OUT_OF_MEMORY;
    lookups->runs = kept->runs;
    lookups->run_count = kept->run_count;
    lookups->strays = *strays;
    lookups->folded = merge_work_alloc(&lookups->work, strays->count, sizeof(bool));
    if (merge_work_run(&lookups->work, strays->count * LOOKUP_COST,
                       (strays->count + STRAYS_PER_ITEM - 1) / STRAYS_PER_ITEM, look_up)) {
        strays->count = 0;
        for (size_t i = 0; i < lookups->strays.count; i++) {
            if (stops_at_stray(merge, i)) {
                lookups->work.status |= MERGE_STOPPED;
                break;
            }
            if (!lookups->folded[i])
                memmove(run_record(*strays, strays->count++, merge->width),
                        run_record(*strays, i, merge->width), merge->width * sizeof(int64_t));
        }
    }
    memory_free(merge->memory, lookups->folded);
    return merge_work_destroy(&lookups->work);
}

/* Leaves the strays in one run and a block of their own: ascending, each key once. */
static unsigned group_strays(const Merge *merge, Records *strays)
{
    int width = merge->width;
    unsigned status = merge_sort_groups(merge, strays);

    if (status)
        return status;
    RecordRun all = strays->runs[0];
    RecordRun groups = {all.words, 1, all.block};

    for (size_t i = 1; i < all.count; i++) {
        const int64_t *stray = run_record(all, i, width);

        if (stops_at_stray(merge, i))
            return MERGE_STOPPED;
        if (record_compare(last_of(groups, width), stray, merge->key_words) == 0)
            status |= merge_fold(merge, last_of(groups, width), stray);
        else
            memmove(run_record(groups, groups.count++, width), stray, width * sizeof *stray);
    }
    strays->runs[0] = groups;
    return status;
}

bool merge_ordered_groups(const Merge *merge, Strays *strays, Records *merged, SplitError *error)
{
    Strays none = {0};

    strays = strays ? strays : &none;
    strays->groups.width = merge->width;
    *merged = (Records){.width = merge->width};
    Stitcher stitcher = {
        merge, {0}, merged, &strays->groups, strays->allowance, strays->edges_only};

    stitch(&stitcher);
    unsigned status = stitcher.status;

    if (!status && records_count(&strays->groups) > 0) {
        status = group_strays(merge, &strays->groups);
        if (!status && merged->run_count > 0)
            status = fold_into_kept(merge, merged, &strays->groups.runs[0]);
    }
    if (!status)
        status = merge_keep_blocks(merge, merged);
    if (status || records_count(&strays->groups) == 0)
        records_free(&strays->groups, merge->memory);
    return merge_conclude(merge, status, merged, error);
}
