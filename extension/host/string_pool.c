/*
 * The pool is several hash tables, picked by the hash. Threads mostly ask for the same few strings,
 * so finding one takes no lock: entries never move, and an outgrown index stays readable.
 */
#include "host/string_pool.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "program/tables.h"

#define SHARD_BITS 5
#define SHARD_COUNT (1 << SHARD_BITS)
#define FIRST_SLOT_COUNT 16
#define FIRST_CHUNK_BYTES 256
#define LARGEST_CHUNK_BYTES ((size_t)128 * 1024)

/* Page p of the directory has 2^(p + FIRST_PAGE_BITS) numbers. */
#define FIRST_PAGE_BITS 8
#define PAGE_COUNT 40

typedef struct Entry {
    int64_t number;
    int64_t length;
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

/* Unlike hash_text, this need not agree with the device, so it reads whole words. */
static uint64_t hash_bytes(const uint8_t *bytes, size_t length)
{
    uint64_t hash = length;
    int64_t word = 0;

    if (length < sizeof word) {
        for (size_t i = 0; i < length; i++)
            word = word << 8 | bytes[i];
        return hash_mix(hash << 56, word);
    }
    for (size_t at = 0; at + sizeof word < length; at += sizeof word) {
        memcpy(&word, bytes + at, sizeof word);
        hash = hash_mix(hash, word);
    }
    memcpy(&word, bytes + length - sizeof word, sizeof word);
    return hash_mix(hash, word);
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

static void place_entry(Index *index, uint64_t hash, const Entry *entry)
{
    size_t at = hash & index->mask;

    while (index->slots[at].entry)
        at = (at + 1) & index->mask;
    index->slots[at].hash = hash;
    atomic_store_explicit(&index->slots[at].entry, entry, memory_order_release);
}

static bool make_slot(Shard *shard, Memory *memory)
{
    const Index *old = shard->index;
    size_t old_slots = old ? old->mask + 1 : 0;

    if (shard->count < old_slots / 4 * 3)
        return true;

    size_t slots = old ? 2 * old_slots : FIRST_SLOT_COUNT;
    Index *index = memory_alloc_zero(memory, sizeof *index + slots * sizeof(Slot));

    if (!index)
        return false;
    index->mask = slots - 1;
    for (size_t at = 0; at < old_slots; at++) {
        if (old->slots[at].entry)
            place_entry(index, old->slots[at].hash, old->slots[at].entry);
    }
    shard->index = index;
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
    entry->length = text.high;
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

/* A number is taken only once it has a place, so that a failure leaves no gap. */
static bool number_entry(StringPool *pool, Entry *entry)
{
    int64_t number = pool->count;

    do {
        if (!make_page(pool, page_of(number)))
            return false;
    } while (!atomic_compare_exchange_weak(&pool->count, &number, number + 1));
    entry->number = number;
    *directory_place(pool, number) = entry;
    return true;
}

static const Entry *add_entry(StringPool *pool, Shard *shard, uint64_t hash, Value text)
{
    Entry *entry = make_slot(shard, pool->memory) ? copy_text(shard, text, pool->memory) : NULL;

    if (!entry || !number_entry(pool, entry))
        return NULL;
    place_entry(shard->index, hash, entry);
    shard->count++;
    return entry;
}

int64_t string_pool_intern(StringPool *pool, Value text)
{
    uint64_t hash = hash_bytes(text_bytes(text), text.high);
    Shard *shard = &pool->shards[hash >> (64 - SHARD_BITS)];
    const Entry *entry = find_entry(shard->index, hash, text);

    if (!entry) {
        pthread_mutex_lock(&shard->lock);
        entry = find_entry(shard->index, hash, text);
        if (!entry)
            entry = add_entry(pool, shard, hash, text);
        pthread_mutex_unlock(&shard->lock);
    }
    return entry ? entry->number : -1;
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

ProgramTable string_pool_table(const StringPool *pool, const int64_t *order, Memory *memory)
{
    int64_t count = pool->count;
    uint64_t text_size = 0;
    uint64_t slot_count = 1;

    for (int64_t i = 0; i < count; i++)
        text_size += string_pool_at(pool, i).high;
    while (slot_count <= 2 * (uint64_t)count)
        slot_count *= 2;

    uint64_t size = sizeof(StringTable) + (count + 1 + slot_count) * sizeof(uint32_t) + text_size;
    StringTable *table = size <= UINT32_MAX ? memory_alloc(memory, size) : NULL;

    if (!table)
        return (ProgramTable){0};
    *table = (StringTable){.count = (uint32_t)count, .slot_mask = (uint32_t)(slot_count - 1)};

    uint32_t *starts = (uint32_t *)string_table_starts(table);
    int32_t *slots = (int32_t *)string_table_slots(table);
    uint8_t *bytes = (uint8_t *)(slots + slot_count);

    memset(slots, NOT_FOUND, slot_count * sizeof *slots);
    starts[0] = 0;
    for (int64_t i = 0; i < count; i++) {
        Value text = string_pool_at(pool, order ? order[i] : i);
        uint64_t slot = hash_text(text);

        memcpy(bytes + starts[i], text_bytes(text), text.high);
        starts[i + 1] = starts[i] + (uint32_t)text.high;
        while (slots[slot & table->slot_mask] != NOT_FOUND)
            slot++;
        slots[slot & table->slot_mask] = (int32_t)i;
    }
    return (ProgramTable){table, size};
}
