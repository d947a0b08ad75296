/*
 * A concurrent hash table with linear probing, sharded by the hash's top bits, and a paged
 * directory from numbers back to strings. Threads mostly ask for the same few strings, so look-ups
 * are lock-free: entries never move, and an outgrown index stays readable. Inserts lock one shard.
 *
 * Rehashing is incremental, since a thread cannot answer a cancel while it holds a lock. Each new
 * string copies a few slots to the larger index, and the old one serves until that is complete.
 */
#include "host/string_pool.h"

#include <assert.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "program/tables.h"

#define SHARD_BITS 5
#define SHARD_COUNT (1 << SHARD_BITS)
#define NO_NUMBER (-1)
/* Strings are looked up in batches of this many, so that their cache misses overlap. */
#define MAX_AT_ONCE 1024
#define PREFETCH_DISTANCE 16
#define FIRST_SLOT_COUNT 16
#define SLOTS_REHASHED_PER_STRING 256
#define FIRST_CHUNK_BYTES 256
#define LARGEST_CHUNK_BYTES ((size_t)128 * 1024)

/* Page p of the directory has 2^(p + FIRST_PAGE_BITS) numbers. */
#define FIRST_PAGE_BITS 8
#define PAGE_COUNT 40

typedef struct Entry {
    _Atomic int32_t number; /* NO_NUMBER until just before its inserter unlocks the shard */
    int32_t length;
    uint8_t bytes[];
} Entry;

typedef struct Slot {
    const Entry *_Atomic entry;
    uint64_t hash; /* written before `entry` */
} Slot;

typedef struct Index {
    size_t mask;
    Slot slots[];
} Index;

typedef struct Shard {
    _Alignas(MEMORY_ALIGNMENT) Index *_Atomic index;
    pthread_mutex_t lock; /* for adding */
    size_t count;
    Index *larger; /* while rehashing: it has the entries of the first `rehashed` slots */
    size_t rehashed;
    uint8_t *room;
    size_t room_bytes;
    size_t chunk_bytes;
} Shard;

struct StringPool {
    Shard shards[SHARD_COUNT];
    Memory *memory;
    const Entry **_Atomic pages[PAGE_COUNT];
    _Alignas(MEMORY_ALIGNMENT) _Atomic int64_t count;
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

static const Entry *find_entry(const Index *index, uint64_t hash, Value text)
{
    for (size_t at = hash; index; at++) {
        const Slot *slot = &index->slots[at & index->mask];
        const Entry *entry = slot->entry;

        if (!entry || (slot->hash == hash && entry->length == text.high &&
                       (!text.high || memcmp(entry->bytes, text_bytes(text), text.high) == 0)))
            return entry;
    }
    return NULL;
}

/* Returns the slot's number. */
static size_t place_entry(Index *index, uint64_t hash, const Entry *entry)
{
    size_t at = hash & index->mask;

    while (index->slots[at].entry)
        at = (at + 1) & index->mask;
    index->slots[at].hash = hash;
    atomic_store_explicit(&index->slots[at].entry, entry, memory_order_release);
    return at;
}

/* Starts or continues a rehash, if the index is full enough. False for want of memory. */
static bool make_slot(Shard *shard, Memory *memory)
{
    const Index *old = shard->index;
    size_t old_slots = old ? old->mask + 1 : 0;

    if (shard->count < old_slots / 4 * 3)
        return true;
    if (!shard->larger) {
        size_t slots = old ? 2 * old_slots : FIRST_SLOT_COUNT;

        shard->larger = memory_alloc_zero(memory, sizeof(Index) + slots * sizeof(Slot));
        if (!shard->larger)
            return false;
        shard->larger->mask = slots - 1;
    }

    Index *larger = shard->larger;
    size_t stop = shard->rehashed + SLOTS_REHASHED_PER_STRING;

    stop = stop < old_slots ? stop : old_slots;
    for (size_t at = shard->rehashed; at < stop; at++) {
        if (old->slots[at].entry)
            place_entry(larger, old->slots[at].hash, old->slots[at].entry);
    }
    shard->rehashed = stop;
    if (stop == old_slots) {
        shard->index = larger;
        shard->larger = NULL;
        shard->rehashed = 0;
    }
    return true;
}

static Entry *copy_text(Shard *shard, Value text, Memory *memory)
{
    size_t size = sizeof(Entry) + (text.high + 7) / 8 * 8;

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
    atomic_init(&entry->number, NO_NUMBER);
    entry->length = (int32_t)text.high;
    if (text.high)
        memcpy(entry->bytes, text_bytes(text), text.high);
    return entry;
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

/* Numbers are claimed only once their directory pages exist, so that a failure leaves no gap. */
static void number_entries(StringPool *pool, Entry *const *entries, int count)
{
    int64_t first = pool->count;

    do {
        if (first + count > INT32_MAX)
            return;
        for (int page = page_of(first); page <= page_of(first + count - 1); page++) {
            if (!make_page(pool, page))
                return;
        }
    } while (!atomic_compare_exchange_weak(&pool->count, &first, first + count));
    for (int i = 0; i < count; i++) {
        *directory_place(pool, first + i) = entries[i];
        atomic_store_explicit(&entries[i]->number, (int32_t)(first + i), memory_order_release);
    }
}

typedef struct TextBatch {
    const Value *texts;
    uint64_t hashes[MAX_AT_ONCE];
    const Entry *entries[MAX_AT_ONCE];
    /* For each shard, a linked list of the texts that it lacks. A link is an index plus one. */
    uint16_t first_missing[SHARD_COUNT];
    uint16_t next_missing[MAX_AT_ONCE];
} TextBatch;

static size_t shard_of(uint64_t hash)
{
    return hash >> (64 - SHARD_BITS);
}

static const Slot *first_slot(const StringPool *pool, uint64_t hash)
{
    const Index *index = pool->shards[shard_of(hash)].index;

    return index ? &index->slots[hash & index->mask] : NULL;
}

static void find_batch(const StringPool *pool, TextBatch *batch, int count)
{
    for (int i = 0; i < count; i++)
        batch->hashes[i] = XXH3_64bits(text_bytes(batch->texts[i]), batch->texts[i].high);
    for (int i = count - 1 + 2 * PREFETCH_DISTANCE; i >= 0; i--) {
        int farthest = i - 2 * PREFETCH_DISTANCE;
        int nearer = i - PREFETCH_DISTANCE;
        const Slot *slot =
            nearer >= 0 && nearer < count ? first_slot(pool, batch->hashes[nearer]) : NULL;

        if (farthest >= 0)
            __builtin_prefetch(first_slot(pool, batch->hashes[farthest]));
        if (slot)
            __builtin_prefetch(slot->entry);
        if (i >= count)
            continue;

        size_t shard = shard_of(batch->hashes[i]);
        const Entry *entry =
            find_entry(pool->shards[shard].index, batch->hashes[i], batch->texts[i]);

        batch->entries[i] = entry;
        if (!entry || entry->number == NO_NUMBER) {
            batch->next_missing[i] = batch->first_missing[shard];
            batch->first_missing[shard] = (uint16_t)(i + 1);
        }
    }
}

static void add_missing(StringPool *pool, TextBatch *batch, size_t shard_number)
{
    Shard *shard = &pool->shards[shard_number];
    Entry *added[MAX_AT_ONCE];
    int count = 0;

    pthread_mutex_lock(&shard->lock);
    for (int i = batch->first_missing[shard_number] - 1; i >= 0; i = batch->next_missing[i] - 1) {
        batch->entries[i] = find_entry(shard->index, batch->hashes[i], batch->texts[i]);
        if (batch->entries[i])
            continue;

        Entry *entry =
            make_slot(shard, pool->memory) ? copy_text(shard, batch->texts[i], pool->memory) : NULL;

        if (!entry)
            break;
        if (place_entry(shard->index, batch->hashes[i], entry) < shard->rehashed)
            place_entry(shard->larger, batch->hashes[i], entry);
        shard->count++;
        batch->entries[i] = added[count++] = entry;
    }
    if (count)
        number_entries(pool, added, count);
    pthread_mutex_unlock(&shard->lock);
}

static bool intern_batch(StringPool *pool, const Value *texts, int count, int64_t *numbers)
{
    TextBatch batch;

    assert(count > 0 && count <= MAX_AT_ONCE);
    batch.texts = texts;
    memset(batch.first_missing, 0, sizeof batch.first_missing);
    find_batch(pool, &batch, count);
    /* Threads start at different shards, so that they do not queue for each in turn. */
    for (size_t turn = 0; turn < SHARD_COUNT; turn++) {
        size_t shard = (shard_of(batch.hashes[0]) + turn) % SHARD_COUNT;

        if (batch.first_missing[shard])
            add_missing(pool, &batch, shard);
    }
    for (int i = 0; i < count; i++) {
        numbers[i] = batch.entries[i] ? batch.entries[i]->number : NO_NUMBER;
        if (numbers[i] == NO_NUMBER)
            return false;
    }
    return true;
}

bool string_pool_intern_all(StringPool *pool, const Value *texts, size_t count, int64_t *numbers)
{
    for (size_t done = 0; done < count; done += MAX_AT_ONCE) {
        size_t left = count - done;

        if (!intern_batch(pool, texts + done, left < MAX_AT_ONCE ? (int)left : MAX_AT_ONCE,
                          numbers + done))
            return false;
    }
    return true;
}

int64_t string_pool_intern(StringPool *pool, Value text)
{
    int64_t number;

    return intern_batch(pool, &text, 1, &number) ? number : -1;
}

int64_t string_pool_count(const StringPool *pool)
{
    return pool->count;
}

Value string_pool_at(const StringPool *pool, int64_t number)
{
    const Entry *entry = *directory_place(pool, number);

    return value_text(entry->bytes, entry->length);
}
