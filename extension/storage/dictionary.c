/*
 * Dictionary encoding through an open-addressing hash table with linear probing.
 *
 * Strings of up to 15 bytes are inlined in a two-word key, and compared without a branch on their
 * length. The load factor stays below a quarter, because a collision costs a mispredicted branch on
 * every row that meets it.
 */
#include "postgres.h"

#include <assert.h>

#include "port/pg_bitutils.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "compat.h"
#include "program/dispatch.h"
#include "storage/dictionary.h"

#define MAX_INLINE_BYTES (sizeof(TextKey) - 1)
#define SLOTS_PER_ENTRY 4
#define MIN_SLOT_BITS 4
#define MAX_FIRST_SLOT_BITS 11
#define SLOT_GROWTH_BITS 2
#define FIRST_ENTRY_CAPACITY 64
#define FIRST_BYTE_CAPACITY 1024
/*
 * From this many entries on, deduplication stops unless about one look-up in LOOKUPS_PER_REPEAT has
 * found its string.
 */
#define ENTRIES_BEFORE_GIVING_UP 2048
#define LOOKUPS_PER_REPEAT 16

#define HEAD_MULTIPLIER 0x9E3779B97F4A7C15ULL
#define TAIL_MULTIPLIER 0xD6E8FEB86659FD93ULL

/* The inlined keys of a batch's values. That of a long value is truncated, and matches no entry. */
typedef struct BatchKeys {
    uint64 heads[VARLENA_BATCH_ROWS];
    uint64 tails[VARLENA_BATCH_ROWS];
    uint64 hashes[VARLENA_BATCH_ROWS];
} BatchKeys;

static TextKey short_key(const uint8 *bytes, size_t size)
{
    TextKey key = {0};

    SET_VARSIZE_SHORT(&key, VARHDRSZ_SHORT + size);
    memcpy((uint8 *)&key + VARHDRSZ_SHORT, bytes, size);
    return key;
}

static inline TextKey long_key(const uint8 *bytes, size_t size)
{
    return (TextKey){0, XXH3_64bits(bytes, size)};
}

static inline uint64 hash_of(TextKey key)
{
    return key.head * HEAD_MULTIPLIER + key.tail * TAIL_MULTIPLIER;
}

static inline uint32 first_slot(uint64 hash, int slot_bits)
{
    return (uint32)(hash >> (64 - slot_bits));
}

static inline bool keys_equal(TextKey a, TextKey b)
{
    return ((a.head ^ b.head) | (a.tail ^ b.tail)) == 0;
}

static void fail(Dictionary *dictionary)
{
    dictionary->failed = true;
    dictionary->deduplicating = false;
}

static void *resized(Dictionary *dictionary, void *block, size_t size)
{
    void *grown = memory_grow(dictionary->memory, block, size);

    if (!grown)
        fail(dictionary);
    return grown ? grown : block;
}

static void rebuild_slots(Dictionary *dictionary, int slot_bits)
{
    uint32 count = 1U << slot_bits;

    if (count > dictionary->slot_capacity) {
        dictionary->slots = resized(dictionary, dictionary->slots, count * sizeof(uint32));
        if (dictionary->failed)
            return;
        dictionary->slot_capacity = count;
    }
    dictionary->slot_bits = slot_bits;
    memset(dictionary->slots, 0, count * sizeof(uint32));
    for (uint32 entry = 0; entry < dictionary->entries; entry++) {
        uint32 slot = first_slot(hash_of(dictionary->keys[entry + 1]), slot_bits);

        while (dictionary->slots[slot])
            slot = (slot + 1) & (count - 1);
        dictionary->slots[slot] = entry + 1;
    }
}

static pg_noinline bool make_room(Dictionary *dictionary, size_t bytes)
{
    if (dictionary->entries == dictionary->entry_capacity) {
        size_t capacity = Max(2 * dictionary->entry_capacity, FIRST_ENTRY_CAPACITY);

        dictionary->starts =
            resized(dictionary, dictionary->starts, (capacity + 1) * sizeof(uint32));
        dictionary->keys = resized(dictionary, dictionary->keys, (capacity + 1) * sizeof(TextKey));
        if (!dictionary->failed)
            dictionary->entry_capacity = capacity;
    }
    if (bytes > PG_UINT32_MAX) {
        fail(dictionary);
    } else if (bytes > dictionary->byte_capacity) {
        size_t capacity = Max(bytes, 2 * dictionary->byte_capacity);

        dictionary->bytes = resized(dictionary, dictionary->bytes, capacity);
        if (!dictionary->failed)
            dictionary->byte_capacity = Min(capacity, PG_UINT32_MAX);
    }
    return !dictionary->failed;
}

void dictionary_start(Dictionary *dictionary, uint32 expected_rows)
{
    int slot_bits = (int)pg_ceil_log2_64((uint64)expected_rows * SLOTS_PER_ENTRY);

    dictionary->failed = false;
    dictionary->deduplicating = true;
    dictionary->lookups = 0;
    dictionary->entries = 0;
    if (!make_room(dictionary, FIRST_BYTE_CAPACITY))
        return;
    dictionary->starts[0] = 0;
    dictionary->keys[0] = (TextKey){0};
    rebuild_slots(dictionary, Min(Max(slot_bits, MIN_SLOT_BITS), MAX_FIRST_SLOT_BITS));
}

void dictionary_free(Dictionary *dictionary)
{
    memory_free(dictionary->memory, dictionary->starts);
    memory_free(dictionary->memory, dictionary->keys);
    memory_free(dictionary->memory, dictionary->bytes);
    memory_free(dictionary->memory, dictionary->slots);
    *dictionary = (Dictionary){.memory = dictionary->memory};
}

static inline uint32 append(Dictionary *dictionary, const uint8 *bytes, size_t size)
{
    if (unlikely(dictionary->failed))
        return 0;

    uint32 entry = dictionary->entries;
    size_t start = dictionary->starts[entry];

    if (unlikely(entry == dictionary->entry_capacity || start + size > dictionary->byte_capacity) &&
        !make_room(dictionary, start + size))
        return 0;
    memcpy(dictionary->bytes + start, bytes, size);
    dictionary->starts[entry + 1] = (uint32)(start + size);
    return dictionary->entries++;
}

static uint32 insert(Dictionary *dictionary, uint32 slot, TextKey key, const uint8 *bytes,
                     size_t size)
{
    uint32 entry = append(dictionary, bytes, size);
    uint32 entries = dictionary->entries;

    if (dictionary->failed)
        return 0;
    dictionary->keys[entries] = key;
    dictionary->slots[slot] = entries;
    if (entries * SLOTS_PER_ENTRY < 1U << dictionary->slot_bits)
        return entry;
    if (entries >= ENTRIES_BEFORE_GIVING_UP &&
        dictionary->lookups < entries + entries / LOOKUPS_PER_REPEAT)
        dictionary->deduplicating = false;
    else
        rebuild_slots(dictionary, dictionary->slot_bits + SLOT_GROWTH_BITS);
    return entry;
}

static inline bool entry_equals(const Dictionary *dictionary, uint32 entry, const uint8 *bytes,
                                size_t size)
{
    const uint32 *starts = dictionary->starts + entry;

    return starts[1] - starts[0] == size && memcmp(dictionary->bytes + starts[0], bytes, size) == 0;
}

static inline uint32 find_or_insert(Dictionary *dictionary, TextKey key, const uint8 *bytes,
                                    size_t size)
{
    uint32 slot = first_slot(hash_of(key), dictionary->slot_bits);

    for (; dictionary->slots[slot]; slot = (slot + 1) & ((1U << dictionary->slot_bits) - 1)) {
        uint32 entry = dictionary->slots[slot] - 1;

        if (likely(keys_equal(dictionary->keys[entry + 1], key)) &&
            (size <= MAX_INLINE_BYTES || entry_equals(dictionary, entry, bytes, size)))
            return entry;
    }
    return insert(dictionary, slot, key, bytes, size);
}

uint32 dictionary_add(Dictionary *dictionary, const uint8 *bytes, size_t size)
{
    if (!dictionary->deduplicating)
        return append(dictionary, bytes, size);
    dictionary->lookups++;
    return find_or_insert(dictionary,
                          size > MAX_INLINE_BYTES ? long_key(bytes, size) : short_key(bytes, size),
                          bytes, size);
}

/* Keeps a word's first `bytes`, which may be none, or more than it has. */
static pg_attribute_always_inline uint64 first_bytes(uint64 word, int64 bytes)
{
    uint64 half = Min(Max(bytes, 0), (int64)sizeof word) * (BITS_PER_BYTE / 2);

    /* In two steps, since a shift by 64 is undefined. */
    return word ^ (word >> half >> half << half << half);
}

VECTOR_LOOP static void make_keys(const VarlenaBatch *batch, BatchKeys *restrict keys)
{
    int count = batch->count;

    if (batch->all_in_heads) {
        memset(keys->tails, 0, sizeof keys->tails);
    } else {
#pragma GCC unroll 4
        for (int row = 0; row < count; row++)
            memcpy(&keys->tails[row], batch->values[row] + sizeof(uint64), sizeof(uint64));
    }
    for (int row = 0; row < count; row++) {
        int64 size = (int64)size_from_head(batch->heads[row]);
        TextKey key = {first_bytes(batch->heads[row], size),
                       first_bytes(keys->tails[row], size - (int64)sizeof(uint64))};

        keys->heads[row] = key.head;
        keys->tails[row] = key.tail;
        keys->hashes[row] = hash_of(key);
    }
}

/*
 * The fast path: encodes the values from `row` on, for as long as each is found at the first probe.
 * Returns the row where it stopped.
 */
static pg_attribute_always_inline int find_in_first_slots(const Dictionary *dictionary,
                                                          const BatchKeys *keys, bool with_tails,
                                                          int row, int count,
                                                          int64 *restrict entries)
{
    const uint32 *slots = dictionary->slots;
    const TextKey *known = dictionary->keys;
    int slot_bits = dictionary->slot_bits;

    for (; row < count; row++) {
        int64 found = slots[first_slot(keys->hashes[row], slot_bits)];

        if (unlikely(known[found].head != keys->heads[row] ||
                     (with_tails && known[found].tail != keys->tails[row])))
            break;
        entries[row] = found - 1;
    }
    return row;
}

void dictionary_add_batch(Dictionary *dictionary, const VarlenaBatch *batch, int64 *entries)
{
    BatchKeys keys;
    int count = batch->count;
    int row = 0;

    assert(batch->all_short && count <= VARLENA_BATCH_ROWS);
    dictionary->lookups += count;
    if (dictionary->deduplicating)
        make_keys(batch, &keys);
    for (; row < count && dictionary->deduplicating; row++) {
        row = batch->all_in_heads
                  ? find_in_first_slots(dictionary, &keys, false, row, count, entries)
                  : find_in_first_slots(dictionary, &keys, true, row, count, entries);
        if (row == count)
            return;

        const uint8 *bytes = batch->values[row] + VARHDRSZ_SHORT;
        size_t size = size_from_head(batch->heads[row]) - VARHDRSZ_SHORT;
        TextKey key = size > MAX_INLINE_BYTES ? long_key(bytes, size)
                                              : (TextKey){keys.heads[row], keys.tails[row]};

        entries[row] = find_or_insert(dictionary, key, bytes, size);
    }
    for (; row < count; row++)
        entries[row] = append(dictionary, batch->values[row] + VARHDRSZ_SHORT,
                              size_from_head(batch->heads[row]) - VARHDRSZ_SHORT);
}

void dictionary_trim(Dictionary *dictionary)
{
    uint32 start = 0;

    for (uint32 entry = 0; entry < dictionary->entries; entry++) {
        uint32 next = dictionary->starts[entry + 1];
        uint32 stop = next;

        while (stop > start && dictionary->bytes[stop - 1] == ' ')
            stop--;
        memmove(dictionary->bytes + dictionary->starts[entry], dictionary->bytes + start,
                stop - start);
        dictionary->starts[entry + 1] = dictionary->starts[entry] + stop - start;
        start = next;
    }
}
