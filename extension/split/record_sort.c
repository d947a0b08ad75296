/*
 * A radix sort from the most significant end. Each pile of records takes its digit from the top of
 * the range that its own keys span, so bits that do not vary cost nothing. Piles move between the
 * run and a copy of it until they are small enough to finish by insertion.
 */
#include "split/record_sort.h"

#include "split/polling.h"

#define MAX_INSERTED 16
/* A pile beyond the cache is dealt to few places at once; one within it, to one a record. */
#define CACHED_PILE_BYTES ((size_t)512 << 10)
#define UNCACHED_DIGIT_BITS 8
#define MAX_DIGIT_BITS 14
/* A smaller copy takes only milliseconds to fault in whole. */
#define MIN_PREFAULTED_BYTES ((size_t)32 << 20)

typedef struct Pile {
    size_t first;
    size_t count;
    int word; /* its keys agree before this one */
    bool in_copy;
} Pile;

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
    size_t *ends; /* for each value of a digit */
    Pile *piles;  /* yet to be sorted */
    size_t pile_count;
    size_t pile_capacity;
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

static int64_t *pile_words(const Sorter *sorter, Pile pile)
{
    return run_record(pile.in_copy ? sorter->copy : sorter->run, pile.first, sorter->width);
}

/* Where a pass over `count` records that has reached `index` pauses next; `index` to stop it. */
static size_t next_pause(Sorter *sorter, size_t index, size_t count)
{
    if (index < count && workers_stopping(sorter->workers, sorter->thread))
        sorter->failed = true;
    if (sorter->failed)
        return index;
    return count - index < sorter->records_between_polls ? count
                                                         : index + sorter->records_between_polls;
}

/* Finishes a pile whose records are all near their places. */
static void insert(const Sorter *sorter, Pile pile)
{
    int width = sorter->width;
    int word = pile.word;
    int words = sorter->key_words - word;
    int64_t *home = run_record(sorter->run, pile.first, width);
    int64_t *spare = run_record(sorter->copy, pile.first, width);

    if (pile.in_copy)
        memcpy(home, spare, pile.count * (size_t)width * sizeof *home);
    for (size_t i = 1; i < pile.count; i++) {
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

/* Finishes a pile whose keys are all equal, which may be of any size. */
static void copy_back(Sorter *sorter, Pile pile)
{
    int width = sorter->width;

    for (size_t i = 0, pause; pile.in_copy && (pause = next_pause(sorter, i, pile.count)) > i;
         i = pause)
        memcpy(run_record(sorter->run, pile.first + i, width),
               run_record(sorter->copy, pile.first + i, width),
               (pause - i) * (size_t)width * sizeof(int64_t));
}

static void push(Sorter *sorter, Pile pile)
{
    if (sorter->pile_count == sorter->pile_capacity) {
        size_t capacity = 2 * sorter->pile_capacity + MAX_INSERTED;
        Pile *piles = memory_grow(sorter->memory, sorter->piles, capacity * sizeof *piles);

        if (!piles) {
            sorter->failed = true;
            return;
        }
        sorter->piles = piles;
        sorter->pile_capacity = capacity;
    }
    sorter->piles[sorter->pile_count++] = pile;
}

/* It has one value if the pile's word does not vary. */
static Digit choose_digit(Sorter *sorter, Pile pile)
{
    size_t width = (size_t)sorter->width;
    const int64_t *words = pile_words(sorter, pile) + pile.word;
    int64_t least = words[0];
    int64_t most = words[0];

    for (size_t i = 0, pause; (pause = next_pause(sorter, i, pile.count)) > i;) {
        for (; i < pause; i++) {
            least = words[i * width] < least ? words[i * width] : least;
            most = words[i * width] > most ? words[i * width] : most;
        }
    }
    uint64_t span = (uint64_t)most - (uint64_t)least;
    int bits = bit_length(pile.count) + 1;

    if (pile.count * width * sizeof *words > CACHED_PILE_BYTES)
        bits = bits < UNCACHED_DIGIT_BITS ? bits : UNCACHED_DIGIT_BITS;
    bits = bits < MAX_DIGIT_BITS ? bits : MAX_DIGIT_BITS;
    int shift = bit_length(span) > bits ? bit_length(span) - bits : 0;

    return (Digit){(uint64_t)least, shift, (span >> shift) + 1};
}

static size_t digit_of(Digit digit, int64_t word)
{
    return ((uint64_t)word - digit.least) >> digit.shift;
}

/* Moves the pile to the other side, ordered by its digit. Returns its largest part's size. */
static size_t deal(Sorter *sorter, Pile pile, Digit digit)
{
    int width = sorter->width;
    size_t *restrict ends = sorter->ends;
    RecordRun from = {pile_words(sorter, pile)};
    RecordRun to = {pile_words(sorter, (Pile){.first = pile.first, .in_copy = !pile.in_copy})};
    size_t largest = 0;

    memset(ends, 0, digit.values * sizeof *ends);
    for (size_t i = 0, pause; (pause = next_pause(sorter, i, pile.count)) > i;) {
        for (; i < pause; i++)
            ends[digit_of(digit, run_record(from, i, width)[pile.word])]++;
    }
    for (size_t value = 0, start = 0; value < digit.values; value++) {
        size_t count = ends[value];

        largest = count > largest ? count : largest;
        ends[value] = start;
        start += count;
    }
    for (size_t i = 0, pause; (pause = next_pause(sorter, i, pile.count)) > i;) {
        for (; i < pause; i++) {
            const int64_t *record = run_record(from, i, width);
            int64_t *place = run_record(to, ends[digit_of(digit, record[pile.word])]++, width);

            __builtin_prefetch((char *)place + 2 * MEMORY_ALIGNMENT, 1);
            record_copy(place, record, width);
        }
    }
    return largest;
}

static void sort_pile(Sorter *sorter, Pile pile)
{
    Digit digit = {.values = 1};

    while (pile.word < sorter->key_words && (digit = choose_digit(sorter, pile)).values == 1)
        pile.word++;
    if (sorter->failed)
        return;
    if (digit.values == 1) {
        copy_back(sorter, pile);
        return;
    }
    bool any_large = deal(sorter, pile, digit) > MAX_INSERTED;
    bool side = !pile.in_copy;
    size_t done = 0;

    if (sorter->failed)
        return;
    /* Small parts that lie side by side are finished together. */
    for (size_t value = 0, start = 0; any_large && value < digit.values;
         start = sorter->ends[value++]) {
        size_t count = sorter->ends[value] - start;

        if (count > MAX_INSERTED) {
            insert(sorter, (Pile){pile.first + done, start - done, pile.word, side});
            push(sorter, (Pile){pile.first + start, count, pile.word + (digit.shift == 0), side});
            done = start + count;
        }
    }
    insert(sorter, (Pile){pile.first + done, pile.count - done, pile.word, side});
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

/* Otherwise the first deal could fault in a huge page for each digit value between two polls. */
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
    int most_bits = bit_length(run.count) + 1;
    size_t bytes = run.count * (size_t)width * sizeof(int64_t);

    if (run.count < 2 || is_sorted(&sorter))
        return !sorter.failed;
    most_bits = most_bits < MAX_DIGIT_BITS ? most_bits : MAX_DIGIT_BITS;
    sorter.copy.words = memory_alloc(memory, bytes);
    sorter.ends = memory_alloc(memory, sizeof *sorter.ends << most_bits);
    sorter.failed = !sorter.copy.words || !sorter.ends;
    if (bytes >= MIN_PREFAULTED_BYTES)
        prefault_copy(&sorter);
    if (!sorter.failed)
        sort_pile(&sorter, (Pile){.count = run.count});
    while (!sorter.failed && sorter.pile_count > 0)
        sort_pile(&sorter, sorter.piles[--sorter.pile_count]);
    memory_free(memory, sorter.copy.words);
    memory_free(memory, sorter.ends);
    memory_free(memory, sorter.piles);
    return !sorter.failed;
}
