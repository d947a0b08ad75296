/*
 * A concurrent hash table with linear probing, sharded by the hash's top bits, and a paged
 * directory from numbers back to strings. Threads mostly ask for the same few strings, so look-ups
 * are lock-free: entries never move, and an outgrown index stays readable. Inserts lock one shard.
 */
#include "host/string_pool.h"

#include <assert.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "program/tables.h"
#include "split/polling.h"

#define SHARD_BITS 5
#define SHARD_COUNT (1 << SHARD_BITS)
#define NO_NUMBER (-1)
#define MAX_AT_ONCE 1024
/* Each step of a look-up is done for this many strings, so that their cache misses overlap. */
#define OVERLAPPED 64
#define FIRST_SLOT_BITS 4
#define FIRST_CHUNK_BYTES 256
#define LARGEST_CHUNK_BYTES ((size_t)256 * 1024)

/*
 * Adaptive deduplication: once the index has outgrown the nearest caches, a sample of look-ups with
 * hardly a hit lets many strings pass without one. The next sample then decides anew.
 */
#define MIN_STRINGS_TO_SKIP 16384
#define SAMPLE_LOOKUPS 2048
#define LOOKUPS_PER_HIT 32
#define MAX_SKIPPED ((int64_t)31 * SAMPLE_LOOKUPS)

/* Page p of the directory has 2^(p + FIRST_PAGE_BITS) numbers. */
#define FIRST_PAGE_BITS 8
#define PAGE_COUNT 40

/*
 * A slot is 0 if it is empty, and otherwise:
 *
 *   | low 32 bits of the string's hash (the tag) | its number plus one |
 *
 * The tag's leading bits pick the slot, so the index grows without reading a string. Until the
 * string has a number, the low half is PENDING and its place among those being added.
 */
#define TAG_SHIFT 32
#define PENDING ((uint32_t)1 << 31)

typedef struct Entry {
    uint32_t length;
    uint8_t bytes[];
} Entry;

typedef struct Index {
    int slot_bits;
    _Atomic uint64_t slots[];
} Index;

typedef struct Shard {
    _Alignas(MEMORY_ALIGNMENT) pthread_mutex_t lock; /* for adding */
    size_t count;
    uint8_t *room;
    size_t room_bytes;
    size_t chunk_bytes;
} Shard;

struct StringPool {
    Index *_Atomic indexes[SHARD_COUNT];
    const Entry **_Atomic pages[PAGE_COUNT];
    Memory *memory;
    Deduplication deduplication;
    Shard shards[SHARD_COUNT];
    _Atomic int64_t count;
    _Atomic int64_t skip_until; /* the count up to which strings are only copied */
    _Atomic int64_t sample_lookups;
    _Atomic int64_t sample_hits;
};

StringPool *string_pool_create(Memory *memory)
{
    StringPool *pool = memory_alloc_zero(memory, sizeof *pool);

    if (!pool)
        return NULL;
    pool->memory = memory;
    for (int i = 0; i < SHARD_COUNT; i++)
        pthread_mutex_init(&pool->shards[i].lock, NULL);
    return pool;
}

StringPool *string_pool_create_for(Memory *memory, Deduplication deduplication)
{
    StringPool *pool = string_pool_create(memory);

    if (pool) {
        pool->deduplication = deduplication;
        pool->skip_until = deduplication == DEDUPLICATE_NEVER ? INT64_MAX : 0;
    }
    return pool;
}

static int page_of(int64_t number)
{
    return 63 - __builtin_clzll((number >> FIRST_PAGE_BITS) + 1);
}

static const Entry **directory_place(const StringPool *pool, int64_t number)
{
    int page = page_of(number);

    return pool->pages[page] + (number - ((((int64_t)1 << page) - 1) << FIRST_PAGE_BITS));
}

static bool make_page(StringPool *pool, int page)
{
    if (pool->pages[page])
        return true;

    const Entry **none = NULL;
    const Entry **fresh = memory_alloc(pool->memory, sizeof *fresh << (page + FIRST_PAGE_BITS));

    if (fresh && !atomic_compare_exchange_strong(&pool->pages[page], &none, fresh))
        memory_free(pool->memory, fresh);
    return pool->pages[page] != NULL;
}

/*
 * Returns the first entry's number, or NO_NUMBER. Numbers are claimed only once their directory
 * pages exist, so that a failure leaves no gap.
 */
static int64_t number_entries(StringPool *pool, const Entry *const *entries, int count)
{
    int64_t first = pool->count;

    do {
        if (first + count >= INT32_MAX)
            return NO_NUMBER;
        for (int page = page_of(first); page <= page_of(first + count - 1); page++) {
            if (!make_page(pool, page))
                return NO_NUMBER;
        }
    } while (!atomic_compare_exchange_weak(&pool->count, &first, first + count));
    for (int i = 0; i < count; i++)
        *directory_place(pool, first + i) = entries[i];
    return first;
}

static const Entry *copy_text(Shard *shard, Value text, Memory *memory)
{
    size_t size = (sizeof(Entry) + text.high + sizeof(Entry) - 1) & -sizeof(Entry);

    if (size > shard->room_bytes) {
        if (shard->chunk_bytes < LARGEST_CHUNK_BYTES)
            shard->chunk_bytes = shard->chunk_bytes ? 2 * shard->chunk_bytes : FIRST_CHUNK_BYTES;

        size_t bytes = size > shard->chunk_bytes ? size : shard->chunk_bytes;
        uint8_t *chunk = memory_alloc(memory, bytes);

        if (!chunk)
            return NULL;
        shard->room = chunk;
        shard->room_bytes = bytes;
    }

    Entry *entry = (Entry *)shard->room;

    shard->room += size;
    shard->room_bytes -= size;
    entry->length = (uint32_t)text.high;
    if (text.high)
        memcpy(entry->bytes, text_bytes(text), text.high);
    return entry;
}

static Value entry_text(const Entry *entry)
{
    return value_text(entry->bytes, entry->length);
}

static size_t home_slot(const Index *index, uint32_t tag)
{
    return tag >> (TAG_SHIFT - index->slot_bits);
}

static size_t next_slot(const Index *index, size_t slot)
{
    return (slot + 1) & (((size_t)1 << index->slot_bits) - 1);
}

static uint64_t load_slot(const Index *index, size_t slot)
{
    return atomic_load_explicit(&index->slots[slot], memory_order_acquire);
}

static void store_slot(Index *index, size_t slot, uint32_t tag, uint32_t low)
{
    atomic_store_explicit(&index->slots[slot], (uint64_t)tag << TAG_SHIFT | low,
                          memory_order_release);
}

/* The shard's index, at most 5/8 full with `count` strings. NULL for want of memory. */
static Index *index_for(StringPool *pool, size_t shard, size_t count)
{
    Index *old = pool->indexes[shard];
    int bits = old ? old->slot_bits : FIRST_SLOT_BITS;

    while (count > ((size_t)5 << bits) / 8)
        bits++;
    if (old && bits == old->slot_bits)
        return old;
    /* Rehashing costs more than a sparse index, so with memory to spare it skips a size. */
    if ((sizeof(uint64_t) * SHARD_COUNT << bits) < memory_available(pool->memory) / 8 && old)
        bits++;

    Index *index = memory_alloc_zero(pool->memory, sizeof *index + (sizeof *index->slots << bits));

    if (!index)
        return NULL;
    index->slot_bits = bits;
    for (size_t at = 0; old && at < (size_t)1 << old->slot_bits; at++) {
        uint64_t slot = load_slot(old, at);
        size_t place = home_slot(index, slot >> TAG_SHIFT);

        while (slot && load_slot(index, place))
            place = next_slot(index, place);
        if (slot)
            store_slot(index, place, slot >> TAG_SHIFT, (uint32_t)slot);
    }
    pool->indexes[shard] = index;
    return index;
}

typedef struct TextBatch {
    const Value *texts;
    int64_t *numbers;
    uint64_t hashes[MAX_AT_ONCE];
    /* For each shard, a linked list of the texts that it lacks. A link is an index plus one. */
    uint16_t first_missing[SHARD_COUNT];
    uint16_t missing_count[SHARD_COUNT];
    uint16_t next_missing[MAX_AT_ONCE];
    size_t added;
} TextBatch;

static size_t shard_of(uint64_t hash)
{
    return hash >> (64 - SHARD_BITS);
}

/* The number of the first string with this hash's tag, which nearly always is the one wanted. */
static int64_t likely_number(const StringPool *pool, uint64_t hash)
{
    const Index *index = pool->indexes[shard_of(hash)];

    for (size_t at = index ? home_slot(index, (uint32_t)hash) : 0; index;
         at = next_slot(index, at)) {
        uint64_t slot = load_slot(index, at);

        if (!slot || slot >> TAG_SHIFT == (uint32_t)hash)
            return slot & PENDING ? NO_NUMBER : (int64_t)(uint32_t)slot - 1;
    }
    return NO_NUMBER;
}

static void find_strings(const StringPool *pool, TextBatch *batch, size_t start, size_t stop)
{
    const Entry *entries[OVERLAPPED];
    int64_t *numbers = batch->numbers;

    for (size_t i = start; i < stop; i++) {
        uint64_t hash = XXH3_64bits(text_bytes(batch->texts[i]), batch->texts[i].high);
        const Index *index = pool->indexes[shard_of(hash)];

        batch->hashes[i] = hash;
        if (index)
            __builtin_prefetch(&index->slots[home_slot(index, (uint32_t)hash)]);
    }
    for (size_t i = start; i < stop; i++) {
        numbers[i] = likely_number(pool, batch->hashes[i]);
        if (numbers[i] != NO_NUMBER)
            __builtin_prefetch(directory_place(pool, numbers[i]));
    }
    for (size_t i = start; i < stop; i++) {
        entries[i - start] = numbers[i] == NO_NUMBER ? NULL : *directory_place(pool, numbers[i]);
        if (entries[i - start])
            __builtin_prefetch(entries[i - start]);
    }
    for (size_t i = start; i < stop; i++) {
        size_t shard = shard_of(batch->hashes[i]);

        if (entries[i - start] && text_equal(entry_text(entries[i - start]), batch->texts[i]))
            continue;
        batch->next_missing[i] = batch->first_missing[shard];
        batch->first_missing[shard] = (uint16_t)(i + 1);
        batch->missing_count[shard]++;
    }
}

/* The strings that one thread is adding to a shard, while it has the lock. */
typedef struct Addition {
    Index *index;
    int count;
    const Entry *entries[MAX_AT_ONCE];
    uint32_t slots[MAX_AT_ONCE];
} Addition;

/* The low half of the string's slot, which may be new. 0 for want of memory. */
static uint32_t find_or_add(StringPool *pool, Shard *shard, Addition *addition, Value text,
                            uint32_t tag)
{
    Index *index = addition->index;
    size_t at = home_slot(index, tag);

    for (uint64_t slot; (slot = load_slot(index, at)); at = next_slot(index, at)) {
        uint32_t low = (uint32_t)slot;

        if (slot >> TAG_SHIFT == tag &&
            text_equal(entry_text(low & PENDING ? addition->entries[low & ~PENDING]
                                                : *directory_place(pool, low - 1)),
                       text))
            return low;
    }
    addition->entries[addition->count] = copy_text(shard, text, pool->memory);
    if (!addition->entries[addition->count])
        return 0;
    addition->slots[addition->count] = (uint32_t)at;
    store_slot(index, at, tag, PENDING | addition->count);
    return PENDING | addition->count++;
}

/* Gives the added strings their numbers. If it cannot, it takes them out again. */
static int64_t publish(StringPool *pool, Shard *shard, const Addition *addition)
{
    int64_t first = addition->count ? number_entries(pool, addition->entries, addition->count) : 0;

    for (int i = 0; i < addition->count; i++) {
        uint32_t tag = load_slot(addition->index, addition->slots[i]) >> TAG_SHIFT;

        if (first == NO_NUMBER)
            store_slot(addition->index, addition->slots[i], 0, 0);
        else
            store_slot(addition->index, addition->slots[i], tag, (uint32_t)(first + i + 1));
    }
    shard->count += first == NO_NUMBER ? 0 : addition->count;
    return first;
}

static bool add_missing(StringPool *pool, TextBatch *batch, size_t number)
{
    Shard *shard = &pool->shards[number];
    int64_t *numbers = batch->numbers;
    Addition addition;

    pthread_mutex_lock(&shard->lock);
    addition.index = index_for(pool, number, shard->count + batch->missing_count[number]);
    addition.count = 0;

    bool added = addition.index != NULL;

    for (int i = batch->first_missing[number] - 1; i >= 0 && added;
         i = batch->next_missing[i] - 1) {
        numbers[i] =
            find_or_add(pool, shard, &addition, batch->texts[i], (uint32_t)batch->hashes[i]);
        added = numbers[i] != 0;
    }

    int64_t first = publish(pool, shard, &addition);

    pthread_mutex_unlock(&shard->lock);
    batch->added += addition.count;
    for (int i = batch->first_missing[number] - 1; i >= 0; i = batch->next_missing[i] - 1)
        numbers[i] = numbers[i] & PENDING ? first + (numbers[i] & ~PENDING) : numbers[i] - 1;
    return added && first != NO_NUMBER;
}

/* Threads may spoil one another's sample, which costs only time. */
static void sample_lookups(StringPool *pool, size_t lookups, size_t hits)
{
    pool->sample_hits += (int64_t)hits;
    if (atomic_fetch_add(&pool->sample_lookups, (int64_t)lookups) + (int64_t)lookups <
        SAMPLE_LOOKUPS)
        return;

    int64_t count = pool->count;

    if (atomic_exchange(&pool->sample_hits, 0) * LOOKUPS_PER_HIT <
        atomic_exchange(&pool->sample_lookups, 0))
        pool->skip_until = count + (count / 2 < MAX_SKIPPED ? count / 2 : MAX_SKIPPED);
}

static bool intern_batch(StringPool *pool, const Value *texts, size_t count, int64_t *numbers)
{
    TextBatch batch;

    assert(count > 0 && count <= MAX_AT_ONCE);
    batch.texts = texts;
    batch.numbers = numbers;
    batch.added = 0;
    memset(batch.first_missing, 0, sizeof batch.first_missing);
    memset(batch.missing_count, 0, sizeof batch.missing_count);
    EACH_BLOCK (start, block, count, OVERLAPPED, NULL)
        find_strings(pool, &batch, start, start + block);
    /* Threads start at different shards, so that they do not queue for each in turn. */
    for (size_t turn = 0; turn < SHARD_COUNT; turn++) {
        size_t shard = (shard_of(batch.hashes[0]) + turn) % SHARD_COUNT;

        if (batch.first_missing[shard] && !add_missing(pool, &batch, shard))
            return false;
    }
    if (pool->deduplication == DEDUPLICATE_WHILE_USEFUL && pool->count >= MIN_STRINGS_TO_SKIP)
        sample_lookups(pool, count, count - batch.added);
    return true;
}

/* Any shard will do for the bytes, so this takes the first that no other thread has. */
static bool append_batch(StringPool *pool, const Value *texts, size_t count, int64_t *numbers)
{
    const Entry *entries[MAX_AT_ONCE];
    Shard *shard = pool->shards;
    size_t copied = 0;

    while (shard < pool->shards + SHARD_COUNT - 1 && pthread_mutex_trylock(&shard->lock) != 0)
        shard++;
    if (shard == pool->shards + SHARD_COUNT - 1)
        pthread_mutex_lock(&shard->lock);
    while (copied < count && (entries[copied] = copy_text(shard, texts[copied], pool->memory)))
        copied++;
    pthread_mutex_unlock(&shard->lock);

    int64_t first =
        copied > 0 && copied == count ? number_entries(pool, entries, (int)count) : NO_NUMBER;

    for (size_t i = 0; i < count; i++)
        numbers[i] = first + (int64_t)i;
    return first != NO_NUMBER;
}

bool string_pool_intern_all(StringPool *pool, const Value *texts, size_t count, int64_t *numbers)
{
    EACH_BLOCK (start, block, count, MAX_AT_ONCE, NULL) {
        if (!(pool->count < pool->skip_until ? append_batch : intern_batch)(pool, texts + start,
                                                                            block, numbers + start))
            return false;
    }
    return true;
}

int64_t string_pool_intern(StringPool *pool, Value text)
{
    int64_t number;

    return string_pool_intern_all(pool, &text, 1, &number) ? number : NO_NUMBER;
}

int64_t string_pool_count(const StringPool *pool)
{
    return pool->count;
}

bool string_pool_may_repeat(const StringPool *pool)
{
    return pool->skip_until > 0;
}

Value string_pool_at(const StringPool *pool, int64_t number)
{
    return entry_text(*directory_place(pool, number));
}

void string_pool_prefetch(const StringPool *pool, int64_t later, int64_t sooner)
{
    if (later >= 0)
        __builtin_prefetch(directory_place(pool, later));
    if (sooner >= 0) {
        const Entry *entry = *directory_place(pool, sooner);

        __builtin_prefetch(entry);
        __builtin_prefetch(entry->bytes + MEMORY_LINE / 2);
    }
}
