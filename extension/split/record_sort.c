/*
 * MSD (most significant digit first) radix sort, with insertion sort for small buckets.
 *
 * Each bucket takes its digit from the top of the range that its own keys span, so bits that do not
 * vary cost nothing. A counting-sort pass scatters a bucket from the run to a temporary copy, or
 * back, and the large buckets that result go on an explicit stack.
 */
#include "split/record_sort.h"

#include <assert.h>

#include "split/polling.h"

#define MAX_INSERTION_SORT 16
/* A bucket that exceeds the CPU cache gets a low fan-out; one that fits, about a value a record. */
#define CACHED_BUCKET_BYTES ((size_t)512 << 10)
#define UNCACHED_DIGIT_BITS 8
#define MAX_DIGIT_BITS 14
/* A smaller copy takes only milliseconds to fault in whole. */
#define MIN_PREFAULTED_BYTES ((size_t)32 << 20)

typedef struct Bucket {
    size_t first;
    size_t count;
    int word; /* the key word to sort on; all earlier words are equal */
    bool in_copy;
} Bucket;

/* A key word's digit is (word - least) >> shift, which is below `values`. */
typedef struct Digit {
    uint64_t least;
    int shift;
    size_t values;
} Digit;

typedef struct Sorter {
    RecordRun run;
    RecordRun copy;
    int width;
    int key_words;
    size_t *ends;    /* for each value of a digit */
    Bucket *buckets; /* a stack of those still to be sorted */
    size_t bucket_count;
    size_t bucket_capacity;
    const Workers *workers;
    int thread;
    size_t records_between_polls;
    Memory *memory;
    bool failed;
} Sorter;

static int bit_length(uint64_t value)
{
    return value ? 64 - __builtin_clzll(value) : 0;
}

static int64_t *bucket_words(const Sorter *sorter, Bucket bucket)
{
    return run_record(bucket.in_copy ? sorter->copy : sorter->run, bucket.first, sorter->width);
}

/*
 * Polls for a cancel in a pass over `count` records that has reached `index`. Returns where to poll
 * next, or `index` itself to end the pass.
 */
static size_t next_pause(Sorter *sorter, size_t index, size_t count)
{
    if (index < count && workers_stopping(sorter->workers, sorter->thread))
        sorter->failed = true;
    if (sorter->failed)
        return index;
    return count - index < sorter->records_between_polls ? count
                                                         : index + sorter->records_between_polls;
}

/* Finishes a bucket whose records are all near their final places, and leaves it in the run. */
static void insertion_sort(const Sorter *sorter, Bucket bucket)
{
    int width = sorter->width;
    int word = bucket.word;
    int words = sorter->key_words - word;
    int64_t *home = run_record(sorter->run, bucket.first, width);
    int64_t *spare = run_record(sorter->copy, bucket.first, width);

    if (bucket.in_copy)
        memcpy(home, spare, bucket.count * (size_t)width * sizeof *home);
    for (size_t i = 1; i < bucket.count; i++) {
        int64_t *place = home + i * (size_t)width;

        if (record_compare(place - width + word, place + word, words) <= 0)
            continue;
        record_copy(spare, place, width);
        do {
            record_copy(place, place - width, width);
            place -= width;
        } while (place > home && record_compare(place - width + word, spare + word, words) > 0);
        record_copy(place, spare, width);
    }
}

/* Finishes a bucket whose keys are all equal, which may be of any size. */
static void copy_back(Sorter *sorter, Bucket bucket)
{
    int width = sorter->width;

    for (size_t i = 0, pause; bucket.in_copy && (pause = next_pause(sorter, i, bucket.count)) > i;
         i = pause)
        memcpy(run_record(sorter->run, bucket.first + i, width),
               run_record(sorter->copy, bucket.first + i, width),
               (pause - i) * (size_t)width * sizeof(int64_t));
}

static void push(Sorter *sorter, Bucket bucket)
{
    if (sorter->bucket_count == sorter->bucket_capacity) {
        size_t capacity = 2 * sorter->bucket_capacity + MAX_INSERTION_SORT;
        Bucket *buckets = memory_grow(sorter->memory, sorter->buckets, capacity * sizeof *buckets);

        if (!buckets) {
            sorter->failed = true;
            return;
        }
        sorter->buckets = buckets;
        sorter->bucket_capacity = capacity;
    }
    sorter->buckets[sorter->bucket_count++] = bucket;
}

/* The digit has only one value if the key word is the same throughout the bucket. */
static Digit choose_digit(Sorter *sorter, Bucket bucket)
{
    size_t width = (size_t)sorter->width;
    const int64_t *words = bucket_words(sorter, bucket) + bucket.word;
    int64_t least = words[0];
    int64_t most = words[0];

    for (size_t i = 0, pause; (pause = next_pause(sorter, i, bucket.count)) > i;) {
        for (; i < pause; i++) {
            least = words[i * width] < least ? words[i * width] : least;
            most = words[i * width] > most ? words[i * width] : most;
        }
    }
    uint64_t span = (uint64_t)most - (uint64_t)least;
    int bits = bit_length(bucket.count) + 1;

    if (bucket.count * width * sizeof *words > CACHED_BUCKET_BYTES)
        bits = bits < UNCACHED_DIGIT_BITS ? bits : UNCACHED_DIGIT_BITS;
    bits = bits < MAX_DIGIT_BITS ? bits : MAX_DIGIT_BITS;
    int shift = bit_length(span) > bits ? bit_length(span) - bits : 0;

    return (Digit){(uint64_t)least, shift, (span >> shift) + 1};
}

static size_t digit_of(Digit digit, int64_t word)
{
    return ((uint64_t)word - digit.least) >> digit.shift;
}

/* Counting sort on the digit, into the other buffer. Returns the size of the largest sub-bucket. */
static size_t scatter(Sorter *sorter, Bucket bucket, Digit digit)
{
    int width = sorter->width;
    size_t *restrict ends = sorter->ends;
    RecordRun from = {bucket_words(sorter, bucket)};
    RecordRun to = {
        bucket_words(sorter, (Bucket){.first = bucket.first, .in_copy = !bucket.in_copy})};
    size_t largest = 0;

    assert(digit.values <= (size_t)1 << MAX_DIGIT_BITS);
    assert(bucket.first + bucket.count <= sorter->run.count);
    memset(ends, 0, digit.values * sizeof *ends);
    for (size_t i = 0, pause; (pause = next_pause(sorter, i, bucket.count)) > i;) {
        for (; i < pause; i++)
            ends[digit_of(digit, run_record(from, i, width)[bucket.word])]++;
    }
    for (size_t value = 0, start = 0; value < digit.values; value++) {
        size_t count = ends[value];

        largest = count > largest ? count : largest;
        ends[value] = start;
        start += count;
    }
    for (size_t i = 0, pause; (pause = next_pause(sorter, i, bucket.count)) > i;) {
        for (; i < pause; i++) {
            const int64_t *record = run_record(from, i, width);
            int64_t *place = run_record(to, ends[digit_of(digit, record[bucket.word])]++, width);

            __builtin_prefetch((char *)place + 2 * MEMORY_ALIGNMENT, 1);
            record_copy(place, record, width);
        }
    }
    return largest;
}

static void sort_bucket(Sorter *sorter, Bucket bucket)
{
    Digit digit = {.values = 1};

    while (bucket.word < sorter->key_words && (digit = choose_digit(sorter, bucket)).values == 1)
        bucket.word++;
    if (sorter->failed)
        return;
    if (digit.values == 1) {
        copy_back(sorter, bucket);
        return;
    }
    bool any_large = scatter(sorter, bucket, digit) > MAX_INSERTION_SORT;
    bool side = !bucket.in_copy;
    size_t done = 0;

    if (sorter->failed)
        return;
    /* Adjacent small sub-buckets share one insertion sort. */
    for (size_t value = 0, start = 0; any_large && value < digit.values;
         start = sorter->ends[value++]) {
        size_t count = sorter->ends[value] - start;

        if (count > MAX_INSERTION_SORT) {
            insertion_sort(sorter, (Bucket){bucket.first + done, start - done, bucket.word, side});
            push(sorter,
                 (Bucket){bucket.first + start, count, bucket.word + (digit.shift == 0), side});
            done = start + count;
        }
    }
    insertion_sort(sorter, (Bucket){bucket.first + done, bucket.count - done, bucket.word, side});
}

static bool is_sorted(Sorter *sorter)
{
    int width = sorter->width;

    for (size_t i = 1, pause; (pause = next_pause(sorter, i, sorter->run.count)) > i;) {
        for (; i < pause; i++) {
            const int64_t *record = run_record(sorter->run, i, width);

            if (record_compare(record - width, record, sorter->key_words) > 0)
                return false;
        }
    }
    return true;
}

/* Otherwise the first scatter could fault in a huge page for each digit value between two polls. */
static void prefault_copy(Sorter *sorter)
{
    for (size_t i = 0, pause; (pause = next_pause(sorter, i, sorter->run.count)) > i; i = pause)
        *run_record(sorter->copy, i, sorter->width) = 0;
}

bool record_sort(RecordRun run, int width, int key_words, const Workers *workers, int thread,
                 Memory *memory)
{
    Sorter sorter = {.run = run,
                     .width = width,
                     .key_words = key_words,
                     .workers = workers,
                     .thread = thread,
                     .records_between_polls = records_between_polls(width),
                     .memory = memory};
    int max_bits = bit_length(run.count) + 1;
    size_t bytes = run.count * (size_t)width * sizeof(int64_t);

    if (run.count < 2 || is_sorted(&sorter))
        return !sorter.failed;
    max_bits = max_bits < MAX_DIGIT_BITS ? max_bits : MAX_DIGIT_BITS;
    sorter.copy.words = memory_alloc(memory, bytes);
    sorter.ends = memory_alloc(memory, sizeof *sorter.ends << max_bits);
    sorter.failed = !sorter.copy.words || !sorter.ends;
    if (bytes >= MIN_PREFAULTED_BYTES)
        prefault_copy(&sorter);
    if (!sorter.failed)
        sort_bucket(&sorter, (Bucket){.count = run.count});
    while (!sorter.failed && sorter.bucket_count > 0)
        sort_bucket(&sorter, sorter.buckets[--sorter.bucket_count]);
    memory_free(memory, sorter.copy.words);
    memory_free(memory, sorter.ends);
    memory_free(memory, sorter.buckets);
    return !sorter.failed;
}
