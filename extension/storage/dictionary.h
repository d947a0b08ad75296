/* Numbers the distinct strings of one text column. Threads may call this. */
#ifndef STORAGE_DICTIONARY_H
#define STORAGE_DICTIONARY_H

#include "program/value.h"
#include "split/memory.h"
#include "storage/varlena_batch.h"

/* A short string as a varlena, padded with zeros; for a longer one, a zero and its hash. */
typedef struct TextKey {
    uint64_t head;
    uint64_t tail;
} TextKey;

typedef struct Dictionary {
    Memory *memory;
    bool failed;        /* for want of memory; entry numbers then mean nothing */
    bool deduplicating; /* until nearly every string has proved new */
    uint32_t lookups;

    uint32_t entries;
    uint32_t entry_capacity;
    uint32_t *starts; /* as in Column */
    TextKey *keys;    /* indexed as `slots` say; no string has the first */
    uint8_t *bytes;
    size_t byte_capacity;

    uint32_t *slots; /* an entry's number plus 1, or 0 */
    uint32_t slot_capacity;
    int slot_bits;
} Dictionary;

/* Empties it, keeping its memory. It starts out zeroed but for `memory`. */
void dictionary_start(Dictionary *dictionary, uint32_t expected_rows);
void dictionary_free(Dictionary *dictionary);

uint32_t dictionary_add(Dictionary *dictionary, const uint8_t *bytes, size_t size);

/* For a batch that is all short. */
void dictionary_add_batch(Dictionary *dictionary, const VarlenaBatch *batch, int64_t *entries);

/* Takes trailing spaces off every entry. Nothing can be added afterwards. */
void dictionary_trim(Dictionary *dictionary);

#endif
