/*
 * Dictionary encoding of one text column: each distinct string gets an entry number. If nearly all
 * strings are distinct it stops deduplicating, so entries may repeat. Any thread may call this.
 */
#ifndef STORAGE_DICTIONARY_H
#define STORAGE_DICTIONARY_H

#include "program/value.h"
#include "split/memory.h"
#include "storage/varlena_batch.h"

/* A hash key: a short string inlined as a zero-padded varlena, or a longer one's size and hash. */
typedef struct TextKey {
    uint64_t head;
    uint64_t tail;
} TextKey;

typedef struct Dictionary {
    Memory *memory;
    bool failed;         /* out of memory; entry numbers then mean nothing */
    bool deduplicating;  /* until nearly every string has proved new */
    bool gave_up_before; /* on the rows that it had before this start */
    uint32_t lookups;

    uint32_t entries;
    uint32_t entry_capacity;
    uint32_t *starts; /* as in Column */
    TextKey *keys;    /* by entry number plus 1; the first matches no string */
    uint8_t *bytes;
    size_t byte_capacity;

    uint32_t *slots; /* an entry's number plus 1, or 0 */
    uint32_t slot_capacity;
    int slot_bits;
} Dictionary;

/* Empties it, keeping its memory. It starts out zeroed but for `memory`. */
void dictionary_start(Dictionary *dictionary, uint32_t expected_rows);
void dictionary_free(Dictionary *dictionary);

/* Returns the string's entry number, adding an entry if it is new. */
uint32_t dictionary_add(Dictionary *dictionary, const uint8_t *bytes, size_t size);

/* The same for each value of a batch, which must be `all_short`. */
void dictionary_add_batch(Dictionary *dictionary, const VarlenaBatch *batch, int64_t *entries);

/* Takes trailing spaces off every entry. Nothing can be added afterwards. */
void dictionary_trim(Dictionary *dictionary);

#endif
