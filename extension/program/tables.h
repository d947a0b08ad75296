/*
 * The read-only lookup tables that a program carries, and the hash functions that both arms share.
 *
 *   WordMap      a sorted array, for binary search
 *   StringTable  a string dictionary: a hash table with linear probing
 *   JoinTable    a hash join's build side: linear probing, or a perfect hash on a small key range
 *
 * Each is a header followed by arrays. The host builds them.
 */
#ifndef PROGRAM_TABLES_H
#define PROGRAM_TABLES_H

#include <string.h>

#include "program/program.h"

#define NOT_FOUND (-1)

BOTH_ARMS uint64_t hash_mix(uint64_t hash, int64_t word)
{
    hash = (hash ^ (uint64_t)word) * 0x9E3779B97F4A7C15ULL;
    hash ^= hash >> 32;
    hash *= 0xD6E8FEB86659FD93ULL;
    return hash ^ (hash >> 32);
}

/*
 * Text is hashed and compared a word at a time. It has any alignment and no padding, so the loads
 * are by memcpy, and the last one overlaps the one before instead of passing the end.
 */
BOTH_ARMS uint64_t text_word(Value text, int64_t at)
{
    uint64_t word;

    memcpy(&word, text_bytes(text) + at, sizeof word);
    return word;
}

/* A word that holds the text's last 8 bytes, or all of a shorter text's. */
BOTH_ARMS uint64_t text_last_word(Value text)
{
    const uint8_t *bytes = text_bytes(text);
    uint32_t first, last;

    if (text.high >= 8)
        return text_word(text, text.high - 8);
    if (text.high < 4)
        return text.high ? bytes[0] | bytes[text.high / 2] << 8 | bytes[text.high - 1] << 16 : 0;
    memcpy(&first, bytes, sizeof first);
    memcpy(&last, bytes + text.high - 4, sizeof last);
    return (uint64_t)last << 32 | first;
}

BOTH_ARMS uint64_t hash_text(Value text)
{
    /* The length is spread over the word, so that no small change in the text can offset it. */
    uint64_t hash = (uint64_t)text.high * 0x9E3779B97F4A7C15ULL;

    for (int64_t at = 0; at + 8 < text.high; at += 8)
        hash = hash_mix(hash, (int64_t)text_word(text, at));
    return hash_mix(hash, (int64_t)text_last_word(text));
}

BOTH_ARMS int text_compare(Value left, Value right)
{
    const uint8_t *left_bytes = text_bytes(left);
    const uint8_t *right_bytes = text_bytes(right);
    int64_t shared = left.high < right.high ? left.high : right.high;

    for (int64_t i = 0; i < shared; i++) {
        if (left_bytes[i] != right_bytes[i])
            return left_bytes[i] < right_bytes[i] ? -1 : 1;
    }
    return (left.high > right.high) - (left.high < right.high);
}

BOTH_ARMS bool text_equal(Value left, Value right)
{
    if (left.high != right.high)
        return false;
    for (int64_t at = 0; at + 8 < left.high; at += 8) {
        if (text_word(left, at) != text_word(right, at))
            return false;
    }
    return text_last_word(left) == text_last_word(right);
}

BOTH_ARMS bool bitmap_has(const uint64_t *words, uint64_t bit)
{
    return words[bit / 64] >> bit % 64 & 1;
}

/* In a register-blocked Bloom filter a hash sets these bits, all in one of a power of two words. */
BOTH_ARMS uint64_t bloom_bits(uint64_t hash)
{
    return 1ULL << hash % 64 | 1ULL << (hash >> 6) % 64 | 1ULL << (hash >> 12) % 64;
}

BOTH_ARMS uint64_t bloom_word(uint64_t word_count, uint64_t hash)
{
    return hash >> 18 & (word_count - 1);
}

BOTH_ARMS bool bloom_has(const uint64_t *words, uint64_t word_count, uint64_t hash)
{
    return (bloom_bits(hash) & ~words[bloom_word(word_count, hash)]) == 0;
}

/* Followed by `count` entries, ascending by key. */
typedef struct WordMap {
    int64_t count;
} WordMap;

typedef struct WordMapEntry {
    int64_t key;
    int64_t value;
} WordMapEntry;

BOTH_ARMS const WordMapEntry *word_map_entries(const WordMap *map)
{
    return (const WordMapEntry *)(map + 1);
}

/* The number of entries whose key is at most `key`. */
BOTH_ARMS int64_t word_map_rank(const WordMap *map, int64_t key)
{
    int64_t low = 0;
    int64_t high = map->count;

    while (low < high) {
        int64_t middle = (low + high) / 2;
        bool above = word_map_entries(map)[middle].key <= key;

        low = above ? middle + 1 : low;
        high = above ? high : middle;
    }
    return low;
}

/*
 * A time zone's transitions: each key is an instant, and its value the offset from UTC from then
 * on, in microseconds. The first and last entries only bound the time that is covered.
 */
typedef WordMap ZoneTable;

/*
 * Followed by uint32 starts[count + 1], int32 slots[slot_mask + 1] and the bytes.
 *
 * A slot is NOT_FOUND, or has a string's number in the bits of `slot_mask`. Its other bits, but for
 * the sign, are a tag: the same bits of the string's hash.
 */
typedef struct StringTable {
    uint32_t count;
    uint32_t slot_mask; /* linear probing from hash_text; some slot is NOT_FOUND */
} StringTable;

BOTH_ARMS const uint32_t *string_table_starts(const StringTable *table)
{
    return (const uint32_t *)(table + 1);
}

BOTH_ARMS const int32_t *string_table_slots(const StringTable *table)
{
    return (const int32_t *)(string_table_starts(table) + table->count + 1);
}

BOTH_ARMS Value string_table_at(const StringTable *table, int64_t number)
{
    const uint32_t *starts = string_table_starts(table);
    const uint8_t *bytes = (const uint8_t *)(string_table_slots(table) + table->slot_mask + 1);

    return value_text(bytes + starts[number], starts[number + 1] - starts[number]);
}

/* Probes from `*slot` on for the next string that has this hash's tag, and steps past it. */
BOTH_ARMS int32_t string_table_candidate(const StringTable *table, uint64_t hash, uint64_t *slot)
{
    uint32_t tag = (uint32_t)hash & INT32_MAX & ~table->slot_mask;

    for (;;) {
        int32_t held = string_table_slots(table)[(*slot)++ & table->slot_mask];

        if (held == NOT_FOUND)
            return NOT_FOUND;
        if (((uint32_t)held & ~table->slot_mask) == tag)
            return (int32_t)((uint32_t)held & table->slot_mask);
    }
}

BOTH_ARMS int32_t string_table_find(const StringTable *table, Value text)
{
    uint64_t hash = hash_text(text);

    for (uint64_t slot = hash;;) {
        int32_t number = string_table_candidate(table, hash, &slot);

        if (number == NOT_FOUND || text_equal(string_table_at(table, number), text))
            return number;
    }
}

/* How a join finds a probe row's matches. */
typedef enum JoinMethod {
    JOIN_BY_HASH,
    JOIN_BY_RANGE, /* range_table.h */
    JOIN_BY_ARRAY  /* scalar_array.h */
} JoinMethod;

/* Where a probe row is among its matches. `at` is NOT_FOUND once it has none left. */
typedef struct MatchCursor {
    int32_t at;
    int32_t mark; /* a hash join has no use for this */
} MatchCursor;

/*
 * A hash join's table, from keys to build rows. Followed by int64 keys[rows][key_count] (left out
 * if `direct`), int32 slots[slot_count] and int32 next[rows].
 *
 * Rows with equal keys form a chain, ascending unless it has been reversed: a slot holds the first,
 * and `next` the following one. NOT_FOUND marks an empty slot or a chain's end. A row with a NULL
 * key is in no chain.
 *
 * A `direct` table is a perfect hash: it has one key word, and the slot is the key minus `min`.
 * Otherwise slot_count is a power of two, some slot is empty, and linear probing starts at hash_mix
 * over the key words, with seed 0.
 *
 * A table of another `method` has the same header, but is neither `direct` nor `unique`.
 */
typedef struct JoinTable {
    int64_t min;
    uint32_t rows;
    uint32_t slot_count;
    uint32_t key_count;
    bool direct;
    bool unique; /* no key has two rows */
    uint8_t method;
} JoinTable;

BOTH_ARMS const JoinTable *join_table_of(const Program *program, int join)
{
    return (const JoinTable *)program->tables[program->joins[join].table].data;
}

BOTH_ARMS const int64_t *join_table_keys(const JoinTable *table, uint32_t row)
{
    return (const int64_t *)(table + 1) + (table->direct ? 0 : (size_t)row * table->key_count);
}

BOTH_ARMS const int32_t *join_table_slots(const JoinTable *table)
{
    return (const int32_t *)join_table_keys(table, table->rows);
}

BOTH_ARMS const int32_t *join_table_next(const JoinTable *table)
{
    return join_table_slots(table) + table->slot_count;
}

#endif
