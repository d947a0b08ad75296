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
#define FIRST_ENTRY_CAPACITY VARLENA_BATCH_ROWS
#define FIRST_BYTE_CAPACITY 1024
/*
 * From this many entries on, deduplication stops unless about one look-up in LOOKUPS_PER_REPEAT has
 * found its string.
 */
#define ENTRIES_BEFORE_GIVING_UP 2048
#define LOOKUPS_PER_REPEAT 16
/* If the column's previous morsel gave up, it takes only this much of a sample, with no repeat. */
#define ENTRIES_BEFORE_GIVING_UP_AGAIN 128
/* Short varlenas are copied and compared in blocks. One may be read from a value's end on. */
#define BLOCK_BYTES 16

#define HEAD_MULTIPLIER 0x9E3779B97F4A7C15ULL
#define TAIL_MULTIPLIER 0xD6E8FEB86659FD93ULL

/* The keys of a batch's values. */
typedef struct BatchKeys {
    uint64 heads[VARLENA_BATCH_ROWS];
    uint64 tails[VARLENA_BATCH_ROWS];
    uint64 hashes[VARLENA_BATCH_ROWS];
} BatchKeys;

/* How much of a key, and beyond it, tells a batch's values apart. */
typedef enum Comparison {
    COMPARE_HEADS,
    COMPARE_KEYS,
    COMPARE_BYTES
} Comparison;

static TextKey short_key(const uint8 *bytes, size_t size)
{
    TextKey key = {0};

    SET_VARSIZE_SHORT(&key, VARHDRSZ_SHORT + size);
    memcpy((uint8 *)&key + VARHDRSZ_SHORT, bytes, size);
    return key;
}

static inline TextKey long_key(const uint8 *bytes, size_t size)
{
    return (TextKey){(uint64)size << BITS_PER_BYTE, XXH3_64bits(bytes, size)};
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

/* For this many more entries, no more than a batch has, and for `bytes` in all. */
static pg_noinline bool make_room(Dictionary *dictionary, int entries, size_t bytes)
{
    if (dictionary->entries + entries > dictionary->entry_capacity) {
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

    dictionary->gave_up_before = dictionary->entries > 0 && !dictionary->deduplicating;
    dictionary->failed = false;
    dictionary->deduplicating = true;
    dictionary->lookups = 0;
    dictionary->entries = 0;
    if (!make_room(dictionary, 1, FIRST_BYTE_CAPACITY))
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
        !make_room(dictionary, 1, start + size))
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
    if (entries == ENTRIES_BEFORE_GIVING_UP_AGAIN && dictionary->gave_up_before &&
        dictionary->lookups == entries)
        dictionary->deduplicating = false;
    if (entries * SLOTS_PER_ENTRY < 1U << dictionary->slot_bits)
        return entry;
    if (entries >= ENTRIES_BEFORE_GIVING_UP &&
        dictionary->lookups < entries + entries / LOOKUPS_PER_REPEAT)
        dictionary->deduplicating = false;
    else
        rebuild_slots(dictionary, dictionary->slot_bits + SLOT_GROWTH_BITS);
    return entry;
}

/* For a string that is too long to be inlined, and an entry of the same size. */
static inline bool entry_equals(const Dictionary *dictionary, uint32 entry, const uint8 *bytes,
                                size_t size)
{
    const uint8 *known = dictionary->bytes + dictionary->starts[entry];
    size_t last = size - BLOCK_BYTES;

    if (size > 2 * BLOCK_BYTES)
        return memcmp(known, bytes, size) == 0;
    return memcmp(known, bytes, BLOCK_BYTES) == 0 &&
           memcmp(known + last, bytes + last, BLOCK_BYTES) == 0;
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

static inline const uint8 *contents_of(const VarlenaBatch *batch, int row)
{
    return batch->values[row] + VARHDRSZ_SHORT;
}

static inline size_t contents_size(const VarlenaBatch *batch, int row)
{
    return size_from_head(batch->heads[row]) - VARHDRSZ_SHORT;
}

VECTOR_LOOP static size_t longest_value(const VarlenaBatch *batch)
{
    size_t longest = 0;

    for (int row = 0; row < batch->count; row++)
        longest = Max(longest, contents_size(batch, row));
    return longest;
}

/* Replaces the truncated keys that make_keys gave to the values which are too long to be inlined.
 */
static void hash_long_values(const VarlenaBatch *batch, BatchKeys *restrict keys)
{
    for (int row = 0; row < batch->count; row++) {
        if (contents_size(batch, row) <= MAX_INLINE_BYTES)
            continue;

        TextKey key = long_key(contents_of(batch, row), contents_size(batch, row));

        keys->heads[row] = key.head;
        keys->tails[row] = key.tail;
        keys->hashes[row] = hash_of(key);
    }
}

/*
 * The fast path: encodes the values from `row` on, for as long as each is found at the first probe.
 * Returns the row where it stopped.
 */
static pg_attribute_always_inline int
find_in_first_slots(const Dictionary *dictionary, const VarlenaBatch *batch, const BatchKeys *keys,
                    Comparison comparison, int row, int64 *restrict entries)
{
    const uint32 *slots = dictionary->slots;
    const TextKey *known = dictionary->keys;
    int slot_bits = dictionary->slot_bits;

    for (int count = batch->count; row < count; row++) {
        int64 found = slots[first_slot(keys->hashes[row], slot_bits)];

        if (unlikely(known[found].head != keys->heads[row] ||
                     (comparison >= COMPARE_KEYS && known[found].tail != keys->tails[row])))
            break;
        if (comparison == COMPARE_BYTES && contents_size(batch, row) > MAX_INLINE_BYTES &&
            !entry_equals(dictionary, found - 1, contents_of(batch, row),
                          contents_size(batch, row)))
            break;
        entries[row] = found - 1;
    }
    return row;
}

/* Returns the first row that it has not encoded, because deduplication stopped. */
static pg_attribute_always_inline int find_or_insert_all(Dictionary *dictionary,
                                                         const VarlenaBatch *batch,
                                                         Comparison comparison, int64 *entries)
{
    uint32 earlier_lookups = dictionary->lookups;
    BatchKeys keys;
    int row = 0;

    make_keys(batch, &keys);
    if (comparison == COMPARE_BYTES)
        hash_long_values(batch, &keys);
    for (; dictionary->deduplicating; row++) {
        row = find_in_first_slots(dictionary, batch, &keys, comparison, row, entries);
        if (row == batch->count)
            break;
        dictionary->lookups = earlier_lookups + row + 1;
        entries[row] = find_or_insert(dictionary, (TextKey){keys.heads[row], keys.tails[row]},
                                      contents_of(batch, row), contents_size(batch, row));
    }
    dictionary->lookups = earlier_lookups + row;
    return row;
}

/*
 * Gives each value from `row` on a new entry. All take as many blocks to copy as the longest, so
 * that no branch depends on a length; the next value overwrites the excess.
 */
static void append_all(Dictionary *dictionary, const VarlenaBatch *batch, int row,
                       int64 *restrict entries)
{
    size_t longest = longest_value(batch);
    int count = batch->count;
    uint32 entry = dictionary->entries;

    if (dictionary->failed ||
        !make_room(dictionary, count, dictionary->starts[entry] + count * longest + BLOCK_BYTES)) {
        memset(entries, 0, count * sizeof *entries);
        return;
    }

    uint32 *restrict starts = dictionary->starts;
    uint8 *restrict bytes = dictionary->bytes;
    uint32 start = starts[entry];

    for (; row < count; row++) {
        const uint8 *contents = contents_of(batch, row);
        size_t size = contents_size(batch, row);

        for (size_t at = 0; at < longest; at += BLOCK_BYTES)
            memcpy(bytes + start + Min(at, size), contents + Min(at, size), BLOCK_BYTES);
        start += size;
        entries[row] = entry++;
        starts[entry] = start;
    }
    dictionary->entries = entry;
}

void dictionary_add_batch(Dictionary *dictionary, const VarlenaBatch *batch, int64_t *entries)
{
    int row;

    assert(batch->all_short && batch->count <= VARLENA_BATCH_ROWS);
    if (!dictionary->deduplicating)
        row = 0;
    else if (batch->all_in_heads)
        row = find_or_insert_all(dictionary, batch, COMPARE_HEADS, entries);
    else if (longest_value(batch) <= MAX_INLINE_BYTES)
        row = find_or_insert_all(dictionary, batch, COMPARE_KEYS, entries);
    else
        row = find_or_insert_all(dictionary, batch, COMPARE_BYTES, entries);
    if (row < batch->count)
        append_all(dictionary, batch, row, entries);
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
