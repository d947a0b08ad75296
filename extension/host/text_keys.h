/* Keys whose text is hashed and compared by its bytes, since equal strings may differ in number. */
#ifndef HOST_TEXT_KEYS_H
#define HOST_TEXT_KEYS_H

#include "host/spill/record_columns.h"
#include "program/tables.h"
#include "split/merge.h"

int64_t hash_string(TextLookup text, int64_t number);

static inline uint64_t hash_text_key(const Sink *layout, const int64_t *record, int words,
                                     TextLookup text, uint64_t seed)
{
    uint64_t hash = seed;

    for (int word = 0; word < words; word++) {
        int64_t value = record[word];

        hash =
            hash_mix(hash, layout->interned[word] && value >= 0 ? hash_string(text, value) : value);
    }
    return hash;
}

/* Whether the sink's groups need that, with these strings. */
bool keys_compare_by_text(const Sink *layout, const StringPool *strings);

/* For a merge whose fold context is the Sink, and whose key context is the StringPool. */
extern const KeyMethods text_keys;

#endif
