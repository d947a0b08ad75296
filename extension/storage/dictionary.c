/*
 * Strings of up to 15 bytes are looked up as two words, without a branch on their length. The table
 * is kept sparse, because a collision costs a mispredicted branch on every row that meets it.
 */
#include "postgres.h"

#include "port/pg_bitutils.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "compat.h"
#include "storage/dictionary.h"

#define LONGEST_IN_KEY (sizeof(TextKey) - 1)
#define SLOTS_PER_ENTRY 4
#define FEWEST_SLOT_BITS 4
#define MOST_FIRST_SLOT_BITS 11
#define SLOT_GROWTH_BITS 2
#define FIRST_ENTRY_CAPACITY 64
#define FIRST_BYTE_CAPACITY 1024
/* From this many entries on, look-ups stop unless one in so many has found its string. */
#define ENTRIES_BEFORE_GIVING_UP 2048
#define LOOKUPS_PER_REPEAT 16

#define HEAD_MULTIPLIER 0x9E3779B97F4A7C15ULL
#define TAIL_MULTIPLIER 0xD6E8FEB86659FD93ULL

/* Sixteen bytes from offset 16 - n mask all but a key's first n. */
static const uint8 leading_bytes[2 * sizeof(TextKey)] = {
    0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF};

/* The length goes in the key's last byte. */
#ifdef WORDS_BIGENDIAN
#define LENGTH_SHIFT 0
#else
#define LENGTH_SHIFT 56
#endif

/* Reads sizeof(TextKey) bytes. */
static inline TextKey short_key(const uint8 *bytes, size_t size)
{
    TextKey key;
    TextKey mask;

    memcpy(&key, bytes, sizeof key);
    memcpy(&mask, leading_bytes + sizeof mask - size, sizeof mask);
    return (TextKey){key.head & mask.head, (key.tail & mask.tail) | (uint64)size << LENGTH_SHIFT};
}

static inline TextKey long_key(const uint8 *bytes, size_t size)
{
    return (TextKey){XXH3_64bits(bytes, size), PG_UINT64_MAX};
}

static inline uint32 first_slot(TextKey key, int slot_bits)
{
    return (uint32)((key.head * HEAD_MULTIPLIER + key.tail * TAIL_MULTIPLIER) >> (64 - slot_bits));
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
        uint32 slot = first_slot(dictionary->keys[entry], slot_bits);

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
        dictionary->keys = resized(dictionary, dictionary->keys, capacity * sizeof(TextKey));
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
    rebuild_slots(dictionary, Min(Max(slot_bits, FEWEST_SLOT_BITS), MOST_FIRST_SLOT_BITS));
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
    dictionary->keys[entry] = key;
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
    uint32 slot = first_slot(key, dictionary->slot_bits);

    for (; dictionary->slots[slot]; slot = (slot + 1) & ((1U << dictionary->slot_bits) - 1)) {
        uint32 entry = dictionary->slots[slot] - 1;

        if (likely(keys_equal(dictionary->keys[entry], key)) &&
            (size <= LONGEST_IN_KEY || entry_equals(dictionary, entry, bytes, size)))
            return entry;
    }
    return insert(dictionary, slot, key, bytes, size);
}

uint32 dictionary_add(Dictionary *dictionary, const uint8 *bytes, size_t size)
{
    uint8 padded[sizeof(TextKey)] = {0};

    if (!dictionary->deduplicating)
        return append(dictionary, bytes, size);
    dictionary->lookups++;
    if (size > LONGEST_IN_KEY)
        return find_or_insert(dictionary, long_key(bytes, size), bytes, size);
    memcpy(padded, bytes, size);
    return find_or_insert(dictionary, short_key(padded, size), bytes, size);
}

/* Numbers the leading values that are short and in their first slot, and returns how many. */
static inline int find_familiar(const Dictionary *dictionary, const uint8 *const *values, int count,
                                int64 *entries)
{
    const uint32 *slots = dictionary->slots;
    const TextKey *keys = dictionary->keys;
    int slot_bits = dictionary->slot_bits;

    for (int row = 0; row < count; row++) {
        size_t size = VARSIZE_SHORT(values[row]) - VARHDRSZ_SHORT;

        if (unlikely(size > LONGEST_IN_KEY))
            return row;

        TextKey key = short_key(values[row] + VARHDRSZ_SHORT, size);
        uint32 found = slots[first_slot(key, slot_bits)];

        if (unlikely(found == 0 || !keys_equal(keys[found - 1], key)))
            return row;
        entries[row] = found - 1;
    }
    return count;
}

void dictionary_add_short_varlenas(Dictionary *dictionary, const uint8 *const *values, int count,
                                   int64 *entries)
{
    int row = 0;

    dictionary->lookups += count;
    for (; row < count && dictionary->deduplicating; row++) {
        row += find_familiar(dictionary, values + row, count - row, entries + row);
        if (row == count)
            return;

        const uint8 *bytes = values[row] + VARHDRSZ_SHORT;
        size_t size = VARSIZE_SHORT(values[row]) - VARHDRSZ_SHORT;
        TextKey key = size > LONGEST_IN_KEY ? long_key(bytes, size) : short_key(bytes, size);

        entries[row] = find_or_insert(dictionary, key, bytes, size);
    }
    for (; row < count; row++)
        entries[row] = append(dictionary, values[row] + VARHDRSZ_SHORT,
                              VARSIZE_SHORT(values[row]) - VARHDRSZ_SHORT);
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
