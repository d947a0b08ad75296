/*
 *   1. Splitters, from a sorted sample of the keys, divide the keys into buckets.
 *   2. The threads count each slice's records by bucket, and then scatter them to their places.
 *   3. One thread radix-sorts each bucket.
 */
#include "split/sample_sort.h"

#include <stdatomic.h>

#include "split/record_sort.h"

#define SLICE_RECORDS 16384
#define BUCKETS_PER_THREAD 4
#define MAX_BUCKETS 256
#define SAMPLES_PER_BUCKET 32

typedef struct Slice {
    RecordRun run;
    size_t places[MAX_BUCKETS]; /* first its count for each bucket, then where those records go */
} Slice;

typedef struct SampleSort {
    Workers workers;
    Memory *memory;
    int width, key_words;
    size_t buckets; /* a power of two */
    RecordRun samples, sorted;
    size_t starts[MAX_BUCKETS + 1];
    atomic_bool has_failed;
    size_t slice_count;
    Slice slices[];
} SampleSort;

static bool take_samples(SampleSort *sort, const Records *records)
{
    size_t stride = sort->sorted.count / sort->samples.count;
    size_t taken = 0;
    size_t next = 0;

    for (const RecordRun *run = records->runs; taken < sort->samples.count; run++) {
        for (; next < run->count && taken < sort->samples.count; next += stride)
            record_copy(run_record(sort->samples, taken++, sort->width),
                        run_record(*run, next, sort->width), sort->width);
        next -= run->count;
    }
    return record_sort(sort->samples, sort->width, sort->key_words, &sort->workers, 0,
                       sort->memory);
}

static size_t bucket_of(const SampleSort *sort, const int64_t *record)
{
    size_t bucket = 0;

    for (size_t step = sort->buckets / 2; step > 0; step /= 2) {
        const int64_t *splitter =
            run_record(sort->samples, (bucket + step) * SAMPLES_PER_BUCKET, sort->width);

        bucket += record_compare(record, splitter, sort->key_words) >= 0 ? step : 0;
    }
    return bucket;
}

static void count_slice(void *state, size_t index, int thread)
{
    SampleSort *sort = state;
    Slice *slice = &sort->slices[index];

    for (size_t i = 0; i < slice->run.count; i++)
        slice->places[bucket_of(sort, run_record(slice->run, i, sort->width))]++;
}

static void assign_places(SampleSort *sort)
{
    size_t place = 0;

    for (size_t bucket = 0; bucket < sort->buckets; bucket++) {
        for (Slice *slice = sort->slices; slice < sort->slices + sort->slice_count; slice++) {
            size_t count = slice->places[bucket];

            slice->places[bucket] = place;
            place += count;
        }
        sort->starts[bucket + 1] = place;
    }
}

static void scatter_slice(void *state, size_t index, int thread)
{
    SampleSort *sort = state;
    Slice *slice = &sort->slices[index];

    for (size_t i = 0; i < slice->run.count; i++) {
        const int64_t *record = run_record(slice->run, i, sort->width);

        record_copy(run_record(sort->sorted, slice->places[bucket_of(sort, record)]++, sort->width),
                    record, sort->width);
    }
}

static void sort_bucket(void *state, size_t bucket, int thread)
{
    SampleSort *sort = state;
    RecordRun run = {run_record(sort->sorted, sort->starts[bucket], sort->width),
                     sort->starts[bucket + 1] - sort->starts[bucket]};

    if (!record_sort(run, sort->width, sort->key_words, &sort->workers, thread, sort->memory))
        sort->has_failed = true;
}

static bool for_each(SampleSort *sort, size_t count, WorkItem *item)
{
    sort->workers.for_each(sort->workers.context, count, item, sort);
    return !sort->has_failed && !workers_stopping(&sort->workers, 0);
}

static SampleSort *create_sort(const Records *records, int key_words, const Workers *workers,
                               Memory *memory)
{
    size_t count = records_count(records);
    size_t record_bytes = records->width * sizeof(int64_t);
    SampleSort *sort = memory_alloc_zero(
        memory, sizeof *sort + (records->run_count + count / SLICE_RECORDS) * sizeof(Slice));

    if (!sort)
        return NULL;
    *sort = (SampleSort){*workers, memory, records->width, key_words, .buckets = 1};
    while (sort->buckets < MAX_BUCKETS &&
           sort->buckets < (size_t)BUCKETS_PER_THREAD * (workers->extra_threads + 1))
        sort->buckets *= 2;
    for (const RecordRun *run = records->runs; run < records->runs + records->run_count; run++) {
        for (size_t start = 0; start < run->count; start += SLICE_RECORDS)
            sort->slices[sort->slice_count++].run = (RecordRun){
                run_record(*run, start, sort->width),
                run->count - start < SLICE_RECORDS ? run->count - start : SLICE_RECORDS};
    }
    sort->samples.count = sort->buckets * SAMPLES_PER_BUCKET;
    sort->samples.words = memory_alloc(memory, sort->samples.count * record_bytes);
    sort->sorted.count = count;
    sort->sorted.block = sort->sorted.words = memory_alloc(memory, count * record_bytes);
    return sort;
}

static bool distribute(SampleSort *sort, const Records *records)
{
    if (!sort->samples.words || !sort->sorted.words || !take_samples(sort, records) ||
        !for_each(sort, sort->slice_count, count_slice))
        return false;
    assign_places(sort);
    return for_each(sort, sort->slice_count, scatter_slice);
}

bool sample_sort(Records *records, int key_words, const Workers *workers, Memory *memory)
{
    if (workers->extra_threads == 0 || records_count(records) < (size_t)2 * SLICE_RECORDS)
        return records_flatten(records, workers, memory) &&
               record_sort(records->runs[0], records->width, key_words, workers, 0, memory);

    SampleSort *sort = create_sort(records, key_words, workers, memory);

    if (!sort)
        return false;

    bool is_distributed = distribute(sort, records);

    records_free(records, memory);

    bool is_sorted = is_distributed && for_each(sort, sort->buckets, sort_bucket) &&
                     records_append_run(records, sort->sorted, memory);

    if (!is_sorted)
        memory_free(memory, sort->sorted.block);
    memory_free(memory, sort->samples.words);
    memory_free(memory, sort);
    return is_sorted;
}
